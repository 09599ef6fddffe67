"""The settings of a training run."""

from dataclasses import dataclass
from typing import TypedDict


class Tuning(TypedDict, total=False):
    epochs: float | None
    learning_rate: float | None
    batch_size: int | None
    fair: bool
    seed: int
    device: str | None


@dataclass(frozen=True)
class Recipe:
    name: str
    epochs: float
    learning_rate: float
    batch_size: int
    head_epochs: int = 0
    head_learning_rate: float = 1e-3
    weight_decay: float = 0.0
    rank: int = 0
    alpha: int = 0
    dropout: float = 0.0
    fair: bool = False
    seed: int = 0
    device: str | None = None


RECIPES = {
    "encoder": Recipe("encoder", epochs=4, learning_rate=5e-5, batch_size=8, head_epochs=1, weight_decay=0.01),
    "lora": Recipe("lora", epochs=3, learning_rate=2e-4, batch_size=16, rank=16, alpha=32, dropout=0.05),
}
