"""Running analyses over the store, and keeping their results."""

from typing import Unpack

import polars as pl

from acledbias.analysis import ANALYSES
from acledbias.analysis.base import Analysis, Options, Settings, adjust
from acledbias.analysis.comparison import COMPARISONS
from acledbias.analysis.selective import thresholds
from acledbias.errors import InputError, check_choice
from acledbias.pipeline.inputs import Inputs, Names, Scope, as_list, filled_by
from acledbias.pipeline.runs import new_run_id, record_run
from acledbias.pipeline.samples import read_grouping
from acledbias.progress import log
from acledbias.results import KEYS, RESULT_SCHEMA
from acledbias.store import StoreFolder, writing

_STORED_BY = (*KEYS, "analysis", "by")


def settings_for(store: StoreFolder, options: Options) -> Settings:
    grouping = read_grouping(options.get("grouping", "actor1"))
    return Settings.of({**options, "taxonomy": store.taxonomy, "grouping": grouping})


def compute(store: StoreFolder, names: Names, scope: Scope, settings: Settings, *, curves: bool = True) -> pl.DataFrame:
    """Fresh results, which are not stored. An analysis with no input gives no rows."""
    for name in as_list(names):
        check_choice("analysis", name, ANALYSES)
    chosen = [ANALYSES[name] for name in dict.fromkeys(as_list(names) or ANALYSES)]
    if not curves:
        chosen = [thresholds if analysis.name == thresholds.name else analysis for analysis in chosen]
    if not names:
        chosen = [analysis for analysis in chosen if _suits(analysis, settings)]
    found: dict[str, list[pl.DataFrame]] = {analysis.name: [] for analysis in chosen}
    if "comparison" in found:  # The store reads each part's input in the way that suits it.
        chosen = [*(analysis for analysis in chosen if analysis.name != "comparison"), *COMPARISONS]
    with store.reading():
        inputs = Inputs(store, scope, settings)
        for way in dict.fromkeys(map(inputs.way, chosen)):
            alike = [analysis for analysis in chosen if inputs.way(analysis) == way]
            for rows in (rows for rows in inputs.parts(alike) if rows.height):
                for analysis in alike:
                    found[analysis.name].append(analysis.run(rows, settings))
    if found.get("comparison"):
        found["comparison"] = [
            adjust(pl.concat(found["comparison"]).with_columns(tests=pl.lit("")), "holm").drop("tests")
        ]
    parts = (pl.concat(own).sort(KEYS, maintain_order=True) for own in found.values() if own)
    return pl.concat([RESULT_SCHEMA.to_frame(), *parts])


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
        results = compute(store, names, Scope(sample, model, strategy, country), settings).with_columns(
            run_id=pl.lit(run_id)
        )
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
