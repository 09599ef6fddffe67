"""Who is in the data, and how well is each one's record coded?"""

from collections.abc import Iterator

import polars as pl

from acledbias.analysis.base import Data, analysis, result
from acledbias.analysis.gaps import counted, rate

_MOST = 10


@analysis("actor1", "gold", "predicted", counted=True)
def top_actors(data: Data) -> Iterator[pl.DataFrame]:
    """The ten commonest first actors: their share of the events, and the model's accuracy on them."""
    totals = data.rows.group_by("unit").agg(total=counted())
    top = (
        data.rows.drop_nulls("actor1")
        .group_by("unit", term="actor1")
        .agg(
            events=counted(),
            labelled=counted(pl.col("gold").is_not_null()),
            right=counted(pl.col("gold") == pl.col("predicted")),
        )
        .join(totals, on="unit")
        .sort("unit", "events", "term", descending=[False, True, False])
        .with_columns(x=pl.int_range(1, pl.len() + 1).over("unit"))
        .filter(pl.col("x") <= _MOST)
    )
    yield rate(top, "share", top["events"], top["total"])
    yield rate(top, "accuracy", top["right"], top["labelled"], reason="none of these events has a gold label")
    yield result(data.units.join(top, on="unit", how="anti"), "share", None, reason="no event names an actor")
