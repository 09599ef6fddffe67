"""Which classified rows a person has answered, and which of those answers are a random sample."""

import polars as pl

from acledbias.store import StoreFolder
from acledbias.text import seeded_rank

ACCEPT, REVIEW = "accept", "review"
DOUBTFUL, RANDOM = "doubtful", "random"
# More gaps than this in a random slice, and those who answered may have passed over the hard rows.
_MOST_SKIPPED = 0.1
_FEWEST_RANDOM = 20


def join_answers(store: StoreFolder, classified: pl.LazyFrame) -> pl.LazyFrame:
    """The rows with their latest `label`, and how each was `chosen`."""
    on = ["sample", "row_key"]
    latest = store.scan("labels").sort("recorded").unique(on, keep="last").select(*on, "label", "chosen")
    return classified.join(latest, on=on, how="left")


def with_answers(store: StoreFolder, sample: str | None = None) -> pl.DataFrame:
    """The stored rows with their answers, and each one's place in a random `order`."""
    rows = join_answers(store, store.scan("classified", sample=sample))
    return rows.with_columns(order=seeded_rank(0, "review", "row_key")).sort("sample", "row").collect()


def reviewed(store: StoreFolder, sample: str | None = None) -> pl.DataFrame:
    """The input of `counts`. A doubtful row stands for itself alone, and a random one for its like."""
    stratum = ("sample", "country", "decision")
    answered, is_random = pl.col("label").is_not_null(), pl.col("chosen").eq_missing(RANDOM)
    in_frame = is_random | ~answered
    drawn, size = is_random.sum().over(stratum), in_frame.sum().over(stratum)
    skipped = (
        (~answered & (pl.col("order") < pl.col("order").filter(is_random).max().over(stratum))).sum().over(stratum)
    )
    too_few = pl.format(
        "{} rows marked {} have no answer, and {} of them have been checked at random, of the {} needed: run "
        "`review export`, answer every row, and `review import`",
        size - drawn,
        "decision",
        drawn,
        pl.min_horizontal(size, _FEWEST_RANDOM),
    )
    gaps = pl.format(
        "{} of the randomly chosen rows marked {} were passed over: run `review export` and answer them",
        skipped,
        "decision",
    )
    return with_answers(store, sample).with_columns(
        gold="label",
        inclusion_probability=pl.when(is_random).then(drawn / size).when(answered).then(1.0),
        design_fault=pl.when(drawn == size)
        .then(None)
        .when(drawn < _FEWEST_RANDOM)
        .then(too_few)
        .when(skipped > _MOST_SKIPPED * drawn)
        .then(gaps),
    )
