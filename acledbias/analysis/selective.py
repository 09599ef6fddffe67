"""Which answers can be accepted without a person, and how many are they?"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import ceil, log
from typing import Any

import numpy as np
import polars as pl

from acledbias.analysis.base import GROUP, Data, Settings, analysis, records, result
from acledbias.analysis.calibration import FORECAST_COLUMNS, NO_CONFIDENCE
from acledbias.analysis.calibrators import Forecasts
from acledbias.resample.arrays import Floats
from acledbias.resample.rates import ratio, wilson

_CURVE = np.array([0, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.99])
_FIRST_ACCEPTED = 200
_RISK = 0.05


@dataclass(frozen=True)
class Threshold:
    """Answers with a raw confidence of at least `confidence` are accepted. If it is None, `reason` says why."""

    confidence: float | None
    reason: str | None = None


@analysis("gold", "predicted", "confidence", uses=(*FORECAST_COLUMNS, "inclusion_probability", GROUP))
def selective(data: Data) -> Iterator[pl.DataFrame]:
    """Coverage against accuracy, and the threshold that meets `target_accuracy` on new events.

    Needs `gold`, `predicted` and `confidence`. `inclusion_probability` weights a stratified sample.
    """
    for unit, rows in data.each_unit(data.labelled):
        rows = weighted(rows)
        yield records(unit, _decision(rows, data.settings))
        answers = Forecasts.of(rows, data.settings.taxonomy, data.settings.seed)
        forecasts = answers.cross_fitted()[0] if answers.can_fit else {"raw": answers.confidence}
        forecasts.pop("constant", None)
        if answers.rows.height:
            yield from _curves(unit, rows, answers, forecasts, data.settings)


def weighted(rows: pl.DataFrame) -> pl.DataFrame:
    """Labelled rows, most confident first, with their design `weight`. An invalid answer has no confidence."""
    chance = rows["inclusion_probability"]
    weight = pl.lit(1.0) if chance.has_nulls() or not (chance > 0).all() else 1 / pl.col("inclusion_probability")
    rows = rows.with_columns(weight=weight, confidence=pl.when(pl.col("predicted").is_not_null()).then("confidence"))
    return rows.sort("confidence", "weight", "gold", "predicted", descending=True, nulls_last=True)


def _effective(total: Any, squares: Any) -> Floats:
    """Kish's effective size."""
    return np.nan_to_num(ratio(np.square(total), squares))


def _upper_bound(share: Floats, size: Floats) -> Floats:
    """One-sided Clopper-Pearson."""
    from scipy.special import betaincinv

    bound = np.asarray(betaincinv(share * size + 1, (1 - share) * size, 1 - _RISK), np.float64)
    return np.nan_to_num(bound, nan=1.0)


def choose_threshold(rows: pl.DataFrame, settings: Settings) -> Threshold:
    """Learn-then-test on `weighted` rows: lower the threshold in fixed steps until a bound first fails."""
    confidence, harm = rows["confidence"].drop_nulls().to_numpy(), settings.taxonomy.harm
    if not len(confidence):
        return Threshold(None, NO_CONFIDENCE)
    # The very top holds too few events to prove anything, and the first failure ends the search.
    sizes = [min(max(_FIRST_ACCEPTED, round(10 / (1 - settings.target_accuracy))), len(confidence))]
    while sizes[-1] < len(confidence):
        sizes.append(min(sizes[-1] + ceil(min(sizes[-1] / 4, len(confidence) / 25)), len(confidence)))
    levels = np.unique(confidence[np.array(sizes) - 1])[::-1]
    last = np.searchsorted(-confidence, -levels, side="right") - 1

    weight, wrong = rows["weight"].to_numpy(), rows["gold"].ne_missing(rows["predicted"]).to_numpy()
    accepted = np.cumsum(weight)[last]
    error = np.cumsum(weight * wrong)[last] / accepted
    error_bound = _upper_bound(error, _effective(accepted, np.cumsum(weight**2)[last]))
    harmful = weight * (rows["gold"] == harm).to_numpy() if harm else np.zeros(len(weight))
    harm_size = _effective(harmful.sum(), (harmful**2).sum())
    missed = ratio(np.cumsum(harmful * wrong)[last], harmful.sum())
    missed_bound = _upper_bound(missed, harm_size) if harm else np.zeros(len(levels))

    holds = (error_bound <= 1 - settings.target_accuracy) & (missed_bound <= settings.max_missed)
    if holds[0]:
        return Threshold(float(levels[np.cumprod(holds).sum() - 1]))
    if error_bound[0] > 1 - settings.target_accuracy:
        return Threshold(
            None,
            f"the accuracy bound fails: the {last[0] + 1:,} most confident answers are {1 - error[0]:.1%} right, "
            f"and could be as low as {1 - error_bound[0]:.1%}, under the target of {settings.target_accuracy:.1%}",
        )
    return Threshold(
        None,
        f"the bound on missed {harm} events fails: up to {missed_bound[0]:.1%} of them could be accepted under another "
        f"label, over the limit of {settings.max_missed:.1%}. The sample has in effect {harm_size:.0f} {harm} events, "
        f"and needs at least {ceil(log(_RISK) / log(1 - settings.max_missed))}",
    )


