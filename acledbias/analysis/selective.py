"""Which answers can be accepted without a person, and how many are they?"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import ceil, log
from typing import Any

import numpy as np
import polars as pl

from acledbias.analysis.base import GROUP, Data, Settings, analysis, positions, result
from acledbias.analysis.calibration import FORECAST_COLUMNS, NO_CONFIDENCE
from acledbias.analysis.calibrators import Forecasts, ranked
from acledbias.resample.arrays import Floats, Ints
from acledbias.resample.rates import ratio, wilson
from acledbias.threads import in_parallel

_CURVE = np.array([0, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.99])
_FIRST_ACCEPTED = 200
_RISK = 0.05
_WILSON = "Wilson, on Kish's effective size"


@dataclass(frozen=True)
class Threshold:
    """Answers with a raw confidence of at least `confidence` are accepted. If it is None, `reason` says why."""

    confidence: float | None
    reason: str | None = None


@analysis("gold", "predicted", "confidence", uses=(*FORECAST_COLUMNS, "inclusion_probability", GROUP), name="selective")
def _whole(data: Data) -> Iterator[pl.DataFrame]:
    """Coverage against accuracy, and the threshold that meets `target_accuracy` on new events.

    Needs `gold`, `predicted` and `confidence`. `inclusion_probability` weights a stratified sample.
    """
    rows = weighted(data)
    yield from _decisions(data, rows)
    yield from _curves(data, rows)


def weighted(data: Data) -> pl.DataFrame:
    """The `ranked` rows with their design `weight`, which is 1 in a unit whose design is not wholly known."""
    chance = pl.col("inclusion_probability")
    known = (chance > 0).fill_null(False).all().over("unit")
    return ranked(data.labelled.with_columns(weight=pl.when(known).then(1 / chance).otherwise(1.0)), data.settings)


def _effective(total: Any, squares: Any) -> Floats:
    """Kish's effective size."""
    return np.nan_to_num(ratio(np.square(total), squares))


def _upper_bound(share: Floats, size: Floats) -> Floats:
    """One-sided Clopper-Pearson."""
    from scipy.special import betaincinv

    bound = np.asarray(betaincinv(share * size + 1, (1 - share) * size, 1 - _RISK), np.float64)
    return np.nan_to_num(bound, nan=1.0)


def _is_harm(data: Data) -> pl.Expr:
    return pl.col("gold").eq_missing(pl.lit(data.settings.taxonomy.harm, data.rows.schema["gold"]))


def choose_thresholds(data: Data, rows: pl.DataFrame) -> list[Threshold]:
    """One for each unit, from `weighted` rows."""
    columns = rows.select("confidence", "weight", pl.col("predicted").ne_missing(pl.col("gold")), _is_harm(data))
    arrays = [column.to_numpy() for column in columns]
    return [_learn_then_test(data.settings, *(array[unit][::-1] for array in arrays)) for unit in data.slices(rows)]


def _learn_then_test(settings: Settings, confidence: Floats, weight: Floats, wrong: Any, is_harm: Any) -> Threshold:
    """From the most confident answer down, lower the threshold in fixed steps until a bound first fails."""
    confidence, harm = confidence[~np.isnan(confidence)], settings.taxonomy.harm
    if not len(confidence):
        return Threshold(None, NO_CONFIDENCE)
    # The very top holds too few events to prove anything, and the first failure ends the search.
    sizes = [min(max(_FIRST_ACCEPTED, round(10 / (1 - settings.target_accuracy))), len(confidence))]
    while sizes[-1] < len(confidence):
        sizes.append(min(sizes[-1] + ceil(min(sizes[-1] / 4, len(confidence) / 25)), len(confidence)))
    levels = np.unique(confidence[np.array(sizes) - 1])[::-1]
    last = np.searchsorted(-confidence, -levels, side="right") - 1

    accepted = np.cumsum(weight)[last]
    error = np.cumsum(weight * wrong)[last] / accepted
    error_bound = _upper_bound(error, _effective(accepted, np.cumsum(weight**2)[last]))
    harmful = weight * is_harm
    harm_size = _effective(harmful.sum(), (harmful**2).sum())
    missed = ratio(np.cumsum(harmful * wrong)[last], harmful.sum())
    missed_bound = _upper_bound(missed, harm_size) if harm else np.zeros(len(levels))

    holds = (error_bound <= 1 - settings.target_accuracy) & (missed_bound <= settings.max_missed)
    if holds[0]:
        return Threshold(float(levels[np.cumprod(holds).sum() - 1]))
    if error_bound[0] > 1 - settings.target_accuracy:
        how = " when weighted to the country's mix of events" * bool((weight != weight[0]).any())
        return Threshold(
            None,
            f"the accuracy bound fails: the {last[0] + 1:,} most confident answers are {1 - error[0]:.1%} right{how}, "
            f"and could be as low as {1 - error_bound[0]:.1%}, under the target of {settings.target_accuracy:.1%}",
        )
    return Threshold(
        None,
        f"the bound on missed {harm} events fails: up to {missed_bound[0]:.1%} of them could be accepted under another "
        f"label, over the limit of {settings.max_missed:.1%}. The sample has in effect {harm_size:.0f} {harm} events, "
        f"and needs at least {ceil(log(_RISK) / log(1 - settings.max_missed))}",
    )


