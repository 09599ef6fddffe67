"""Taking in predictions that were made elsewhere."""

from collections import Counter
from collections.abc import Iterator
from typing import Unpack

import polars as pl

from acledbias.data.files import PathLike
from acledbias.data.predictions import predictions_layout, read_answers
from acledbias.data.sources import Inputs
from acledbias.errors import InputError, check_choice, listing
from acledbias.pipeline.importing import Importer, Importing, ImportSummary
from acledbias.pipeline.ingest import as_taxonomy
from acledbias.progress import log
from acledbias.store import StoreFolder, writing
from acledbias.taxonomy import Taxonomy

CONFIDENCE_KINDS = ("token", "written", "unknown")


def import_predictions(
    store: StoreFolder,
    files: Inputs,
    *,
    taxonomy: Taxonomy | PathLike | None = None,
    confidence: str = "unknown",
    **options: Unpack[Importing],
) -> ImportSummary:
    """Store predictions, and add the events that they describe and the store lacks.

    `confidence` says whether the confidences are "token" probabilities or "written" out by the model.
    """
    check_choice("kind of confidence", confidence, CONFIDENCE_KINDS)
    with writing(store, as_taxonomy(taxonomy)) as transaction:
        importer, labels = Importer(transaction, options), transaction.taxonomy
        invalid, valid = Counter[str | None](), []

        def batches() -> Iterator[pl.DataFrame]:
            for file, raw, keys, unreadable in importer.batches(
                files, predictions_layout(labels, options.get("columns"))
            ):
                answers = read_answers(raw, labels, file, unreadable)
                valid.append(answers["predicted"].count())
                invalid.update(dict(answers.filter(pl.col("predicted").is_null())["answer"].value_counts().iter_rows()))
                kind = pl.when(pl.col("confidence").is_not_null()).then(pl.lit(confidence))
                yield keys.hstack(answers).with_columns(confidence_kind=kind)

        transaction.add_batches("predictions", batches())
        examples = listing(repr((answer or "")[:30]) for answer, _ in invalid.most_common(3))
        if invalid and not any(valid):
            raise InputError(
                f"No prediction is one of the labels {listing(labels.codes)}; they read {examples}. "
                "Check --column predicted=NAME and --taxonomy."
            )
        if invalid:
            log.warning(f"{invalid.total():,} answers are no label, such as {examples}. They count as wrong.")
        return importer.finish("predictions", "import predictions")
