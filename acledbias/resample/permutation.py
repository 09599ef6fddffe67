"""Permutation tests for a difference of means."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from acledbias.errors import InputError
from acledbias.resample import arrays
from acledbias.resample.arrays import Floats, Labels
from acledbias.resample.exact import permutation_p, sign_p
from acledbias.resample.rates import Tables


@dataclass(frozen=True)
class PermutationResult:
    """What is undefined (an empty side, or no stratum with both) is None."""

    estimate: float | None
    p_value: float | None


def permutation_test(
    a: ArrayLike,
    b: ArrayLike,
    *,
    resamples: int = 1000,
    seed: int = 0,
    paired: bool = False,
    strata: Labels | None = None,
    clusters: Labels | None = None,
) -> PermutationResult:
    """A two-sided test of mean(a) - mean(b). For 0/1 data without clusters, the p-value is exact.

    With `strata`, rows change sides only within their stratum, and the estimate is the strata's
    gaps averaged with Mantel-Haenszel weights. With `clusters`, whole clusters change sides, or
    for paired data swap sides together. Both take labels as `bootstrap` does.

    >>> round(permutation_test([1, 1, 1, 1], [0, 0, 0, 0]).p_value, 4)
    0.0286
    """
    arrays.check_resamples(resamples, seed)
    sides = arrays.as_sides(a, b, paired)
    if not all(len(side) for side in sides):
        return PermutationResult(None, None)
    random = np.random.default_rng(seed)
    if paired:
        return _swap_pairs(sides[0], clusters, resamples, random)
    if clusters is not None:
        return _move_clusters(arrays.cluster_totals(sides, clusters, strata), resamples, random)
    pairs = [(sides[0], sides[1])] if strata is None else _within_strata(sides, strata)
    return _move_rows(pairs, resamples, random) if pairs else PermutationResult(None, None)


def _monte_carlo_p(draws: Floats, observed: float, scale: float) -> float:
    # A draw that repeats the observed split must count as a hit, in whatever order it was summed.
    hits = np.count_nonzero(np.abs(draws) >= abs(observed) - 1e-11 * scale)
    return float((hits + 1) / (len(draws) + 1))


def _within_strata(sides: list[NDArray[Any]], strata: Labels) -> list[tuple[NDArray[Any], NDArray[Any]]]:
    values, in_a = np.concatenate(sides), len(sides[0])
    members = arrays.split_by(arrays.label_codes(strata, sides, "strata"), np.arange(len(values)))
    pairs = [(values[rows[rows < in_a]], values[rows[rows >= in_a]]) for rows in members]
    return [(a, b) for a, b in pairs if len(a) and len(b)]


def _move_rows(
    pairs: list[tuple[NDArray[Any], NDArray[Any]]], resamples: int, random: np.random.Generator
) -> PermutationResult:
    cells = [(arrays.count_ones(a), len(a), arrays.count_ones(b), len(b)) for a, b in pairs]
    if all(None not in cell for cell in cells):
        tables, test = Tables(*np.array(cells).T), np.zeros(len(cells), np.int64)
        return PermutationResult(float(tables.pooled_gap(test, 1)[0]), float(permutation_p(tables, test, 1)[0]))

    draws, observed, weight, scale = np.zeros(resamples), 0.0, 0.0, 0.0
    for a, b in pairs:
        values, counts = arrays.tabulate(np.concatenate([a, b]))
        centred = values - values[0]  # Exact for constant data, and keeps a large offset out of the sums.
        mean = np.average(centred, weights=counts)
        centred -= mean
        observed += float((np.sort(a).astype(np.float64) - values[0] - mean).sum())
        weight += len(a) * len(b) / (len(a) + len(b))
        scale += float(np.abs(centred).max()) * len(a)
        if counts is None:
            from acledbias.resample.kernels import subset_sums

            draws += subset_sums(centred[:, None], len(a), resamples, random)[:, 0]
        else:
            draws += random.multivariate_hypergeometric(counts, len(a), resamples) @ centred
    return PermutationResult(observed / weight, _monte_carlo_p(draws, observed, scale))


def _swap_pairs(
    differences: Floats, clusters: Labels | None, resamples: int, random: np.random.Generator
) -> PermutationResult:
    units = np.sort(differences)
    estimate = float(units.mean())
    if clusters is not None:
        units = arrays.cluster_totals([differences], clusters, None)[0][:, 0]
    units = units[units != 0]
    if np.all(np.abs(units) == np.abs(units[:1])):
        return PermutationResult(estimate, float(sign_p((units > 0).sum(), len(units))))
    from acledbias.resample.kernels import subset_sums

    draws = 2 * subset_sums(units[:, None], None, resamples, random)[:, 0] - units.sum()
    return PermutationResult(estimate, _monte_carlo_p(draws, units.sum(), np.abs(units).sum()))


def _move_clusters(strata: list[Floats], resamples: int, random: np.random.Generator) -> PermutationResult:
    from acledbias.resample.kernels import subset_sums

    # Position 0 is the observed split, and the rest are the draws.
    excess, weight, scale = np.zeros(resamples + 1), np.zeros(resamples + 1), 0.0
    for totals in strata:
        in_a = totals[:, 1] > 0
        if (in_a & (totals[:, 3] > 0)).any():
            raise InputError("A cluster has rows in both a and b. Pass it in strata, or use paired=True.")
        if in_a.all() or not in_a.any():
            continue
        units = totals[:, :2] + totals[:, 2:]
        total, rows = units.sum(axis=0)
        drawn = subset_sums(units, int(in_a.sum()), resamples, random)
        sums, sizes = np.vstack([units[in_a].sum(axis=0), drawn]).T
        excess += sums - sizes * total / rows
        weight += sizes * (rows - sizes) / rows
        scale = max(scale, np.abs(units[:, 0]).max())
    if not weight[0]:
        return PermutationResult(None, None)
    gaps = excess / weight
    return PermutationResult(float(gaps[0]), _monte_carlo_p(gaps[1:], gaps[0], scale))
