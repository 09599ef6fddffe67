"""Reading predictions that were made elsewhere."""

import re
from collections import Counter
from collections.abc import Mapping

import polars as pl

from acledbias.data.events import EVENT_COLUMNS
from acledbias.data.headers import Layout
from acledbias.data.values import read_numbers
from acledbias.errors import InputError
from acledbias.taxonomy import Taxonomy
from acledbias.text import map_distinct

MODEL_COLUMNS = {"model": ("model", "model_name"), "strategy": ("strategy",)}
_NUMBER = r"-?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
# Probabilities written to two decimals may miss 1 by this much.
_ROUNDING = 0.0101


def predictions_layout(taxonomy: Taxonomy, columns: Mapping[str, str] | None) -> Layout:
    names = {
        "predicted": ("predicted", "pred_label", "predicted_label", "prediction", "pred"),
        "confidence": ("confidence", "pred_conf", "conf"),
        "probabilities": ("probabilities", "probs", "logits"),
        **{column: (column,) for column in taxonomy.probability_columns},
    }
    return Layout(EVENT_COLUMNS | MODEL_COLUMNS | names, ("predicted",), columns or {})


def read_labels(column: pl.Series, taxonomy: Taxonomy) -> pl.DataFrame:
    """An answer that is no label is kept, with its reason, and counts as wrong."""
    answer = column.cast(pl.String)
    labels = pl.DataFrame({"predicted": map_distinct(answer, taxonomy.code, pl.String), "answer": answer})
    invalid = pl.col("predicted").is_null()
    reason = (
        pl.when(pl.col("answer").is_null())
        .then(pl.lit("no answer"))
        .when(invalid)
        .then(pl.lit("the answer is no label"))
    )
    return labels.with_columns(pl.when(invalid).then("answer"), reason=reason)


def read_fractions(column: pl.Series, file: str, unreadable: Counter[str]) -> pl.Series:
    """Numbers from 0 to 1, or percentages with their sign."""
    numbers = read_numbers(column, pl.Float64)
    if numbers.null_count() > column.null_count() and column.dtype == pl.String:
        percent = read_numbers(column.str.extract(r"^(.*?)\s*[%\x{FF05}]$"), pl.Float64)
        numbers = numbers.fill_null((percent / 100).round(15))
    outside = ~numbers.is_between(0, 1 + 1e-6).fill_null(True)
    if 2 * outside.sum() > numbers.count():
        raise InputError(
            f"In {file}, most values of {column.name} lie outside 0 to 1, such as {numbers.filter(outside)[0]:g}. "
            "Write fractions (0.95), or percentages with their sign (95%)."
        )
    numbers = numbers.set(outside, None).clip(0, 1)
    unreadable[column.name] += numbers.null_count() - column.null_count()
    return numbers


def read_answers(raw: pl.DataFrame, taxonomy: Taxonomy, file: str, unreadable: Counter[str]) -> pl.DataFrame:
    """The label, its confidence and one probability a label."""
    answers = read_labels(raw["predicted"], taxonomy).hstack(_read_vectors(raw, taxonomy, file, unreadable))
    own = [pl.when(pl.col("predicted") == code).then(pl.nth(3 + at)) for at, code in enumerate(taxonomy.codes)]
    stated = [read_fractions(raw["confidence"], file, unreadable)] if "confidence" in raw.columns else []
    return answers.with_columns(confidence=pl.coalesce(*stated, *own))


def _read_vectors(raw: pl.DataFrame, taxonomy: Taxonomy, file: str, unreadable: Counter[str]) -> pl.DataFrame:
    """A vector that is partial, or does not sum to 1, is missing. Its row is not."""
    names = taxonomy.probability_columns
    if set(names) <= set(raw.columns):
        vectors = pl.DataFrame([read_fractions(raw[name], file, unreadable) for name in names])
    elif "probabilities" in raw.columns:
        text = pl.col("probabilities").cast(pl.String)
        items = pl.when(~text.str.contains(":")).then(text.str.extract_all(_NUMBER))
        listed = pl.when(items.list.len() == len(names)).then(items)
        named = [
            text.str.extract(
                rf"""(?i)[{{,]\s*["']?(?:{re.escape(label.code)}|{re.escape(label.name)})["']?\s*:\s*"?({_NUMBER})"""
            )
            for label in taxonomy.labels
        ]
        vectors = raw.select(
            pl.coalesce(named[at], listed.list.get(at, null_on_oob=True)).cast(pl.Float64, strict=False).alias(name)
            for at, name in enumerate(names)
        )
    else:
        return pl.DataFrame(schema=dict.fromkeys(names, pl.Float64)).clear(raw.height)
    total = pl.sum_horizontal(pl.all(), ignore_nulls=False)
    sound = ((total - 1).abs() <= _ROUNDING) & (pl.min_horizontal(pl.all()) >= 0)
    return vectors.select(pl.when(sound).then(pl.all()))
