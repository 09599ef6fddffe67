"""Which way does the model err between violence against civilians and battles?"""

from collections.abc import Iterator

import polars as pl

from acledbias.analysis.base import GROUP, Data, analysis, result
from acledbias.analysis.fairness import VERDICT
from acledbias.analysis.gaps import Gaps, as_tables, counted, rate
from acledbias.resample.rates import newcombe, pooled_z_p


@analysis("gold", "predicted", uses=(GROUP,), counted=True)
def legitimization(data: Data) -> Iterator[pl.DataFrame]:
    """False legitimation (harm called combat), false illegitimation (the reverse) and their difference.

    Needs `gold` and `predicted`, and `actor_group` for the gaps between groups.
    """
    harm, combat = data.settings.taxonomy.harm, data.settings.taxonomy.combat
    if harm is None or combat is None:
        yield result(data.units, "delta_lb", None, reason="the taxonomy names no harm and combat labels")
        return
    is_harm, called_harm = pl.col("gold") == harm, pl.col("predicted") == harm
    is_combat, called_combat = pl.col("gold") == combat, pl.col("predicted") == combat
    cells = (
        data.rows.group_by("unit")
        .agg(
            hits1=counted(is_combat & called_harm),
            trials1=counted(is_combat),
            hits0=counted(is_harm & called_combat),
            trials0=counted(is_harm),
        )
        .sort("unit")
    )
    tables = as_tables(cells)
    yield rate(cells, "fl_rate", tables.hits0, tables.trials0, reason=f"no event has the gold label {harm}")
    yield rate(cells, "fi_rate", tables.hits1, tables.trials1, reason=f"no event has the gold label {combat}")
    yield result(
        cells,
        "delta_lb",
        tables.gap,
        newcombe(tables),
        p_value=pooled_z_p(tables),
        n=tables.trials1 + tables.trials0,
        method="Newcombe; pooled z-test",
        reason=f"it needs events with each of the gold labels {harm} and {combat}",
        tests=VERDICT,
    )
    gaps = Gaps(data, data.labelled)
    yield gaps.plain("fl_gap", gaps.tables(called_combat, is_harm))
    yield gaps.plain("fi_gap", gaps.tables(called_harm, is_combat))
