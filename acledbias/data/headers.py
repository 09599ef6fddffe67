"""Matching a file's column names to ours."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import polars as pl

from acledbias.errors import InputError, listing
from acledbias.taxonomy import spelling

UNREAD = "?"
"""Starts the name of a column that we do not read, but keep for rows that are set aside."""
MOST_COLUMNS = 2000
TITLE_ROWS = 50


def _squeezed(name: str) -> str:
    return spelling(name).replace("_", "")


@dataclass(frozen=True)
class Layout:
    """The columns of one kind of file: ours, each with the names that it goes by, best first."""

    names: Mapping[str, Sequence[str]]
    required: tuple[str, ...]
    chosen: Mapping[str, str] = field(default_factory=dict)
    """The user's own choices. An empty name leaves a column unread."""
    instead: str | None = None
    """A column that marks another kind of file, which needs none of the required ones."""
    integers: Mapping[str, pl.DataType] = field(default_factory=dict)
    """Columns that may come as numbers, which is faster than as text."""

    def __post_init__(self) -> None:
        if unknown := [ours for ours in self.chosen if ours not in self.names]:
            raise InputError(
                f"In --column OURS=THEIRS, our name comes first, and {unknown[0]!r} is none of: "
                f"{listing(self.names, 60)}."
            )

    @cached_property
    def _candidates(self) -> dict[str, list[str]]:
        taken = set(map(_squeezed, self.chosen.values()))
        usual = {
            ours: [name for name in map(_squeezed, names) if name not in taken] for ours, names in self.names.items()
        }
        return usual | {ours: [_squeezed(theirs)] if theirs else [] for ours, theirs in self.chosen.items()}

    def positions(self, header: Sequence[str | None]) -> dict[str, int]:
        place = {_squeezed(name[:200]): at for at, name in enumerate(header[:MOST_COLUMNS]) if name}
        found = {ours: [place[name] for name in names if name in place] for ours, names in self._candidates.items()}
        return {ours: places[0] for ours, places in found.items() if places}

    def fit(self, header: Sequence[str | None]) -> tuple[bool, int]:
        """Higher for a likelier header."""
        found = self.positions(header)
        return self.instead in found or all(name in found for name in self.required), len(found)

    def header_row(self, rows: Sequence[Sequence[str | None]]) -> int:
        return max(
            range(len(rows)),
            key=lambda at: (self.fit(rows[at]), not self.fit(rows[at])[1] and sum(map(bool, rows[at]))),
        )

    def rename(self, file: str, header: Sequence[str | None]) -> list[str]:
        """A distinct name for each column: ours, or theirs marked as unread."""
        if len(header) > MOST_COLUMNS:
            raise InputError(f"{file} has over {MOST_COLUMNS:,} columns, which is the limit.")
        found, squeezed = self.positions(header), [_squeezed(name or "") for name in header]
        for ours in (*self.required, *(ours for ours, theirs in self.chosen.items() if theirs)):
            if ours not in found and self.instead not in found:
                raise self._missing(file, ours, header, squeezed)
        if len(set(found.values())) < len(found):
            raise InputError(f"Two --column options name the same column of {file}.")
        for at in found.values():
            if squeezed.count(squeezed[at]) > 1:
                raise InputError(f"{file} has two columns named {header[at]!r}. Remove or rename one.")
        ours_at = {at: ours for ours, at in found.items()}
        return [ours_at.get(at, f"{UNREAD}{at + 1} {(name or '').strip()}".strip()) for at, name in enumerate(header)]

    def _missing(self, file: str, ours: str, header: Iterable[str | None], squeezed: list[str]) -> InputError:
        if ours == "notes" and ({"events", "eventcount"} & set(squeezed) or {"fatalities", "week"} <= set(squeezed)):
            return InputError(
                f"{file} is an aggregated file: it has weekly or monthly counts, and no notes for a model to "
                "read. ACLED's free tier gives only these. Export the events themselves."
            )
        have = listing((name.strip()[:40] for name in header if name), 40)
        if theirs := self.chosen.get(ours):
            return InputError(f"{file} has no column {theirs!r}. Its columns: {have}.")
        return InputError(f"{file} has no column for {ours}. Name one with --column {ours}=NAME. Its columns: {have}.")


def unread_names(columns: Iterable[str]) -> list[str]:
    names = (column.partition(" ")[2] for column in columns if column.startswith(UNREAD))
    return [name for name in names if name]
