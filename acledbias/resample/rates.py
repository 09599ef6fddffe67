"""Score intervals for rates and their gaps, over whole arrays of counts. What is undefined is NaN."""

import math
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from acledbias.resample.arrays import Floats, Ints

Z = NormalDist().inv_cdf(0.975)
Bounds = tuple[Floats, Floats]


def ratio(top: ArrayLike, bottom: ArrayLike) -> Floats:
    quotient: Floats = np.divide(top, np.where(np.equal(bottom, 0), np.nan, bottom))
    return quotient


def normal_tail(z: ArrayLike) -> Floats:
    tail: Floats = np.vectorize(math.erfc, otypes=[float])(np.divide(z, math.sqrt(2))) / 2
    return tail


def wilson(hits: ArrayLike, trials: ArrayLike, z: float = Z) -> Bounds:
    """The Wilson score interval.

    >>> [round(float(bound), 4) for bound in wilson(0, 362)]
    [0.0, 0.0105]
    """
    rate, spread = ratio(hits, trials), ratio(z * z, trials)
    centre = (rate + spread / 2) / (1 + spread)
    half = np.sqrt(spread * (rate * (1 - rate) + spread / 4)) / (1 + spread)
    return np.where(rate == 0, 0.0, centre - half), np.where(rate == 1, 1.0, centre + half)


class Tables(NamedTuple):
    """Two-by-two tables, one a position: the hits and trials of a first group and of a second."""

    hits1: NDArray[Any]
    trials1: NDArray[Any]
    hits0: NDArray[Any]
    trials0: NDArray[Any]

    def take(self, chosen: NDArray[Any]) -> "Tables":
        return Tables(*(column[chosen] for column in self))

    @property
    def rates(self) -> Bounds:
        return ratio(self.hits1, self.trials1), ratio(self.hits0, self.trials0)

    @property
    def gap(self) -> Floats:
        return self.rates[0] - self.rates[1]

    @property
    def weight(self) -> Floats:
        """Mantel-Haenszel's."""
        weight: Floats = self.trials1 / np.maximum(self.trials1 + self.trials0, 1) * self.trials0
        return weight

    def pooled_gap(self, test: Ints, tests: int) -> Floats:
        """For each test, the weighted mean gap of its tables; `test` says which test a table is in."""
        weighted = np.bincount(test, np.nan_to_num(self.gap) * self.weight, tests)
        return ratio(weighted, np.bincount(test, self.weight, tests))


def newcombe(tables: Tables) -> Bounds:
    (rate1, rate0), gap = tables.rates, tables.gap
    low1, high1 = wilson(tables.hits1, tables.trials1)
    low0, high0 = wilson(tables.hits0, tables.trials0)
    return gap - np.hypot(rate1 - low1, high0 - rate0), gap + np.hypot(high1 - rate1, rate0 - low0)


def paired_variance(gained: Any, lost: Any, pairs: Any, prior: Any = 1) -> Floats:
    """Of (gained - lost) / pairs, after Bonett and Price: `prior` more pairs are taken to differ each way."""
    size = pairs + 2 * prior
    return ratio(ratio(gained + lost + 2 * prior, size) - ratio(gained - lost, size) ** 2, size)


def bonett_price(gained: Any, lost: Any, pairs: Any) -> Bounds:
    """The interval for a difference of two rates on the same events, from those where they differ."""
    estimate, centre = ratio(gained - lost, pairs), (gained - lost) / (pairs + 2)
    half = Z * np.sqrt(paired_variance(gained, lost, pairs))
    return np.clip(centre - half, -1, estimate), np.clip(centre + half, estimate, 1)


def pooled_z_p(tables: Tables) -> Floats:
    """The two-sided two-proportion z-test. With no hits, or no misses, nothing speaks for a gap."""
    pooled = ratio(tables.hits1 + tables.hits0, tables.trials1 + tables.trials0)
    error = np.sqrt(ratio(pooled * (1 - pooled), tables.weight))
    return 2 * normal_tail(np.abs(tables.gap) / np.where(error == 0, 1, error))