def _share(about: pl.DataFrame, metric: str, hits: Any, total: Any, squares: Any, **columns: Any) -> pl.DataFrame:
    """From sums of weights and of their squares."""
    share, size = np.minimum(ratio(hits, total), 1), _effective(total, squares)
    return result(about, metric, share, wilson(share * size, size), method=_WILSON, **columns)


def _decisions(data: Data, rows: pl.DataFrame) -> Iterator[pl.DataFrame]:
    settings, chosen = data.settings, choose_thresholds(data, rows)
    units = data.units.select("unit", term=pl.lit("target"), x=settings.target_accuracy)
    unit, weight = rows["unit"].to_numpy().astype(np.int64), rows["weight"].to_numpy()
    levels = np.array([threshold.confidence for threshold in chosen], float)
    method = f"learn-then-test on raw confidence, missing at most {settings.max_missed:g} of harm; "
    designs = (
        "weighted by the design, so approximate" if (weight[own] != weight[own][:1]).any() else "unweighted"
        for own in data.slices(rows)
    )
    yield result(
        units,
        "threshold",
        levels,
        n=np.bincount(unit, minlength=units.height),
        method=[method + design for design in designs],
        reason=pl.Series([threshold.reason for threshold in chosen], dtype=pl.String),
    )

    gold, accepted, right = pl.col("gold"), pl.col("accepted"), pl.col("right")
    kinds = (
        rows.lazy()
        .with_columns(accepted=rows["confidence"].to_numpy() >= levels[unit])
        .group_by("unit", GROUP, "accepted", "weight", right=gold.eq_missing(pl.col("predicted")), harm=_is_harm(data))
        .len("n")
        .sort(pl.all())  # Counts, added up in one order, give the same bits with any number of threads.
        .with_columns(weight=pl.col("weight") * pl.col("n"), squares=pl.col("weight") ** 2 * pl.col("n"))
        .collect()
    )

    def share(metric: str, among: pl.Expr, hit: pl.Expr, **columns: Any) -> pl.DataFrame:
        own = kinds.filter(among).select("unit", pl.col("weight").mul(hit).alias("hits"), "weight", "squares", "n")
        *sums, n = (np.bincount(own["unit"].to_numpy(), values.to_numpy(), units.height) for values in own.drop("unit"))
        return _share(units, metric, *sums, n=n, **columns)

    yield share("accepted_accuracy", accepted, right, reason="nothing is accepted")
    yield share("missed_harm", pl.col("harm"), accepted & ~right)
    yield share("review_share", pl.lit(True), ~accepted)
    for group in kinds[GROUP].unique().drop_nulls().sort():
        yield share("review_share", pl.col(GROUP) == group, ~accepted, versus=group).filter(pl.col("n") > 0)


def _curves(data: Data, rows: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """For all answers, and with `versus`, for those that give one label."""
    codes, weight = data.settings.taxonomy.codes, rows["weight"].to_numpy()
    label = positions(rows["predicted"], data.settings.taxonomy)

    def at_or_above(own: slice, step: Ints | int, *values: Floats | None) -> Floats:
        """For each of the values, its sum over the answers at each step of the curve or above."""
        cell, shape = label[own] * len(_CURVE) + step, (len(codes) + 1, len(_CURVE))
        tables = np.array([np.bincount(cell, one, shape[0] * shape[1]).reshape(shape) for one in values], float)
        tables = np.concatenate([tables.sum(1, keepdims=True), tables[:, :-1]], 1)
        return tables[..., ::-1].cumsum(-1)[..., ::-1].reshape(len(values), -1)

    def sums_of(own: slice, answers: Forecasts) -> dict[str, Floats]:
        if not len(answers.right):
            return {}
        forecasts = answers.cross_fitted()[0] if answers.can_fit else {"raw": answers.confidence}
        forecasts.pop("constant", None)
        every, weights = at_or_above(own, len(_CURVE) - 1, weight[own], weight[own] ** 2, None), weight[answers.rows]
        kept = (weights, weights**2, None, weights * answers.right)
        steps = {term: np.searchsorted(_CURVE, values + 1e-9, side="right") - 1 for term, values in forecasts.items()}
        return {term: np.vstack([every, at_or_above(answers.rows, step, *kept)]) for term, step in steps.items()}

    found = in_parallel(lambda unit: sums_of(*unit), zip(data.slices(rows), Forecasts.each(data, rows), strict=True))
    sums = {(unit, term): values for unit, own in enumerate(found) for term, values in own.items()}
    if not sums:
        return
    total, squares, events, kept, kept_squares, count, right = np.hstack(list(sums.values()))
    points = pl.DataFrame(
        {"versus": [name for name in (None, *codes) for _ in _CURVE], "x": np.tile(_CURVE, len(codes) + 1)}
    )
    curves = pl.DataFrame(list(sums), ["unit", "term"], orient="row").with_row_index("curve")
    about = curves.join(points, how="cross", maintain_order="left_right")
    both = pl.concat(
        [
            _share(about, "coverage", kept, total, squares, n=events),
            _share(about, "accuracy", right, kept, kept_squares, n=count),
        ]
    )
    yield both.filter(pl.col("n") > 0).sort("curve", maintain_order=True)


selective = replace(
    _whole,
    brief=replace(_whole, compute=lambda data: _decisions(data, weighted(data)), uses=("inclusion_probability", GROUP)),
    details=replace(_whole, compute=lambda data: _curves(data, weighted(data))),
)
