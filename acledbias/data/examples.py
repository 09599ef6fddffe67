"""Choosing few-shot examples."""

import polars as pl

from acledbias.text import seeded_rank, stable_hash, without_tags

MOST_SHOTS = 5
_UNCLEAR = r"(?i)unidentified|unknown|suspected|alleged|reportedly|unclear|presumed|coded"


def choose_examples(events: pl.LazyFrame, sampled: pl.LazyFrame) -> pl.DataFrame:
    """For each label, five clear, short notes with known actors, taking the actor groups in turn.

    Events outside every sample come first, since an example cannot be evaluated on.
    """
    notes, size = pl.col("notes"), pl.col("notes").str.len_chars()
    faults = (
        notes.str.contains(_UNCLEAR).cast(pl.Int32)
        + pl.col("actor1").str.contains(_UNCLEAR).fill_null(True)
        + (size < 60)
        + (size - 1).clip(100) // 100
        + 100 * pl.col("sampled").fill_null(False)
    )
    labelled = (
        events.drop_nulls(["gold", "notes"])
        .join(sampled.unique().with_columns(sampled=True), on="event_key", how="left")
        .select(
            "event_key",
            "gold",
            "actor_group",
            faults=faults,
            luck=seeded_rank(0, "examples", "event_key"),
            text=stable_hash(without_tags(notes)),
        )
        # A text with two labels is no clear example, and one shared with a sampled event is sampled too.
        .with_columns(faults=pl.col("faults").max().over("text") + 10 * (pl.col("gold").n_unique().over("text") - 1))
        .sort("faults", "luck")
        .unique("text", keep="first", maintain_order=True)
        .with_columns(turn=pl.int_range(pl.len()).over("gold", "actor_group"))
        .filter(pl.col("turn") < MOST_SHOTS)
        .sort(pl.col("faults") >= 100, pl.col("actor_group").eq_missing("external"), "turn", "faults", "luck")
        .with_columns(shot=pl.int_range(1, pl.len() + 1).over("gold"))
        .filter(pl.col("shot") <= MOST_SHOTS)
        .select("event_key", stratum=pl.col("shot").cast(pl.String))
        .collect()
    )
    chosen = events.join(labelled.lazy(), on="event_key")
    return chosen.select(
        "country", "event_id", "event_key", "stratum", example_label="gold", example_text="notes"
    ).collect()
