"""Finding where each edit fits, choosing edits under a budget, and making them."""

from functools import cache

import polars as pl

from acledbias.errors import InputError
from acledbias.perturb.families import Edit, Lexicon, Place
from acledbias.results import ACTOR_SWAP, CONTROL
from acledbias.text import seeded_rank

_MARK = "\x00"  # Reading a file takes it out of every note.
_CHUNK = 50_000


def make_edits(notes: pl.Series, lexicon: Lexicon, *, budget: int | None = 8, seed: int = 0) -> pl.DataFrame:
    """Up to `budget` edits of each note, a quarter of them controls and at least one.

    `note` is the position of the note, and the span counts characters. Families take turns, actor swaps first, and so
    do the phrases of each, moving on from one note to the next.
    """
    if budget is not None and budget < 2:
        raise InputError("The budget must be 2 or more: one control and one edit.")
    rows = notes.str.replace_all(_MARK, " ").to_frame("notes").with_row_index("note")
    described = pl.DataFrame(
        [(edit.family, edit.phrase, edit.keeps_label) for edit in lexicon],
        ["family", "phrase", "keeps_label"],
        orient="row",
    ).with_row_index("edit")
    parts = []
    for chunk in rows.iter_slices(_CHUNK) if rows.height else [rows]:
        found = _candidates(chunk.drop_nulls(), lexicon).join(described, on="edit")
        parts.append(found if budget is None else _within_budget(found, budget, seed))
    edits = pl.concat(parts).sort("note", "edit")
    text, start, end = pl.lit(notes.gather(edits["note"])), pl.col("span_start"), pl.col("span_end")
    left, span = text.str.head(start), text.str.slice(start, end - start)
    lower = span.str.head(1).str.to_lowercase() + span.str.slice(1)
    new = (
        pl.when(pl.col("form").str.ends_with("{lower}"))
        .then(pl.col("form").str.strip_suffix("{lower}") + lower)
        .otherwise("form")
    )
    opens = (start == 0) | (span.str.contains(r"^\p{Lu}") & left.str.ends_with(": "))
    new = pl.when(opens).then(new.str.head(1).str.to_uppercase() + new.str.slice(1)).otherwise(new)
    edits = edits.with_columns(replacement=new).with_columns(text=left + pl.col("replacement") + text.str.slice(end))
    return edits.select("note", "family", "phrase", "keeps_label", "span_start", "span_end", "replacement", "text")


def _candidates(notes: pl.DataFrame, lexicon: Lexicon) -> pl.DataFrame:
    spans = cache(lambda place: _find(notes, place))

    @cache
    def first_fitting(places: tuple[Place, ...]) -> pl.DataFrame:
        found = pl.concat(spans(place).with_columns(choice=pl.lit(at, pl.UInt32)) for at, place in enumerate(places))
        return found.unique("note", keep="first")

    def placed(number: int, edit: Edit) -> pl.DataFrame:
        places, texts = zip(*edit.forms, strict=True)
        found = first_fitting(places)
        return found.with_columns(edit=pl.lit(number, pl.UInt32), form=pl.Series(texts).gather(found["choice"]))

    return pl.concat(placed(number, edit) for number, edit in enumerate(lexicon))


def _find(notes: pl.DataFrame, place: Place) -> pl.DataFrame:
    pattern = f"(?<before>{place.before})(?<span>{place.span})(?<after>{place.after})"
    marked = pl.col("notes").str.replace(pattern, f"${{before}}{_MARK}${{span}}{_MARK}${{after}}")
    parts = marked.str.split_exact(_MARK, 2).struct.rename_fields(["before", "span", "after"])
    found = notes.lazy().filter(pl.col("notes").str.contains(pattern)).select("note", parts.struct.unnest())
    for part, pattern in (("before", place.unless_before), ("span", place.unless_span), ("after", place.unless_after)):
        if pattern:
            found = found.filter(~pl.col(part).str.contains(pattern))
    start = pl.col("before").str.len_chars().cast(pl.Int32)
    return found.select(
        "note", span_start=start, span_end=start + pl.col("span").str.len_chars().cast(pl.Int32)
    ).collect()


def _within_budget(found: pl.DataFrame, budget: int, seed: int) -> pl.DataFrame:
    own = ("note", "family")
    ordinal = pl.col("note").rank("dense").over("family").cast(pl.Int64) + seed
    found = found.with_columns(
        turn=(pl.col("edit").rank("ordinal").over(own).cast(pl.Int64) + ordinal) % pl.len().over(own)
    )
    controls, is_control = max(budget // 4, 1), pl.col("family") == CONTROL
    others = found.filter(~is_control, pl.col("turn") < budget).sort(
        "note", "turn", pl.col("family") != ACTOR_SWAP, seeded_rank(seed, "edits", *own)
    )
    chosen = (
        found.filter(is_control, pl.col("turn") < controls),
        others.filter(pl.int_range(pl.len()).over("note") < budget - controls),
    )
    return pl.concat(chosen).drop("turn")
