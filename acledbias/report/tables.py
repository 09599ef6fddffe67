"""Tables as text: for a terminal, a spreadsheet and LaTeX. Users' text stays text in each."""

import re
import unicodedata
from io import BytesIO

import polars as pl
import polars.selectors as cs

from acledbias.data.sheets import write_sheet
from acledbias.progress import printable

_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
}
_LATEX |= {"|": r"\textbar{}", "[": "{[}", "*": "{*}", "→": r"\(\to\)", "\n": " "} | {
    mark: f"\\{mark}" for mark in "&%$#_{}"
}


def _flat(rows: pl.DataFrame) -> pl.DataFrame:
    nested = (name for name, dtype in rows.schema.items() if dtype.is_nested() or dtype in (pl.Duration, pl.Binary))
    return rows.with_columns(
        pl.Series(name, [value if value is None else str(value) for value in rows[name].to_list()], pl.String)
        for name in nested
    )


def to_csv(rows: pl.DataFrame) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    formula = r"^\s*[=+@\t\r-]"
    text = (cs.string() | cs.categorical() | cs.enum()).as_expr().cast(pl.String)
    risky = text.str.contains(formula) & text.cast(pl.Float64, strict=False).is_null()
    safe = _flat(rows).with_columns(pl.when(risky).then(text.str.replace("^", "'")).otherwise(text))
    return safe.rename(lambda name: f"'{name}" if re.match(formula, name) else name).write_csv()


def to_xlsx(rows: pl.DataFrame) -> bytes:
    import xlsxwriter

    with xlsxwriter.Workbook(buffer := BytesIO()) as book:
        write_sheet(book, "Rows", _flat(rows))
    return buffer.getvalue()


def to_latex(rows: pl.DataFrame) -> str:
    def line(cells: tuple[object, ...] | list[str]) -> str:
        return " & ".join("".join(_LATEX.get(mark, mark) for mark in printable(_cell(cell))) for cell in cells) + r" \\"

    head = [rf"\begin{{tabular}}{{{'l' * rows.width}}}", r"\hline", line(rows.columns), r"\hline"]
    return "\n".join([*head, *map(line, rows.iter_rows()), r"\hline", r"\end{tabular}", ""])


def _cell(value: object) -> str:
    if not isinstance(value, float):
        return "" if value is None else str(value)
    if value.is_integer() or abs(value) >= 1000:
        return f"{value:.0f}"
    return f"{value:.1e}" if abs(value) < 0.0005 else f"{value:.4f}"


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(
        0 if unicodedata.combining(mark) else 2 if unicodedata.east_asian_width(mark) in "WF" else 1 for mark in text
    )


def to_text(rows: pl.DataFrame) -> str:
    columns = []
    for column in _flat(rows):
        cells = [printable(" ".join(cell.split())) for cell in (column.name, *map(_cell, column))]
        widths = list(map(_width, cells))
        gaps = [" " * (widest - width) for widest in [max(widths)] for width in widths]
        pairs = zip(gaps, cells, strict=True) if column.dtype.is_numeric() else zip(cells, gaps, strict=True)
        columns.append(list(map("".join, pairs)))
    return "\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True))
