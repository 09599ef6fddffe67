"""Taking frames from other libraries."""

from typing import Any

import polars as pl

from acledbias.errors import InputError

Frame = Any
"""A Polars frame (eager or lazy), a pandas frame, an Arrow table or a DuckDB relation."""


def as_lazy(frame: Frame) -> pl.LazyFrame:
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return frame.lazy()
    if type(frame).__module__.startswith("pandas"):
        return pl.DataFrame(pl.from_pandas(frame)).lazy()
    if hasattr(frame, "__arrow_c_stream__"):
        return pl.DataFrame(frame).lazy()
    raise InputError(f"Expected a Polars, pandas, Arrow or DuckDB table, but got {type(frame).__name__}.")
