"""Training and dev events that share no id or text with each other, or with any evaluation sample."""

from dataclasses import dataclass

import polars as pl

from acledbias.errors import InputError, listing
from acledbias.taxonomy import Taxonomy
from acledbias.text import seeded_rank, stable_hash, without_tags

PER_CLASS = 13_500
_DEV_SHARE, _LARGEST_DEV = 0.1, 2000
_MOST_COPIES = 5


@dataclass(frozen=True)
class Splits:
    train: pl.DataFrame
    dev: pl.DataFrame

    @property
    def seen(self) -> pl.DataFrame:
        """Hashes only, so that the model's folder holds none of the rows."""
        return pl.concat([self.train, self.dev]).select("event_key", "text_hash").unique().sort("event_key")


def split_events(
    events: pl.LazyFrame, reserved: pl.Expr, taxonomy: Taxonomy, *, per_class: int | None, seed: int
) -> Splits:
    """`reserved` marks events kept for evaluation. Labels are made as common as the commonest, up to `per_class`."""
    rows = (
        events.drop_nulls("notes")
        .select("event_key", "gold", reserved=reserved, text_hash=stable_hash(without_tags(pl.col("notes"))))
        .collect()
    )
    # A text under two labels would teach one of them wrongly.
    usable = ~pl.col("reserved").any().over("text_hash") & (
        pl.col("gold").drop_nulls().n_unique().over("text_hash") == 1
    )
    rows = rows.filter(usable, pl.col("gold").is_not_null()).sort(seeded_rank(seed, "split", "text_hash"), "event_key")
    rows = rows.unique("text_hash", keep="first", maintain_order=True).drop("reserved")
    turn, size = pl.int_range(pl.len()).over("gold"), pl.len().over("gold")
    most_for_dev = min(_LARGEST_DEV // len(taxonomy.codes), per_class or _LARGEST_DEV)
    in_dev = (turn < (size * _DEV_SHARE).ceil().clip(upper_bound=most_for_dev)) & (size > 1)
    dev, train = rows.filter(in_dev), rows.filter(~in_dev)
    if train["gold"].n_unique() < 2 or dev.is_empty():
        raise InputError(
            "Training needs labelled notes of two labels or more, outside the samples and held-out countries. "
            f"There are {rows.height:,}, "
            f"of: {listing(rows['gold'].unique().sort())}."
        )
    if per_class is not None:
        target = min(per_class, train["gold"].unique_counts().sort()[-1])
        copies = ((target - turn + size - 1) // size).clip(0, _MOST_COPIES)
        train = train.select(pl.all().repeat_by(copies).explode(empty_as_null=False))
    texts = (
        events.select("event_key", "country", "notes", "actor_group")
        .join(pl.concat([train, dev]).lazy(), on="event_key", how="semi")
        .collect()
    )
    return Splits(*(part.join(texts, on="event_key", maintain_order="left") for part in (train, dev)))
