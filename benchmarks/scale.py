"""Every command at three sizes, on data unlike the other benchmarks': long notes, 60 countries and 20 models.

Each line gives the command as a process, with its peak memory, and then the Python call in a warm one.
"""

import contextlib
import io
from pathlib import Path

import polars as pl

import acledbias as ab
from acledbias.analysis import ANALYSES
from acledbias.text import stable_hash
from benchmarks.common import best, command, duration, report
from benchmarks.storage import add_predictions

_FILLER = " Residents said that the road stayed closed for the rest of the day, and that nobody had come to ask."
_OF_PREDICTIONS = [name for name, analysis in ANALYSES.items() if analysis.source == "scored"]


def _events(rows, start):
    padding = pl.lit(_FILLER).repeat_by(stable_hash(pl.col("event_id_cnty")) % 8).list.join("")
    return ab.synthetic_events(rows, seed=start + 7, countries=60, first_id=start + 1).with_columns(
        pl.col("notes") + padding
    )


def _model(notes):
    return [("VB"[len(note) % 2], 0.5 + len(note) % 50 / 100) for note in notes]


def _measure(scratch, rows, models):
    store, export = ab.Store(scratch / "store"), scratch / "export.csv"
    with export.open("wb") as file:
        for start in range(0, rows, 250_000):
            _events(min(250_000, rows - start), start).write_csv(file, include_header=not start)

    def timed(arguments, call=None, name=None):
        parts = []
        if arguments:
            seconds, memory = command(store.path, *arguments, statuses=(0, 1))
            parts.append(f"{duration(seconds)}, {memory:.2f} GB")
        if call and (not arguments or rows < 10**6):
            with contextlib.redirect_stderr(io.StringIO()):
                parts.append(f"Python {duration(best(call, 1))}")
        report(f"{rows:,} events, {name or ' '.join(Path(str(word)).name for word in arguments)}", "; ".join(parts))

    timed(["ingest", export], lambda: ab.Store(scratch / "other").ingest(export))
    timed(["ingest", export], lambda: store.ingest(export), "the same ingest again")
    timed(["sample", "s"], lambda: store.sample("t", seed=1))
    timed([], lambda: add_predictions(store, models), f"importing {models} models' predictions")
    timed(["status"], store.status)
    for name in _OF_PREDICTIONS:
        timed(["analyze", name], lambda name=name: store.analyze(name))
    timed(["query", "fairness"], lambda: store.query("fairness"))
    timed(["gate"], store.gate)
    timed(["report"], store.report)
    timed(["perturb", "--preview"], store.preview)
    timed([], lambda: store.perturb(_model, sample="s", version="1"), "predict and perturb a sample with a function")
    timed(
        ["analyze", "sensitivity", "phrases", "clusters"], lambda: store.analyze(["sensitivity", "phrases", "clusters"])
    )
    timed(
        [],
        lambda: store.classify(_events(min(rows, 100_000), rows), _model, version="1"),
        "classify up to 100,000 notes with a function",
    )
    timed(["review", "export", scratch / "review.xlsx"])
    timed(["compact"])


def small(scratch):
    _measure(scratch, 1000, 20)


def medium(scratch):
    _measure(scratch, 100_000, 20)


def large(scratch):
    _measure(scratch, 3_000_000, 20)


PARTS = (small, medium, large)
