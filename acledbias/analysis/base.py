"""What every analysis shares: its options, its prepared input, and the shape of its result."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, TypedDict, Unpack

import numpy as np
import polars as pl

from acledbias import actors
from acledbias.actors import GROUPINGS, Grouping, GroupingLike, as_grouping
from acledbias.analysis.cues import note_cues
from acledbias.errors import InputError, check_choice, listing
from acledbias.frames import Frame, as_lazy
from acledbias.resample.arrays import Ints, check_resamples
from acledbias.results import ALL, KEYS, RESULT_SCHEMA, conform
from acledbias.taxonomy import ACLED, Taxonomy
from acledbias.text import leading_tag, map_distinct, stable_hash

METHODS = ("default", "paper")
COUNT = "_count"
"""In counted input, how many rows a row stands for."""
EVENT = "_event"
"""A small number that stands for `event_id`, and is many times faster to match."""
PROBABILITIES = "_probabilities"
"""Among an analysis's columns, stands for the taxonomy's probability columns."""
GROUP = "group"
"""Among an analysis's columns, stands for those of the grouping."""
FROM_NOTES: dict[str, Callable[[pl.Expr], pl.Expr]] = {
    "note_tag": leading_tag,
    "note_length": lambda notes: notes.str.len_chars(),
    "note_cues": note_cues,
    "text_hash": stable_hash,
}
_PART = pl.Schema(
    {name: dtype for name, dtype in RESULT_SCHEMA.items() if name not in (*KEYS, "by_value")}
    | {"unit": pl.UInt32, "tests": pl.String, "remark": pl.String}
)


class Options(TypedDict, total=False):
    by: str | None
    """A column to split the results by."""
    grouping: GroupingLike
    """"actor1" (the default), "involved", "type", or a mapping from actor to group."""
    method: str
    """"paper" gives the paper's intervals and tests."""
    taxonomy: Taxonomy
    resamples: int
    seed: int
    target_accuracy: float
    max_missed: float
    """The share of civilian-harm events that may be accepted under another label."""


@dataclass(frozen=True)
class Settings:
    by: str | None = None
    grouping: Grouping = GROUPINGS["actor1"]
    method: str = "default"
    taxonomy: Taxonomy = ACLED
    resamples: int = 1000
    seed: int = 0
    target_accuracy: float = 0.95
    max_missed: float = 0.05

    @classmethod
    def of(cls, options: Options) -> "Settings":
        for name in options:
            check_choice("option", name, Options.__annotations__)
        settings = cls(**options | {"grouping": as_grouping(options.get("grouping", "actor1"))})  # type: ignore[arg-type]
        check_choice("method", settings.method, METHODS)
        check_resamples(settings.resamples, settings.seed)
        if not (0 < settings.target_accuracy < 1 and 0 < settings.max_missed <= 1):
            raise InputError("The target accuracy and the share of missed events are fractions, such as 0.95 and 0.05.")
        return settings


@dataclass(frozen=True)
class Data:
    """An analysis's input. A unit is one sample, country, model, strategy and `by` value."""

    rows: pl.DataFrame
    units: pl.DataFrame
    settings: Settings

    @property
    def labelled(self) -> pl.DataFrame:
        return self.rows.drop_nulls("gold")

    def each_unit(self, rows: pl.DataFrame) -> Iterator[tuple[int, pl.DataFrame]]:
        parts = rows.partition_by("unit", as_dict=True)
        return ((unit, parts.get((unit,), rows.clear())) for unit in self.units["unit"])

    def slices(self, rows: pl.DataFrame) -> list[slice]:
        """Where each unit's rows are, in rows that are sorted by unit."""
        edges = np.searchsorted(rows["unit"].to_numpy(), np.arange(self.units.height + 1, dtype=np.uint32))
        return [slice(start, end) for start, end in pairwise(edges.tolist())]


