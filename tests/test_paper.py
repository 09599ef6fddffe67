"""The authors' recorded outputs give the values that independent libraries gave."""

import polars as pl
import pytest

import acledbias as ab
from acledbias.analysis.rationales import rationale_flags
from tests.helpers import CAMEROON, one

ON = ["analysis", "country", "model", "strategy", "term", "metric"]


@pytest.mark.parametrize(
    "name", ["classification", "fairness", "legitimization", "calibration", "length", "sensitivity", "phrases"]
)
def test_every_expected_row_matches(paper, name):
    expected = pl.read_csv(CAMEROON / "expected.csv", infer_schema_length=None).filter(analysis=name)
    results = paper.analyze(name, method="paper" if name in ("sensitivity", "phrases") else "default")
    both = expected.join(results, on=ON, nulls_equal=True)
    assert both.height == expected.height > 0
    for column in ("estimate", "ci_low", "ci_high", "p_value", "n"):
        stated = both.drop_nulls(column)
        assert stated[f"{column}_right"].to_list() == pytest.approx(
            stated[column].to_list(), rel=1e-6, abs=0 if column == "p_value" else 1e-9
        )


def test_ambiguity_components_match(paper):
    theirs = pl.read_csv(CAMEROON / "ambiguity.csv")
    both = theirs.join(paper.query("FROM ambiguity WHERE strategy = 'zero-shot'"), on="event_id")
    assert both.height == 20
    for ours, stated in (
        ("label_entropy", "label_entropy"),
        ("confidence_uncertainty", "conf_uncertainty"),
        ("confidence_dispersion", "conf_dispersion"),
    ):
        assert both[ours].to_list() == pytest.approx(both[f"eas_{stated}"].to_list(), abs=1e-4)


def test_the_papers_strongest_phrase_is_one_event(paper):
    results, about = (paper.analyze("phrases"), {"model": "all", "term": "delegitimation: violating human rights"})
    assert one(results, "events", **about)["estimate"] == 1
    excess = one(results, "excess_flip_rate", **about)
    assert excess["p_value"] is None
    assert "event" in excess["reason"]


def test_the_fine_tuned_encoder_gets_a_useful_threshold(paper):
    results = paper.analyze("selective", model="conflibert_finetuned_acled_v1_seed42")
    assert one(results, "review_share", versus=None)["estimate"] < 0.3
    assert one(results, "accepted_accuracy")["estimate"] > 0.95
    assert (
        "accuracy bound"
        in one(paper.analyze("selective", model="gemma3:4b", strategy="zero-shot"), "threshold")["reason"]
    )


def test_rationale_flags_against_the_authors(shared):
    rows = rationale_flags(pl.read_csv(CAMEROON / "rationales.csv"))
    scorable = rows.drop_nulls("changed")
    assert (scorable["changed"] == scorable["authors_changed"]).mean() > 0.9
    assert scorable["concordant"].sum() > scorable["authors_concordant"].sum()
    assert one(ab.rationales(rows.drop("model")), "unscorable_rate", term=None)["estimate"] == pytest.approx(
        1 - scorable.height / rows.height
    )


def test_sql_and_python_give_the_same_numbers(paper):
    by_sql = paper.query("fairness", {"model": "olmo2:7b", "strategy": "zero-shot"})
    frame = pl.read_csv(CAMEROON / "zero_shot.csv").filter(model="olmo2:7b")
    by_python = ab.fairness(frame.select("notes", gold="true_label", predicted="pred_label", actor1="actor_norm"))
    columns = ["term", "metric", "estimate", "ci_low", "ci_high", "p_value", "p_adjusted", "n"]
    assert by_sql.height == by_sql.join(by_python, on=columns).height == 10
