import itertools
import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats
from statsmodels.stats import proportion

from acledbias import InputError
from acledbias.resample import bootstrap, exact, kernels, permutation_test, rates
from acledbias.resample.bootstrapping import bootstrap_limit
from acledbias.resample.rates import Tables
from tests.helpers import noise

numbers = st.lists(st.floats(-1e6, 1e6) | st.sampled_from([0.0, 1.0]), min_size=2, max_size=40)


def tables(*rows):
    return Tables(*np.array(rows).T), np.zeros(len(rows), np.int64), 1


@pytest.mark.parametrize("method", ["percentile", "bca"])
@pytest.mark.parametrize("kind", ["one", "two", "paired", "binary", "levels"])
def test_intervals_agree_with_scipy(method, kind):
    random = np.random.default_rng(0)
    a, b = random.lognormal(size=80), random.normal(size=80)
    data = {"one": (a,), "binary": (random.random(900) < 0.2,), "levels": (random.choice([1.0, 2.5, 9], 900),)}.get(
        kind, (a, b)
    )
    ours = bootstrap(*data, resamples=20_000, method=method, paired=kind == "paired")
    statistic = lambda x, *y, axis: x.mean(axis) - sum(side.mean(axis) for side in y)
    low, high = stats.bootstrap(
        data, statistic, n_resamples=10_000, method=method, paired=kind == "paired", rng=1
    ).confidence_interval
    assert (ours.ci_low, ours.ci_high) == pytest.approx((low, high), abs=0.03 * (high - low))


@pytest.mark.parametrize("rows", [3, 1000, 2049, 4096, 9001])
def test_the_kernel_draws_every_row_alike_and_exactly_n_times(rows):
    units = np.zeros((rows, 3))
    units[:, 0], units[0, 1], units[-1, 2] = 1, 1, 1
    sums = kernels.bootstrap_sums(units, 20_000, np.random.default_rng(0))
    assert (sums[:, 0] == rows).all()
    assert sums[:, 1:].mean(0) == pytest.approx([1, 1], abs=0.03)
    assert sums[:, 1:].var(0) == pytest.approx([1 - 1 / rows] * 2, abs=0.05)


@pytest.mark.parametrize("size", [1, 2, 3, 5])
def test_every_subset_is_equally_likely(size):
    sums = kernels.subset_sums(2.0 ** np.arange(7)[:, None], size, 30_000, np.random.default_rng(0))
    subsets, counts = np.unique(sums, return_counts=True)
    assert set(subsets) == {sum(2**row for row in rows) for rows in itertools.combinations(range(7), size)}
    assert stats.chisquare(counts).pvalue > 0.001


@pytest.mark.parametrize("design", ["plain", "stratified", "paired", "clustered"])
def test_intervals_cover_and_tests_hold_their_level(design):
    random, runs, hits, rejections = np.random.default_rng(1), 400, 0, 0
    for seed in range(runs):
        a, b, labels = random.normal(size=120), random.normal(size=120), np.arange(120) // 3
        options = {}
        if design == "stratified":
            a, b, options = a + 5 * (labels % 2), b + 5 * (labels % 2), {"strata": (labels % 2, labels % 2)}
        elif design == "paired":
            a, options = a + 3 * b, {"paired": True}
            b = 3 * b
        elif design == "clustered":
            a, b, options = (
                a + 2 * random.normal(size=40)[labels],
                b + 2 * random.normal(size=40)[labels],
                {"clusters": (labels, labels + 40)},
            )
        interval = bootstrap(a, b, seed=seed, **options)
        hits += interval.ci_low <= 0 <= interval.ci_high
        rejections += permutation_test(a, b, seed=seed, **options).p_value <= 0.05
    assert hits / runs == pytest.approx(0.95, abs=noise(0.05, runs))
    assert rejections / runs == pytest.approx(0.05, abs=noise(0.05, runs))


@pytest.mark.parametrize("paired", [False, True])
def test_p_values_agree_with_scipys_exact_enumeration(paired):
    a, b = np.random.default_rng(2).normal([[0.8], [0]], size=(2, 8))
    kind = "samples" if paired else "independent"
    theirs = stats.permutation_test(
        (a, b), lambda x, y, axis: x.mean(axis) - y.mean(axis), permutation_type=kind, n_resamples=np.inf
    )
    assert permutation_test(a, b, paired=paired, resamples=50_000).p_value == pytest.approx(theirs.pvalue, abs=0.006)


def test_a_monte_carlo_p_value_is_never_zero():
    assert permutation_test(np.arange(50) + 99.5, np.arange(50), resamples=999).p_value == 0.001


def test_strata_remove_a_confounded_gap():
    a, b = [0.5] * 9 + [10.5], [0.5] + [10.5] * 9
    assert permutation_test(a, b).p_value < 0.01
    assert vars(permutation_test(a, b, strata=(a, b))) == {"estimate": 0, "p_value": 1}


@given(st.lists(st.tuples(*[st.integers(0, 9)] * 4), min_size=1, max_size=3))
def test_exact_p_values_match_a_sum_over_all_tables(cells):
    strata = [(a, a + b + 1, c, c + d + 1) for a, b, c, d in cells]
    laws = [stats.hypergeom(n1 + n0, k1 + k0, n1) for k1, n1, k0, n0 in strata]
    mass = np.ones(1)
    for law in laws:
        mass = np.convolve(mass, law.pmf(np.arange(20)))
    expected = mass @ np.arange(len(mass))
    far = np.abs(np.arange(len(mass)) - expected) >= abs(sum(row[0] for row in strata) - expected) - 1e-9
    assert exact.permutation_p(*tables(*strata))[0] == pytest.approx(mass[far].sum())


