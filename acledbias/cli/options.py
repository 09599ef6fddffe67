"""Options that several commands share. Defaults live in the Python API, so options not given are not passed."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click
from click import option

from acledbias.cli.output import FORMATS, chosen_format

if TYPE_CHECKING:
    from acledbias.pipeline.api import Store

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def together(*decorators: Decorator) -> Decorator:
    return lambda command: functools.reduce(lambda done, decorate: decorate(done), reversed(decorators), command)


def open_store(default: str | None = None) -> "Store":
    from acledbias.pipeline.api import Store

    return Store(click.get_current_context().obj or default)


def given(options: dict[str, Any]) -> dict[str, Any]:
    return {
        name: value
        for name, value in options.items()
        if value is not None and value is not False and value not in ((), {})
    }


def pairs(_: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    if bad := [value for value in values if "=" not in value]:
        raise click.BadParameter(f"{bad[0]!r} must be {parameter.metavar}.")
    return {name.strip(): value for name, _, value in (pair.partition("=") for pair in values)}


def _names(_: click.Context, __: click.Parameter, value: str | None) -> list[str] | None:
    return [name.strip() for name in value.split(",")] if value else None


def _formatted(command: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(command)
    def checked(**options: Any) -> Any:
        return command(**options | {"format": chosen_format(options["format"], options["output"])})

    return checked


table_output = together(
    option("--format", type=click.Choice(FORMATS), help="By default, what --output ends in, or table."),
    option("--output", "-o", metavar="FILE"),
    _formatted,
)
column = option(
    "--column",
    "columns",
    multiple=True,
    metavar="OURS=THEIRS",
    callback=pairs,
    help="Read our column from theirs, as in notes=text.",
)
reading = together(
    column,
    option("--taxonomy", metavar="FILE.toml", help="Labels other than ACLED's. A store keeps its first."),
    option(
        "--dates",
        type=click.Choice(["day-first", "month-first"]),
        help="How to read 1/2/24, where the file does not show it.",
    ),
)
countries = option("--country", multiple=True, metavar="NAME", help="Only this country. Repeat for more.")
seed = option("--seed", type=click.IntRange(0, 2**32 - 1), help="Default 0.")
grouping = option(
    "--grouping",
    metavar="NAME|FILE",
    help="actor1 (default), involved, type, or a table with the columns actor and group.",
)
design = together(
    option("--size", type=click.IntRange(1), help="Events a country. Default 1000."),
    option(
        "--mix",
        type=click.Choice(["proportional", "balanced", "rich"]),
        help="Event types within each group; rich is mostly V and B.",
    ),
    grouping,
    seed,
)
target = option("--target-accuracy", type=float, help="For the answers accepted without review. Default 0.95.")
missed = option(
    "--max-missed", type=float, help="The share of V events that may be accepted under another label. Default 0.05."
)
scope = together(
    *(
        option(f"--{name}", multiple=True, metavar="NAME", help=f"Only this {name}.")
        for name in ("sample", "model", "strategy")
    ),
    countries,
)
edits = together(
    option("--events", type=click.IntRange(0), help="Events to edit, a country. Default 200."),
    option("--budget", type=click.IntRange(2), help="Edits an event, controls included. Default 8."),
)
SPEC_HELP = "hf:NAME_OR_DIR, ollama:TAG, or openai:NAME with --base-url."
STRATEGY_HELP = "zero-shot (default), 1-shot to 5-shot, explainable, or a template file."
asking = together(
    option(
        "--answer", type=click.Choice(["probabilities", "json"]), help="Label probabilities (default), or greedy JSON."
    ),
    option("--strip-tags", is_flag=True, help="Hide ACLED's label-leaking tags from the model."),
    option("--examples", metavar="NAME", help="The frozen pool of few-shot examples. Default: examples."),
    option("--name", help="The model's name in the store. Default: its spec."),
    option("--base-url", metavar="URL", help="The server of an openai: or ollama: model."),
    option("--concurrency", type=click.IntRange(1), help="Requests at once. Default 4."),
    option("--timeout", type=click.FloatRange(0, min_open=True), help="Seconds a request. Default 300."),
    option("--device", help="cpu, cuda, cuda:1, mps. Default: the best here."),
    option("--precision", type=click.Choice(["mixed", "fp32"]), help="Default: mixed where the hardware has it."),
    option(
        "--label-names",
        metavar="A,B,…",
        callback=_names,
        help="A classifier's labels in order, if its config lacks them.",
    ),
    option("--engine", type=click.Choice(["local", "ray"]), help="ray runs an hf: model on Ray Data."),
    option("--workers", type=click.IntRange(1), help="Ray workers. Default: one a GPU, else one a node."),
)


def model(*, required: bool = True) -> Decorator:
    return together(
        option("--model", required=required, metavar="SPEC", help=SPEC_HELP),
        option("--strategy", help=STRATEGY_HELP),
        asking,
    )


events = together(option("--sample", metavar="NAME", help="Default: all events."), countries)
