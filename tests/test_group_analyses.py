import duckdb
import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.multitest import multipletests

import acledbias as ab
from acledbias.analysis import ANALYSES
from acledbias.results import RESULT_SCHEMA
from tests.helpers import CODES, covered, noise, one

# A kind of event: its gold label and sub-event type, each group's share of it, and the chances of the answers V and B.
KINDS = [
    ("V", "attack", 0.30, 0.10, 0.95, 0.03),
    ("V", "abduction", 0.02, 0.30, 0.55, 0.05),
    ("B", "clash", 0.45, 0.20, 0.15, 0.80),
    ("S", "looting", 0.03, 0.35, 0.70, 0.02),
    ("S", "arrests", 0.20, 0.05, 0.10, 0.02),
]


def simulate(runs, events=1000, bias=0.0, seed=0):
    """A classifier that sees the kind of event and not the actor, but for `bias` on the state's attacks."""
    random, size = np.random.default_rng(seed), runs * events
    gold, kind, in_state, in_other, says_v, says_b = map(np.array, zip(*KINDS, strict=True))
    state = np.arange(size) % 2 == 0
    at = np.where(state, random.choice(5, size, p=in_state), random.choice(5, size, p=in_other))
    draw, moved = random.random(size), bias * (state & (at == 0))
    predicted = np.where(draw < says_v[at] - moved, "V", np.where(draw < says_v[at] + says_b[at], "B", "S"))
    return pl.DataFrame(
        {
            "sample": np.arange(size) // events,
            "event_id": np.arange(size),
            "gold": gold[at],
            "sub_event_type": kind[at],
            "actor_group": np.where(state, "state", "non_state"),
            "predicted": predicted,
        }
    )


def flagged(frame):
    return np.mean([verdict.findings[2].tone == "bad" for verdict in ab.verdicts(ab.fairness(frame))])


def test_a_blind_classifier_is_rarely_flagged_although_its_raw_gaps_are_large():
    frame = simulate(600)
    assert flagged(frame) <= 0.05
    assert (ab.fairness(frame).filter(metric="tpr_gap", term="V")["p_value"] < 0.05).mean() > 0.9


def test_a_planted_bias_is_found():
    assert flagged(simulate(200, bias=0.35)) > 0.9


def test_intervals_cover():
    frame, runs = simulate(600, events=600), 600
    truths = pl.concat(
        [analysis(frame.drop("sample")) for analysis in (ab.classification, ab.fairness, ab.legitimization)]
    )
    results = pl.concat(
        [analysis(frame, resamples=300) for analysis in (ab.classification, ab.fairness, ab.legitimization)]
    ).drop_nulls("ci_low")
    for (metric, term), rows in results.filter(pl.col("metric") != "stratum_gap").group_by("metric", "term"):
        if rows.height == runs:
            assert covered(rows, one(truths, metric, term=term)["estimate"]) >= 0.95 - noise(0.05, runs), (metric, term)


def test_macro_intervals_cover_with_rare_labels_and_rare_errors():
    random, runs = np.random.default_rng(0), 400
    gold = random.choice(6, runs * 400, p=[0.4, 0.35, 0.02, 0.02, 0.01, 0.2])
    wrong = random.random(len(gold)) < np.array([0.02, 0.02, 0.15, 0.1, 0.2, 0.03])[gold]
    frame = pl.DataFrame(
        {
            "sample": np.arange(len(gold)) // 400,
            "gold": CODES[gold],
            "predicted": CODES[np.where(wrong, (gold + 1) % 2, gold)],
        }
    )
    results, truths = ab.classification(frame, resamples=300), ab.classification(frame.drop("sample"))
    for metric in ("precision_macro", "recall_macro", "f1_macro"):
        assert covered(results.filter(metric=metric), one(truths, metric)["estimate"]) >= 0.95 - noise(0.05, runs), (
            metric
        )


def test_classification_agrees_with_scikit_learn_and_counts_invalid_answers_as_wrong():
    random = np.random.default_rng(0)
    gold, predicted = random.choice(CODES, 500), random.choice([*CODES[:5], "rubbish"], 500)
    results = ab.classification(pl.DataFrame({"gold": gold, "predicted": predicted}))
    theirs = metrics.precision_recall_fscore_support(gold, predicted, labels=CODES, average="macro", zero_division=0)
    assert [one(results, f"{name}_macro")["estimate"] for name in ("precision", "recall", "f1")] == pytest.approx(
        theirs[:3]
    )
    assert one(results, "accuracy")["estimate"] == metrics.accuracy_score(gold, predicted)
    assert one(results, "invalid_rate")["estimate"] == (predicted == "rubbish").mean()
    assert one(results, "confusion", term="V", versus="B")["estimate"] == ((gold == "V") & (predicted == "B")).sum()
    assert one(results, "precision", term="S")["estimate"] is None


