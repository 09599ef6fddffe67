"""How many events of each type were there, once the model's errors are allowed for?"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from acledbias.analysis.base import GROUP, Data, Settings, analysis, records
from acledbias.resample.rates import Z, paired_variance

_FEWEST_CHECKED = 20


@analysis("gold", "predicted", "inclusion_probability", uses=(GROUP, "design_fault"), source="reviewed")
def counts(data: Data) -> Iterator[pl.DataFrame]:
    """Events of each type (`term`), in all and by actor group (`versus`), corrected for the model's errors.

    Needs `predicted` for every event. A random part of the same events needs `gold` and the
    `inclusion_probability` with which it was chosen; 1 marks events that were all checked.
    """
    yield records((unit, _count(rows, data.settings)) for unit, rows in data.each_unit(data.rows))


def _refusal(rows: pl.DataFrame, checked: pl.DataFrame) -> str | None:
    if faults := rows["design_fault"].drop_nulls().unique().sort().to_list():
        return "; ".join(faults)
    chance = checked["inclusion_probability"].to_numpy()
    if checked.height < rows.height and (chance < 1).sum() < _FEWEST_CHECKED:
        return f"it needs gold labels for a random part of these same events, {_FEWEST_CHECKED} at least"
    if abs((1 / chance).sum() - rows.height) > 4 * np.sqrt(((1 - chance) / chance**2).sum()) + 0.5:
        return f"the labelled part stands for {(1 / chance).sum():,.0f} events, and not for these {rows.height:,}"
    return None


def _count(rows: pl.DataFrame, settings: Settings) -> Iterator[dict[str, Any]]:
    """Prediction-powered inference: the model's count, plus its weighted errors on the checked events."""
    checked = rows.filter(pl.col("gold").is_not_null(), pl.col("inclusion_probability") > 0)
    refusal, chance = _refusal(rows, checked), pl.col("inclusion_probability")
    for group in (None, *rows[GROUP].drop_nulls().unique().sort()):
        member = pl.lit(True) if group is None else pl.col(GROUP).eq_missing(group)
        for label in settings.taxonomy.codes:
            is_label, called = (member & (pl.col("gold") == label), member & pl.col("predicted").eq_missing(label))
            about, said = {"term": label, "versus": group, "n": checked.height}, rows.filter(called).height
            yield about | {"metric": "model_count", "estimate": said, "n": rows.height, "method": "count"}
            if refusal:
                yield about | {"metric": "count", "reason": refusal}
                continue
            strata = (
                checked.group_by(chance)
                .agg(missed=(is_label & ~called).sum(), false=(called & ~is_label).sum(), size=pl.len())
                .sort(chance)
            )
            share, missed, false, size = strata.to_numpy().astype(float).T
            estimate = said + ((missed - false) / share).sum()
            half = Z * np.sqrt(((size / share) ** 2 * (1 - share) * paired_variance(missed, false, size)).sum())
            # No count lies below what was seen, or above what was not ruled out.
            least = checked.filter(is_label).height
            most = rows.filter(member).height - checked.filter(member & ~is_label).height
            value, low, high = np.clip([estimate, estimate - half, estimate + half], least, most)
            method = "prediction-powered; Bonett-Price"
            yield about | {"metric": "count", "estimate": value, "ci_low": low, "ci_high": high, "method": method}
