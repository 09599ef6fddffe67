"""The report's building blocks: tables and plots of result rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import polars as pl

from acledbias.actors import Grouping
from acledbias.report import figures
from acledbias.report.figures import Drawing
from acledbias.taxonomy import Taxonomy


@dataclass(frozen=True)
class Table:
    title: str
    shown: pl.DataFrame
    numbers: pl.DataFrame
    """The same at full precision, for export."""


@dataclass(frozen=True)
class Plot:
    title: str
    draw: Drawing


@dataclass(frozen=True)
class Material:
    """One sample and country. `notes`, `rationales` and `tokens` are empty unless note text may be shown."""

    results: pl.DataFrame
    taxonomy: Taxonomy
    grouping: Grouping
    with_notes: bool
    notes: pl.DataFrame
    rationales: pl.DataFrame
    tokens: pl.DataFrame

    def rows(self, analysis: str, *metrics: str, **fields: object) -> pl.DataFrame:
        """Results with a `name` for their model and strategy."""
        rows = self.results.filter(
            *(pl.col(name).eq_missing(value) for name, value in fields.items()),
            pl.col("metric").is_in(metrics),
            analysis=analysis,
        )
        several = self.results["strategy"].n_unique() > 1
        return rows.with_columns(name=pl.format("{} ({})", "model", "strategy") if several else "model")

    def gaps(self, analysis: str, *metrics: str, **fields: object) -> pl.DataFrame:
        """The same, where the `name` of a gap between other groups than the usual two says which they are."""
        groups = pl.format("{} minus {}", pl.lit(self.grouping.groups[0]), "versus")
        rows = self.rows(analysis, *metrics, **fields)
        return rows.with_columns(name=pl.concat_str("name", groups, separator=": ", ignore_nulls=True))

    @property
    def gap_axis(self) -> str:
        return "State minus non-state, points" if self.grouping.name == "actor1" else "Gap, points"


Block = Table | Plot


def _format(row: dict[str, object], style: str) -> str:
    def number(value: float) -> str:
        return {
            "rate": f"{value:.1%}",
            "gap": f"{100 * value:+.1f}",
            "score": f"{value:.3f}",
            "count": f"{value:,.0f}",
        }[style]

    estimate, low, high, p = (row[name] for name in ("estimate", "ci_low", "ci_high", "p_adjusted"))
    if not isinstance(estimate, float):
        return "n/a"
    text = number(estimate)
    text += f" ({number(low)} to {number(high)})" if isinstance(low, float) and isinstance(high, float) else ""
    return text + ("" if not isinstance(p, float) else ", p < 0.001" if p < 0.001 else f", p = {p:.3f}")


_STYLES = {
    "count": ("count", "model_count", "events", "group_size"),
    "score": (
        "brier",
        "brier_gain",
        "ece",
        "temperature",
        "spearman",
        "cohens_h",
        "threshold",
        "label_entropy",
        "largest_delta",
    ),
}


def _style(metric: str, analysis: str) -> str:
    is_gap = analysis == "comparison" or any(
        part in metric for part in ("gap", "spd", "delta_lb", "excess", "shift", "deviation", "gain")
    )
    return next((style for style, metrics in _STYLES.items() if metric in metrics), "gap" if is_gap else "rate")


def table(title: str, rows: pl.DataFrame, index: Sequence[str] = ("name",), on: str = "metric") -> Iterator[Table]:
    if rows.height:
        cells = pl.Series([_format(row, _style(row["metric"], row["analysis"])) for row in rows.iter_rows(named=True)])
        # A user's label could have the name of a column of the index.
        heading = pl.col(on).fill_null("all").replace({name: f"{name} " for name in (*index, "model")})
        shown = rows.with_columns(heading, cell=cells).pivot(on, index=index, values="cell", aggregate_function="first")
        shown = shown.rename({"name": "model"}, strict=False)
        yield Table(title, shown, rows.drop("name", "by", "by_value", "run_id"))


def interval_plot(
    title: str, rows: pl.DataFrame, axis: str, series: str = "metric", **options: object
) -> Iterator[Plot]:
    if (known := rows.drop_nulls("estimate")).height:
        yield Plot(title, partial(figures.intervals, known.with_columns(series=series), axis, **options))  # type: ignore[arg-type]


def each_model(rows: pl.DataFrame) -> Iterator[tuple[str, pl.DataFrame]]:
    return ((str(name), own) for (name,), own in rows.drop_nulls("estimate").group_by("name", maintain_order=True))
