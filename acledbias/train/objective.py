"""The loss: cross-entropy, and for fair training two more terms."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot

GAP_WEIGHT, CONSISTENCY_WEIGHT = 1.0, 2.0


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


def inconsistency(logits: Tensor, edited: Tensor) -> Tensor:
    """The symmetric Kullback-Leibler divergence between the answers to notes and to their edits."""
    first, second = logits.log_softmax(-1), edited.log_softmax(-1)
    return ((first.exp() - second.exp()) * (first - second)).sum(-1).mean() / 2


def loss(logits: Tensor, label_ids: Tensor, gold: Tensor, side: Tensor) -> Tensor:
    """`logits` has a row for each note and then, in fair training, one for an edit of each."""
    copies = len(logits) // len(gold)
    fit = cross_entropy(logits.float(), label_ids[gold].repeat(copies))
    if copies == 1:
        return fit
    notes, edits = logits[:, label_ids].float().chunk(2)
    return (
        fit + GAP_WEIGHT * group_gap(notes.softmax(-1), gold, side) + CONSISTENCY_WEIGHT * inconsistency(notes, edits)
    )


def macro_f1(gold: Tensor, predicted: Tensor) -> float:
    labels = torch.cat([gold, predicted]).unique()[:, None]
    true, called = gold == labels, predicted == labels
    return float((2 * (true & called).sum(1) / (true.sum(1) + called.sum(1))).mean())
