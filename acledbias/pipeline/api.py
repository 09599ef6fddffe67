"""The public Store."""

from acledbias.pipeline.analyze import analyze
from acledbias.pipeline.audit import audit, demo
from acledbias.pipeline.classify import classify
from acledbias.pipeline.importing_predictions import import_predictions
from acledbias.pipeline.importing_trials import import_rationales, import_trials
from acledbias.pipeline.ingest import ingest
from acledbias.pipeline.judging import gate, verdicts
from acledbias.pipeline.predict import predict
from acledbias.pipeline.query import query
from acledbias.pipeline.reporting import report
from acledbias.pipeline.review import review_export, review_import
from acledbias.pipeline.samples import sample
from acledbias.pipeline.stress import perturb, preview
from acledbias.pipeline.tracing import trace
from acledbias.pipeline.training import export_adapter, train
from acledbias.pipeline.upkeep import compact, remove, status
from acledbias.store import StoreFolder


class Store(StoreFolder):
    """A store with every stage as a method. With no path, it is `$ACLEDBIAS_STORE` or `./parquet_store`."""

    audit = audit
    demo = demo
    ingest = ingest
    import_predictions = import_predictions
    import_trials = import_trials
    import_rationales = import_rationales
    sample = sample
    predict = predict
    perturb = perturb
    preview = preview
    trace = trace
    analyze = analyze
    query = query
    verdicts = verdicts
    report = report
    gate = gate
    classify = classify
    review_export = review_export
    review_import = review_import
    train = train
    export_adapter = export_adapter
    status = status
    remove = remove
    compact = compact
