"""Pure functions from frames to result frames."""

from acledbias.analysis import (
    ambiguity,
    calibration,
    classification,
    comparison,
    counts,
    fairness,
    legitimization,
    length,
    rationales,
    selective,
    top_actors,
    trials,
)
from acledbias.analysis.base import Analysis

_EVERY = (
    classification.classification,
    fairness.fairness,
    legitimization.legitimization,
    top_actors.top_actors,
    calibration.calibration,
    selective.selective,
    ambiguity.ambiguity,
    ambiguity.disagreements,
    length.length,
    comparison.comparison,
    counts.counts,
    trials.sensitivity,
    trials.phrases,
    trials.clusters,
    rationales.rationales,
    rationales.attributions,
)
ANALYSES: dict[str, Analysis] = {analysis.name: analysis for analysis in _EVERY}
