"""What each analysis reads from the store."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import polars as pl

from acledbias.analysis import ANALYSES
from acledbias.analysis.base import COUNT, FROM_NOTES, Analysis, Settings
from acledbias.errors import InputError, check_choice, listing
from acledbias.pipeline.review_design import reviewed
from acledbias.pipeline.samples import stored_countries
from acledbias.results import ALL, KEYS
from acledbias.store import StoreFolder, connect, fetch, quoted

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

Names = str | Sequence[str] | None
TIER = "tier"
_SERIES = ["sample", "model", "strategy"]
_IN_SQL = {"note_length": "length(v.notes)", "inclusion_probability": "m.inclusion_probability"}
# The commands whose runs put outputs in each view.
_FILLED_BY = {
    "scored": ("predict", "import predictions"),
    "trials": ("perturb", "import trials"),
    "explained": ("trace", "import rationales"),
    "attributed": ("trace",),
    "reviewed": ("classify",),
}


def as_list(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def filled_by(analysis: Analysis) -> str:
    return " or ".join(f"`{command}`" for command in _FILLED_BY[analysis.source])


@dataclass(frozen=True)
class Scope:
    """The part of the store to analyse. What is not named is not narrowed."""

    sample: Names = None
    model: Names = None
    strategy: Names = None
    country: Names = None


class Inputs:
    """Reads analyses' input from one state of the store. Use it inside `reading`."""

    def __init__(self, store: StoreFolder, scope: Scope, settings: Settings) -> None:
        self._store, self._scope, self._settings = store, scope, settings
        self._runs = store.scan("runs").select("command", *_SERIES).drop_nulls().unique().collect()
        self._countries = stored_countries(
            store, scope.country, also=store.scan("classified").select("country")
        )
        self._read: dict[tuple[object, ...], tuple[list[Analysis], pl.DataFrame]] = {}
        for model in as_list(scope.model):
            check_choice("model", model, self._runs["model"].unique().sort().to_list())
        for strategy in as_list(scope.strategy):
            check_choice("strategy", strategy, self._runs["strategy"].unique().sort().to_list())
        for sample in as_list(scope.sample):
            check_choice(
                "sample",
                sample,
                [ALL, *store.partitions("samples", "sample"), *store.partitions("classified", "sample")],
            )

    def series(self, source: str) -> pl.DataFrame:
        """Each model is analysed on the samples that it was run on, and not on those that it overlaps by chance."""
        runs = self._runs.filter(pl.col("command").is_in(_FILLED_BY[source])).select(_SERIES)
        for name in ("model", "strategy"):
            if wanted := as_list(getattr(self._scope, name)):
                runs = runs.filter(pl.col(name).is_in(wanted))
        if samples := as_list(self._scope.sample):
            runs = runs.drop("sample").join(pl.DataFrame({"sample": samples}), how="cross")
        return runs.select(_SERIES).unique()

    def read(self, analysis: Analysis, together: Sequence[Analysis] = ()) -> pl.DataFrame:
        """One query serves all of `together` that read a view in the same way."""
        series, by = self.series(analysis.source), self._settings.by
        if series.is_empty():
            return pl.DataFrame()
        if analysis.source == "reviewed":
            rows = reviewed(self._store).join(series, on=_SERIES, how="semi")
            return rows.filter(pl.col("country").is_in(self._countries)) if self._countries else rows

        def way(one: Analysis) -> tuple[object, ...]:
            # Counting by actor or by length, or reading notes, would slow the others down.
            heavy = {"actor1", "note_length", "note_cues"} & set(one.columns(self._settings))
            return one.source, one.counted and by != TIER, *sorted(heavy)

        if analysis not in self._read.get(way(analysis), ((),))[0]:
            alike = [one for one in (analysis, *together) if way(one) == way(analysis)]
            columns = dict.fromkeys(name for one in alike for name in one.columns(self._settings))
            with connect(self._store, [analysis.source, "samples"]) as connection:
                rows = self._query(
                    connection, analysis.source, list(columns), series, counted=bool(way(analysis)[1])
                )
            self._read = {key: kept for key, kept in self._read.items() if key[1]} | {
                way(analysis): (alike, self._with_tiers(rows) if by == TIER else rows)
            }
        return self._read[way(analysis)][1]

    def _query(
        self,
        connection: "DuckDBPyConnection",
        view: str,
        columns: list[str],
        series: pl.DataFrame,
        *,
        counted: bool,
    ) -> pl.DataFrame:
        have, by = connection.table(view).columns, self._settings.by
        if by and by not in (*have, TIER, "sample", "note_length"):
            raise InputError(f"There is no column {by!r} to split by. Choices: {listing([TIER, *have], 60)}.")
        wanted = dict.fromkeys([*KEYS[1:], *columns, *["event_id"] * (by == TIER)])
        values = {
            name: _IN_SQL.get(name, f"v.{quoted(name)}") for name in wanted if name in have or name in _IN_SQL
        }
        filters = {"model": series["model"], "strategy": series["strategy"], "country": self._countries}
        bound = {
            name: list(dict.fromkeys(values))
            for name, values in filters.items()
            if values is not None and getattr(self._scope, name)
        }
        where = " AND ".join(["true", *(f"v.{name} IN ${name}" for name in bound)])
        select = ", ".join(
            [
                *(f"{value} AS {quoted(name)}" for name, value in values.items()),
                *[f"count(*) AS {COUNT}"] * counted,
            ]
        )
        if "note_cues" in wanted:
            select += ", v.event_key"

        parts, named = [], series.filter(pl.col("sample") != ALL)["sample"].unique().to_list()
        for members, extra in (
            (
                f"CROSS JOIN (SELECT '{ALL}' AS sample, 1.0::DOUBLE AS inclusion_probability) m",
                {} if ALL in series["sample"] else None,
            ),
            (
                "JOIN (FROM samples WHERE sample IN $samples) m USING (event_key)",
                {"samples": named} if named else None,
            ),
        ):
            if extra is not None:
                sql = (
                    f"SELECT m.sample, {select} FROM {view} v {members} WHERE {where}"
                    + " GROUP BY ALL" * counted
                )
                parts.append(fetch(connection, sql, bound | extra))
        rows = pl.concat(parts)
        if rows.select(_SERIES).unique().join(series, on=_SERIES, how="anti").height:
            rows = rows.join(series, on=_SERIES, how="semi")
        if "note_cues" in wanted:  # Once an event, and not once an answer.
            notes = (
                self._store.scan("events")
                .select("event_key", "notes")
                .join(rows.lazy().select("event_key"), on="event_key", how="semi")
            )
            cues = notes.select("event_key", note_cues=FROM_NOTES["note_cues"](pl.col("notes"))).collect()
            rows = rows.join(cues, on="event_key")
        return rows

    def _with_tiers(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Ambiguity comes from all models' answers to the unedited notes, whichever are being analysed."""
        taxonomy, ambiguity = self._settings.taxonomy, ANALYSES["ambiguity"]
        everyone = Inputs(
            self._store, Scope(self._scope.sample, country=self._scope.country), Settings(taxonomy=taxonomy)
        )
        answers, on = everyone.read(ambiguity), ["sample", "country", "strategy", "event_id"]
        if answers.is_empty():
            raise InputError(
                "Ambiguity tiers need predictions for the unedited notes. Run `predict` or `import predictions`."
            )
        return rows.join(ambiguity.events(answers, taxonomy=taxonomy).select(*on, TIER), on=on, how="left")
