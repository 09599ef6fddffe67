"""Reading edit families from TOML."""

import re
import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cache
from importlib.resources import files
from os import PathLike
from pathlib import Path
from typing import Any

import polars as pl

from acledbias.errors import InputError, check_choice, first_line
from acledbias.results import ACTOR_SWAP, CONTROL

# Where a new family's phrases go, unless it says.
_DEFAULT_FORMS = [
    {"place": "before_force", "text": ", {phrase},"},
    {"place": "after_date", "text": "{phrase}, "},
    {"place": "first_word", "text": "{phrase}, {lower}"},
]


@dataclass(frozen=True)
class Place:
    """The first match of three patterns in a row, unless the text on either side, or the span, rules it out."""

    before: str = ""
    span: str = ""
    after: str = ""
    unless_before: str = ""
    unless_span: str = ""
    unless_after: str = ""


@dataclass(frozen=True)
class Edit:
    """One phrase, and its text for each place where it can go, best first. `{lower}` keeps the span."""

    family: str
    phrase: str
    keeps_label: bool
    forms: tuple[tuple[Place, str], ...]


Lexicon = tuple[Edit, ...]
_PLACE_FIELDS = [field.name for field in fields(Place)]


@cache
def _built_in() -> dict[str, Any]:
    return tomllib.loads(files(__package__).joinpath("families.toml").read_text(encoding="utf-8"))


def load_lexicon(extra: str | PathLike[str] | None = None, families: Sequence[str] = ()) -> Lexicon:
    """The built-in edits and those of the user's file, of the named families or of all. Controls always stay."""
    edits = list(_Reader({}).edits(_built_in()["families"]))
    if extra is not None:
        try:
            own = tomllib.loads(Path(extra).read_text(encoding="utf-8-sig"))
            for section in own:
                check_choice("section", section, _built_in())
            edits += _Reader(own).edits(own["families"])
        except (
            OSError,
            ValueError,
            TypeError,
            KeyError,
            AttributeError,
            RecursionError,
            pl.exceptions.PolarsError,
        ) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else first_line(error)
            raise InputError(
                f"Cannot use the word list {extra}: {cause.rstrip('.')}. docs/stress-tests.md gives the format."
            ) from error
    for family in families:
        check_choice("family", family, list(dict.fromkeys(edit.family for edit in edits)))
    return tuple(edit for edit in dict.fromkeys(edits) if not families or edit.family in (*families, CONTROL))


def _texts(value: Any) -> list[str]:
    texts = [value] if isinstance(value, str) else list(value)
    if not all(isinstance(text, str) and text.strip() for text in texts):
        raise ValueError(f"{value!r} must be a list of words or phrases")
    return texts


class _Reader:
    def __init__(self, own: dict[str, Any]) -> None:
        self._places, self._words = _built_in()["places"] | own.get("places", {}), dict(_built_in()["words"])
        for name, words in own.get("words", {}).items():
            self._words[name] = [*self._words.get(name, []), *map(pl.escape_regex, _texts(words))]
        self._is_own = bool(own)

    def edits(self, families: dict[str, Any]) -> Iterator[Edit]:
        for name, family in families.items():
            known = _built_in()["families"].get(name, {})
            keeps_label = bool(family.get("keeps_label", known.get("keeps_label", True)))
            usual = next(
                (group["forms"] for group in (known, *known.get("edits", ())) if "forms" in group), _DEFAULT_FORMS
            )
            for group in (family, *family.get("edits", ())):
                for key in group:
                    check_choice(
                        "key", key, ("phrases", "forms", "swaps", "names", "edits", "keeps_label", *_PLACE_FIELDS)
                    )
                yield from (Edit(name, phrase, keeps_label, forms) for phrase, forms in self._group(group, usual))

    def _group(
        self, group: dict[str, Any], usual: list[dict[str, str]]
    ) -> Iterator[tuple[str, tuple[tuple[Place, str], ...]]]:
        for phrase in _texts(group.get("phrases", [])):
            yield (
                phrase,
                tuple(
                    (self._place(form), form["text"].replace("{phrase}", phrase)) for form in group.get("forms", usual)
                ),
            )
        for old, news in group.get("swaps", {}).items():
            place = self._place(group, rf"\b{pl.escape_regex(old)}\b")
            yield from ((f"{old} → {new}", ((place, new),)) for new in _texts(news))
        for phrase, text in group.get("names", {}).items():
            yield phrase, ((self._place(group), text),)

    def _place(self, form: dict[str, Any], literal_span: str | None = None) -> Place:
        if "place" in form:
            check_choice("place", form["place"], self._places)
        written = self._places.get(form.get("place"), {}) | form
        patterns = {name: self._expand(written.get(name, "")) for name in _PLACE_FIELDS}
        for pattern in patterns.values() if self._is_own else ():
            pl.Series([""]).str.contains(pattern)  # So that a faulty pattern is blamed on its file.
        return Place(**patterns | ({"span": literal_span} if literal_span else {}))

    def _expand(self, pattern: str) -> str:
        return re.sub(r"<([a-z_]+)>", lambda name: f"(?:{self._expand('|'.join(self._words[name[1]]))})", pattern)


def training_lexicon() -> Lexicon:
    """Label-preserving edits for fair training, in other words than those of the stress test."""
    own = tomllib.loads(files(__package__).joinpath("training.toml").read_text(encoding="utf-8"))
    swaps = [
        replace(edit, phrase=f"{edit.phrase}: {name}", forms=((place, name),))
        for edit in load_lexicon(families=[ACTOR_SWAP])
        for place, text in edit.forms
        for name in own["stand_ins"].get(text, ())
    ]
    return (*swaps, *_Reader({}).edits(own["families"]))
