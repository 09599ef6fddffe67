"""Labelling stored events with a model."""

from typing import Unpack

import polars as pl

from acledbias.errors import InputError
from acledbias.models import Model
from acledbias.pipeline.inference import Asker, Asking, RunSummary
from acledbias.pipeline.inputs import Names
from acledbias.pipeline.samples import sample_events
from acledbias.results import ALL
from acledbias.store import StoreFolder

EVENT = ("country", "event_id", "event_key", "text_hash")


def events_to_ask(store: StoreFolder, sample: str | None, country: Names) -> pl.DataFrame:
    with store.reading():
        events = sample_events(store, sample, country).select(*EVENT, "notes", "gold").drop_nulls("notes").collect()
    if events.is_empty():
        raise InputError("There are no events with notes to give a model. Add some with `ingest`.")
    return events


def answer_events(asker: Asker, events: pl.DataFrame, sample: str | None) -> tuple[pl.DataFrame, RunSummary]:
    unseen = asker.unseen(events)
    if unseen.is_empty():
        raise InputError(f"{asker.model} has seen all these events, as examples or in training. Evaluate it on others.")
    return asker.ask(unseen.with_columns(text="notes"), "predict", sample or ALL)


def predict(
    store: StoreFolder, model: Model, *, sample: str | None = None, country: Names = None, **asking: Unpack[Asking]
) -> RunSummary:
    """Label a sample's events, or all of them. What is already known is not computed again."""
    events = events_to_ask(store, sample, country)
    return answer_events(Asker.open(store, model, **asking), events, sample)[1]
