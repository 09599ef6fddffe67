"""Exact permutation tests of counts, many at a time."""

from functools import reduce

import numpy as np
from numpy.typing import ArrayLike

from acledbias.resample.arrays import Floats, Ints
from acledbias.resample.rates import Tables, normal_tail

# Past this variance of the count, the normal approximation is within 0.0002 of the exact sum.
EXACT_VARIANCE = 400


def permutation_p(tables: Tables, test: Ints, tests: int) -> Floats:
    """For each test, the chance of a count as far from its expectation when groups are shuffled
    within each of its tables. NaN where no table has both groups.
    """
    size = np.maximum(tables.trials1 + tables.trials0, 1)
    rate = (tables.hits1 + tables.hits0) / size
    variance = tables.weight * rate * (1 - rate) * size / np.maximum(size - 1, 1)
    p_values = np.where(np.bincount(test, tables.weight, tests) > 0, 1.0, np.nan)

    varying = np.flatnonzero(variance > 0)
    varying = varying[np.argsort(test[varying], kind="stable")]
    tables, test, variance = tables.take(varying), test[varying], variance[varying]
    mean = tables.trials1 * rate[varying]
    expected = np.bincount(test, mean, tests)
    distance = np.abs(np.bincount(test, tables.hits1, tests) - expected) - 1e-7
    at_most, at_least = np.floor(expected - distance), np.ceil(expected + distance)
    total_variance = np.bincount(test, variance, tests)

    large = total_variance > EXACT_VARIANCE
    reach = np.array([at_least - expected - 0.5, expected - at_most - 0.5])[:, large]
    p_values[large] = normal_tail(reach / np.sqrt(total_variance[large])).sum(axis=0)

    summed = ~large[test] & (distance[test] > 0)
    lowest, masses = _hypergeometric(tables.take(summed), mean[summed], variance[summed])
    offset = np.bincount(test[summed], lowest, tests)
    for position, start, count in zip(*np.unique(test[summed], return_index=True, return_counts=True), strict=True):
        mass = reduce(np.convolve, masses[start : start + count])
        lower = mass[: max(int(at_most[position] - offset[position]) + 1, 0)].sum()
        p_values[position] = lower + mass[max(int(at_least[position] - offset[position]), 0) :].sum()
    return np.minimum(p_values, 1)


def _hypergeometric(tables: Tables, mean: Floats, variance: Floats) -> tuple[Ints, list[Floats]]:
    """Each table's lowest count and its distribution, cut where the mass underflows."""
    if not len(mean):
        return np.zeros(0, np.int64), []
    trials1, trials0 = tables.trials1.astype(np.int64), tables.trials0.astype(np.int64)
    hits = (tables.hits1 + tables.hits0).astype(np.int64)
    reach = 38 * np.sqrt(variance) + 150
    lowest = np.maximum(np.maximum(hits - trials0, 0), mean - reach).astype(np.int64)
    widths = np.minimum(np.minimum(hits, trials1), mean + reach).astype(np.int64) - lowest + 1
    ends = np.cumsum(widths)
    starts = ends - widths

    def spread(values: np.ndarray) -> np.ndarray:
        return np.repeat(values, widths)

    log_factorial = np.cumsum(np.log(np.arange(max(trials1.max(), trials0.max()) + 1).clip(1)))
    first = np.arange(ends[-1]) + spread(lowest - starts)
    second = spread(hits) - first
    log_mass = -(log_factorial[first] + log_factorial[spread(trials1) - first])
    log_mass -= log_factorial[second] + log_factorial[spread(trials0) - second]
    mass = np.exp(log_mass - spread(np.maximum.reduceat(log_mass, starts)))
    mass /= spread(np.add.reduceat(mass, starts))
    return lowest, [mass[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]


def sign_p(positive: ArrayLike, trials: ArrayLike) -> Floats:
    """The exact two-sided sign test, which on discordant pairs is McNemar's."""
    from scipy.special import bdtr

    fewer = np.minimum(positive, np.subtract(trials, positive))
    return np.minimum(2 * bdtr(fewer, np.asarray(trials, np.int64), 0.5), 1, dtype=np.float64)
