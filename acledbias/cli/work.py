"""Commands that put a model to work, or make one."""

from pathlib import Path
from typing import Any

import click
from click import argument, option

from acledbias.cli import options
from acledbias.cli.options import given, open_store
from acledbias.cli.output import say, show
from acledbias.errors import InputError


@click.command()
@argument("reports", nargs=-1, required=True, metavar="FILE...")
@option("--country", metavar="NAME", help="For rows that name none.")
@options.target
@options.missed
@option("--audit", metavar="SAMPLE", help="The audit's sample. Default: the model's largest.")
@option("--batch", metavar="NAME", help="The name to store the rows under. Default: the file's.")
@options.column
@options.model()
@options.table_output
def classify(format: str, output: str | None, **chosen: Any) -> None:
    """Label new notes, and mark each accept or review.

    \b
      acledbias classify week.csv --model hf:my-classifier --country Mali -o labelled.csv
    """
    from acledbias.data.files import find_files

    if output and Path(output).exists() and any(map(Path(output).samefile, find_files(chosen["reports"]))):
        raise InputError(f"{output} is one of the files to classify. Choose another name for --output.")
    show(open_store().classify(**given(chosen)), format, output)


@click.group()
def review() -> None:
    """Hand classified rows to a person, and take the answers back."""


@review.command("export")
@argument("output", default="review.xlsx", metavar="[FILE.xlsx]")
@option("--batch", metavar="NAME", help="Default: the latest.")
@option("--spot-checks", type=click.IntRange(0), help="Accepted rows to check at random. Default 50.")
@option("--limit", type=click.IntRange(0), help="Only this many doubtful rows, and a random slice of the others.")
@option("--overwrite", is_flag=True)
def export_review(**chosen: Any) -> None:
    """Write the rows that need a person to a workbook."""
    how = open_store().review_export(**given(chosen))["chosen"]
    say(
        f"{(how == 'doubtful').sum():,} doubtful rows and {(how == 'random').sum():,} random ones written to "
        f"{chosen['output']}."
    )


@review.command("import")
@argument("workbooks", nargs=-1, required=True, metavar="FILE.xlsx...")
def import_review(workbooks: tuple[str, ...]) -> int:
    """Store the answers. Exits 1 if the spot checks show that the audit no longer holds."""
    summary = open_store().review_import(workbooks)
    say(summary)
    return int(summary.alarm)


@click.group()
def train() -> None:
    """Train a model on the store's events.

    ACLED's terms (acleddata.com/eula) forbid training on its rows without its written consent.
    """


def _recipe(name: str, what: str, defaults: tuple[object, ...]) -> None:
    @train.command(
        name,
        help=(
            f"{what}\n\nThe same command resumes a stopped run. "
            "ACLED's terms (acleddata.com/eula) forbid training on its rows without its written consent."
        ),
    )
    @option("--base", required=True, metavar="NAME", help="A Hugging Face name or folder.")
    @option("--output", "-o", required=True, metavar="DIR")
    @option(
        "--hold-out",
        multiple=True,
        metavar="COUNTRY",
        help="Keep this country for evaluation. Samples always stay out.",
    )
    @option(
        "--fair",
        is_flag=True,
        help="Penalise gaps between actor groups, and answers that change with actor or wording.",
    )
    @option("--per-class", type=click.IntRange(1), help="The most events of a label. Default 13500.")
    @option("--no-balance", is_flag=True, help="Keep the store's own mix of labels.")
    @option("--epochs", type=float, help=f"Default {defaults[0]}.")
    @option("--learning-rate", type=float, help=f"Default {defaults[1]}.")
    @option("--batch-size", type=click.IntRange(1), help=f"Default {defaults[2]}.")
    @option("--device", help="cpu, cuda or mps. Default: the best here.")
    @options.seed
    def run(no_balance: bool, **chosen: Any) -> None:
        settings: dict[str, Any] = given(chosen) | ({"per_class": None} if no_balance else {})
        scores = open_store().train(name, **settings)
        say(
            f"Dev accuracy {scores['accuracy']:.3f}, macro-F1 {scores['f1_macro']:.3f}. "
            f"Audit it with --model hf:{chosen['output']}"
        )


_recipe("encoder", "Fine-tune an encoder, as AfroConfliBERT was.", (4, 5e-5, 8))
_recipe("lora", "Train a LoRA adapter, as AfroConfliLLAMA was.", (3, 2e-4, 16))


@train.command("export")
@argument("adapter", metavar="DIR")
@option("--output", "-o", required=True, metavar="DIR")
def export_adapter(adapter: str, output: str) -> None:
    """Merge an adapter into its base, and write a Modelfile for Ollama."""
    say(f"To serve it: ollama create NAME -f {open_store().export_adapter(adapter, output)}")
