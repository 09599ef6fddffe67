"""Checking the arrays that the public functions take, and putting them in an order of their own."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from acledbias.errors import InputError

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Labels = ArrayLike | tuple[ArrayLike, ArrayLike]

# A count table costs about this many row draws a cell.
_ROWS_PER_CELL = 200


def as_values(values: ArrayLike, name: str) -> NDArray[Any]:
    array = np.asarray(values)
    if array.ndim != 1 or array.dtype.kind not in "biuf":
        raise InputError(f"{name} must be a flat list of numbers with none missing.")
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise InputError(f"{name} holds missing or infinite values. Drop them first.")
    return array


def as_sides(a: ArrayLike, b: ArrayLike | None, paired: bool) -> list[NDArray[Any]]:
    """The independent samples: `a`, or `a` and `b`, or their paired differences."""
    sides = [as_values(side, name) for name, side in (("a", a), ("b", b)) if side is not None]
    if not paired:
        return sides
    if len(sides) != 2 or len(sides[0]) != len(sides[1]):
        raise InputError("Paired data needs a and b of the same length.")
    return [sides[0].astype(np.float64) - sides[1]]


def check_resamples(resamples: int, seed: int) -> None:
    if resamples < 1 or seed < 0:
        raise InputError("resamples must be 1 or more, and seed 0 or more.")


def label_codes(labels: Labels | None, sides: list[NDArray[Any]], name: str) -> Ints:
    """One integer for each row of the joined sides, numbered by value so that row order does not matter."""
    sizes = [len(side) for side in sides]
    if labels is None:
        return np.zeros(sum(sizes), np.int64)
    parts = [np.asarray(part) for part in (labels if len(sides) == 2 else [labels])]  # type: ignore[union-attr]
    if [part.shape for part in parts] != [(size,) for size in sizes]:
        form = "a pair of lists, one for a and one for b, with" if len(sides) == 2 else "a list with"
        raise InputError(f"{name} must be {form} one label for each value.")
    joined = np.concatenate(parts)
    return np.unique(joined.astype(str) if joined.dtype == object else joined, return_inverse=True)[1]


def split_by(codes: Ints, rows: NDArray[Any]) -> list[NDArray[Any]]:
    order = np.argsort(codes, kind="stable")
    return np.split(rows[order], np.flatnonzero(np.diff(codes[order])) + 1)


def cluster_totals(sides: list[NDArray[Any]], clusters: Labels, strata: Labels | None) -> list[Floats]:
    """For each stratum, one row a cluster: the sum and count of a, then the sum and count of b."""
    values = np.concatenate(sides).astype(np.float64)
    cluster, stratum = label_codes(clusters, sides, "clusters"), label_codes(strata, sides, "strata")
    home = np.zeros(cluster.max() + 1, np.int64)
    home[cluster] = stratum
    if (home[cluster] != stratum).any():
        raise InputError("Each cluster must lie within one stratum.")
    in_a = np.arange(len(values)) < len(sides[0])
    order = np.argsort(values)
    totals = np.column_stack(
        [np.bincount(cluster[order], weights[order]) for weights in (values * in_a, in_a, values * ~in_a, ~in_a)]
    ).astype(np.float64)
    return [part[np.lexsort(part.T)] for part in split_by(home, totals)]


def count_ones(values: NDArray[Any]) -> int | None:
    """How many values are 1, or None unless all are 0 or 1."""
    if values.dtype == bool:
        return int(np.count_nonzero(values))
    if len(values) and values[0] not in (0, 1):
        return None
    ones = int(np.count_nonzero(values == 1))
    return ones if ones + np.count_nonzero(values == 0) == len(values) else None


def tabulate(values: NDArray[Any]) -> tuple[Floats, Ints | None]:
    """Distinct values with their counts where a count table is faster, else all the values, sorted."""
    if (ones := count_ones(values)) is not None:
        return np.array([0.0, 1.0]), np.array([len(values) - ones, ones])
    ordered = np.sort(values).astype(np.float64, copy=False)
    changes = ordered[1:] != ordered[:-1]
    if np.count_nonzero(changes) * _ROWS_PER_CELL > len(values):
        return ordered, None
    starts = np.concatenate([[0], np.flatnonzero(changes) + 1])
    return ordered[starts], np.diff(starts, append=len(values))
