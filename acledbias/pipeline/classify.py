"""Putting an audited model to work on new notes."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Unpack

import numpy as np
import polars as pl

from acledbias.analysis import ANALYSES
from acledbias.analysis.base import Settings
from acledbias.analysis.calibrators import Forecasts, fit_isotonic
from acledbias.analysis.selective import Threshold, choose_thresholds, weighted
from acledbias.data.countries import Countries
from acledbias.data.reports import read_reports
from acledbias.data.sources import Inputs as Files
from acledbias.errors import InputError, listing
from acledbias.models import Model
from acledbias.models.protocol import digest
from acledbias.pipeline.alarms import REFUTED, audited_until, raise_alarm, read_alarms, refuted_audits
from acledbias.pipeline.inference import UNTAGGED, Asker, Asking
from acledbias.pipeline.inputs import Inputs, Scope
from acledbias.pipeline.review_design import ACCEPT, REVIEW, join_answers
from acledbias.pipeline.runs import new_run_id, record_run
from acledbias.pipeline.samples import check_sample_name, sample_events
from acledbias.pipeline.spot_checks import check_spots
from acledbias.progress import log
from acledbias.results import ALL, with_constants
from acledbias.store import StoreFolder, Transaction, writing
from acledbias.text import without_tags

ADDED = ("predicted", "confidence", "calibrated_confidence", "decision", "reason")
_TAGGED = without_tags(pl.col("notes")) != pl.col("notes")


@dataclass(frozen=True)
class _Audit:
    threshold: Threshold
    corners: tuple[np.ndarray, np.ndarray] | None = None
    has_tags: bool | None = None
    """None where tags are stripped, from the audit's notes and so from the new ones."""


def classify(
    store: StoreFolder,
    reports: Files,
    model: Model,
    *,
    target_accuracy: float = 0.95,
    max_missed: float = 0.05,
    country: str | None = None,
    audit: str | None = None,
    batch: str | None = None,
    columns: Mapping[str, str] | None = None,
    **asking: Unpack[Asking],
) -> pl.DataFrame:
    """Label new notes, and mark each `accept` or `review` by the model's audit for its country.

    Returns the input's rows and columns with `predicted`, `confidence`, `calibrated_confidence`,
    `decision` and `reason`. `audit` names the audit's sample, by default the largest. The rows are
    stored under the name `batch`, by default the file's, for `review` and `analyze counts`.
    """
    settings = Settings.of({"taxonomy": store.taxonomy, "target_accuracy": target_accuracy, "max_missed": max_missed})
    original, rows = read_reports(reports, Countries(store.partitions("events", "country")), country, columns)
    asker = _audited_asker(store, model, asking)
    if asker.backend.is_known_by_name and not asking.get("version") and store.files("predictions", model=asker.model):
        raise InputError(
            f"Without a `version`, {asker.model} counts as a new model with no audit. Pass the audited one."
        )
    name = _batch_name(asker, reports, rows, batch)

    answers = asker.ask_texts(rows["notes"], "label").select("predicted", "confidence", failure="reason")
    parts = [
        _decide(part, _audit(asker, place, audit, settings), place)
        for (place,), part in rows.hstack(answers).group_by("country", maintain_order=True)
    ]
    rows, run_id = pl.concat(parts).sort("row"), new_run_id()
    bounds = {"target_accuracy": target_accuracy, "max_missed": max_missed}
    with writing(store) as transaction:
        rows = with_constants(asker.stamped(rows, run_id), sample=name, **bounds)
        answered = store.scan("predictions", **asker.partition).filter(pl.col("edit_key").is_null())
        days = audited_until(store, answered, rows["country"].unique().to_list())
        until = dict(days.select("country", "until").collect().rows())  # Now, as the answers may be removed.
        rows = _heed_spot_checks(transaction, rows, until)
        transaction.drop("classified", sample=name)
        transaction.add("classified", rows)
        record_run(transaction, run_id, "classify", asker.subject(name), audit=audit, audited_until=until, **bounds)
    accepted = (rows["decision"] == ACCEPT).sum()
    log.info(f"{accepted:,} accepted and {rows.height - accepted:,} for review, stored as the batch {name!r}.")
    clashes = {column: f"input_{column}" for column in ADDED if column in original.columns}
    return original.rename(clashes).hstack(rows.select(ADDED))


def _batch_name(asker: Asker, reports: Files, rows: pl.DataFrame, batch: str | None) -> str:
    """Other notes, or another model, get a name of their own, so that the earlier batch stays."""
    store, first = asker.store, reports[0] if isinstance(reports, list | tuple) else reports
    name = batch or (Path(first).stem if isinstance(first, str | os.PathLike) else "notes")
    check_sample_name(name)
    stored = store.read("classified", sample=name)
    taken = name in store.partitions("samples", "sample")
    same_model = bool(batch) or (stored["model"] == asker.model).all()
    if not taken and (stored.is_empty() or (same_model and stored["row_key"].sort().equals(rows["row_key"].sort()))):
        return name
    if batch:
        raise InputError(f"The name {batch!r} is taken by a sample, or by a batch of other notes. Choose another.")
    return f"{name}-{digest(asker.model, rows['row_key'].sort().to_list())[:6]}"


