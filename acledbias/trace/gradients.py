"""Captum's layer integrated gradients on an encoder's embeddings."""

from typing import Any

import torch
from captum.attr import LayerIntegratedGradients
from torch import Tensor

from acledbias.models.local.scoring import Classifier
from acledbias.trace.tokens import top_words

STEPS = 50
# A note whose attributions miss the logit difference by more than this share gets more steps.
_TOLERANCE, _MOST_STEPS = 0.05, 800


class Attributor:
    """The path's points run in 16 bits where the hardware has them. Their rounding averages out over the steps."""

    def __init__(self, classifier: Classifier) -> None:
        self._classifier, self._network = classifier, classifier.network
        model = self._network.model
        layer = getattr(model.base_model, "embeddings", None) or model.get_input_embeddings()
        self._method = LayerIntegratedGradients(self._logits, layer)

    def _logits(self, ids: Tensor, *, exact: bool = False) -> Tensor:
        network = self._network
        with torch.autocast(
            network.device.type, network.fast_dtype, enabled=network.fast_dtype is not None and not exact
        ):
            return self._classifier.label_logits(ids, None)

    def piece_scores(self, text: str, label: int, steps: int = STEPS) -> tuple[Any, Tensor, float]:
        """The encoding, each piece's attribution, and the logit's gain over the baseline of padding."""
        tokenizer = self._network.tokenizer
        encoding = tokenizer(
            text, split_special_tokens=True, return_offsets_mapping=True, return_special_tokens_mask=True
        )
        ids = torch.tensor([encoding["input_ids"]], device=self._network.device)
        special = torch.tensor([encoding["special_tokens_mask"]], dtype=torch.bool, device=ids.device)
        baseline = ids.where(special, tokenizer.pad_token_id or 0)
        batch = max(1, self._classifier.batch_tokens // ids.shape[1])
        scores = self._method.attribute(ids, baseline, target=label, n_steps=steps, internal_batch_size=batch)
        with torch.no_grad():
            ends = self._logits(torch.cat([ids, baseline]), exact=True)[:, label]
        return encoding, scores[0].sum(-1).double().cpu(), float(ends[0] - ends[1])

    def attribute(self, text: str, label: int, actors: str) -> dict[str, Any]:
        steps = STEPS
        while True:
            encoding, scores, difference = self.piece_scores(text, label, steps)
            total = float(scores.sum())
            if abs(total - difference) <= _TOLERANCE * max(abs(difference), 1) or steps >= _MOST_STEPS:
                break
            steps *= 4
        sums = {"total": total, "logit_difference": difference, "delta": total - difference}
        return top_words(text, encoding["offset_mapping"], scores.tolist(), actors) | sums
