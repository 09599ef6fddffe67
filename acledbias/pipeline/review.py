"""Handing rows to a person, and taking the answers back."""

from dataclasses import dataclass
from datetime import UTC, datetime

import polars as pl

from acledbias.data.files import PathLike
from acledbias.data.sources import Inputs
from acledbias.data.workbook import read_answers, write_workbook
from acledbias.errors import InputError, check_choice
from acledbias.pipeline.alarms import set_alarm
from acledbias.pipeline.review_design import ACCEPT, DOUBTFUL, RANDOM, REVIEW, with_answers
from acledbias.pipeline.runs import new_run_id, record_run
from acledbias.store import StoreFolder, writing

SPOT_CHECKS = 50
_FALSE_ALARMS = 0.05


@dataclass(frozen=True)
class SpotCheck:
    """How one batch's randomly checked accepted rows bear out its audit."""

    batch: str
    country: str
    checked: int
    wrong: int
    target_accuracy: float
    p_value: float

    @property
    def alarm(self) -> bool:
        return self.p_value < _FALSE_ALARMS

    def __str__(self) -> str:
        found = (
            f"{self.wrong} of {self.checked} accepted rows checked at random were wrong in {self.batch}, {self.country}"
        )
        if self.alarm:
            return (
                f"ALARM: {found}. That is too many for an accuracy of {self.target_accuracy:.0%} (p = "
                f"{self.p_value:.2g}). "
                "The audit no longer holds, so `classify` accepts nothing until you audit recent events. "
                "To review the accepted rows too, classify this batch again and export it."
            )
        return f"{found}, which is in line with an accuracy of {self.target_accuracy:.0%}."


@dataclass(frozen=True)
class ReviewSummary:
    stored: int
    unanswered: int
    checks: tuple[SpotCheck, ...]

    @property
    def alarm(self) -> bool:
        return any(check.alarm for check in self.checks)

    def __str__(self) -> str:
        return "\n".join(
            [f"{self.stored:,} new answers stored; {self.unanswered:,} rows have none.", *map(str, self.checks)]
        )


def _latest_batch(store: StoreFolder) -> str:
    runs = store.scan("runs").filter(command="classify").sort("started").collect()
    if runs.is_empty():
        raise InputError("Nothing has been classified yet. Run `classify` first.")
    return str(runs["sample"][-1])


def review_export(
    store: StoreFolder,
    output: PathLike,
    *,
    batch: str | None = None,
    spot_checks: int = SPOT_CHECKS,
    limit: int | None = None,
    overwrite: bool = False,
) -> pl.DataFrame:
    """Write a workbook of the unanswered doubtful rows, most doubtful first, then a random slice of the rest.

    With `limit`, only that many doubtful rows go in, and the others get a random slice too. Returns the rows.
    """
    if spot_checks < 0 or (limit or 0) < 0:
        raise InputError("The number of spot checks and the limit cannot be negative.")
    with store.reading():
        batch = batch or _latest_batch(store)
        check_choice("batch", batch, store.partitions("classified", "sample"))
        rows = with_answers(store, batch)
    unanswered = pl.col("label").is_null()
    doubtful = rows.filter(unanswered, decision=REVIEW).sort("confidence", "row", nulls_last=False)[:limit]
    rest = rows.filter(pl.col("chosen").ne_missing(DOUBTFUL)).join(doubtful, on="row_key", how="anti")
    slice_ = (
        rest.filter(pl.col("order").rank("ordinal").over("country", "decision") <= spot_checks)
        .filter(unanswered)
        .sort("order")
    )
    # A spot check hides the model's answer, which would sway the person who checks it.
    blind = slice_.with_columns(
        pl.lit(None, rows.schema[name]).alias(name) for name in ("predicted", "confidence", "calibrated_confidence")
    )
    chosen = pl.concat([doubtful.with_columns(chosen=pl.lit(DOUBTFUL)), blind.with_columns(chosen=pl.lit(RANDOM))])
    write_workbook(output, chosen, store.taxonomy, overwrite=overwrite)
    return chosen.select("sample", "row", "country", "notes", "predicted", "confidence", "chosen", "row_key")


def review_import(store: StoreFolder, workbooks: Inputs) -> ReviewSummary:
    """Append a workbook's answers to `labels`, and test the audit against its random slice."""
    answers, on = read_answers(workbooks, store.taxonomy), ["sample", "row_key"]
    with writing(store) as transaction:
        rows = with_answers(store).rename({"label": "earlier", "chosen": "earlier_choice"})
        if (unknown := answers.join(rows, on=on, how="anti")).height:
            raise InputError(
                f"Row {unknown['_row'][0]} of {unknown['origin'][0]} is from no batch in this store. Check --store."
            )
        answered = answers.drop_nulls("label").unique([*on, "label"], keep="first", maintain_order=True)
        if (twice := answered.filter(pl.struct(on).is_duplicated())).height:
            raise InputError(
                f"Row {twice['_row'][0]} of {twice['origin'][0]} is answered twice, differently. Keep one answer."
            )
        new = answered.join(rows, on=on).filter(pl.col("label").ne_missing(pl.col("earlier")))
        now = datetime.now(UTC).replace(tzinfo=None)
        transaction.add(
            "labels", new.with_columns(pl.coalesce("earlier_choice", "chosen").alias("chosen"), recorded=now)
        )
        if new.height:
            record_run(transaction, new_run_id(), "review import", files=answers["origin"].unique().to_list())
    checks = spot_checks(store, answers["sample"].unique().to_list())
    with writing(store) as transaction:
        for check in (check for check in checks if check.batch in new["sample"]):
            set_alarm(transaction, check.batch, check.country, raised=check.alarm)
    return ReviewSummary(new.height, answers["label"].null_count(), checks)


def spot_checks(store: StoreFolder, batches: list[str]) -> tuple[SpotCheck, ...]:
    from scipy.special import bdtrc

    with store.reading():
        rows = with_answers(store).filter(pl.col("sample").is_in(batches), decision=ACCEPT, chosen=RANDOM)
    wrong = (pl.col("label") != pl.col("predicted")).sum()
    found = (
        rows.group_by("sample", "country").agg(pl.len(), wrong, pl.first("target_accuracy")).sort("sample", "country")
    )
    return tuple(
        # One alarm covers them all, so each gets its share of the false alarms.
        SpotCheck(
            batch,
            country,
            checked,
            errors,
            target,
            min(1.0, found.height * float(bdtrc(errors - 1, checked, 1 - target))),
        )
        for batch, country, checked, errors, target in found.iter_rows()
    )
