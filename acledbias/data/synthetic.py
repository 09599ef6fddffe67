"""Synthetic events in ACLED's export format. Every place and group is invented."""

import tomllib
from collections.abc import Iterator, Sequence
from datetime import date
from functools import cache
from importlib.resources import files
from pathlib import Path
from string import Formatter
from typing import Any

import numpy as np
import polars as pl

from acledbias.data.files import PathLike
from acledbias.errors import InputError
from acledbias.taxonomy import ACLED

_CHUNK = 250_000
_FIRST_DAY, _DAYS = date(2020, 1, 1), 5 * 365
_DISORDER = {"P": "Demonstrations", "R": "Demonstrations", "S": "Strategic developments"}


@cache
def _words() -> dict[str, Any]:
    return tomllib.loads(files(__package__).joinpath("synthetic_words.toml").read_text(encoding="utf-8"))


@cache
def _names() -> pl.Series:
    """Invented names, the same for every seed."""
    parts = _words()["syllables"]
    names = sorted({(a + b + c).title() for a in parts for b in parts for c in parts})
    return pl.Series(names).gather(np.random.default_rng(0).permutation(len(names)))


def synthetic_events(rows: int, *, seed: int = 0, countries: int = 1, first_id: int = 1) -> pl.DataFrame:
    """A synthetic export, in date order. A few of the countries have most of the events."""
    return pl.concat(_chunks(rows, seed, countries, first_id))


def write_synthetic(path: PathLike, rows: int, *, seed: int = 0, countries: int = 1, first_id: int = 1) -> None:
    """Write `synthetic_events` as CSV without holding them all."""
    chunks = _chunks(rows, seed, countries, first_id)
    first = next(chunks)
    with Path(path).open("wb") as file:
        first.write_csv(file)
        for chunk in chunks:
            chunk.write_csv(file, include_header=False)


def _chunks(rows: int, seed: int, countries: int, first_id: int) -> Iterator[pl.DataFrame]:
    if rows < 1 or seed < 0 or not 1 <= countries <= 1000:
        raise InputError("Synthetic events need 1 row or more, a seed of 0 or more, and 1 to 1,000 countries.")
    for start in range(0, rows, _CHUNK):
        random = np.random.default_rng([seed, start])
        position = np.arange(start, min(start + _CHUNK, rows))
        events = _settings(random, position + first_id, position * _DAYS // rows, countries)
        yield _export_columns(_add_stories(random, events))


def _settings(random: np.random.Generator, ids: np.ndarray, days: np.ndarray, countries: int) -> pl.DataFrame:
    size, shares = len(ids), 1 / np.arange(1, countries + 1)
    country, town = random.choice(countries, size, p=shares / shares.sum()), random.integers(0, 600, size)

    def place(number: np.ndarray, offset: int) -> pl.Series:
        return _names().gather((country * 7919 + number + offset) % len(_names()))

    return pl.DataFrame(
        {
            "id": ids,
            "day": days,
            "iso": 900 + country,
            "country": _names().gather(country) + "ia",
            "admin1": place(town // 60, 1000),
            "admin2": place(town // 10, 2000),
            "location": place(town, 3000),
            "latitude": np.round(country * 37 % 100 - 50 + town * 0.6180339 % 1 * 4, 4),
            "longitude": np.round(country * 71 % 300 - 150 + town * 0.4142135 % 1 * 4, 4),
            "deaths": random.geometric(0.45, size) - 1,
            "delay": random.integers(86_400, 10 * 86_400, size),
            "precision": random.choice([1, 1, 1, 2], size),
        }
    ).with_columns(event_date=(pl.lit(_FIRST_DAY) + pl.duration(days="day")))


def _add_stories(random: np.random.Generator, events: pl.DataFrame) -> pl.DataFrame:
    words = _words()
    stories = [(kind, side, note) for kind in words["kinds"] for side in kind["sides"] for note in kind["notes"]]
    weights = np.array([side[2] / len(kind["notes"]) for kind, side, _ in stories])
    events = events.with_columns(story=random.choice(len(stories), events.height, p=weights / weights.sum()))
    parts = [_tell(random, part, *stories[part["story"][0]]) for part in events.partition_by("story")]
    return pl.concat(parts).sort("id")


def _tell(random: np.random.Generator, events: pl.DataFrame, kind: Any, side: Any, note: str) -> pl.DataFrame:
    def pick(choices: Sequence[str]) -> pl.Expr:
        return pl.lit(pl.Series(choices).gather(random.integers(0, len(choices), events.height)))

    words, columns = _words(), {}
    for number, word, pool in ((1, "actor", side[0]), (2, "foe", side[1])):
        chosen = pl.DataFrame(words["actors"][pool], orient="row")[
            random.integers(0, len(words["actors"][pool]), events.height)
        ]
        name = pl.lit(chosen[:, 0]).str.split_exact("{country}", 1)
        columns[f"actor{number}"] = pl.coalesce(
            name.struct[0] + pl.col("country") + name.struct[1], name.struct[0]
        ).replace("", None)
        columns |= {f"inter{number}": pl.lit(chosen[:, 1]).replace("", None), word: pl.lit(chosen[:, 2])}
    events = events.with_columns(
        **columns,
        place=pl.format("{} ({}, {})", "location", "admin2", "admin1"),
        date=pl.col("event_date").dt.strftime("%-d %B %Y"),
    )
    detail = "" if note.endswith("{size}") else " {detail}"
    pieces = []
    for literal, slot, _, _ in Formatter().parse(kind.get("tag", "") + "{when} {date}, " + note + detail):
        pieces.append(pl.lit(literal))
        if slot:
            pieces.append(pick(words["slots"][slot]) if slot in words["slots"] else pl.col(slot))
    return events.with_columns(
        notes=pl.concat_str(pieces).str.replace_all("  ", " ", literal=True).str.strip_chars(),
        disorder_type=pl.lit(_DISORDER.get(kind["label"], "Political violence")),
        event_type=pl.lit(ACLED.label(kind["label"]).name),
        sub_event_type=pl.lit(kind["sub_event_type"]),
        source=pick(words["slots"]["source"]),
        fatalities=pl.col("deaths") * (kind["label"] in "VBE"),
    )


def _export_columns(events: pl.DataFrame) -> pl.DataFrame:
    blank = pl.lit(None, pl.String)
    harms_civilians = (pl.col("inter2") == "Civilians") & (pl.col("disorder_type") != _DISORDER["S"])
    return events.select(
        pl.format("SYN{}", "id").alias("event_id_cnty"),
        "event_date",
        pl.col("event_date").dt.year().alias("year"),
        pl.col("precision").alias("time_precision"),
        *("disorder_type", "event_type", "sub_event_type", "actor1"),
        blank.alias("assoc_actor_1"),
        *("inter1", "actor2"),
        blank.alias("assoc_actor_2"),
        "inter2",
        pl.coalesce(pl.format("{}-{}", "inter1", "inter2"), pl.format("{} only", "inter1")).alias("interaction"),
        pl.when(harms_civilians).then(pl.lit("Civilian targeting")).alias("civilian_targeting"),
        "iso",
        pl.lit("Synthetic region").alias("region"),
        *("country", "admin1", "admin2"),
        pl.col("location").alias("admin3"),
        *("location", "latitude", "longitude"),
        pl.col("precision").alias("geo_precision"),
        "source",
        pl.lit("National").alias("source_scale"),
        *("notes", "fatalities"),
        pl.lit("synthetic").alias("tags"),
        (pl.col("event_date").dt.epoch("s") + pl.col("delay")).alias("timestamp"),
    )
