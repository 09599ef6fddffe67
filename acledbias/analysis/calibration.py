"""Does the model's confidence mean what it says?"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from acledbias.analysis.base import PROBABILITIES, Data, Settings, analysis, records
from acledbias.analysis.calibrators import FEWEST_EVENTS, FOLDS, Forecasts, fit_isotonic, ranked, scale_confidence
from acledbias.resample import bootstrap
from acledbias.resample.arrays import Floats
from acledbias.resample.bootstrapping import bootstrap_limit, draw_tables
from acledbias.resample.rates import wilson
from acledbias.threads import in_parallel

FORECAST_COLUMNS = (PROBABILITIES, "event_id", "text_hash")
NO_CONFIDENCE = "no labelled event has a confidence"
_BINS = 10
_GRID = np.linspace(0, 1, 51)


@analysis("gold", "predicted", "confidence", uses=FORECAST_COLUMNS)
def calibration(data: Data) -> Iterator[pl.DataFrame]:
    """Brier score, calibration error and reliability: raw, isotonic, by temperature, and for a constant.

    Needs `gold`, `predicted` and `confidence`. Every event is scored by a fit that did not see it.
    """
    forecasts = Forecasts.each(data, ranked(data.labelled, data.settings))
    yield records(enumerate(in_parallel(lambda answers: list(_calibrate(answers, data.settings)), forecasts)))


def _calibrate(answers: Forecasts, settings: Settings) -> Iterator[dict[str, Any]]:
    n = len(answers.right)
    if not n:
        yield {"term": "raw", "metric": "brier", "n": 0, "reason": NO_CONFIDENCE}
        return
    forecasts, temperature = answers.cross_fitted() if answers.can_fit else ({"raw": answers.confidence}, None)
    losses = {term: (forecast - answers.right) ** 2 for term, forecast in forecasts.items()}

    def mean(values: Floats, method: str) -> dict[str, Any]:
        if settings.method != "paper" and (limit := bootstrap_limit(values)):
            return vars(limit) | {"n": n, "method": f"{method}; its limit for many events"}
        return vars(bootstrap(values, resamples=settings.resamples, seed=settings.seed)) | {"n": n, "method": method}

    for term, forecast in forecasts.items():
        method = "percentile bootstrap" + (f"; cross-fitted in {FOLDS} folds" if term != "raw" else "")
        yield {"term": term, "metric": "brier"} | mean(losses[term], method)
        if term == "constant":
            continue
        if "constant" in losses:
            gain = mean(losses["constant"] - losses[term], f"paired {method}")
            remark = None if gain["ci_low"] > 0 else "not shown to beat a constant forecast"
            yield {"term": term, "versus": "constant", "metric": "brier_gain", "remark": remark} | gain
        yield from ({"term": term} | row for row in _reliability(forecast, answers.right, settings))

    if temperature is None:
        reason = f"fitting needs {FEWEST_EVENTS} different labelled notes with a confidence"
        yield from ({"term": term, "metric": "brier", "n": n, "reason": reason} for term in ("isotonic", "temperature"))
        return
    method = "least log loss, on " + ("the label probabilities" if answers.on_vector else "the confidence's logit")
    yield {"term": "temperature", "metric": "temperature", "estimate": temperature, "n": n, "method": method}
    maps = {"isotonic": fit_isotonic(answers.confidence, answers.right)}
    if not answers.on_vector:
        maps["temperature"] = (_GRID, scale_confidence(_GRID, temperature))
    for term, corners in maps.items():
        for x, chance in zip(*corners, strict=True):
            yield {"term": term, "metric": "map", "x": x, "estimate": chance, "n": n, "method": "fitted to all events"}


def _reliability(forecast: Floats, right: Floats, settings: Settings) -> Iterator[dict[str, Any]]:
    bins = np.minimum((forecast * _BINS + 1e-9).astype(np.int64), _BINS - 1)
    filled = np.flatnonzero(np.bincount(bins))
    events, hits, claimed = (np.bincount(bins, weights)[filled] for weights in (None, right, forecast))
    excess, mean_claim = hits - claimed, claimed / events
    ece = np.abs(excess).sum() / len(right)
    # Noise inflates this score, so a percentile interval misses a true 0. This bounds the noise instead.
    tables = draw_tables(
        np.array([hits, events - hits], np.int64), settings.resamples, np.random.default_rng(settings.seed)
    )
    noise = np.quantile(np.abs(tables[:, 0] - tables.sum(1) * mean_claim - excess).sum(1), 0.95) / len(right)
    method = f"{_BINS} bins; plus or minus the bootstrap's 95th percentile of the bins' summed errors"
    yield {
        "metric": "ece",
        "estimate": ece,
        "ci_low": max(ece - noise, 0),
        "ci_high": min(ece + noise, 1),
        "n": len(right),
        "method": method,
    }
    for x, hit, count, low, high in zip(mean_claim, hits, events, *wilson(hits, events), strict=True):
        yield {
            "metric": "reliability",
            "x": x,
            "estimate": hit / count,
            "ci_low": low,
            "ci_high": high,
            "n": count,
            "method": "Wilson",
        }
