"""The frozen pools that few-shot examples come from."""

import polars as pl

from acledbias.data.examples import choose_examples
from acledbias.errors import InputError, listing
from acledbias.pipeline.samples import check_sample_name
from acledbias.progress import log
from acledbias.store import StoreFolder, writing
from acledbias.text import stable_hash, without_tags

DEFAULT_POOL = "examples"


def example_pool(store: StoreFolder, name: str, shots: int) -> pl.DataFrame:
    """The pool in the order that it is shown, with each example's `shot`. It is chosen on first use."""
    members = store.read("samples", sample=name if shots else [])
    if shots and members.is_empty():
        members = _freeze(store, name)
    if members["example_text"].has_nulls():
        raise InputError(f"{name!r} is a sample, and no pool of examples. Choose another name with --examples.")
    pool = members.with_columns(
        shot=pl.col("stratum").cast(pl.Int64), text_hash=stable_hash(without_tags(pl.col("example_text")))
    )
    _check_enough(store, pool, name, shots)
    # Labels come in another order each round, so that the last example's label is no hint.
    return pool.sort("shot", "text_hash")


def _check_enough(store: StoreFolder, pool: pl.DataFrame, name: str, shots: int) -> None:
    if not shots:
        return
    if pool.is_empty():
        raise InputError(
            "Few-shot examples come from the store's labelled events, and it has none. Add some with `ingest`."
        )
    if short := [code for code in store.taxonomy.codes if (pool["example_label"] == code).sum() < shots]:
        log.warning(
            f"The pool {name!r} has under {shots} examples of {listing(short)}. "
            "For more, ingest some and name a new pool with --examples."
        )


def _freeze(store: StoreFolder, name: str) -> pl.DataFrame:
    check_sample_name(name)
    with writing(store) as transaction:
        if not transaction.files("samples", sample=name):
            chosen = choose_examples(transaction.scan("events"), transaction.scan("samples").select("event_key"))
            transaction.add("samples", chosen.with_columns(sample=pl.lit(name)))
    return store.read("samples", sample=name)
