"""Commands that fill and tend the store."""

from typing import Any

import click
from click import argument, option

from acledbias.cli import options
from acledbias.cli.options import given, open_store
from acledbias.cli.output import say, show
from acledbias.errors import InputError
from acledbias.progress import log

_country = option("--country", metavar="NAME", help="For rows that name none.")


@click.command()
@argument("exports", nargs=-1, metavar="FILE...")
@option("--deleted", multiple=True, metavar="FILE", help="ACLED's list of deleted ids.")
@_country
@options.reading
def ingest(**chosen: Any) -> None:
    """Merge exports into the events table.

    Takes files, folders and globs: CSV, Excel, JSON or Parquet, also zipped or gzipped.

    \b
      acledbias ingest exports/
      acledbias ingest corpus.csv --column notes=text --column gold=class --taxonomy cameo.toml
    """
    say(open_store().ingest(**given(chosen)))


@click.group("import")
def import_() -> None:
    """Take in model outputs that were made elsewhere."""


_imported = options.together(
    argument("files", nargs=-1, required=True, metavar="FILE..."),
    option("--model", metavar="NAME", help="If the file has no model column."),
    option("--strategy", metavar="NAME", help="Default: the file's column, else zero-shot."),
    _country,
    option("--sample", metavar="NAME", help="The sample that its events join. Default: imported."),
    option("--replace", is_flag=True, help="Replace other answers that are stored under the same names."),
)


@import_.command()
@_imported
@options.reading
@option("--confidence", type=click.Choice(["token", "written", "unknown"]), help="What the confidences are.")
def predictions(**chosen: Any) -> None:
    """Import predictions, and the events that the store lacks.

    \b
      acledbias import predictions answers.csv --country Cameroon --strategy 3-shot
    """
    say(open_store().import_predictions(**given(chosen)))


@import_.command()
@_imported
@options.column
def trials(**chosen: Any) -> None:
    """Import edits with the labels before and after."""
    say(open_store().import_trials(**given(chosen)))


@import_.command()
@_imported
@options.column
def rationales(**chosen: Any) -> None:
    """Import the rationales before and after each flip."""
    say(open_store().import_rationales(**given(chosen)))


@click.command()
@argument("name")
@options.countries
@option("--from", "start", metavar="YYYY-MM-DD")
@option("--to", "end", metavar="YYYY-MM-DD")
@options.design
@option("--replace", is_flag=True, help="Redraw a sample of this name.")
@options.table_output
def sample(format: str, output: str | None, **chosen: Any) -> None:
    """Draw a named sample: half state, half non-state.

    \b
      acledbias sample mali --country Mali --size 1000 --from 2023-01-01
    """
    members = open_store().sample(**given(chosen))
    log.info(f"The sample has {members.height:,} events.")
    strata = members.group_by("country", "stratum", "inclusion_probability").len("events")
    show(
        strata.select("country", "stratum", "events", "inclusion_probability").sort("country", "stratum"),
        format,
        output,
    )


@click.command()
@options.table_output
def status(format: str, output: str | None) -> None:
    """Show what the store holds."""
    store = open_store()
    rows = store.status()
    log.info(
        f"Store: {store.path}"
        + (". It is empty; start with `ingest`." if rows.is_empty() else f", taxonomy {store.taxonomy.name}.")
    )
    show(rows, format, output)


@click.command()
@option("--model", metavar="NAME", help="Its outputs and results.")
@option("--strategy", metavar="NAME", help="Only this strategy of the model.")
@option("--sample", metavar="NAME", help="A sample or a classified batch. Its events stay.")
@option("--country", metavar="NAME", help="Its events.")
@option("--deletions", is_flag=True, help="The list of deleted ids, so that their events can be ingested again.")
def remove(**chosen: Any) -> None:
    """Delete one model's outputs, a sample, a country's events, or the list of deleted ids."""
    say(f"{open_store().remove(**chosen):,} rows removed.")


@click.command()
def compact() -> None:
    """Join the store's small files."""
    say("{:,} files before, {:,} now.".format(*open_store().compact()))


@click.command()
@argument("path", metavar="FILE.csv", type=click.Path())
@option("--rows", type=click.IntRange(1), default=10_000)
@option("--countries", type=click.IntRange(1, 1000), default=1)
@options.seed
def synthetic(path: str, **chosen: Any) -> None:
    """Write synthetic events in ACLED's export format."""
    from pathlib import Path

    from acledbias.data.synthetic import write_synthetic

    if Path(path).exists():
        raise InputError(f"{path} exists. Choose another name, so that no real export is overwritten.")
    write_synthetic(path, **given(chosen))
    say(f"{chosen['rows']:,} synthetic events written to {path}.")
