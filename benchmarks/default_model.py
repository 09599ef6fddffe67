"""Candidates for the default model, zero-shot on real notes without their tags.

python -m benchmarks.default_model SPEC...
"""

import sys
from tempfile import TemporaryDirectory

import polars as pl
from sklearn.metrics import f1_score

import acledbias as ab
from acledbias.models import open_backend
from acledbias.models.prompts import build_prompt
from acledbias.text import without_tags
from benchmarks.common import CAMEROON, SOMALIA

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
        answers = pl.concat(open_backend(model).answer(build_prompt(ab.ACLED), [events["notes"].to_list()]))
        for (country,), rows in events.with_columns(answers.sort("index")["predicted"]).group_by("country"):
            gold, predicted = rows["gold"], rows["predicted"]
            accuracy, f1 = (gold == predicted).mean(), f1_score(gold, predicted, average="macro")
            print(f"{model}, {country}: accuracy {accuracy:.3f}, macro-F1 {f1:.3f}", flush=True)
