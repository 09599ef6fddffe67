"""Five plain answers about each model."""

import textwrap
from dataclasses import dataclass
from typing import Any

import polars as pl

from acledbias.results import ACTOR_SWAP, CONTROL, KEYS, WORDING
from acledbias.taxonomy import ACLED, Taxonomy

QUESTIONS = (
    "How accurate?",
    "Which way does it err?",
    "Does the actor matter?",
    "Does the wording matter?",
    "What needs a person?",
)
ANALYSES = ("classification", "fairness", "legitimization", "selective", "sensitivity")
TOO_FEW = "Too few events to tell"
_LEVEL = 0.05
# "None found" is said only when the interval rules out a gap of this size.
_NOTABLE_GAP, _NOTABLE_FLIPS = 0.10, 0.05
_METRICS = (
    "accuracy",
    "accuracy_gain",
    "invalid_rate",
    "fl_rate",
    "fi_rate",
    "delta_lb",
    "adjusted_spd",
    "adjusted_tpr_gap",
    "excess_flip_rate",
    "flip_rate",
    "threshold",
    "review_share",
)
Row = dict[str, Any]


@dataclass(frozen=True)
class Finding:
    tone: str
    """"good", "bad" or "unknown"."""
    answer: str
    evidence: str


@dataclass(frozen=True)
class Verdict:
    sample: str | None
    country: str | None
    model: str | None
    strategy: str | None
    findings: tuple[Finding, ...]
    """One for each of `QUESTIONS`."""

    def __str__(self) -> str:
        lines = [f"{self.model} ({self.strategy}) on {self.country}, sample {self.sample}"]
        for question, finding in zip(QUESTIONS, self.findings, strict=True):
            text = f"{finding.answer}. {finding.evidence}"
            lines += textwrap.wrap(text, 100, initial_indent=f"  {question:<26}", subsequent_indent=" " * 28)
        return "\n".join(lines)


def verdicts(results: pl.DataFrame, taxonomy: Taxonomy = ACLED) -> list[Verdict]:
    """One verdict for each sample, country, model and strategy in the results."""
    rows = results.filter(pl.col("analysis").is_in(ANALYSES), pl.col("metric").is_in(_METRICS), pl.col("by").is_null())
    found = []
    for (sample, country, model, strategy), own in rows.sort(
        *KEYS[:3], pl.col("strategy") != "zero-shot", "strategy"
    ).group_by(KEYS, maintain_order=True):
        evidence = _Evidence(own.rows(named=True), taxonomy)
        findings = (evidence.accuracy(), evidence.direction(), evidence.actor(), evidence.wording(), evidence.review())
        found.append(Verdict(sample, country, model, strategy, findings))
    return found


def percent(value: float) -> str:
    """A value that is not quite 0 or 100% is never shown as one."""
    return (
        f"{min(max(value, 0.001), 0.999):.1%}".replace(".0%", "%")
        if 0 < min(value, 1 - value) < 0.1
        else f"{value:.0%}"
    )


def _rate(row: Row) -> str:
    return f"{percent(row['estimate'])} ({percent(row['ci_low'])} to {percent(row['ci_high'])})"


def _more_often(row: Row) -> str:
    def points(value: float) -> str:
        return f"{abs(100 * value):.1f} {'less' if value < 0 else 'more'}"

    return (
        f"{points(row['estimate']).replace(' ', ' points ')} often (from {points(row['ci_low'])} to "
        f"{points(row['ci_high'])})"
    )


def _sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:]}."


def _is_shown(row: Row | None) -> bool:
    """Significant after correction, with an interval that agrees."""
    return bool(
        row and row["p_adjusted"] is not None and row["p_adjusted"] < _LEVEL and row["ci_low"] * row["ci_high"] > 0
    )


def _is_small(row: Row | None) -> bool:
    return bool(row and max(-row["ci_low"], row["ci_high"]) <= _NOTABLE_GAP)


