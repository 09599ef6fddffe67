"""Holding results to a policy."""

import itertools
import json
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any
from xml.etree import ElementTree

import polars as pl

from acledbias.analysis import ANALYSES
from acledbias.errors import InputError, listing
from acledbias.report.policy import Bound, Policy
from acledbias.results import KEYS

PASS, FAIL, INCONCLUSIVE = "pass", "fail", "inconclusive"


@dataclass(frozen=True)
class Check:
    sample: str | None
    country: str | None
    model: str | None
    strategy: str | None
    check: str
    status: str
    estimate: float | None
    ci_low: float | None
    ci_high: float | None
    message: str


@dataclass(frozen=True)
class GateResult:
    checks: tuple[Check, ...]

    @property
    def passed(self) -> bool:
        return bool(self.checks) and all(check.status == PASS for check in self.checks)

    def to_frame(self) -> pl.DataFrame:
        numbers = dict.fromkeys(("estimate", "ci_low", "ci_high"), pl.Float64())
        return pl.DataFrame(
            map(vars, self.checks), {name: numbers.get(name, pl.String()) for name in Check.__annotations__}
        )

    def to_json(self) -> str:
        return json.dumps({"passed": self.passed, "checks": list(map(vars, self.checks))}, indent=2)

    def to_junit(self) -> str:
        def text(value: object) -> str:
            return re.sub(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]", "\ufffd", str(value))  # XML cannot hold these.

        failures = sum(check.status != PASS for check in self.checks)
        root = ElementTree.Element("testsuites")
        suite = ElementTree.SubElement(
            root, "testsuite", name="acledbias gate", tests=str(len(self.checks)), failures=str(failures), errors="0"
        )
        for check in self.checks:
            case = ElementTree.SubElement(suite, "testcase", classname=text(_subject(check)), name=text(check.check))
            if check.status != PASS:
                ElementTree.SubElement(case, "failure", type=check.status, message=text(check.message))
        ElementTree.indent(root)
        return ElementTree.tostring(root, encoding="unicode", xml_declaration=False)

    def __str__(self) -> str:
        lines, subject = [], None
        for check in self.checks:
            if subject != (subject := _subject(check)):
                lines.append(subject)
            lines.append(f"  {check.status:<13}{check.check}: {check.message}")
        return "\n".join([*lines, "The gate passed." if self.passed else "The gate did not pass."])


def _subject(check: Check) -> str:
    parts = {"{}": check.model, "({})": check.strategy, "on {}": check.country, "in sample {}": check.sample}
    return " ".join(form.format(value) for form, value in parts.items() if value) or "The store"


def judge(
    results: pl.DataFrame,
    policy: Policy,
    *,
    baseline: str | None = None,
    available: Mapping[tuple[str, str], int] | None = None,
    required: Mapping[str, list[str]] | None = None,
) -> GateResult:
    """Every model in `classification`'s results but the baseline, against every check.

    `available` says how many events a sample could have, by country and analysis. Each
    combination of the `required` samples, countries, models and strategies must have results.
    """
    rows = results.filter(pl.col("by").is_null())
    for bound in (*policy.checks, *policy.baseline):
        metrics = rows.filter(analysis=bound.analysis)
        if (
            metrics["estimate"].count() > metrics.height / 2
            and bound.metric not in metrics["metric"]
            and bound.analysis != "comparison"
        ):
            raise InputError(
                f"`{bound.analysis}` has no metric {bound.metric!r}. "
                f"It has: {listing(metrics['metric'].unique().sort(), 30)}."
            )
    bounds = [*policy.checks, *(replace(bound, versus=baseline) for bound in policy.baseline if baseline)]
    rows = rows.filter(pl.col("metric").is_in(["accuracy", "events", *(bound.metric for bound in bounds)]))
    rows = pl.concat([rows, _mirrored(rows)]).filter(pl.col("model").ne_missing(baseline) if baseline else True)
    checks = []
    for keys, own in rows.sort(KEYS).group_by(KEYS, maintain_order=True):
        if (own["analysis"] == "classification").any():
            evidence = own.rows(named=True)
            for bound in bounds:
                room = (available or {}).get((keys[1], bound.analysis))
                checks += [Check(*keys, *found) for found in _apply(bound, evidence, room)]
    for values in itertools.product(*(required or {}).values()):
        wanted = dict(zip(required or {}, values, strict=True))
        if not any(all(getattr(check, name) == value for name, value in wanted.items()) for check in checks):
            message = "no model has predictions to check here. Run `audit`."
            checks.append(Check(*map(wanted.get, KEYS), "evidence", INCONCLUSIVE, None, None, None, message))  # type: ignore[call-arg,arg-type]
    return GateResult(tuple(checks))


