"""Models that run in this process, through transformers."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

import polars as pl

from acledbias.errors import check_choice, needs_extra
from acledbias.models.checkpoint import Checkpoint
from acledbias.models.prompts import Prompt
from acledbias.models.protocol import Backend, ModelOptions, answers_from_rows, digest

if TYPE_CHECKING:
    from acledbias.models.local.network import Network
    from acledbias.models.local.scoring import Answerer


class HuggingFaceBackend(Backend):
    def __init__(self, name: str, options: ModelOptions) -> None:
        check_choice("precision", options.get("precision") or "mixed", ("mixed", "fp32"))
        self.checkpoint, self.options = Checkpoint.find(name), options
        self.takes_prompts = not self.checkpoint.is_classifier
        self._answerers: dict[Prompt, Answerer] = {}

    def fingerprint(self) -> str:
        """Precision is no part of it, as it decides no label."""
        return digest("hf", self.checkpoint.fingerprint(), self.options.get("label_names") or None)

    def trained_on(self) -> pl.DataFrame:
        return self.checkpoint.seen_events()

    @cached_property
    def network(self) -> "Network":
        with needs_extra("models"):
            from acledbias.models.local.network import Network

            return Network(self.checkpoint, self.options)

    def answerer(self, prompt: Prompt) -> "Answerer":
        if prompt not in self._answerers:
            network = self.network
            from acledbias.models.local import generation, scoring

            if not self.takes_prompts:
                answerer: Answerer = scoring.Classifier(network, prompt, self.options.get("label_names"))
            elif prompt.form == "probabilities":
                answerer = scoring.NextWord(network, prompt)
            else:
                answerer = generation.FormFiller(network, prompt)
            self._answerers = {prompt: answerer}
        return self._answerers[prompt]

    def answer(self, prompt: Prompt, windows: Iterable[list[str]]) -> Iterator[pl.DataFrame]:
        answerer, start = self.answerer(prompt), 0
        for texts in windows:
            for rows in answerer.answer(texts):
                yield answers_from_rows(prompt.taxonomy, rows).with_columns(pl.col("index") + start)
            start += len(texts)