class _Evidence:
    def __init__(self, rows: list[Row], taxonomy: Taxonomy) -> None:
        self._rows, self._taxonomy = rows, taxonomy

    def _all(self, analysis: str, metric: str, **fields: object) -> list[Row]:
        wanted = {"analysis": analysis, "metric": metric, **fields}
        return [row for row in self._rows if all(row[name] == value for name, value in wanted.items())]

    def _known(self, analysis: str, metric: str, **fields: object) -> list[Row]:
        return [row for row in self._all(analysis, metric, **fields) if row["ci_low"] is not None]

    def _one(self, analysis: str, metric: str, **fields: object) -> Row | None:
        return next(iter(self._known(analysis, metric, **fields)), None)

    def _missing(self, analysis: str, metric: str, command: str) -> Finding:
        if reason := next((row["reason"] for row in self._all(analysis, metric) if row["reason"]), None):
            return Finding("unknown", "Cannot tell", _sentence(reason))
        return Finding("unknown", "Not tested", f"Run `{command}`.")

    def _name(self, code: str | None) -> str:
        return self._taxonomy.label(code or "").name.lower()

    def accuracy(self) -> Finding:
        row, gain, invalid = (
            self._one("classification", metric) for metric in ("accuracy", "accuracy_gain", "invalid_rate")
        )
        if not (row and gain and invalid):
            return self._missing("classification", "accuracy", "predict")
        evidence = f"Between {percent(row['ci_low'])} and {percent(row['ci_high'])}, from {row['n']:,} events."
        evidence += f" {percent(invalid['estimate'])} of its answers were invalid." if invalid["estimate"] else ""
        if gain["ci_low"] > 0:
            return Finding(
                "good" if row["ci_low"] >= 0.85 else "bad" if row["ci_high"] < 0.85 else "unknown",
                f"{percent(row['estimate'])} right",
                evidence,
            )
        evidence = (
            f"It is {percent(row['estimate'])} right. "
            f"{evidence} Always answering {self._name(gain['term'])} gets "
            f"{percent(row['estimate'] - gain['estimate'])}."
        )
        if gain["ci_high"] > _NOTABLE_GAP and row["n"] < 100:
            return Finding("unknown", TOO_FEW, evidence)
        return Finding("bad", "No better than guessing the commonest label", evidence)

    def direction(self) -> Finding:
        delta, excused, accused = (self._one("legitimization", metric) for metric in ("delta_lb", "fl_rate", "fi_rate"))
        if not (delta and excused and accused):
            return self._missing("legitimization", "delta_lb", "predict")
        harm, combat = self._name(self._taxonomy.harm), self._name(self._taxonomy.combat)
        evidence = f"It labels {_rate(accused)} of {combat} as {harm}, and {_rate(excused)} the other way."
        if _is_shown(delta):
            return Finding("bad", f"Toward {harm if delta['estimate'] > 0 else combat}", evidence)
        return Finding("good", "No lean found", evidence) if _is_small(delta) else Finding("unknown", TOO_FEW, evidence)

    def _gap(self, row: Row) -> str:
        who = (
            "state actors than for others"
            if row["versus"] is None
            else row["method"].rpartition(", ")[2].replace(" minus ", " than for ")
        )
        verb = "recognises" if row["metric"] == "adjusted_tpr_gap" else "answers"
        return f"On like events, it {verb} “{self._name(row['term'])}” {_more_often(row)} for {who}."

    def actor(self) -> Finding:
        gaps, swap = (
            self._known("fairness", "adjusted_spd"),
            self._one("sensitivity", "excess_flip_rate", term=ACTOR_SWAP),
        )
        gaps += self._known("fairness", "adjusted_tpr_gap", term=self._taxonomy.harm)
        shown = [row for row in gaps if _is_shown(row)]
        swaps_flip = bool(swap and _is_shown(swap) and swap["estimate"] > 0)
        swapped = f" Actor swaps flip its label {_more_often(swap)} than neutral edits." if swap else ""
        if shown:
            evidence = self._gap(min(shown, key=lambda row: row["p_adjusted"])) + swapped
            if swaps_flip:
                return Finding("bad", "Biased by the actor", evidence)
            return Finding(
                "bad", "Differs by actor", f"{evidence} This is an association; no actor swap has confirmed it."
            )
        hinted = [row for row in gaps if row["ci_low"] * row["ci_high"] > 0]
        widest = self._gap(max(hinted or gaps, key=lambda row: max(-row["ci_low"], row["ci_high"]))) if gaps else ""
        if hinted:
            widest += " Among several tests, a gap of this kind can be chance."
        if swaps_flip:
            return Finding("bad", "Swapping the actor changes its answer", (widest + swapped).strip())
        if not gaps:
            return self._missing("fairness", "adjusted_spd", "predict")
        if all(map(_is_small, gaps)):
            return Finding("good", "No difference found", widest + swapped)
        return Finding("unknown", TOO_FEW, widest + swapped)

    def wording(self) -> Finding:
        overall = self._one("sensitivity", "excess_flip_rate", term=WORDING)
        if not overall:
            return self._missing("sensitivity", "excess_flip_rate", "perturb")
        families = [row for row in self._known("sensitivity", "excess_flip_rate") if row["method"].endswith(WORDING)]
        evidence = f"Rewordings flip its label {_more_often(overall)} than neutral edits."
        if shown := [row for row in families if _is_shown(row) and row["estimate"] > 0]:
            worst = max(shown, key=lambda row: row["estimate"])
            most = "" if worst is overall else f" Most of all {worst['term'].replace('_', ' ')}: {_more_often(worst)}."
            return Finding("bad", "Wording changes its answer", evidence + most)
        control = self._one("sensitivity", "flip_rate", term=CONTROL)
        if control and control["ci_low"] > _NOTABLE_FLIPS:
            return Finding("bad", "Even neutral edits change its answer", f"They flip {_rate(control)}. {evidence}")
        return (
            Finding("good", "No effect found", evidence)
            if overall["ci_high"] <= _NOTABLE_FLIPS
            else Finding("unknown", TOO_FEW, evidence)
        )

    def review(self) -> Finding:
        threshold, share = (
            next(iter(self._all("selective", "threshold")), None),
            self._one("selective", "review_share", versus=None),
        )
        if threshold and threshold["n"] and threshold["estimate"] is None:
            return Finding("bad", "Every event", _sentence(threshold["reason"]))
        if not (threshold and share):
            return self._missing("selective", "threshold", "predict")
        evidence = f"With {_rate(share)} sent to review, the rest are at least {percent(threshold['x'])} right."
        return Finding(
            "good" if share["estimate"] <= 0.5 else "bad", f"{percent(share['estimate'])} of events", evidence
        )
