"""Turning a prompt and notes into a causal model's tokens."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from acledbias.errors import ModelError
from acledbias.models.prompts import Prompt

# Some templates write today's date into the prompt, which would change the answers from day to day.
_FIXED_DATE = "01 Jan 2025"


def _common_start(rows: list[list[int]]) -> list[int]:
    return [column[0] for column in takewhile(lambda column: len(set(column)) == 1, zip(*rows, strict=False))]


class Chat:
    """`lead_in` begins the model's reply."""

    def __init__(self, tokenizer: Any, prompt: Prompt, lead_in: str) -> None:
        self.tokenizer, self._prompt, self._lead_in = tokenizer, prompt, lead_in
        self._marks = [mark for mark in tokenizer.all_special_tokens if len(mark) > 2]
        self.prefix = _common_start(self.encode(["On", "x", "1"]))[:-1]
        """The tokens that every note's prompt starts with. The last common one could merge with a note."""

    def encode(self, notes: Sequence[str], reply: str = "") -> list[list[int]]:
        texts = [self.render(note) + reply for note in notes]
        # A chat template writes the special tokens itself.
        rows: list[list[int]] = self.tokenizer(
            texts, add_special_tokens=not self.tokenizer.chat_template, return_attention_mask=False
        )["input_ids"]
        return rows

    def continuations(self, replies: Sequence[str], after: str = "") -> list[list[int]]:
        """Each reply's tokens where it follows the lead-in, since tokens depend on what precedes them."""
        [start] = self.encode(["x"], after)
        rows = [self.encode(["x"], after + reply)[0] for reply in replies]
        if any(row[: len(start)] != start for row in rows):
            raise ModelError(
                "This model's tokenizer joins the labels to the text before them. Give them other `word`s."
            )
        return [row[len(start) :] for row in rows]

    def label_tokens(self) -> tuple[list[int], list[int]]:
        """The tokens that all the labels begin with, and then the one token that tells each apart."""
        rows = self.continuations([f" {word}" for word in self._prompt.words])
        shared = _common_start(rows)
        rests = [row[len(shared) :] for row in rows]
        if not all(rests) or len({rest[0] for rest in rests}) < len(rests):
            raise ModelError(
                f"For this model, two of the answers {', '.join(self._prompt.words)} begin with the same token. "
                "Give the labels other `word`s in a taxonomy file."
            )
        return shared, [rest[0] for rest in rests]

    def render(self, note: str) -> str:
        for mark in self._marks:
            note = note.replace(mark, f"{mark[0]} {mark[1:]}")
        messages = self._prompt.messages(note, lead_in=True)
        if not self.tokenizer.chat_template:
            return "\n".join([*(turn["content"] for turn in messages), self._lead_in])
        opening: str = self.tokenizer.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=True, date_string=_FIXED_DATE, enable_thinking=False
        )
        return opening + self._lead_in