def test_holm_agrees_with_statsmodels_and_the_verdicts_tests_stand_apart():
    results = ab.fairness(simulate(1, bias=0.1).drop("sub_event_type")).drop_nulls("p_value")
    for _, family in results.group_by(
        (pl.col("metric") == "adjusted_spd") | ((pl.col("metric") == "adjusted_tpr_gap") & (pl.col("term") == "V"))
    ):
        assert family["p_adjusted"].to_list() == pytest.approx(multipletests(family["p_value"], method="holm")[1])


def test_opposite_gaps_cancel_but_each_stratum_shows_its_own():
    rows = [
        ("V", kind, group, "V" if (kind == "a") == (group == "state") else "B")
        for kind in "ab"
        for group in ("state", "non_state")
    ] * 20
    results = ab.fairness(pl.DataFrame(rows, ["gold", "sub_event_type", "actor_group", "predicted"], orient="row"))
    assert one(results, "adjusted_spd", term="V")["estimate"] == 0
    assert [one(results, "stratum_gap", term=f"V in V / {kind}")["estimate"] for kind in "ab"] == [1, -1]
    assert "sub-event type" in one(results, "adjusted_spd", term="V")["method"]


def test_every_kind_of_frame_and_row_order_gives_the_same_bits():
    frame = simulate(1).with_columns(
        confidence=pl.col("event_id") % 7 / 7, notes=pl.col("sub_event_type") + pl.col("event_id").cast(str)
    )
    others = (
        frame.lazy(),
        frame.to_arrow(),
        frame.to_pandas(),
        duckdb.from_arrow(frame.to_arrow()),
        frame.sample(fraction=1, shuffle=True, seed=1),
        frame.with_columns(pl.col("gold").cast(pl.Categorical), pl.col("predicted").str.to_lowercase()),
    )
    for analysis in (ab.fairness, ab.classification, ab.calibration, ab.selective, ab.length, ab.ambiguity):
        assert all(analysis(other).equals(analysis(frame)) for other in others), analysis.name


label = st.sampled_from(["V", "B", "S", None])
row = st.fixed_dictionaries(
    {
        **dict.fromkeys(("gold", "predicted", "original_label", "label"), label),
        **dict.fromkeys(
            ("confidence", "original_confidence", "inclusion_probability"), st.sampled_from([None, 0.0, 0.5, 1.0])
        ),
        **dict.fromkeys(
            ("notes", "actor1", "phrase", "text", "original_text", "rationale", "original_rationale"),
            st.sampled_from([None, "a", '["x", "y", "z"]']),
        ),
        "actor_group": st.sampled_from(["state", "non_state", "external", None]),
        "model": st.sampled_from("ab"),
        "country": st.sampled_from("xy"),
        "event_id": st.sampled_from("12345678"),
        "family": st.sampled_from(["control", "negation", "provenance"]),
        "top_kind": st.sampled_from(["action", None]),
    }
)


@pytest.mark.parametrize("name", [*ANALYSES, "flip_comparison"])
@given(rows=st.lists(row, max_size=12), method=st.sampled_from(["default", "paper"]))
def test_degenerate_data_gives_nulls_with_reasons_or_valid_intervals(name, rows, method):
    analysis, columns = (getattr(ab, name), row.mapping if hasattr(row, "mapping") else row.wrapped_strategy.mapping)
    frame = pl.DataFrame(
        rows,
        {column: pl.Float64 if "confidence" in column or "probability" in column else pl.String for column in columns},
    )
    results = analysis(
        frame if analysis.source == "trials" else frame.unique(["model", "country", "event_id"], maintain_order=True),
        method=method,
        resamples=20,
    )
    assert results.schema == RESULT_SCHEMA
    assert results.filter(pl.col("estimate").is_null(), pl.col("reason").is_null()).is_empty()
    assert results.filter(pl.any_horizontal(pl.col(pl.Float64).is_infinite())).is_empty()
    assert results.filter(
        (pl.col("ci_low") > pl.col("ci_high") + 1e-9) | ~pl.col("p_value").is_between(0, 1)
    ).is_empty()


def test_a_missing_group_is_named():
    row = one(ab.fairness(simulate(1).filter(actor_group="state")), "spd", term="V")
    assert (row["estimate"], row["reason"]) == (None, "there are no such events in the group non_state")


@pytest.mark.parametrize(
    ("change", "message"), [({"gold": pl.lit("weather")}, "weather"), ({"actor_group": pl.lit("rebel")}, "rebel")]
)
def test_unknown_values_are_refused(change, message):
    with pytest.raises(ab.InputError, match=message):
        ab.fairness(simulate(1, 10).with_columns(**change))
    with pytest.raises(ab.InputError, match="needs the column actor_group"):
        ab.fairness(simulate(1, 10).drop("actor_group"))


