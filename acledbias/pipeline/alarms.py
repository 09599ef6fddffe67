"""Which audits have been refuted by spot checks of their accepted rows."""

import json
from dataclasses import asdict, replace
from datetime import date

import polars as pl

from acledbias.pipeline.runs import record_run
from acledbias.pipeline.spot_checks import SpotCheck
from acledbias.results import ALL, KEYS
from acledbias.store import StoreFolder, Transaction

ALARM = "alarm"
REFUTED = "spot checks have shown that this audit no longer holds: audit the model on later events alone"
# Another sample of much the same period would only find the same threshold again.
_MOST_OLD_EVENTS = 0.1
_WHOSE = ["country", "fingerprint"]


def update_alarms(transaction: Transaction, checks: tuple[SpotCheck, ...], answered: pl.DataFrame) -> None:
    """Raise the checks' alarms, and withdraw those that the `answered` rows of their batches no longer support."""
    runs = transaction.scan("runs").filter(pl.col("sample").is_in(answered["sample"].unique().to_list())).collect()
    made = {run["sample"]: run for run in runs.filter(command="classify").sort("started").iter_rows(named=True)}
    checked, withdrawn = {(check.batch, check.country) for check in checks}, 0
    for alarm in runs.filter(command=ALARM).iter_rows(named=True):
        batch, country, run_id = alarm["sample"], alarm["country"], alarm["run_id"]
        is_redone = (batch, country) in checked and run_id >= made[batch]["run_id"]
        check = json.loads(alarm["options"]).get("check")
        if is_redone or (check and not _is_borne_out(SpotCheck(**check), answered.filter(sample=batch))):
            own = pl.col("command").eq(ALARM) & pl.col("run_id").eq(run_id) & pl.col("country").eq(country)
            withdrawn += transaction.remove("runs", own).height
    raised = [check for check in checks if check.alarm]
    for check in raised:
        run = pl.DataFrame([made[check.batch]], runs.schema).with_columns(country=pl.lit(check.country))
        subject = run.select("sample", "model", "strategy", *_WHOSE)
        # It has the id of the run that it is about, so an audit made since that run still counts.
        record_run(
            transaction, run["run_id"][0], ALARM, subject, check=asdict(check), until=_audited_until(transaction, run)
        )
    if raised or withdrawn:
        transaction.drop("results", analysis="selective")


def _is_borne_out(check: SpotCheck, answered: pl.DataFrame) -> bool:
    """By today's answers to the rows that were checked. A batch that was classified again has other accepted rows."""
    labels = dict(answered.filter(pl.col("row_key").is_in(check.row_keys)).select("row_key", "label").rows())
    wrong = sum(labels.get(key) != predicted for key, predicted in zip(check.row_keys, check.predicted, strict=True))
    return replace(check, wrong=wrong).alarm


def _answers(source: StoreFolder | Transaction) -> pl.LazyFrame:
    return pl.concat([source.scan("predictions"), source.scan("retired")]).filter(pl.col("edit_key").is_null())


def _audited_until(transaction: Transaction, run: pl.DataFrame) -> date | None:
    """The day of the last labelled event that the model had answered before this run of `classify`."""
    known = _answers(transaction).join(run.lazy(), on=_WHOSE).filter(pl.col("run_id") < pl.col("run_id_right"))
    events = transaction.scan("events", country=run["country"][0]).drop_nulls("gold")
    # A mistyped date in the future would keep the alarm up for good.
    days = events.join(known, on="event_key", how="semi").filter(pl.col("event_date") <= run["started"][0].date())
    return days.select(pl.max("event_date")).collect().item()  # type: ignore[no-any-return]


def refuted_audits(store: StoreFolder) -> pl.DataFrame:
    """The sample, country, model and strategy of each audit that rests on events from before an alarmed batch."""
    with store.reading():
        runs = store.scan("runs")
        until = pl.col("options").str.json_path_match("$.until").str.to_date("%F").max()
        alarms = runs.filter(command=ALARM).group_by(_WHOSE).agg(raised=pl.max("run_id"), until=until).collect()
        if alarms.is_empty():
            return pl.DataFrame(schema=dict.fromkeys(KEYS, pl.String))
        days = store.scan("events", country=alarms["country"].to_list()).select("event_key", "event_date")
        is_old = (pl.col("run_id") < pl.col("raised")) | (pl.col("event_date") <= pl.col("until"))
        answers = _answers(store).join(alarms.lazy(), on=_WHOSE).join(days, on="event_key")
        events = answers.group_by(*_WHOSE, "event_key").agg(is_old=is_old.any())
        drawn = events.join(store.scan("samples").select("event_key", "sample"), on="event_key")
        members = pl.concat([events.with_columns(sample=pl.lit(ALL)), drawn])
        old = members.group_by("sample", *_WHOSE).agg(pl.mean("is_old")).filter(pl.col("is_old") > _MOST_OLD_EVENTS)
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
