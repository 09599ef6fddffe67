"""Verdicts and the gate, from fresh results."""

from collections.abc import Iterator
from typing import Unpack

import polars as pl

from acledbias.actors import NON_STATE, STATE
from acledbias.analysis import ANALYSES
from acledbias.analysis.base import Options
from acledbias.data.files import PathLike
from acledbias.errors import InputError, check_choice
from acledbias.pipeline.alarms import REFUTED, refuted_audits
from acledbias.pipeline.analyze import analyses_named, compute, settings_for
from acledbias.pipeline.inputs import Inputs, Names, Scope, as_list
from acledbias.pipeline.samples import stored_countries
from acledbias.report import verdict
from acledbias.report.gate import FAIL, INCONCLUSIVE, Check, GateResult, judge
from acledbias.report.policy import Policy
from acledbias.results import KEYS
from acledbias.store import StoreFolder

_FOR_VERDICTS = [ANALYSES[name].brief or ANALYSES[name] for name in verdict.ANALYSES]


def verdicts(
    store: StoreFolder,
    *,
    sample: Names = None,
    model: Names = None,
    strategy: Names = None,
    country: Names = None,
    **options: Unpack[Options],
) -> list[verdict.Verdict]:
    """Five plain answers for each model, strategy, sample and country."""
    results = compute(store, _FOR_VERDICTS, Scope(sample, model, strategy, country), settings_for(store, options))
    return verdict.verdicts(results, store.taxonomy)


def gate(
    store: StoreFolder,
    policy: PathLike | None = None,
    *,
    baseline: str | None = None,
    sample: Names = None,
    model: Names = None,
    strategy: Names = None,
    country: Names = None,
    **options: Unpack[Options],
) -> GateResult:
    """Hold every model to a TOML policy, and to the `baseline` model in use. Missing evidence does not pass."""
    rules = Policy.read(policy, store.taxonomy)
    names = ["classification", *(bound.analysis for bound in rules.checks), *["comparison"] * bool(baseline)]
    with store.reading():
        if baseline:
            check_choice("model", baseline, store.partitions("predictions", "model"))
        named = {
            "sample": as_list(sample),
            "country": stored_countries(store, country) or [],
            "model": as_list(model),
            "strategy": as_list(strategy),
        }
        if baseline in named["model"]:
            raise InputError(f"{baseline} cannot be its own baseline.")
        models = [*as_list(model), baseline] if model and baseline else model
        settings = settings_for(store, options)
        scope = Scope(sample, models, strategy, country)
        results = compute(store, analyses_named(names, settings), scope, settings)
        outdated = Inputs(store, scope, settings).outdated("scored")
        group = pl.col("actor_group")
        halves = 2 * pl.min_horizontal((group == STATE).sum(), (group == NON_STATE).sum())
        sizes = (
            store.scan("events").drop_nulls("gold").group_by("country").agg(pl.len(), halves.alias("halves")).collect()
        )
    available = {
        (place, name): even if name == "fairness" else total
        for place, total, even in sizes.iter_rows()
        for name in names
    }
    asked = {name: values for name, values in named.items() if values}
    outcome = judge(results, rules, baseline=baseline, available=available, required=asked)
    redrawn = "the sample has been redrawn since this run. Repeat it, or name others with --model or --strategy."
    missing = (
        Check(sample, country, model, strategy, "evidence", INCONCLUSIVE, None, None, None, redrawn)
        for sample, country, model, strategy in outdated.rows()
    )
    return GateResult((*outcome.checks, *missing, *_alarms(outcome, refuted_audits(store))))


def _alarms(outcome: GateResult, refuted: pl.DataFrame) -> Iterator[Check]:
    """A model fails in a country where spot checks have refuted every audit that was judged."""
    judged = outcome.to_frame().select(KEYS).unique(maintain_order=True)
    standing = judged.join(refuted, on=KEYS, how="anti")
    for sample, country, model, strategy in judged.join(standing, on=KEYS[1:], how="anti", nulls_equal=True).rows():
        yield Check(sample, country, model, strategy, "spot checks", FAIL, None, None, None, f"{REFUTED}.")
