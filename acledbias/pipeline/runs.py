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
    return f"{datetime.now(UTC):%Y%m%dT%H%M%S}-{uuid4().hex[:8]}"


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
