"""Is one model, strategy or country better than another?"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from acledbias.analysis.base import COUNT, EVENT, GROUP, Data, analysis, positions, records, result
from acledbias.analysis.flips import FEWEST_EVENTS, event_method, mean_gap_bounds
from acledbias.analysis.gaps import Gaps, counted, rate, with_strata
from acledbias.analysis.legitimization import legitimization
from acledbias.analysis.trials import IS_WORDING, with_flips
from acledbias.errors import InputError
from acledbias.resample import permutation_test, rates
from acledbias.resample.arrays import Floats
from acledbias.resample.exact import sign_p
from acledbias.resample.rates import Z, ratio
from acledbias.taxonomy import Taxonomy

MOST_COUNTRIES = 20
"""The countries with the most events are compared with each other."""
_STRATA = (GROUP, "sub_event_type", "note_tag")
_ASPECTS = ("model", "strategy", "country")


def rivals(units: pl.DataFrame, aspect: str) -> pl.DataFrame:
    """Each pair of units that differ in one aspect alone, once. Any strategy is set against zero-shot."""
    # A country's audit has a sample of its own.
    same = [name for name in (*_ASPECTS, "by_value", *["sample"] * (aspect != "country")) if name != aspect]
    ordered = units.sort(pl.col("strategy").ne_missing("zero-shot"), "unit").with_row_index("order")
    pairs = ordered.join(ordered.select(*same, rival="unit", versus=aspect, later="order"), on=same, nulls_equal=True)
    later = pl.col("order") > pl.col("later") if aspect == "strategy" else pl.col("order") < pl.col("later")
    return (
        pairs.filter(later, pl.col(aspect) != pl.col("versus"))
        .select("unit", "rival", "versus", term=pl.lit(aspect))
        .sort("unit", "rival")
    )


@analysis("event_id", "gold", "predicted", uses=(EVENT, *_STRATA), name="comparison", spans=_ASPECTS)
def _of_predictions(data: Data) -> Iterator[pl.DataFrame]:
    """Differences in accuracy, `delta_lb` and `adjusted_spd`: this row's unit minus the one in `versus`.

    `term` says whether they differ in model, strategy or country. Models and strategies are compared
    on the events that they share. Needs `event_id`, `gold` and `predicted`.
    """
    yield from _between_models(data)
    yield from _between_countries(replace(data, rows=data.rows.with_columns(pl.lit(1, pl.Int64).alias(COUNT))))


def _between_models(data: Data) -> Iterator[pl.DataFrame]:
    if data.settings.grouping.groups[2:]:
        raise InputError("`comparison` needs a grouping with two groups.")
    rows = data.labelled.select("unit", EVENT, "gold", "predicted", *_STRATA).drop_nulls(EVENT)
    pairs = pl.concat([rivals(data.units, "model"), rivals(data.units, "strategy")])
    if pairs.height and rows.height:
        yield from _paired(data, rows, pairs)


def _between_countries(data: Data) -> Iterator[pl.DataFrame]:
    sizes = (
        data.units.join(data.labelled.group_by("unit").agg(size=counted()), on="unit")
        .group_by("country")
        .agg(pl.max("size"))
    )
    largest = sizes.sort("size", "country", descending=[True, False]).head(MOST_COUNTRIES)
    countries = rivals(data.units.join(largest, on="country", how="semi"), "country")
    if countries.height:
        yield from _unpaired(data, countries)
    elif not any(rivals(data.units, aspect).height for aspect in ("model", "strategy")):
        yield result(
            data.units, "accuracy", None, reason="there is no other model, strategy or country to compare with"
        )


def _paired(data: Data, rows: pl.DataFrame, pairs: pl.DataFrame) -> Iterator[pl.DataFrame]:
    found: dict[str, list[Any]] = {}
    places = data.units.select("unit", place=pl.first("unit").over("sample", "country", "by_value"))
    place = places["place"].gather(rows["unit"])
    for (first,), answers in rows.with_columns(place).partition_by("place", as_dict=True).items():
        units = places.filter(place=first)["unit"]
        own = pairs.filter(pl.col("unit").is_in(units.implode()))
        if own.is_empty():
            continue
        events, given = _side_by_side(answers, units, data.settings.taxonomy)
        columns = tuple(units.search_sorted(own[name]).to_numpy() for name in ("unit", "rival"))
        for metric, values in _differences(data, events, given, columns):
            found.setdefault(metric, []).append(
                own.with_columns(**dict(zip(("d", "low", "high", "p", "n"), values, strict=True)))
            )
    for metric, frames in found.items():
        method = "paired; Bonett-Price; " + ("exact McNemar" if metric == "accuracy" else "z-test")
        bounds = (pl.col("low"), pl.col("high"))
        yield result(
            pl.concat(frames),
            metric,
            pl.col("d"),
            bounds,
            p_value=pl.col("p"),
            method=method,
            reason="they share no such events",
        )


def _side_by_side(answers: pl.DataFrame, units: pl.Series, taxonomy: Taxonomy) -> tuple[pl.DataFrame, Any]:
    """The events with their like together, and each unit's labels for them, with -1 where it was not asked."""
    number = answers[EVENT].to_numpy().astype(np.int64)
    number -= number.min()
    lookup = np.full(number.max() + 1, -1)
    lookup[number] = np.arange(len(number))
    asked = np.flatnonzero(lookup >= 0)
    events = (
        with_strata(answers[lookup[asked]].with_columns(number=asked)).sort("stratum", GROUP).with_row_index("position")
    )
    lookup[events["number"].to_numpy()] = events["position"].to_numpy()
    row = np.searchsorted(units.to_numpy(), np.arange(units[-1] + 1))[answers["unit"].to_numpy()]
    given = np.full((len(units), events.height), -1, np.int16)
    given[row, lookup[number]] = positions(answers["predicted"], taxonomy)
    if np.count_nonzero(given >= 0) < answers.height:
        raise InputError("`comparison` needs one row for each event_id, model and strategy, but some repeat.")
    return events, given


