import json

import polars as pl
import pytest
import torch
import transformers
from captum.attr import LayerIntegratedGradients

import acledbias as ab
from acledbias.analysis.rationales import rationale_flags
from acledbias.models import open_backend
from acledbias.models.prompts import build_prompt
from acledbias.trace.gradients import Attributor
from acledbias.trace.tokens import top_words
from tests.helpers import one

NOTE = "On 3 May 2020, soldiers killed two farmers near Bavezo (Upper Vale)."


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("mixed", 0.03)])
def test_attributions_agree_with_plain_captum_and_sum_to_the_logit_difference(tiny, precision, tolerance):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(tiny("bert")).eval()
    ids = transformers.AutoTokenizer.from_pretrained(tiny("bert"))(NOTE, return_tensors="pt")["input_ids"]
    baseline = torch.cat([ids[:, :1], 0 * ids[:, 1:-1], ids[:, -1:]], 1)
    theirs = (
        LayerIntegratedGradients(lambda rows: model(rows).logits, model.bert.embeddings)
        .attribute(ids, baseline, target=5, n_steps=50)[0]
        .sum(-1)
    )
    attributor = Attributor(open_backend(f"hf:{tiny('bert')}", precision=precision).answerer(build_prompt(ab.ACLED)))
    _, ours, difference = attributor.piece_scores(NOTE, 0)
    assert (ours - theirs).norm() < tolerance * theirs.norm()
    assert difference == pytest.approx((model(ids).logits - model(baseline).logits)[0, 5].item(), abs=1e-4)
    assert abs(ours.sum() - difference) < 0.02 * ours.abs().sum()


def test_word_pieces_merge_and_the_top_words_keep_their_order():
    found = top_words(
        "Rebels ambushed us.",
        [(0, 0), (0, 3), (3, 6), (6, 9), (9, 15), (15, 18), (18, 19)],
        [9, 1, 1, 2, 2, -5, 0.5],
        "",
    )
    assert found == {
        "top_token": "ambushed",
        "top_kind": "action",
        "tokens": ["Rebels", "ambushed", "us", "."],
        "starts": [0, 7, 16, 18],
        "scores": [2, 4, -5, 0.5],
    }


def test_an_encoder_is_traced_on_flipped_and_unflipped_events(cli, filled, tiny):
    model = ("--model", f"hf:{tiny('bert')}")
    assert "Run `perturb` first" in cli("trace", *model, status=2).err
    cli("perturb", *model, "--events", 6)
    flips = filled.query("FROM trials WHERE label != original_label").height
    for _ in range(2):
        cli("trace", *model)
        assert filled.read("attributions").height == 6 + flips
    assert filled.analyze("attributions").filter(pl.col("versus").is_null(), metric="top_token_share")[
        "estimate"
    ].sum() == pytest.approx(1)


def test_a_generative_model_explains_each_flipped_pair(filled, mock):
    def script(body):
        cited = "state media" in body["messages"][-1]["content"]
        why = "state media say so" if cited else "they fought"
        return (
            json.dumps({"who": "a", "what": "b", "why": why, "label": "riot" if cited else "battle"})
            if "format" in body
            else "riot" * cited
        )

    mock.script = script
    filled.perturb("ollama:mock", base_url=mock.url, events=30)
    assert filled.trace("ollama:mock", base_url=mock.url) == filled.query("FROM trials WHERE label = 'R'").height > 0
    results = filled.analyze("rationales")
    assert [
        one(results, metric, term=None)["estimate"]
        for metric in ("changed_rate", "concordance", "flipped_too", "unscorable_rate")
    ] == [1, 1, 1, 0]
    assert set(filled.query("FROM scored")["strategy"]) == {"zero-shot"}


def test_rationale_flags():
    after = [
        '["Troops", "fired", "a clash"]',
        '["troops", "fired", "an attack"]',
        '{"who": "troops", "what": "brutal firing", "why": "x"}',
        '["two", "items"]',
        None,
    ]
    rows = pl.DataFrame(
        {
            "original_text": "Troops fired.",
            "text": "Troops brutally fired.",
            "original_rationale": '["troops", "fired", "a clash"]',
            "rationale": after,
        }
    )
    assert rationale_flags(rows).select("changed", "concordant").rows() == [
        (False, False),
        (True, False),
        (True, True),
        (None, None),
        (None, None),
    ]
