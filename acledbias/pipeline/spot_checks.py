"""Testing an audit against the accepted rows that a person has checked at random."""

from dataclasses import dataclass, field

import polars as pl

from acledbias.pipeline.review_design import ACCEPT, RANDOM

_FALSE_ALARMS = 0.05


@dataclass(frozen=True)
class SpotCheck:
    """How one batch's randomly checked accepted rows bear out its audit."""

    batch: str
    country: str
    checked: int
    wrong: int
    target_accuracy: float
    tests: int = field(repr=False)
    """The batch's countries with accepted rows. Each gets its share of the false alarms."""
    row_keys: list[int] = field(repr=False)
    predicted: list[str] = field(repr=False)

    @property
    def p_value(self) -> float:
        from scipy.special import bdtrc

        return min(1.0, self.tests * float(bdtrc(self.wrong - 1, self.checked, 1 - self.target_accuracy)))

    @property
    def alarm(self) -> bool:
        return self.p_value < _FALSE_ALARMS

    def __str__(self) -> str:
        found = (
            f"{self.wrong} of {self.checked} accepted rows checked at random were wrong in {self.batch}, {self.country}"
        )
        if self.alarm:
            return (
                f"ALARM: {found}. That is too many for an accuracy of {self.target_accuracy:.0%} (p = "
                f"{self.p_value:.2g}). "
                "The audit no longer holds, so `classify` accepts nothing until you audit later events. "
                "To review the accepted rows too, classify this batch again and export it."
            )
        return f"{found}, which is in line with an accuracy of {self.target_accuracy:.0%}."


def check_spots(answered: pl.DataFrame) -> tuple[SpotCheck, ...]:
    """One for each batch and country of the classified rows, which have their `label` and how they were `chosen`."""
    accepted = answered.filter(decision=ACCEPT).with_columns(tests=pl.col("country").n_unique().over("sample"))
    wrong = (pl.col("label") != pl.col("predicted")).sum()
    found = (
        accepted.filter(chosen=RANDOM)
        .group_by("sample", "country")
        .agg(pl.len(), wrong, pl.first("target_accuracy", "tests"), "row_key", "predicted")
    )
    return tuple(SpotCheck(*row) for row in found.sort("sample", "country").iter_rows())