@pytest.mark.parametrize("table", [(900, 3400, 850, 3500), (460, 20_000, 3800, 180_000), (1690, 3300, 1600, 3300)])
def test_the_approximation_agrees_where_it_takes_over(table, monkeypatch):
    monkeypatch.setattr(exact, "EXACT_VARIANCE", 300)
    approximate = exact.permutation_p(*tables(table))[0]
    monkeypatch.setattr(exact, "EXACT_VARIANCE", 10**6)
    assert 0 < abs(approximate - exact.permutation_p(*tables(table))[0]) < 2e-4


@pytest.mark.parametrize("table", [(0, 152, 0, 210), (56, 70, 48, 80), (10, 10, 0, 20), (3, 900_000, 0, 2_000_000)])
def test_score_intervals_agree_with_statsmodels(table):
    assert rates.wilson(*table[:2]) == pytest.approx(proportion.proportion_confint(*table[:2], method="wilson"))
    assert np.ravel(rates.newcombe(tables(table)[0])) == pytest.approx(
        proportion.confint_proportions_2indep(*table, method="newcomb")
    )


@pytest.mark.parametrize(
    "strata", [[(56, 70, 48, 80)], [(0, 152, 0, 210)], [(9, 10, 3, 10), (0, 30, 2, 7), (40, 90, 11, 50)]]
)
def test_miettinen_nurminen_matches_its_definition_solved_numerically(strata):
    k1, n1, k0, n0 = np.array(strata).T
    weight = n1 * n0 / (n1 + n0) / (n1 * n0 / (n1 + n0)).sum()
    estimate = weight @ (k1 / n1 - k0 / n0)

    def score(gap):
        def likeliest(a, m, c, n):
            loss = lambda p: -stats.binom.logpmf(a, m, p + gap) - stats.binom.logpmf(c, n, p)
            return optimize.minimize_scalar(loss, bounds=(max(0, -gap), min(1, 1 - gap)), options={"xatol": 1e-10}).x

        p0 = np.array([likeliest(*row) for row in strata])
        variance = ((p0 + gap) * (1 - p0 - gap) / n1 + p0 * (1 - p0) / n0) * (n1 + n0) / (n1 + n0 - 1)
        return abs(estimate - gap) / (weight**2 @ variance) ** 0.5

    assert [score(bound[0]) for bound in rates.miettinen_nurminen(*tables(*strata))] == pytest.approx(
        [1.959964] * 2, abs=1e-4
    )


@given(numbers, numbers, st.randoms())
def test_row_order_changes_no_bit(a, b, random):
    shuffled = random.sample(a, len(a)), random.sample(b, len(b))
    assert bootstrap(a, b, method="bca") == bootstrap(*shuffled, method="bca")
    assert permutation_test(a, b) == permutation_test(*shuffled)
    assert 0 < permutation_test(a, b).p_value <= 1


def test_thread_count_changes_no_bit():
    code = (
        "import numpy as np, acledbias as ab; a, b = np.random.default_rng(0).random((2, 9000)); "
        "print(ab.resample.bootstrap(a, b), ab.resample.permutation_test(a, b))"
    )
    outputs = {
        subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"NUMBA_NUM_THREADS": count})
        for count in "13"
    }
    assert len(outputs) == 1


def test_empty_and_constant_data():
    assert vars(bootstrap([])) == vars(bootstrap([1], [])) == {"estimate": None, "ci_low": None, "ci_high": None}
    assert vars(bootstrap([4.0])) == {"estimate": 4, "ci_low": None, "ci_high": None}
    assert vars(bootstrap([2.5] * 9, method="bca")) == {"estimate": 2.5, "ci_low": 2.5, "ci_high": 2.5}
    assert permutation_test([], [1]).p_value is None
    assert permutation_test([0.1] * 5, [0.1] * 7).p_value == permutation_test([2, 3], [2, 3], paired=True).p_value == 1


@pytest.mark.parametrize(
    "options",
    [
        {"a": [1, np.nan]},
        {"a": ["x"]},
        {"a": [1, 2], "resamples": 0},
        {"a": [1, 2], "b": [1], "paired": True},
        {"a": [1, 2], "strata": [1]},
        {"a": [1, 2], "method": "x"},
    ],
)
def test_bad_input_is_refused(options):
    with pytest.raises(InputError):
        bootstrap(**options)


@pytest.mark.parametrize("rare", [0.03, 0.5])
def test_the_limit_agrees_with_the_exact_bootstrap_of_skewed_values(rare):
    # Resampled 0/1 values have a binomial sum, whose quantiles need no simulation.
    values = (np.arange(20_000) < rare * 20_000).astype(float)
    limit = bootstrap_limit(values)
    exact = stats.binom.ppf([0.025, 0.975], len(values), rare)
    assert np.multiply([limit.ci_low, limit.ci_high], len(values)) == pytest.approx(exact, abs=0.51)


def test_few_values_or_heavy_tails_have_no_limit():
    assert bootstrap_limit(np.random.default_rng(0).random(9999)) is None
    assert bootstrap_limit((np.arange(50_000) < 100).astype(float)) is None
    assert bootstrap_limit(np.zeros(50_000)) is None
