"""What an import may not do to the outputs that a store has."""

from collections.abc import Collection

import polars as pl

from acledbias.errors import InputError
from acledbias.store import Transaction
from acledbias.store.folder import scan_files
from acledbias.store.joined import IS_CURRENT

_WRITTEN = ("predicted", "label", "original_label", "rationale", "original_rationale")

Subjects = Collection[tuple[str, str]]
"""Pairs of model and strategy."""


def check_not_computed(transaction: Transaction, table: str, subjects: Subjects) -> None:
    for model, strategy in subjects:
        if transaction.scan(table, model=model, strategy=strategy).select(pl.count("fingerprint")).collect().item():
            raise InputError(
                f"The store has outputs that it computed for {model}, {strategy}. Import under another --model name."
            )


def check_replaces_nothing(transaction: Transaction, name: str, subjects: Subjects, events: pl.DataFrame) -> None:
    """A forgotten --strategy would otherwise put one run's answers in the place of another's.

    Filling a gap is no replacement, and an answer to a note that its event no longer has may go.
    """
    models, strategies = zip(*subjects, strict=True)
    table, paths = transaction.tables[name], transaction.files(name, model=models, strategy=strategies)
    if not paths:
        return
    others = (*table.partition_by, *table.key, "country", "event_id", "text_hash", "run_id")
    said = ["made_for", *(column for column in table.schema if column not in others)]
    values = [column for column, dtype in table.schema.items() if column in _WRITTEN or dtype == pl.Float64]
    stored, new = (
        scan_files(table, files)
        .rename({"text_hash": "made_for"})
        .join(events.lazy().select("event_key", "text_hash"), on="event_key")
        .select(*table.partition_by, *said, key=pl.coalesce(table.key), counts=pl.sql_expr(IS_CURRENT))
        for files in (paths, transaction.staged_files(name))
    )
    differs = {column: pl.col(column).ne_missing(pl.col(f"{column}_new")) for column in said}
    # As in `merge`: a row that says anything else takes the stored one's place whole.
    says_more = pl.any_horizontal(differs[column] & pl.col(f"{column}_new").is_not_null() for column in said)
    says_less = pl.any_horizontal(differs[column] & pl.col(column).is_not_null() for column in values)
    changes = says_more & says_less
    if "predicted" in values:  # Its null is an invalid answer, and no gap.
        changes |= differs["predicted"]
    counts, counts_new = pl.col("counts").fill_null(False), pl.col("counts_new").fill_null(False)
    both = stored.join(new, on=[*table.partition_by, "key"], suffix="_new").filter(
        (counts | (pl.col("made_for") == pl.col("made_for_new"))) & (changes | (counts & ~counts_new))
    )
    if clashes := both.group_by("model", "strategy").len().sort(pl.all()).collect().rows():
        model, strategy, count = clashes[0]
        raise InputError(
            f"The store has other answers of {model}, {strategy}, for {count:,} of these rows. "
            "If this is another run, name it with --strategy or --model. If it is a correction, pass --replace."
        )


def refuse_contradictions(rows: pl.DataFrame) -> None:
    first = rows.row(0, named=True)
    raise InputError(
        f"The input has differing rows for event {first['event_id']}, model {first['model']} and strategy "
        f"{first['strategy']}. If a column tells them apart, name it with --column strategy=NAME; else keep one."
    )
