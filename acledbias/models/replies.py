"""Reading label probabilities from a server's likeliest tokens."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

from acledbias.models.prompts import Prompt, object_schema

TOP_TOKENS = 20


class Token(NamedTuple):
    text: str
    rivals: list[tuple[str, float]]
    """The likeliest tokens at this place, with their log-probabilities."""


class Reply(NamedTuple):
    text: str
    tokens: list[Token]
    """Empty where the server gives no log-probabilities."""
    was_led_in: bool = False


def read_tokens(tokens: Iterable[Any] | None) -> list[Token]:
    """Ollama's and OpenAI's clients give these the same shape."""
    return [
        Token(str(token.token), [(str(top.token), float(top.logprob)) for top in token.top_logprobs or ()])
        for token in tokens or ()
    ]


def label_of(prompt: Prompt, text: str) -> int | None:
    """The one label whose word the text begins, or begins with."""
    start = text.strip().lower()
    found = [
        at
        for at, word in enumerate(map(str.lower, prompt.words))
        if start and (word.startswith(start) or (len(word) > 2 and start.startswith(word)))
    ]
    return found[0] if len(found) == 1 else None


def label_chances(prompt: Prompt, reply: Reply, after: str = "") -> list[float]:
    """Each label's chance at the token that follows `after`; all 0 if no label is among the likeliest."""
    chances, said = [0.0] * len(prompt.words), ""
    for token in reply.tokens:
        if after in said:
            for text, log_probability in token.rivals:
                if (at := label_of(prompt, text)) is not None:
                    chances[at] += math.exp(min(log_probability, 0))
            if any(chances) and len(token.rivals) >= TOP_TOKENS:
                # A label that is not listed is less likely than the last that is, but not impossible.
                unlisted = math.exp(min(0, *(value for _, value in token.rivals))) / 2
                chances = [chance or unlisted for chance in chances]
            break
        said += token.text
    return chances


def sentences(prompt: Prompt) -> list[str]:
    return [f"{prompt.lead_in} {word}" for word in prompt.words]


def sentence_schema(prompt: Prompt) -> dict[str, Any]:
    """For a model that will not begin with a label: it must complete the lead-in instead."""
    return object_schema({"answer": {"type": "string", "enum": sentences(prompt)}})
