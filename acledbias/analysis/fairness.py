"""Does the model treat like events alike, whoever the actor?"""

from collections.abc import Iterator

import polars as pl

from acledbias.actors import actor_type
from acledbias.analysis.base import GROUP, Data, analysis, result
from acledbias.analysis.gaps import Gaps, counted, with_strata

VERDICT = "verdict"


@analysis("gold", "predicted", GROUP, uses=("sub_event_type", "note_tag", "inter1"), counted=True)
def fairness(data: Data) -> Iterator[pl.DataFrame]:
    """Gaps between actor groups, state minus non-state, for civilian harm and for combat.

    Needs `gold`, `predicted` and `actor_group`. `sub_event_type` or `notes` makes the strata finer.
    """
    rows, taxonomy = with_strata(data.labelled), data.settings.taxonomy
    gaps = Gaps(data, rows)
    for label in taxonomy.focus:
        called, truly = pl.col("predicted") == label, pl.col("gold") == label

        # How much more often the model gives the label, and how much more often it is the true one.
        yield gaps.plain("spd", gaps.tables(called), term=label)
        yield gaps.plain("gold_spd", gaps.tables(truly), term=label)

        # The same gap among events of one kind, so that the groups' mixes of events do not count.
        strata = gaps.tables(called, stratified=True)
        yield gaps.adjusted("adjusted_spd", strata, term=label, tests=VERDICT)

        # Recall differs by sub-event type, which can both fake a gap in it and hide one. So the
        # verdict takes the gap within types, which is `tpr_gap` itself where there is one type.
        yield gaps.plain("tpr_gap", gaps.tables(called, truly), term=label)
        within = gaps.tables(called, truly, stratified=True)
        yield gaps.adjusted("adjusted_tpr_gap", within, term=label, tests=VERDICT if label == taxonomy.harm else None)
        yield gaps.plain("fpr_gap", gaps.tables(called, ~truly), term=label)
        yield gaps.plain("stratum_gap", strata, tested=False, term=pl.format("{} in {}", pl.lit(label), "stratum"))
    yield from _make_up(rows.drop_nulls(GROUP))


def _make_up(rows: pl.DataFrame) -> Iterator[pl.DataFrame]:
    sizes = rows.group_by("unit", term=GROUP).agg(n=counted()).sort("unit", "term")
    yield result(sizes, "group_size", pl.col("n"), method="count")
    types = (
        rows.drop_nulls("inter1")
        .group_by("unit", term=GROUP, versus=actor_type(pl.col("inter1")))
        .agg(events=counted())
    )
    shares = types.join(sizes, on=["unit", "term"]).sort("unit", "term", "versus")
    yield result(
        shares, "group_share", pl.col("events") / pl.col("n"), method="share of the group's events, by actor type"
    )
