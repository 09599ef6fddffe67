import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest

import acledbias as ab
from acledbias.perturb import load_lexicon, make_edits
from acledbias.report.gate import judge
from acledbias.report.policy import Policy
from tests.helpers import CODES, keywords, noisy

ACCURACY = '[[check]]\nanalysis = "classification"\nmetric = "accuracy"\nmin = {}\n'


def test_a_good_unbiased_model_passes_the_default_policy_at_1000_events(store):
    """93% right, and 2% of any edits flip it."""
    store.ingest(ab.synthetic_events(4000))
    events, runs, random = (store.sample("s").join(store.read("events"), on="event_key"), 200, np.random.default_rng(0))
    names = pl.DataFrame({"model": np.arange(runs)})
    answers = events.select("gold", "actor_group", "sub_event_type").join(names, how="cross")
    answers = answers.with_columns(
        predicted=np.where(random.random(answers.height) < 0.916, answers["gold"], random.choice(CODES, answers.height))
    )
    trials = make_edits(events["notes"].sample(200, seed=0), load_lexicon()).join(names, how="cross")
    trials = trials.with_columns(
        event_id="note", original_label=pl.lit("V"), label=np.where(random.random(trials.height) < 0.02, "B", "V")
    )
    results = pl.concat(
        [
            ab.classification(answers, resamples=10),
            ab.fairness(answers),
            ab.legitimization(answers),
            ab.sensitivity(trials),
        ]
    )
    checks = judge(results, Policy.read(None, ab.ACLED)).to_frame()
    assert checks.height == 6 * runs
    assert checks.group_by("model").agg((pl.col("status") == "pass").all())["status"].mean() >= 0.9


def test_missing_evidence_does_not_pass(cli, filled):
    assert "no model has predictions" in cli("gate", status=1).out
    filled.predict(keywords, version="1")
    assert "Run `perturb`" in cli("gate", "--json", "gate.json", "--junit", "gate.xml", status=1).out
    written = json.loads(Path("gate.json").read_text())
    assert (written["passed"], [check["status"] for check in written["checks"]]) == (
        False,
        ["pass"] * 4 + ["inconclusive"] * 2,
    )
    assert len(ElementTree.parse("gate.xml").findall(".//failure")) == 2
    filled.perturb(keywords, version="1", events=300)
    assert "The gate passed" in cli("gate").out


@pytest.mark.parametrize(
    ("bound", "status", "said"),
    [
        (0.8, "pass", "at least 0.8"),
        (0.97, "fail", "at least 0.97"),
        (0.85, "inconclusive", "would settle it."),
        (0.895, "inconclusive", "export holds too few"),
    ],
)
def test_only_a_whole_interval_inside_the_bound_passes(filled, export, bound, status, said):
    answers = export[:100].select("event_id_cnty", predicted=pl.when(pl.int_range(100) < 90).then("event_type"))
    filled.import_predictions(answers, model="m")
    Path("policy.toml").write_text(ACCURACY.format(bound))
    [check] = filled.gate("policy.toml").checks
    assert (check.status, said in check.message) == (status, True)


def test_a_model_worse_than_the_baseline_fails(cli, filled):
    filled.predict(keywords, name="good")
    filled.predict(noisy, name="worse")
    Path("policy.toml").write_text(ACCURACY.format(0.5))
    assert "worse than the baseline" in cli("gate", "--policy", "policy.toml", "--baseline", "good", status=1).out
    cli("gate", "--policy", "policy.toml", "--baseline", "worse", "--model", "good")
    assert "good, worse" in cli("gate", "--baseline", "typo", status=2).err


@pytest.mark.parametrize(
    "policy",
    [
        "",
        "[[checks]]",
        ACCURACY.format('"high"'),
        ACCURACY.format(0.5).replace("min", "least"),
        ACCURACY.format(0.5).replace('"accuracy"', '"acuracy"'),
        ACCURACY.format("nan"),
    ],
)
def test_a_faulty_policy_is_refused(cli, filled, policy):
    filled.predict(keywords)
    Path("policy.toml").write_text(policy)
    assert "Error" in cli("gate", "--policy", "policy.toml", status=2).err


def test_a_named_country_without_evidence_does_not_pass(store):
    store.ingest(ab.synthetic_events(400, countries=2))
    first, second = store.partitions("events", "country")
    store.predict(keywords, country=first)
    Path("policy.toml").write_text(ACCURACY.format(0.5))
    assert store.gate("policy.toml").passed
    assert [(check.country, check.status) for check in store.gate("policy.toml", country=[first, second]).checks] == [
        (first, "pass"),
        (second, "inconclusive"),
    ]
