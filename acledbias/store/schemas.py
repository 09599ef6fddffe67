"""The tables of the store. docs/store.md says what each column means."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import polars as pl

from acledbias.columns import EVENT_SCHEMA
from acledbias.results import RESULT_SCHEMA
from acledbias.taxonomy import Taxonomy

FORMAT_VERSION = 1
_DISTINCT_TEXT = ("event_id", "notes", "text", "content", "rationale", "original_rationale", "example_text")


@dataclass(frozen=True, eq=False)
class Table:
    name: str
    partition_by: tuple[str, ...]
    schema: pl.Schema
    key: tuple[str, ...] = ()
    """The first of these that is not null identifies a row within its partition."""
    feeds_results: bool = True
    guessed_without: tuple[str, str] | None = None
    """A column that is only a guess where a second is null. A guess is no reason to replace a row."""

    @cached_property
    def recurring(self) -> list[str]:
        """The columns of its files whose values recur. For the others, a dictionary costs more than it saves."""
        others, wide = (*self.partition_by, *_DISTINCT_TEXT), (pl.Float64, pl.Int64, pl.UInt64)
        return [name for name, dtype in self.schema.items() if name not in others and dtype not in wide]


def _text(names: str) -> dict[str, Any]:
    return dict.fromkeys(names.split(), pl.String)


_EVENT: dict[str, Any] = _text("country event_id") | {"event_key": pl.UInt64}
_OUTPUT = _text("model strategy") | _EVENT | {"text_hash": pl.UInt64, "edit_key": pl.UInt64} | _text("fingerprint")
_BY_MODEL = ("model", "strategy")
_EDIT_OR_EVENT = ("edit_key", "event_key")


@cache
def tables(taxonomy: Taxonomy) -> dict[str, Table]:
    predictions = pl.Schema(
        _OUTPUT
        | {"input_hash": pl.UInt64, "predicted": pl.String, "confidence": pl.Float64}
        | _text("confidence_kind")
        | dict.fromkeys(taxonomy.probability_columns, pl.Float64)
        | _text("answer reason")
        | {"retry": pl.Boolean, "original_label": pl.String, "original_confidence": pl.Float64, "run_id": pl.String}
    )
    samples: dict[str, Any] = _text("sample") | _EVENT | _text("stratum") | {"inclusion_probability": pl.Float64}
    set_aside: dict[str, Any] = _text("file") | {"row": pl.Int64} | _text("reason country event_id content")
    set_aside["row_key"] = pl.UInt64
    runs: dict[str, Any] = _text("run_id command") | {"started": pl.Datetime("us"), "seed": pl.Int64}
    perturbations: dict[str, Any] = (
        _EVENT
        | {"text_hash": pl.UInt64, "edit_key": pl.UInt64}
        | _text("family phrase")
        | {"keeps_label": pl.Boolean, "span_start": pl.Int32, "span_end": pl.Int32}
        | _text("replacement text")
    )
    rationales = _OUTPUT | _text("original_rationale rationale original_label label run_id")
    attributions: dict[str, Any] = (
        _OUTPUT
        | _text("label top_token top_kind")
        | {"tokens": pl.List(pl.String), "starts": pl.List(pl.Int32), "scores": pl.List(pl.Float64)}
        | dict.fromkeys(("total", "logit_difference", "delta"), pl.Float64)
        | _text("run_id")
    )
    report = _text("sample country") | {"row": pl.Int64, "text_hash": pl.UInt64, "row_key": pl.UInt64}
    classified: dict[str, Any] = (
        report
        | _text("model strategy notes actor_group predicted")
        | dict.fromkeys(("confidence", "calibrated_confidence"), pl.Float64)
        | _text("decision reason")
        | dict.fromkeys(("target_accuracy", "max_missed"), pl.Float64)
        | _text("run_id")
    )
    labels: dict[str, Any] = report | _text("label chosen origin") | {"recorded": pl.Datetime("us")}
    every = (
        Table("events", ("country",), EVENT_SCHEMA, ("event_key",), guessed_without=("actor_group", "inter1")),
        Table("samples", ("sample",), pl.Schema(samples | _text("example_label example_text")), ("event_key",)),
        Table("predictions", _BY_MODEL, predictions, _EDIT_OR_EVENT),
        Table("retired", (*_BY_MODEL, "fingerprint"), predictions, _EDIT_OR_EVENT, feeds_results=False),
        Table("perturbations", ("country",), pl.Schema(perturbations), ("edit_key",)),
        Table("rationales", _BY_MODEL, pl.Schema(rationales), _EDIT_OR_EVENT),
        Table("attributions", _BY_MODEL, pl.Schema(attributions), _EDIT_OR_EVENT),
        Table("classified", ("sample",), pl.Schema(classified)),
        Table("labels", (), pl.Schema(labels)),
        Table("results", ("analysis",), RESULT_SCHEMA, feeds_results=False),
        Table(
            "runs",
            (),
            pl.Schema(runs | _text("sample country model strategy fingerprint options versions")),
            feeds_results=False,
        ),
        Table("set_aside", (), pl.Schema(set_aside), ("row_key",), feeds_results=False),
        Table(
            "deleted",
            (),
            pl.Schema({"event_id": pl.String, "deleted_timestamp": pl.Int64, "row_key": pl.UInt64}),
            ("row_key",),
            feeds_results=False,
        ),
    )
    return {table.name: table for table in every}
