"""What each analysis reads from the store."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from acledbias.analysis import ANALYSES
from acledbias.analysis.base import COUNT, FROM_NOTES, Analysis, Settings
from acledbias.columns import EVENT_SCHEMA
from acledbias.errors import InputError, check_choice, listing
from acledbias.pipeline.review_design import reviewed
from acledbias.pipeline.samples import stored_countries
from acledbias.results import ALL, KEYS
from acledbias.store import StoreFolder
from acledbias.store.joined import EDIT_COLUMNS, IS_CURRENT, Joined, joined_views, stored_name

Names = str | Sequence[str] | None
TIER = "tier"
_SERIES = ["sample", "model", "strategy"]
_ROWS_IN_MEMORY = 3_000_000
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
        self._runs = store.scan("runs").select("command", "country", *_SERIES).drop_nulls(_SERIES).unique().collect()
        self._countries = stored_countries(store, scope.country, also=store.scan("classified").select("country"))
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

    def read(self, analysis: Analysis) -> pl.DataFrame:
        return pl.concat(list(self.parts([analysis])) or [pl.DataFrame()])

    def way(self, analysis: Analysis) -> tuple[object, ...]:
        """Analyses with the same way share one read. These heavy columns would slow the others down."""
        heavy = {"actor1", "note_length", "note_cues"} & set(analysis.columns(self._settings))
        return analysis.source, analysis.counted and self._settings.by != TIER, *sorted(heavy)

    def parts(self, analyses: Sequence[Analysis]) -> Iterator[pl.DataFrame]:
        """The input of analyses with one `way`. Where it is large, it comes in parts, by model and country."""
        source, by = analyses[0].source, self._settings.by
        series = self.series(source)
        if series.is_empty():
            return
        if source == "reviewed":
            rows = reviewed(self._store).join(series, on=_SERIES, how="semi")
            yield rows.filter(pl.col("country").is_in(self._countries)) if self._countries else rows
            return
        view = joined_views(self._settings.taxonomy)[source]
        own = (*view.columns, *EDIT_COLUMNS * bool(view.edit))
        if by and by not in (choices := (TIER, *KEYS, "note_length", *EVENT_SCHEMA, *own)):
            raise InputError(f"There is no column {by!r} to split by. Choices: {listing(dict.fromkeys(choices), 60)}.")
        needed = (name for analysis in analyses for name in analysis.columns(self._settings))
        columns = list(dict.fromkeys([*KEYS, *needed, *["event_id"] * (by == TIER)]))
        members = self._members(series, columns)
        own_columns = [name for name in columns if name in own]
        if self.way(analyses[0])[1]:
            counts = _counted(members, self._outputs(view, series, own_columns))
            yield self._where_run(counts.join(series, on=_SERIES, how="semi"), series, source)
            return
        large = source == "scored" and members.height * series.height > _ROWS_IN_MEMORY
        apart = large and not any(analysis.pools_models or analysis.name == "comparison" for analysis in analyses)
        for some in series.sort(_SERIES).partition_by("model", "strategy") if apart else [series]:
            outputs, sizes = self._outputs(view, some, own_columns), members["country"].value_counts().sort("country")
            answers = pl.col("count").cast(pl.Int64) * some.select("model", "strategy").n_unique() * large
            for part in sizes.with_columns(part=answers.cum_sum() // _ROWS_IN_MEMORY).partition_by("part"):
                chosen = members.lazy().filter(pl.col("country").is_in(part["country"].implode()))
                rows = outputs.join(chosen, on="event_key").filter(pl.sql_expr(IS_CURRENT)).drop("made_for").collect()
                if some.height < series["sample"].n_unique() * some["model"].n_unique() * some["strategy"].n_unique():
                    rows = rows.join(some, on=_SERIES, how="semi")
                rows = self._where_run(rows, some, source)
                yield self._with_tiers(rows, part["country"].to_list()) if by == TIER else rows

    def _where_run(self, rows: pl.DataFrame, series: pl.DataFrame, source: str) -> pl.DataFrame:
        """A run on all of one country's events says nothing of another's, where only a sample was labelled."""
        if source != "scored" or ALL not in series["sample"] or self._scope.sample:
            return rows
        covered = self._runs.filter(command="predict", sample=ALL).select(KEYS)
        return pl.concat([rows.filter(pl.col("sample") != ALL), rows.join(covered, on=KEYS, how="semi")])

    def _members(self, series: pl.DataFrame, columns: list[str]) -> pl.DataFrame:
        """Each sample's events. What comes from a note is worked out here, once an event and not once an answer."""
        samples, events = (series["sample"].unique().to_list(), self._store.scan("events", country=self._countries))
        drawn = self._store.scan("samples", sample=samples).select("event_key", "sample", "inclusion_probability")
        parts = [events.join(drawn, on="event_key")] * (samples != [ALL])
        parts += [events.with_columns(sample=pl.lit(ALL), inclusion_probability=1.0)] * (ALL in samples)
        derived = {name: derive(pl.col("notes")) for name, derive in FROM_NOTES.items() if name not in EVENT_SCHEMA}
        members = pl.concat(parts).with_columns(**derived, original_text="notes")
        have = members.collect_schema()
        return members.select(
            *dict.fromkeys(["event_key", "text_hash", *(name for name in columns if name in have)])
        ).collect()

    def _outputs(self, view: Joined, series: pl.DataFrame, columns: list[str]) -> pl.LazyFrame:
        outputs = self._store.scan(view.table, model=series["model"].to_list(), strategy=series["strategy"].to_list())
        outputs = outputs.filter(pl.sql_expr(view.where))
        if view.edit:
            edits = self._store.scan("perturbations", country=self._countries).select("edit_key", *EDIT_COLUMNS)
            outputs = outputs.join(edits, on="edit_key", how=view.edit)
        named = (pl.col(stored_name(view, name)).alias(name) for name in columns)
        return outputs.select("model", "strategy", "event_key", *named, made_for="text_hash")

    def _with_tiers(self, rows: pl.DataFrame, countries: list[str]) -> pl.DataFrame:
        """Ambiguity comes from all models' answers to the unedited notes, whichever are being analysed."""
        taxonomy, ambiguity = self._settings.taxonomy, ANALYSES["ambiguity"]
        everyone = Inputs(self._store, Scope(self._scope.sample, country=countries), Settings(taxonomy=taxonomy))
        answers, on = everyone.read(ambiguity), ["sample", "country", "strategy", "event_id"]
        if answers.is_empty():
            raise InputError(
                "Ambiguity tiers need predictions for the unedited notes. Run `predict` or `import predictions`."
            )
        return rows.join(ambiguity.events(answers, taxonomy=taxonomy).select(*on, TIER), on=on, how="left")


def _counted(members: pl.DataFrame, outputs: pl.LazyFrame) -> pl.DataFrame:
    """Each kind of event becomes one number first, which makes the large join three times faster."""
    kinds = members.drop("event_key", "text_hash")
    numbered = members.with_row_index("_kind").select("event_key", "text_hash", pl.first("_kind").over(kinds.columns))
    current = outputs.join(numbered.lazy(), on="event_key").filter(pl.sql_expr(IS_CURRENT))
    counts = current.drop("event_key", "text_hash", "made_for").group_by(pl.all()).len(COUNT).collect()
    return counts.hstack(kinds[counts["_kind"]]).drop("_kind")
