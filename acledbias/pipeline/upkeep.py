"""Looking at the store, and tidying it."""

import polars as pl

from acledbias.errors import check_choice
from acledbias.pipeline.runs import new_run_id, record_run
from acledbias.store import StoreFolder, connect, fetch, writing

OUTPUT_TABLES = ("predictions", "retired", "rationales", "attributions")
# For each table or view: what names a row of the status, and the detail beside its count.
_STATUS = {
    "events": (
        "country, NULL::TEXT",
        """concat_ws(', ', count(gold) || ' labelled', count_if(actor_group = 'state') || ' state',
            min(event_date) || ' to ' || max(event_date))""",
    ),
    "samples": (
        "sample, NULL::TEXT",
        """CASE WHEN count(example_text) > 0 THEN 'few-shot examples'
            WHEN count(inclusion_probability) > 0 THEN 'drawn at random' ELSE 'design unknown' END""",
    ),
    "scored": ("model, strategy", "count_if(predicted IS NULL) || ' invalid'"),
    "trials": ("model, strategy", "count(DISTINCT event_key) || ' events'"),
    "explained": ("model, strategy", "'rationales'"),
    "attributed": ("model, strategy", "'attributions'"),
    "retired": ("model, strategy", "'from other weights or prompts'"),
    "classified": ("sample, strategy", "count_if(decision = 'review') || ' to review'"),
    "labels": ("sample, NULL::TEXT", "NULL::TEXT"),
    "results": ("analysis, NULL::TEXT", "NULL::TEXT"),
    "set_aside": ("file, NULL::TEXT", "min(reason)"),
}
_STATUS_SCHEMA = pl.Schema(
    {"table": pl.String, "name": pl.String, "strategy": pl.String, "rows": pl.Int64, "detail": pl.String}
)


def status(store: StoreFolder) -> pl.DataFrame:
    """What the store holds, by table and by country, sample or model."""
    with connect(store, _STATUS) as connection:
        rows = [
            row
            for table, (names, detail) in _STATUS.items()
            for row in fetch(
                connection,
                f"SELECT '{table}', {names}, count(*), {detail} AS detail FROM {table} GROUP BY ALL ORDER BY ALL",
            ).rows()
        ]
    return pl.DataFrame(rows, _STATUS_SCHEMA, orient="row")


def remove(store: StoreFolder, model: str, strategy: str | None = None) -> int:
    """Delete one model's outputs and results, or those of one of its strategies. Returns the number of rows."""
    with writing(store) as transaction:
        for column, value, within in (("model", model, {}), ("strategy", strategy, {"model": model})):
            if value is not None:
                check_choice(
                    column,
                    value,
                    sorted({name for table in OUTPUT_TABLES for name in store.partitions(table, column, **within)}),
                )
        removed = 0
        for table in OUTPUT_TABLES:
            removed += transaction.scan(table, model=model, strategy=strategy).select(pl.len()).collect().item()
            transaction.drop(table, model=model, strategy=strategy)
        own = (pl.col("model") == model) & ((pl.col("strategy") == strategy) if strategy else True)
        transaction.remove("runs", own & (pl.col("command") != "classify"))
        record_run(transaction, new_run_id(), "remove", model=model, strategy=strategy)
    return removed


def compact(store: StoreFolder) -> tuple[int, int]:
    """Join small files, and return how many files there were before and after. Writing does this as needed."""
    with writing(store) as transaction:
        before = sum(len(store.files(table)) for table in store.tables)
        for table in store.tables:
            transaction.compact(table, 2)
        transaction.commit()  # Here, so that the results stay: no row has changed.
        return before, sum(len(store.files(table)) for table in store.tables)
