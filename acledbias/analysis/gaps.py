"""Rates, and gaps in a rate between actor groups, as result rows."""

from typing import Any

import numpy as np
import polars as pl

from acledbias.analysis.base import COUNT, GROUP, Data, result
from acledbias.resample import rates
from acledbias.resample.exact import permutation_p
from acledbias.resample.rates import Tables

_CELLS = Tables._fields


def counted(where: pl.Expr | bool = True) -> pl.Expr:
    """How many rows meet a condition. One that is null, as for an invalid answer, is not met."""
    return (pl.col(COUNT) * (pl.lit(where) if isinstance(where, bool) else where.fill_null(False))).sum()


def rate(about: pl.DataFrame | int, metric: str, hits: Any, trials: Any, **columns: Any) -> pl.DataFrame:
    hits, trials = np.asarray(hits), np.asarray(trials)
    return result(
        about,
        metric,
        rates.ratio(hits, trials),
        rates.wilson(hits, trials),
        **{"n": trials, "method": "Wilson"} | columns,
    )


def with_strata(rows: pl.DataFrame) -> pl.DataFrame:
    """Like events: the gold label with the sub-event type, or without that, with the note's leading tag."""
    kind = pl.col("sub_event_type").cast(pl.String).str.strip_chars().str.to_lowercase().replace("", None)
    return rows.with_columns(
        stratum=pl.concat_str("gold", pl.coalesce(kind, "note_tag"), separator=" / ", ignore_nulls=True),
        by_sub_type=kind.is_not_null(),
        by_tag=kind.is_null() & pl.col("note_tag").is_not_null(),
    )


class Gaps:
    """Gaps between the first group and each other, for every unit."""

    def __init__(self, data: Data, rows: pl.DataFrame) -> None:
        self._settings = data.settings
        self._first, *others = data.settings.grouping.groups
        self._rows = rows.filter(pl.col(GROUP).is_in(data.settings.grouping.groups))
        pairs = data.units.select("unit").join(pl.DataFrame({"other": others}), how="cross")
        if len(others) > 1:  # Of many groups, most are absent from most units.
            present = pairs.join(self._rows, left_on=["unit", "other"], right_on=["unit", GROUP], how="semi")
            pairs = pl.concat([present, pairs.filter(other=others[0])]).unique()
        self.pairs = pairs.sort("unit", "other").with_row_index("test")

    def tables(self, hit: pl.Expr, among: pl.Expr | bool = True, *, stratified: bool = False) -> pl.DataFrame:
        """Two-by-two tables: one for each pair, or for each pair and stratum."""
        within = ["unit", "stratum"] if stratified else ["unit"]
        counts = self._rows.filter(among).group_by(*within, GROUP).agg(hits=counted(hit), trials=counted())
        first = counts.filter(pl.col(GROUP) == self._first).select(*within, hits1="hits", trials1="trials")
        other = counts.select(*within, other=GROUP, hits0="hits", trials0="trials")
        how: Any = "inner" if stratified else "left"
        joined = self.pairs.join(first, on="unit", how=how).join(other, on=[*within, "other"], how=how)
        return joined.with_columns(pl.col(_CELLS).fill_null(0)).sort("test", *within)

    def plain(self, metric: str, cells: pl.DataFrame, *, tested: bool = True, **columns: Any) -> pl.DataFrame:
        """Each table's own gap."""
        tables, each = as_tables(cells), np.arange(cells.height)
        paper = self._settings.method == "paper"
        bounds = self._bootstrap(tables, each, cells.height) if paper else rates.newcombe(tables)
        method = ("percentile bootstrap" if paper else "Newcombe") + ("; permutation test" if tested else "")
        p_values = permutation_p(tables, each, cells.height) if tested else None
        empty = pl.when(pl.col("trials1") == 0).then(pl.lit(self._first)).otherwise("other")
        return self._named(
            result(
                cells,
                metric,
                tables.gap,
                bounds,
                p_value=p_values,
                n=tables.trials1 + tables.trials0,
                method=method,
                reason=pl.format("there are no such events in the group {}", empty),
                **columns,
            )
        )

    def adjusted(self, metric: str, cells: pl.DataFrame, **columns: Any) -> pl.DataFrame:
        """The strata's gaps averaged with Mantel-Haenszel weights, and tested by permuting within strata."""
        tables, test, tests = as_tables(cells), cells["test"].to_numpy().astype(np.int64), self.pairs.height
        paper = self._settings.method == "paper"
        bounds = self._bootstrap(tables, test, tests) if paper else rates.miettinen_nurminen(tables, test, tests)
        used = self._rows.group_by("unit").agg(pl.col("by_sub_type", "by_tag").any())
        finer = pl.concat_str(
            pl.when("by_sub_type").then(pl.lit("sub-event type")),
            pl.when("by_tag").then(pl.lit("note tag")),
            separator=" or ",
            ignore_nulls=True,
        )
        strata = pl.concat_str(pl.lit("gold label"), finer.replace("", None), separator=" and ", ignore_nulls=True)
        return self._named(
            result(
                self.pairs.join(used, on="unit", how="left", maintain_order="left"),
                metric,
                tables.pooled_gap(test, tests),
                bounds,
                p_value=permutation_p(tables, test, tests),
                n=np.bincount(test, tables.trials1 + tables.trials0, tests),
                method=pl.format(
                    ("percentile bootstrap" if paper else "Miettinen-Nurminen")
                    + "; permutation test within strata of {}",
                    strata,
                ),
                reason=pl.when(pl.col("by_tag").is_null())
                .then(pl.lit("no labelled event has an actor in these groups"))
                .otherwise(
                    pl.format("no kind of event occurs in both groups, {} and {}", pl.lit(self._first), "other")
                ),
                **columns,
            )
        )

    def _bootstrap(self, tables: Tables, test: Any, tests: int) -> rates.Bounds:
        return rates.bootstrap_gap(tables, test, tests, self._settings.resamples, self._settings.seed)

    def _named(self, rows: pl.DataFrame) -> pl.DataFrame:
        grouping = self._settings.grouping.name
        if grouping == "actor1":
            return rows
        method = pl.format("{}; grouping {}, {} minus {}", "method", pl.lit(grouping), pl.lit(self._first), "other")
        return rows.with_columns(versus="other", method=method)


def as_tables(cells: pl.DataFrame) -> Tables:
    return Tables(*(cells[name].to_numpy() for name in _CELLS))