def _share(rows: pl.DataFrame, hit: pl.Expr) -> dict[str, Any]:
    weight = pl.col("weight")
    hits, total, squares = rows.select(a=weight.filter(hit).sum(), b=weight.sum(), c=(weight**2).sum()).row(0)
    share, size = ratio(hits, total), _effective(total, squares)
    low, high = wilson(share * size, size)
    return {
        "estimate": float(share),
        "ci_low": float(low),
        "ci_high": float(high),
        "n": rows.height,
        "method": "Wilson, on Kish's effective size",
    }


def _decision(rows: pl.DataFrame, settings: Settings) -> Iterator[dict[str, Any]]:
    threshold, about = choose_threshold(rows, settings), {"term": "target", "x": settings.target_accuracy}
    design = "weighted by the design, so approximate" if rows["weight"].n_unique() > 1 else "unweighted"
    method = f"learn-then-test on raw confidence, missing at most {settings.max_missed:g} of harm; {design}"
    yield about | {
        "metric": "threshold",
        "estimate": threshold.confidence,
        "n": rows.height,
        "method": method,
        "reason": threshold.reason,
    }
    accepted = (pl.col("confidence") >= pl.lit(threshold.confidence, pl.Float64)).fill_null(False)
    right, harm = (pl.col("gold") == pl.col("predicted"), pl.col("gold") == pl.lit(settings.taxonomy.harm, pl.String))
    yield (
        about | {"metric": "accepted_accuracy", "reason": "nothing is accepted"} | _share(rows.filter(accepted), right)
    )
    yield about | {"metric": "missed_harm"} | _share(rows.filter(harm), accepted & ~right)
    groups = rows.drop_nulls(GROUP).partition_by(GROUP, as_dict=True)
    for (group,), members in [((None,), rows), *sorted(groups.items())]:
        yield about | {"metric": "review_share", "versus": group} | _share(members, ~accepted)


def _curves(
    unit: int, rows: pl.DataFrame, answers: Forecasts, forecasts: dict[str, Floats], settings: Settings
) -> Iterator[pl.DataFrame]:
    """For all answers, and with `versus`, for those that give one label."""
    codes = settings.taxonomy.codes
    label, every_label = (
        frame["predicted"]
        .replace_strict(codes, range(len(codes)), default=len(codes), return_dtype=pl.Int64)
        .to_numpy()
        for frame in (answers.rows, rows)
    )
    weight, every_weight = answers.rows["weight"].to_numpy(), rows["weight"].to_numpy()

    def at_or_above(forecast: Floats, values: Any) -> Floats:
        step = np.searchsorted(_CURVE, forecast + 1e-9, side="right") - 1
        table = np.bincount(label * len(_CURVE) + step, values, len(codes) * len(_CURVE)).reshape(len(codes), -1)
        sums: Floats = np.vstack([table.sum(0), table])[:, ::-1].cumsum(1)[:, ::-1].ravel()
        return sums

    total, squares, events = (
        np.repeat([values.sum(), *np.bincount(every_label, values, len(codes))[: len(codes)]], len(_CURVE))
        for values in (every_weight, every_weight**2, np.ones(rows.height))
    )
    columns = {
        "versus": [name for name in (None, *codes) for _ in _CURVE],
        "x": np.tile(_CURVE, len(codes) + 1),
        "method": "Wilson, on Kish's effective size",
    }
    for term, forecast in forecasts.items():
        kept, kept_squares, right, count = (
            at_or_above(forecast, values) for values in (weight, weight**2, weight * answers.right, None)
        )
        for metric, share, size, n in (
            ("coverage", ratio(kept, total), _effective(total, squares), events),
            ("accuracy", ratio(right, kept), _effective(kept, kept_squares), count),
        ):
            share = np.minimum(share, 1)
            yield result(unit, metric, share, wilson(share * size, size), term=term, n=n, **columns).filter(
                pl.col("n") > 0
            )


def _decisions(data: Data) -> Iterator[pl.DataFrame]:
    return (records(unit, _decision(weighted(rows), data.settings)) for unit, rows in data.each_unit(data.labelled))


thresholds = replace(selective, compute=_decisions, uses=("inclusion_probability", GROUP))
"""`selective` without its curves, which is all that a verdict needs."""
