"""Expressions over text columns that several layers share."""

from collections.abc import Callable
from typing import Any

import polars as pl

LEADING_TAG = r"^([A-Z][A-Za-z/ -]{2,39}):"
SIZE_TAG = r"\s*\[size\s*=[^\]]*\]"


def stable_hash(text: pl.Expr) -> pl.Expr:
    """XXH3-64 of the UTF-8 bytes. Polars' own hash changes between versions, so it cannot be stored."""
    from polars_hash import NonCryptographicHashingNameSpace

    return NonCryptographicHashingNameSpace(text).xxh3_64()


def event_key() -> pl.Expr:
    """One integer for (country, event_id), which makes joins several times faster."""
    return stable_hash(pl.concat_str("country", "event_id", separator="\x1f")).alias("event_key")


def edit_key() -> pl.Expr:
    """An edit is its event's note, its family and phrase, and the edited text."""
    parts = (
        pl.col(name).cast(pl.String).fill_null("") for name in ("event_key", "text_hash", "family", "phrase", "text")
    )
    return stable_hash(pl.concat_str(parts, separator="\x1f")).alias("edit_key")


def without_tags(notes: pl.Expr) -> pl.Expr:
    """A note as a news report would have it: without the tags that give ACLED's label away."""
    bare = notes.str.replace(LEADING_TAG, "").str.replace_all(SIZE_TAG, "").str.strip_chars()
    return pl.when(bare != "").then(bare).otherwise(notes)


def seeded_rank(seed: int, purpose: str, *columns: str) -> pl.Expr:
    """A random order that depends on each row's own values, and so not on the order of the rows."""
    return stable_hash(pl.concat_str(pl.lit(f"{purpose} {seed}"), *columns, separator="\x1f"))


def leading_tag(notes: pl.Expr) -> pl.Expr:
    return notes.str.extract(LEADING_TAG).str.to_lowercase()


class Coded:
    """A column as its distinct values, so that work is done once for each."""

    def __init__(self, column: pl.Series) -> None:
        categories = pl.Categories.random()
        self._coded = column.cast(pl.String).cast(pl.Categorical(categories))
        self.distinct = categories.to_series().alias(column.name)  # In the order of their codes.

    def map(self, read: Callable[[str], Any], dtype: pl.DataType | type[pl.DataType]) -> pl.Series:
        """The column's meanings. `read` sees the values in a fixed order, with lower case first."""
        order = self.distinct.arg_sort(descending=True)
        meanings = pl.Series(self.distinct.name, [read(value) for value in self.distinct.gather(order)], dtype=dtype)
        return meanings.gather(order.arg_sort()).gather(self._coded.to_physical())


def map_distinct(column: pl.Series, read: Callable[[str], Any], dtype: pl.DataType | type[pl.DataType]) -> pl.Series:
    return Coded(column).map(read, dtype)
