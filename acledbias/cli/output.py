"""Printing tables and messages."""

import logging
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from acledbias.errors import InputError, first_line
from acledbias.progress import log, printable

if TYPE_CHECKING:
    import polars as pl

FORMATS = ("table", "csv", "json", "parquet", "xlsx")
_MOST_PRINTED = 3000


class Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        text = printable(record.getMessage())
        if "tqdm" in sys.modules:  # So that a progress bar is redrawn below it.
            sys.modules["tqdm"].tqdm.write(text, file=sys.stderr)
        else:
            click.echo(text, err=True)


def say(result: object) -> None:
    click.echo(printable(str(result)))


def write_file(path: str, content: str | bytes) -> None:
    try:
        Path(path).write_bytes(content.encode() if isinstance(content, str) else content)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {first_line(error)}.") from error


def chosen_format(format: str | None, output: str | None) -> str:
    """Checked before the work starts."""
    suffix = Path(output or "").suffix.lower().removeprefix(".")
    if output and not Path(output).absolute().parent.is_dir():
        raise InputError(f"Cannot write {output}: its folder does not exist.")
    if not format and suffix in ("xls", "jsonl", "tsv"):
        raise InputError(f"Cannot write a .{suffix} file. The formats: {', '.join(FORMATS)}.")
    if format in ("parquet", "xlsx") and not output and sys.stdout.isatty():
        raise InputError(f"The format {format} is not for a terminal. Add --output FILE.")
    return format or (suffix if suffix in FORMATS else "table")


def show(rows: "pl.DataFrame", format: str, output: str | None, text: str | None = None) -> None:
    """`text` replaces the plain table."""
    from io import BytesIO

    from acledbias.report.tables import to_csv, to_text, to_xlsx

    content: str | bytes
    if format == "parquet":
        rows.write_parquet(buffer := BytesIO())
        content = buffer.getvalue()
    elif format == "xlsx":
        content = to_xlsx(rows)
    elif format == "table":
        content = (text or to_text(rows if output else rows.head(_MOST_PRINTED))) + "\n"
    else:
        content = to_csv(rows) if format == "csv" else rows.write_json() + "\n"
    if output:
        write_file(output, content)
    else:
        click.echo(content, nl=False, color=True)
        if format == "table" and not text and rows.height > _MOST_PRINTED:
            log.warning(
                f"These are the first {_MOST_PRINTED:,} of {rows.height:,} rows. For all, use --format csv or --output."
            )


def results_text(results: "pl.DataFrame", *, details: bool) -> str:
    """One block for each analysis and model, without the columns that say nothing there."""
    import polars as pl

    from acledbias.report.tables import to_text
    from acledbias.results import KEYS

    minor = pl.col("metric").is_in(["confusion", "stratum_gap", "group_share", "map", "reliability", "flips"])
    minor |= pl.col("method").eq_missing("per event") & (pl.col("x") <= 20).fill_null(False).not_()
    minor |= (
        (pl.col("analysis") == "selective")
        & (pl.col("term") != "target")
        & ((pl.col("term") != "raw") | pl.col("versus").is_not_null())
    )
    rows = results if details else results.filter(~minor.fill_null(False))
    blocks = []
    for (analysis, sample, country, model, strategy), own in rows.head(_MOST_PRINTED).group_by(
        "analysis", *KEYS, maintain_order=True
    ):
        own = own.drop("analysis", *KEYS, "run_id", *["method"] * (not details))
        table = to_text(own.select(column.name for column in own if column.count()))
        blocks.append(printable(f"{analysis}: {model} ({strategy}) on {country}, sample {sample}\n{table}"))
    if hidden := results.height - min(rows.height, _MOST_PRINTED):
        blocks.append(f"{hidden:,} more rows: see --details, or --format csv for all.")
    return "\n\n".join(blocks)