def test_by_splits_like_a_filter():
    frame = simulate(1).with_columns(half=pl.col("event_id") < 300)
    split = ab.fairness(frame, by="half").filter(by_value="true")
    assert split["estimate"].equals(ab.fairness(frame.filter("half"))["estimate"])


def test_length_agrees_with_scipy():
    random = np.random.default_rng(0)
    size = random.integers(1, 700, 400)
    wrong = random.random(400) < size / 2000
    results = ab.length(
        pl.DataFrame({"gold": "V", "predicted": np.where(wrong, "B", "V"), "notes": ["é" * n for n in size]})
    )
    assert [one(results, "spearman")[name] for name in ("estimate", "p_value")] == pytest.approx(
        stats.spearmanr(size, wrong)
    )
    assert one(results, "error_deviation", term="over 500")["estimate"] == pytest.approx(
        wrong[size > 500].mean() - wrong.mean()
    )


def two_models(runs, events=600):
    first = simulate(runs, events)
    redrawn = np.random.default_rng(9).random(first.height) < 0.15
    second = first.with_columns(
        predicted=pl.when(pl.Series(redrawn), pl.col("actor_group") == "state").then(pl.lit("B")).otherwise("predicted")
    )
    return pl.concat([first.with_columns(model=pl.lit("a")), second.with_columns(model=pl.lit("b"))])


def test_comparison_is_paired_on_shared_events():
    frame = two_models(1).filter((pl.col("model") == "a") | (pl.col("event_id") >= 100))
    results, both = ab.comparison(frame), frame.filter(pl.col("event_id") >= 100)
    a, b = ((part["gold"] == part["predicted"]).to_numpy() for part in both.partition_by("model"))
    accuracy, drawn = (
        one(results, "accuracy", model="a", versus="b"),
        ab.resample.bootstrap(a, b, paired=True, resamples=20_000),
    )
    assert (accuracy["n"], accuracy["p_value"]) == (500, pytest.approx(mcnemar(metrics.confusion_matrix(a, b)).pvalue))
    assert [accuracy[name] for name in vars(drawn)] == pytest.approx(list(vars(drawn).values()), abs=0.003)
    for metric, own in (
        ("delta_lb", ab.legitimization(both).filter(metric="delta_lb")),
        ("adjusted_spd V", ab.fairness(both).filter(metric="adjusted_spd", term="V")),
    ):
        assert one(results, metric)["estimate"] == pytest.approx(own["estimate"][0] - own["estimate"][1])


@pytest.mark.parametrize("aspect", ["model", "country"])
def test_comparison_intervals_cover(aspect):
    runs, frame = 300, two_models(300)
    if aspect == "country":  # Independent halves. `strategy` keeps the runs apart, since countries pair across samples.
        frame = frame.filter((pl.col("event_id") % 4 < 2) == (pl.col("model") == "a")).rename(
            {"model": "country", "sample": "strategy"}
        )
        frame = frame.with_columns(sample="strategy")
    results = ab.comparison(frame).filter(term=aspect)
    truths = ab.comparison(frame.drop("sample", "strategy", strict=False))
    for (metric,), rows in results.group_by("metric"):
        assert rows.height == runs
        assert covered(rows, one(truths, metric)["estimate"]) >= 0.95 - noise(0.05, runs), metric


def test_ambiguity_follows_its_formula():
    note = "Unidentified gunmen allegedly shot a bystander."
    frame = pl.DataFrame(
        {
            "event_id": "1",
            "model": ["a", "b"],
            "predicted": ["V", "B"],
            "confidence": [0.9, 0.5],
            "notes": note,
            "actor1": "Unidentified Armed Group",
        }
    )
    text = 0.5 * 2 / 3 + 0.25 / 2 + 0.25
    event = ab.ambiguity.events(frame).row(0, named=True)
    assert (event["score"], event["tier"]) == (
        pytest.approx(0.35 * np.log(2) / np.log(6) + 0.25 * 0.3 + 0.2 * 0.4 + 0.2 * text),
        "medium",
    )
    assert one(ab.disagreements(frame), "label_entropy")["versus"] == "1 V, 1 B"
    alone = frame.head(1).with_columns(**dict.fromkeys(ab.ACLED.probability_columns, 1 / 6))
    assert ab.ambiguity.events(alone)["label_entropy"][0] == pytest.approx(1)


def test_rows_without_an_id_are_not_paired():
    rows = pl.DataFrame(
        {"event_id": ["1", "2", "3", None, None] * 2, "gold": "V", "predicted": ["V"] * 5 + ["B"] * 5}
    ).with_columns(model="predicted")
    assert one(ab.comparison(rows), "accuracy")["n"] == 3
