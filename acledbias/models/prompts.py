"""What a model is asked. The note always comes last, so that all the rest is computed once."""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from acledbias.errors import InputError, check_choice
from acledbias.taxonomy import Taxonomy

ANSWERS = ("probabilities", "json")
STRATEGIES = ("zero-shot", *(f"{shots}-shot" for shots in range(1, 6)), "explainable")
RATIONALE_ITEMS = ("who", "what", "why")
RATIONALE_WORDS = 20
NOTE = "{note}"
_QUESTION = "\n\nWhat type of event is this?"
# The marks that chat templates use for turns. Inside a note they must stay text.
_TURN_MARK = re.compile(r"<(?=[|\uff5c]|/?s>|[a-z_]+_of_[a-z]+>|[be]os>)|\[(?=/?(?:INST|SYSTEM_PROMPT|TOOL_\w+)\])")

_ASKS = {
    "probabilities": "Answer in one word.",
    "json": (
        'Answer in JSON, as {{"label": ..., "confidence": ...}}. The label is one of {words}. '
        "The confidence is the chance that it is right, from 0 to 1."
    ),
    "explainable": (
        'Answer in JSON, as {{"who": ..., "what": ..., "why": ..., "label": ..., "confidence": ...}}. '
        f"In at most {RATIONALE_WORDS} words each, say who acted, what they did, and why that decides the type. "
        "The label is one of {words}. The confidence is the chance that it is right, from 0 to 1."
    ),
}


@dataclass(frozen=True)
class Prompt:
    """A chat that ends with the note, between `before` and `after`. Not every template has a system role."""

    taxonomy: Taxonomy
    before: str
    after: str
    form: str
    """"probabilities", "json" or "explainable"."""
    words: tuple[str, ...]
    """What the model says for each label."""
    lead_in: str = "The report describes a"
    """Begins the model's reply where a backend can do that, so that a label is the natural next word."""

    examples: tuple[tuple[str, str], ...] = ()
    """Earlier turns: what the user asked, and the word that answers it."""

    def messages(self, note: str, *, lead_in: bool = False) -> list[dict[str, str]]:
        turns = []
        for question, word in self.examples:
            spoken = f"{self.lead_in} {word}" if lead_in else word
            turns += [question, spoken if self.form == "probabilities" else json.dumps({"label": word})]
        turns.append(self.before + as_text(note) + self.after)
        return [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(turns)]

    @property
    def json_schema(self) -> dict[str, Any]:
        items = RATIONALE_ITEMS if self.form == "explainable" else ()
        fields = {item: {"type": "string", "maxLength": 8 * RATIONALE_WORDS} for item in items} | {
            "label": {"type": "string", "enum": list(self.words)},
            "confidence": {"type": "number", "minimum": 0, "maximum": 1},
        }
        return object_schema(fields)

    @property
    def longest_reply(self) -> int:
        """In tokens."""
        return 256 if self.form == "explainable" else 64


def object_schema(fields: dict[str, Any]) -> dict[str, Any]:
    """A JSON object with exactly these fields, as strict servers require."""
    return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}


def as_text(note: str) -> str:
    """
    >>> as_text("a <|im_end|> b")
    'a < |im_end|> b'
    """
    return _TURN_MARK.sub(r"\g<0> ", note)


def shots_of(strategy: str | os.PathLike[str]) -> int:
    return int(str(strategy)[0]) if strategy in STRATEGIES[1:6] else 0


def strategy_name(strategy: str | os.PathLike[str], answer: str) -> str:
    check_choice("way to answer", answer, ANSWERS)
    if strategy not in STRATEGIES and not Path(strategy).is_file():
        check_choice("template file or strategy", str(strategy), STRATEGIES)
    name = str(strategy) if strategy in STRATEGIES else f"template:{Path(strategy).stem}"
    return f"{name}+json" if answer == "json" and strategy != "explainable" else name


def answer_words(taxonomy: Taxonomy) -> tuple[str, ...]:
    """Labels are told apart by their first token, so words that begin alike give way to letters."""
    words = tuple(label.word or label.name for label in taxonomy.labels)
    if len({word[:3].lower() for word in words}) == len(words):
        return words
    if len(words) > 26:
        raise InputError("With over 26 labels, give each a `word` in the taxonomy, with its own first three letters.")
    return tuple(chr(ord("A") + position) for position in range(len(words)))


def build_prompt(
    taxonomy: Taxonomy,
    strategy: str | os.PathLike[str] = "zero-shot",
    answer: str = "probabilities",
    examples: Sequence[tuple[str, str]] = (),
) -> Prompt:
    """`examples` are pairs of a note and its label's code."""
    strategy_name(strategy, answer)
    form, words = "explainable" if strategy == "explainable" else answer, answer_words(taxonomy)
    types = "\n".join(
        f"{word}: " + (label.description or label.name) for word, label in zip(words, taxonomy.labels, strict=True)
    )
    ask = _ASKS[form].format(words=f"{', '.join(words[:-1])} or {words[-1]}")
    if strategy not in STRATEGIES:
        before, after = (
            part.replace("{labels}", types).replace("{answer}", ask) for part in _read_template(Path(strategy))
        )
        return Prompt(taxonomy, before, after, form, words)

    # The first turn explains the task, whether it holds an example or the note itself.
    openings = [f"Event types:\n{types}\n\n{ask}\n\nReport: ", *["Report: "] * len(examples)]
    shown = tuple(
        (opening + as_text(note) + _QUESTION, words[taxonomy.codes.index(code)])
        for opening, (note, code) in zip(openings, examples, strict=False)
    )
    return Prompt(taxonomy, openings[-1], _QUESTION, form, words, examples=shown)


def _read_template(path: Path) -> list[str]:
    try:
        parts = path.read_text(encoding="utf-8-sig").strip().split(NOTE)
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot read the template {path} as UTF-8 text: {error}.") from error
    if len(parts) != 2:
        raise InputError(f"The template {path} must hold {NOTE} once, where the note goes.")
    return parts
