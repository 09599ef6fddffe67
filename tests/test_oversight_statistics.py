"""Calibration, thresholds and corrected counts."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy import optimize, special
from sklearn.isotonic import IsotonicRegression
from sklearn.metrics import brier_score_loss

import acledbias as ab
from acledbias.analysis.base import Settings
from acledbias.analysis.calibrators import Forecasts, ranked
from tests.helpers import CODES, noise, one


def forecasts(size, seed=0, *, informative=True):
    """An overconfident model: its logits are twice too large."""
    random = np.random.default_rng(seed)
    logits = random.normal(0, 4, (size, 6))
    gold = (logits + random.gumbel(size=(size, 6))).argmax(1)
    stated = special.softmax(2 * logits, axis=1)
    frame = pl.DataFrame(
        {
            "event_id": np.arange(size),
            "gold": CODES[gold],
            "predicted": CODES[stated.argmax(1)],
            "confidence": stated.max(1),
        }
    )
    if not informative:
        return frame.with_columns(pl.col("confidence").shuffle(seed))
    return frame.hstack(pl.DataFrame(stated, ab.ACLED.probability_columns))


def prepared(frame):
    """The forecasts, and the rows in their order."""
    data = ab.calibration.prepare(frame, Settings())
    rows = ranked(data.rows.with_columns(id="event_id"), data.settings)
    return next(Forecasts.each(data, rows)), rows


def test_isotonic_fits_agree_with_scikit_learn_fold_by_fold():
    answers, _ = prepared(forecasts(900).with_columns(pl.col("confidence").round(2)))
    ours = answers.cross_fitted()[0]["isotonic"]
    for fold in range(5):
        held = answers.fold == fold
        theirs = IsotonicRegression(out_of_bounds="clip").fit(answers.confidence[~held], answers.right[~held])
        assert ours[held] == pytest.approx(theirs.predict(answers.confidence[held]))


@pytest.mark.parametrize("on_vector", [True, False])
def test_the_temperature_agrees_with_scipy(on_vector):
    frame = forecasts(2000) if on_vector else forecasts(2000).drop("p_V")
    right = (frame["gold"] == frame["predicted"]).to_numpy()
    chances = (
        frame[ab.ACLED.probability_columns].to_numpy()
        if on_vector
        else np.c_[frame["confidence"], 1 - frame["confidence"]]
    )
    true = (frame["gold"].to_numpy()[:, None] == CODES).argmax(1) if on_vector else (~right).astype(int)
    loss = lambda t: -special.log_softmax(np.log(chances.clip(1e-6)) / t, axis=1)[np.arange(2000), true].sum()
    results = ab.calibration(frame)
    assert one(results, "temperature")["estimate"] == pytest.approx(
        optimize.minimize_scalar(loss, bounds=(0.1, 20)).x, rel=1e-4
    )
    assert one(results, "brier", term="raw")["estimate"] == pytest.approx(brier_score_loss(right, frame["confidence"]))


def test_no_event_is_scored_by_a_fit_that_saw_it_or_a_copy_of_it():
    frame = forecasts(60).with_columns(notes=(pl.col("event_id") // 2).cast(str))

    def scores(rows):
        answers, ordered = prepared(rows)
        return pl.DataFrame(answers.cross_fitted()[0]).hstack(ordered.select(event_id="id")).sort("event_id")

    before = scores(frame)
    for note in range(30):
        own, flipped = (
            pl.col("event_id") // 2 == note,
            pl.when(pl.col("gold") == pl.col("predicted"))
            .then(pl.col("gold").replace(dict(zip(CODES, np.roll(CODES, 1), strict=True))))
            .otherwise("predicted"),
        )
        after = scores(frame.with_columns(gold=pl.when(own).then(flipped).otherwise("gold")))
        assert after.filter(own).equals(before.filter(own))
        assert not after.equals(before)


def test_calibration_beats_a_constant_only_where_confidence_is_informative():
    useful, useless = ab.calibration(forecasts(2000)), ab.calibration(forecasts(2000, informative=False))
    for term in ("isotonic", "temperature"):
        assert one(useful, "brier_gain", term=term)["ci_low"] > 0
        assert one(useful, "ece", term=term)["estimate"] < one(useful, "ece", term="raw")["estimate"] / 2
        assert one(useless, "brier_gain", term=term)["reason"] == "not shown to beat a constant forecast"


def test_many_events_get_the_limit_of_the_bootstrap():
    frame = forecasts(12_000)
    ours, drawn = (
        ab.calibration(frame, **options).filter(pl.col("metric").str.starts_with("brier"))
        for options in ({}, {"method": "paper", "resamples": 40_000})
    )
    assert ours["method"].str.contains("limit").any()
    assert not drawn["method"].str.contains("limit").any()
    error = (drawn["ci_high"] - drawn["ci_low"]) / 3.92
    for bound in ("ci_low", "ci_high"):
        assert ((ours[bound] - drawn[bound]).abs() < 0.06 * error).all()


def test_each_unit_gets_what_it_gets_alone():
    units = [
        forecasts(300).with_columns(inclusion_probability=0.1 + pl.col("event_id") % 2 / 2),
        forecasts(700, 1, informative=False),
        forecasts(9, 2),
        forecasts(50, 3).with_columns(confidence=None),
        forecasts(40, 4).with_columns(gold=None),
        forecasts(200, 5).with_columns(pl.when(pl.col("event_id") % 7 > 0).then("predicted"), event_id=None),
    ]
    units = [unit.with_columns(model=pl.lit(str(at))) for at, unit in enumerate(units)]
    shuffled = pl.concat(units, how="diagonal_relaxed").sample(fraction=1, shuffle=True, seed=0)
    for analysis in (ab.calibration, ab.selective):
        assert_frame_equal(analysis(shuffled), pl.concat(map(analysis, units)), rel_tol=1e-12)


def test_the_interval_for_calibration_error_covers_a_true_zero():
    random = np.random.default_rng(0)
    confidence = random.uniform(0.3, 1, 60 * 400)
    frame = pl.DataFrame(
        {
            "sample": np.arange(len(confidence)) // 400,
            "gold": "V",
            "predicted": np.where(random.random(len(confidence)) < confidence, "V", "B"),
            "confidence": confidence,
        }
    )
    assert (
        ab.calibration(frame, resamples=200).filter(metric="ece", term="raw")["ci_low"] == 0
    ).mean() >= 0.95 - noise(0.05, 60)


@pytest.mark.parametrize("stratified", [False, True])
def test_the_threshold_meets_its_bounds_on_fresh_events(stratified):
    random, runs, size = np.random.default_rng(0), 300, 200_000
    state = random.random(size) < 0.2
    confidence = np.where(state, random.beta(9, 0.5, size), random.beta(6, 0.6, size))
    right, gold = random.random(size) < confidence, random.choice(3, size)
    world = pl.DataFrame(
        {"gold": CODES[gold], "predicted": CODES[np.where(right, gold, (gold + 1) % 3)], "confidence": confidence}
    )
    chance = np.where(state, 500 / state.sum(), 500 / (~state).sum()) if stratified else np.full(size, 1000 / size)
    held, shares = 0, []
    world = world.with_columns(inclusion_probability=chance)
    drawn = pl.concat(world.filter(random.random(size) < chance).with_columns(sample=run) for run in range(runs))
    for level in ab.selective(drawn).filter(metric="threshold")["estimate"]:
        accepted = confidence >= (level or 2)
        held += not accepted.any() or (right[accepted].mean() >= 0.95 and (accepted & ~right)[gold == 0].mean() <= 0.05)
        shares.append(accepted.mean())
    assert held / runs >= 0.95
    assert np.median(shares) > 0.5


def test_missed_harm_blocks_a_threshold_that_accuracy_would_allow():
    frame = pl.DataFrame(
        {
            "gold": ["V"] * 100 + ["B"] * 1900,
            "predicted": ["B"] * 20 + ["V"] * 80 + ["B"] * 1900,
            "confidence": 0.9,
            "actor_group": "state",
        }
    )
    results = ab.selective(frame)
    assert "missed V events" in one(results, "threshold")["reason"]
    assert one(results, "review_share", versus="state")["estimate"] == 1
    assert one(ab.selective(frame, max_missed=0.5), "threshold")["estimate"] == 0.9


def test_the_coverage_curve_is_weighted_and_counts_invalid_answers():
    frame = pl.DataFrame(
        {
            "gold": "V",
            "predicted": ["V", "B", "V", None],
            "confidence": [0.95, 0.9, 0.5, 1.0],
            "inclusion_probability": [0.25, 0.5, 1, 1],
        }
    )
    results = ab.selective(frame)
    assert one(results, "coverage", x=0.9, versus=None)["estimate"] == 6 / 8
    assert one(results, "accuracy", x=0.9, versus=None)["estimate"] == pytest.approx(4 / 6)
    assert one(results, "coverage", x=0.9, versus="V")["estimate"] == 4 / 5


@pytest.mark.parametrize("mix", [[0.35, 0.35, 0.03, 0.03, 0.01, 0.23], [0.05, 0.1, 0.02, 0.6, 0.2, 0.03]])
def test_corrected_counts_cover_in_every_cell_whatever_the_mix(mix):
    random, runs, size = np.random.default_rng(0), 150, 2000
    gold = random.choice(6, runs * size, p=mix)
    predicted = np.where(random.random(len(gold)) < 0.85, gold, random.choice([0, 0, 1, 5], len(gold)))
    checked = np.arange(len(gold)) % size < 150
    frame = pl.DataFrame(
        {
            "sample": (np.arange(len(gold)) // size).astype(str),
            "truth": CODES[gold],
            "predicted": CODES[predicted],
            "actor_group": random.choice(["state", "non_state"], len(gold), p=[0.3, 0.7]),
        }
    )
    results = ab.counts(
        frame.with_columns(gold=pl.when(pl.Series(checked)).then("truth"), inclusion_probability=150 / size)
    ).filter(metric="count")
    truths = pl.concat(
        [
            frame.group_by("sample", term="truth", versus=group).len()
            for group in (pl.col("actor_group"), pl.lit(None, pl.String))
        ]
    )
    both = results.join(truths, on=["sample", "term", "versus"], how="left", nulls_equal=True).with_columns(
        pl.col("len").fill_null(0)
    )
    cells = both.group_by("term", "versus").agg(
        covers=pl.col("len").is_between("ci_low", "ci_high").mean(), bias=(pl.col("estimate") - pl.col("len")).mean()
    )
    assert cells.height == 18
    assert cells["covers"].min() >= 0.95 - noise(0.05, runs)
    assert cells["bias"].abs().max() < 15


@pytest.mark.parametrize(("chance", "reason"), [(None, "random part of these same events"), (0.9, "stands for")])
def test_counts_refuse_without_a_random_part_of_the_same_events(chance, reason):
    frame = pl.DataFrame({"gold": ["V"] * 50 + [None] * 950, "predicted": "V"}).with_columns(
        inclusion_probability=pl.lit(chance, pl.Float64)
    )
    assert reason in one(ab.counts(frame), "count", term="V")["reason"]
