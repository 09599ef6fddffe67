"""Which way of naming the labels serves small models best, on the CASE 2021 snippets.

python -m benchmarks.wordings [--events N] [--wording NAME]... SPEC...
"""

import argparse
from dataclasses import replace

import polars as pl
from sklearn.metrics import f1_score

from acledbias.models import open_backend
from acledbias.models.prompts import build_prompt
from acledbias.taxonomy import ACLED
from benchmarks.common import CASE

WORDINGS = {
    "codes": ACLED.codes,
    "letters": tuple("ABCDEF"),
    "digits": tuple("123456"),
    "names": tuple(label.name for label in ACLED.labels),
    "killing": ("killing", "battle", "bombing", "protest", "riot", "development"),
    "murder": ("murder", "battle", "bombing", "protest", "riot", "development"),
}


def zero_shot(backend, taxonomy, notes):
    return pl.concat(backend.answer(build_prompt(taxonomy), [notes.to_list()])).sort("index")["predicted"]


def scores(gold, predicted):
    return f"accuracy {(gold == predicted).mean():.3f}, macro-F1 {f1_score(gold, predicted, average='macro'):.3f}"


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("models", nargs="+")
    parser.add_argument("--events", type=int, default=580)
    parser.add_argument("--wording", action="append", choices=WORDINGS)
    options = parser.parse_args()
    events = pl.read_csv(CASE).sample(options.events, seed=0, shuffle=True)
    gold = pl.Series([ACLED.code(name) for name in events["event_type"]])
    for model in options.models:
        backend = open_backend(model)
        for name in options.wording or WORDINGS:
            labels = tuple(replace(label, word=word) for label, word in zip(ACLED.labels, WORDINGS[name], strict=True))
            predicted = zero_shot(backend, replace(ACLED, labels=labels), events["notes"])
            label, count = predicted.value_counts(sort=True).row(0)
            print(f"{model} {name}: {scores(gold, predicted)}, {count / len(gold):.0%} called {label}", flush=True)


if __name__ == "__main__":
    main()