def _mirrored(rows: pl.DataFrame) -> pl.DataFrame:
    """Each pair of models is compared once; this gives the other side."""
    pairs = rows.filter(analysis="comparison", term="model")
    return pairs.with_columns(
        model="versus",
        versus="model",
        estimate=-pl.col("estimate"),
        ci_low=-pl.col("ci_high"),
        ci_high=-pl.col("ci_low"),
    )


def _apply(bound: Bound, evidence: list[dict[str, Any]], room: int | None) -> Iterator[tuple[Any, ...]]:
    named = {name: value for name, value in vars(bound).items() if name not in ("min", "max") and value is not None}
    matches = [row for row in evidence if all(row[name] == value for name, value in named.items())]
    if not matches:
        mend = " Run both models on one sample, with one strategy." if bound.analysis == "comparison" else ""
        if ANALYSES[bound.analysis].source == "trials":
            mend = " Run `perturb` or `import trials`, or leave this check out of your --policy."
        yield bound.name, INCONCLUSIVE, None, None, None, f"there is no evidence.{mend}"
    for row in matches:
        name = replace(bound, term=row["term"], versus=row["versus"], x=row["x"]).name
        estimate, low, high = row["estimate"], row["ci_low"], row["ci_high"]
        if low is None or high is None:
            yield (name, INCONCLUSIVE, estimate, None, None, f"{row['reason'] or 'this metric has no interval'}.")
            continue
        message = f"{estimate:.3f} ({low:.3f} to {high:.3f}); it must be {bound.limits}."
        # Being measurably worse than the model in use fails, however little the margin allows.
        worse = bound.analysis == "comparison" and (
            (high < 0 and bound.max == math.inf) or (low > 0 and bound.min == -math.inf)
        )
        if worse or high < bound.min or low > bound.max:
            yield name, FAIL, estimate, low, high, message + " It is worse than the baseline." * worse
        elif bound.min <= low and high <= bound.max:
            yield name, PASS, estimate, low, high, message
        else:
            yield (
                name,
                INCONCLUSIVE,
                estimate,
                low,
                high,
                f"{message} {_what_would_settle(bound, row, evidence, room)}",
            )


def _what_would_settle(bound: Bound, row: dict[str, Any], evidence: list[dict[str, Any]], room: int | None) -> str:
    """An interval shrinks with the root of the number of events."""
    estimate, crossed = (
        row["estimate"],
        [limit for limit in (bound.min, bound.max) if row["ci_low"] <= limit <= row["ci_high"]],
    )
    edited = ANALYSES[bound.analysis].source == "trials"
    basis = ("sensitivity", "events") if edited else ("classification", "accuracy")
    events = max(
        (
            other["estimate"] if edited else other["n"]
            for other in evidence
            if (other["analysis"], other["metric"]) == basis
        ),
        default=row["n"],
    )
    growth = max(
        (((row["ci_high"] if limit > estimate else row["ci_low"]) - estimate) / (abs(limit - estimate) or 1e-9)) ** 2
        for limit in crossed
    )
    needed = events * max(growth, 1.1)
    if needed > 1e7:
        return "It lies so near the bound that no sample would settle it."
    step = 10 ** max(len(str(int(needed))) - 2, 0)
    rounded = math.ceil(needed / step) * step
    text = f"About {rounded:,} {'edited ' * edited}events would settle it"
    return (
        f"{text}, but the export holds too few ({room:,} could be sampled for this check)."
        if room is not None and room < rounded
        else f"{text}."
    )
