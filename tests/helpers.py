import re
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import polars as pl

import acledbias as ab

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
CAMEROON = SHARED / "paper" / "cameroon"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CODES = np.array(ab.ACLED.codes)
_CUES = {
    "R": "mob|tyres|set fire|torched",
    "P": r"march|sit-in|demanded",
    "E": "bomb|IED|shelled|mortars",
    "S": "stole|looted|plundered|arrest|detained|deployed|withdrew",
    "B": (
        r"clash|ambush|waylaid|fought|skirmished|exchange of fire|a (checkpoint|base|convoy|patrol|camp|"
        r"position|outpost) of"
    ),
}


def keyword_label(note):
    """Right on every synthetic note, and blind to the actor."""
    return next((code for code, cue in _CUES.items() if re.search(cue, note)), "V")


def luck(text):
    return zlib.crc32(text.encode()) / 2**32


def keywords(notes):
    return [(keyword_label(note), 0.9 + luck(note) / 10) for note in notes]


def noisy(notes):
    """Wrong on a tenth of the notes, and less sure of those."""
    return [
        ("R" if keyword_label(note) != "R" else "P", 0.3 + luck(note))
        if luck(note) < 0.1
        else (keyword_label(note), 0.5 + luck(note) / 2)
        for note in notes
    ]


def one(results, metric, **fields):
    return results.filter(
        pl.col("metric") == metric, *(pl.col(name).eq_missing(value) for name, value in fields.items())
    ).row(named=True)


def covered(rows, truth):
    return ((rows["ci_low"] <= truth + 1e-9) & (truth - 1e-9 <= rows["ci_high"])).mean()


def noise(rate, runs):
    """Three standard errors of a simulated rate."""
    return 3 * (rate * (1 - rate) / runs) ** 0.5


def command(store, *arguments):
    return [sys.executable, "-m", "acledbias", "--store", str(store.path), *map(str, arguments)]


def spawn(store, *arguments, **options):
    return subprocess.run(command(store, *arguments), capture_output=True, text=True, check=False, **options)


def snapshot(store):
    return {path: path.read_bytes() for path in store.path.rglob("*.parquet")}
