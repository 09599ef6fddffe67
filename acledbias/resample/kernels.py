"""Numba kernels over rows of continuous data.

Each resample has a counter-based stream of its own (SplitMix64), and sums in a fixed order, so the
bits do not depend on how resamples are shared among threads. The threads are plain ones: numba's
own pools are unsafe after a fork or when called from two threads.
"""

from collections.abc import Callable
from itertools import pairwise

import numba
import numpy as np
from numpy import uint64

from acledbias.resample.arrays import Floats, Ints
from acledbias.threads import in_parallel

_BLOCK = 4096  # 32 kB of values stay in the first-level cache, and one random word gives five indices.
_STEP = uint64(0x9E3779B97F4A7C15)
_DRAWS_PER_THREAD = 2_000_000


@numba.njit(inline="always")
def _mix(state: uint64) -> uint64:
    state = (state ^ (state >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> uint64(27))) * uint64(0x94D049BB133111EB)
    return state ^ (state >> uint64(31))


@numba.njit(inline="always")
def _index(word: uint64, place: int) -> uint64:
    return (word >> uint64(12 * place)) & uint64(_BLOCK - 1)


@numba.njit(inline="always")
def _count_bits(word: uint64) -> int:
    count = 0
    while word:
        word &= word - uint64(1)
        count += 1
    return count


@numba.njit(nogil=True, cache=True)
def _bootstrap(values: Floats, draws: Ints, key: uint64, first: int, last: int, sums: Floats) -> None:
    table = np.empty(_BLOCK)
    for block in range(draws.shape[0]):
        # A short block is repeated to fill the table. A draw past its copies adds 0 and is made again.
        rows = values[block * _BLOCK : (block + 1) * _BLOCK]
        filled = _BLOCK // len(rows) * len(rows)
        table[filled:] = 0.0
        for start in range(0, filled, len(rows)):
            for row in range(len(rows)):
                table[start + row] = rows[row]
        limit = uint64(filled)
        for resample in range(first, last):
            state = _mix(key + uint64(block * draws.shape[1] + resample) * _STEP)
            left, total = draws[block, resample], 0.0
            while left >= 5:
                words = left // 5
                left -= 5 * words
                for _ in range(words):
                    state += _STEP
                    word = _mix(state)
                    a, b, c = _index(word, 0), _index(word, 1), _index(word, 2)
                    d, e = _index(word, 3), _index(word, 4)
                    total += (table[a] + table[b]) + (table[c] + table[d]) + table[e]
                    if filled < _BLOCK:
                        left += (a >= limit) + (b >= limit) + (c >= limit) + (d >= limit) + (e >= limit)
            while left:
                state += _STEP
                a = _index(_mix(state), 0)
                total += table[a]
                left -= a < limit
            sums[resample] += total


@numba.njit(nogil=True, cache=True)
def _subsets(padded: Floats, rows: int, size: int, key: uint64, first: int, last: int, sums: Floats) -> None:
    # Rows join by independent coin flips, 64 to a word; random rows are then added or dropped until
    # the size is right. No step tells one row from another, so every subset is equally likely.
    chosen = np.empty(len(padded) // 64, uint64)
    lanes = np.empty(64)
    chance = 128 if size < 0 else (256 * size + rows // 2) // rows  # in 256ths
    lowest_digit = _count_bits(uint64((chance & -chance) - 1)) if chance else 8
    for resample in range(first, last):
        state = _mix(key + uint64(resample) * _STEP)
        chosen[:] = 0
        for digit in range(lowest_digit, 8):
            either = (chance >> digit) & 1
            for word in range(len(chosen)):
                flips = _mix(state + uint64(word + 1) * _STEP)
                chosen[word] = chosen[word] | flips if either else chosen[word] & flips
            state += uint64(len(chosen)) * _STEP
        chosen[-1] &= ~uint64(0) >> uint64(len(padded) - rows)
        surplus = -size
        for word in range(len(chosen)):
            surplus += _count_bits(chosen[word])
        while size >= 0 and surplus:
            state += _STEP
            row = _mix(state) % uint64(rows)
            bit = uint64(1) << (row & uint64(63))
            if ((chosen[row >> uint64(6)] & bit) != 0) == (surplus > 0):
                chosen[row >> uint64(6)] ^= bit
                surplus += -1 if surplus > 0 else 1
        lanes[:] = 0.0
        for word in range(len(chosen)):
            bits, part = chosen[word], padded[64 * word :]
            for lane in range(len(lanes)):
                lanes[lane] += part[lane] * np.float64((bits >> uint64(lane)) & uint64(1))
        sums[resample] = lanes.sum()


def _in_threads(kernel: Callable[[int, int, Floats], None], resamples: int, rows: int) -> Floats:
    sums = np.zeros(resamples)
    threads = min(numba.config.NUMBA_NUM_THREADS, rows * resamples // _DRAWS_PER_THREAD)  # type: ignore[attr-defined]
    if threads < 2:
        kernel(0, resamples, sums)
        return sums
    edges = [resamples * thread // threads for thread in range(threads + 1)]
    in_parallel(lambda span: kernel(*span, sums), pairwise(edges), threads)
    return sums


def bootstrap_sums(units: Floats, resamples: int, random: np.random.Generator) -> Floats:
    """Column sums of `units` (rows by columns) over draws of its rows with replacement."""
    rows = len(units)
    if rows <= _BLOCK:
        draws = np.full((1, resamples), rows)
    else:
        sizes = np.diff(np.arange(0, rows, _BLOCK), append=rows)
        draws = np.ascontiguousarray(random.multinomial(rows, sizes / rows, resamples).T)
    key = uint64(random.bit_generator.random_raw())

    def sums(column: Floats) -> Floats:
        values = np.ascontiguousarray(column)
        return _in_threads(lambda *span: _bootstrap(values, draws, key, *span), resamples, rows)

    return np.array([sums(column) for column in units.T]).T


def subset_sums(units: Floats, size: int | None, resamples: int, random: np.random.Generator) -> Floats:
    """Column sums over random subsets of `size` rows, or with no size, of rows chosen by fair coins."""
    rows = len(units)
    if size is not None and 2 * size > rows:
        rest: Floats = units.sum(axis=0) - subset_sums(units, rows - size, resamples, random)
        return rest
    key = uint64(random.bit_generator.random_raw())
    wanted = -1 if size is None else size

    def sums(column: Floats) -> Floats:
        padded = np.concatenate([column, np.zeros(-rows % 64)])
        return _in_threads(lambda *span: _subsets(padded, rows, wanted, key, *span), resamples, rows)

    return np.array([sums(column) for column in units.T]).T
