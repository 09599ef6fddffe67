"""Greedy JSON answers. The JSON around the values is fed in, so the model writes only the values."""

import json
import re
from collections.abc import Callable, Sequence
from functools import cache

from acledbias.models.local.chat import Chat
from acledbias.models.local.decoder import Continuations
from acledbias.models.local.network import Network
from acledbias.models.local.scoring import Answerer, Row, prepare_decoder
from acledbias.models.prompts import RATIONALE_ITEMS, RATIONALE_WORDS, Prompt
from acledbias.models.protocol import from_json

_CANDIDATES = 200
_ITEM_TOKENS = 60
_FRACTION = re.compile(r" ?|( ?)(0(\.\d{0,3})?|1(\.0{0,3})?)")
# Given the text before a token and after it: True to go on, False to end without it, None if it is not allowed.
Rule = Callable[[str, str], bool | None]


def _item_rule(before: str, after: str) -> bool | None:
    if re.search(r'["\n]', after) or len(after.split()) > RATIONALE_WORDS:
        return False if before.strip() else None
    return None if "\\" in after else True


def _fraction_rule(before: str, after: str) -> bool | None:
    if after != before and _FRACTION.fullmatch(after):
        return True
    return False if before[-1:].isdigit() and not re.match(r"[\d.]", after[len(before) :]) else None


class FormFiller(Answerer):
    """Runs in fp32: in greedy text, one token changed by rounding changes all that follows."""

    def __init__(self, network: Network, prompt: Prompt) -> None:
        super().__init__(network, prompt)
        self._items = RATIONALE_ITEMS if prompt.form == "explainable" else ()
        self._chat = Chat(network.tokenizer, prompt, f'{{"{(*self._items, "label")[0]}": "')
        self._words = self._chat.continuations(prompt.words)
        self._literal = cache(lambda text: self._chat.continuations([text], after="x")[0])
        self._anchor = network.tokenizer.encode("a", add_special_tokens=False)
        self._special = {*network.tokenizer.all_special_ids, *network.tokenizer.added_tokens_decoder}
        self.reply_tokens = prompt.longest_reply
        self.batch_tokens *= 4  # Each step reads all the weights, whatever the size of the batch.
        self._decoder = prepare_decoder(self, self._chat)

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return self._chat.encode(texts)

    def run(self, batch: list[list[int]]) -> list[Row]:
        replies: list[dict[str, object]] = [{} for _ in batch]
        with self.network.running(exact=True):
            state = Continuations(self._decoder, batch, keep=True)
            for item, following in zip(self._items, (*self._items[1:], "label"), strict=False):
                for reply, text in zip(replies, self._write(state, _item_rule, _ITEM_TOKENS), strict=True):
                    reply[item] = text.strip()
                state.feed([self._literal(f'", "{following}": "')] * len(batch))
            chosen = self._choose(state)
            for reply, at, number in zip(replies, chosen, self._write(state, _fraction_rule, 7), strict=True):
                reply |= {
                    "label": self.prompt.taxonomy.labels[at].name,
                    "confidence": float(number) if number.strip() else None,
                }
        return [from_json(self.prompt.taxonomy, json.dumps(reply, ensure_ascii=False)) for reply in replies]

    def _choose(self, state: Continuations) -> list[int]:
        """For each row, the likeliest token that a label has next, until one label is left to feed in full."""
        spellings = [word + self._literal('", "confidence":') for word in self._words]
        left, depth = [list(range(len(spellings))) for _ in state.logits], 0
        while open_rows := [row for row, labels in enumerate(left) if len(labels) > 1]:
            step: list[list[int]] = [[] for _ in left]
            for row in open_rows:
                tokens = [spellings[at][depth] for at in left[row]]
                best = tokens[int(state.logits[row, tokens].argmax())]
                left[row] = [at for at, token in zip(left[row], tokens, strict=True) if token == best]
                step[row] = [best] if left[row][1:] else spellings[left[row][0]][depth:]
            state.feed(step)
            depth += 1
        return [labels[0] for labels in left]

    def _write(self, state: Continuations, rule: Rule, most_tokens: int) -> list[str]:
        """For each row, the likeliest allowed token, step by step, until the rule ends its value."""
        written: list[list[int]] = [[] for _ in state.logits]
        going = set(range(len(written)))
        for _ in range(most_tokens):
            ranked = state.logits.topk(min(_CANDIDATES, state.logits.shape[1])).indices.tolist()
            step: list[list[int]] = [[] for _ in written]
            for row in sorted(going):
                before = self._text(written[row])
                verdicts = ((token, rule(before, self._text([*written[row], token]))) for token in ranked[row])
                token, verdict = next(
                    ((token, verdict) for token, verdict in verdicts if verdict is not None), (0, False)
                )
                if verdict:
                    step[row] = [token]
                    written[row].append(token)
                else:
                    going.remove(row)
            if not going:
                break
            state.feed(step)
        return list(map(self._text, written))

    def _text(self, tokens: list[int]) -> str:
        """Decoded after a letter, since tokenizers drop a leading space. A special token reads as a line end."""
        tokenizer = self.network.tokenizer
        ended = bool(tokens) and tokens[-1] in self._special
        text: str = tokenizer.decode(self._anchor + tokens[: -1 if ended else None], clean_up_tokenization_spaces=False)
        return text.partition("a")[2] + "\n" * ended
