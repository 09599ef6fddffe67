"""Edits, their analysis, and attributions."""

import numpy as np
import polars as pl

import acledbias as ab
from acledbias.perturb import load_lexicon, make_edits
from benchmarks.common import best, compare, duration, real_notes, report


def edits(_):
    notes = pl.Series(real_notes(1000) * 100) + pl.int_range(100_000, eager=True).cast(str)
    made = []
    seconds = best(lambda: made.append(make_edits(notes, load_lexicon())), 1)
    report(
        "edits for 100,000 real notes", f"{duration(seconds)} for {made[0].height:,} edits, limit 30 s", seconds < 30
    )


def phrases(_):
    made = make_edits(ab.synthetic_events(21_000)["notes"], load_lexicon())
    trials = made.join(pl.DataFrame({"model": list("abcdef")}), how="cross").head(1_000_000)
    random = np.random.default_rng(0)
    trials = trials.with_columns(
        event_id="note",
        original_label=pl.lit("V"),
        label=np.where(random.random(trials.height) < 0.05, "B", "V"),
        original_confidence=0.9,
        confidence=random.random(trials.height),
    )
    seconds = best(lambda: ab.phrases(trials), 2)
    report(f"phrases on {trials.height:,} trials", f"{duration(seconds)}, limit 5 s", seconds < 5)


def attributions(_):
    import torch
    import transformers
    from captum.attr import LayerIntegratedGradients

    from acledbias.models import open_backend
    from acledbias.models.prompts import build_prompt
    from acledbias.trace.gradients import Attributor
    from benchmarks.inference import ENCODER, SENTIMENT, each

    notes, theirs, mine = real_notes(8), [], []
    model, tokenizer = (
        transformers.AutoModelForSequenceClassification.from_pretrained(ENCODER).eval(),
        transformers.AutoTokenizer.from_pretrained(ENCODER),
    )
    method = LayerIntegratedGradients(lambda ids: model(ids).logits, model.distilbert.embeddings)

    def plain(texts):
        for note in texts:
            ids = tokenizer(note, return_tensors="pt")["input_ids"]
            baseline = torch.cat([ids[:, :1], 0 * ids[:, 1:-1], ids[:, -1:]], 1)
            theirs.append(method.attribute(ids, baseline, target=0, n_steps=50)[0].sum(-1).detach().numpy())

    attributor = Attributor(open_backend(f"hf:{ENCODER}").answerer(build_prompt(SENTIMENT)))
    seconds = each(lambda texts: mine.extend(attributor.attribute(note, 0, "") for note in texts), notes)
    compare("attributions, a note", seconds, {"a plain Captum loop": each(plain, notes)}, 2)
    least = min(
        np.corrcoef(attributor.piece_scores(note, 0)[1], scores)[0, 1]
        for note, scores in zip(notes, theirs[1:], strict=True)
    )
    worst = max(abs(row["delta"]) / max(abs(row["logit_difference"]), 1) for row in mine)
    report(
        "their agreement",
        f"correlation with plain Captum at least {least:.4f}; sums within {worst:.1%} of the logit difference",
    )


PARTS, NEED_SHARED = (edits, phrases, attributions), (edits, attributions)