def _differences(
    data: Data, events: pl.DataFrame, given: Any, columns: tuple[Any, ...]
) -> Iterator[tuple[str, tuple[Any, ...]]]:
    taxonomy, (first, second) = data.settings.taxonomy, data.settings.grouping.groups
    cells = events.group_by("stratum", GROUP, "gold", maintain_order=True).agg(
        start=pl.first("position"), size=pl.len()
    )
    spans = [given[:, start : start + size] for start, size in cells.select("start", "size").iter_rows()]
    # Single precision counts exactly up to 2 ** 24.
    askeds = [(span >= 0).astype(np.float32 if span.shape[1] < 2**24 else float) for span in spans]
    overlaps = [(asked @ asked.T)[columns] for asked in askeds]

    def discordant(labels: list[str]) -> Floats:
        """For each cell and pair: the shared events where only the first, or only the second, gives the label."""
        counts = []
        for span, asked, both, label in zip(spans, askeds, overlaps, labels, strict=True):
            says = (span == taxonomy.codes.index(label)).astype(asked.dtype)
            only = says @ (asked - says).T
            counts.append((only[columns], only.T[columns], both))
        return np.array(counts, float).transpose(1, 0, 2)

    gained, lost, shared = discordant(cells["gold"].to_list()).sum(1)
    p_value = np.where(shared > 0, sign_p(gained, gained + lost), np.nan)
    yield ("accuracy", (ratio(gained - lost, shared), *rates.bonett_price(gained, lost, shared), p_value, shared))

    called = {label: discordant([label] * cells.height) for label in taxonomy.focus}
    if taxonomy.harm and taxonomy.combat:
        errors = [
            called[label][:, (cells["gold"] == gold).to_numpy()].sum(1)
            for label, gold in ((taxonomy.harm, taxonomy.combat), (taxonomy.combat, taxonomy.harm))
        ]
        counts = np.stack(errors, 1)
        yield "delta_lb", _contrast(counts, np.where(counts[2].all(0), [[1.0], [-1.0]], np.nan))
    side = cells[GROUP].replace_strict({first: 1, second: -1}, default=0, return_dtype=pl.Int8).to_numpy()[:, None]
    same_stratum = cells["stratum"].to_numpy()[:, None] == cells["stratum"].to_numpy()
    for label, counts in called.items():
        in_first, in_second = (same_stratum @ (counts[2] * (side == sign)) for sign in (1, -1))
        weight = np.nan_to_num(ratio(in_first * in_second, in_first + in_second)) * side
        yield f"adjusted_spd {label}", _contrast(counts, ratio(weight, weight.clip(0).sum(0)))


def _contrast(counts: Floats, weight: Floats) -> tuple[Any, ...]:
    """A weighted sum of the cells' paired differences. Each side shares one Bonett-Price correction."""
    gained, lost, shared = counts
    estimate = (weight * np.nan_to_num(ratio(gained - lost, shared))).sum(0)
    variance = weight**2 * np.nan_to_num(rates.paired_variance(gained, lost, shared, np.abs(weight)))
    return (*_normal(estimate, np.sqrt(variance.sum(0))), (shared * (np.abs(weight) > 0)).sum(0))