@dataclass(frozen=True)
class Analysis:
    """Call it with a frame. `compute` gives the result rows; this checks the input and completes them."""

    name: str
    compute: Callable[[Data], Iterable[pl.DataFrame]]
    needs: tuple[str, ...]
    uses: tuple[str, ...] = ()
    """Columns that are null where the input lacks them."""
    source: str = "scored"
    counted: bool = False
    """Whether it depends only on how many rows there are of each kind."""
    spans: tuple[str, ...] = ()
    """The keys whose rows it needs together. A large input may come in parts by the others."""
    parts: tuple["Analysis", ...] = ()
    """The same work in pieces that each need less, for a store to run in its place."""
    brief: "Analysis | None" = None
    """The cheap part that a verdict needs, if that is not the whole."""
    details: "Analysis | None" = None
    """The rest."""
    pools_models: bool = False
    adds_pooled_model: bool = False
    correction: str = "holm"
    per_event: Callable[[Data], pl.DataFrame] | None = None
    __doc__: str | None = field(default=None, repr=False)

    def __call__(self, frame: Frame, **options: Unpack[Options]) -> pl.DataFrame:
        return self.run(frame, Settings.of(options))

    def columns(self, settings: Settings, *, needed: bool = False) -> list[str]:
        stands_for = {PROBABILITIES: settings.taxonomy.probability_columns, GROUP: settings.grouping.columns}
        names = self.needs if needed else (*self.needs, *self.uses)
        columns = [column for name in names for column in stands_for.get(name, [name])]
        return list(dict.fromkeys([*columns, *([settings.by] if settings.by else [])]))

    def run(self, frame: Frame, settings: Settings) -> pl.DataFrame:
        data = self.prepare(frame, settings)
        parts = [conform(part, _PART) for part in (self.compute(data) if data.rows.height else [])]
        rows = pl.concat([_PART.to_frame(), *parts]).with_columns(pl.col(pl.Float64).fill_nan(None))
        rows = rows.join(data.units, on="unit", maintain_order="left").sort("unit", maintain_order=True)
        rows = rows.with_columns(
            reason=pl.when(pl.col("estimate").is_null())
            .then(pl.col("reason").fill_null("there are no such events"))
            .otherwise("remark"),
            analysis=pl.lit(self.name),
            by=pl.lit(settings.by, pl.String),
        )
        return conform(adjust(rows, self.correction), RESULT_SCHEMA)

    def events(self, frame: Frame, **options: Unpack[Options]) -> pl.DataFrame:
        """One row an event, for `ambiguity`, `disagreements` and `clusters`."""
        if self.per_event is None:
            raise InputError(f"`{self.name}` has no output for each event.")
        data = self.prepare(frame, Settings.of(options))
        keys = data.units.drop("by_value", *["model"] * self.pools_models)
        events = self.per_event(data).cast({pl.selectors.enum(): pl.String})
        return keys.join(events, on="unit", maintain_order="right").drop("unit")

    def prepare(self, frame: Frame, settings: Settings) -> Data:
        rows = _with_derived(as_lazy(frame))
        have = rows.collect_schema().names()
        if missing := [name for name in self.columns(settings, needed=True) if name not in have]:
            raise InputError(f"`{self.name}` needs the column {listing(missing)}. The frame has: {listing(have, 40)}.")
        columns = list(dict.fromkeys([*KEYS, *self.columns(settings)]))
        present = [name for name in columns if name in have]
        if self.counted:
            count = pl.col(COUNT).sum() if COUNT in have else pl.len()
            table = rows.group_by(present).agg(count.cast(pl.Int64).alias(COUNT)).collect()
        else:
            table = rows.select(present).collect()
        by_value = pl.col(settings.by).cast(pl.String) if settings.by else pl.lit(None, pl.String)
        table = _read_values(table.with_columns(by_value=by_value), settings.taxonomy)
        absent = _read_values(
            pl.DataFrame(schema={name: pl.String for name in columns if name not in have}), settings.taxonomy
        )
        table = table.with_columns(pl.lit(None, dtype).alias(name) for name, dtype in absent.schema.items())
        if GROUP in (*self.needs, *self.uses):
            table = table.with_columns(settings.grouping.group.alias(GROUP))
        if self.pools_models:
            table = table.with_columns(model=pl.lit(ALL))
        if self.adds_pooled_model:
            table = table.with_columns(pl.col("model").cast(pl.String))
            copy = table.drop_nulls("model").with_columns(model=pl.lit(ALL))
            table = pl.concat([table.with_columns(pooled=False), copy.with_columns(pooled=True)])
        return Data(*_in_units(table), settings)


