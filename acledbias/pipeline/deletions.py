"""Events that ACLED has deleted."""

import polars as pl

from acledbias.data.events import flag
from acledbias.data.headers import Layout
from acledbias.data.sources import Source
from acledbias.data.values import read_text, read_timestamps
from acledbias.errors import InputError
from acledbias.store import Transaction, merge
from acledbias.text import stable_hash

_OF_AN_EXPORT = {"notes": ("notes",), "event_date": ("event_date",), "gold": ("event_type",), "actor1": ("actor1",)}
DELETED_IDS = Layout(
    {"event_id": ("event_id_cnty", "event_id"), "deleted_timestamp": ("deleted_timestamp",), **_OF_AN_EXPORT},
    ("event_id",),
)
WAS_DELETED = "ACLED has deleted its event"
_FOREVER = 2**62


def known_deletions(transaction: Transaction) -> pl.DataFrame:
    return transaction.scan("deleted").drop("row_key").collect()


def read_deletions(source: Source) -> pl.DataFrame:
    have = set(source.columns)
    if "event_id" not in have or "notes" in have or (have & set(_OF_AN_EXPORT) and "deleted_timestamp" not in have):
        raise InputError(
            f"{source.name} is no list of deleted ids, which has event_id_cnty and perhaps deleted_timestamp, "
            "but none of an export's other columns."
        )
    parts = [pl.DataFrame(schema={"event_id": pl.String, "deleted_timestamp": pl.Int64})]
    for batch in source.batches():
        written = batch.get_column("deleted_timestamp", default=None)
        part = batch.select(
            "_row", "_problem", event_id=read_text(batch["event_id"]), deleted_timestamp=pl.lit(None, pl.Int64)
        )
        if written is not None:
            part = part.with_columns(deleted_timestamp=read_timestamps(written))
            part = flag(part, part["deleted_timestamp"].is_null() & written.is_not_null(), "its time cannot be read")
        if bad := part.drop_nulls("_problem").select("_row", "_problem").rows():
            raise InputError(f"Row {bad[0][0]} of {source.name} is unusable: {bad[0][1]}.")
        parts.append(part.select("event_id", "deleted_timestamp").drop_nulls("event_id"))
    return pl.concat(parts)


def is_deleted(deletions: pl.DataFrame) -> pl.Expr:
    """Of rows with `event_id` and `timestamp`. An event that ACLED has edited since is back."""
    latest = deletions.group_by("event_id").agg(pl.col("deleted_timestamp").fill_null(_FOREVER).max())
    when = pl.col("event_id").replace_strict(*latest.get_columns(), default=None, return_dtype=pl.Int64)
    return (when >= pl.col("timestamp").fill_null(0)).fill_null(False)


def apply_deletions(transaction: Transaction, deletions: pl.DataFrame) -> pl.DataFrame:
    """Remember the deletions, remove their events, staged or stored, and return those."""
    if deletions.is_empty():
        return transaction.tables["events"].schema.to_frame().with_columns(_source=pl.lit(None, pl.Int64))
    written = pl.concat_str("event_id", "deleted_timestamp", separator="\x1f", ignore_nulls=True)
    transaction.add("deleted", deletions.with_columns(row_key=stable_hash(written)))
    merge(transaction, "deleted")
    return transaction.remove("events", is_deleted(deletions), staged_too=True)
