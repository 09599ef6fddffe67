"""Label probabilities from one forward pass, in batches sorted by length."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from acledbias.errors import InputError, ModelError, listing
from acledbias.models.local.chat import Chat
from acledbias.models.local.decoder import Continuations, Decoder
from acledbias.models.local.network import Network
from acledbias.models.prompts import Prompt
from acledbias.models.protocol import failure, from_probabilities
from acledbias.progress import log

Row = dict[str, Any]
PROBES = (
    "Troops and rebels exchanged fire near a bridge.",
    "On 3 May, gunmen took two traders from a bus on the river road and shot a third who ran.",
    "Nurses marched to the ministry over unpaid wages.",
    "A mine went off under a lorry. Casualties unknown.",
    "Looting: An armed group drove off 40 cattle from a village, and residents burned a police post in anger.",
    "The governor and a militia leader signed a truce.",
)
# A lead of this many times the typical rounding error is safe. A smaller one is settled in fp32.
_SAFE_LEAD = 4


def _is_out_of_memory(error: BaseException) -> bool:
    text = str(error).lower()
    return (
        isinstance(error, torch.OutOfMemoryError | MemoryError) or "out of memory" in text or "allocate memory" in text
    )


class Answerer(ABC):
    shared_tokens = 0
    reply_tokens = 0

    def __init__(self, network: Network, prompt: Prompt) -> None:
        self.network, self.prompt = network, prompt
        # On a CPU, a batch that stays in the cache is fastest.
        self.batch_tokens = 768 if network.device.type == "cpu" else 16_384

    @abstractmethod
    def encode(self, texts: Sequence[str]) -> list[list[int]]: ...

    @abstractmethod
    def run(self, batch: list[list[int]]) -> list[Row]: ...

    def answer(self, texts: Sequence[str]) -> Iterator[list[Row]]:
        tokens, room = self.encode(texts), self.network.context - self.reply_tokens
        waiting = sorted(
            (index for index, row in enumerate(tokens) if len(row) <= room), key=lambda index: len(tokens[index])
        )
        if len(waiting) < len(tokens):
            reason = f"the note does not fit the model's context of {self.network.context} tokens"
            yield [failure(reason) | {"index": index} for index, row in enumerate(tokens) if len(row) > room]
        while waiting:
            widths = (len(tokens[index]) - self.shared_tokens for index in waiting)
            size = max(1, sum(count * width <= self.batch_tokens for count, width in enumerate(widths, 1)))
            try:
                rows = self.run([tokens[index] for index in waiting[:size]])
            except (RuntimeError, MemoryError) as error:
                if not _is_out_of_memory(error):
                    raise
                if size == 1:
                    raise ModelError(
                        f"There is too little memory on {self.network.device} for even one note."
                    ) from error
                self.batch_tokens = size // 2 * (len(tokens[waiting[size - 1]]) - self.shared_tokens)
                log.info(f"Out of memory; going on with batches of {self.batch_tokens} tokens.")
                continue
            yield [row | {"index": index} for row, index in zip(rows, waiting, strict=False)]
            waiting = waiting[size:]


class _Scorer(Answerer):
    _safe_lead: float | None = None

    @abstractmethod
    def logits(self, batch: list[list[int]]) -> Tensor:
        """One column a label."""

    def _logits(self, batch: list[list[int]], *, exact: bool) -> Tensor:
        with self.network.running(exact=exact):
            logits = self.logits(batch)
        return logits.cpu().double()

    def run(self, batch: list[list[int]]) -> list[Row]:
        logits = self._logits(batch, exact=False)
        if self.network.fast_dtype:
            best = logits.topk(2).values
            if close := [at for at, safe in enumerate(best[:, 0] - best[:, 1] > self.safe_lead()) if not safe]:
                logits[close] = self._logits([batch[at] for at in close], exact=True)
        return [from_probabilities(self.prompt.taxonomy, row) for row in logits.softmax(-1).numpy()]

    def safe_lead(self) -> float:
        """Measured on this model, as its rounding errors can be a hundred times another's."""
        if self._safe_lead is None:
            probes = [row for row in self.encode(PROBES) if len(row) <= self.network.context]
            fast, exact = (torch.cat([self._logits([row], exact=way) for row in probes]) for way in (False, True))
            errors = (fast - exact)[:, exact.isfinite().all(0)]
            self._safe_lead = _SAFE_LEAD * float((2 * errors.var(1).mean()).sqrt())
        return self._safe_lead


class NextWord(_Scorer):
    """A causal model's chances for the word that begins its answer."""

    def __init__(self, network: Network, prompt: Prompt) -> None:
        super().__init__(network, prompt)
        self._chat = Chat(network.tokenizer, prompt, prompt.lead_in)
        self._common, self._label_ids = self._chat.label_tokens()
        self._decoder = prepare_decoder(self, self._chat)

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return [row + self._common for row in self._chat.encode(texts)]

    def logits(self, batch: list[list[int]]) -> Tensor:
        return Continuations(self._decoder, batch).logits[:, self._label_ids]


def prepare_decoder(answerer: Answerer, chat: Chat) -> Decoder:
    probes, context = answerer.encode(PROBES[:2]), answerer.network.context
    if (needed := max(map(len, probes)) + answerer.reply_tokens) > context:
        raise InputError(f"The prompt needs {needed} tokens, and the model's context is {context}. Use fewer shots.")
    decoder = Decoder(answerer.network, chat.prefix, probes)
    answerer.shared_tokens = len(chat.prefix) if decoder.states else 0
    return decoder


def classifier_tokens(tokenizer: Any, texts: Sequence[str]) -> list[list[int]]:
    rows: list[list[int]] = tokenizer(list(texts), split_special_tokens=True, truncation=False, verbose=False)[
        "input_ids"
    ]
    return rows


class Classifier(_Scorer):
    """A sequence classifier. Where several of its labels mean one of ours, their chances add up."""

    def __init__(self, network: Network, prompt: Prompt, label_names: Sequence[str] | None) -> None:
        super().__init__(network, prompt)
        taxonomy, own = prompt.taxonomy, network.model.config.id2label
        names = list(label_names or (own[at] for at in range(len(own))))
        self.codes = [taxonomy.code(name) or taxonomy.code(name.removeprefix("LABEL_")) for name in names]
        if None in self.codes or len(names) != len(own):
            raise InputError(
                f"The model has {len(own)} labels, and these are not all in the taxonomy: {listing(names)}. "
                f"Name them in the model's order with --label-names, from: {listing(taxonomy.codes)}."
            )
        meant = torch.tensor([[code == ours for code in self.codes] for ours in taxonomy.codes], device=network.device)
        self._log_meant = meant.float().log()
        if network.config.pad_token_id is None:  # A decoder then cannot find the ends of padded rows.
            self.batch_tokens = 1
        else:
            self.batch_tokens *= 2

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return classifier_tokens(self.network.tokenizer, texts)

    def logits(self, batch: list[list[int]]) -> Tensor:
        ids, real = self.network.padded(batch)
        return self.label_logits(ids, real.long())

    def label_logits(self, ids: Tensor, mask: Tensor | None) -> Tensor:
        logits: Tensor = self.network.model(input_ids=ids, attention_mask=mask).logits
        return (logits.float()[:, None, :] + self._log_meant).logsumexp(-1)
