"""The command line. Each command parses, calls one function and prints."""

import gc
import logging
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

import click

from acledbias.cli import data, models, results, work
from acledbias.cli.output import Messages
from acledbias.errors import AcledBiasError
from acledbias.progress import log

# The Python API leaves these to its caller. Polars' allocator would hand a batch's memory back to the system
# just before the next batch needs it, and NumPy's threads would spin while the imports go on.
_TUNING = {"_RJEM_MALLOC_CONF": "dirty_decay_ms:4000,muzzy_decay_ms:0", "OPENBLAS_THREAD_TIMEOUT": "16"}


class _InOrder(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(
    cls=_InOrder,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100, "show_default": True},
)
@click.option("--store", metavar="DIR", help="The store; else $ACLEDBIAS_STORE, else ./parquet_store.")
@click.option("--quiet", "-q", is_flag=True, help="Show warnings, but no progress.")
@click.version_option(package_name="acledbias")
@click.pass_context
def cli(context: click.Context, store: str | None, quiet: bool) -> None:
    """Can a language model be trusted to code ACLED events, and where must a person check it?

    \b
      acledbias demo
      acledbias audit export.csv --model ollama:gemma3:4b --country Mali
    """
    context.obj = store
    handler, level = Messages(), log.level
    log.addHandler(handler)
    log.setLevel(logging.WARNING if quiet else logging.INFO)
    context.call_on_close(lambda: log.removeHandler(handler))
    context.call_on_close(lambda: log.setLevel(level))


for _command in (
    *(models.demo, models.audit, data.ingest, data.import_, data.sample, models.predict, models.perturb, models.trace),
    *(
        results.analyze,
        results.query,
        results.verdict,
        results.report,
        results.gate,
        work.classify,
        work.review,
        work.train,
    ),
    *(data.status, data.remove, data.compact, data.synthetic),
):
    cli.add_command(_command)


def run(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    try:
        return int(cli.main(arguments, "acledbias", standalone_mode=False) or 0)
    except click.ClickException as error:
        error.show()
        return 2
    except (click.Abort, KeyboardInterrupt):
        return _fail("Interrupted. What was finished is stored, and the same command resumes.", 130)
    except AcledBiasError as error:
        return _fail(f"Error: {error}", error.exit_status)
    except OSError as error:
        return _fail(f"Error: {error}", 3)
    except Exception:
        sys.excepthook(*sys.exc_info())
        return _fail("That is a fault in acledbias.", 3)  # Status 1 would read as a failed gate.


def _fail(message: str, status: int) -> int:
    Messages().emit(logging.makeLogRecord({"msg": message}))
    return status


def main() -> NoReturn:
    os.environ.update(_TUNING | dict(os.environ))
    gc.set_threshold(100_000)  # Imports make many objects and no garbage.
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="replace")  # type: ignore[union-attr]
    status = run()
    if status == 130:
        os._exit(status)  # Without waiting for requests that are still in flight.
    gc.freeze()  # Spares the collection at exit.
    sys.exit(status)