def _normal(estimate: Floats, error: Floats) -> tuple[Floats, ...]:
    return (estimate, estimate - Z * error, estimate + Z * error, 2 * rates.normal_tail(ratio(np.abs(estimate), error)))


def _unpaired(data: Data, pairs: pl.DataFrame) -> Iterator[pl.DataFrame]:
    counts = data.labelled.filter(pl.col("unit").is_in(pl.concat([pairs["unit"], pairs["rival"]]).unique().implode()))
    right = counts.group_by("unit").agg(hits=counted(pl.col("gold") == pl.col("predicted")), trials=counted())
    parts = [rate(right, "accuracy", right["hits"], right["trials"])]
    parts += [part for part in legitimization.compute(replace(data, rows=counts)) if part["metric"][0] == "delta_lb"]
    gaps = Gaps(data, with_strata(counts))
    for label in data.settings.taxonomy.focus:
        parts.append(gaps.adjusted(f"adjusted_spd {label}", gaps.tables(pl.col("predicted") == label, stratified=True)))
    for part in parts:
        yield unpaired_difference(pairs, part)


def unpaired_difference(pairs: pl.DataFrame, estimates: pl.DataFrame) -> pl.DataFrame:
    """From two independent estimates' intervals, by Zou and Donner's recovery of variances."""
    values = ("estimate", "ci_low", "ci_high", "n")
    own = estimates.select(
        "unit",
        "metric",
        *(
            pl.col(name).cast(pl.Float64) if name in estimates.columns else pl.lit(None, pl.Float64).alias(name)
            for name in values
        ),
    )
    both = (
        pairs.join(own, on="unit")
        .join(own, left_on=["rival", "metric"], right_on=["unit", "metric"])
        .sort("unit", "rival")
    )
    (a, a_low, a_high, a_n), (b, b_low, b_high, b_n) = (
        [both[name + side].to_numpy() for name in values] for side in ("", "_right")
    )
    below, above = np.hypot(a - a_low, b_high - b), np.hypot(a_high - a, b - b_low)
    p_value = _normal(a - b, np.where(a > b, below, above) / Z)[3]
    n = pl.Series(a_n + b_n).fill_nan(None)
    method = "unpaired; the two intervals combined; z-test"
    return result(
        both,
        pl.col("metric"),
        a - b,
        (a - b - below, a - b + above),
        p_value=p_value,
        n=n,
        method=method,
        reason="one of them has no such events",
    )


@analysis(
    "event_id",
    "family",
    "original_label",
    "label",
    "edit_key",
    uses=("original_confidence", "confidence", "keeps_label"),
    name="comparison",
    source="trials",
    spans=_ASPECTS,
)
def flip_comparison(data: Data) -> Iterator[pl.DataFrame]:
    """Differences in the rate of flips under changes of wording. Models and strategies are paired by edit."""
    trials = with_flips(data.rows).filter(IS_WORDING)
    parts = dict(data.each_unit(trials.select("unit", "event_id", "edit_key", pl.col("flipped").cast(pl.Float64))))
    for unit, rival, versus, term in pl.concat(
        [rivals(data.units, "model"), rivals(data.units, "strategy")]
    ).iter_rows():
        both = parts[unit].join(parts[rival], on=["event_id", "edit_key"]).group_by("event_id")
        gaps = both.agg(gap=(pl.col("flipped") - pl.col("flipped_right")).mean())["gap"].sort().to_numpy()
        test = permutation_test(gaps, 0 * gaps, paired=True, resamples=data.settings.resamples, seed=data.settings.seed)
        (low,), (high,) = mean_gap_bounds(gaps, np.ones(len(gaps)), np.zeros(len(gaps), np.int64), 1)
        row = {
            "term": term,
            "versus": versus,
            "metric": "flip_rate",
            "estimate": test.estimate,
            "ci_low": low,
            "ci_high": high,
            "n": len(gaps),
        }
        method = "paired by edit; Bonett-Price over events; permutation test"
        p_value = test.p_value if len(gaps) >= FEWEST_EVENTS else None
        yield records([(unit, [row | {"p_value": p_value, "method": method, "reason": "they share no edits"}])])
    if trials.height and (countries := rivals(data.units, "country")).height:
        estimates = event_method(trials.drop("edit_key").with_columns(term=pl.lit("")), data.settings)
        yield unpaired_difference(countries, next(part for part in estimates if part["metric"][0] == "flip_rate"))


comparison = replace(
    _of_predictions,
    parts=(
        replace(_of_predictions, compute=_between_models, needs=("gold", "predicted"), spans=("model", "strategy")),
        replace(_of_predictions, compute=_between_countries, needs=("gold", "predicted"), uses=_STRATA, counted=True),
        flip_comparison,
    ),
)
