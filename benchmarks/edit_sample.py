"""Print edits drawn at random from the real notes, for reading.  python -m benchmarks.edit_sample SEED [COUNT]"""

import sys
from tempfile import TemporaryDirectory

import polars as pl

import acledbias as ab
from acledbias.perturb import load_lexicon, make_edits
from benchmarks.common import CASE, SHARED


def all_notes():
    # One export is an aggregate, and the notes of another are lists of tokens.
    exports = [
        path
        for path in (SHARED / "exports").iterdir()
        if not path.name.startswith(("agg", "expected")) and "6col" not in path.name
    ]
    with TemporaryDirectory() as scratch:
        store = ab.Store(scratch)
        store.ingest([*exports, CASE])
        store.ingest(str(SHARED / "corpora/cameo_*.csv"), columns={"notes": "text"})
        return store.read("events")["notes"].drop_nulls().unique().sort()


if __name__ == "__main__":
    seed, count = [*map(int, sys.argv[1:]), 200][:2]
    notes = all_notes()
    edits = make_edits(notes, load_lexicon(), seed=seed).sample(count, seed=seed)
    for number, edit in enumerate(
        edits.with_columns(old=pl.lit(notes.gather(edits["note"]))).sort("family").iter_rows(named=True), 1
    ):
        old, start, end = edit["old"], edit["span_start"], edit["span_end"]
        after = 300 if edit["family"] in ("actor_swap", "negation") else 70
        shown = f"{old[max(start - 70, 0) : start]}[{old[start:end]}→{edit['replacement']}]{old[end : end + after]}"
        print(number, edit["family"], " ".join(shown.split()))
