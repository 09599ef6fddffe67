"""The views that join a model's outputs to their events. SQL and Polars both build them from these."""

from dataclasses import dataclass
from typing import Literal

from acledbias.taxonomy import Taxonomy

# An output counts only while its event's note is the one that it was made for. One imported without
# any note has no hash, and follows its event.
IS_CURRENT = "made_for IS NULL OR made_for = text_hash"
EDIT_COLUMNS = ("family", "phrase", "keeps_label", "text")


@dataclass(frozen=True)
class Joined:
    """`model`, `strategy`, the event's columns and these. With an edit, also its columns and `original_text`."""

    table: str
    columns: tuple[str, ...]
    where: str = "true"
    edit: Literal["inner", "left"] | None = None


def joined_views(taxonomy: Taxonomy) -> dict[str, Joined]:
    answer = ("predicted", "confidence", "confidence_kind", *taxonomy.probability_columns, "reason")
    trial = ("edit_key", "original_label", "original_confidence", "label", "confidence", "reason")
    rationale = ("edit_key", "original_rationale", "rationale", "original_label", "label")
    tokens = ("top_token", "top_kind", "tokens", "starts", "scores", "total", "logit_difference", "delta")
    return {
        "scored": Joined("predictions", answer, "edit_key IS NULL"),
        # A request that never reached the model is no flip.
        "trials": Joined("predictions", trial, "edit_key IS NOT NULL AND retry IS NULL", "inner"),
        "explained": Joined("rationales", rationale, edit="inner"),
        "attributed": Joined("attributions", ("edit_key", "label", *tokens), edit="left"),
    }


def stored_name(view: Joined, column: str) -> str:
    return "predicted" if (view.table, column) == ("predictions", "label") else column
