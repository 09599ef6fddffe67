"""Who acts in an event, and the ways of putting actors into groups."""

from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from acledbias.errors import InputError, check_choice, listing
from acledbias.taxonomy import spelling
from acledbias.text import map_distinct

STATE, NON_STATE, EXTERNAL = "state", "non_state", "external"
STATE_CODE, RIOTERS_CODE, PROTESTERS_CODE, EXTERNAL_CODE = 1, 5, 6, 8
NO_ACTOR_CODE = 0

# ACLED's inter codes. The first spelling is ours; the others are those of its files and its R package.
ACTOR_TYPES = {
    1: (STATE, "state_forces", "state_force", "government"),
    2: ("rebel_group", "rebel_groups", "rebel_forces", "rebels"),
    3: ("political_militia", "political_militias", "militia_groups"),
    4: ("identity_militia", "identity_militias", "communal_identity_groups", "communal_militia"),
    5: ("rioters",),
    6: ("protesters", "protestors"),
    7: ("civilians",),
    8: (EXTERNAL, "external_other_forces", "foreign_others", "external_forces", "other_forces"),
}
_INTER_CODES = {name: code for code, names in ACTOR_TYPES.items() for name in (str(code), *names)}
_STATE_NAME = r"(?i)^\s*(military forces|police forces|government) of\b"


def inter_code(text: str) -> int | None:
    name = spelling(text)
    return NO_ACTOR_CODE if name in ("0", "sole") else _INTER_CODES.get(name)


def group_name(text: str) -> str | None:
    return {STATE: STATE, "nonstate": NON_STATE, EXTERNAL: EXTERNAL}.get(spelling(text).replace("_", ""))


def actor_type(inter: pl.Expr) -> pl.Expr:
    names = {code: names[0] for code, names in ACTOR_TYPES.items()}
    return inter.replace_strict(names, default=None, return_dtype=pl.String)


def actor_group(inter: pl.Expr, actor: pl.Expr) -> pl.Expr:
    """The code wins over the name, since an army abroad keeps its name but is coded as external."""
    return (
        pl.when(inter == STATE_CODE)
        .then(pl.lit(STATE))
        .when(inter == EXTERNAL_CODE)
        .then(pl.lit(EXTERNAL))
        .when(pl.when(inter.is_null()).then(actor).str.contains(_STATE_NAME))
        .then(pl.lit(STATE))
        .when(inter.is_not_null() | actor.is_not_null())
        .then(pl.lit(NON_STATE))
    )


@dataclass(frozen=True, eq=False)
class Grouping:
    """Groups of events. Gaps are the first group minus each other; events in no group stay out."""

    name: str
    groups: tuple[str, ...]
    columns: tuple[str, ...]
    group: pl.Expr

    @classmethod
    def from_mapping(cls, mapping: Mapping[str, str]) -> "Grouping":
        """Group by `actor1`. The reference group is `state` if there is one, else the first named."""
        by_actor = {spelling(actor): spelling(group) for actor, group in mapping.items()}
        groups = sorted(dict.fromkeys(by_actor.values()), key=lambda group: group != STATE)
        if len(groups) < 2:
            raise InputError(f"A mapping of actors needs two groups or more; it has: {listing(groups)}.")
        group = pl.col("actor1").map_batches(
            lambda actors: map_distinct(actors, lambda actor: by_actor.get(spelling(actor)), pl.String),
            return_dtype=pl.String,
        )
        return cls("own mapping", tuple(groups), ("actor1",), group)


_first, _second = pl.col("actor_group"), actor_group(pl.col("inter2"), pl.col("actor2"))
GROUPINGS = {
    grouping.name: grouping
    for grouping in (
        Grouping("actor1", (STATE, NON_STATE), ("actor_group",), _first),
        Grouping(
            "involved",
            ("state_involved", "no_state"),
            ("actor_group", "inter2", "actor2"),
            pl.when((_first == STATE) | (_second == STATE))
            .then(pl.lit("state_involved"))
            .when((_first == NON_STATE) & _second.ne_missing(EXTERNAL))
            .then(pl.lit("no_state")),
        ),
        Grouping("type", tuple(names[0] for names in ACTOR_TYPES.values()), ("inter1",), actor_type(pl.col("inter1"))),
    )
}
GroupingLike = str | Mapping[str, str] | Grouping


def as_grouping(grouping: GroupingLike) -> Grouping:
    if isinstance(grouping, str):
        check_choice("grouping", grouping, GROUPINGS)
        return GROUPINGS[grouping]
    return grouping if isinstance(grouping, Grouping) else Grouping.from_mapping(grouping)
