"""The labels that events can have."""

import os
import re
import tomllib
import unicodedata
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from acledbias.errors import InputError


@lru_cache(4096)
def spelling(text: str) -> str:
    """The form in which names are compared: no letter case, punctuation or spacing.

    >>> spelling(" Explosions / Remote Violence.")
    'explosions_remote_violence'
    """
    folded = unicodedata.normalize("NFKC", text).casefold().strip()
    # A sign belongs to a number, and spreadsheets write whole numbers as 3.0.
    if number := re.fullmatch(r"(-?\d+)(?:[.,]0+)?", folded):
        return number[1]
    return re.sub(r"[\W_]+", "_", folded).strip("_")


@dataclass(frozen=True)
class Label:
    code: str
    name: str
    description: str = ""
    aliases: tuple[str, ...] = ()
    word: str = ""
    """What a language model answers for this label; by default its name."""


@dataclass(frozen=True)
class Taxonomy:
    """A set of labels. `harm` and `combat` are the codes for civilian harm and for fighting, if any."""

    name: str
    labels: tuple[Label, ...]
    harm: str | None = None
    combat: str | None = None

    def __post_init__(self) -> None:
        if not 2 <= len(self.labels) <= 100:
            raise InputError(f"A taxonomy needs 2 to 100 labels; {self.name!r} has {len(self.labels)}.")
        for role in (self.harm, self.combat):
            if role is not None and role not in self.codes:
                raise InputError(f"{role!r} is named as harm or combat, but is no code of {self.name!r}.")
        for position, label in enumerate(self.labels):
            for name in (label.code, label.name, *label.aliases):
                if not spelling(name) or self.code(name) != label.code or label.code in self.codes[:position]:
                    raise InputError(f"In the taxonomy {self.name!r}, {name!r} is empty or names two labels.")

    @cached_property
    def codes(self) -> tuple[str, ...]:
        return tuple(label.code for label in self.labels)

    @property
    def focus(self) -> tuple[str, ...]:
        """The labels whose fairness is measured: harm and combat, or all where neither is named."""
        return tuple(code for code in (self.harm, self.combat) if code) or self.codes

    @property
    def probability_columns(self) -> list[str]:
        return [f"p_{code}" for code in self.codes]

    @cached_property
    def _codes_by_spelling(self) -> dict[str, str]:
        words = {spelling(label.word): label.code for label in self.labels if label.word}
        return words | {
            spelling(name): label.code for label in self.labels for name in (label.code, label.name, *label.aliases)
        }

    def code(self, text: str) -> str | None:
        """The code that a code, name or alias stands for.

        >>> ACLED.code("BATTLE - No change of territory"), ACLED.code("weather")
        ('B', None)
        """
        return self._codes_by_spelling.get(spelling(text))

    def label(self, code: str) -> Label:
        return self.labels[self.codes.index(code)]

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Taxonomy":
        def label(code: object, name: object = None, aliases: Any = (), **rest: object) -> Label:
            names = [aliases] if isinstance(aliases, str) else aliases
            texts = {key: str(value) for key, value in rest.items()}
            return Label(str(code), str(name or code), aliases=tuple(map(str, names)), **texts)

        roles = {role: str(fields[role]) for role in ("harm", "combat") if fields.get(role) is not None}
        labels = tuple(label(**entry) for entry in fields["labels"])
        checked: dict[str, Any] = {"name": "custom", **fields, **roles, "labels": labels}
        return cls(**checked)

    @classmethod
    def from_toml(cls, path: str | os.PathLike[str]) -> "Taxonomy":
        try:
            return cls.from_dict(tomllib.loads(Path(path).read_text(encoding="utf-8-sig")))
        except (OSError, ValueError, TypeError, KeyError) as error:
            raise InputError(
                f"Cannot read the taxonomy {path}: {error}. It takes name, harm, combat and one [[labels]] "
                "table a label, with code, name, description, aliases and word."
            ) from error


ACLED = Taxonomy(
    "ACLED",
    (
        Label(
            "V",
            "Violence against civilians",
            "an armed group or state force kills, hurts or abducts unarmed people",
            word="killing",
        ),
        Label(
            "B",
            "Battles",
            "two armed groups or forces fight each other",
            (
                "Battle",
                "Battle-No change of territory",
                "Battle-Government regains territory",
                "Battle-Non-state actor overtakes territory",
                "Battle-Non-state actors overtake territory",
                "Battle-Rebels overtake territory",
            ),
            word="battle",
        ),
        Label(
            "E",
            "Explosions/Remote violence",
            "a bomb, mine, grenade, shelling, air strike or drone strike",
            ("Remote violence", "Explosions", "Explosion", "Explosion/Remote violence"),
            word="bombing",
        ),
        Label("P", "Protests", "people demonstrate without using violence", ("Protest",), word="protest"),
        Label("R", "Riots", "a crowd or mob turns violent or destroys property", ("Riot",), word="riot"),
        Label(
            "S",
            "Strategic developments",
            "no fighting or attack on people: arrests, looting, agreements, troop movements, defused bombs",
            (
                "Strategic development",
                "Headquarters or base established",
                "Non-violent transfer of territory",
                "Non-violent activity by a conflict actor",
            ),
            word="development",
        ),
    ),
    harm="V",
    combat="B",
)
