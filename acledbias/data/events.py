"""Turning a file's rows into events."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl

from acledbias import actors
from acledbias.columns import DERIVED_COLUMNS, EVENT_SCHEMA, UNKNOWN_COUNTRY
from acledbias.data.countries import Countries
from acledbias.data.dates import DateReader
from acledbias.data.headers import Layout
from acledbias.data.sources import Source
from acledbias.data.values import read_names, read_numbers, read_text, read_timestamps, without_rounded
from acledbias.results import conform
from acledbias.taxonomy import ACLED, Taxonomy, spelling
from acledbias.text import Coded, event_key, leading_tag, map_distinct, stable_hash

LONGEST_NOTE = 100_000
UNKNOWN_LABEL = "is not in the taxonomy"
EVENT_COLUMNS: dict[str, tuple[str, ...]] = {
    name: (name,) for name in EVENT_SCHEMA if name not in (*DERIVED_COLUMNS, "event_type")
} | {
    "event_id": ("event_id_cnty", "event_id"),
    "event_date": ("event_date", "date"),
    "gold": ("gold", "true_label", "gold_label", "event_type"),
    "notes": ("notes", "note"),
    "actor1": ("actor1", "actor_norm", "actor"),
    "assoc_actor_1": ("assoc_actor_1", "ally_actor_1"),
    "assoc_actor_2": ("assoc_actor_2", "ally_actor_2"),
    "geo_precision": ("geo_precision", "geo_precis"),
    "actor_group": ("actor_group",),
}
EXPORT_INTEGERS = {name: dtype for name, dtype in EVENT_SCHEMA.items() if dtype in (pl.Int32, pl.Int64)}
# A row is no use with one of these misread. Any other unreadable cell is left empty and counted.
_VITAL = ("event_date", "inter1", "inter2", "timestamp", "actor_group")
_IDENTITY = ("event_date", "actor1", "actor2", "admin1", "location", "notes")
_RIOTS_OR_PROTESTS = ("riots_protests", "protests_riots")
_SECOND_ACTOR = {"actor2": "actor1", "assoc_actor_2": "assoc_actor_1", "inter2": "inter1"}


def export_layout(columns: Mapping[str, str] | None) -> Layout:
    return Layout(EVENT_COLUMNS, ("notes",), columns or {})


def flag(frame: pl.DataFrame, where: pl.Expr | pl.Series, problem: pl.Expr | str) -> pl.DataFrame:
    """Give rows a `_problem`, unless they have one."""
    hit = frame.select(where).to_series()
    if not hit.any():
        return frame
    text = pl.lit(problem) if isinstance(problem, str) else problem
    return frame.with_columns(pl.col("_problem").fill_null(pl.when(hit).then(text)))


class Repeats:
    """Numbers the rows that share a value, from 0, across batches."""

    def __init__(self) -> None:
        self._seen = pl.Series(dtype=pl.UInt64)

    def number(self, values: pl.Series) -> pl.Series:
        self._seen = pl.concat([self._seen, values.rename("")])
        related = self._seen.filter(self._seen.is_in(values.implode(), nulls_equal=True)).to_frame("value")
        return related.select(pl.int_range(pl.len()).over("value")).to_series().tail(len(values))


class EventReader:
    """Reads one source. Its frames have the event columns, with `_row` and `_problem`."""

    def __init__(
        self, source: Source, taxonomy: Taxonomy, countries: Countries, country: str | None, dates: str | None
    ) -> None:
        self.source, self.taxonomy = source, taxonomy
        self.unreadable: Counter[str] = Counter()
        self._countries, self._dates = countries, DateReader(source, dates)
        self._country = countries.name(country) if country else None
        self._repeats = Repeats()

    def batches(self) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
        """An export's rows as they were, and as events."""
        monadic = {"event_id", "actor1"} <= set(self.source.columns) and "actor2" not in self.source.columns
        for raw in _whole_events(self.source.batches()) if monadic else self.source.batches():
            events = self.read(raw)
            events = flag(events, pl.col("notes").is_null() & pl.col("gold").is_null(), "it has no note and no label")
            yield raw, self.identify(_join_second_actors(events) if monadic else events)

    def read(self, raw: pl.DataFrame) -> pl.DataFrame:
        """The values, typed. `identify` completes the keys."""
        if "timestamp" in raw.columns:
            exact = without_rounded(raw["timestamp"])
            self.unreadable["timestamp"] += exact.null_count() - raw["timestamp"].null_count()
            raw = raw.with_columns(exact)
        values = {name: self._column(name, raw) for name in EVENT_COLUMNS if name in raw.columns and name != "gold"}
        events = raw.select("_row", "_problem").with_columns(**values)
        for name, column in values.items():
            if lost := column.null_count() - raw[name].null_count():
                if name in _VITAL:
                    problem = pl.format(f"its {name} '{{}}' cannot be read", raw[name].cast(pl.String).str.head(60))
                    events = flag(events, column.is_null() & raw[name].is_not_null(), problem)
                elif column.dtype != pl.String:
                    self.unreadable[name] += lost
        events = conform(events, pl.Schema(EVENT_SCHEMA | raw.select("_row", "_problem").schema))
        if "gold" in raw.columns:
            events = self._label(events, raw["gold"].cast(pl.String))
        notes = pl.col("notes")
        events = flag(events, notes.str.len_bytes() > LONGEST_NOTE, f"its note is over {LONGEST_NOTE:,} bytes")
        return events.with_columns(
            pl.col("inter1", "inter2").replace(actors.NO_ACTOR_CODE, None),
            pl.col("country").fill_null(pl.lit(self._country, pl.String)),
            note_tag=leading_tag(notes),
            text_hash=stable_hash(notes),
        ).with_columns(pl.coalesce("actor_group", actors.actor_group(pl.col("inter1"), pl.col("actor1"))))

    def identify(self, events: pl.DataFrame, repeat: pl.Series | None = None) -> pl.DataFrame:
        """Give every row a country, an id and a key.

        A missing id comes from the content. The label is left out, so that correcting it keeps the
        id, and rows that are alike are numbered, so that they stay apart.
        """
        events = events.with_columns(pl.col("country").fill_null(UNKNOWN_COUNTRY))
        if events["event_id"].has_nulls():
            cells = [pl.col(name).cast(pl.String).fill_null("") for name in _IDENTITY]
            content = events.select(stable_hash(pl.concat_str(cells, separator="\x1f"))).to_series()
            number = self._repeats.number(content) if repeat is None else repeat
            events = events.with_columns(pl.col("event_id").fill_null(pl.format("row-{}-{}", content, number + 1)))
        return events.with_columns(event_key())

    def _column(self, name: str, raw: pl.DataFrame) -> pl.Series:
        column, dtype = raw[name], EVENT_SCHEMA[name]
        if name == "event_date":
            return self._dates.read(raw)
        if name == "country":
            return self._countries.read(column)
        if name == "timestamp":
            return read_timestamps(column)
        if name in ("inter1", "inter2"):
            return map_distinct(column, actors.inter_code, dtype)
        if name == "actor_group":
            return map_distinct(column, actors.group_name, dtype)
        if dtype.is_numeric():
            return read_numbers(column, dtype)
        if name in ("actor1", "actor2"):
            return read_names(column)
        return read_text(column) if name in ("event_id", "notes") or column.dtype != pl.String else column

    def _label(self, events: pl.DataFrame, text: pl.Series) -> pl.DataFrame:
        def event_type(value: str) -> str:
            label = self.taxonomy.label(code) if (code := self.taxonomy.code(value)) else None
            return label.name if label and spelling(value) in map(spelling, (label.code, label.name)) else value

        labels = Coded(text)
        gold: Any = labels.map(self.taxonomy.code, pl.String)
        if gold.null_count() > text.null_count():
            either = labels.map(spelling, pl.String).is_in(_RIOTS_OR_PROTESTS) & (self.taxonomy == ACLED)
            problem = pl.format(f"its label '{{}}' {UNKNOWN_LABEL}", text.str.head(60))
            events = flag(events, gold.is_null() & text.is_not_null() & ~either, problem)
            rioters, protesters = (
                pl.any_horizontal(pl.col("inter1", "inter2") == code) & either
                for code in (actors.RIOTERS_CODE, actors.PROTESTERS_CODE)
            )
            gold = pl.when(rioters).then(pl.lit("R")).when(protesters).then(pl.lit("P")).otherwise(gold)
        return events.with_columns(gold=gold, event_type=labels.map(event_type, pl.String))


def _whole_events(batches: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Batches that never part an event's two rows."""
    held = next(batches, None)
    for batch in batches:
        assert held is not None
        if held["event_id"][-1] == batch["event_id"][0]:
            held, batch = pl.concat([held, batch[:1]], how="diagonal_relaxed"), batch[1:]
        if batch.height:
            yield held
            held = batch
    if held is not None:
        yield held


def _join_second_actors(events: pl.DataFrame) -> pl.DataFrame:
    """A monadic file has one row an actor. The first is `actor1`, and the next gives `actor2`."""
    same_event = [pl.col(name).eq_missing(pl.col(name).shift()) for name in ("country", "timestamp", "notes")]
    same_actor = [pl.col(name).eq_missing(pl.col(name).shift()) for name in _SECOND_ACTOR.values()]
    second = pl.all_horizontal(pl.col("event_id") == pl.col("event_id").shift(), *same_event) & ~pl.all_horizontal(
        same_actor
    )
    events = events.with_columns(
        pl.coalesce(ours, pl.when(second.shift(-1)).then(pl.col(theirs).shift(-1)))
        for ours, theirs in _SECOND_ACTOR.items()
    )
    return flag(events, second, "it is the second actor's row of a monadic event, and is stored as its actor2")
