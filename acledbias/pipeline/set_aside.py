"""Keeping the rows that a file had and the store does not."""

from collections import Counter

import polars as pl

from acledbias.errors import InputError
from acledbias.progress import log
from acledbias.store import Transaction, merge
from acledbias.text import stable_hash


class SetAside:
    def __init__(self, transaction: Transaction) -> None:
        self._transaction = transaction
        self.reasons: Counter[str] = Counter()
        self._first = ""

    def keep(self, about: pl.DataFrame, content: pl.DataFrame) -> None:
        """`about` has each row's `file`, `reason`, and what is known of its `row`, `country` and `event_id`."""
        if about.is_empty():
            return
        rows = about.with_columns(content.select(content=pl.struct(pl.all()).struct.json_encode()))
        self._transaction.add("set_aside", rows.with_columns(row_key=stable_hash(pl.col("reason") + pl.col("content"))))
        self.reasons.update(dict(about["reason"].value_counts().iter_rows()))
        first = about.row(0, named=True)
        self._first = self._first or f"Row {first.get('row')} of {first['file']}: {first['reason']}."

    def sound_rows(self, file: str, raw: pl.DataFrame, rows: pl.DataFrame) -> pl.DataFrame:
        """Keep the rows that have a `_problem`, as they were in the file, and return the others."""
        bad = rows["_problem"].is_not_null()
        if not bad.any():
            return rows
        about = rows.filter(bad).select("country", "event_id", file=pl.lit(file), row="_row", reason="_problem")
        self.keep(about, raw.filter(bad).drop("_row", "_problem").cast(pl.String))
        return rows.filter(~bad)

    def nothing_usable(self, mend: str = "") -> InputError:
        return InputError(
            f"No row could be used, so nothing was stored. {self._first or 'There are none.'} {mend}".strip()
        )

    def finish(self) -> int:
        merge(self._transaction, "set_aside")
        for reason, count in self.reasons.most_common(5):
            log.warning(f"{count:,} set aside, since {reason}.")
        if self.reasons:
            log.warning('To see them: acledbias query -c "FROM set_aside"')
        return self.reasons.total()


def report_unreadable(file: str, unreadable: Counter[str]) -> None:
    for column, count in (+unreadable).items():
        log.warning(f"In {file}, {count:,} of the values of {column} could not be read and were left empty.")
