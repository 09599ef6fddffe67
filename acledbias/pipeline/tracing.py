"""Asking why a label flipped: a generative model's rationales, or an encoder's attributions."""

from typing import Unpack

import polars as pl

from acledbias.errors import InputError, needs_extra
from acledbias.models import Model
from acledbias.models.hf import HuggingFaceBackend
from acledbias.models.prompts import build_prompt
from acledbias.pipeline.inference import UNTAGGED, Asker, Asking
from acledbias.pipeline.inputs import Names
from acledbias.pipeline.predict import EVENT, events_to_ask
from acledbias.pipeline.runs import new_run_id, record_run
from acledbias.progress import progress_bar
from acledbias.results import ALL
from acledbias.store import StoreFolder, connect, fetch, merge, writing
from acledbias.text import seeded_rank

_TRIALS = """
SELECT country, event_id, event_key, text_hash, edit_key, original_text, text, original_label, label,
    concat_ws(' ', actor1, '/', actor2) AS actors
FROM trials WHERE model = $model AND strategy = $strategy AND original_label IS NOT NULL
"""
_FLIPPED = pl.col("label").ne_missing(pl.col("original_label"))
_NOTES_A_WRITE = 8


def can_trace(asker: Asker) -> bool:
    return asker.backend.takes_prompts or isinstance(asker.backend, HuggingFaceBackend)


def trace_flips(asker: Asker, events: pl.DataFrame, sample: str | None, limit: int | None = None) -> int:
    with connect(asker.store, ["trials"]) as connection:
        trials = fetch(connection, _TRIALS, asker.partition).join(events, on="event_key", how="semi")
        stored = asker.store.scan("predictions", **asker.partition)
        is_current = stored.select((pl.col("fingerprint") == asker.fingerprint).any()).collect().item()
    if trials.is_empty() or not is_current:
        raise InputError(
            f"There are no trials of {asker.model}, {asker.strategy}, as it is now, to trace. Run `perturb` first."
        )
    if not can_trace(asker):
        raise InputError(f"{asker.model} takes no prompt and has no gradients, so it cannot be traced.")
    flips = trials.filter(_FLIPPED).sort(seeded_rank(0, "trace", "edit_key"))[:limit]
    if asker.backend.takes_prompts:
        return _explain(asker, flips, sample or ALL)
    # A good encoder may never flip, so the unedited notes count too.
    notes = trials.unique("event_key").sort(seeded_rank(0, "trace", "event_key"))[:limit]
    notes = notes.with_columns(edit_key=pl.lit(None, pl.UInt64), text="original_text", label="original_label")
    return _attribute(asker, pl.concat([notes, flips.drop_nulls("label")]), sample or ALL)


def trace(
    store: StoreFolder,
    model: Model,
    *,
    sample: str | None = None,
    country: Names = None,
    limit: int | None = None,
    **asking: Unpack[Asking],
) -> int:
    """Trace the flips that `perturb` found, or a random `limit` of them. Returns how many texts or pairs."""
    events = events_to_ask(store, sample, country)
    return trace_flips(Asker.open(store, model, **asking), events, sample, limit)


def _keep(asker: Asker, table: str, rows: pl.DataFrame, sample: str) -> None:
    run_id = new_run_id()
    with writing(asker.store) as transaction:
        transaction.add(table, asker.stamped(rows, run_id))
        merge(transaction, table, replace_whole=True)
        if not asker.has_run("trace", asker.subject(sample)):
            record_run(transaction, run_id, "trace", asker.subject(sample))


def _explain(asker: Asker, flips: pl.DataFrame, sample: str) -> int:
    strategy = "explainable" + UNTAGGED * asker.strategy.endswith(UNTAGGED)
    explainer = asker.with_prompt(build_prompt(asker.store.taxonomy, "explainable"), strategy)
    answers = explainer.ask_texts(pl.concat([flips["original_text"], flips["text"]]), "explain")
    before, after = answers[: flips.height], answers[flips.height :]
    rows = flips.select(*EVENT, "edit_key").with_columns(
        original_rationale=before["answer"],
        rationale=after["answer"],
        original_label=before["predicted"],
        label=after["predicted"],
    )
    _keep(asker, "rationales", rows, sample)
    return flips.height


def _attribute(asker: Asker, texts: pl.DataFrame, sample: str) -> int:
    done = asker.store.read("attributions", **asker.partition)
    waiting = texts.join(done, on=["event_key", "text_hash", "edit_key"], how="anti", nulls_equal=True)
    if waiting.is_empty():
        _keep(asker, "attributions", waiting, sample)
        return texts.height
    with needs_extra("models"):
        from acledbias.trace.gradients import Attributor
    attributor, codes = Attributor(asker.backend.answerer(asker.prompt)), asker.store.taxonomy.codes  # type: ignore[attr-defined]
    with progress_bar(f"trace {asker.model}", waiting.height, " notes") as progress:
        for batch in waiting.with_columns(text=asker.shown(pl.col("text"))).iter_slices(_NOTES_A_WRITE):
            rows = [
                attributor.attribute(text, codes.index(label), actors)
                for text, label, actors in batch.select("text", "label", "actors").iter_rows()
            ]
            _keep(asker, "attributions", batch.hstack(pl.DataFrame(rows)), sample)
            progress.update(batch.height)
    return texts.height
