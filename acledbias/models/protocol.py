"""What every backend does, and the frames that it answers with."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypedDict

import numpy as np
import polars as pl

from acledbias.models.prompts import Prompt
from acledbias.taxonomy import Taxonomy

SEEN_SCHEMA = pl.Schema({"event_key": pl.UInt64, "text_hash": pl.UInt64})


class ModelOptions(TypedDict, total=False):
    base_url: str | None
    """The server of an `openai:` or `ollama:` model."""
    concurrency: int | None
    timeout: float | None
    """Seconds that one request may take."""
    device: str | None
    precision: str | None
    """"mixed" (the default where the hardware has it) or "fp32"."""
    label_names: Sequence[str] | None
    """A classifier's labels in the order of its outputs, where its config does not name them."""
    engine: str | None
    """"local" or "ray"."""
    workers: int | None
    version: str | None
    """For a Python function: its answers are reused for as long as this stays the same."""


class Backend(ABC):
    """Making one is cheap: the model is loaded only by `answer`."""

    takes_prompts = True
    is_known_by_name = False
    """Whether only its name in the store tells it from another with the same fingerprint."""
    window = 256
    """How many texts to pass to `answer` together. It may reorder them within a window."""

    @abstractmethod
    def fingerprint(self) -> str:
        """Changes whenever the model's answers could."""

    @abstractmethod
    def answer(self, prompt: Prompt, windows: Iterable[list[str]]) -> Iterator[pl.DataFrame]:
        """One row for each text, in batches of `answer_schema`. `index` counts through all the windows."""

    def trained_on(self) -> pl.DataFrame:
        """The `event_key` and `text_hash` of the events that the model is known to have seen."""
        return SEEN_SCHEMA.to_frame()


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:24]


def answer_schema(taxonomy: Taxonomy) -> pl.Schema:
    return pl.Schema(
        {"index": pl.Int64, "predicted": pl.String, "confidence": pl.Float64, "confidence_kind": pl.String}
        | dict.fromkeys(taxonomy.probability_columns, pl.Float64)
        | {"answer": pl.String, "reason": pl.String, "retry": pl.Boolean}
    )


def answers_from_rows(taxonomy: Taxonomy, rows: Sequence[dict[str, Any]]) -> pl.DataFrame:
    return pl.DataFrame(rows, schema=answer_schema(taxonomy))


def failure(reason: str, answer: str | None = None, *, retry: bool = False) -> dict[str, Any]:
    """`retry` marks a failure of the transport, which the next run tries again."""
    return {"reason": reason, "answer": answer, "retry": retry or None}


def from_probabilities(taxonomy: Taxonomy, weights: Sequence[float] | np.ndarray) -> dict[str, Any]:
    values = np.asarray(weights, dtype=np.float64)
    if not (np.isfinite(values).all() and values.min() >= 0 and values.sum() > 0):
        return failure("the model gave no usable probabilities")
    probabilities = (values / values.sum()).tolist()
    return {
        "predicted": taxonomy.codes[int(values.argmax())],
        "confidence": max(probabilities),
        "confidence_kind": "token",
        **dict(zip(taxonomy.probability_columns, probabilities, strict=True)),
    }


def from_written(taxonomy: Taxonomy, label: object, confidence: Any, answer: str | None) -> dict[str, Any]:
    code = None if label is None else taxonomy.code(str(label))
    if code is None:
        return failure("the answer is no label", answer)
    if (
        isinstance(confidence, bool)
        or not isinstance(confidence, int | float | np.floating)
        or not 0 <= confidence <= 1
    ):
        return {"predicted": code, "answer": answer}
    return {"predicted": code, "confidence": float(confidence), "confidence_kind": "written", "answer": answer}


def from_json(taxonomy: Taxonomy, reply: str) -> dict[str, Any]:
    """Every reply is checked, since servers may ignore the schema."""
    try:
        fields, _ = json.JSONDecoder(strict=False).raw_decode(reply, reply.index("{"))
    except (ValueError, RecursionError):
        return failure("the answer is not JSON", reply)
    return from_written(taxonomy, fields.get("label"), fields.get("confidence"), reply)
