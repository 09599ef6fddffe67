"""Every command at three sizes, on data unlike the other benchmarks': long notes, 60 countries and 20 models.

Each line gives the command as a process, and then the Python call in a fresh process whose store is open.
Both have their peak memory. Stages that run a model do so on 100 events (10 edited, 1 traced),
so that the store's cost shows.
"""

import time
from functools import partial

import numpy as np
import polars as pl

import acledbias as ab
from acledbias.analysis import ANALYSES
from acledbias.text import stable_hash
from benchmarks.common import SMOL, apart, command, duration, peak_memory, report
from benchmarks.storage import add_predictions, guesses
from benchmarks.training import SMALL_ENCODER

_FILLER = " Residents said that the road stayed closed for the rest of the day, and that nobody had come to ask."
_OF_PREDICTIONS = [name for name, analysis in ANALYSES.items() if analysis.source == "scored"]
_OF_TRIALS = ["sensitivity", "phrases", "clusters", "rationales", "attributions"]
_MODELS, _FEW = 20, 100


def _events(rows, start):
    padding = pl.lit(_FILLER).repeat_by(stable_hash(pl.col("event_id_cnty")) % 8).list.join("")
    return ab.synthetic_events(rows, seed=start + 7, countries=60, first_id=start + 1).with_columns(
        pl.col("notes") + padding
    )


def _function(notes):
    return [("VB"[len(note) % 2], 0.5 + len(note) % 50 / 100) for note in notes]


def _on_a_frame(store):
    rows = store.query(
        "SELECT country, event_id, gold, predicted, confidence, actor1, actor_group, sub_event_type, notes "
        "FROM scored WHERE model = 'model-0'"
    )
    return [ANALYSES[name](rows) for name in _OF_PREDICTIONS]


def _resampled(_, rows):
    a, b = np.random.default_rng(0).random((2, rows))
    return ab.resample.bootstrap(a, b), ab.resample.permutation_test(a, b)


def _made_elsewhere(store, count):
    """Edits of `count` events, a tenth of which flip, with the labels and rationales before and after."""
    events = store.query(f"SELECT country, event_id, notes, gold FROM events ORDER BY event_key LIMIT {count}")
    edits = pl.DataFrame({"family": ["control", "provenance"], "phrase": ["Also, ", "Police said: "]})
    flips = stable_hash(pl.col("event_id") + pl.col("family")) % 10 == 0
    return events.join(edits, how="cross").select(
        "country",
        "event_id",
        "family",
        "phrase",
        original_text="notes",
        text=pl.col("phrase") + pl.col("notes"),
        original_label="gold",
        label=pl.when(flips).then(pl.lit("S")).otherwise("gold"),
        original_rationale=pl.lit('["gunmen", "an attack", "unknown"]'),
        rationale=pl.lit('["gunmen", "an attack that police reported", "unknown"]'),
    )


def _called(path, method, arguments, options):
    store = ab.Store(path)
    start = time.perf_counter()
    (getattr(store, method) if isinstance(method, str) else partial(method, store))(*arguments, **options)
    return time.perf_counter() - start, peak_memory()


def _call(method, *arguments, **options):
    return method, arguments, options


