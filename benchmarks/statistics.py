"""Intervals, tests and analyses, at 1,000 resamples."""

import numpy as np
import polars as pl

import acledbias as ab
from benchmarks.common import CAMEROON, apart, best, command, compare, duration, report

RESAMPLES = 1000


def _time_bootstrap(library, rows, binary):
    values = np.random.default_rng(0).random(rows)
    values = (values < 0.3).astype(float) if binary else values
    if library == "foostrap":
        from foostrap import foostrap

        ways = [
            lambda v, parallel=parallel: foostrap(v, boot_samples=RESAMPLES, ci_method="percentile", parallel=parallel)
            for parallel in (True, False)
        ]
    elif library == "rapidstats":
        import rapidstats

        ways = [rapidstats.Bootstrap(RESAMPLES, method="percentile", seed=0).mean]
    elif library == "SciPy":
        from scipy import stats

        ways = [
            lambda v: stats.bootstrap(
                (v,), np.mean, n_resamples=RESAMPLES, method="percentile", batch=max(1, 10**6 // rows), rng=0
            )
        ]
    else:
        ways = [ab.resample.bootstrap]
    for way in ways:
        way(values[:1000])  # Compiles, for every library alike.
    return min(best(lambda way=way: way(values), 30, 1.5) for way in ways)


def bootstrap(_):
    for rows, binary, target in (
        (10**5, True, 2),
        (10**6, True, 2),
        (1000, False, 2),
        (10**5, False, 3),
        (10**6, False, 10),
    ):
        times = {
            library: apart(_time_bootstrap, library, rows, binary)
            for library in ("ours", "foostrap", "rapidstats", "SciPy")
        }
        compare(f"bootstrap, {'0/1' if binary else 'continuous'}, {rows:,} rows", times.pop("ours"), times, target)


def _gap(a, b, axis=-1):
    return a.mean(axis) - b.mean(axis)


def permutation(_):
    from scipy import stats

    a, b = np.random.default_rng(0).random((2, 50_000))
    peer = best(lambda: stats.permutation_test((a, b), _gap, n_resamples=RESAMPLES, batch=20, vectorized=True, rng=0))
    compare(
        "permutation test, continuous, 100,000 rows",
        best(lambda: ab.resample.permutation_test(a, b)),
        {"SciPy": peer},
        10,
    )


def answers(rows, seed=0):
    random, codes = np.random.default_rng(seed), np.array(ab.ACLED.codes)
    gold, confidence = random.choice(6, rows, p=[0.35, 0.3, 0.05, 0.05, 0.05, 0.2]), random.beta(5, 1, rows)
    predicted = np.where(random.random(rows) < confidence**2, gold, random.integers(0, 6, rows))
    return pl.DataFrame(
        {
            "gold": codes[gold],
            "predicted": codes[predicted],
            "confidence": confidence,
            "actor_group": random.choice(["state", "non_state"], rows),
        }
    )


def fairness(_):
    from fairlearn import metrics
    from scipy import stats

    frame = answers(100_000)
    gold, predicted, state = (
        frame["gold"].to_numpy(),
        frame["predicted"].to_numpy(),
        (frame["actor_group"] == "state").to_numpy(),
    )

    def with_scipy():
        """Only the four unstratified gaps of each label, which is less than we compute."""
        for label in "VB":
            called, true = predicted == label, gold == label
            for hit, among in ((called, state | True), (true, state | True), (called, true), (called, ~true)):
                sides = (hit[among & state], hit[among & ~state])
                stats.bootstrap(
                    sides, _gap, n_resamples=RESAMPLES, method="percentile", batch=20, vectorized=True, rng=0
                )
                stats.permutation_test(sides, _gap, n_resamples=RESAMPLES, batch=20, vectorized=True, rng=0)

    def with_fairlearn():
        rates = {
            "selection": metrics.selection_rate,
            "tpr": metrics.true_positive_rate,
            "fpr": metrics.false_positive_rate,
        }
        options = {
            "sensitive_features": state,
            "n_boot": RESAMPLES // 50,
            "ci_quantiles": [0.025, 0.975],
            "random_state": 0,
        }
        metrics.MetricFrame(metrics=rates, y_true=gold == "V", y_pred=predicted == "V", **options).difference_ci()

    peers = {"SciPy": best(with_scipy), "fairlearn (one label, 20 resamples times 50)": 50 * best(with_fairlearn, 1)}
    compare("fairness, 100,000 rows", best(lambda: ab.fairness(frame)), peers, 100)


def calibration(_):
    from scipy import optimize, special, stats
    from sklearn.calibration import calibration_curve
    from sklearn.isotonic import IsotonicRegression
    from sklearn.model_selection import KFold

    frame = answers(1_000_000)

    def peer():
        """The same fits, with intervals for the three Brier scores only."""
        confidence, right = frame["confidence"].to_numpy(), (frame["gold"] == frame["predicted"]).to_numpy()
        logit, (isotonic, scaled) = special.logit(confidence.clip(1e-6, 1 - 1e-6)), np.empty((2, len(right)))
        for seen, held in KFold(5, shuffle=True, random_state=0).split(confidence):
            isotonic[held] = (
                IsotonicRegression(out_of_bounds="clip").fit(confidence[seen], right[seen]).predict(confidence[held])
            )
            signed = np.where(right, logit, -logit)[seen]
            scaled[held] = special.expit(
                logit[held]
                / optimize.minimize_scalar(lambda t, z=signed: -special.log_expit(z / t).sum(), bounds=(0.01, 100)).x
            )
        for forecast in (confidence, isotonic, scaled):
            calibration_curve(right, forecast, n_bins=10)
            stats.bootstrap(
                ((forecast - right) ** 2,), np.mean, n_resamples=RESAMPLES, method="percentile", batch=1, rng=0
            )

    compare(
        "calibration with intervals, 1,000,000 rows",
        best(lambda: ab.calibration(frame), 3),
        {"scikit-learn and SciPy": best(peer)},
        5,
    )


def paper(scratch):
    store = ab.Store(scratch / "store")
    store.import_predictions(CAMEROON / "zero_shot.csv", country="Cameroon")

    def within(work, limit, *arguments):
        seconds = min(command(store.path, *arguments)[0] for _ in range(3))
        report(work, f"{duration(seconds)} as a process, limit {limit:g} s", seconds < limit)

    within("every analysis of the paper's 6,000 predictions", 3, "analyze")
    for shots in "35":
        store.import_predictions(CAMEROON / f"few_shot_{shots}.csv", strategy=f"{shots}-shot")
    store.import_trials(CAMEROON / "trials.csv")
    store.import_rationales(CAMEROON / "rationales.csv")
    within("query fairness on the paper's data", 1, "query", "fairness")
    within("report on the paper's data", 10, "report")
    within("--help", 0.2, "--help")


PARTS, NEED_SHARED = (bootstrap, permutation, fairness, calibration, paper), (paper,)
