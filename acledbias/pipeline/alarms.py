"""Which audits have been refuted by spot checks of their accepted rows."""

import json
from collections.abc import Mapping
from dataclasses import asdict, replace
from datetime import date
from typing import Any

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
    if withdrawn:
        transaction.drop("results", analysis="selective")
    for check in (check for check in checks if check.alarm):
        run = made[check.batch]
        raise_alarm(transaction, check, run, json.loads(run["options"]).get("audited_until", {}).get(check.country))


def raise_alarm(transaction: Transaction, check: SpotCheck, run: Mapping[str, Any], until: date | str | None) -> None:
    """It takes the id of the `run` of `classify` that it is about, so an audit made since that run still counts."""
    subject = {name: run[name] for name in ("sample", "model", "strategy", "fingerprint")} | {"country": check.country}
    record_run(transaction, run["run_id"], ALARM, pl.DataFrame([subject]), check=asdict(check), until=until)
    transaction.drop("results", analysis="selective")


def _is_borne_out(check: SpotCheck, answered: pl.DataFrame) -> bool:
    """By today's answers to the rows that were checked. A batch that was classified again has other accepted rows."""
    labels = dict(answered.filter(pl.col("row_key").is_in(check.row_keys)).select("row_key", "label").rows())
    wrong = sum(labels.get(key) != predicted for key, predicted in zip(check.row_keys, check.predicted, strict=True))
    return replace(check, wrong=wrong).alarm


def audited_until(store: StoreFolder, answers: pl.LazyFrame, countries: list[str]) -> pl.LazyFrame:
    """For each country and fingerprint, the day of the last labelled event that has one of these answers."""
    # A mistyped date in the future would keep an alarm up for good.
    events = store.scan("events", country=countries).drop_nulls("gold").filter(pl.col("event_date") <= date.today())
    days = answers.select(*_WHOSE, "event_key").join(events.select("event_key", "event_date"), on="event_key")
    return days.group_by(_WHOSE).agg(until=pl.max("event_date"))


def read_alarms(store: StoreFolder) -> pl.DataFrame:
    """The alarms' rows of `runs`. Audits of the events up to `until` are void, where that day is known."""
    until = pl.col("options").str.json_path_match("$.until").str.to_date("%F")
    return store.scan("runs").filter(command=ALARM).with_columns(until=until).collect()


def refuted_audits(store: StoreFolder) -> pl.DataFrame:
    """The sample, country, model and strategy of each audit that rests on events from before an alarmed batch."""
    with store.reading():
        alarms = read_alarms(store).group_by(_WHOSE).agg(pl.max("until"), raised=pl.max("run_id"))
        if alarms.is_empty():
            return pl.DataFrame(schema=dict.fromkeys(KEYS, pl.String))
        countries, is_before = alarms["country"].to_list(), pl.col("run_id") < pl.col("raised")
        answers = pl.concat([store.scan("predictions"), store.scan("retired")]).filter(pl.col("edit_key").is_null())
        answers = answers.join(alarms.lazy(), on=_WHOSE)
        # The alarms of release 0.1.0 record no day.
        found = audited_until(store, answers.filter(is_before, pl.col("until").is_null()), countries)
        answers = answers.join(found, on=_WHOSE, how="left", suffix="_found").join(
            store.scan("events", country=countries).select("event_key", "event_date"), on="event_key"
        )
        is_old = is_before | (pl.col("event_date") <= pl.coalesce("until", "until_found"))
        events = answers.group_by(*_WHOSE, "event_key").agg(is_old=is_old.any())
        drawn = events.join(store.scan("samples").select("event_key", "sample"), on="event_key")
        members = pl.concat([events.with_columns(sample=pl.lit(ALL)), drawn])
        old = members.group_by("sample", *_WHOSE).agg(pl.mean("is_old")).filter(pl.col("is_old") > _MOST_OLD_EVENTS)
        series = store.scan("runs").filter(command="predict").select("model", "strategy", "fingerprint").unique()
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
