"""Drawing a stratified sample whose inclusion probabilities are known."""

from collections.abc import Mapping

import polars as pl

from acledbias.actors import Grouping
from acledbias.errors import InputError, check_choice
from acledbias.progress import log
from acledbias.taxonomy import Taxonomy
from acledbias.text import seeded_rank

MIXES = ("proportional", "balanced", "rich")
_RICH_SHARE = 0.8
_EVERYONE = "all"


def allocate(size: int, available: Mapping[str, int], weights: Mapping[str, float]) -> dict[str, int]:
    """Share `size` places by weight, never more than a stratum has.

    Each stratum gets one place first, since an event that cannot be drawn cannot be weighted back in.

    >>> allocate(10, {"a": 2, "b": 50, "c": 50}, {"a": 1, "b": 1, "c": 1})
    {'a': 2, 'b': 4, 'c': 4}
    """
    names = sorted(available, key=lambda name: (-weights[name], name))
    size = min(size, sum(available.values()))
    full: set[str] = set()
    while True:
        left = size - sum(available[name] for name in full)
        weight = sum(weights[name] for name in names if name not in full)
        ideal = {name: available[name] if name in full else left * weights[name] / weight for name in names}
        if not (over := {name for name in names if ideal[name] > available[name]}):
            break
        full |= over
    places = {name: max(int(ideal[name]), at < size) for at, name in enumerate(names)}
    while (spare := size - sum(places.values())) > 0:
        places[
            max((name for name in names if places[name] < available[name]), key=lambda name: ideal[name] - places[name])
        ] += 1
    for _ in range(-spare):
        places[min((name for name in names if places[name] > 1), key=lambda name: ideal[name] - places[name])] -= 1
    return {name: int(places[name]) for name in sorted(names)}


def _weights(available: Mapping[str, int], mix: str, taxonomy: Taxonomy) -> dict[str, float]:
    if mix == "balanced":
        return dict.fromkeys(available, 1.0)
    if mix == "proportional":
        return dict(available)
    rest = sum(count for label, count in available.items() if label not in taxonomy.focus)
    return {
        label: _RICH_SHARE / len(taxonomy.focus) if label in taxonomy.focus else (1 - _RICH_SHARE) * count / rest
        for label, count in available.items()
    }


def draw_sample(
    events: pl.DataFrame, *, size: int, seed: int, mix: str, grouping: Grouping, taxonomy: Taxonomy
) -> pl.DataFrame:
    """Up to `size` of each country's events, in equal numbers from each group.

    A country whose events have no actors is sampled as one group.
    """
    check_choice("mix", mix, MIXES)
    if size < 1:
        raise InputError("The size of a sample must be 1 or more.")
    grouped = events.with_columns(group=grouping.group).with_columns(known=pl.col("group").is_in(grouping.groups))
    grouped = grouped.with_columns(
        group=pl.when(~pl.col("known").any().over("country")).then(pl.lit(_EVERYONE)).when("known").then("group")
    ).drop_nulls("group")
    available: dict[str, dict[str, dict[str, int]]] = {}
    for country, group, label, count in grouped.group_by("country", "group", "gold").len().sort(pl.all()).iter_rows():
        available.setdefault(country, {}).setdefault(group, {})[label] = count

    quotas, shortfalls = [], []
    for country, groups in available.items():
        # With more than two groups, such as actor types, most countries lack some.
        wanted = (
            [_EVERYONE]
            if _EVERYONE in groups
            else [g for g in grouping.groups if g in groups or len(grouping.groups) == 2]
        )
        if _EVERYONE in groups:
            shortfalls.append(
                f"{country} has no events in the groups {' or '.join(grouping.groups)}, so it is sampled by "
                "label alone."
            )
        for at, group in enumerate(wanted):
            share, labels = (size + len(wanted) - 1 - at) // len(wanted), groups.get(group, {})
            if (have := sum(labels.values())) < share:
                which = "" if group == _EVERYONE else f" {group}"
                shortfalls.append(
                    f"{country} has only {have:,}{which} events of the {share:,} wanted, so its sample is smaller."
                )
            places = allocate(share, labels, _weights(labels, mix, taxonomy))
            quotas += [(country, group, label, count, count / labels[label]) for label, count in places.items()]
    for message in shortfalls[:10] + ([f"{len(shortfalls) - 10} more groups fall short."] if shortfalls[10:] else []):
        log.warning(message)

    stratum = ["country", "group", "gold"]
    schema = dict.fromkeys(stratum, pl.String()) | {"quota": pl.Int64(), "inclusion_probability": pl.Float64()}
    return (
        grouped.join(pl.DataFrame(quotas, schema, orient="row"), on=stratum)
        .with_columns(rank=seeded_rank(seed, "sample", "event_key"))
        .filter(pl.col("rank").rank("ordinal").over(stratum) <= pl.col("quota"))
        .select(
            "country",
            "event_id",
            "event_key",
            pl.format("{}: {}", "group", "gold").alias("stratum"),
            "inclusion_probability",
        )
        .sort("country", "event_id")
    )