def _audited_asker(store: StoreFolder, model: Model, asking: Asking) -> Asker:
    """An audit without tags is the one that carries over to new reports, so it is used where there is one."""
    asker = Asker.open(store, model, **asking)
    untagged = asker.strategy + UNTAGGED
    if (
        "strip_tags" in asking
        or store.read("runs").filter(command="predict", model=asker.model, strategy=untagged).is_empty()
    ):
        return asker
    return Asker.open(store, asker.backend, **asking | {"name": asker.model, "strip_tags": True})


def _audit(asker: Asker, country: str, sample: str | None, settings: Settings) -> _Audit:
    store, selective = asker.store, ANALYSES["selective"]
    with store.reading():
        runs = store.scan("runs").filter(command="predict", **asker.partition).collect()
        rows = pl.DataFrame()
        if asker.fingerprint in runs["fingerprint"] and country in store.partitions("events", "country"):
            rows = Inputs(store, Scope(sample, asker.model, asker.strategy, country), settings).read(selective)
        if rows.is_empty() or not rows["gold"].count():
            return _Audit(
                Threshold(
                    None,
                    f"{asker.model} ({asker.strategy}), as it is now, has no audit for {country}: run `audit`, or "
                    "pass --country",
                )
            )
        refuted = refuted_audits(store).filter(country=country, **asker.partition)["sample"].to_list()
        rows = rows.filter(~pl.col("sample").cast(pl.String).is_in(refuted))
        if not rows["gold"].count():
            return _Audit(Threshold(None, REFUTED))
        sizes = rows.drop_nulls("gold")["sample"].value_counts().sort("count", "sample")
        # A run on all events that stopped early is mixed with the samples' members, and has no known design.
        events = store.scan("events", country=country).select(pl.count("gold")).collect().item()
        sound = sizes.filter((pl.col("sample") != ALL) | (pl.col("count") >= 0.9 * events))
        sample = (sound if sound.height else sizes)["sample"][-1]
        has_tags = (
            None
            if asker.strategy.endswith(UNTAGGED)
            else sample_events(store, sample, country).select(_TAGGED.any()).collect().item()
        )
    data = selective.prepare(rows.filter(sample=sample), settings)
    labelled = weighted(data)
    (answers,), (threshold,) = Forecasts.each(data, labelled), choose_thresholds(data, labelled)
    corners = fit_isotonic(answers.confidence, answers.right) if answers.can_fit else None
    return _Audit(threshold, corners, has_tags)


def _decide(rows: pl.DataFrame, audit: _Audit, country: str) -> pl.DataFrame:
    level, confidence = audit.threshold.confidence, pl.col("confidence")
    if level is None:
        log.warning(f"Every row for {country} needs review, since {audit.threshold.reason}.")
    if audit.has_tags and not rows.select(_TAGGED.any()).item():
        log.warning(
            f"The audit for {country} ran on notes with ACLED's tags, which give labels away, and these "
            "notes have none. "
            "Its threshold may be too low for them: audit again with --strip-tags."
        )
    elif audit.has_tags is False and rows.select(_TAGGED.any()).item():
        log.info(f"The audit for {country} ran on notes without ACLED's tags, and some of these have them.")
    calibrated = (
        pl.Series(np.interp(rows["confidence"].to_numpy(), *audit.corners)).fill_nan(None) if audit.corners else None
    )
    reason = (
        pl.when(pl.col("notes").is_null())
        .then(pl.lit("it has no text"))
        .when(pl.col("predicted").is_null())
        .then("failure")
        .when(level is None)
        .then(pl.lit(audit.threshold.reason, pl.String))
        .when((confidence < pl.lit(level, pl.Float64)).fill_null(True))
        .then(pl.lit("its confidence is under the audit's threshold"))
    )
    decision = pl.when(reason.is_null()).then(pl.lit(ACCEPT)).otherwise(pl.lit(REVIEW))
    return rows.with_columns(calibrated_confidence=pl.lit(calibrated, pl.Float64), reason=reason, decision=decision)


def _heed_spot_checks(transaction: Transaction, rows: pl.DataFrame, until: Mapping[str, date]) -> pl.DataFrame:
    """A batch that is classified again keeps its spot checks, and no new audit outweighs them."""
    store, failed = transaction.store, []
    for check in (check for check in check_spots(join_answers(store, rows.lazy()).collect()) if check.alarm):
        failed.append(check.country)
        # Checks that have refuted one audit are not held against the next.
        if read_alarms(store).filter(sample=check.batch, country=check.country).is_empty():
            log.warning(str(check))
            raise_alarm(transaction, check, rows.row(0, named=True), until.get(check.country))
    reason = "this batch's spot checks hold too many errors"
    if failed:
        log.warning(f"Every row for {listing(failed)} needs review, since {reason}.")
    is_held = pl.col("country").is_in(failed) & (pl.col("decision") == ACCEPT)
    return rows.with_columns(
        decision=pl.when(is_held).then(pl.lit(REVIEW)).otherwise("decision"),
        reason=pl.when(is_held).then(pl.lit(reason)).otherwise("reason"),
    )
