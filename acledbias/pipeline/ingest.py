"""Merging exports into `events`."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import date

import polars as pl

from acledbias.columns import DERIVED_COLUMNS
from acledbias.data.countries import Countries
from acledbias.data.events import EXPORT_INTEGERS, UNKNOWN_LABEL, EventReader, export_layout
from acledbias.data.files import PathLike
from acledbias.data.headers import unread_names
from acledbias.data.sources import Inputs, open_sources
from acledbias.errors import InputError, listing
from acledbias.pipeline.deletions import DELETED_IDS, WAS_DELETED, apply_deletions, known_deletions, read_deletions
from acledbias.pipeline.runs import new_run_id, record_run
from acledbias.pipeline.set_aside import SetAside, report_unreadable
from acledbias.progress import log, progress_bar
from acledbias.store import StoreFolder, merge, writing
from acledbias.taxonomy import Taxonomy

# ACLED's own bookkeeping, which says nothing about an event.
_KNOWN_UNREAD = ("data_id", "event_id_no_cnty", "gwno", "iso3")


@dataclass(frozen=True)
class IngestSummary:
    """Each row read is added, updated, unchanged or set aside. `deleted` counts stored events removed."""

    added: int
    updated: int
    unchanged: int
    set_aside: int
    deleted: int
    unlabelled: int
    countries: tuple[str, ...]
    first_date: date | None
    last_date: date | None
    all_dated: bool

    def __str__(self) -> str:
        text = (
            f"{self.added:,} added, {self.updated:,} updated, {self.unchanged:,} unchanged, "
            f"{self.set_aside:,} set aside."
        )
        if self.deleted:
            text += f" {self.deleted:,} stored events deleted."
        return text + (f" {self.unlabelled:,} of the rows have no label." if self.unlabelled else "")


def ingest(
    store: StoreFolder,
    exports: Inputs = (),
    *,
    deleted: Inputs = (),
    columns: Mapping[str, str] | None = None,
    taxonomy: Taxonomy | PathLike | None = None,
    country: str | None = None,
    dates: str | None = None,
) -> IngestSummary:
    """Merge files, folders, globs or frames into `events`. All of them go in, or none.

    `columns` maps our names to the file's, `country` is for rows without one, `dates` is
    "day-first" or "month-first", and `deleted` is ACLED's list of deleted ids.
    """
    layout = export_layout(columns)
    # A list of deleted ids may lie among the exports.
    layout = replace(
        layout, names={**DELETED_IDS.names, **layout.names}, instead="deleted_timestamp", integers=EXPORT_INTEGERS
    )
    with writing(store, as_taxonomy(taxonomy)) as transaction:
        aside, countries = SetAside(transaction), Countries(store.partitions("events", "country"))
        deletions = [known_deletions(transaction)]
        deletions += map(read_deletions, open_sources(deleted, DELETED_IDS))
        names, seen = [], []

        def sound_batches(reader: EventReader) -> Iterator[pl.DataFrame]:
            for raw, events in reader.batches():
                sound = aside.sound_rows(reader.source.name, raw, events)
                seen.append(_overview(sound))
                progress.update(raw.height)
                yield sound

        with progress_bar("Reading", None, " rows") as progress:
            for source in open_sources(exports, layout):
                if "notes" not in source.columns:
                    deletions.append(read_deletions(source))
                    continue
                names.append(source.name)
                reader = EventReader(source, transaction.taxonomy, countries, country, dates)
                transaction.add_batches("events", sound_batches(reader), source=len(names) - 1)
                _report_columns(reader)
        if not names and len(deletions) == 1:
            raise InputError("Name at least one export, or a list of deleted ids.")
        overview = pl.concat([_overview(transaction.tables["events"].schema.to_frame()), *seen])
        labelled = (overview["rows"] - overview["unlabelled"]).sum()
        if (not overview["rows"].sum() and aside.reasons) or (
            not labelled and any(UNKNOWN_LABEL in reason for reason in aside.reasons)
        ):
            raise aside.nothing_usable("Other labels need --taxonomy; other columns, --column.")

        def keep(events: pl.DataFrame, reason: pl.Expr) -> None:
            file = pl.col("_source").replace_strict(dict(enumerate(names)), default=None, return_dtype=pl.String)
            about = events.select("country", "event_id", file=file, reason=reason)
            aside.keep(about, events.drop(*DERIVED_COLUMNS, "_source", "_tie", strict=False))

        gone = apply_deletions(transaction, pl.concat(deletions))
        keep(gone, pl.lit(WAS_DELETED))
        outranked = (
            pl.when("_tie")
            .then(pl.lit("an earlier row of its file has the same id and other values"))
            .otherwise(pl.lit("a newer revision of its event stands"))
        )
        tally = merge(transaction, "events", newest="timestamp", on_outranked=lambda rows: keep(rows, outranked))
        removed = gone["_source"].null_count()
        aside.reasons -= Counter({WAS_DELETED: removed})  # They were no rows of these files.
        set_aside = aside.finish()
        if transaction.changes_anything:
            record_run(transaction, new_run_id(), "ingest", files=names, columns=columns)
    unlabelled, first, last = overview.select(pl.sum("unlabelled"), pl.min("first"), pl.max("last")).row(0)
    covered = tuple(overview["country"].explode(empty_as_null=False).unique().sort())
    return IngestSummary(
        tally.added,
        tally.updated,
        tally.unchanged,
        set_aside,
        removed,
        unlabelled,
        covered,
        first,
        last,
        not overview["undated"].any(),
    )


def as_taxonomy(taxonomy: Taxonomy | PathLike | None) -> Taxonomy | None:
    return taxonomy if taxonomy is None or isinstance(taxonomy, Taxonomy) else Taxonomy.from_toml(taxonomy)


def _overview(events: pl.DataFrame) -> pl.DataFrame:
    day = pl.col("event_date")
    return events.select(
        pl.col("country").unique().implode(),
        rows=pl.len(),
        unlabelled=pl.col("gold").null_count(),
        first=day.min(),
        last=day.max(),
        undated=day.has_nulls(),
    )


def _report_columns(reader: EventReader) -> None:
    source = reader.source
    report_unreadable(source.name, reader.unreadable)
    if unread := [name for name in unread_names(source.columns) if name.lower() not in _KNOWN_UNREAD]:
        log.info(f"These columns of {source.name} are not stored: {listing(unread)}.")
