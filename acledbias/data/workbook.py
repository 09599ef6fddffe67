"""The workbook that a reviewer fills in."""

from pathlib import Path

import polars as pl

from acledbias.data.files import PathLike
from acledbias.data.headers import Layout
from acledbias.data.sheets import LONGEST_CELL, MOST_ROWS, write_sheet
from acledbias.data.sources import Inputs, open_sources
from acledbias.errors import InputError, first_line, listing
from acledbias.taxonomy import Taxonomy
from acledbias.text import map_distinct

_WIDTHS = {"label": 30, "notes": 90, "predicted": 28, "confidence": 11, "country": 16, "row": 7, "key": 36}
_ANSWERS = Layout({"label": ("label",), "key": ("key",)}, ("label", "key"))
# How the row was chosen, the row's key and its batch. A letter first, so that no spreadsheet takes it for a number.
_KEY = r"^(?<chosen>doubtful|random):(?<row_key>\d{1,20}):(?<sample>(?s:.+))$"


def write_workbook(output: PathLike, rows: pl.DataFrame, taxonomy: Taxonomy, *, overwrite: bool) -> None:
    import xlsxwriter

    if Path(output).exists() and not overwrite:
        raise InputError(f"{output} exists, and may hold answers. Choose another name, or pass --overwrite.")
    if rows.height > MOST_ROWS:
        raise InputError(f"A workbook holds {MOST_ROWS:,} rows, and there are {rows.height:,}. Pass --limit.")
    notes, names = pl.col("notes"), {label.code: label.name for label in taxonomy.labels}
    cells = rows.select(
        label=pl.lit(None, pl.String),
        notes=pl.when(notes.str.len_chars() > LONGEST_CELL)
        .then(notes.str.head(LONGEST_CELL - 40) + " [cut to fit the cell]")
        .otherwise(notes),
        predicted=pl.col("predicted").replace(names),
        confidence=pl.col("confidence").round(3),
        country="country",
        row="row",
        key=pl.format("{}:{}:{}", "chosen", "row_key", "sample"),
    )
    try:
        with xlsxwriter.Workbook(output) as book:
            sheet, choices = write_sheet(book, "Review", cells), book.add_worksheet("Labels")
            sheet.freeze_panes(1, 1)
            wrapped = book.add_format({"text_wrap": True, "valign": "top"})
            for column, name in enumerate(cells.columns):
                sheet.set_column(column, column, _WIDTHS[name], wrapped)
            for row, label in enumerate(taxonomy.labels):
                choices.write_string(row, 0, label.name)
                choices.write_string(row, 1, label.description)
            choices.autofit()
            sheet.data_validation(
                1, 0, max(rows.height, 1), 0, {"validate": "list", "source": f"=Labels!$A$1:$A${len(names)}"}
            )
    except xlsxwriter.exceptions.FileCreateError as error:
        raise InputError(f"Cannot write {output}: {first_line(error)}.") from error


def read_answers(workbooks: Inputs, taxonomy: Taxonomy) -> pl.DataFrame:
    """Each row's `sample`, `row_key`, `chosen` and `label`, which is null where there is no answer."""
    parts = []
    for source in open_sources(workbooks, _ANSWERS):
        for raw in source.batches():
            key = pl.col("key").cast(pl.String).str.extract_groups(_KEY).struct.unnest()
            rows = raw.select("_row", key, written="label", label=map_distinct(raw["label"], taxonomy.code, pl.String))
            rows = rows.with_columns(pl.col("row_key").cast(pl.UInt64, strict=False), origin=pl.lit(source.name))
            if (bad := rows.filter(pl.col("label").is_null(), pl.col("written").is_not_null())).height:
                raise InputError(
                    f"Row {bad['_row'][0]} of {source.name} has the label {bad['written'][0]!r}. "
                    f"Choices: {listing(label.name for label in taxonomy.labels)}."
                )
            if (bad := rows.filter(pl.col("row_key").is_null())).height:
                raise InputError(
                    f"Row {bad['_row'][0]} of {source.name} has lost its key. Leave that column as it was exported."
                )
            parts.append(rows.drop("written"))
    if not parts:
        raise InputError("The workbook has no rows.")
    return pl.concat(parts)
