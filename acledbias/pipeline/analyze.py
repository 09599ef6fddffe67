"""Running analyses over the store, and keeping their results."""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack, cast

import polars as pl

from acledbias.analysis import ANALYSES
from acledbias.analysis.base import Analysis, Options, Settings, adjust
from acledbias.errors import InputError, check_choice
from acledbias.pipeline.alarms import without_refuted_thresholds
from acledbias.pipeline.inputs import Inputs, Names, Scope, as_list, filled_by
from acledbias.pipeline.runs import new_run_id, record_run
from acledbias.pipeline.samples import point_out_gaps, read_grouping
from acledbias.progress import log
from acledbias.results import KEYS, RESULT_SCHEMA
from acledbias.store import StoreFolder, writing

_STORED_BY = (*KEYS, "analysis", "by")


def settings_for(store: StoreFolder, options: Mapping[str, Any]) -> Settings:
    grouping = read_grouping(options.get("grouping", "actor1"))
    return Settings.of(cast("Options", {**options, "taxonomy": store.taxonomy, "grouping": grouping}))


def analyses_named(names: Names, settings: Settings) -> list[Analysis]:
    """The analyses with these names, or with none, all that suit the settings."""
    for name in as_list(names):
        check_choice("analysis", name, ANALYSES)
    chosen = [ANALYSES[name] for name in dict.fromkeys(as_list(names))]
    return chosen or [analysis for analysis in ANALYSES.values() if _suits(analysis, settings)]


def compute(store: StoreFolder, analyses: Sequence[Analysis], scope: Scope, settings: Settings) -> pl.DataFrame:
    """Fresh results, which are not stored. An analysis with no input gives no rows."""
    found: dict[str, list[pl.DataFrame]] = {analysis.name: [] for analysis in analyses}
    pieces = [piece for analysis in analyses for piece in analysis.parts or [analysis]]
    with store.reading():
        inputs = Inputs(store, scope, settings)
        if "classification" in found:
            for name, model in inputs.outdated("scored").select("sample", "model").unique(maintain_order=True).rows():
                log.warning(f"{model} is left out: it has not been run on the sample {name!r} since that was redrawn.")
        for way in dict.fromkeys(map(inputs.way, pieces)):
            alike = [piece for piece in pieces if inputs.way(piece) == way]
            for rows in inputs.parts(alike):
                for piece in alike:
                    found[piece.name].append(piece.run(rows, settings))

    def whole(analysis: Analysis) -> pl.DataFrame:
        rows = pl.concat([RESULT_SCHEMA.to_frame(), *found[analysis.name]]).sort(KEYS, maintain_order=True)
        if not analysis.parts:
            return rows
        return adjust(rows.with_columns(tests=pl.lit("")), analysis.correction).drop("tests")

    results = pl.concat(map(whole, analyses))
    with store.reading():
        point_out_gaps(store, results)
        return without_refuted_thresholds(store, results)


def compute_per_event(store: StoreFolder, name: str, scope: Scope) -> pl.DataFrame:
    analysis, settings = ANALYSES[name], Settings(taxonomy=store.taxonomy)
    with store.reading():
        rows = Inputs(store, scope, settings).read(analysis)
    blank = pl.DataFrame(schema=dict.fromkeys(analysis.columns(settings, needed=True), pl.String))
    return analysis.events(rows if rows.height else blank, taxonomy=store.taxonomy)


def _suits(analysis: Analysis, settings: Settings) -> bool:
    """Running everything passes over what these options make no sense for."""
    if analysis.name == "comparison":
        return len(settings.grouping.groups) == 2
    return analysis.name != "counts" or (settings.by in (None, "actor_group") and settings.grouping.name == "actor1")


def analyze(
    store: StoreFolder,
    names: Names = None,
    *,
    sample: Names = None,
    model: Names = None,
    strategy: Names = None,
    country: Names = None,
    **options: Unpack[Options],
) -> pl.DataFrame:
    """Run the named analyses, or all that have input, then store the results and return them."""
    settings, run_id = settings_for(store, options), new_run_id()
    with store.reading():
        state = store.state()
        results = compute(
            store, analyses_named(names, settings), Scope(sample, model, strategy, country), settings
        ).with_columns(run_id=pl.lit(run_id))
    empty = [ANALYSES[name] for name in as_list(names) or ["classification"] if name not in results["analysis"]]
    if results.is_empty():
        raise InputError(
            f"There is nothing for `{empty[0].name}` to analyse. It needs the outputs of {filled_by(empty[0])}."
        )
    for analysis in empty if names else []:
        log.warning(
            f"There is nothing for `{analysis.name}` to analyse. It needs the outputs of {filled_by(analysis)}."
        )
    if not store.writable:
        log.warning(f"The store {store.path} is read-only, so these results are not kept.")
        return results
    with writing(store) as transaction:
        if store.state() != state:
            log.warning("The store changed during the analysis, so these results are not kept.")
            return results
        stored = transaction.scan("results", analysis=results["analysis"].unique().to_list())
        kept = stored.join(
            results.lazy().select(_STORED_BY).unique(), on=_STORED_BY, how="anti", nulls_equal=True
        ).collect()
        transaction.drop("results", analysis=results["analysis"].unique().to_list())
        transaction.add("results", pl.concat([kept, results]))
        described = vars(settings) | {"grouping": settings.grouping.name, "taxonomy": settings.taxonomy.name}
        record_run(transaction, run_id, "analyze", None, analyses=as_list(names), **described)
    return results
