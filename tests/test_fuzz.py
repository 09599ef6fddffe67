"""Damaged input gives an InputError or a result, and never another error. $FUZZ_ROUNDS makes a longer run."""

import os
import random
import shutil
from contextlib import suppress
from pathlib import Path

import polars as pl
import pytest

import acledbias as ab
from acledbias.models.prompts import build_prompt
from acledbias.models.protocol import from_json
from acledbias.perturb import load_lexicon, make_edits
from acledbias.report.policy import Policy
from tests.helpers import ROOT

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "40"))
EVENTS = ab.synthetic_events(4)
ANSWERS = EVENTS.select(
    "notes",
    "event_type",
    "event_id_cnty",
    model=pl.lit("m"),
    predicted="event_type",
    confidence=0.5,
    logits=pl.lit("[1, 0, 0, 0, 0, 0]"),
)
PIECES = [
    *(bytes([mark]) for mark in b'",;\n\r\t\x00\xff{}[]%-/.=<>\\'),
    b"9" * 30,
    b"1e999",
    b"nan",
    b"../",
    "表٣²".encode(),
    b"true",
]
TAXONOMY = b'name = "t"\nharm = "a"\n[[labels]]\ncode = "a"\naliases = ["x"]\n[[labels]]\ncode = 2\nword = "two"\n'
WORDS = b'[words]\narmed = ["bandits"]\n[families.x]\nphrases = ["at night"]\n[families.y.swaps]\nsoldiers = ["men"]\n'


def ingest(path):
    ab.Store("store").ingest(path)


TARGETS = {
    "csv": (EVENTS.write_csv().encode(), ingest),
    "slash dates": (EVENTS.write_csv(date_format="%d/%m/%y", separator=";").encode(), ingest),
    "json": (EVENTS.write_json().encode(), ingest),
    "predictions": (ANSWERS.write_csv().encode(), lambda path: ab.Store("store").import_predictions(path)),
    "taxonomy": (TAXONOMY, lambda path: build_prompt(ab.Taxonomy.from_toml(path))),
    "words": (WORDS, lambda path: make_edits(EVENTS["notes"], load_lexicon(path, ["x"]))),
    "policy": ((ROOT / "acledbias/report/default_policy.toml").read_bytes(), lambda path: Policy.read(path, ab.ACLED)),
    "reply": (
        b'{"label": "battle", "confidence": 0.5}',
        lambda path: from_json(ab.ACLED, path.read_text("utf-8", "replace")),
    ),
}


@pytest.mark.parametrize("target", TARGETS)
def test_damaged_input(target):
    (sound, read), path, read_whole = TARGETS[target], Path("input"), 0
    for seed in range(ROUNDS):
        chance, data = random.Random(seed), bytearray(sound)
        for _ in range(seed % 5):
            at = chance.randrange(len(data) + 1)
            data[at : at + chance.choice([0, 0, 1, 4, 30])] = chance.choice(PIECES)
        path.write_bytes(data)
        shutil.rmtree("store", ignore_errors=True)
        with suppress(ab.InputError):
            read(path)
            read_whole += 1
    assert read_whole >= ROUNDS // 5
