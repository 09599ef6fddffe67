"""Writing frames into a workbook's sheets, where text stays text."""

from typing import Any

import polars as pl

from acledbias.errors import InputError

MOST_ROWS, LONGEST_CELL = 1_048_575, 32_767
_LARGEST_EXACT = 10**15


def write_sheet(book: Any, name: str, rows: pl.DataFrame) -> Any:
    """Add a sheet to an xlsxwriter workbook. Its `write`, which Polars uses, would run `{=…}` as a formula."""
    if rows.height > MOST_ROWS:
        raise InputError(f"A workbook holds {MOST_ROWS:,} rows, and there are {rows.height:,}.")
    sheet, bold = book.add_worksheet(name), book.add_format({"bold": True})
    sheet.freeze_panes(1, 0)
    for at, column in enumerate(map(_as_cells, rows)):
        sheet.write_string(0, at, column.name, bold)
        write = {pl.String(): sheet.write_string, pl.Boolean(): sheet.write_boolean}.get(
            column.dtype, sheet.write_number
        )
        for row, value in enumerate(column, 1):
            if value is not None:
                write(row, at, value)
    return sheet


def _as_cells(column: pl.Series) -> pl.Series:
    """What a spreadsheet's numbers would round or refuse goes in as text."""
    if column.dtype == pl.Boolean:
        return column
    if column.dtype.is_numeric():
        numbers = column.cast(pl.Float64)
        if (numbers.is_finite() if column.dtype.is_float() else numbers.abs() < _LARGEST_EXACT).all():
            return numbers
    text = column.cast(pl.String)
    if (text.str.len_chars() > LONGEST_CELL).any():
        raise InputError(f"A workbook's cell holds {LONGEST_CELL:,} characters, and {column.name} has more. Use CSV.")
    return text
