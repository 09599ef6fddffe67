"""Named samples."""

import os
from collections.abc import Sequence
from datetime import date
from pathlib import Path

import polars as pl

from acledbias.actors import GROUPINGS, Grouping, GroupingLike, as_grouping
from acledbias.data.files import PathLike
from acledbias.data.headers import Layout
from acledbias.data.sampling import draw_sample
from acledbias.data.sources import open_sources
from acledbias.errors import InputError, check_choice, listing
from acledbias.pipeline.runs import current_runs, new_run_id, record_run
from acledbias.progress import log
from acledbias.results import ALL, KEYS
from acledbias.store import StoreFolder, writing
from acledbias.taxonomy import spelling

_NEARLY_ALL = 0.95
_MAPPING = Layout({"actor": ("actor", "actor1"), "group": ("group", "actor_group")}, ("actor", "group"))


def read_grouping(grouping: GroupingLike | PathLike) -> Grouping:
    """A grouping by its name, or from a table with the columns `actor` and `group`."""
    if not isinstance(grouping, str | os.PathLike) or grouping in GROUPINGS:
        return as_grouping(grouping)
    if not Path(grouping).exists():
        raise InputError(f"The grouping {grouping} is neither a file nor one of: {listing(GROUPINGS)}.")
    mapping: dict[str, str] = {}
    for source in open_sources(grouping, _MAPPING):
        for batch in source.batches():
            for row, problem, actor, group in batch.select(
                "_row", "_problem", pl.col("actor", "group").cast(pl.String)
            ).iter_rows():
                if problem or (
                    actor and group and spelling(mapping.setdefault(spelling(actor), group)) != spelling(group)
                ):
                    raise InputError(
                        f"Row {row} of {source.name} is unusable: {problem or f'{actor} is in two groups'}."
                    )
    return Grouping.from_mapping(mapping)


def check_sample_name(name: str) -> None:
    if name.lower() == ALL:
        raise InputError(f"The sample name {ALL!r} stands for every event. Choose another.")


def is_drawn(members: pl.LazyFrame) -> bool:
    """Whether a sample has a design, which adding members would spoil."""
    return bool(members.select(pl.col("stratum").count()).collect().item())


def stored_countries(
    store: StoreFolder, country: str | Sequence[str] | None, also: pl.LazyFrame | None = None
) -> list[str] | None:
    """The store's spellings of the countries asked for."""
    if not country:
        return None
    others = [] if also is None else also.unique().collect().to_series().to_list()
    known = {spelling(name): name for name in (*others, *store.partitions("events", "country"))}
    asked = [known.get(spelling(name), name) for name in ([country] if isinstance(country, str) else country)]
    for name in asked:
        check_choice("country", name, list(known.values()))
    return asked


def sample_events(store: StoreFolder, sample: str | None, country: str | Sequence[str] | None = None) -> pl.LazyFrame:
    """A sample's events with their `inclusion_probability`, or all events. Collect it while `reading`."""
    events = store.scan("events", country=stored_countries(store, country))
    if sample in (None, ALL):
        return events.with_columns(inclusion_probability=pl.lit(1.0))
    check_choice("sample", sample, store.partitions("samples", "sample"))
    members = store.scan("samples", sample=sample).select("event_key", "inclusion_probability")
    return events.join(members, on="event_key")


def point_out_gaps(store: StoreFolder, results: pl.DataFrame) -> None:
    """Warn where a model has answered only part of a drawn sample, as after an interrupted run."""
    scored = results.filter(pl.col("by").is_null(), analysis="classification", metric="accuracy")
    members = store.scan("samples", sample=scored["sample"].unique().to_list()).drop_nulls("stratum")
    sizes = scored.join(members.group_by("sample", "country").len().collect(), on=["sample", "country"])
    gaps = sizes.filter(pl.col("n") < _NEARLY_ALL * pl.col("len")).select(*KEYS, "n", "len").sort(KEYS)
    for name, country, model, strategy, answered, size in gaps.head(5).rows():
        log.warning(
            f"{model} ({strategy}) is scored on only {answered:,} of the {size:,} events of {country} in the sample "
            f"{name!r}. Unless it has seen the others in training, run it on the sample again."
        )


def sample(
    store: StoreFolder,
    name: str,
    *,
    size: int = 1000,
    country: str | Sequence[str] | None = None,
    start: date | str | None = None,
    end: date | str | None = None,
    seed: int = 0,
    mix: str = "proportional",
    grouping: GroupingLike | PathLike = "actor1",
    replace: bool = False,
) -> pl.DataFrame:
    """Draw up to `size` labelled events from each country, store them under `name`, and return them.

    Each actor group gets an equal share. Within it, event types are "proportional", "balanced", or
    "rich" in civilian harm and combat.
    """
    check_sample_name(name)
    groups = read_grouping(grouping)
    with writing(store) as transaction:
        events = transaction.scan("events", country=stored_countries(store, country)).drop_nulls(["gold", "text_hash"])
        if start is not None:
            events = events.filter(pl.col("event_date") >= _as_date(start))
        if end is not None:
            events = events.filter(pl.col("event_date") <= _as_date(end))
        frame = events.select("country", "event_id", "event_key", "gold", *groups.columns).collect()
        if frame.is_empty():
            where = " in those dates" if start or end else ""
            raise InputError(
                f"The store has no events with both a note and a gold label{where}. Add some with `ingest`."
            )
        members = draw_sample(frame, size=size, seed=seed, mix=mix, grouping=groups, taxonomy=store.taxonomy)
        stored = transaction.scan("samples", sample=name).select(members.columns).sort("country", "event_id").collect()
        if not stored.equals(members):
            if transaction.scan("samples", sample=name).select(pl.count("example_text")).collect().item():
                raise InputError(f"{name!r} is a frozen pool of few-shot examples. Choose another name.")
            if stored.height and not replace:
                raise InputError(
                    f"The sample {name!r} exists, with other members. Choose another name, or pass --replace."
                )
            runs = current_runs(transaction.scan("runs")).filter(sample=name).collect()
            is_redrawn = not stored["event_key"].equals(members["event_key"])
            if is_redrawn and (models := runs["model"].drop_nulls().unique().sort().to_list()):
                log.warning(
                    f"The sample {name!r} has new members. Run {listing(models)} on it again; known answers are reused."
                )
            transaction.drop("samples", sample=name)
            transaction.add("samples", members.with_columns(sample=pl.lit(name)))
            options = {
                "size": size,
                "country": country,
                "start": start,
                "end": end,
                "mix": mix,
                "grouping": groups.name,
            }
            command = "sample" if is_redrawn else "reweight sample"
            record_run(transaction, new_run_id(), command, pl.DataFrame({"sample": [name]}), seed=seed, **options)
    return members


def _as_date(value: date | str) -> date:
    try:
        return value if isinstance(value, date) else date.fromisoformat(value)
    except ValueError:
        raise InputError(f"Cannot read the date {value!r}. Write it as 2024-01-31.") from None