def miettinen_nurminen(tables: Tables, test: Ints, tests: int) -> Bounds:
    """The stratified score interval around `pooled_gap`."""
    gap = tables.pooled_gap(test, tests)
    usable = tables.weight > 0
    tables, test = tables.take(usable), test[usable]
    share = tables.weight / np.bincount(test, tables.weight, tests)[test]
    size = tables.trials1 + tables.trials0
    scale = share * share * size / (size - 1)

    def bound(side: int) -> Floats:
        def overshoot(log_distance: Floats) -> Floats:
            distance = np.exp(log_distance)
            variance = _restricted_variance(tables, (gap + side * distance)[test])
            excess: Floats = distance - Z * np.sqrt(np.bincount(test, scale * variance, tests))
            return excess

        # Halving on a log scale brackets narrow and wide intervals alike; secant steps then finish.
        near, far = np.full(tests, math.log(1e-10)), np.log(np.maximum(1 - side * gap, 1e-10))
        at_near, at_far = overshoot(near), np.exp(far)
        for step in range(14):
            secant = np.clip(np.nan_to_num(ratio(at_near, at_near - at_far)), 0, 1)
            middle = near + (far - near) * (0.5 if step < 10 else secant)
            value = overshoot(middle)
            inside = value < 0
            near, at_near = np.where(inside, middle, near), np.where(inside, value, at_near)
            far, at_far = np.where(inside, far, middle), np.where(inside, at_far, value)
        limit: Floats = np.clip(gap + side * np.exp(middle), -1, 1)
        return limit

    return bound(-1), bound(1)


def _restricted_variance(tables: Tables, gap: Floats) -> Floats:
    """The gap's variance at the likeliest rates that differ by `gap` (Farrington and Manning's cubic)."""
    (rate1, rate0), balance = tables.rates, tables.trials0 / tables.trials1
    a = 1 + balance
    b = -(a + rate1 + balance * rate0 + gap * (balance + 2)) / (3 * a)
    c = (gap * (gap + 2 * rate1 + a) + rate1 + balance * rate0) / a
    v = b * (b * b - c / 2) - rate1 * gap * (1 + gap) / (2 * a)
    u = np.copysign(np.sqrt(np.maximum(b * b - c / 3, 1e-100)), v)
    fitted1 = 2 * u * np.cos((np.pi + np.arccos(np.clip(v / (u * u * u), -1, 1))) / 3) - b
    fitted0 = fitted1 - gap
    variance = fitted1 * (1 - fitted1) / tables.trials1 + fitted0 * (1 - fitted0) / tables.trials0
    return np.asarray(np.maximum(variance, 0), np.float64)


def bootstrap_gap(tables: Tables, test: Ints, tests: int, resamples: int, seed: int) -> Bounds:
    """The percentile interval of `pooled_gap`, drawing within each group and table."""
    low, high = np.full((2, tests), np.nan)
    for position in np.unique(test[tables.weight > 0]):
        own = tables.take((test == position) & (tables.weight > 0))
        random = np.random.default_rng(seed)
        hits1 = random.binomial(own.trials1, own.rates[0], (resamples, len(own.hits1)))
        hits0 = random.binomial(own.trials0, own.rates[1], (resamples, len(own.hits0)))
        gaps = np.average(own._replace(hits1=hits1, hits0=hits0).gap, axis=1, weights=own.weight)
        low[position], high[position] = percentiles(gaps)
    return low, high


def percentiles(draws: Floats) -> Bounds:
    """The 95% percentile interval over the first axis, leaving out draws that are undefined."""
    ordered = np.sort(draws, axis=0)
    last = np.maximum(np.count_nonzero(~np.isnan(ordered), axis=0, keepdims=True) - 1, 0)

    def quantile(level: float) -> Floats:
        below = np.take_along_axis(ordered, np.floor(level * last).astype(int), axis=0)
        above = np.take_along_axis(ordered, np.ceil(level * last).astype(int), axis=0)
        value: Floats = (below + (above - below) * (level * last % 1))[0]
        return value

    return quantile(0.025), quantile(0.975)
