"""Reading CSV and its kin. Polars reads a regular file; from the first irregular row on, `csv` does."""

import csv
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import polars as pl

from acledbias.data.files import not_text
from acledbias.data.headers import TITLE_ROWS, UNREAD, Layout
from acledbias.errors import InputError

BATCH_ROWS = 125_000
LONGEST_LINE = 1_000_000
_SEPARATORS = ",;\t|"


@dataclass(frozen=True)
class Delimited:
    name: str
    path: Path
    separator: str
    header_line: int
    header: list[str]
    columns: list[str]

    @classmethod
    def open(cls, name: str, path: Path, layout: Layout) -> "Delimited":
        top = list(islice(_lines(name, path), TITLE_ROWS))
        if not "".join(top).strip():
            raise InputError(f"{name} is empty.")
        rows = [_cells(line, separator) for line in top for separator in _SEPARATORS]
        best = layout.header_row(rows)
        line, separator = divmod(best, len(_SEPARATORS))
        return cls(name, path, _SEPARATORS[separator], line, rows[best], layout.rename(name, rows[best]))

    def batches(self, integers: Mapping[str, pl.DataType]) -> Iterator[pl.DataFrame]:
        """Every row as text, but for `integers` while they are plainly written.

        A row that cannot be split into the header's columns has a `_problem`.
        """
        needed = max(at for at, name in enumerate(self.columns) if not name.startswith(UNREAD)) + 1
        done = 0
        for types in (integers, {}) if integers else ({},):
            with suppress(pl.exceptions.PolarsError):
                for batch in _after(done, self._regular_batches(types)):
                    _check_whole(batch, self.columns[needed - 1 :])
                    done += batch.height
                    yield batch
                return
        rows = islice(
            _records(islice(_lines(self.name, self.path), self.header_line + 1, None), self.separator), done, None
        )
        while chunk := [self._fitted(row, needed) for row in islice(rows, BATCH_ROWS // 4)]:
            names = [*self.columns, f"{UNREAD}line", "_problem"]
            yield pl.DataFrame(chunk, schema=dict.fromkeys(names, pl.String), orient="row")

    def _regular_batches(self, types: Mapping[str, pl.DataType]) -> Iterator[pl.DataFrame]:
        top = list(islice(_lines(self.name, self.path), self.header_line + 2))
        if any(line.endswith("\r") or f'{self.separator} "' in line for line in top):
            raise pl.exceptions.ComputeError("Polars would misread these line ends or quotes.")
        rows = pl.scan_csv(
            self.path,
            separator=self.separator,
            has_header=False,
            skip_lines=self.header_line + 1,
            schema={name: types.get(name, pl.String) for name in self.columns},
            truncate_ragged_lines=False,
            glob=False,
        )
        return rows.collect_batches(chunk_size=BATCH_ROWS)

    def _fitted(self, row: list[str] | str, needed: int) -> list[str | None]:
        width = len(self.columns)
        blank: list[str | None] = [None] * width
        if isinstance(row, str):
            return [*blank, row, "its quotation marks do not pair up"]
        if "".join(row[width:]).strip() or (len(row) < needed and "".join(row).strip()):
            return [*blank, self.separator.join(row), f"it has {len(row)} cells, and the header {width}"]
        return [*row[:width], *blank[len(row) :], None, None]


def _after(skipped: int, batches: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    for batch in batches:
        if skipped < batch.height:
            yield batch.slice(max(skipped, 0))
        skipped -= batch.height


def _check_whole(batch: pl.DataFrame, last_columns: list[str]) -> None:
    """Polars pads a row that is cut short, so such a row looks like one that ends in blanks."""
    unsure = batch.filter(pl.all_horizontal(pl.col(last_columns).is_null()))
    if any(column.null_count() < unsure.height for column in unsure):
        raise pl.exceptions.ComputeError("A row may be cut short.")


def _lines(name: str, path: Path) -> Iterator[str]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        try:
            while line := file.readline(LONGEST_LINE + 1):
                if len(line) > LONGEST_LINE:
                    raise InputError(f"{name} has a line of over {LONGEST_LINE:,} characters, which is the limit.")
                yield line
        except UnicodeError as error:
            raise not_text(name) from error


def _cells(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return []


def _records(lines: Iterator[str], separator: str) -> Iterator[list[str] | str]:
    """Each record's cells, or a line as it is where its quotes would swallow the lines after it."""
    taken: list[str] = []
    again: deque[str] = deque()

    def feed() -> Iterable[str]:
        while line := again.popleft() if again else next(lines, ""):
            taken.append(line)
            yield line

    while True:
        try:
            for record in csv.reader(feed(), delimiter=separator, skipinitialspace=True, strict=True):
                taken.clear()
                yield record
        except csv.Error:
            yield taken[0].rstrip()
            again.extendleft(reversed(taken[1:]))
            taken.clear()
        else:
            return
