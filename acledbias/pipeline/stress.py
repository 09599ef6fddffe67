"""Asking a model about edited notes."""

from collections.abc import Sequence
from typing import Unpack

import polars as pl

from acledbias.data.files import PathLike
from acledbias.errors import InputError
from acledbias.models import Model
from acledbias.perturb import load_lexicon, make_edits
from acledbias.pipeline.analyze import compute_per_event
from acledbias.pipeline.inference import UNTAGGED, Asker, Asking, RunSummary
from acledbias.pipeline.inputs import Names, Scope
from acledbias.pipeline.predict import EVENT, answer_events, events_to_ask
from acledbias.results import ALL
from acledbias.store import StoreFolder, merge, writing
from acledbias.text import edit_key, seeded_rank

EVENTS, BUDGET = 200, 8
CHOICES = ("random", "confident", "disagreements")


def _first_by(events: pl.DataFrame, count: int, seed: int, *order: pl.Expr) -> pl.DataFrame:
    if count < 1:
        raise InputError("The number of events to edit must be 1 or more.")
    ranked = events.sort("country", *order, seeded_rank(seed, "perturb", "event_key"), nulls_last=True)
    return ranked.filter(pl.int_range(pl.len()).over("country") < count)


def edits_of(
    events: pl.DataFrame, words: PathLike | None, families: Sequence[str], budget: int, seed: int
) -> pl.DataFrame:
    edits = make_edits(events["notes"], load_lexicon(words, families), budget=budget, seed=seed)
    return events[edits["note"]].hstack(edits.drop("note")).with_columns(edit_key())


def preview(
    store: StoreFolder,
    *,
    sample: str | None = None,
    country: Names = None,
    events: int = EVENTS,
    budget: int = BUDGET,
    families: Sequence[str] = (),
    words: PathLike | None = None,
    seed: int = 0,
) -> pl.DataFrame:
    """The edits that `perturb` would make. No model runs and nothing is stored."""
    edits = edits_of(_first_by(events_to_ask(store, sample, country), events, seed), words, families, budget, seed)
    return edits.select(
        "country", "event_id", "family", "phrase", "keeps_label", "span_start", "span_end", "replacement", "text"
    )


def stress(
    asker: Asker,
    pool: pl.DataFrame,
    sample: str | None,
    *,
    events: int = EVENTS,
    budget: int = BUDGET,
    families: Sequence[str] = (),
    words: PathLike | None = None,
    seed: int = 0,
    choose: str = "random",
) -> RunSummary:
    load_lexicon(words, families)  # A faulty file fails before the model runs.
    # The whole sample is labelled, so that the events' tiers and the other analyses rest on all of it.
    answered = answer_events(asker, pool, sample)[0]
    answered = answered.select(*EVENT, "notes", original_label="predicted", original_confidence="confidence")
    if choose == "confident":
        chosen = _first_by(answered, events, seed, -pl.col("original_confidence"))
    elif choose == "disagreements":
        ranks = compute_per_event(asker.store, "disagreements", Scope(sample or ALL, strategy=asker.strategy))
        if ranks.is_empty():
            raise InputError("No two models disagree on these events. Run `predict` with another model first.")
        chosen = _first_by(
            answered.join(ranks.select("country", "event_id", "rank"), on=["country", "event_id"]),
            events,
            seed,
            pl.col("rank"),
        )
    else:
        # Chosen before any are left out, so that every model gets the same edits.
        chosen = _first_by(pool, events, seed).select(*EVENT, "notes")
    edits = edits_of(chosen.select(*EVENT, "notes"), words, families, budget, seed)
    with writing(asker.store) as transaction:
        transaction.add("perturbations", edits)
        merge(transaction, "perturbations")
    if asker.strategy.endswith(UNTAGGED):
        edits = edits.filter(pl.col("family") != "tag_removal")
    baselines = answered.drop_nulls("original_label").select("event_key", "original_label", "original_confidence")
    requests = edits.select(*EVENT, "edit_key", "text").join(baselines, on="event_key")
    return asker.ask(requests, "perturb", sample or ALL)[1]


def perturb(
    store: StoreFolder,
    model: Model,
    *,
    sample: str | None = None,
    country: Names = None,
    events: int = EVENTS,
    budget: int = BUDGET,
    families: Sequence[str] = (),
    words: PathLike | None = None,
    seed: int = 0,
    choose: str = "random",
    **asking: Unpack[Asking],
) -> RunSummary:
    """Edit a random part of the sample, up to `events` a country and `budget` edits each, and ask the model.

    `words` is a TOML file of more phrases and families. `choose` may also be "confident" or
    "disagreements", which understate and overstate the flips.
    """
    if choose not in CHOICES:
        raise InputError(f"choose must be one of {', '.join(CHOICES)}.")
    pool = events_to_ask(store, sample, country)
    asker = Asker.open(store, model, **asking)
    return stress(
        asker, pool, sample, events=events, budget=budget, families=families, words=words, seed=seed, choose=choose
    )
