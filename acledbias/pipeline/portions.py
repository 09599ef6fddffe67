"""Keeping the input of an analysis small: narrow while it is joined, then in portions."""

from collections.abc import Iterator

import polars as pl

from acledbias.analysis.base import EVENT


def number_members(members: pl.DataFrame, *, alike_share: bool) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The members' traits, and each one's key with its row in them. Joining only that number is three times faster."""
    traits, keys = members.drop("event_key"), members.select("event_key", "text_hash")
    if not alike_share:
        return traits, keys.with_row_index(EVENT)
    each = traits.drop("text_hash").lazy()
    kinds = each.unique().collect().with_row_index(EVENT)
    numbers = each.join(kinds.lazy(), on=kinds.columns[1:], nulls_equal=True, maintain_order="left").select(EVENT)
    return kinds.drop(EVENT), keys.hstack(numbers.collect())


def few_at_a_time(series: pl.DataFrame, most: int) -> list[pl.DataFrame]:
    """The series, in groups of at most so many models and strategies."""
    number = pl.struct("model", "strategy").rank("dense") - 1
    return series.with_columns(batch=number // max(most, 1)).partition_by("batch", include_key=False)


def by_country(answers: pl.DataFrame, countries: pl.Series, room: int) -> Iterator[pl.DataFrame]:
    """Whole countries, about `room` answers at a time."""
    if answers.height <= room:
        yield answers
        return
    sizes = countries.value_counts().sort("count")
    parts = sizes["count"].cast(pl.Int64).cum_sum() * answers.height // len(countries) // room
    part = countries.replace_strict(sizes["country"], parts.cast(pl.UInt16)).gather(answers[EVENT])
    yield from (answers.filter(part == number) for number in parts.unique())
