"""Reading numbers and text as people and spreadsheets write them. What cannot be read becomes null."""

from typing import Any

import polars as pl

_GROUPED = r"^-?\d{1,3}([,.' ]\d{3})+$"
_ROUNDED = r"^\d([.,]\d{1,8})?[eE]\+?\d+$"


def read_numbers(column: pl.Series, dtype: Any) -> pl.Series:
    if column.dtype == pl.String:
        numbers = column.cast(dtype, strict=False)
        if numbers.null_count() == column.null_count() and not dtype.is_float():
            return numbers
        if numbers.null_count() > column.null_count():
            text = pl.first().str.normalize("NFKC").str.strip_chars().str.replace("\N{MINUS SIGN}", "-")
            if not dtype.is_float():
                # 1,000 and 1.000 could each be one or a thousand.
                text = text.str.replace(r"^-?\d{1,3}[.,]000$", "")
                text = pl.when(text.str.contains(_GROUPED)).then(text.str.replace_all(r"[,.' ]", "")).otherwise(text)
            numbers = column.to_frame().select(text.str.replace(",", ".").cast(pl.Float64, strict=False)).to_series()
        column = numbers
    if column.dtype.is_float():
        sound = column.is_finite() if dtype.is_float() else column == column.floor()
        column = column.set(~sound.fill_null(True), None)
    return column.cast(dtype, strict=False)


def without_rounded(timestamps: pl.Series) -> pl.Series:
    """A spreadsheet saves 1759790065 as 1.76E+09, which would outrank revisions of the days after."""
    if timestamps.dtype != pl.String:
        return timestamps
    return timestamps.set(timestamps.str.contains(_ROUNDED).fill_null(False), None)


def read_timestamps(column: pl.Series) -> pl.Series:
    """Unix seconds, from seconds, milliseconds or ISO text."""
    column = without_rounded(column)
    seconds = read_numbers(column, pl.Int64)
    if seconds.null_count() > column.null_count() and column.dtype == pl.String:
        iso = column.str.replace("T", " ").str.head(19).str.pad_end(11, " ").str.replace(r" $", " 00:00:00")
        seconds = seconds.fill_null(iso.str.to_datetime("%Y-%m-%d %H:%M:%S", strict=False).dt.epoch("s"))
    return seconds.zip_with((seconds < 10**11).fill_null(True), seconds // 1000)


def read_text(column: pl.Series) -> pl.Series:
    """One form for the same text, so that saving a file on another system revises no note."""
    if column.dtype.is_float():
        return column.cast(pl.String).str.strip_suffix(".0")
    column = column.cast(pl.String)
    # Each of these tests is ten times faster than one pattern for them all.
    text = pl.first()
    plain = (text.str.len_bytes() == text.str.len_chars()) & (
        text.str.strip_chars().str.len_bytes() == text.str.len_bytes()
    )
    odd = column.to_frame().select(~plain | text.str.contains_any(["\r", "\x00"])).to_series().arg_true()
    if odd.is_empty():
        return column
    mended = (
        column.gather(odd).str.replace_all(r"\r+\n?", "\n").str.replace_many(["\x00", "\N{NO-BREAK SPACE}"], ["", " "])
    )
    return column.clone().scatter(odd, mended.str.strip_chars().str.normalize("NFC").replace("", None))


def read_names(column: pl.Series) -> pl.Series:
    """As `read_text`, but faster where values recur and are in that form already."""
    distinct = column.unique()
    return column if read_text(distinct).equals(distinct, check_dtypes=True) else read_text(column)
