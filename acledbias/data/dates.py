"""Reading event dates."""

import re
import unicodedata
from collections import Counter
from datetime import date, timedelta
from functools import cached_property

import polars as pl

from acledbias.data.sources import Source
from acledbias.data.values import read_numbers
from acledbias.errors import InputError, check_choice
from acledbias.text import Coded, map_distinct

DATE_ORDERS = ("day-first", "month-first")
# The starts of month names in English, French and Spanish.
_MONTHS = (
    "jan|ene", "feb|fev", "mar", "apr|avr|abr", "may|mai", "jun|juin",
    "jul|juil", "aug|aou|ago", "sep", "oct", "nov", "dec|dic",
)  # fmt: skip
_NUMERIC = r"^(\d{1,2})[/.\- ]+(\d{1,2})[/.\- ]+(\d{4}|\d{2})\b"
_TIME = r"[t ,]+\d{1,2}:\d{2}.*$"
_SPREADSHEET_DAY_ZERO = date(1899, 12, 30)


def _month(word: str) -> int | None:
    return next((number for number, start in enumerate(_MONTHS, 1) if re.match(start, word.lower())), None)


def _day(year: int, month: int, day: int) -> date | None:
    if year < 100:
        year += 1900 if year >= 70 else 2000
    try:
        return date(year, month, day) if 1900 <= year <= 2100 else None
    except (ValueError, OverflowError):
        return None


def parse_date(text: str, *, day_first: bool = True) -> date | None:
    """One date in any spelling that ACLED or a spreadsheet gives.

    >>> {str(parse_date(text)) for text in ("5-Aug-24", "Aug 5th, 2024", "0024-08-05", "45509", "5/8/24")}
    {'2024-08-05'}
    """
    plain = re.sub(_TIME, "", unicodedata.normalize("NFKD", text[:60]).encode("ascii", "ignore").decode().lower())
    if serial := re.fullmatch(r"([2-6]\d{4})([.,]\d*)?", plain):
        return _SPREADSHEET_DAY_ZERO + timedelta(int(serial[1]))
    if packed := re.fullmatch(r"(\d{4})(\d\d)(\d\d)", plain):
        return _day(*map(int, packed.groups()))
    digits = re.findall(r"\d+", plain)
    numbers = list(map(int, digits))
    months = [month for word in re.findall(r"[a-z]{3,}", plain) if (month := _month(word))]
    year_first = bool(digits) and len(digits[0]) == 4
    if months and len(numbers) == 2:
        return _day(numbers[not year_first], months[-1], numbers[year_first])
    if months or len(numbers) != 3:
        return None
    if year_first:
        return _day(*numbers)
    return _day(numbers[2], numbers[day_first], numbers[not day_first])


class DateReader:
    """Reads one source's dates. Whether 1/2/16 is in January is decided once, for the whole column."""

    def __init__(self, source: Source, order: str | None) -> None:
        if order is not None:
            check_choice("date order", order, DATE_ORDERS)
        self._source, self._order = source, order

    def read(self, batch: pl.DataFrame) -> pl.Series:
        text = Coded(batch["event_date"])
        day_first = not text.distinct.str.contains(_NUMERIC).any() or self._day_first
        dates = text.map(lambda value: parse_date(value, day_first=day_first), pl.Date)
        if "year" not in batch.columns or text.distinct.str.contains(r"(19|20)\d\d").all():
            return dates
        # Where the date gives only two digits of its year, the year column settles the century.
        year, day = pl.lit(read_numbers(batch["year"], pl.Int32)), pl.lit(dates)
        moved = day.dt.offset_by(pl.format("{}y", year - day.dt.year()))
        return pl.select(pl.when((year - day.dt.year()).abs() == 100).then(moved).otherwise(day)).to_series()

    @cached_property
    def _day_first(self) -> bool:
        if self._order:
            return self._order == "day-first"
        votes: Counter[str] = Counter()
        example = None
        for batch in self._source.batches():
            text = pl.col("event_date").cast(pl.String)
            notes = pl.col("notes").cast(pl.String) if "notes" in batch.columns else pl.lit(None, pl.String)
            said = notes.str.extract_groups(r"(?i)\b(\d{1,2})(?:st|nd|rd|th)? ([a-z]{3,9})\b")
            parts = batch.select(
                text=text,
                first=text.str.extract(_NUMERIC, 1).cast(pl.Int32, strict=False),
                second=text.str.extract(_NUMERIC, 2).cast(pl.Int32, strict=False),
                day=said.struct[0].cast(pl.Int32, strict=False),
                month=said.struct[1],
            ).filter(pl.col("first") != pl.col("second"))
            first, second, day = parts["first"], parts["second"], parts["day"]
            month = map_distinct(parts["month"], _month, pl.Int32)
            example = example or parts["text"].first()
            votes["day"] += int(((first > 12) & (second <= 12)).sum())
            votes["month"] += int(((second > 12) & (first <= 12)).sum())
            votes["day in notes"] += int(((first == day) & (second == month)).sum())
            votes["month in notes"] += int(((second == day) & (first == month)).sum())
        if example is None:
            return True
        if bool(votes["day"]) != bool(votes["month"]):
            return bool(votes["day"])
        by_notes = sorted((votes["day in notes"], votes["month in notes"]))
        if not votes["day"] and by_notes[1] > 9 * by_notes[0]:
            return votes["day in notes"] == by_notes[1]
        cause = (
            "mixes day-first and month-first dates"
            if votes["day"]
            else f"has dates such as {example!r} that read both ways"
        )
        raise InputError(f"{self._source.name} {cause}. Pass --dates day-first or --dates month-first.")
