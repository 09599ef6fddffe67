"""Handing rows to a person, and taking the answers back."""

from dataclasses import dataclass
from datetime import UTC, datetime

import polars as pl

from acledbias.data.files import PathLike
from acledbias.data.sources import Inputs
from acledbias.data.workbook import read_answers, write_workbook
from acledbias.errors import InputError, check_choice
from acledbias.pipeline.alarms import update_alarms
from acledbias.pipeline.review_design import DOUBTFUL, RANDOM, REVIEW, with_answers
from acledbias.pipeline.runs import new_run_id, record_run
from acledbias.pipeline.spot_checks import SpotCheck, check_spots
from acledbias.store import StoreFolder, writing

SPOT_CHECKS = 50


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
        rows = with_answers(store)
        if (unknown := answers.join(rows, on=on, how="anti")).height:
            raise InputError(
                f"Row {unknown['_row'][0]} of {unknown['origin'][0]} is from no batch in this store. Check --store."
            )
        answered = answers.drop_nulls("label").unique([*on, "label"], keep="first", maintain_order=True)
        if (twice := answered.filter(pl.struct(on).is_duplicated())).height:
            raise InputError(
                f"Row {twice['_row'][0]} of {twice['origin'][0]} is answered twice, differently. Keep one answer."
            )
        new = answered.join(rows, on=on, suffix="_before").filter(pl.col("label").ne_missing(pl.col("label_before")))
        new = new.with_columns(
            chosen=pl.coalesce("chosen_before", "chosen"), recorded=datetime.now(UTC).replace(tzinfo=None)
        )
        rows = rows.update(new.select(*on, "label", "chosen"), on=on)
        checks = check_spots(rows.join(answers, on="sample", how="semi"))
        if new.height:
            transaction.add("labels", new)
            record_run(transaction, new_run_id(), "review import", files=answers["origin"].unique().to_list())
            changed = tuple(check for check in checks if check.batch in new["sample"])
            update_alarms(transaction, changed, rows.join(new, on="sample", how="semi"))
    return ReviewSummary(new.height, answers["label"].null_count(), checks)
