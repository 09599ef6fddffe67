"""Taking in stress tests that were run elsewhere."""

from typing import Unpack

import polars as pl

from acledbias.analysis.trials import CHANGES_FACTS
from acledbias.data.events import EVENT_COLUMNS
from acledbias.data.headers import Layout
from acledbias.data.predictions import MODEL_COLUMNS, read_fractions, read_labels
from acledbias.data.sources import Inputs
from acledbias.data.values import read_text
from acledbias.pipeline.importing import Importer, Importing, ImportSummary
from acledbias.store import StoreFolder, merge, writing
from acledbias.taxonomy import spelling
from acledbias.text import edit_key, map_distinct

_EDIT_COLUMNS = {
    "notes": ("original_text", "notes"),
    "text": ("text", "edited_text", "perturbed_text"),
    **{name: (name,) for name in ("family", "phrase", "original_label", "label")},
}
_OWN_COLUMNS = {"predictions": ("original_confidence", "confidence"), "rationales": ("original_rationale", "rationale")}


def _import(store: StoreFolder, table: str, command: str, files: Inputs, options: Importing) -> ImportSummary:
    own = _OWN_COLUMNS[table]
    required = ("family", "text", *(own if table == "rationales" else ("original_label", "label")))
    layout = Layout(
        EVENT_COLUMNS | MODEL_COLUMNS | _EDIT_COLUMNS | {name: (name,) for name in own},
        required,
        options.get("columns") or {},
    )
    with writing(store) as transaction:
        importer, taxonomy = Importer(transaction, options), transaction.taxonomy
        for file, raw, keys, unreadable in importer.batches(files, layout):
            raw = raw.with_columns(
                pl.lit(None, pl.String).alias(name) for name in (*_EDIT_COLUMNS, *own) if name not in raw.columns
            )
            family = map_distinct(raw["family"], spelling, pl.String)
            rows = keys.with_columns(
                family, read_text(raw["phrase"]), read_text(raw["text"]), keeps_label=~family.is_in(CHANGES_FACTS)
            )
            rows = rows.with_columns(
                edit_key(), original_label=read_labels(raw["original_label"], taxonomy)["predicted"]
            )
            answers = read_labels(raw["label"], taxonomy)
            if table == "rationales":
                rows = rows.with_columns(*(raw[name] for name in own), label=answers["predicted"])
            else:
                rows = rows.hstack(answers).with_columns(read_fractions(raw[name], file, unreadable) for name in own)
            transaction.add("perturbations", rows.unique("edit_key"))
            transaction.add(table, rows)
        merge(transaction, "perturbations")
        return importer.finish(table, command)


def import_trials(store: StoreFolder, files: Inputs, **options: Unpack[Importing]) -> ImportSummary:
    """Store edits with a model's labels before and after: `family`, `text`, `original_label` and `label`."""
    return _import(store, "predictions", "import trials", files, options)


def import_rationales(store: StoreFolder, files: Inputs, **options: Unpack[Importing]) -> ImportSummary:
    """Store rationales before and after a flip: `family`, `text`, `original_rationale` and `rationale`."""
    return _import(store, "rationales", "import rationales", files, options)
