"""Training a model on the store's events."""

import shutil
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, Unpack

import polars as pl

from acledbias.data.files import PathLike
from acledbias.errors import InputError, check_choice, needs_extra
from acledbias.models.checkpoint import SEEN_EVENTS, Checkpoint
from acledbias.models.prompts import build_prompt
from acledbias.models.protocol import digest
from acledbias.pipeline.inputs import Names
from acledbias.pipeline.samples import stored_countries
from acledbias.progress import log
from acledbias.store import StoreFolder
from acledbias.train.card import model_card
from acledbias.train.recipes import RECIPES, Tuning
from acledbias.train.splits import PER_CLASS, split_events

TERMS = "ACLED's terms (acleddata.com/eula) forbid training on its rows without its written consent."
_CHECKPOINTS = "checkpoints-"


def _check_free(output: Path, *allowed: str) -> None:
    if output.exists() and (output.is_file() or any(path.name not in allowed for path in output.iterdir())):
        raise InputError(
            f"{output} holds other files: a finished model, or a run with other data, settings or release. "
            "Choose an empty folder."
        )


def train(
    store: StoreFolder,
    recipe: str,
    base: str,
    output: PathLike,
    *,
    hold_out: Names = None,
    per_class: int | None = PER_CLASS,
    **tuning: Unpack[Tuning],
) -> dict[str, float]:
    """Train an "encoder" or a "lora" adapter, and return its dev scores. The same call resumes a stopped run.

    Events of the `hold_out` countries and of every sample stay out, by id and by text. `per_class`
    caps each label as they are balanced; None keeps the store's own mix. ACLED's terms forbid
    training on its rows without its written consent.
    """
    check_choice("recipe", recipe, RECIPES)
    for name in tuning:
        check_choice("training option", name, Tuning.__annotations__)
    changes: dict[str, Any] = {name: value for name, value in tuning.items() if value is not None}
    settings = replace(RECIPES[recipe], **changes)
    if min(settings.epochs, settings.learning_rate, settings.batch_size, 1 if per_class is None else per_class) <= 0:
        raise InputError("The epochs, the learning rate, the batch size and the events a class must be above 0.")
    base, folder = base.removeprefix("hf:"), Path(output).absolute()
    with store.reading():
        held_out = stored_countries(store, hold_out) or []
        sampled = store.scan("samples").select("event_key").collect().to_series().implode()
        reserved = pl.col("country").is_in(held_out) | pl.col("event_key").is_in(sampled)
        splits = split_events(store.scan("events"), reserved, store.taxonomy, per_class=per_class, seed=settings.seed)
    # Another release may have another loss, so it does not resume this one's run.
    run = digest(version("acledbias"), base, settings, splits.train.select("text_hash", "gold").rows())
    checkpoints = folder / (_CHECKPOINTS + run[:8])
    _check_free(folder, checkpoints.name)
    log.info(f"Training on {splits.train.height:,} rows, with {splits.dev.height:,} for dev. {TERMS}")
    with needs_extra("models"):
        from acledbias.train.fitting import fit

        fitted = fit(base, splits, store.taxonomy, settings, checkpoints)
    if fitted.is_main_process:
        # This goes first: weights without it would be audited on their own training events.
        pl.concat([splits.seen, Checkpoint.find(base).seen_events()]).unique().sort(pl.all()).write_parquet(
            folder / SEEN_EVENTS
        )
        fitted.learner.tokenizer.save_pretrained(folder)
        fitted.learner.model.save_pretrained(folder)
        (folder / "README.md").write_text(
            model_card(base, splits, held_out, store.taxonomy, settings, fitted.scores), encoding="utf-8"
        )
        shutil.rmtree(checkpoints)
    return fitted.scores


def export_adapter(store: StoreFolder, adapter: PathLike, output: PathLike) -> Path:
    """Merge an adapter into its base, and write a Modelfile beside the result. Returns the Modelfile's path."""
    _check_free(Path(output))
    with needs_extra("models"):
        from acledbias.train.export import export_merged

        export_merged(Checkpoint.find(str(adapter).removeprefix("hf:")), build_prompt(store.taxonomy), Path(output))
    return Path(output) / "Modelfile"
