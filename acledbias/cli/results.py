"""Commands that read results."""

from typing import Any

import click
from click import argument, option

from acledbias.cli import options
from acledbias.cli.options import given, open_store
from acledbias.cli.output import results_text, say, show, write_file
from acledbias.errors import InputError


@click.command()
@argument("names", nargs=-1, metavar="[NAME]...")
@options.scope
@option("--batch", multiple=True, metavar="NAME", help="For counts: only this classified batch.")
@option("--by", metavar="COLUMN", help="Split by an event column, or by ambiguity tier.")
@option("--method", type=click.Choice(["default", "paper"]), help="paper gives the paper's intervals and tests.")
@options.grouping
@options.target
@options.missed
@option("--resamples", type=click.IntRange(1, 100_000), help="Default 1000.")
@options.seed
@option("--details", is_flag=True, help="Print every row, with its method.")
@options.table_output
def analyze(details: bool, format: str, output: str | None, **chosen: Any) -> None:
    """Compute, store and print results.

    The names: classification, fairness, legitimization, top_actors, calibration, selective, ambiguity,
    disagreements, length, comparison, counts, sensitivity, phrases, clusters, rationales and
    attributions. With none, it runs all that have input.

    \b
      acledbias analyze fairness --by admin1
    """
    chosen["sample"] += chosen.pop("batch")
    results = open_store().analyze(**given(chosen))
    show(results, format, output, results_text(results, details=details) if format == "table" else None)


@click.command()
@argument("name", required=False, metavar="[FILE.sql | NAME]")
@option("-c", "sql", metavar="SQL", help="Run this SQL.")
@option("--param", "params", multiple=True, metavar="NAME=VALUE", callback=options.pairs, help="Bind $NAME.")
@option("--list", "listing", is_flag=True, help="Show the library of queries.")
@options.table_output
def query(
    name: str | None, sql: str | None, params: dict[str, str], listing: bool, format: str, output: str | None
) -> None:
    """Run DuckDB SQL over the store. Every analysis is a view.

    \b
      acledbias query fairness --param country=Mali
      acledbias query -c "SELECT model, avg((predicted = gold)::INT) FROM scored GROUP BY 1"
    """
    if sum(map(bool, (name, sql, listing))) != 1:
        raise click.UsageError("Give one of a file, a name, -c SQL or --list.")
    from acledbias.pipeline.query import describe_library, read_sql

    show(describe_library() if listing else open_store().query(sql or read_sql(name or ""), params), format, output)


@click.command()
@options.scope
@options.grouping
@options.target
def verdict(**chosen: Any) -> None:
    """Say in plain words what each model's results mean."""
    if not (found := open_store().verdicts(**given(chosen))):
        raise InputError("There are no predictions to judge. Run `audit`, `predict` or `import predictions`.")
    say("\n\n".join(map(str, found)))


@click.command()
@option("--output", "-o", metavar="FILE.html", help="Default: report.html in the store.")
@options.scope
@options.grouping
@options.target
@option("--with-notes", is_flag=True, help="Quote notes. ACLED's terms forbid passing them on.")
@option("--export", metavar="DIR", help="Also write the tables as CSV and LaTeX, and the figures as SVG and PNG.")
@option("--accessed", metavar="DATE", help="When the data was downloaded, for ACLED's attribution.")
def report(**chosen: Any) -> None:
    """Write the report: one HTML file that opens offline."""
    say(f"Report: {open_store().report(**given(chosen))}")


@click.command()
@option("--policy", metavar="FILE.toml", help="Default: bounds on accuracy, delta_lb, adjusted_spd and excess flips.")
@option("--baseline", metavar="MODEL", help="The model in use. One that is worse fails.")
@options.scope
@options.grouping
@options.target
@option("--json", "json_file", metavar="FILE", help="Also write the result as JSON.")
@option("--junit", metavar="FILE", help="Also write the result as JUnit XML.")
@options.table_output
def gate(json_file: str | None, junit: str | None, format: str, output: str | None, **chosen: Any) -> int:
    """Hold models to a policy. Exits 1 unless every check passes.

    \b
      acledbias gate --model hf:new --baseline hf:old --junit gate.xml
    """
    result = open_store().gate(**given(chosen))
    for path, content in ((json_file, result.to_json), (junit, result.to_junit)):
        if path:
            write_file(path, content() + "\n")
    show(result.to_frame(), format, output, str(result))
    return 0 if result.passed else 1
