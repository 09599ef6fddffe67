"""The record of what was run."""

import json
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from uuid import uuid4

import polars as pl

from acledbias.store import Transaction

_PACKAGES = ("acledbias", "polars", "duckdb", "numpy", "numba", "torch", "transformers")


def new_run_id() -> str:
    """Later runs have ids that sort later."""
    return f"{datetime.now(UTC):%Y%m%dT%H%M%S-%f}{uuid4().hex[:4]}"


def current_runs(runs: pl.LazyFrame) -> pl.LazyFrame:
    """Without those on a sample that has been redrawn since. Their answers overlap its new members only by chance."""
    drawn = pl.col("started").filter(pl.col("command") == "sample").max().over("sample")
    return runs.filter((pl.col("started") >= drawn).fill_null(True) | (pl.col("command") == "classify"))


@cache
def versions() -> str:
    found = {name: next(iter(metadata.distributions(name=name)), None) for name in _PACKAGES}
    return json.dumps({name: package.version for name, package in found.items() if package})


def record_run(
    transaction: Transaction, run_id: str, command: str, subjects: pl.DataFrame | None = None, **options: object
) -> None:
    """`subjects` has a row for each sample, model and strategy that the run gave outputs for."""
    fields = {
        "run_id": run_id,
        "command": command,
        "started": datetime.now(UTC).replace(tzinfo=None),
        "seed": options.get("seed"),
        "options": json.dumps(options, default=str),
        "versions": versions(),
    }
    run = pl.DataFrame([fields])
    transaction.add("runs", run if subjects is None else run.join(subjects, how="cross"))
