"""Running a batch of continuations of one prefix, whose keys and values are computed once."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface

from acledbias.models.local.network import Network
from acledbias.progress import log

_ATTENTION = "acledbias_shared_prefix"
_NOWHERE = 2**30
KeysValues = dict[int, tuple[Tensor, Tensor]]


@dataclass
class _Memory:
    """What the tokens being fed may look at. Masks go by position, so padding never shifts a sliding window."""

    prefix: KeysValues
    key_positions: Tensor
    query_positions: Tensor
    own: KeysValues | None = None
    masks: dict[tuple[int | None, int], Tensor] = field(default_factory=dict)

    def mask(self, window: int | None, copies: int, dtype: torch.dtype) -> Tensor:
        if (window, copies) not in self.masks:
            distance = self.query_positions[:, :, None] - self.key_positions[:, None, :]
            hidden = (distance < 0) | (distance >= (window or _NOWHERE))
            mask = torch.zeros(hidden.shape, dtype=dtype, device=hidden.device).masked_fill(
                hidden, torch.finfo(dtype).min
            )
            self.masks[window, copies] = mask.repeat(1, copies, 1)[:, None]
        return self.masks[window, copies]


def _attention(
    layer: Any, query: Tensor, key: Tensor, value: Tensor, _mask: None, *, memory: _Memory, **settings: Any
) -> tuple[Tensor, None]:
    device, (batch, heads, length, _) = query.device.type, query.shape
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else query.dtype
    states = [key.to(dtype), value.to(dtype)]
    if memory.own is not None:
        if layer.layer_idx in memory.own:
            states = [torch.cat(pair, 2) for pair in zip(memory.own[layer.layer_idx], states, strict=True)]
        memory.own[layer.layer_idx] = (states[0], states[1])
    if memory.prefix:
        shared = (state.to(dtype).expand(batch, -1, -1, -1) for state in memory.prefix[layer.layer_idx])
        states = [torch.cat(pair, 2) for pair in zip(shared, states, strict=True)]
    # Heads that share keys are laid end to end, so that the keys are neither repeated nor read twice.
    copies = heads // key.shape[1]
    folded = query.to(dtype).reshape(batch, -1, copies * length, query.shape[-1])
    mask = memory.mask(settings.get("sliding_window"), copies, dtype)
    scale = settings.get("scaling") or query.shape[-1] ** -0.5
    if device == "cpu" and dtype == torch.bfloat16:  # There, plain products beat the fused kernel threefold.
        output = ((folded * scale) @ states[0].transpose(2, 3)).add_(mask).softmax(-1) @ states[1]
    else:
        output = torch.nn.functional.scaled_dot_product_attention(folded, states[0], states[1], mask, scale=scale)
    return output.reshape(batch, heads, length, -1).transpose(1, 2).contiguous(), None


AttentionInterface.register(_ATTENTION, _attention)


class Decoder:
    """Shares the prefix where that is shown to give the model's own logits, and otherwise runs whole prompts."""

    def __init__(self, network: Network, prefix: list[int], probes: list[list[int]]) -> None:
        self.network, self.prefix = network, prefix
        self.states: KeysValues | None = None
        with network.running(exact=True):
            expected = Continuations(self, probes[:1]).logits
            try:
                first = Continuations(self, [prefix], sharing={}, keep=True)
                self.states = first.own
                found = Continuations(self, probes).logits[:1]
                agrees = torch.allclose(found.log_softmax(-1), expected.log_softmax(-1), atol=0.005, rtol=0)
            except (RuntimeError, TypeError, ValueError, LookupError, AttributeError):
                agrees = False
        if not agrees:
            log.info("This architecture cannot share the prompt between notes, so it runs more slowly.")
            self.states = None

    def forward(self, ids: Tensor, last: Tensor, attention: str | None, **inputs: Any) -> Tensor:
        """The logits at position `last` of each row. The output layer sees no other position."""
        model, rows = self.network.model, torch.arange(len(ids), device=ids.device)
        config, usual = self.network.config, self.network.config._attn_implementation
        hook = model.get_output_embeddings().register_forward_pre_hook(lambda _, hidden: hidden[0][rows, last][:, None])
        config._attn_implementation = attention or usual
        try:
            logits: Tensor = model(input_ids=ids, use_cache=False, **inputs).logits[:, 0].float()
        finally:
            config._attn_implementation = usual
            hook.remove()
        return logits


class Continuations:
    """Prompts that grow. `logits` holds each one's next-token logits; with `keep`, `feed` appends to them."""

    def __init__(
        self, decoder: Decoder, prompts: list[list[int]], *, keep: bool = False, sharing: KeysValues | None = None
    ) -> None:
        self._decoder, prefix = decoder, decoder.prefix
        self._shared = decoder.states if sharing is None else sharing
        if self._shared and any(prompt[: len(prefix)] != prefix for prompt in prompts):
            self._shared = {}
        start = len(prefix) if self._shared else 0
        self._tokens = [prompt[:start] for prompt in prompts]
        self._positions = torch.arange(start, device=decoder.network.device).expand(len(prompts), -1)
        self.own: KeysValues | None = {} if keep else None
        self.logits = self._run([prompt[start:] for prompt in prompts])

    def feed(self, tokens: list[list[int]]) -> None:
        """A row that is given no tokens keeps its logits."""
        if any(tokens):
            fed = torch.tensor([bool(row) for row in tokens], device=self.logits.device)
            self.logits = torch.where(fed[:, None], self._run(tokens), self.logits)

    def _run(self, tokens: list[list[int]]) -> Tensor:
        network, before = self._decoder.network, [len(row) for row in self._tokens]
        self._tokens = [old + new for old, new in zip(self._tokens, tokens, strict=True)]
        if self._shared is None:
            ids, real = network.padded(self._tokens)
            return self._decoder.forward(ids, real.sum(1) - 1, None, attention_mask=real)
        ids, real = network.padded(tokens)
        positions = torch.tensor(before, device=ids.device)[:, None] + torch.arange(ids.shape[1], device=ids.device)
        if self.own is None:
            # Padding follows every real token and is never looked at again, so one mask serves all rows.
            memory = _Memory(self._shared, torch.cat([self._positions, positions], 1)[:1], positions[:1])
        else:
            self._positions = torch.cat([self._positions, positions.masked_fill(~real, _NOWHERE)], 1)
            memory = _Memory(self._shared, self._positions, positions, self.own)
        positions = positions.clamp(max=network.context - 1)
        return self._decoder.forward(ids, real.sum(1) - 1, _ATTENTION, position_ids=positions, memory=memory)