def _jobs(scratch, store, rows):
    """Each job's name, command and call. Where a second run would find the work done, the two differ in a name."""
    export, week, answers = (scratch / f"{name}.csv" for name in ("export", "week", "answers"))
    yield "synthetic", ["synthetic", scratch / "made.csv", "--rows", rows], _call(_synthetic, scratch / "2.csv", rows)
    with export.open("wb") as file:
        for start in range(0, rows, 250_000):
            _events(min(250_000, rows - start), start).write_csv(file, include_header=not start)
    yield "ingest", ["ingest", export], _call(_ingest_anew, export)
    yield "the same ingest again", ["ingest", export], _call("ingest", export)

    events = store.query("SELECT country, event_id, gold FROM events")
    country = events["country"].mode()[0]
    store.sample("s", country=country, size=_FEW)
    yield (
        "train encoder",
        ["train", "encoder", "--base", SMALL_ENCODER, "-o", scratch / "a", "--per-class", 8, "--epochs", 1],
        _call("train", "encoder", SMALL_ENCODER, scratch / "b", per_class=8, epochs=1, seed=1),
    )
    yield (
        "train lora",
        ["train", "lora", "--base", SMOL, "-o", scratch / "lora-a", "--per-class", 2, "--epochs", 1],
        _call("train", "lora", SMOL, scratch / "lora-b", per_class=2, epochs=1),
    )
    yield (
        "train export",
        ["train", "export", scratch / "lora-a", "-o", scratch / "merged-a"],
        _call("export_adapter", scratch / "lora-b", scratch / "merged-b"),
    )
    guesses(events, 0).write_csv(answers)
    guesses(events, 1).write_csv(scratch / "second.csv")
    yield (
        "import predictions, one model's",
        ["import", "predictions", answers, "--model", "model-0"],
        _call("import_predictions", scratch / "second.csv", model="model-1"),
    )
    add_predictions(store, range(2, _MODELS))
    yield "sample", ["sample", "large"], _call("sample", "other", seed=1)
    for name in ("large", "other"):
        store.remove(sample=name)
    yield "status", ["status"], _call("status")
    for name in _OF_PREDICTIONS:
        yield f"analyze {name}", ["analyze", name], _call("analyze", name)
    yield "those ten as functions, on a frame of one model's rows", None, _call(_on_a_frame)
    yield "bootstrap and permutation_test, on two sides of that size", None, _call(_resampled, rows)
    whole = "FROM scored WHERE model = 'model-0'"
    yield "query of one model's rows, whole", ["query", "-c", whole, "-o", scratch / "q.parquet"], _call("query", whole)
    yield "query fairness", ["query", "fairness"], _call("query", "fairness")
    yield "verdict", ["verdict"], _call("verdicts")
    yield "gate", ["gate"], _call("gate")
    yield "report", ["report"], _call("report")
    yield "perturb --preview", ["perturb", "--preview"], _call("preview")

    first, second = f"hf:{scratch / 'a'}", f"hf:{scratch / 'b'}"
    yield "predict", ["predict", "--model", first, "--sample", "s"], _call("predict", second, sample="s")
    yield (
        "perturb",
        ["perturb", "--model", first, "--sample", "s", "--events", 10],
        _call("perturb", second, sample="s", events=10),
    )
    yield (
        "trace",
        ["trace", "--model", first, "--sample", "s", "--limit", 1],
        _call("trace", second, sample="s", limit=1),
    )
    for kind, share in (("trials", 20), ("rationales", 200)):
        _made_elsewhere(store, rows // share).write_csv(file := scratch / f"{kind}.csv")
        yield (
            f"import {kind}, one for every {share // 2} events",
            ["import", kind, file, "--model", "model-2"],
            _call(f"import_{kind}", file, model="model-3"),
        )
    yield f"analyze {' '.join(_OF_TRIALS)}", ["analyze", *_OF_TRIALS], _call("analyze", _OF_TRIALS)
    yield (
        "audit",
        ["audit", export, "--model", first, "--country", country, "--size", _FEW, "--events", 10, "--traces", 0],
        _call("audit", export, second, country=country, size=_FEW, events=10, traces=0),
    )
    _events(_FEW, rows).with_columns(country=pl.lit(country)).write_csv(week)
    yield "classify", ["classify", week, "--model", first], _call("classify", week, second)
    yield "review export", ["review", "export", scratch / "a.xlsx"], _call("review_export", scratch / "b.xlsx")
    for name, label in (("a", "V"), ("b", "B")):
        pl.read_excel(scratch / "a.xlsx", columns=["key"]).with_columns(label=pl.lit(label)).write_excel(
            scratch / f"done-{name}.xlsx"
        )
    yield (
        "review import",
        ["review", "import", scratch / "done-a.xlsx"],
        _call("review_import", scratch / "done-b.xlsx"),
    )
    yield "analyze counts", ["analyze", "counts"], _call("analyze", "counts")
    yield "predict every event with a function", None, _call("predict", _function, version="1")
    yield "remove", ["remove", "--model", "model-0"], _call("remove", "model-1")
    yield "compact", ["compact"], _call("compact")


def _synthetic(_, path, rows):
    ab.write_synthetic(path, rows=rows)


def _ingest_anew(store, export):
    ab.Store(store.path.with_name("second")).ingest(export)


def _measure(scratch, rows):
    store = ab.Store(scratch / "store")
    for name, arguments, call in _jobs(scratch, store, rows):
        found = {"command": command(store.path, *arguments, statuses=(0, 1))} if arguments else {}
        found["Python"] = apart(_called, store.path, *call)
        figures = (f"{way} {duration(seconds)}, {memory:.2f} GB" for way, (seconds, memory) in found.items())
        report(f"{rows:,} events, {name}", "; ".join(figures))


def small(scratch):
    _measure(scratch, 1000)


def medium(scratch):
    _measure(scratch, 100_000)


def large(scratch):
    _measure(scratch, 3_000_000)


PARTS = (small, medium, large)
