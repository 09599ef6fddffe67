"""Which audits have been refuted by spot checks of their accepted rows."""

import polars as pl

from acledbias.pipeline.runs import record_run
from acledbias.results import ALL, KEYS
from acledbias.store import StoreFolder, Transaction

ALARM = "alarm"
REFUTED = "spot checks have shown that this audit no longer holds: audit the model on recent events alone"
# Another sample of much the same events would only find the same threshold again.
_MOST_OLD_EVENTS = 0.1


def set_alarm(transaction: Transaction, batch: str, country: str, *, raised: bool) -> None:
    """Raise the alarm on a batch, or withdraw one that corrected answers to the same checks no longer support."""
    made = transaction.scan("runs").filter(command="classify", sample=batch).sort("started").tail(1).collect()
    own = (pl.col("command") == ALARM) & (pl.col("sample") == batch) & (pl.col("country") == country)
    withdrawn = transaction.remove("runs", own & (pl.col("run_id") >= made["run_id"][0]))
    if raised:
        # It has the id of the run that it is about, so an audit made since that run still counts.
        subject = made.select("sample", "model", "strategy", "fingerprint", country=pl.lit(country))
        record_run(transaction, made["run_id"][0], ALARM, subject)
    if raised or withdrawn.height:
        transaction.drop("results", analysis="selective")


def refuted_audits(store: StoreFolder) -> pl.DataFrame:
    """The sample, country, model and strategy of each audit that rests on events from before an alarmed batch."""
    with store.reading():
        runs, whose = store.scan("runs"), ["country", "fingerprint"]
        alarms = runs.filter(command=ALARM).group_by(whose).agg(raised=pl.max("run_id")).collect()
        if alarms.is_empty():
            return pl.DataFrame(schema=dict.fromkeys(KEYS, pl.String))
        events = (
            pl.concat([store.scan("predictions"), store.scan("retired")])
            .filter(pl.col("edit_key").is_null())
            .join(alarms.lazy(), on=whose)
            .group_by(*whose, "event_key")
            .agg(is_old=(pl.col("run_id") < pl.col("raised")).any())
        )
        drawn = events.join(store.scan("samples").select("event_key", "sample"), on="event_key")
        members = pl.concat([events.with_columns(sample=pl.lit(ALL)), drawn])
        old = members.group_by("sample", *whose).agg(pl.mean("is_old")).filter(pl.col("is_old") > _MOST_OLD_EVENTS)
        series = runs.filter(command="predict").select("model", "strategy", "fingerprint").unique()
        return old.join(series, on="fingerprint").select(KEYS).unique().collect()


def without_refuted_thresholds(store: StoreFolder, results: pl.DataFrame) -> pl.DataFrame:
    """What a refuted audit says of accepting answers is null, with the reason."""
    refuted = refuted_audits(store)
    if refuted.is_empty():
        return results
    is_void = (
        pl.struct(KEYS).is_in(refuted.to_struct().implode())
        & (pl.col("analysis") == "selective")
        & (pl.col("term") == "target")
    )
    return results.with_columns(
        pl.when(~is_void.fill_null(False)).then(pl.col("estimate", "ci_low", "ci_high")).name.keep(),
        reason=pl.when(is_void).then(pl.lit(REFUTED)).otherwise("reason"),
    )
