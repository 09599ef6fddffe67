"""Words in a note that show that its coding is in doubt."""

import polars as pl

UNKNOWN = r"(unidentified|unknown|unnamed)"
_BOUNDARY_CUES = (
    rf"{UNKNOWN} (armed|gunm[ae]n|attackers?|assailants?|m[ae]n|individuals?|group|militants?)",
    r"cross-? ?fire|stray (bullet|shell|round)|bystander|caught in",
    r"disputed|conflicting (accounts|reports)|accounts .{0,30}differ|denied|other sources",
    r"mistaken (for|as)|mistook|off[- ]duty|suspected of (being|collaborat|support|spying)|accused "
    r".{0,20}(spying|collaborat)",
)
_HEDGES = r"\b(alleged(ly)?|reportedly|suspected|presumed|possibly|likely|unconfirmed|unclear|believed|claimed)\b"


def note_cues(notes: pl.Expr) -> pl.Expr:
    """The note's part of the text score: half for cues of the harm-combat boundary, a quarter for hedges."""
    text = notes.str.to_lowercase()
    boundary = pl.sum_horizontal(text.str.contains(cue) for cue in _BOUNDARY_CUES)
    return 0.5 * (boundary / 3).clip(0, 1) + 0.25 * (text.str.count_matches(_HEDGES) / 2).clip(0, 1)
