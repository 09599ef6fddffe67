"""Maps from a model's confidence to its chance of being right."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from acledbias.analysis.base import Data, Settings, positions
from acledbias.resample.arrays import Floats, Ints
from acledbias.text import seeded_rank

FOLDS = 5
FEWEST_EVENTS = 20
_SMALLEST_CHANCE = 1e-6
_SHARPNESS_RANGE = (0.01, 100.0)


def fit_isotonic(confidence: Floats, right: Floats) -> tuple[Floats, Floats]:
    """The map's corners, to pass to `np.interp`. `confidence` is sorted."""
    from scipy.optimize import isotonic_regression

    starts = np.flatnonzero(np.diff(confidence, prepend=-1))
    counts = np.diff(starts, append=len(right)).astype(float)
    fit = isotonic_regression(np.add.reduceat(right, starts) / counts, weights=counts)
    corners = np.union1d(fit.blocks[:-1], fit.blocks[1:] - 1)
    return confidence[starts[corners]], fit.x[corners]


def _softmax(logits: Floats, sharpness: float) -> Floats:
    weights = np.exp(sharpness * logits)
    chances: Floats = weights / weights.sum(0)
    return chances


def fit_temperature(logits: Floats, true_logit: Floats, start: float = 1.0) -> float:
    """The temperature with the least log loss. `logits` has a column an event, with 0 as its largest value."""
    (low, high), sharpness, target = _SHARPNESS_RANGE, 1 / start, true_logit.sum()
    for _ in range(60):  # Newton's steps on a convex loss, kept inside a shrinking bracket.
        weighted = _softmax(logits, sharpness) * logits
        mean = weighted.sum(0)
        slope, curvature = mean.sum() - target, (weighted * logits).sum() - (mean * mean).sum()
        low, high = (low, sharpness) if slope > 0 else (sharpness, high)
        step = sharpness - slope / max(curvature, 1e-300)
        previous, sharpness = sharpness, step if low <= step <= high else (low * high) ** 0.5
        if abs(sharpness - previous) < 1e-4 * previous:
            break
    return 1 / sharpness


def _odds_logits(confidence: Floats) -> Floats:
    return _as_logits(np.array([confidence, 1 - confidence]))


def _as_logits(chances: Floats) -> Floats:
    logits: Floats = np.log(np.maximum(chances, _SMALLEST_CHANCE))
    return logits - logits.max(0)  # type: ignore[no-any-return]


def scale_confidence(confidence: Floats, temperature: float) -> Floats:
    scaled: Floats = _softmax(_odds_logits(confidence), 1 / temperature)[0]
    return scaled


def ranked(rows: pl.DataFrame, settings: Settings) -> pl.DataFrame:
    """Labelled rows by unit, then from the least confident up, in an order that the input's does not affect.

    Those without a confidence come first, and an invalid answer has none.
    """
    rows = rows.with_columns(confidence=pl.when(pl.col("predicted").is_not_null()).then("confidence"))
    if "text_hash" in rows.columns:
        # Copies of a note share a fold, so that no fit has seen the text that it scores.
        identities = ["text_hash", "event_id"] if rows["text_hash"].has_nulls() else ["text_hash"]
        fold = pl.coalesce(seeded_rank(settings.seed, "fold", name) for name in identities) % FOLDS
        rows = rows.lazy().with_columns(fold=fold.cast(pl.Int8)).drop("text_hash", "event_id").collect()
    ties = ("gold", "predicted", "weight", "fold", *settings.taxonomy.probability_columns)
    order = ["unit", "confidence", *(name for name in ties if name in rows.columns and rows[name].count())]
    return rows.lazy().sort(order).collect()  # Twice as fast as the eager sort.


@dataclass(frozen=True)
class Forecasts:
    """One unit's answers that have a confidence, sorted by it."""

    rows: slice
    """Where they are among the `ranked` rows."""
    confidence: Floats
    right: Floats
    logits: Floats
    given: Ints
    true: Ints
    fold: Ints
    on_vector: bool

    @classmethod
    def each(cls, data: Data, rows: pl.DataFrame) -> Iterator["Forecasts"]:
        """One for each unit, from `ranked` rows."""
        taxonomy = data.settings.taxonomy
        confidences, folds = rows["confidence"].to_numpy(), rows["fold"].fill_null(-1).to_numpy()
        predicted, gold = (positions(rows[name], taxonomy) for name in ("predicted", "gold"))
        columns = rows.select(taxonomy.probability_columns)
        vectors = columns.to_numpy().T if all(column.count() for column in columns) else None
        for unit in data.slices(rows):
            own = slice(unit.start + np.count_nonzero(np.isnan(confidences[unit])), unit.stop)
            confidence, right, fold = confidences[own], predicted[own] == gold[own], folds[own].astype(np.int64)
            if nameless := np.count_nonzero(fold < 0):
                fold[fold < 0] = np.random.default_rng(data.settings.seed).permutation(nameless) % FOLDS
            if vectors is not None and not np.isnan(vectors[:, own]).any():
                given, true, logits, on_vector = predicted[own], gold[own], _as_logits(vectors[:, own]), True
            else:
                true, logits, on_vector = (~right).astype(np.int64), _odds_logits(confidence), False
                given = np.zeros_like(true)
            yield cls(own, confidence, right.astype(float), logits, given, true, fold, on_vector)

    @property
    def can_fit(self) -> bool:
        return len(self.fold) >= FEWEST_EVENTS and self.fold.min() < self.fold.max()

    def cross_fitted(self) -> tuple[dict[str, Floats], float]:
        """Each event's forecasts from fits to the other folds, and the temperature fitted to all."""
        true_logit = self.logits[self.true, np.arange(len(self.true))]
        forecasts = {name: np.empty(len(self.fold)) for name in ("isotonic", "temperature", "constant")}
        for fold in np.flatnonzero(np.bincount(self.fold)):
            seen, unseen = self.fold != fold, np.flatnonzero(self.fold == fold)
            corners = fit_isotonic(self.confidence[seen], self.right[seen])
            forecasts["isotonic"][unseen] = np.interp(self.confidence[unseen], *corners)
            forecasts["constant"][unseen] = self.right[seen].mean()
            temperature = _fit_in_two_steps(self.logits.compress(seen, 1), true_logit[seen])
            chances = _softmax(self.logits[:, unseen], 1 / temperature)
            forecasts["temperature"][unseen] = chances[self.given[unseen], np.arange(len(unseen))]
        return {"raw": self.confidence, **forecasts}, _fit_in_two_steps(self.logits, true_logit)


def _fit_in_two_steps(logits: Floats, true_logit: Floats) -> float:
    """A fit to a slice of many events leaves only a step or two for all of them."""
    stride = len(true_logit) // 20_000
    start = fit_temperature(logits[:, ::stride].copy(), true_logit[::stride]) if stride > 1 else 1.0
    return fit_temperature(logits, true_logit, start)
