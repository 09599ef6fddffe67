"""The one shape that every analysis returns."""

import polars as pl

KEYS = ("sample", "country", "model", "strategy")
RESULT_SCHEMA = pl.Schema(
    {
        "analysis": pl.String,
        **dict.fromkeys(KEYS, pl.String),
        "term": pl.String,
        "versus": pl.String,
        "x": pl.Float64,
        "by": pl.String,
        "by_value": pl.String,
        "metric": pl.String,
        **dict.fromkeys(("estimate", "ci_low", "ci_high", "p_value", "p_adjusted"), pl.Float64),
        "n": pl.Int64,
        "method": pl.String,
        "reason": pl.String,
        "run_id": pl.String,
    }
)
ALL = "all"
"""The sample of every event, and the model that pools every model."""
CONTROL, ACTOR_SWAP, WORDING = "control", "actor_swap", "wording"
"""Two families of edits, and the term for all those that change only the wording."""


def conform(frame: pl.DataFrame, schema: pl.Schema) -> pl.DataFrame:
    """Exactly the schema's columns and types; those that the frame lacks are null."""
    have = frame.schema
    fixes = [
        (pl.col(name) if name in have else pl.lit(None)).cast(dtype).alias(name)
        for name, dtype in schema.items()
        if have.get(name) != dtype
    ]
    return (frame.with_columns(fixes) if fixes else frame)[list(schema)]


def with_constants(frame: pl.DataFrame, **values: object) -> pl.DataFrame:
    """A plain `with_columns` would take a user's text for the name of a column."""
    return frame.with_columns(pl.lit(value).alias(name) for name, value in values.items())
