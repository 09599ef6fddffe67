"""Training examples, and batches of them in which fair training pairs each note with a fresh edit."""

from dataclasses import dataclass
from typing import Any

import polars as pl
import torch

from acledbias.actors import NON_STATE, STATE
from acledbias.errors import InputError
from acledbias.perturb import make_edits, training_lexicon
from acledbias.progress import log
from acledbias.results import ACTOR_SWAP
from acledbias.taxonomy import Taxonomy
from acledbias.train.learners import Learner

Example = dict[str, Any]
Span = tuple[int, int, str]
"""An edit's start, end and replacement."""
_EDITS_A_NOTE, _MOST_AT_ONCE = 40, 3
_NOTES_AT_A_TIME = 10_000


def examples_of(learner: Learner, events: pl.DataFrame, taxonomy: Taxonomy, *, fair: bool) -> list[Example]:
    notes = events["notes"].to_list()
    edits = _edits_of(events["notes"].unique().sort()) if fair else None
    examples: list[Example] = [
        {
            "input_ids": tokens,
            "gold": taxonomy.codes.index(gold),
            "side": {STATE: 1, NON_STATE: -1}.get(group, 0),
            "note": note,
            "edits": edits and edits[note],
        }
        for tokens, note, gold, group in zip(
            learner.encode(notes), notes, events["gold"], events["actor_group"], strict=True
        )
    ]
    fitting = [example for example in examples if len(example["input_ids"]) <= learner.context]
    if not fitting:
        raise InputError(f"No note fits the model's context of {learner.context} tokens.")
    if len(fitting) < len(examples):
        log.warning(f"{len(examples) - len(fitting):,} notes are longer than the model's context, and are left out.")
    return fitting


def _edits_of(notes: pl.Series) -> dict[str, list[list[Span]]]:
    """Each note's lists to draw from: its actor swaps, if it has any, and its changes of wording."""
    found: dict[str, list[list[Span]]] = {note: [] for note in notes}
    lexicon = training_lexicon()
    for (some,) in map(pl.DataFrame.get_columns, notes.to_frame().iter_slices(_NOTES_AT_A_TIME)):
        edits = make_edits(some, lexicon, budget=_EDITS_A_NOTE)
        kinds = edits.group_by("note", swap=pl.col("family") == ACTOR_SWAP, maintain_order=True)
        for note, _, *spans in kinds.agg("span_start", "span_end", "replacement").iter_rows():
            found[some[note]].append(list(zip(*spans, strict=True)))
    return found


def edited(note: str, choices: list[list[Span]]) -> str:
    """The note with a few random edits. Of two that touch, the later stands."""
    spans = [_any_of(_any_of(choices)) for _ in range(_any_of(list(range(_MOST_AT_ONCE))) + 1)]
    untouched = len(note) + 1
    for start, end, replacement in sorted(spans, reverse=True):
        if end < untouched:
            note, untouched = note[:start] + replacement + note[end:], start
    return note


def _any_of(choices: list[Any]) -> Any:
    return choices[int(torch.randint(len(choices), ()))]  # Torch's generator is the one that checkpoints restore.


@dataclass(frozen=True)
class Collator:
    learner: Learner

    def __call__(self, examples: list[Example]) -> dict[str, Any]:
        rows = [example["input_ids"] for example in examples]
        if examples[0]["edits"]:
            edits = self.learner.encode([edited(example["note"], example["edits"]) for example in examples])
            rows += [edit if len(edit) <= self.learner.context else row for edit, row in zip(edits, rows, strict=True)]
        targets = {name: torch.tensor([example[name] for example in examples]) for name in ("gold", "side")}
        return self.learner.inputs(rows) | targets | {"paired": len(rows) > len(examples)}
