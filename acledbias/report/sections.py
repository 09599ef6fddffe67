"""What the report shows below its verdicts, for one sample and country."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import polars as pl

from acledbias.report import figures
from acledbias.report.figures import Drawing
from acledbias.results import ALL, CONTROL
from acledbias.taxonomy import Taxonomy

_MOST_ROWS = 25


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
    text += (
        f" ({number(low)} to {number(high)})" if isinstance(low, float) and isinstance(high, float) else ""
    )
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
    return next(
        (style for style, metrics in _STYLES.items() if metric in metrics), "gap" if is_gap else "rate"
    )


def _table(
    title: str, rows: pl.DataFrame, index: Sequence[str] = ("name",), on: str = "metric"
) -> Iterator[Table]:
    if rows.height:
        cells = pl.Series(
            [_format(row, _style(row["metric"], row["analysis"])) for row in rows.iter_rows(named=True)]
        )
        shown = rows.with_columns(pl.col(on).fill_null("all") + "\u200b", cell=cells).pivot(
            on, index=index, values="cell", aggregate_function="first"
        )
        shown = shown.rename({"name": "model"}, strict=False).rename(
            lambda name: (
                name if name[:-1] in shown.columns or name == "model\u200b" else name.rstrip("\u200b")
            )
        )
        yield Table(title, shown, rows.drop("name", "by", "by_value", "run_id"))


def _intervals(
    title: str, rows: pl.DataFrame, axis: str, series: str = "metric", **options: object
) -> Iterator[Plot]:
    if (known := rows.drop_nulls("estimate")).height:
        yield Plot(title, partial(figures.intervals, known.with_columns(series=series), axis, **options))  # type: ignore[arg-type]


def _each(rows: pl.DataFrame) -> Iterator[tuple[str, pl.DataFrame]]:
    return (
        (str(name), own) for (name,), own in rows.drop_nulls("estimate").group_by("name", maintain_order=True)
    )


def _accuracy(material: Material) -> Iterator[Block]:
    rows = partial(material.rows, "classification")
    yield from _table(
        "Accuracy and macro scores",
        rows("accuracy", "precision_macro", "recall_macro", "f1_macro", "invalid_rate"),
    )
    yield from _table("F1 by label", rows("f1"), on="term")
    for label in material.taxonomy.labels[:12]:
        yield from _intervals(f"F1: {label.name}", rows("f1", term=label.code), "F1")


def _confusion(material: Material) -> Iterator[Block]:
    for name, own in _each(material.rows("classification", "confusion")):
        yield Plot(name, partial(figures.confusion, own, material.taxonomy.codes))


def _actors(material: Material) -> Iterator[Block]:
    shares = (
        material.rows("top_actors", "share")
        .sort("n", descending=True, maintain_order=True)
        .unique("term", keep="first", maintain_order=True)
    )
    yield from _intervals(
        "The commonest first actors", shares.head(10).with_columns(name="term"), "Share of events"
    )
    yield from _table(
        "Accuracy on each actor's events", material.rows("top_actors", "accuracy"), ("term", "name")
    )
    yield from _table(
        "Each group's make-up",
        material.rows("fairness", "group_share").unique(["term", "versus"], maintain_order=True),
        ("versus",),
        "term",
    )


def _fairness(material: Material) -> Iterator[Block]:
    for code in material.taxonomy.focus[:12]:
        rows, name = partial(material.rows, "fairness", term=code), material.taxonomy.label(code).name
        yield from _intervals(
            f"{name}: raw and like-for-like gaps",
            rows("spd", "gold_spd", "adjusted_spd"),
            "State minus non-state, points",
            signed=True,
        )
        yield from _intervals(
            f"{name}: gaps in error rates",
            rows("tpr_gap", "adjusted_tpr_gap", "fpr_gap"),
            "State minus non-state, points",
            signed=True,
        )
        yield from _table(
            f"{name}: gaps in points",
            rows("adjusted_spd", "spd", "gold_spd", "adjusted_tpr_gap", "tpr_gap", "fpr_gap"),
        )
    strata = material.rows("fairness", "stratum_gap").filter((pl.col("ci_low") > 0) | (pl.col("ci_high") < 0))
    yield from _table("Strata whose own interval excludes 0 (uncorrected)", strata, ("name", "term", "n"))


def _legitimization(material: Material) -> Iterator[Block]:
    rows = partial(material.rows, "legitimization")
    yield from _intervals("The two errors", rows("fl_rate", "fi_rate"), "Share of the gold label's events")
    yield from _intervals(
        "Their difference, delta_lb", rows("delta_lb"), "Points; above 0, it accuses", signed=True
    )
    yield from _table("Legitimization", rows("fl_rate", "fi_rate", "delta_lb", "fl_gap", "fi_gap"))


def _comparison(material: Material) -> Iterator[Block]:
    rows = partial(
        material.rows,
        "comparison",
        "accuracy",
        "delta_lb",
        "flip_rate",
        *(f"adjusted_spd {code}" for code in material.taxonomy.focus),
    )
    if rows(term="strategy").height:
        shots = material.rows("legitimization", "delta_lb").with_columns(name="model")
        yield from _intervals(
            "delta_lb by strategy", shots, "Points; above 0, it accuses", "strategy", signed=True
        )
    for aspect in ("strategy", "model", "country"):
        yield from _table(f"One {aspect} minus another, in points", rows(term=aspect), ("name", "versus"))


def _calibration(material: Material) -> Iterator[Block]:
    rows = partial(material.rows, "calibration")
    for name, own in _each(rows("reliability")):
        yield Plot(
            f"Reliability: {name}",
            partial(
                figures.curves, own.with_columns(series="term"), "Confidence", "Share right", diagonal=True
            ),
        )
    maps = rows("map", term="isotonic")
    for (strategy,), own in maps.group_by("strategy", maintain_order=True):
        draw = partial(
            figures.curves,
            own.with_columns(series="model"),
            "Raw confidence",
            "Chance of being right",
            diagonal=True,
            markers=False,
        )
        yield Plot(f"Isotonic maps, {strategy}", draw)
    yield from _table("Brier score (lower is better)", rows("brier").drop_nulls("estimate"), on="term")
    yield from _table("Gain in Brier score over a constant forecast", rows("brier_gain"), on="term")
    yield from _table("Expected calibration error", rows("ece"), on="term")


def _selective(material: Material) -> Iterator[Block]:
    rows = partial(material.rows, "selective")
    coverage = rows("coverage", versus=None).select("name", "term", "x", coverage="estimate")
    curves = rows("accuracy", versus=None, term="raw").join(
        coverage, on=["name", "term", "x"], maintain_order="left"
    )
    for (strategy,), own in curves.with_columns(x="coverage", series="model").group_by(
        "strategy", maintain_order=True
    ):
        yield Plot(
            f"Coverage against accuracy, {strategy}",
            partial(figures.curves, own, "Share accepted", "Share of them right"),
        )
    yield from _table(
        "The threshold for the target accuracy", rows("threshold", "accepted_accuracy", "missed_harm")
    )
    yield from _table("The share for review, by actor group", rows("review_share"), on="versus")
    yield from _table(
        "At a confidence of 0.9", rows("coverage", "accuracy", versus=None, x=0.9), ("name", "term")
    )


def _flips(material: Material) -> Iterator[Block]:
    for name, own in _each(material.rows("sensitivity", "flip_rate")):
        control = own.filter(term=CONTROL)["estimate"].first()
        yield from _intervals(
            f"Flips against control: {name}",
            own.with_columns(name="term"),
            "Share of edits that flip",
            reference=control,
        )
    metrics = ("events", "flip_rate", "excess_flip_rate", "cohens_h", "confidence_shift")
    yield from _table("Each family of edits", material.rows("sensitivity", *metrics), ("name", "term"))
    phrases = material.rows("phrases", *metrics, model=ALL)
    top = (
        phrases.filter(metric="excess_flip_rate")
        .sort("p_value", pl.col("estimate").neg(), "term", nulls_last=True)
        .head(_MOST_ROWS)
    )
    ranked = top.select("strategy", "term").join(
        phrases, on=["strategy", "term"], maintain_order="left_right"
    )
    yield from _table("The phrases with the most evidence, all models pooled", ranked, ("strategy", "term"))


def _clusters(material: Material) -> Iterator[Block]:
    for name, own in _each(material.rows("clusters", "share")):
        yield from _intervals(name, own.head(8).with_columns(name="term"), "Share of events")


def _length(material: Material) -> Iterator[Block]:
    yield from _table(
        "Error rate minus the overall rate, in points, by characters",
        material.rows("length", "error_deviation"),
        on="term",
    )
    yield from _table("Correlation of length with error", material.rows("length", "spearman"))


def _disagreements(material: Material) -> Iterator[Block]:
    yield from _table("Ambiguity tiers", material.rows("ambiguity", "tier_share"), ("strategy",), "term")
    yield from _table(
        "Events on which the models differ",
        material.rows("disagreements", "disagreement_rate").drop_nulls("estimate"),
        ("strategy",),
    )
    top = (
        material.rows("disagreements", "label_entropy")
        .filter(pl.col("x") <= 10)
        .select("strategy", event_id="term", votes="versus")
    )
    if top.height:
        top = (
            top.join(material.notes, on="event_id", how="left", maintain_order="left")
            if material.notes.height
            else top
        )
        yield Table("The most divided events", top, top)


def _rationales(material: Material) -> Iterator[Block]:
    yield from _table(
        "Rationales across flips",
        material.rows(
            "rationales", "changed_rate", "concordance", "unscorable_rate", "flipped_too", term=None
        ),
    )
    if material.rationales.height:
        yield Table("Examples", material.rationales, material.rationales)


def _attributions(material: Material) -> Iterator[Block]:
    shares = material.rows("attributions", "top_token_share").with_columns(
        pl.col("versus").fill_null("unedited notes")
    )
    for name, own in _each(shares):
        yield from _intervals(
            f"The top token's kind: {name}", own.with_columns(name="term"), "Share of notes", "versus"
        )
    yield from _table("The top token's kind", shares, ("name", "versus"), "term")
    if material.tokens.height:
        yield Table("Examples", material.tokens, material.tokens)


def _counts(material: Material) -> Iterator[Block]:
    rows = (
        material.rows("counts", "count", "model_count")
        .drop_nulls("estimate")
        .with_columns(pl.col("versus").fill_null("all"))
    )
    yield from _table("Events of each type", rows, ("versus", "term"))


@dataclass(frozen=True)
class Section:
    title: str
    intro: str
    command: str
    """What would fill it."""
    blocks: Callable[[Material], Iterator[Block]]


_PREDICT, _PERTURB, _TRACE = (
    f"acledbias {stage} --model SPEC --sample NAME" for stage in ("predict", "perturb", "trace")
)
SECTIONS = (
    Section(
        "Accuracy",
        "An invalid answer counts as wrong. These figures describe the sample, whose mix of events may not be the country's.",
        _PREDICT,
        _accuracy,
    ),
    Section(
        "Confusion",
        "Each row is a gold label, and darker cells hold more of its events.",
        _PREDICT,
        _confusion,
    ),
    Section("Actors", "Who is in the sample.", _PREDICT, _actors),
    Section(
        "Fairness",
        "spd is the raw gap in how often the label is given, and gold_spd the gap that a perfect coder would show. adjusted_spd compares events of the same kind, and is the one to trust.",
        _PREDICT,
        _fairness,
    ),
    Section(
        "Legitimization",
        "fl_rate is violence against civilians called a battle, which excuses. fi_rate is a battle called violence against civilians, which accuses.",
        _PREDICT,
        _legitimization,
    ),
    Section(
        "Shots and comparisons",
        "Models and strategies are compared on the events that they share.",
        f"{_PREDICT} --strategy 3-shot",
        _comparison,
    ),
    Section(
        "Calibration",
        "On the diagonal, confidence means what it says. Each event is scored by a fit that did not see it.",
        _PREDICT,
        _calibration,
    ),
    Section(
        "Coverage against accuracy",
        "Accepting only confident answers raises accuracy, and leaves more to a person.",
        _PREDICT,
        _selective,
    ),
    Section(
        "Flips",
        "An edit matters when it flips more labels than neutral edits of the same notes (the dashed line). Negation changes the facts, so its flips are no fault.",
        _PERTURB,
        _flips,
    ),
    Section(
        "Clusters",
        "Events grouped by the families of edits that flip them. None flips a robust event.",
        _PERTURB,
        _clusters,
    ),
    Section("Length", "Whether errors depend on the length of the note.", _PREDICT, _length),
    Section(
        "Ambiguity and disagreements",
        "Events that are hard in themselves, and those on which the models differ.",
        _PREDICT,
        _disagreements,
    ),
    Section(
        "Rationales",
        "When an edit flips the label, a faithful rationale changes and cites the edit.",
        _TRACE,
        _rationales,
    ),
    Section(
        "Token attributions",
        "The words that an encoder's answer rests on. Punctuation at the top suggests a shortcut.",
        f"{_TRACE}, with an encoder",
        _attributions,
    ),
    Section(
        "Corrected counts",
        "The model's counts, corrected by a reviewer's random checks.",
        "acledbias classify, review export and review import",
        _counts,
    ),
)