def _in_units(rows: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The rows with a `unit` in place of their keys, and the units in the keys' order."""
    keys = [*KEYS, "by_value"]
    varying = [name for name in keys if rows[name].ne_missing(rows[name].head(1)).any()]
    units = rows.lazy().select(keys).unique(varying).collect() if varying else rows.head(1).select(keys)
    units = units.sort(pl.col(keys).cast(pl.String)).with_row_index("unit")
    unit = pl.lit(0, pl.UInt32)
    if varying:
        found = rows.lazy().select(varying).join(units.lazy(), on=varying, nulls_equal=True, maintain_order="left")
        unit = pl.lit(found.select("unit").collect().to_series())
    return rows.drop(keys).with_columns(unit=unit), units.with_columns(pl.col(keys).cast(pl.String))


def analysis(
    *needs: str, name: str | None = None, **traits: Any
) -> Callable[[Callable[[Data], Iterable[pl.DataFrame]]], Analysis]:
    """Make a function from prepared data to result rows into an analysis that takes any frame."""
    return lambda compute: Analysis(name or compute.__name__, compute, needs, __doc__=compute.__doc__, **traits)


def _with_derived(rows: pl.LazyFrame) -> pl.LazyFrame:
    have, derived = rows.collect_schema().names(), {}
    if "notes" in have:
        notes = pl.col("notes").cast(pl.String)
        derived = {name: derive(notes) for name, derive in FROM_NOTES.items()}
    if "event_id" in have and EVENT not in have:
        rows = rows.with_row_index(EVENT)
        derived[EVENT] = pl.when(pl.col("event_id").is_not_null()).then(pl.first(EVENT).over("event_id"))
    if "text" in have:
        derived["edit_key"] = stable_hash(pl.col("text").cast(pl.String))
    if "actor1" in have or "inter1" in have:
        name, code = (pl.col(column) if column in have else pl.lit(None, pl.String) for column in ("actor1", "inter1"))
        code = code.map_batches(lambda column: map_distinct(column, actors.inter_code, pl.Int8), pl.Int8)
        derived["actor_group"] = actors.actor_group(code, name.cast(pl.String))
    if "actor2" in have or "inter2" in have:
        derived |= dict.fromkeys(("actor2", "inter2"), pl.lit(None, pl.String))
    return rows.with_columns(**{name: value for name, value in derived.items() if name not in have})


def label_type(taxonomy: Taxonomy) -> pl.Enum:
    """The type of `gold` and `predicted` in prepared rows."""
    return pl.Enum(taxonomy.codes)


def positions(labels: pl.Series, taxonomy: Taxonomy) -> Ints:
    """Each prepared label's place in the taxonomy. An invalid answer comes after them all."""
    return labels.to_physical().cast(pl.Int64).fill_null(len(taxonomy.codes)).to_numpy()


def _read_values(rows: pl.DataFrame, taxonomy: Taxonomy) -> pl.DataFrame:
    """Labels as codes. A prediction that is no label is an invalid answer; such a gold label is a mistake."""
    labels = label_type(taxonomy)

    def strictly(name: str, read: Callable[[str], object], choices: Sequence[str]) -> Callable[[str], object]:
        def checked(text: str) -> object:
            if (value := read(text)) is None and text.strip().lower() not in ("", "nan"):
                raise InputError(f"The column {name} holds {text!r}, which is none of: {listing(choices)}.")
            return value

        return checked

    readers: dict[str, tuple[Callable[[str], object], Any]] = {
        "gold": (strictly("gold", taxonomy.code, taxonomy.codes), labels),
        "predicted": (taxonomy.code, labels),
        "actor_group": (
            strictly("actor_group", actors.group_name, (actors.STATE, actors.NON_STATE, actors.EXTERNAL)),
            pl.String,
        ),
        **dict.fromkeys(("label", "original_label"), (taxonomy.code, pl.String)),
        **dict.fromkeys(("inter1", "inter2"), (actors.inter_code, pl.Int8)),
    }
    rows = rows.with_columns(
        map_distinct(rows[name], read, dtype)
        for name, (read, dtype) in readers.items()
        if name in rows.columns and not rows.schema[name] == dtype == labels
    )
    fractions = ("confidence", "original_confidence", "inclusion_probability", *taxonomy.probability_columns)
    for name in (name for name in fractions if name in rows.columns):
        values = rows[name].cast(pl.Float64, strict=False)
        if values.null_count() > rows[name].null_count() or not values.drop_nans().is_between(0, 1 + 1e-6).all():
            raise InputError(f"The column {name} must hold fractions from 0 to 1.")
        rows = rows.with_columns(values.fill_nan(None).clip(0, 1))
    return rows


def adjust(rows: pl.DataFrame, correction: str) -> pl.DataFrame:
    """`p_adjusted` within each sample, country, model, strategy and family of `tests`."""
    family, p = [*KEYS, "tests"], pl.col("p")
    tests = rows.select(*family, p="p_value").with_row_index().drop_nulls("p").sort("p")
    rank = pl.int_range(pl.len())
    holm = (p * (pl.len() - rank)).cum_max()
    benjamini_hochberg = (p * pl.len() / (rank + 1)).cum_min(reverse=True)
    adjusted = tests.select((holm if correction == "holm" else benjamini_hochberg).over(family).clip(0, 1)).to_series()
    empty = pl.Series("p_adjusted", dtype=pl.Float64).extend_constant(None, rows.height)
    return rows.with_columns(empty.scatter(tests["index"], adjusted) if tests.height else empty)


def result(
    about: pl.DataFrame | int, metric: str | pl.Expr, estimate: Any, bounds: Any = (None, None), **columns: Any
) -> pl.DataFrame:
    """Result rows: one for each row of `about`, or for one unit. Values are arrays, expressions or constants.

    `reason` is shown only where the estimate is null. `remark` takes its place where it is not.
    """
    values = {"metric": metric, "estimate": estimate, "ci_low": bounds[0], "ci_high": bounds[1], **columns}
    if isinstance(about, int):
        height = max(
            (len(value) for value in values.values() if isinstance(value, np.ndarray | list) and np.ndim(value)),
            default=1,
        )
        about = pl.DataFrame({"unit": [about] * height}, {"unit": pl.UInt32})

    def column(value: Any) -> pl.Expr | pl.Series:
        if isinstance(value, pl.Expr | pl.Series):
            return value
        if isinstance(value, np.ndarray) and not value.ndim:
            value = value.item()
        return pl.Series(value) if isinstance(value, np.ndarray | list) else pl.lit(value)

    return about.with_columns(**{name: column(value) for name, value in values.items()})


def records(by_unit: Iterable[tuple[int, Iterable[dict[str, Any]]]]) -> pl.DataFrame:
    """Result rows, from each unit's dictionaries."""
    return pl.DataFrame([row | {"unit": unit} for unit, rows in by_unit for row in rows], _PART, strict=False)
