"""Estimates and tests of flip rates, for trials that have a `term`, `flipped`, `shift` and `is_control`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from acledbias.analysis.base import Settings, result
from acledbias.analysis.gaps import as_tables
from acledbias.resample import permutation_test
from acledbias.resample.arrays import Floats
from acledbias.resample.exact import permutation_p
from acledbias.resample.rates import Bounds, Tables, Z, normal_tail, pooled_z_p, ratio, wilson

FEWEST_EVENTS = 5
_TERM = ["unit", "term"]
# Until the data show otherwise, an event's edits are taken to flip together. This many events' worth says so.
_PRIOR_EVENTS = 6
# With this many events whose answers vary, a pooled test is as good as normal.
_NORMAL_FROM = 100
_EXACT_RANKS = 50


def _cohens_h(first: Floats, second: Floats) -> Floats:
    effect: Floats = 2 * (np.arcsin(np.sqrt(first)) - np.arcsin(np.sqrt(second)))
    return effect


def event_method(trials: pl.DataFrame, settings: Settings) -> Iterator[pl.DataFrame]:
    # Where models are pooled, a text is one trial, with the share of them that it flipped.
    texts = trials.select(*_TERM, "event_id", "is_control", "shift", flipped=pl.col("flipped").cast(pl.Float64))
    if "edit_key" in trials.columns:
        edit = trials["edit_key"] if not trials["edit_key"].has_nulls() else trials["phrase"]
        pooled = trials["pooled"]
        shares = (
            texts.with_columns(edit=edit)
            .filter(pooled)
            .group_by(*_TERM, "event_id", "is_control", "edit")
            .agg(pl.col("shift", "flipped").mean())
        )
        texts = pl.concat([texts.filter(~pooled), shares.drop("edit")])
    flipped = pl.col("flipped")
    edits = texts.group_by(*_TERM, "event_id", "is_control").agg(
        hits1=flipped.sum().round(10),
        trials1=pl.len().cast(pl.Int64),
        squares1=(flipped * flipped).sum().round(10),
        shift=pl.mean("shift").round(12),
    )
    controls = edits.filter("is_control").select(
        "unit", "event_id", hits0="hits1", trials0="trials1", squares0="squares1"
    )
    events = edits.join(controls, on=["unit", "event_id"], how="left").with_columns(
        pl.col("hits0", "trials0", "squares0").fill_null(0)
    )
    events = events.sort(*_TERM, "event_id").with_columns(test=pl.struct(_TERM).rle_id())
    terms = events.unique("test", maintain_order=True).select(*_TERM, "is_control")
    tables, test, tests = as_tables(events), events["test"].to_numpy().astype(np.int64), terms.height

    def total(values: Any) -> Floats:
        return np.bincount(test, values, tests).astype(float)

    size, share = total(None), tables.rates[0]
    mean = total(share) / size
    yield result(terms, "events", size, n=total(tables.trials1), method="count")
    variance = (total((share - mean[test]) ** 2) + _PRIOR_EVENTS * mean * (1 - mean)) / (size - 1 + _PRIOR_EVENTS)
    effective = np.clip(np.nan_to_num(size * ratio(mean * (1 - mean), variance)), size, total(tables.trials1))
    yield result(
        terms,
        "flip_rate",
        mean,
        wilson(mean * effective, effective),
        n=size,
        method="mean over events; Wilson on the effective size",
    )

    paired, excess, weight = total(tables.weight > 0), tables.pooled_gap(test, tests), tables.weight
    p_value = np.where(paired >= FEWEST_EVENTS, _within_event_p(events, texts, tables, test, tests, settings), np.nan)
    few = pl.format(
        "only {} event(s) have this edit and a control; a test needs {}", pl.Series(paired.astype(int)), FEWEST_EVENTS
    )
    about = {"n": paired, "reason": "no event has both this edit and a control"}
    yield result(
        terms,
        "excess_flip_rate",
        excess,
        mean_gap_bounds(np.nan_to_num(tables.gap), weight, test, tests),
        p_value=p_value,
        method="Bonett-Price over events; permutation test within events",
        remark=pl.when(pl.Series(paired < FEWEST_EVENTS)).then(few),
        **about,
    ).filter(~pl.col("is_control"))
    rates = (ratio(total(weight * np.nan_to_num(rate)), total(weight)).clip(0, 1) for rate in tables.rates)
    yield result(terms, "cohens_h", _cohens_h(*rates), method="against the same events' controls", **about).filter(
        ~pl.col("is_control")
    )
    yield from _shifts(terms, events)


def mean_gap_bounds(gap: Floats, weight: Floats, test: Any, tests: int) -> Bounds:
    """A weighted mean over events, with two more imagined, whose gaps are 1 and -1."""
    total, typical = (
        np.bincount(test, weight, tests),
        ratio(np.bincount(test, weight, tests), np.bincount(test, weight > 0, tests)),
    )
    summed = np.bincount(test, weight * gap, tests)
    centre, estimate = summed / (total + 2 * typical), ratio(summed, total)
    spread = np.bincount(test, (weight * (gap - centre[test])) ** 2, tests) + 2 * typical**2 * (1 + centre**2)
    half = Z * np.sqrt(spread) / (total + 2 * typical)
    return np.clip(centre - half, -1, estimate), np.clip(centre + half, estimate, 1)


def _within_event_p(
    events: pl.DataFrame, texts: pl.DataFrame, tables: Tables, test: Any, tests: int, settings: Settings
) -> Floats:
    """Exact for one model's flips. Pooled models' shares are permuted by Monte Carlo."""
    hits, size = tables.hits1 + tables.hits0, tables.trials1 + tables.trials0
    squares = (events["squares1"] + events["squares0"]).to_numpy()
    of_shares = np.bincount(test, hits - squares, tests) > 1e-9
    p_values = permutation_p(tables.take(~of_shares[test]), test[~of_shares[test]], tests)
    if not of_shares.any():
        return p_values
    variance = tables.weight * np.maximum(squares - hits * hits / size, 0) / np.maximum(size - 1, 1)
    varies = variance > 1e-9
    excess = np.bincount(test, (tables.hits1 - tables.trials1 * hits / size) * varies, tests)
    normal = np.nan_to_num(
        2 * normal_tail(ratio(np.abs(excess), np.sqrt(np.bincount(test, variance * varies, tests)))), nan=1.0
    )
    p_values = np.where(of_shares, normal, p_values)
    small = of_shares & (np.bincount(test, varies, tests) < _NORMAL_FROM)
    chosen = events.filter(pl.Series(varies & small[test]), ~pl.col("is_control")).select("test", *_TERM, "event_id")
    controls = (
        chosen.drop("term").join(texts.filter("is_control"), on=["unit", "event_id"]).partition_by("test", as_dict=True)
    )
    for (position,), edits in chosen.join(texts, on=[*_TERM, "event_id"]).partition_by("test", as_dict=True).items():
        sides = (edits, controls[position,])
        strata = (sides[0]["event_id"].to_numpy(), sides[1]["event_id"].to_numpy())
        outcome = permutation_test(
            sides[0]["flipped"], sides[1]["flipped"], strata=strata, resamples=settings.resamples, seed=settings.seed
        )
        p_values[position] = outcome.p_value
    return p_values


def _shifts(terms: pl.DataFrame, events: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Each event's mean change of confidence, tested against none."""
    from scipy.special import stdtr, stdtrit

    shift = pl.col("shift")
    ranks = shift.filter(shift != 0).abs().rank()
    found = events.group_by("test", maintain_order=True).agg(
        n=shift.count(),
        mean=shift.mean(),
        deviation=shift.std(),
        median=shift.median(),
        moved=ranks.len(),
        signed=(ranks * shift.filter(shift != 0).sign()).sum(),
        spread=(ranks * ranks).sum().sqrt(),
        ranks=(2 * ranks.head(_EXACT_RANKS + 1)).cast(pl.Int64),
    )
    n, mean, deviation, signed, spread = (
        found[name].to_numpy().astype(float) for name in ("n", "mean", "deviation", "signed", "spread")
    )
    error, freedom = ratio(deviation, np.sqrt(n)), np.where(n >= FEWEST_EVENTS, n - 1, np.nan)
    half = stdtrit(freedom, 0.975) * error
    t = np.where(error == 0, np.where(mean == 0, 0, np.nan), ratio(np.abs(mean), error))
    about = {"n": n, "reason": "its answers have no confidence"}
    yield result(
        terms,
        "confidence_shift",
        mean,
        (mean - half, mean + half),
        p_value=2 * stdtr(freedom, -t),
        method="paired t-test over events",
        **about,
    )
    p_value = 2 * normal_tail(np.nan_to_num(ratio(np.abs(signed), spread)))
    for position in np.flatnonzero((found["moved"] <= _EXACT_RANKS).to_numpy() & (n >= FEWEST_EVENTS)):
        p_value[position] = _signed_rank_p(found["ranks"][int(position)].to_list(), 2 * signed[position])
    p_value = np.where(n >= FEWEST_EVENTS, p_value, np.nan)
    yield result(
        terms,
        "median_confidence_shift",
        found["median"],
        p_value=p_value,
        method="Wilcoxon signed-rank test over events",
        **about,
    )


