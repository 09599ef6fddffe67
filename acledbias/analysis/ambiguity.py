"""Which events are hard in themselves, and on which do the models disagree?"""

from collections.abc import Iterator
from math import log

import polars as pl

from acledbias.analysis.base import EVENT, PROBABILITIES, Data, analysis, result
from acledbias.analysis.cues import UNKNOWN
from acledbias.analysis.gaps import rate

WEIGHTS = {"label_entropy": 0.35, "confidence_uncertainty": 0.25, "confidence_dispersion": 0.20, "text_cues": 0.20}
TIERS = ("low", "medium", "high")
# Results list this many events of a sample and country at most. The SQL views have them all.
_MOST_SCORES, _MOST_DISAGREEMENTS = 1000, 100


def event_scores(data: Data) -> pl.DataFrame:
    """One row an event: how the models' answers spread, the four components, the score and its tier."""
    taxonomy, rows = data.settings.taxonomy, data.rows
    confidence, votes = pl.col("confidence"), [f"votes_{code}" for code in taxonomy.codes]
    answers = (
        rows.lazy()
        .with_row_index()
        .group_by("unit", EVENT)
        .agg(
            *(
                (pl.col("predicted") == code).sum().alias(name)
                for code, name in zip(taxonomy.codes, votes, strict=True)
            ),
            pl.min("index"),
            models=pl.len(),
            mean=confidence.mean().round(12),
            confidence_dispersion=(confidence.std(ddof=0) / 0.5).round(12),
        )
        .collect()
    )
    events = answers.hstack(
        rows.select("event_id", *taxonomy.probability_columns, "gold", "note_cues", "actor1")[answers["index"]]
    )
    # One model cannot disagree with itself, so its own distribution stands in.
    mean, others = pl.col("mean"), len(votes) - 1
    own = pl.coalesce(
        _entropy([pl.col(name) for name in taxonomy.probability_columns]),
        _entropy([mean, *[(1 - mean) / others] * others]),
    )
    voted = _entropy([pl.col(name) / pl.sum_horizontal(votes) for name in votes])
    unidentified = pl.col("actor1").cast(pl.String).str.contains(f"(?i){UNKNOWN}").fill_null(False)
    events = events.with_columns(
        label_entropy=(pl.when(pl.col("models") > 1).then(voted).otherwise(own) / log(len(votes))).fill_nan(None),
        confidence_uncertainty=1 - mean,
        text_cues=pl.col("note_cues").cast(pl.Float64).fill_null(0) + 0.25 * unidentified,
        labels=pl.sum_horizontal(pl.col(votes) > 0),
        votes=pl.concat_str(
            (
                pl.when(pl.col(name) > 0).then(pl.format("{} {}", name, pl.lit(code)))
                for code, name in zip(taxonomy.codes, votes, strict=True)
            ),
            separator=", ",
            ignore_nulls=True,
        ),
    ).with_columns(
        score=pl.sum_horizontal((pl.col(name) * weight for name, weight in WEIGHTS.items()), ignore_nulls=False)
    )
    tier = ((pl.col("score") >= 0.3).cast(pl.Int8) + (pl.col("score") >= 0.6)).replace_strict(
        range(3), TIERS, default=None
    )
    return events.select("unit", "event_id", "gold", "models", "labels", "votes", "score", tier.alias("tier"), *WEIGHTS)


def _entropy(shares: list[pl.Expr]) -> pl.Expr:
    terms = (pl.when(share == 0).then(0.0).otherwise(-share * share.log()) for share in shares)
    return pl.sum_horizontal(terms, ignore_nulls=False).abs()


def event_disagreements(data: Data) -> pl.DataFrame:
    """The events on which models differ, most divided first."""
    return _ranked(event_scores(data))


def _ranked(events: pl.DataFrame) -> pl.DataFrame:
    divided = events.filter(pl.col("labels") > 1).with_columns(pl.col("label_entropy").round(12))
    divided = divided.sort(
        "unit", "label_entropy", "confidence_uncertainty", "event_id", descending=[False, True, False, False]
    )
    return divided.with_columns(rank=pl.int_range(1, pl.len() + 1).over("unit"))


def _contenders(events: pl.DataFrame, column: str, count: int) -> pl.DataFrame:
    """All that could be among a unit's top `count`, ties included, so that the rest need no sorting."""
    value = pl.col(column).round(12).fill_null(-1)
    return events.filter(value >= value.top_k(count).min().over("unit"))


_USES = (EVENT, "confidence", PROBABILITIES, "gold", "note_cues", "actor1")


@analysis("event_id", "predicted", uses=_USES, spans=("model",), pools_models=True, per_event=event_scores)
def ambiguity(data: Data) -> Iterator[pl.DataFrame]:
    """Each event's ambiguity score with its tier (in `versus`) and components, and each tier's share.

    Needs `event_id`, `predicted` and `confidence`, and uses `model`, `notes` and `actor1`.
    """
    events = event_scores(data)
    tiers = (
        events.group_by("unit")
        .agg(pl.count("score"), *((pl.col("tier") == tier).sum().alias(tier) for tier in TIERS))
        .sort("unit")
    )
    for tier in TIERS:
        yield rate(tiers, "tier_share", tiers[tier], tiers["score"], term=tier, reason="no answer has a confidence")
    listed = (
        _contenders(events, "score", _MOST_SCORES)
        .sort("score", "unit", "event_id", descending=[True, False, False], nulls_last=True)
        .filter(pl.int_range(pl.len()).over("unit") < _MOST_SCORES)
    )
    listed = listed.with_columns(term="event_id", versus="tier", n="models")
    for metric in ("score", *WEIGHTS):
        yield result(listed, metric, pl.col(metric), method="per event", reason="its answers have no confidence")


@analysis("event_id", "predicted", uses=_USES, spans=("model",), pools_models=True, per_event=event_disagreements)
def disagreements(data: Data) -> Iterator[pl.DataFrame]:
    """How often the models differ, and the most divided events, ranked in `x`, with their votes in `versus`.

    Needs `event_id`, `model` and `predicted`.
    """
    events = event_scores(data)
    shared = pl.col("models") > 1
    totals = events.group_by("unit").agg(shared=shared.sum(), divided=(pl.col("labels") > 1).sum()).sort("unit")
    yield rate(
        totals,
        "disagreement_rate",
        totals["divided"],
        totals["shared"],
        reason="it needs two models' answers to the same events",
    )
    top = (
        _ranked(_contenders(events.filter(pl.col("labels") > 1), "label_entropy", _MOST_DISAGREEMENTS))
        .filter(pl.col("rank") <= _MOST_DISAGREEMENTS)
        .with_columns(term="event_id", versus="votes", x="rank", n="models")
    )
    yield result(top, "label_entropy", pl.col("label_entropy"), method="per event")
