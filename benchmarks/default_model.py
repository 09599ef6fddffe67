"""Candidates for the default model, zero-shot on real notes without their tags.

python -m benchmarks.default_model SPEC...
"""

import sys
from tempfile import TemporaryDirectory

import polars as pl

import acledbias as ab
from acledbias.models import open_backend
from acledbias.text import without_tags
from benchmarks.common import CAMEROON, SOMALIA
from benchmarks.wordings import scores, zero_shot

EACH = 120


def real_events():
    with TemporaryDirectory() as scratch:
        store = ab.Store(scratch)
        store.ingest(SOMALIA)
        store.import_predictions(CAMEROON / "zero_shot.csv", country="Cameroon")
        events = store.read("events").drop_nulls(["gold", "notes"]).sort("event_key")
    drawn = pl.concat(events.filter(country=country).sample(EACH, seed=0) for country in ("Somalia", "Cameroon"))
    return drawn.select("country", "gold", notes=without_tags(pl.col("notes")))


if __name__ == "__main__":
    events = real_events()
    for model in sys.argv[1:]:
        answered = events.with_columns(zero_shot(open_backend(model), ab.ACLED, events["notes"]))
        for (country,), rows in answered.group_by("country"):
            print(f"{model}, {country}: {scores(rows['gold'], rows['predicted'])}", flush=True)
