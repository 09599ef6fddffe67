"""Any file or frame as batches of rows under our column names."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import polars as pl
import polars.selectors as cs

from acledbias.data import files
from acledbias.data.delimited import BATCH_ROWS, Delimited
from acledbias.data.headers import TITLE_ROWS, UNREAD, Layout
from acledbias.errors import InputError, first_line
from acledbias.frames import Frame, as_lazy

Inputs = files.PathLike | Frame | Iterable[files.PathLike | Frame]
_BLANKS = ["", "nan", "NaN", "NAN", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "None", "<NA>", "NaT"]
_READ_ERRORS = (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError)


@dataclass(frozen=True)
class Source:
    name: str
    header: Sequence[str | None]
    columns: list[str]
    raw_batches: Callable[[], Iterable[pl.DataFrame]]
    first_row: int = 1

    def batches(self, *, keep_empty: bool = False) -> Iterator[pl.DataFrame]:
        """Rows that are not empty, trimmed, with blanks as null, their `_row` and any `_problem`."""
        row = self.first_row
        try:
            for raw in self.raw_batches():
                batch = _tidy(raw).with_row_index("_row", row)
                if "_problem" not in batch.columns:
                    batch = batch.with_columns(_problem=pl.lit(None, pl.String))
                if row == self.first_row and not keep_empty and _has_hxl_tags(batch):
                    batch = batch[1:]
                row += raw.height
                if not keep_empty and all(column.has_nulls() for column in batch.drop("_row")):
                    batch = batch.filter(pl.any_horizontal(pl.exclude("_row").is_not_null()))
                if batch.height:
                    yield batch
        except _READ_ERRORS as error:
            raise InputError(f"Cannot read {self.name}: {first_line(error)}.") from error


def open_sources(inputs: Inputs, layout: Layout) -> Iterator[Source]:
    """A source can be read until the next one is asked for."""
    for given in inputs if isinstance(inputs, list | tuple) else [inputs]:
        if not isinstance(given, str | os.PathLike):
            yield _from_frame("the frame", as_lazy(given), layout)
            continue
        for path in files.find_files([given]):
            with files.unpacked(path) as tables:
                for name, table in tables:
                    yield from _open(name, table, layout)


def _open(name: str, path: Path, layout: Layout) -> list[Source]:
    kind = files.kind(path)
    if kind == "parquet":
        return [_from_frame(name, pl.scan_parquet(path, glob=False, hive_partitioning=False), layout)]
    if kind != "text":
        return _from_workbook(name, path, layout)
    with path.open(encoding="utf-8-sig", errors="replace") as text:
        start = "".join(text.read(4096).split())
    if start.startswith(("{", "[{", "[]")):
        return [_from_json(name, path, layout)]
    table = Delimited.open(name, path, layout)
    return [Source(name, table.header, table.columns, partial(table.batches, layout.integers), table.header_line + 2)]


def _from_frame(name: str, frame: pl.LazyFrame, layout: Layout, first_row: int = 1) -> Source:
    try:
        schema = frame.collect_schema()
    except _READ_ERRORS as error:
        raise InputError(f"Cannot read {name}: {first_line(error)}.") from error

    def plain(at: int, dtype: pl.DataType) -> pl.Expr:
        column = pl.nth(at)
        if dtype.is_nested():
            return pl.struct(v=column).struct.json_encode().str.strip_prefix('{"v":').str.strip_suffix("}")
        if dtype.is_float():
            return column.fill_nan(None)
        return column if dtype.is_integer() else column.cast(pl.String, strict=False)

    columns = layout.rename(name, schema.names())
    rows = frame.select(plain(at, dtype).alias(columns[at]) for at, dtype in enumerate(schema.dtypes()))
    return Source(name, schema.names(), columns, lambda: rows.collect_batches(chunk_size=BATCH_ROWS), first_row)


def _from_workbook(name: str, path: Path, layout: Layout) -> list[Source]:
    """Every sheet that has the columns. Others, such as a licence, are passed over."""
    import fastexcel

    try:
        workbook = fastexcel.read_excel(path.read_bytes())
        sheets = {
            sheet: workbook.load_sheet(sheet, header_row=None, skip_rows=0, dtypes="string").to_polars()
            for sheet in workbook.sheet_names
        }
    except (fastexcel.FastExcelError, OSError) as error:
        raise InputError(f"Cannot read the workbook {name}: {first_line(error)}.") from error
    found = []
    for sheet, cells in sheets.items():
        if top := cells.head(TITLE_ROWS).rows():
            at = layout.header_row(top)
            found.append((layout.fit(top[at]), f"{name} [{sheet}]", top[at], at, cells[at + 1 :]))
    if not found:
        raise InputError(f"{name} is empty.")
    # A codebook sheet names our columns too, but only one to a row.
    best = max(fit for fit, *_ in found)
    sources = []
    for fit, title, header, at, cells in found:
        if fit[0] == best[0] and 2 * fit[1] >= best[1]:
            columns = layout.rename(title, header)
            named = cells.rename(dict(zip(cells.columns, columns, strict=True)))
            sources.append(Source(title, header, columns, partial(named.iter_slices, BATCH_ROWS), at + 2))
    return sources


def _from_json(name: str, path: Path, layout: Layout) -> Source:
    def text(value: object) -> str | None:
        return value if value is None or isinstance(value, str) else json.dumps(value)

    records, parts = _json_records(name, path), []
    try:
        while chunk := list(islice(records, BATCH_ROWS // 4)):
            keys = dict.fromkeys(key for record in chunk for key in record)
            cells = {key: [text(record.get(key)) for record in chunk] for key in keys}
            parts.append(pl.DataFrame(cells, schema=dict.fromkeys(keys, pl.String)))
    except UnicodeError as error:
        raise files.not_text(name) from error
    if not parts:
        raise InputError(f"{name} holds no rows.")
    return _from_frame(name, pl.concat(parts, how="diagonal").lazy(), layout)


def _json_records(name: str, path: Path) -> Iterator[dict[str, Any]]:
    """Objects from JSON Lines, a list, or the API's envelope."""
    files.check_size(name, path.stat().st_size, files.LARGEST_IN_MEMORY)
    text, decoder, at = path.read_text(encoding="utf-8-sig"), json.JSONDecoder(strict=False), 0
    while (at := json.decoder.WHITESPACE.match(text, at).end()) < len(text):  # type: ignore[attr-defined]
        try:
            value, at = decoder.raw_decode(text, at)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{name} is not valid JSON: {error}.") from error
        if isinstance(value, dict) and isinstance(value.get("data"), list):
            value = value["data"]
        for record in value if isinstance(value, list) else [value]:
            if not isinstance(record, dict):
                raise InputError(f"{name} must hold one JSON object a row, but has {str(record)[:40]!r}.")
            yield record


def _tidy(batch: pl.DataFrame) -> pl.DataFrame:
    # Trimming copies a column, so only those that show a need are trimmed. Ids, notes, actors, labels
    # and numbers are read without their spaces in any case.
    text = cs.string()
    ends_in_space = text.cast(pl.Binary).bin.get(-1, null_on_oob=True) == ord(" ")  # Thrice as fast as `ends_with`.
    has_blanks = text.filter(text.str.len_bytes() <= max(map(len, _BLANKS))).is_in(_BLANKS).any()
    untidy = batch.select(ends_in_space.any() | has_blanks | text.head(1000).str.starts_with(" ").any())
    names = [column.name for column in untidy if column[0]]
    trimmed = pl.col(names).str.strip_chars()
    return batch.with_columns(pl.when(~trimmed.is_in(_BLANKS)).then(trimmed)) if names else batch


def _has_hxl_tags(batch: pl.DataFrame) -> bool:
    first = batch.head(1).drop("_row", cs.starts_with(UNREAD)).rows()
    cells = [str(cell) for row in first for cell in row if cell is not None]
    return len(cells) > 1 and all(cell.startswith("#") for cell in cells)
