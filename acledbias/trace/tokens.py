"""From word pieces to words, and what kind of word each is."""

import re
from collections.abc import Sequence
from typing import Any

TOP_TOKENS = 10
_WORD = re.compile(r"\w+|[^\w\s]")
_KINDS = {
    "action": re.compile(
        r"(kill|attack|clash|ambush|abduct|kidnapp?|shoot|arrest|loot|injur|wound|detonat|explod|bomb|shell|"
        r"raid|tortur|"
        r"murder|execut|protest|demonstrat|riot|march|burn|destroy|fir|fight|assault|seiz|detain|deploy|stag|gather|"
        r"rap|stabb?|beat|strik|airstrik|defus|surrender|captur|target|steal|storm|engag|battl)(e|e?s|ed|ing|en)?|"
        r"shot|fought|struck|stolen?|burnt|withdrew|threw"
    ),
    "actor": re.compile(
        r"(soldier|troop|force|militant|fighter|rebel|separatist|militia|insurgent|gendarme|civilian|protester|rioter|"
        r"demonstrator|villager|resident|officer|student|youth|group|jihadist|terrorist|attacker|assailant)s?|"
        r"police|military|army|government|mob|mercenaries|(gun|militia|police)m[ae]n"
    ),
    "punctuation": re.compile(r"[^\w\s]"),
}


def token_kind(word: str, actors: str = "") -> str:
    """`actors` holds the event's actors' names, whose words are actors too.

    >>> [token_kind(word, "Red Valley Brigade (Norvia)") for word in ("Killed", "Brigade", ")", "Norvia")]
    ['action', 'actor', 'punctuation', 'other']
    """
    lower = word.lower()
    named = re.findall(r"\w{3,}", re.sub(r"\([^)]*\)| of .*", "", actors.lower()))
    kind = next((kind for kind, pattern in _KINDS.items() if pattern.fullmatch(lower)), None)
    return kind or ("actor" if lower in named else "other")


def top_words(text: str, offsets: Sequence[tuple[int, int]], scores: Sequence[float], actors: str) -> dict[str, Any]:
    """The words that weigh most either way, in the note's order, and the one that most supports the label."""
    words = list(_WORD.finditer(text))
    owner = {at: number for number, word in enumerate(words) for at in range(*word.span())}
    sums = [0.0] * len(words)
    for (start, end), score in zip(offsets, scores, strict=True):
        # A piece may begin with the space before its word, or be that space alone.
        if end > start and words:
            sums[next((owner[at] for at in range(start, len(text)) if at in owner), len(words) - 1)] += score
    kept = sorted(sorted(range(len(words)), key=lambda number: -abs(sums[number]))[:TOP_TOKENS])
    top = words[max(range(len(words)), key=sums.__getitem__)][0] if words else None
    return {
        "top_token": top,
        "top_kind": top and token_kind(top, actors),
        "tokens": [words[number][0] for number in kept],
        "starts": [words[number].start() for number in kept],
        "scores": [sums[number] for number in kept],
    }
