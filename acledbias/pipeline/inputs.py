"""What each analysis reads from the store."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from acledbias.analysis import ANALYSES
from acledbias.analysis.base import COUNT, EVENT, FROM_NOTES, Analysis, Settings, label_type
from acledbias.columns import EVENT_SCHEMA
from acledbias.errors import InputError, check_choice, listing
from acledbias.pipeline.portions import by_country, few_at_a_time, number_members
from acledbias.pipeline.review_design import reviewed
from acledbias.pipeline.runs import current_runs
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
        every = store.scan("runs").collect()
        runs = self._every_run = every.drop_nulls(_SERIES)
        self._runs = current_runs(every.lazy()).drop_nulls(_SERIES).collect()
        self._countries = stored_countries(store, scope.country, also=store.scan("classified").select("country"))
        for model in as_list(scope.model):
            check_choice("model", model, runs["model"].unique().sort().to_list())
        for strategy in as_list(scope.strategy):
            check_choice("strategy", strategy, runs["strategy"].unique().sort().to_list())
        for sample in as_list(scope.sample):
            check_choice(
                "sample",
                sample,
                [ALL, *store.partitions("samples", "sample"), *store.partitions("classified", "sample")],
            )

    def series(self, source: str) -> pl.DataFrame:
        """Each model is analysed on the samples that it was run on, and not on those that it overlaps by chance."""
        runs = self._in_scope(self._runs, source)
        if samples := as_list(self._scope.sample):
            runs = runs.drop("sample").join(pl.DataFrame({"sample": samples}), how="cross")
            runs = runs.join(self.outdated(source), on=_SERIES, how="anti")
        return runs.select(_SERIES).unique()

    def outdated(self, source: str) -> pl.DataFrame:
        """The series that were run on a sample, and not since it was redrawn, nor on all of its country's events."""
        current = self._in_scope(self._runs, source)
        lost = self._in_scope(self._every_run, source).join(current, on=_SERIES, how="anti")
        lost = lost.select(_SERIES).unique()
        named = as_list(self._scope.sample)
        samples = [name for name in lost["sample"].unique() if name in named or not named]
        members = self._store.scan("samples", sample=samples).select("sample", "country").unique().collect()
        places = members.filter(pl.col("country").is_in(self._countries)) if self._countries else members
        lost = lost.join(places, on="sample").join(current.filter(sample=ALL), on=KEYS[1:], how="anti")
        return lost.select(KEYS).sort(KEYS)

    def _in_scope(self, runs: pl.DataFrame, source: str) -> pl.DataFrame:
        runs = runs.filter(pl.col("command").is_in(_FILLED_BY[source]))
        for name in ("model", "strategy"):
            if wanted := as_list(getattr(self._scope, name)):
                runs = runs.filter(pl.col(name).is_in(wanted))
        return runs

    def read(self, analysis: Analysis) -> pl.DataFrame:
        return pl.concat(list(self.parts([analysis])) or [pl.DataFrame()], how="diagonal")

    def way(self, analysis: Analysis) -> tuple[object, ...]:
        """Analyses with the same way share one read. These heavy columns would slow the others down."""
        heavy = {"actor1", "note_length", "note_cues"} & set(analysis.columns(self._settings))
        return analysis.source, self._is_counted(analysis), analysis.spans, *sorted(heavy)

    def _is_counted(self, analysis: Analysis) -> bool:
        return analysis.counted and self._settings.by != TIER

    def parts(self, analyses: Sequence[Analysis]) -> Iterator[pl.DataFrame]:
        """The input of analyses with one `way`. Where it is large, it comes in parts, none of them empty."""
        return (rows for rows in self._parts(analyses) if rows.height)

    def _parts(self, analyses: Sequence[Analysis]) -> Iterator[pl.DataFrame]:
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
        counted, spans = self._is_counted(analyses[0]), analyses[0].spans
        traits, numbered = number_members(members, alike_share=counted)
        # Only predictions grow large enough to need parts.
        room = _ROWS_IN_MEMORY if source == "scored" else traits.height * series.height + 1
        for some in [series] if "model" in spans else few_at_a_time(series, room // max(traits.height, 1)):
            answers = self._outputs(view, some, [name for name in columns if name in own])
            answers = answers.join(numbered.lazy(), on="event_key").filter(pl.sql_expr(IS_CURRENT))
            answers = answers.drop("event_key", "text_hash", "made_for")
            narrow = (answers.group_by(pl.all()).len(COUNT) if counted else answers).collect()
            for part in [narrow] if "country" in spans else by_country(narrow, traits["country"], room):
                rows = self._where_run(part.hstack(traits[part[EVENT]]), some, series["sample"].unique(), source)
                yield self._with_tiers(rows) if by == TIER and rows.height else rows

    def _where_run(self, rows: pl.DataFrame, series: pl.DataFrame, samples: pl.Series, source: str) -> pl.DataFrame:
        """Only the series' own rows, of all the combinations that were read."""
        if series.height < len(samples) * series["model"].n_unique() * series["strategy"].n_unique():
            rows = _among(rows, series)
        if source != "scored" or ALL not in series["sample"] or self._scope.sample:
            return rows
        # A run on all of one country's events says nothing of another's, where only a sample was labelled.
        covered = self._runs.filter(command="predict", sample=ALL).select(KEYS)
        return pl.concat([rows.filter(pl.col("sample") != ALL), _among(rows, covered)])

    def _members(self, series: pl.DataFrame, columns: list[str]) -> pl.DataFrame:
        """Each sample's events. What comes from a note is worked out here, once an event and not once an answer."""
        samples, events = (series["sample"].unique().to_list(), self._store.scan("events", country=self._countries))
        drawn = self._store.scan("samples", sample=samples).select("event_key", "sample", "inclusion_probability")
        parts = [events.join(drawn, on="event_key")] * (samples != [ALL])
        parts += [events.with_columns(sample=pl.lit(ALL), inclusion_probability=1.0)] * (ALL in samples)
        derived = {name: derive(pl.col("notes")) for name, derive in FROM_NOTES.items() if name not in EVENT_SCHEMA}
        members = pl.concat(parts).with_columns(**derived, original_text="notes")
        have = members.collect_schema()
        names = dict.fromkeys(["event_key", "text_hash", *(name for name in columns if name in have)])
        return self._coded(members.select(*names)).collect()

    def _coded(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        """Keys and labels as small integers, since they are repeated for every answer."""
        types = dict.fromkeys(KEYS, pl.Categorical()) | dict.fromkeys(
            ("gold", "predicted"), label_type(self._settings.taxonomy)
        )
        return rows.with_columns(pl.col(name).cast(types[name]) for name in rows.collect_schema() if name in types)

    def _outputs(self, view: Joined, series: pl.DataFrame, columns: list[str]) -> pl.LazyFrame:
        outputs = pl.concat(
            self._store.scan(view.table, model=model, strategy=strategy).with_columns(
                model=pl.lit(model, pl.Categorical), strategy=pl.lit(strategy, pl.Categorical)
            )
            for model, strategy in series.select("model", "strategy").unique().iter_rows()
        ).filter(pl.sql_expr(view.where))
        if view.edit:
            edits = self._store.scan("perturbations", country=self._countries).select("edit_key", *EDIT_COLUMNS)
            outputs = outputs.join(edits, on="edit_key", how=view.edit)
        # Imported predictions seldom have these, and empty columns would still take memory.
        optional = set(columns) & set(self._settings.taxonomy.probability_columns) - {self._settings.by}
        counts = outputs.select(pl.col(optional).count()).collect() if optional else pl.DataFrame()
        empty = {count.name for count in counts if not count[0]}
        named = (pl.col(stored_name(view, name)).alias(name) for name in columns if name not in empty)
        return self._coded(outputs.select("model", "strategy", "event_key", *named, made_for="text_hash"))

    def _with_tiers(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Ambiguity comes from all models' answers to the unedited notes, whichever are being analysed."""
        taxonomy, ambiguity = self._settings.taxonomy, ANALYSES["ambiguity"]
        scope = Scope(self._scope.sample, country=rows["country"].unique().to_list())
        everyone = Inputs(self._store, scope, Settings(taxonomy=taxonomy))
        answers, on = everyone.read(ambiguity), ["sample", "country", "strategy", "event_id"]
        if answers.is_empty():
            raise InputError(
                "Ambiguity tiers need predictions for the unedited notes. Run `predict` or `import predictions`."
            )
        tiers = self._coded(ambiguity.events(answers, taxonomy=taxonomy).lazy().select(*on, TIER))
        return rows.join(tiers.collect(), on=on, how="left")


def _among(rows: pl.DataFrame, keys: pl.DataFrame) -> pl.DataFrame:
    return rows.join(keys.cast(pl.Categorical), on=keys.columns, how="semi")
