"""How often is the model right, and on which labels?"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from acledbias.analysis.base import COUNT, Data, analysis, positions, result
from acledbias.analysis.gaps import rate
from acledbias.resample.arrays import Floats, Ints
from acledbias.resample.bootstrapping import draw_tables
from acledbias.resample.rates import Bounds, bonett_price, percentiles, ratio, wilson
from acledbias.threads import in_parallel

INVALID = "invalid"
_NO_LABELS = "no event has a gold label"


@analysis("gold", "predicted", name="classification", counted=True)
def _whole(data: Data) -> Iterator[pl.DataFrame]:
    """Accuracy, precision, recall, F1 and the confusion matrix. An invalid answer is wrong.

    Needs `gold` and `predicted`.
    """
    yield from _overall(data)
    yield from _by_label(data)


def _confusion(data: Data) -> Ints:
    """For each unit, gold labels by answers, the invalid ones last."""
    codes, units, rows = data.settings.taxonomy.codes, data.units, data.labelled
    confusion = np.zeros((units.height, len(codes), len(codes) + 1), np.int64)
    cell = (positions(rows[name], data.settings.taxonomy) for name in ("gold", "predicted"))
    np.add.at(confusion, (rows["unit"].to_numpy(), *cell), rows[COUNT].to_numpy())
    return confusion


def _overall(data: Data) -> Iterator[pl.DataFrame]:
    codes, units, confusion = data.settings.taxonomy.codes, data.units.select("unit"), _confusion(data)
    right, true, _ = _margins(confusion)
    total = true.sum(1)

    yield rate(units, "accuracy", right.sum(1), total, reason=_NO_LABELS)
    yield rate(units, "invalid_rate", confusion[:, :, -1].sum(1), total, reason=_NO_LABELS)

    # Against always answering the commonest label, event by event.
    commonest = (np.arange(units.height), true.argmax(1))
    gained, lost = right.sum(1) - right[commonest], true[commonest] - right[commonest]
    label = pl.Series(codes).gather(commonest[1])
    method = "Bonett-Price; against always answering the commonest label"
    yield result(
        units,
        "accuracy_gain",
        ratio(gained - lost, total),
        bonett_price(gained, lost, total),
        term=label,
        n=total,
        method=method,
        reason=_NO_LABELS,
    )


def _by_label(data: Data) -> Iterator[pl.DataFrame]:
    codes, units, confusion = data.settings.taxonomy.codes, data.units.select("unit"), _confusion(data)
    right, true, called = _margins(confusion)

    # F1 is 2J / (1 + J) for the rate J = right / (true or called), so that rate's interval carries over.
    low, high = wilson(right, true + called - right)
    bounds = {
        "precision": wilson(right, called),
        "recall": wilson(right, true),
        "f1": (2 * low / (1 + low), 2 * high / (1 + high)),
    }
    scores, drawn = _scores(confusion), _bootstrap_macros(confusion, data)
    for at, (name, score) in enumerate(scores.items()):
        method = "percentile bootstrap, widened to the labels' Wilson intervals combined"
        interval = _widened(score, bounds[name], drawn[:, :, at].T)
        yield result(units, f"{name}_macro", _mean(score), interval, n=true.sum(1), method=method, reason=_NO_LABELS)

    labels = units.join(pl.DataFrame({"term": codes}), how="cross", maintain_order="left_right")
    yield rate(labels, "precision", right.ravel(), called.ravel(), reason="the model never gave this label")
    yield rate(labels, "recall", right.ravel(), true.ravel(), reason="no event has this gold label")
    f1_bounds = [bound.ravel() for bound in bounds["f1"]]
    yield result(
        labels,
        "f1",
        scores["f1"].ravel(),
        f1_bounds,
        n=true.ravel(),
        method="Wilson, transformed",
        reason="this label never occurs",
    )

    cells = labels.join(pl.DataFrame({"versus": [*codes, INVALID]}), how="cross", maintain_order="left_right")
    matrix = result(cells, "confusion", confusion.ravel(), n=np.repeat(true.ravel(), len(codes) + 1), method="count")
    yield matrix.filter(pl.col("n") > 0, (pl.col("versus") != INVALID) | (pl.col("estimate") > 0))


def _margins(confusion: Ints) -> tuple[Ints, Ints, Ints]:
    return np.diagonal(confusion, axis1=-2, axis2=-1), confusion.sum(-1), confusion.sum(-2)[..., :-1]


def _scores(confusion: Ints) -> dict[str, Floats]:
    """Each label's part in the macro scores. One that occurs but is never given has a precision of 0 there."""
    right, true, called = _margins(confusion)
    precision = np.where((called == 0) & (true > 0), 0.0, ratio(right, called))
    return {"precision": precision, "recall": ratio(right, true), "f1": ratio(2 * right, true + called)}


def _mean(scores: Floats) -> Floats:
    return ratio(np.nansum(scores, -1), np.count_nonzero(~np.isnan(scores), axis=-1))


def _bootstrap_macros(confusion: Ints, data: Data) -> Floats:
    """For each unit, the low and high bound of each macro score."""

    def bounds(counts: Ints) -> Bounds:
        if not counts.any():
            return np.full(3, np.nan), np.full(3, np.nan)
        tables = draw_tables(counts, data.settings.resamples, np.random.default_rng(data.settings.seed))
        return percentiles(np.column_stack([_mean(score) for score in _scores(tables).values()]))

    return np.array(in_parallel(bounds, confusion))


def _widened(scores: Floats, bounds: Bounds, drawn: Floats) -> Bounds:
    """A bootstrap sees no error in a rare label that happens to have none; the score intervals do."""
    labels = np.count_nonzero(~np.isnan(scores), axis=-1)
    below, above = (ratio(np.sqrt(np.nansum((bound - scores) ** 2, -1)), labels) for bound in bounds)
    return np.minimum(drawn[0], _mean(scores) - below), np.maximum(drawn[1], _mean(scores) + above)


classification = replace(_whole, brief=replace(_whole, compute=_overall), details=replace(_whole, compute=_by_label))
