"""Matching rows of model outputs that were made elsewhere to their events, models and strategies."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TypedDict

import polars as pl

from acledbias.columns import EVENT_SCHEMA, UNKNOWN_COUNTRY
from acledbias.data.countries import Countries
from acledbias.data.events import EventReader, Repeats, flag
from acledbias.data.headers import Layout
from acledbias.data.sources import Inputs, Source, open_sources
from acledbias.data.values import read_text
from acledbias.errors import InputError, check_choice, listing
from acledbias.pipeline.deletions import WAS_DELETED, is_deleted, known_deletions
from acledbias.pipeline.import_guards import check_not_computed, check_replaces_nothing, refuse_contradictions
from acledbias.pipeline.runs import current_runs, new_run_id, record_run
from acledbias.pipeline.samples import check_sample_name, is_drawn
from acledbias.pipeline.set_aside import SetAside, report_unreadable
from acledbias.progress import log
from acledbias.results import ALL
from acledbias.store import Transaction, merge
from acledbias.store.folder import scan_files
from acledbias.taxonomy import spelling
from acledbias.text import map_distinct, stable_hash

_KNOWN = ("event_key", "country", "event_id", "gold", "text_hash")


@dataclass(frozen=True)
class ImportSummary:
    """Each row read is added, updated, unchanged or set aside. The other fields count events."""

    added: int
    updated: int
    unchanged: int
    set_aside: int
    events_added: int
    label_conflicts: int
    note_conflicts: int

    def __str__(self) -> str:
        return (
            f"{self.added:,} added, {self.updated:,} updated, {self.unchanged:,} unchanged, "
            f"{self.set_aside:,} set aside. {self.events_added:,} new events."
        )


def _strategy_name(text: str) -> str:
    """So that `Zero_Shot` and `zero-shot` are one strategy. Names of the user's own stay as they are."""
    usual = re.fullmatch(r"(zero|[0-5])_?shot|explainable", spelling(text))
    return text if not usual else f"{usual[1].replace('0', 'zero')}-shot" if usual[1] else usual[0]


class Importing(TypedDict, total=False):
    model: str | None
    strategy: str | None
    country: str | None
    """For rows that name none."""
    sample: str
    """The sample that the events join; by default "imported"."""
    columns: Mapping[str, str] | None
    dates: str | None
    replace: bool
    """Whether other answers that are stored for the same notes, model and strategy may be replaced."""


