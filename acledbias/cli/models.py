"""Commands that run a model on stored events."""

import os
from typing import Any

import click
from click import argument, option

from acledbias.cli import options
from acledbias.cli.options import given, open_store
from acledbias.cli.output import say, show
from acledbias.progress import log

_report = option("--output", "-o", metavar="FILE.html", help="The report. Default: report.html in the store.")


@click.command()
@option("--model", metavar="SPEC", help="Default: SmolLM2-135M, a 270 MB download.")
@option("--size", type=click.IntRange(1), help="Events. Default 400.")
@_report
def demo(**chosen: Any) -> None:
    """Audit a small model on synthetic events.

    Needs no account and no server. Unless you name a store, it uses ./demo_store.
    """
    store = open_store(os.environ.get("ACLEDBIAS_STORE") or "demo_store")
    audited = store.demo(**given(chosen))
    log.info(f"To explore: acledbias --store {os.path.relpath(store.path)} query fairness")
    say(audited)


@click.command()
@argument("exports", nargs=-1, required=True, metavar="EXPORT...")
@option(
    "--model",
    "models",
    multiple=True,
    metavar="SPEC",
    help=f"{options.SPEC_HELP} Repeat for more. Default: SmolLM2 1.7B.",
)
@option("--strategy", "strategies", multiple=True, help=f"{options.STRATEGY_HELP} Repeat for more.")
@options.countries
@options.design
@options.edits
@option("--traces", type=click.IntRange(0), help="Flips to trace. Default 16.")
@options.target
@_report
@option("--with-notes", is_flag=True, help="Let the report quote notes.")
@options.reading
@options.asking
def audit(country: tuple[str, ...], **chosen: Any) -> None:
    """Run every stage on an export, and give a verdict.

    Running it again resumes it. --events 0 skips the stress test.

    \b
      acledbias audit export.csv --model ollama:gemma3:4b --model hf:my-classifier --size 400
    """
    reading: Any = given({name: chosen.pop(name) for name in ("columns", "taxonomy", "dates")})
    say(open_store().audit(country=country[0] if len(country) == 1 else country, reading=reading, **given(chosen)))


@click.command()
@options.events
@options.model()
def predict(**chosen: Any) -> None:
    """Label events with a model. It resumes where it stopped.

    \b
      acledbias predict --model hf:HuggingFaceTB/SmolLM2-1.7B-Instruct --sample mali --strategy 3-shot
    """
    say(open_store().predict(**given(chosen)))


@click.command()
@options.events
@options.edits
@option("--family", "families", multiple=True, metavar="NAME", help="Only this family, and the controls.")
@option("--words", metavar="FILE.toml", help="More phrases and families.")
@options.seed
@option(
    "--choose",
    type=click.Choice(["random", "confident", "disagreements"]),
    help="Which events. Only random gives unbiased rates.",
)
@option("--preview", is_flag=True, help="Show the edits, and run no model.")
@options.model(required=False)
@options.table_output
def perturb(preview: bool, format: str, output: str | None, **chosen: Any) -> None:
    """Edit notes, and see which edits flip the model's label.

    \b
      acledbias perturb --sample mali --preview --events 3
      acledbias perturb --sample mali --model ollama:gemma3:4b
    """
    if preview:
        own = ("sample", "country", "events", "budget", "families", "words", "seed")
        edits = open_store().preview(**given({name: chosen[name] for name in own}))
        show(edits.select("event_id", "family", "phrase", "text") if format == "table" else edits, format, output)
    elif chosen["model"]:
        say(open_store().perturb(**given(chosen)))
    else:
        raise click.UsageError("Give --model, or --preview.")


@click.command()
@options.events
@option("--limit", type=click.IntRange(1), help="Trace only this many, at random.")
@options.model()
def trace(**chosen: Any) -> None:
    """Ask why labels flipped: rationales, or an encoder's attributions."""
    say(f"{open_store().trace(**given(chosen)):,} traced.")
