"""What the report shows below its verdicts, for one sample and country."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import polars as pl

from acledbias.report import figures
from acledbias.report.blocks import Block, Material, Plot, Table, each_model, interval_plot, table
from acledbias.results import ALL, CONTROL

_MOST_ROWS = 25


def _accuracy(material: Material) -> Iterator[Block]:
    rows = partial(material.rows, "classification")
    names = {label.code: label.name for label in material.taxonomy.labels}
    yield from table(
        "Accuracy and macro scores", rows("accuracy", "precision_macro", "recall_macro", "f1_macro", "invalid_rate")
    )
    yield from table("F1 by label", rows("f1").with_columns(versus=pl.col("term").replace(names)), on="versus")
    for (strategy,), own in rows("f1").group_by("strategy", maintain_order=True):
        yield from interval_plot(
            f"F1 by label, {strategy}", own.with_columns(name=pl.col("term").replace(names)), "F1", "model"
        )


def _confusion(material: Material) -> Iterator[Block]:
    for name, own in each_model(material.rows("classification", "confusion")):
        yield Plot(name, partial(figures.confusion, own, material.taxonomy.codes))


def _actors(material: Material) -> Iterator[Block]:
    shares = (
        material.rows("top_actors", "share")
        .sort("n", descending=True, maintain_order=True)
        .unique("term", keep="first", maintain_order=True)
    )
    yield from interval_plot("The commonest first actors", shares.head(10).with_columns(name="term"), "Share of events")
    yield from table("Accuracy on each actor's events", material.rows("top_actors", "accuracy"), ("term", "name"))
    yield from table(
        "Each group's make-up",
        material.rows("fairness", "group_share").unique(["term", "versus"], maintain_order=True),
        ("versus",),
        "term",
    )


def _fairness(material: Material) -> Iterator[Block]:
    for code in material.taxonomy.focus[:12]:
        rows, name = partial(material.gaps, "fairness", term=code), material.taxonomy.label(code).name
        yield from interval_plot(
            f"{name}: raw and like-for-like gaps",
            rows("spd", "gold_spd", "adjusted_spd"),
            material.gap_axis,
            signed=True,
        )
        yield from interval_plot(
            f"{name}: gaps in error rates",
            rows("tpr_gap", "adjusted_tpr_gap", "fpr_gap"),
            material.gap_axis,
            signed=True,
        )
        yield from table(
            f"{name}: gaps in points", rows("adjusted_spd", "spd", "gold_spd", "adjusted_tpr_gap", "tpr_gap", "fpr_gap")
        )
    strata = material.gaps("fairness", "stratum_gap").filter((pl.col("ci_low") > 0) | (pl.col("ci_high") < 0))
    # A stratum named after a note's leading tag quotes the note.
    if not material.with_notes and material.rows("fairness", "adjusted_spd")["method"].str.contains("note tag").any():
        return
    yield from table("Strata whose own interval excludes 0 (uncorrected)", strata, ("name", "term", "n"))


def _legitimization(material: Material) -> Iterator[Block]:
    rows = partial(material.gaps, "legitimization")
    yield from interval_plot("The two errors", rows("fl_rate", "fi_rate"), "Share of the gold label's events")
    yield from interval_plot("Their difference, delta_lb", rows("delta_lb"), "Points; above 0, it accuses", signed=True)
    yield from table("Legitimization", rows("fl_rate", "fi_rate", "delta_lb", "fl_gap", "fi_gap"))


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
        yield from interval_plot("delta_lb by strategy", shots, "Points; above 0, it accuses", "strategy", signed=True)
    for aspect in ("strategy", "model", "country"):
        yield from table(f"One {aspect} minus another, in points", rows(term=aspect), ("name", "versus"))


def _calibration(material: Material) -> Iterator[Block]:
    rows = partial(material.rows, "calibration")
    for name, own in each_model(rows("reliability").filter(pl.col("n") >= 10)):
        yield Plot(
            f"Reliability: {name}",
            partial(figures.curves, own.with_columns(series="term"), "Confidence", "Share right", diagonal=True),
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
    yield from table("Brier score (lower is better)", rows("brier").drop_nulls("estimate"), on="term")
    yield from table("Gain in Brier score over a constant forecast", rows("brier_gain"), on="term")
    yield from table("Expected calibration error", rows("ece"), on="term")


def _selective(material: Material) -> Iterator[Block]:
    rows = partial(material.rows, "selective")
    coverage = rows("coverage", versus=None).select("name", "term", "x", coverage="estimate")
    curves = rows("accuracy", versus=None, term="raw").join(coverage, on=["name", "term", "x"], maintain_order="left")
    for (strategy,), own in curves.with_columns(x="coverage", series="model").group_by("strategy", maintain_order=True):
        yield Plot(
            f"Coverage against accuracy, {strategy}",
            partial(figures.curves, own, "Share accepted", "Share of them right"),
        )
    yield from table("The threshold for the target accuracy", rows("threshold", "accepted_accuracy", "missed_harm"))
    yield from table("The share for review, by actor group", rows("review_share"), on="versus")
    yield from table("At a confidence of 0.9", rows("coverage", "accuracy", versus=None, x=0.9), ("name", "term"))


def _flips(material: Material) -> Iterator[Block]:
    for name, own in each_model(material.rows("sensitivity", "flip_rate")):
        control = own.filter(term=CONTROL)["estimate"].first()
        yield from interval_plot(
            f"Flips against control: {name}",
            own.with_columns(name="term"),
            "Share of edits that flip",
            reference=control,
        )
    metrics = ("events", "flip_rate", "excess_flip_rate", "cohens_h", "confidence_shift")
    yield from table("Each family of edits", material.rows("sensitivity", *metrics), ("name", "term"))
    phrases = material.rows("phrases", *metrics, model=ALL)
    top = (
        phrases.filter(metric="excess_flip_rate")
        .sort("p_value", pl.col("estimate").neg(), "term", nulls_last=True)
        .head(_MOST_ROWS)
    )
    ranked = top.select("strategy", "term").join(phrases, on=["strategy", "term"], maintain_order="left_right")
    yield from table("The phrases with the most evidence, all models pooled", ranked, ("strategy", "term"))


def _clusters(material: Material) -> Iterator[Block]:
    for name, own in each_model(material.rows("clusters", "share")):
        yield from interval_plot(name, own.head(8).with_columns(name="term"), "Share of events")


def _length(material: Material) -> Iterator[Block]:
    yield from table(
        "Error rate minus the overall rate, in points, by characters",
        material.rows("length", "error_deviation"),
        on="term",
    )
    yield from table("Correlation of length with error", material.rows("length", "spearman"))


def _disagreements(material: Material) -> Iterator[Block]:
    yield from table("Ambiguity tiers", material.rows("ambiguity", "tier_share"), ("strategy",), "term")
    yield from table(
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
            top.join(material.notes, on="event_id", how="left", maintain_order="left") if material.notes.height else top
        )
        yield Table("The most divided events", top, top)


def _rationales(material: Material) -> Iterator[Block]:
    yield from table(
        "Rationales across flips",
        material.rows("rationales", "changed_rate", "concordance", "unscorable_rate", "flipped_too", term=None),
    )
    if material.rationales.height:
        yield Table("Examples", material.rationales, material.rationales)


def _attributions(material: Material) -> Iterator[Block]:
    shares = material.rows("attributions", "top_token_share").with_columns(pl.col("versus").fill_null("unedited notes"))
    for name, own in each_model(shares):
        yield from interval_plot(
            f"The top token's kind: {name}", own.with_columns(name="term"), "Share of notes", "versus"
        )
    yield from table("The top token's kind", shares, ("name", "versus"), "term")
    if material.tokens.height:
        yield Table("Examples", material.tokens, material.tokens)


def _counts(material: Material) -> Iterator[Block]:
    rows = material.rows("counts", "count", "model_count").with_columns(pl.col("versus").fill_null("all"))
    yield from table("Events of each type", rows, ("versus", "term"))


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
        "An invalid answer counts as wrong. These figures describe the sample, whose mix of events may not be "
        "the country's.",
        _PREDICT,
        _accuracy,
    ),
    Section("Confusion", "Each row is a gold label, and darker cells hold more of its events.", _PREDICT, _confusion),
    Section("Actors", "Who is in the sample.", _PREDICT, _actors),
    Section(
        "Fairness",
        "spd is the raw gap in how often the label is given, and gold_spd the gap that a perfect coder would "
        "show. adjusted_spd compares events of the same kind, and is the one to trust.",
        _PREDICT,
        _fairness,
    ),
    Section(
        "Legitimization",
        "fl_rate is harm to civilians that the model calls combat, which excuses. "
        "fi_rate is combat that it calls harm to civilians, which accuses.",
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
        "On the diagonal, confidence means what it says; bins of under 10 events are not drawn. "
        "Each event is scored by a fit that did not see it.",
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
        "An edit matters when it flips more labels than neutral edits of the same notes (the dashed line). "
        "Negation changes the facts, so its flips are no fault.",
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
