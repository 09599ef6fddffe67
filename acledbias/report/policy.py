"""The gate's policy: bounds on metrics, from TOML."""

import math
import tomllib
from dataclasses import dataclass, replace
from importlib.resources import files
from os import PathLike
from pathlib import Path
from typing import Any

from acledbias.analysis import ANALYSES
from acledbias.errors import InputError, check_choice
from acledbias.taxonomy import Taxonomy


@dataclass(frozen=True)
class Bound:
    analysis: str
    metric: str
    term: str | None = None
    versus: str | None = None
    x: float | None = None
    min: float = -math.inf
    max: float = math.inf

    @property
    def name(self) -> str:
        return " ".join(
            str(part) for part in (self.metric, self.term, self.versus and f"versus {self.versus}", self.x) if part
        )

    @property
    def limits(self) -> str:
        return " and ".join(
            f"at {word} {limit:g}" for word, limit in (("least", self.min), ("most", self.max)) if math.isfinite(limit)
        )


@dataclass(frozen=True)
class Policy:
    checks: tuple[Bound, ...]
    baseline: tuple[Bound, ...]

    @classmethod
    def read(cls, path: str | PathLike[str] | None, taxonomy: Taxonomy) -> "Policy":
        """The user's file, or the default. A file without [[baseline]] keeps the default's."""
        try:
            usual = tomllib.loads(files(__package__).joinpath("default_policy.toml").read_text(encoding="utf-8"))
            own = tomllib.loads(Path(path).read_text(encoding="utf-8-sig")) if path else usual
            for section in own:
                check_choice("section", section, usual)
            checks = [_bound(entry) for entry in own.get("check", ())]
            baseline = [
                _bound({"analysis": "comparison", "term": "model", **entry})
                for entry in own.get("baseline", usual["baseline"])
            ]
            if not checks:
                raise ValueError("it has no [[check]]")
        except (OSError, ValueError, TypeError) as error:
            raise InputError(
                f"Cannot use the policy {path}: {str(error).rstrip('.')}. "
                "A [[check]] takes analysis, metric, term, versus, x, min and max."
            ) from error
        if not path and not (taxonomy.harm and taxonomy.combat):
            checks = [bound for bound in checks if bound.analysis != "legitimization"]
        terms = {True: taxonomy.focus, False: (None,)}
        spread = (
            replace(bound, term=bound.term or term)
            for bound in checks
            for term in terms[bound.analysis == "fairness" and not bound.term]
        )
        return cls(tuple(spread), tuple(baseline))


def _bound(entry: dict[str, Any]) -> Bound:
    fields: dict[str, Any] = {
        name: str(value) if name in ("term", "versus") else value for name, value in entry.items()
    }
    bound = Bound(**fields)
    check_choice("analysis", bound.analysis, ANALYSES)
    if not bound.min <= bound.max or not bound.limits:
        raise ValueError(f"the check of {bound.metric} needs a min or a max, and min may not be above max")
    return bound
