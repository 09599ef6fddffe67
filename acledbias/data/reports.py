"""Reading new reports, which need nothing but text."""

import os
from collections.abc import Mapping

import polars as pl

from acledbias.data.countries import Countries
from acledbias.data.events import EVENT_COLUMNS, EventReader
from acledbias.data.headers import UNREAD, Layout
from acledbias.data.sources import Inputs, open_sources
from acledbias.errors import InputError
from acledbias.frames import as_lazy
from acledbias.taxonomy import ACLED
from acledbias.text import stable_hash

_COLUMNS = {name: EVENT_COLUMNS[name] for name in ("country", "actor1", "inter1", "actor_group")} | {
    "notes": ("notes", "note", "text", "report", "description")
}


def read_reports(
    reports: Inputs, countries: Countries, country: str | None, columns: Mapping[str, str] | None
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The rows as they were given, and for each its `row`, `row_key`, `notes`, `country` and `actor_group`."""
    originals, parts = [], []
    is_frame = not isinstance(reports, str | os.PathLike | list | tuple)
    given = as_lazy(reports).collect() if is_frame else reports
    for source in open_sources(given, Layout(_COLUMNS, ("notes",), columns or {})):
        reader = EventReader(source, ACLED, countries, country, None)
        for raw in source.batches(keep_empty=is_frame):
            events = reader.identify(reader.read(raw))
            if broken := events.drop_nulls("_problem").select("_row", "_problem").rows():
                raise InputError(f"Row {broken[0][0]} of {source.name} is unusable, since {broken[0][1]}. Mend it.")
            parts.append(events.select("notes", "text_hash", "country", "actor_group"))
            names = {ours: theirs for ours, theirs in zip(source.columns, source.header, strict=True) if theirs}
            repeated = [ours for ours, theirs in names.items() if list(names.values()).count(theirs) > 1]
            originals.append(raw.select(*names).rename(names | {ours: ours.removeprefix(UNREAD) for ours in repeated}))
    if not parts:
        raise InputError("There are no notes to classify.")
    # Not by position, so that a reviewer's answer stays with its note when the file is sorted or grows.
    text = pl.col("text_hash").fill_null(0)
    key = stable_hash(pl.concat_str(text, pl.int_range(pl.len()).over("text_hash"), separator="\x1f"))
    rows = pl.concat(parts).with_columns(row=pl.int_range(1, pl.len() + 1), row_key=key)
    return given if is_frame else pl.concat(originals, how="diagonal_relaxed"), rows  # type: ignore[return-value]
