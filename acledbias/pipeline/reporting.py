"""Gathering what the report shows, and writing it."""

import json
from datetime import date
from pathlib import Path

import polars as pl

from acledbias.actors import Grouping, GroupingLike
from acledbias.data.files import PathLike
from acledbias.errors import InputError, first_line
from acledbias.pipeline.analyze import analyses_named, compute, settings_for
from acledbias.pipeline.inputs import Names, Scope
from acledbias.pipeline.runs import versions
from acledbias.report import verdict
from acledbias.results import KEYS
from acledbias.store import StoreFolder, connect, fetch
from acledbias.taxonomy import ACLED

_MOST_DETAILED = 36
"""Models and strategies, over all samples and countries, that a report draws figures for."""
_OF_EVERY_PLACE = (*verdict.ANALYSES, "counts", "rationales")
_IN_PLACE = (
    "country = $country AND ($sample = 'all' OR event_key IN (SELECT event_key FROM samples WHERE sample = $sample))"
)
_OF_MODELS = (
    f"{_IN_PLACE} AND model IN $models QUALIFY row_number() OVER (PARTITION BY model ORDER BY event_key, "
    "edit_key) <= 4 ORDER BY ALL"
)
_EXAMPLES = {
    "notes": "SELECT event_id, gold, notes FROM events WHERE country = $country AND event_id IN $events",
    "rationales": (
        "SELECT model, phrase AS edit, text, original_rationale AS before, rationale AS after FROM explained "
        f"WHERE {_OF_MODELS}"
    ),
    "tokens": f"""
        SELECT model, label, top_token, coalesce(text, original_text) AS text,
            list_transform(tokens, lambda token, i: format('{{}} {{:+.2f}}', token, scores[i]))
                .array_to_string(' | ') AS attributions
        FROM attributed WHERE {_OF_MODELS}""",
}


def report(
    store: StoreFolder,
    output: PathLike | None = None,
    *,
    sample: Names = None,
    model: Names = None,
    strategy: Names = None,
    country: Names = None,
    with_notes: bool = False,
    export: PathLike | None = None,
    accessed: date | str | None = None,
    grouping: GroupingLike | PathLike = "actor1",
    target_accuracy: float = 0.95,
) -> Path:
    """Write one HTML file, by default `report.html` in the store, and return its path.

    `export` is a folder for the tables (CSV, LaTeX) and figures (SVG, PNG). `accessed` is the day
    of the download, for ACLED's attribution; by default, that of the last ingest.
    """
    settings = settings_for(store, {"target_accuracy": target_accuracy, "grouping": grouping})
    suited = analyses_named(None, settings)
    brief = [analysis.brief or analysis for analysis in suited if analysis.name in _OF_EVERY_PLACE]
    rest = [
        analysis.details or analysis for analysis in suited if analysis.details or analysis.name not in _OF_EVERY_PLACE
    ]
    with store.reading():
        results = compute(store, brief, Scope(sample, model, strategy, country), settings)
        if results.is_empty():
            raise InputError("There is nothing to report. Run `audit`, `predict` or `import predictions` first.")
        detailed = _detailed_places(results)["country"].to_list()
        details = compute(store, rest, Scope(sample, model, strategy, detailed), settings)
    results = pl.concat([results, details])
    return write_report(
        store, results, settings.grouping, output, with_notes=with_notes, export=export, accessed=accessed
    )


def _detailed_places(results: pl.DataFrame) -> pl.DataFrame:
    sizes = results.group_by("sample", "country").agg(pl.max("n"), series=pl.struct("model", "strategy").n_unique())
    sizes = sizes.sort("n", "country", "sample", descending=[True, False, False], nulls_last=True)
    return (
        sizes.filter(pl.col("series").cum_sum() - pl.col("series") < _MOST_DETAILED)
        .select("sample", "country")
        .sort("country", "sample")
    )


def write_report(
    store: StoreFolder,
    results: pl.DataFrame,
    grouping: Grouping,
    output: PathLike | None,
    *,
    with_notes: bool,
    export: PathLike | None = None,
    accessed: date | str | None = None,
) -> Path:
    from acledbias.report.blocks import Material
    from acledbias.report.page import Provenance, render_page

    results = results.sort(*KEYS[:3], pl.col("strategy") != "zero-shot", "strategy", maintain_order=True)
    places, materials = _detailed_places(results), []
    with connect(store, ["events", "samples", "explained", "attributed"]) as connection:
        for sample, country in places.iter_rows():
            own = results.filter(sample=sample, country=country)
            known = {
                "sample": sample,
                "country": country,
                "models": own["model"].unique().to_list(),
                "events": own.filter(analysis="disagreements")["term"].to_list(),
            }
            examples = {
                name: fetch(connection, sql, {key: value for key, value in known.items() if f"${key}" in sql})
                if with_notes
                else pl.DataFrame()
                for name, sql in _EXAMPLES.items()
            }
            materials.append(Material(own, store.taxonomy, grouping, with_notes, **examples))
        runs = store.scan("runs").sort("started").collect()
        attribution = _attribution(store, results["country"].unique().to_list(), runs, accessed)
    shown = runs.filter(
        pl.col("model").is_in(results["model"].implode())
        | pl.col("sample").is_in(results["sample"].implode()) & pl.col("model").is_null()
    )
    shown = shown.unique(["command", *KEYS[::2], "strategy"], keep="last", maintain_order=True)
    provenance = Provenance(
        str(date.today()),
        attribution,
        shown.select(
            pl.col("started").dt.strftime("%Y-%m-%d %H:%M UTC"),
            "command",
            "sample",
            "model",
            "strategy",
            "seed",
            "fingerprint",
        ),
        ", ".join(f"{name} {number}" for name, number in json.loads(versions()).items()),
        results.select("sample", "country").n_unique() - places.height,
        with_notes,
        grouping.name,
    )
    path = Path(output or store.path / "report.html")
    try:
        for folder in (path.parent, Path(export or path.parent)):
            folder.mkdir(parents=True, exist_ok=True)
        page = render_page(
            verdict.verdicts(results, store.taxonomy), materials, provenance, Path(export) if export else None
        )
        path.write_text(page, encoding="utf-8")
    except OSError as error:
        raise InputError(f"Cannot write the report: {first_line(error)}. Choose another --output.") from error
    return path


def _attribution(store: StoreFolder, countries: list[str], runs: pl.DataFrame, accessed: date | str | None) -> str:
    synthetic = pl.col("tags").eq_missing("synthetic")
    some, every = (
        store.scan("events", country=countries).select(synthetic.any(), every=synthetic.all()).collect().row(0)
    )
    if some and every:
        return "These events are synthetic: every place and group in them is invented."
    if store.taxonomy != ACLED:
        return f"The labels are those of the taxonomy {store.taxonomy.name}."
    loaded = runs.filter(pl.col("command").str.contains("^(ingest|import)"))["started"].dt.date().max()
    when = f"accessed on {accessed}" if accessed else f"accessed on or before {loaded or date.today()!s}"
    return (
        f"Event types and ACLED data: Armed Conflict Location & Event Data (ACLED), acleddata.com, {when}."
        + " Some events are synthetic." * bool(some)
    )
