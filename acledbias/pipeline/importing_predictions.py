"""Taking in predictions that were made elsewhere."""

from collections import Counter
from collections.abc import Mapping

import polars as pl

from acledbias.data.files import PathLike
from acledbias.data.predictions import predictions_layout, read_answers
from acledbias.data.sources import Inputs
from acledbias.errors import InputError, check_choice, listing
from acledbias.pipeline.importing import Importer, ImportSummary
from acledbias.pipeline.ingest import as_taxonomy
from acledbias.progress import log
from acledbias.store import StoreFolder, writing
from acledbias.taxonomy import Taxonomy

CONFIDENCE_KINDS = ("token", "written", "unknown")


def import_predictions(
    store: StoreFolder,
    files: Inputs,
    *,
    model: str | None = None,
    strategy: str | None = None,
    country: str | None = None,
    sample: str = "imported",
    columns: Mapping[str, str] | None = None,
    taxonomy: Taxonomy | PathLike | None = None,
    dates: str | None = None,
    confidence: str = "unknown",
) -> ImportSummary:
    """Store predictions, and add the events that they describe and the store lacks.

    `confidence` says whether the confidences are "token" probabilities or "written" out by the model.
    """
    check_choice("kind of confidence", confidence, CONFIDENCE_KINDS)
    with writing(store, as_taxonomy(taxonomy)) as transaction:
        importer = Importer(transaction, model=model, strategy=strategy, country=country, sample=sample, dates=dates)
        labels, invalid = transaction.taxonomy, Counter[str | None]()
        valid = 0
        for file, raw, keys, unreadable in importer.batches(files, predictions_layout(labels, columns)):
            answers = read_answers(raw, labels, file, unreadable)
            valid += answers["predicted"].count()
            invalid.update(dict(answers.filter(pl.col("predicted").is_null())["answer"].value_counts().iter_rows()))
            kind = pl.when(pl.col("confidence").is_not_null()).then(pl.lit(confidence))
            transaction.add("predictions", keys.hstack(answers).with_columns(confidence_kind=kind))
        examples = listing(repr((answer or "")[:30]) for answer, _ in invalid.most_common(3))
        if invalid and not valid:
            raise InputError(
                f"No prediction is one of the labels {listing(labels.codes)}; they read {examples}. "
                "Check --column predicted=NAME and --taxonomy."
            )
        if invalid:
            log.warning(f"{invalid.total():,} answers are no label, such as {examples}. They count as wrong.")
        return importer.finish("predictions", "import predictions")
