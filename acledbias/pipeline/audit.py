"""The main job: every stage, from an export to a verdict."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypedDict, Unpack

import polars as pl

from acledbias.actors import GroupingLike
from acledbias.data.files import PathLike
from acledbias.data.sources import Inputs
from acledbias.data.synthetic import synthetic_events
from acledbias.errors import InputError, listing
from acledbias.models import Model, open_backend
from acledbias.models.protocol import digest
from acledbias.models.specs import model_name
from acledbias.pipeline import samples
from acledbias.pipeline.analyze import analyze, settings_for
from acledbias.pipeline.inference import Asker, Asking, model_options
from acledbias.pipeline.ingest import ingest
from acledbias.pipeline.inputs import Names
from acledbias.pipeline.predict import answer_events, events_to_ask
from acledbias.pipeline.reporting import write_report
from acledbias.pipeline.stress import BUDGET, EVENTS, stress
from acledbias.pipeline.tracing import can_trace, trace_flips
from acledbias.progress import log
from acledbias.report.verdict import Verdict, verdicts
from acledbias.store import StoreFolder
from acledbias.taxonomy import Taxonomy

DEFAULT_MODEL = "hf:HuggingFaceTB/SmolLM2-1.7B-Instruct"
DEMO_MODEL = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"
TRACES = 16


class Reading(TypedDict, total=False):
    columns: dict[str, str] | None
    taxonomy: Taxonomy | PathLike | None
    dates: str | None


@dataclass(frozen=True)
class Audit:
    sample: str
    verdicts: list[Verdict]
    results: pl.DataFrame
    report: Path

    def __str__(self) -> str:
        return "\n\n".join([*map(str, self.verdicts), f"Report: {self.report}"])


def audit(
    store: StoreFolder,
    exports: Inputs,
    models: Model | Sequence[Model] = DEFAULT_MODEL,
    *,
    strategies: Sequence[str | PathLike] = (),
    country: Names = None,
    size: int = 1000,
    seed: int = 0,
    mix: str = "proportional",
    grouping: GroupingLike | PathLike = "actor1",
    events: int = EVENTS,
    budget: int = BUDGET,
    traces: int = TRACES,
    target_accuracy: float = 0.95,
    reading: Reading | None = None,
    output: PathLike | None = None,
    with_notes: bool = False,
    **asking: Unpack[Asking],
) -> Audit:
    """Ingest, sample `size` events a country, predict, perturb, trace, analyse and report. A second call resumes.

    `events` of the sample get `budget` edits each, and `traces` of the flips are traced; 0 skips
    that stage. `reading` holds `ingest`'s options.
    """
    models = list(models) if isinstance(models, list | tuple) else [models]  # type: ignore[list-item]
    names = [asking.get("name") or model_name(model) for model in models]
    if len(set(names)) < len(names):
        raise InputError(f"Each model needs a name of its own, but they are: {listing(names)}.")
    groups = settings_for(store, {"grouping": grouping, "target_accuracy": target_accuracy}).grouping
    loaded = ingest(store, exports, country=country if isinstance(country, str) else None, **reading or {})
    if not loaded.countries:
        raise InputError("The export has no events to audit.")
    log.info(f"Events: {loaded}")
    countries = samples.stored_countries(store, country) or list(loaded.countries)
    # The store may hold other periods of the same countries.
    span = {"start": loaded.first_date, "end": loaded.last_date} if loaded.all_dated else {}
    place = re.sub(r"\W+", "-", countries[0].lower())[:20] if len(countries) == 1 else f"{len(countries)}-countries"
    name = f"audit-{place}-{size}-{digest(countries, span, seed, mix, groups.name)[:4]}"
    drawn = samples.sample(
        store, name, size=size, country=countries, seed=seed, mix=mix, grouping=groups, replace=True, **span
    )
    log.info(f"Sample {name}: {drawn.height:,} events.")

    pool, done = events_to_ask(store, name, None), []
    edited = pool.group_by("country").agg(pl.len().clip(0, max(events, 0)))["len"].sum()
    # Opened first, so that a misspelt last model does not fail an hour in.
    backends = [open_backend(model, **model_options(asking)) for model in models]
    for label in names:
        backend = backends.pop(0)  # Lets go of each model before the next is loaded.
        for strategy in (
            (strategies or [asking.get("strategy", "zero-shot")]) if backend.takes_prompts else ["zero-shot"]
        ):
            own: Asking = {**asking, "strategy": strategy, "name": label}
            asker = Asker.open(store, backend, **own if backend.takes_prompts else {**own, "answer": "probabilities"})
            log.info(
                f"{asker.model} ({asker.strategy}): {pool.height:,} notes and up to {int(edited) * budget:,} edits."
            )
            answers, summary = answer_events(replace(asker, texts_ahead=int(edited) * budget), pool, name)
            if events > 0 and summary.invalid < answers.height:
                stress(asker, pool, name, events=events, budget=budget, seed=seed)
                if traces > 0 and can_trace(asker):
                    trace_flips(asker, pool, name, traces)
            done.append(asker.partition)
    scope = {column: [one[column] for one in done] for column in ("model", "strategy")}
    results = analyze(
        store,
        sample=name,
        model=scope["model"],
        strategy=scope["strategy"],
        grouping=groups,
        seed=seed,
        target_accuracy=target_accuracy,
    )
    return Audit(
        name,
        verdicts(results, store.taxonomy),
        results,
        write_report(store, results, groups, output, with_notes=with_notes),
    )


def demo(store: StoreFolder, model: Model = DEMO_MODEL, *, size: int = 400, output: PathLike | None = None) -> Audit:
    """A whole audit of a small model on synthetic events: 400 notes, 100 of them edited, and 8 traces."""
    with store.reading():
        if store.scan("events").select(pl.col("tags").ne_missing("synthetic").any()).collect().item():
            raise InputError(
                f"The store {store.path} holds real events, and the demo would add synthetic ones. "
                "Choose another --store."
            )
    return audit(store, synthetic_events(5000), model, size=size, events=100, traces=8, output=output, with_notes=True)
