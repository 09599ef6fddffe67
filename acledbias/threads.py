"""Running work that lets go of the interpreter's lock, as NumPy's, Arrow's and the disk's does."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import polars as pl

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def in_parallel(work: Callable[[_Item], _Result], items: Iterable[_Item], threads: int | None = None) -> list[_Result]:
    """The results in the items' order. By default there are as many threads as Polars has."""
    with ThreadPoolExecutor(threads or pl.thread_pool_size()) as pool:
        return list(pool.map(work, items))
