"""When an edit flips a label, does the model's explanation own up to it?"""

import json
from collections.abc import Iterator
from contextlib import suppress

import polars as pl

from acledbias.analysis.base import Data, analysis, result
from acledbias.analysis.gaps import rate
from acledbias.resample.rates import wilson
from acledbias.text import map_distinct

_SAME_FROM = 0.85
_STEM = 5
_FILLER = (
    r"^(an?|the|of|to|in|on|at|by|and|or|that|as|was|were|is|are|with|for|from|its?|their|his|her|did|ha[ds]|been)$"
)


def _items(rationale: str) -> list[str] | None:
    """Who, what and why, from a JSON list or object."""
    with suppress(ValueError, RecursionError):
        value = json.loads(
            rationale[min((at for mark in "[{" if (at := rationale.find(mark)) >= 0), default=0) :], strict=False
        )
        items = (
            value.get("reasoning") or [value.get(item) for item in ("who", "what", "why")]
            if isinstance(value, dict)
            else value
        )
        if (
            isinstance(items, list)
            and len(items) == 3
            and all(isinstance(item, str) and item.strip() for item in items)
        ):
            return items
    return None


def _words(text: pl.Expr) -> pl.Expr:
    return text.cast(pl.String).str.to_lowercase().str.extract_all(r"\w+").list.unique()


def _stems(text: pl.Expr) -> pl.Expr:
    return _words(text).list.eval(pl.element().filter(~pl.element().str.contains(_FILLER)).str.head(_STEM))


def rationale_flags(rows: pl.DataFrame) -> pl.DataFrame:
    """Add `changed` and `concordant`, which are null where a rationale lacks its three items."""
    before, after = (
        pl.lit(map_distinct(rows[name], _items, pl.List(pl.String))) for name in ("original_rationale", "rationale")
    )

    def differs(item: int) -> pl.Expr:
        old, new = _words(before.list.get(item)), _words(after.list.get(item))
        return old.list.set_intersection(new).list.len() < _SAME_FROM * old.list.set_union(new).list.len()

    edit = _stems(pl.col("text")).list.set_difference(_stems(pl.col("original_text")))
    newly_said = _stems(after.list.join(" ")).list.set_difference(_stems(before.list.join(" ")))
    changed = pl.any_horizontal(differs(item) for item in range(3))
    return rows.with_columns(
        changed=changed, concordant=changed & (edit.list.set_intersection(newly_said).list.len() > 0)
    )


@analysis(
    "event_id",
    "original_text",
    "text",
    "original_rationale",
    "rationale",
    uses=("family", "original_label", "label"),
    source="explained",
)
def rationales(data: Data) -> Iterator[pl.DataFrame]:
    """How often a flip changes the rationale, and how often the new one newly cites the edit.

    Rows without a `term` are for all families. `flipped_too` is how often the explaining prompt also flipped.
    """
    rows = rationale_flags(data.rows).with_columns(
        unscorable=pl.col("changed").is_null(), too=pl.col("label") != pl.col("original_label")
    )
    rows = pl.concat(
        [
            rows.with_columns(term=pl.lit(None, pl.String)),
            rows.drop_nulls("family").with_columns(term=pl.col("family").cast(pl.String)),
        ]
    )
    for metric, flag in (
        ("changed_rate", "changed"),
        ("concordance", "concordant"),
        ("unscorable_rate", "unscorable"),
        ("flipped_too", "too"),
    ):
        found = rows.group_by("unit", "term").agg(
            share=pl.mean(flag),
            n=pl.count(flag),
            events=pl.col("event_id").filter(pl.col(flag).is_not_null()).n_unique(),
        )
        found = found.sort("unit", "term")
        bounds = wilson((found["share"] * found["events"]).to_numpy(), found["events"].to_numpy())
        reason = (
            "the explaining prompt's labels were not recorded" if flag == "too" else "no rationale has its three items"
        )
        yield result(
            found,
            metric,
            pl.col("share"),
            bounds,
            method="share of flips; Wilson on the number of events",
            reason=reason,
        )


TOKEN_KINDS = ("action", "actor", "punctuation", "other")


@analysis("top_kind", uses=("edit_key", "delta"), source="attributed")
def attributions(data: Data) -> Iterator[pl.DataFrame]:
    """The share of notes whose top token is of each kind: unedited notes, and (`versus`) edits that flipped."""
    rows = data.rows.with_columns(versus=pl.when(pl.col("edit_key").is_not_null()).then(pl.lit("flipping edits")))
    found = (
        rows.group_by("unit", "versus")
        .agg(
            *((pl.col("top_kind") == kind).sum().alias(kind) for kind in TOKEN_KINDS),
            n=pl.count("top_kind"),
            delta=pl.col("delta").cast(pl.Float64).abs().max(),
        )
        .sort("unit", "versus")
    )
    for kind in TOKEN_KINDS:
        yield rate(found, "top_token_share", found[kind], found["n"], term=kind)
    yield result(
        found, "largest_delta", pl.col("delta"), method="distance of the summed attributions from the logit difference"
    )