class Importer:
    """What every kind of import shares: finding each row's event, model and strategy."""

    def __init__(self, transaction: Transaction, options: Importing) -> None:
        for option in options:
            check_choice("option", option, Importing.__annotations__)
        self.transaction, self.run_id, self.aside = transaction, new_run_id(), SetAside(transaction)
        self._model, self._strategy = options.get("model"), options.get("strategy")
        self._country, self._dates = options.get("country"), options.get("dates")
        self._sample = options.get("sample", "imported")
        check_sample_name(self._sample)
        self._countries = Countries(transaction.store.partitions("events", "country"))
        self._known = transaction.scan("events").select(_KNOWN).collect()
        self._is_deleted = is_deleted(known_deletions(transaction))
        self._replace = options.get("replace", False)
        self._events_before = self._known.height
        self._keys: list[pl.Series] = []
        self._subjects: set[tuple[str, str]] = set()
        self._conflicts: dict[str, set[str]] = {"label": set(), "note": set()}
        self._files: list[str] = []
        self._homeless = 0

    def batches(self, inputs: Inputs, layout: Layout) -> Iterator[tuple[str, pl.DataFrame, pl.DataFrame, Counter[str]]]:
        """For each batch: its file, its usable rows, their keys, and the file's count of unreadable cells."""
        for source in open_sources(inputs, layout):
            self._check_columns(source)
            self._files.append(source.name)
            reader = EventReader(source, self.transaction.taxonomy, self._countries, self._country, self._dates)
            repeats = Repeats()
            for raw in source.batches():
                rows = self._with_events(
                    reader, self._with_models(reader.read(raw), raw), repeats, "family" in raw.columns
                )
                usable = raw.filter(rows["_problem"].is_null())
                rows = self.aside.sound_rows(source.name, raw, rows)
                if rows.height:
                    self._subjects |= set(rows.select("model", "strategy").unique().iter_rows())
                    self._keys.append(rows["event_key"])
                    keys = rows.select("model", "strategy", "country", "event_id", "event_key", "text_hash")
                    yield (source.name, usable, keys.with_columns(run_id=pl.lit(self.run_id)), reader.unreadable)
            report_unreadable(source.name, reader.unreadable)

    def finish(self, table: str, command: str) -> ImportSummary:
        transaction = self.transaction
        if not self._subjects:
            raise self.aside.nothing_usable()
        check_not_computed(transaction, table, self._subjects)
        if not self._replace:
            check_replaces_nothing(transaction, table, self._subjects, self._known)
        tally = merge(transaction, table, on_outranked=refuse_contradictions)
        merge(transaction, "events")
        if not is_drawn(transaction.scan("samples", sample=self._sample)):
            earlier = transaction.scan("samples", sample=self._sample).select("event_key").collect()
            members = self._known.filter(pl.col("event_key").is_in(pl.concat(self._keys).implode()))
            transaction.add(
                "samples", members.join(earlier, on="event_key", how="anti").with_columns(sample=pl.lit(self._sample))
            )
        set_aside = self.aside.finish() + tally.outranked
        subjects = pl.DataFrame(sorted(self._subjects), ["model", "strategy"], orient="row").with_columns(
            sample=pl.lit(self._sample)
        )
        recorded = current_runs(transaction.scan("runs")).select(subjects.columns).collect()
        if transaction.changes_anything or subjects.join(recorded, on=subjects.columns, how="anti").height:
            record_run(transaction, self.run_id, command, subjects, files=self._files)
        if self._homeless:
            log.warning(
                f"The new events have no country, and are stored under {UNKNOWN_COUNTRY!r}. To give them one, run "
                f"`remove --country {UNKNOWN_COUNTRY}` and import again with --country."
            )
        labels, notes = (sorted(ids) for ids in self._conflicts.values())
        if labels:
            log.warning(
                f"The file's gold label disagrees with the store's for {len(labels):,} events "
                f"({listing(labels, 3)}). The store's label stands."
            )
        if notes:
            log.warning(
                f"The file's note differs from the store's for {len(notes):,} events ({listing(notes, 3)}). "
                "The store's note stands, and answers to another text are not scored. "
                "To score them anyway, import with --column notes="
            )
        return ImportSummary(
            tally.added,
            tally.updated,
            tally.unchanged,
            set_aside,
            self._known.height - self._events_before,
            len(labels),
            len(notes),
        )

    def _check_columns(self, source: Source) -> None:
        if "model" not in source.columns and not self._model:
            raise InputError(f"{source.name} has no model column. Name the model with --model NAME.")
        if not {"event_id", "notes"} & set(source.columns):
            raise InputError(
                f"{source.name} has neither ids nor notes to find its events by. Use --column event_id=NAME."
            )

    def _with_models(self, rows: pl.DataFrame, raw: pl.DataFrame) -> pl.DataFrame:
        """An option stands for every row, so it may not pool rows that the file tells apart."""
        for name, chosen, default in (("model", self._model, None), ("strategy", self._strategy, "zero-shot")):
            written = read_text(raw[name]) if name in raw.columns else None
            if chosen and written is not None and written.drop_nulls().n_unique() > 1:
                raise InputError(
                    f"--{name} gives one name, but the file has several: "
                    f"{listing(written.drop_nulls().unique().sort())}."
                )
            value = pl.lit(chosen) if chosen else pl.lit(written, pl.String).fill_null(pl.lit(default, pl.String))
            rows = rows.with_columns(value.alias(name))
        rows = rows.with_columns(map_distinct(rows["strategy"], _strategy_name, pl.String))
        if (rows["model"] == ALL).any():
            raise InputError(f"The model name {ALL!r} stands for all models pooled. Choose another.")
        return flag(rows, pl.col("model").is_null(), "it names no model")

    def _with_events(
        self, reader: EventReader, rows: pl.DataFrame, repeats: Repeats, many_to_an_event: bool
    ) -> pl.DataFrame:
        repeat = None
        if rows["event_id"].has_nulls():
            text = stable_hash(pl.concat_str("model", "strategy", pl.col("text_hash").fill_null(0), separator="\x1f"))
            repeat = repeats.number(rows.select(text).to_series()) * (not many_to_an_event)
            rows = self._find_by_note(rows.with_columns(_repeat=repeat))
        if rows["country"].has_nulls():
            rows = self._find_by_id(rows)
        rows = self._compare(reader.identify(rows, repeat))
        rows = flag(rows, ~pl.col("_stored") & self._is_deleted, WAS_DELETED)
        lacking = ~pl.col("_stored") & pl.col("_problem").is_null()
        new = rows.filter(lacking, pl.col("gold").is_not_null() | pl.col("notes").is_not_null())
        # Labels for notes that were stored without any fill a gap, and overwrite nothing.
        filling = rows.filter(
            "_stored", pl.col("_problem").is_null(), pl.col("_gold").is_null(), pl.col("gold").is_not_null()
        )
        self._homeless += (new["country"] == UNKNOWN_COUNTRY).any() and "country" not in reader.source.columns
        if new.height or filling.height:
            self._add_events(
                new.unique("event_key", keep="first", maintain_order=True), filling.unique("event_key", keep="first")
            )
            rows = self._compare(rows)
        rows = flag(
            rows, ~pl.col("_stored"), "the store lacks its event, and the file gives no note or gold label for it"
        )
        sound = rows.filter(pl.col("_problem").is_null())
        self._conflicts["label"].update(sound.filter(pl.col("gold") != pl.col("_gold"))["event_id"])
        self._conflicts["note"].update(sound.filter(pl.col("text_hash") != pl.col("_text_hash"))["event_id"])
        return rows.with_columns(
            text_hash=pl.when(pl.col("_text_hash").is_not_null()).then(pl.coalesce("text_hash", "_text_hash"))
        )

    def _compare(self, rows: pl.DataFrame) -> pl.DataFrame:
        known = self._known.filter(pl.col("event_key").is_in(rows["event_key"].implode()))
        known = known.select("event_key", _gold="gold", _text_hash="text_hash", _stored=pl.lit(True))
        joined = rows.drop(known.columns[1:], strict=False).join(
            known, on="event_key", how="left", maintain_order="left"
        )
        return joined.with_columns(pl.col("_stored").fill_null(False))

    def _add_events(self, new: pl.DataFrame, filling: pl.DataFrame) -> None:
        events = new.select(*EVENT_SCHEMA)
        if filling.height:
            transaction = self.transaction
            paths = transaction.files(
                "events", country=filling["country"].unique().to_list()
            ) + transaction.staged_files("events")
            stored = scan_files(transaction.tables["events"], paths).drop("gold", "event_type")
            filled = stored.join(filling.lazy().select("event_key", "gold", "event_type"), on="event_key")
            events = pl.concat([events, filled.select(*EVENT_SCHEMA).collect()])
        self.transaction.add("events", events, source=len(self.transaction.staged))  # A later row wins.
        self._known = pl.concat([self._known.join(events, on="event_key", how="anti"), events.select(_KNOWN)])

    def _find_by_note(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The second row with a note is the second stored event with it."""
        known = self._known.join(rows.select("text_hash"), on="text_hash", how="semi")
        if not rows["country"].has_nulls():
            known = known.join(rows.select("country"), on="country", how="semi")
        known = known.sort("country", "event_id").select(
            "text_hash", "country", "event_id", _repeat=pl.int_range(pl.len()).over("text_hash")
        )
        found = rows.join(known, on=["text_hash", "_repeat"], how="left", maintain_order="left")
        matched = pl.col("event_id").is_null() & pl.col("event_id_right").is_not_null()
        return found.select(rows.columns).with_columns(
            found.select(
                pl.when(matched).then(f"{name}_right").otherwise(name).alias(name) for name in ("country", "event_id")
            )
        )

    def _find_by_id(self, rows: pl.DataFrame) -> pl.DataFrame:
        wanted = rows.filter(pl.col("country").is_null()).select("event_id")
        homes = self._known.join(wanted, on="event_id", how="semi").select("event_id", _home="country")
        if (shared := homes.filter(pl.col("event_id").is_duplicated())).height:
            countries = listing(shared.filter(event_id=shared[0, 0])["_home"].sort())
            raise InputError(f"The id {shared[0, 0]} names events in {countries}. Choose one with --country.")
        found = rows.join(homes, on="event_id", how="left", maintain_order="left")
        return found.with_columns(pl.coalesce("country", "_home")).drop("_home")
