"""What fair training adds to the cross-entropy, and the score that picks the best epoch."""

import math

import torch
from torch import Tensor
from torch.nn.functional import one_hot


def group_gap(probabilities: Tensor, gold: Tensor, side: Tensor) -> Tensor:
    """The squared gap between the groups' mean probabilities within each gold label, with Mantel-Haenszel weights.

    `side` is 1 for state, -1 for non-state and 0 for neither.
    """
    in_label = one_hot(gold, probabilities.shape[1]).T.to(probabilities.dtype)
    first, second = in_label * (side == 1), in_label * (side == -1)
    sizes = first.sum(1, keepdim=True), second.sum(1, keepdim=True)
    gap = first @ probabilities / sizes[0].clamp(min=1) - second @ probabilities / sizes[1].clamp(min=1)
    weight = sizes[0] * sizes[1] / (sizes[0] + sizes[1]).clamp(min=1)
    return (weight * gap**2).sum() / weight.sum().clamp(min=1e-9)


def inconsistency(states: Tensor) -> Tensor:
    """How far an edit moves the state that the label is read from, as a share of the spread among the notes.

    The answers would not do: on a note that is learnt they barely move, whatever happens beneath them. Dividing by
    the spread leaves nothing to gain from making all notes alike, and an unsquared distance presses small moves too.
    """
    notes, edits = states.chunk(2)
    return (((notes - edits) ** 2).sum(1) / states.var(0).sum().clamp(min=1e-9) + 1e-6).sqrt().mean()


def fair_terms(logits: Tensor, states: Tensor, gold: Tensor, side: Tensor, progress: float) -> Tensor:
    """`logits` and `states` have a row for each note and then one for an edit of each. `progress` runs from 0 to 1."""
    gap = group_gap(logits[: len(gold)].softmax(-1), gold, side)
    # At full weight from the start, steadiness would crowd out learning the labels.
    return gap + math.sqrt(progress) * inconsistency(states)


def macro_f1(gold: Tensor, predicted: Tensor) -> float:
    labels = torch.cat([gold, predicted]).unique()[:, None]
    true, called = gold == labels, predicted == labels
    return float((2 * (true & called).sum(1) / (true.sum(1) + called.sum(1))).mean())
