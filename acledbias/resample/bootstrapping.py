"""Bootstrap intervals for a mean or a difference of means."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from acledbias.errors import InputError, check_choice
from acledbias.resample import arrays
from acledbias.resample.arrays import Floats, Ints, Labels
from acledbias.resample.rates import Z

_FEWEST_FOR_LIMIT = 10_000
# Kurtosis over size. It is 1 / k where k rare values make all the variance.
_HEAVIEST_TAILS = 1 / 200


@dataclass(frozen=True)
class Interval:
    """What is undefined (no data, or a single unit) is None."""

    estimate: float | None
    ci_low: float | None
    ci_high: float | None


class _Pool(NamedTuple):
    """Units that are drawn together. Their columns add to `slots` of (sum a, n a, sum b, n b)."""

    units: Floats
    counts: Ints | None
    slots: slice

    def total(self, values: Floats) -> Floats:
        total: Floats = (values if self.counts is None else values * self.counts[:, None]).sum(axis=0)
        return total

    @property
    def size(self) -> int:
        return len(self.units) if self.counts is None else int(self.counts.sum())

    def draw(self, resamples: int, random: np.random.Generator) -> Floats:
        if self.counts is not None:
            return draw_tables(self.counts, resamples, random) @ self.units
        from acledbias.resample.kernels import bootstrap_sums

        return bootstrap_sums(self.units, resamples, random)


def bootstrap(
    a: ArrayLike,
    b: ArrayLike | None = None,
    *,
    resamples: int = 1000,
    seed: int = 0,
    method: Literal["percentile", "bca"] = "percentile",
    confidence: float = 0.95,
    paired: bool = False,
    strata: Labels | None = None,
    clusters: Labels | None = None,
) -> Interval:
    """An interval for mean(a), or for mean(a) - mean(b).

    Rows are drawn within `strata`; with `clusters`, whole clusters are drawn. Each takes one label
    a row, or for two unpaired samples a pair (labels of a, labels of b).

    >>> result = bootstrap([1] * 30 + [0] * 70)
    >>> result.ci_low < result.estimate == 0.3 < result.ci_high
    True
    """
    check_choice("bootstrap method", method, ("percentile", "bca"))
    arrays.check_resamples(resamples, seed)
    if not 0 < confidence < 1:
        raise InputError("confidence must lie between 0 and 1.")
    sides = arrays.as_sides(a, b, paired)
    if not all(len(side) for side in sides):
        return Interval(None, None, None)

    fixed = np.array([0.0, 0.0, 0.0, 1.0 if len(sides) == 1 else 0.0])
    if clusters is None:
        pools = _row_pools(sides, strata)
        fixed[1 : 2 * len(sides) : 2] = [len(side) for side in sides]
    else:
        pools = _cluster_pools(sides, clusters, strata)
    observed = fixed.copy()
    for pool in pools:
        observed[pool.slots] += pool.total(pool.units)
    estimate = float(_difference(observed))
    if min(map(len, sides)) < 2 or all(pool.size < 2 for pool in pools):
        return Interval(estimate, None, None)

    random = np.random.default_rng(seed)
    totals = np.repeat(fixed[:, None], resamples, axis=1)
    for pool in pools:
        totals[pool.slots] += pool.draw(resamples, random).T
    if clusters is not None:
        totals = totals[:, (totals[1] > 0) & (totals[3] > 0)]
    draws = np.sort(_difference(totals))
    if not len(draws):
        return Interval(estimate, None, None)
    levels = [(1 - confidence) / 2, (1 + confidence) / 2]
    if method == "bca":
        levels = _bca_levels(levels, draws, estimate, _acceleration(pools, observed))
    low, high = np.interp(np.multiply(levels, len(draws) - 1), np.arange(len(draws)), draws)
    return Interval(estimate, float(low), float(high))


def bootstrap_limit(values: Floats) -> Interval | None:
    """The 95% percentile interval of the mean at endless resamples, by Cornish and Fisher's expansion.

    None unless the values are so many, and their tails so light, that it is closer than 1,000 resamples come.
    """
    if len(values) < _FEWEST_FOR_LIMIT:
        return None
    mean = float(values.mean())
    deviation = values - mean
    squared = deviation * deviation
    second, third, fourth = (float(part.sum()) for part in (squared, squared * deviation, squared * squared))
    if fourth >= _HEAVIEST_TAILS * second * second:
        return None
    shift = third / second**1.5 * (Z * Z - 1) / 6
    low, high = (mean + (z + shift) * second**0.5 / len(values) for z in (-Z, Z))
    return Interval(mean, low, high)


def draw_tables(counts: Ints, resamples: int, random: np.random.Generator) -> Ints:
    """Bootstrap copies of a table of counts: the same as resampling its rows, at a fixed cost."""
    total, flat = int(counts.sum()), counts.ravel()
    if counts.shape == (2,):
        ones = random.binomial(total, flat[1] / total, resamples)
        return np.array([total - ones, ones]).T
    tables = np.zeros((resamples, len(flat)), np.int64)
    filled = np.flatnonzero(flat)
    tables[:, filled] = random.multinomial(total, flat[filled] / total, resamples)
    return tables.reshape(resamples, *counts.shape)


def _difference(totals: Floats) -> Floats:
    difference: Floats = totals[0] / totals[1] - totals[2] / totals[3]
    return difference


def _row_pools(sides: list[NDArray[Any]], strata: Labels | None) -> list[_Pool]:
    parts = [[side] for side in sides]
    if strata is not None:
        codes = np.split(arrays.label_codes(strata, sides, "strata"), [len(sides[0])])
        parts = [arrays.split_by(code, side) for code, side in zip(codes, sides, strict=False)]
    return [
        _Pool(values[:, None], counts, slice(2 * side, 2 * side + 1))
        for side, stratified in enumerate(parts)
        for values, counts in map(arrays.tabulate, stratified)
    ]


def _cluster_pools(sides: list[NDArray[Any]], clusters: Labels, strata: Labels | None) -> list[_Pool]:
    pools = []
    for totals in arrays.cluster_totals(sides, clusters, strata):
        has_a, has_b = totals[:, 1] > 0, totals[:, 3] > 0
        # Clusters that span a and b tie the two together; otherwise each side keeps its size.
        parts = [totals] if (has_a & has_b).any() else [totals[has_a], totals[has_b]]
        width = 2 * len(sides)
        pools += [_Pool(part[:, :width], None, slice(width)) for part in parts if len(part)]
    return pools


def _acceleration(pools: list[_Pool], observed: Floats) -> float:
    """From each unit's influence on the estimate, which for means is the jackknife exactly."""
    sum_a, n_a, sum_b, n_b = observed
    gradient = np.array([1 / n_a, -sum_a / n_a**2, -1 / n_b, sum_b / n_b**2])
    squares = cubes = 0.0
    for pool in pools:
        influence = (pool.units - pool.total(pool.units) / pool.size) @ gradient[pool.slots, None]
        squares += pool.total(influence * influence)[0]
        cubes += pool.total(influence * influence * influence)[0]
    return cubes / (6 * squares**1.5) if squares**1.5 else 0.0


def _bca_levels(levels: list[float], draws: Floats, estimate: float, acceleration: float) -> list[float]:
    normal = NormalDist()
    tie = 1e-9 * (draws[-1] - draws[0])
    below = ((draws < estimate - tie).mean() + (draws <= estimate + tie).mean()) / 2
    edge = 0.5 / len(draws)
    bias = normal.inv_cdf(min(max(below, edge), 1 - edge))
    shifted = [bias + normal.inv_cdf(level) for level in levels]
    return [normal.cdf(bias + z / max(1 - acceleration * z, 1e-9)) for z in shifted]
