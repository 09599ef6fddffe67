"""Three million synthetic events in 200 countries. Every figure is a whole process, the best of three runs."""

import os
import shutil
from functools import partial
from tempfile import mkdtemp

import numpy as np
import polars as pl

import acledbias as ab
from benchmarks.common import command, compare, duration, process, report

ROWS, COUNTRIES, MODELS, RUNS = 3_000_000, 200, 6, 3
_POLARS = "import polars as pl, sys; pl.scan_csv(sys.argv[1]).sink_parquet(sys.argv[2])"
_PARTITIONED = _POLARS.replace("sys.argv[2]", "pl.PartitionBy(sys.argv[2], key='country'), mkdir=True")
_PANDAS = """
import pandas as pd, sys
rows = pd.read_csv(sys.argv[1], engine=sys.argv[3]).sort_values("timestamp", kind="stable")
rows.drop_duplicates(["country", "event_id_cnty"], keep="last").to_parquet(sys.argv[2])
"""
_DUCKDB = """
import duckdb, sys
duckdb.sql(f'''
    SELECT model, actor_group, gold, predicted, count(*)
    FROM '{sys.argv[1]}/predictions/*/*/*.parquet'
    JOIN '{sys.argv[1]}/events/*/*.parquet' USING ({sys.argv[2]}) GROUP BY ALL
''').fetchall()
"""


def guesses(events, seed):
    """A model's predictions, six in seven of them right."""
    random = np.random.default_rng(seed)
    confidence = random.beta(5, 1, events.height)
    guess = pl.Series(ab.ACLED.codes).gather(random.integers(0, 6, events.height))
    predicted = events["gold"].zip_with(pl.Series(random.random(events.height) < confidence), guess)
    return events.drop("gold").with_columns(predicted=predicted, confidence=confidence)


def add_predictions(store, models):
    with store.reading():
        events = store.scan("events").select("country", "event_id", "gold").collect()
    for model in models:
        store.import_predictions(guesses(events, model), model=f"model-{model}")


def best_in_turns(jobs):
    """Each job's best run. They take turns, so that a slow spell of the machine falls on them all."""
    rounds = [{name: job() for name, job in jobs.items()} for _ in range(RUNS)]
    return {name: min(own[name] for own in rounds) for name in jobs}


def three_million(scratch):
    export, store = scratch / "export.csv", scratch / "store"
    made = command(store, "synthetic", export, "--rows", ROWS, "--countries", COUNTRIES)[0]
    report(
        "writing 3,000,000 synthetic events",
        f"{duration(made)}, {export.stat().st_size / 1e9:.2f} GB, limit 60 s",
        made < 60,
    )

    def ingest():
        if store.exists():
            store.rename(mkdtemp(dir=scratch))  # Deleting it now would slow the next run's writes.
        return command(store, "ingest", export)

    output = scratch / "bare.parquet"
    found = best_in_turns(
        {
            "ingest": ingest,
            "bare Polars conversion": partial(process, "-c", _POLARS, export, output),
            "pandas (c)": partial(process, "-c", _PANDAS, export, output, "c"),
            "pandas (pyarrow)": partial(process, "-c", _PANDAS, export, output, "pyarrow"),
        }
    )
    seconds, memory = found.pop("ingest")
    for name, (peer, _) in found.items():
        compare("ingest", seconds, {name: peer}, 2 if name.startswith("pandas") else 0.5)
    compare("ingest", seconds, {"Polars, by country": process("-c", _PARTITIONED, export, scratch / "parts")[0]})
    report("ingest's peak memory", f"{memory:.2f} GB, limit 2", memory < 2)

    week = ab.synthetic_events(10_000, seed=1, countries=COUNTRIES, first_id=ROWS + 1)
    revised = pl.scan_csv(export).tail(100_000).collect().sample(1000, seed=0).with_columns(pl.col("timestamp") + 1)
    week.write_csv(scratch / "new.csv")
    pl.concat([week[:9000].with_columns(pl.col("event_id_cnty") + "b"), revised], how="diagonal_relaxed").write_csv(
        scratch / "mixed.csv"
    )
    for name, file in (("10,000 new rows", "new.csv"), ("9,000 new rows and 1,000 revisions", "mixed.csv")):
        copies = (shutil.copytree(store, scratch / f"{file}{run}", copy_function=os.link) for run in range(RUNS - 1))
        least = min(command(target, "ingest", scratch / file)[0] for target in (*copies, store))
        compare(f"a week of {name}", least, {"the full ingest": seconds}, 4)

    add_predictions(ab.Store(store), range(MODELS))
    joins = {
        f"bare DuckDB join on {key}": partial(process, "-c", _DUCKDB, store, key)
        for key in ("country, event_id", "event_key")
    }
    ours = {f"{name} fairness, 6 models": partial(command, store, name, "fairness") for name in ("analyze", "query")}
    found = best_in_turns(joins | ours)
    for work in ours:
        seconds, memory = found[work]
        for name in joins:
            compare(work, seconds, {name: found[name][0]}, 0.5)
        report("its peak memory", f"{memory:.2f} GB, limit 4", memory < 4)


PARTS = (three_million,)
