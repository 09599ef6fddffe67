"""A user's own Python function as a model."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import count
from typing import Any
from uuid import uuid4

import polars as pl

from acledbias.errors import InputError
from acledbias.models.prompts import Prompt
from acledbias.models.protocol import Backend, answers_from_rows, digest, failure, from_probabilities, from_written
from acledbias.taxonomy import Taxonomy


class FunctionBackend(Backend):
    """For each note, the function gives a label, a (label, confidence) pair, {label: probability} or None."""

    takes_prompts = False
    is_known_by_name = True  # Closures and lambdas share their qualified names.
    window = 2048

    def __init__(self, function: Callable[[list[str]], Iterable[Any]], version: str | None) -> None:
        # Nothing shows when a function's weights change, so answers are reused only under a stated version.
        name = [getattr(function, part, None) for part in ("__module__", "__qualname__")]
        self._function, self._fingerprint = function, digest("python", name, version or uuid4().hex)

    def fingerprint(self) -> str:
        return self._fingerprint

    def answer(self, prompt: Prompt, windows: Iterable[list[str]]) -> Iterator[pl.DataFrame]:
        index = count()
        for texts in windows:
            replies = list(self._function(texts.copy()))
            if len(replies) != len(texts):
                raise InputError(f"The function must give one answer a note, but gave {len(replies)} for {len(texts)}.")
            rows = [_read(prompt.taxonomy, reply) | {"index": next(index)} for reply in replies]
            yield answers_from_rows(prompt.taxonomy, rows)


def _read(taxonomy: Taxonomy, reply: Any) -> dict[str, Any]:
    if reply is None:
        return failure("no answer")
    if isinstance(reply, Mapping):
        weights = {taxonomy.code(str(label)): weight for label, weight in reply.items()}
        if None in weights:
            return failure("the answer is no label", str(reply))
        return from_probabilities(taxonomy, [weights.get(code, 0) for code in taxonomy.codes])
    label, confidence = reply if isinstance(reply, tuple | list) and len(reply) == 2 else (reply, None)
    row = from_written(taxonomy, label, confidence, None)
    return row if "predicted" in row else row | {"answer": str(label)}
