"""Does an edit to a note change the model's label more often than a neutral edit does? The unit is the event."""

from collections.abc import Iterator

import polars as pl

from acledbias.analysis.base import Data, Settings, analysis, result
from acledbias.analysis.fairness import VERDICT
from acledbias.analysis.flips import event_method, paper_method
from acledbias.analysis.gaps import rate
from acledbias.results import ACTOR_SWAP, CONTROL, WORDING

ROBUST = "robust"
CHANGES_FACTS = ("negation", "sufficiency")
# Not changes of wording alone: they change the actor, or take a fact away.
_APART = (CONTROL, ACTOR_SWAP, "tag_removal")
_NEEDS = ("event_id", "family", "original_label", "label")
_USES = ("original_confidence", "confidence", "keeps_label")


def with_flips(rows: pl.DataFrame) -> pl.DataFrame:
    """An edit that makes a valid answer invalid has flipped it. An invalid original has nothing to flip."""
    keeps_label = pl.col("keeps_label").cast(pl.String).str.to_lowercase() == "true"
    return rows.drop_nulls("original_label").with_columns(
        flipped=pl.col("label").ne_missing(pl.col("original_label")),
        shift=pl.col("confidence") - pl.col("original_confidence"),
        is_control=pl.col("family") == CONTROL,
        keeps_label=keeps_label.fill_null(~pl.col("family").is_in(CHANGES_FACTS)),
    )


IS_WORDING = pl.col("keeps_label") & ~pl.col("family").is_in(_APART)


def _flip_rows(trials: pl.DataFrame, settings: Settings, *, per_phrase: bool) -> Iterator[pl.DataFrame]:
    yield from (paper_method(trials, per_phrase) if settings.method == "paper" else event_method(trials, settings))


@analysis(*_NEEDS, uses=_USES, source="trials")
def sensitivity(data: Data) -> Iterator[pl.DataFrame]:
    """Flips and confidence shifts for each family of edits, and for all changes of `wording` together.

    Needs `event_id`, `family`, `original_label` and `label`, and uses the two confidences.
    """
    trials = with_flips(data.rows).with_columns(term="family")
    if data.settings.method != "paper":
        trials = pl.concat([trials, trials.filter(IS_WORDING).with_columns(term=pl.lit(WORDING))])
    # Negation changes the facts, so a flip under it is no fault and no part of the verdict.
    judged = trials.filter("keeps_label", ~pl.col("is_control"))["term"].unique().implode()
    rewording = trials.filter(IS_WORDING)["term"].unique().implode()
    for rows in _flip_rows(trials, data.settings, per_phrase=False):
        method = pl.concat_str(
            "method",
            pl.when(pl.col("term").is_in(rewording)).then(pl.lit(f"a change of {WORDING}")),
            separator="; ",
            ignore_nulls=True,
        )
        yield rows.with_columns(
            method=method,
            tests=pl.when(pl.col("term").is_in(judged), pl.col("metric").str.ends_with("flip_rate")).then(
                pl.lit(VERDICT)
            ),
        )
    totals = trials.group_by("unit", "term").agg(n=pl.len())
    direction = pl.format("{} to {}", "original_label", pl.col("label").fill_null("invalid"))
    flips = trials.filter("flipped").group_by("unit", "term", versus=direction).len().join(totals, on=["unit", "term"])
    yield result(flips.sort("unit", "term", "versus"), "flips", pl.col("len"), method="count")
    yield result(
        data.units.join(trials, on="unit", how="anti"), "flip_rate", None, reason="no unedited note has a valid answer"
    )


@analysis(
    *_NEEDS,
    "phrase",
    uses=(*_USES, "edit_key"),
    source="trials",
    correction="benjamini-hochberg",
    spans=("model",),
    adds_pooled_model=True,
)
def phrases(data: Data) -> Iterator[pl.DataFrame]:
    """The same for each phrase, and for all models pooled as the model `all`.

    Pooled, all models' answers to one text move together, so it needs `text` to tell an event's edits apart.
    """
    trials = with_flips(data.rows)
    term = pl.when("is_control").then("family").otherwise(pl.format("{}: {}", "family", pl.col("phrase").fill_null("")))
    for rows in _flip_rows(trials.with_columns(term=term), data.settings, per_phrase=True):
        yield rows.with_columns(tests="metric")


def event_clusters(data: Data) -> pl.DataFrame:
    """One row an event, with the families that flip it although they should not."""
    flipping = pl.col("family").filter(pl.col("flipped") & pl.col("keeps_label")).unique().sort()
    events = (
        with_flips(data.rows)
        .group_by("unit", "event_id")
        .agg(cluster=flipping, trials=pl.len(), flips=pl.sum("flipped"))
    )
    return events.with_columns(pl.col("cluster").list.join(" + ").replace("", ROBUST)).sort("unit", "event_id")


@analysis(*_NEEDS, uses=_USES, source="trials", per_event=event_clusters)
def clusters(data: Data) -> Iterator[pl.DataFrame]:
    """The share of events that each set of families flips. Those that none flips are `robust`."""
    sizes = event_clusters(data).group_by("unit", term="cluster").len().with_columns(total=pl.sum("len").over("unit"))
    sizes = sizes.sort("unit", "len", "term", descending=[False, True, False])
    yield rate(sizes, "share", sizes["len"], sizes["total"])
