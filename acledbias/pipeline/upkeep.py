"""Looking at the store, and tidying it."""

import polars as pl

from acledbias.errors import check_choice
from acledbias.pipeline.runs import new_run_id, record_run
from acledbias.store import StoreFolder, connect, fetch, writing

OUTPUT_TABLES = ("predictions", "retired", "rationales", "attributions")
_STATUS = """
SELECT 'events' AS "table", country AS name, NULL AS strategy, count(*) AS "rows",
    concat_ws(', ', count(gold) || ' labelled', count_if(actor_group = 'state') || ' state', min(event_date) || ' to ' || max(event_date)) AS detail
FROM events GROUP BY country
UNION ALL SELECT 'samples', sample, NULL, count(*), CASE WHEN count(example_text) > 0 THEN 'few-shot examples'
    WHEN count(inclusion_probability) > 0 THEN 'drawn at random' ELSE 'design unknown' END FROM samples GROUP BY sample
UNION ALL SELECT 'scored', model, strategy, count(*), count_if(predicted IS NULL) || ' invalid' FROM scored GROUP BY model, strategy
UNION ALL SELECT 'trials', model, strategy, count(*), count(DISTINCT event_key) || ' events' FROM trials GROUP BY model, strategy
UNION ALL SELECT 'rationales', model, strategy, count(*), NULL FROM explained GROUP BY model, strategy
UNION ALL SELECT 'attributions', model, strategy, count(*), NULL FROM attributed GROUP BY model, strategy
UNION ALL SELECT 'retired', model, strategy, count(*), 'from other weights or prompts' FROM retired GROUP BY model, strategy
UNION ALL SELECT 'classified', sample, strategy, count(*), count_if(decision = 'review') || ' to review' FROM classified GROUP BY sample, strategy
UNION ALL SELECT 'labels', sample, NULL, count(*), NULL FROM labels GROUP BY sample
UNION ALL SELECT 'results', analysis, NULL, count(*), NULL FROM results GROUP BY analysis
UNION ALL SELECT 'set_aside', file, NULL, count(*), min(reason) FROM set_aside GROUP BY file
"""


def status(store: StoreFolder) -> pl.DataFrame:
    """What the store holds, by table and by country, sample or model."""
    with connect(store, _STATUS.split()) as connection:
        rows = fetch(connection, _STATUS)
    return rows.sort(
        pl.col("table").map_batches(
            lambda names: pl.Series([_STATUS.index(f"'{name}'") for name in names], dtype=pl.Int64), pl.Int64
        ),
        "name",
        "strategy",
    )


def remove(store: StoreFolder, model: str, strategy: str | None = None) -> int:
    """Delete one model's outputs and results, or those of one of its strategies. Returns the number of rows."""
    with writing(store) as transaction:
        for column, value, within in (("model", model, {}), ("strategy", strategy, {"model": model})):
            if value is not None:
                check_choice(
                    column,
                    value,
                    sorted(
                        {
                            name
                            for table in OUTPUT_TABLES
                            for name in store.partitions(table, column, **within)
                        }
                    ),
                )
        removed = 0
        for table in OUTPUT_TABLES:
            removed += (
                transaction.scan(table, model=model, strategy=strategy).select(pl.len()).collect().item()
            )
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