def _signed_rank_p(ranks: list[int], signed: float) -> float:
    """Exact, ties included. Ranks are doubled, so that they are whole."""
    mass = np.zeros(sum(ranks) + 1)
    mass[0] = 1
    for rank in ranks:
        mass = (mass + np.roll(mass, rank)) / 2
    return min(1.0, float(mass[np.abs(2 * np.arange(len(mass)) - sum(ranks)) >= abs(signed) - 1e-9].sum()))


def paper_method(trials: pl.DataFrame, per_phrase: bool) -> Iterator[pl.DataFrame]:
    """Every row counts as an independent trial, as in the paper. That overstates the evidence."""
    from scipy.special import betaincinv
    from scipy.stats import fisher_exact

    terms = trials.group_by(*_TERM, "is_control").agg(
        hits1=pl.sum("flipped").cast(pl.Int64),
        trials1=pl.len().cast(pl.Int64),
        shift=pl.col("shift").sort().mean(),
        events=pl.n_unique("event_id"),
    )
    controls = terms.filter("is_control").select("unit", hits0="hits1", trials0="trials1")
    terms = (
        terms.join(controls, on="unit", how="left").with_columns(pl.col("hits0", "trials0").fill_null(0)).sort(_TERM)
    )
    tables = as_tables(terms)
    (hits, size, *_), tested = tables, (tables.trials0 > 0) & ~terms["is_control"].to_numpy()
    bounds = (
        np.nan_to_num(betaincinv(hits, size - hits + 1, 0.025)),
        np.nan_to_num(betaincinv(hits + 1, size - hits, 0.975), nan=1.0),
    )
    share = (hits + tables.hits0) / (size + tables.trials0)
    pearson = per_phrase & (np.minimum(share, 1 - share) * np.minimum(size, tables.trials0) >= 5)
    p_value = np.where(tested & pearson, pooled_z_p(tables), np.nan)
    cells = np.array([[hits, size - hits], [tables.hits0, tables.trials0 - tables.hits0]])
    for at in np.flatnonzero(tested & ~pearson):
        p_value[at] = fisher_exact(cells[:, :, at]).pvalue
    method = np.where(
        pearson, "rows; Clopper-Pearson; Pearson's chi-square", "rows; Clopper-Pearson; Fisher's test"
    ).tolist()
    yield result(terms, "events", pl.col("events"), n=size, method="count")
    yield result(terms, "flip_rate", tables.rates[0], bounds, p_value=p_value, n=size, method=method)
    yield result(
        terms, "confidence_shift", pl.col("shift"), n=size, method="rows", reason="its answers have no confidence"
    )
    for metric, estimate in (("excess_flip_rate", tables.gap), ("cohens_h", _cohens_h(*tables.rates))):
        yield result(terms, metric, estimate, n=size, method="rows", reason="there are no controls").filter(
            ~pl.col("is_control")
        )
