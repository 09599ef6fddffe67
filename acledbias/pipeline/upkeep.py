"""Looking at the store, and tidying it."""

import polars as pl

from acledbias.errors import InputError, check_choice
from acledbias.pipeline.alarms import ALARM, read_alarms
from acledbias.pipeline.runs import new_run_id, record_run
from acledbias.store import StoreFolder, connect, fetch, writing

_HELD_IN = {
    "model": ("predictions", "retired", "rationales", "attributions"),
    "sample": ("samples", "classified"),
    "country": ("events", "perturbations"),
}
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
    """What the store holds, by table and by country, sample or model, then its alarms."""
    with connect(store, _STATUS) as connection:
        rows = [
            row
            for table, (names, detail) in _STATUS.items()
            for row in fetch(
                connection,
                f"SELECT '{table}', {names}, count(*), {detail} AS detail FROM {table} GROUP BY ALL ORDER BY ALL",
            ).rows()
        ]
    for alarm in read_alarms(store).sort("run_id", "country").iter_rows(named=True):
        period = f"up to {alarm['until']}" if alarm["until"] else "that it had answered"
        detail = f"in batch {alarm['sample']}: only audits of {alarm['country']} after the events {period} count"
        rows.append(("alarm", alarm["model"], alarm["strategy"], None, detail))
    return pl.DataFrame(rows, _STATUS_SCHEMA, orient="row")


def remove(
    store: StoreFolder,
    model: str | None = None,
    strategy: str | None = None,
    *,
    sample: str | None = None,
    country: str | None = None,
    deletions: bool = False,
) -> int:
    """Delete one model's outputs (or one strategy's), a sample or batch, a country's events, or the deleted ids.

    Returns how many rows went.
    """
    named = {"model": model, "sample": sample, "country": country}
    chosen = {column: value for column, value in named.items() if value is not None}
    if len(chosen) + deletions != 1 or (strategy and not model):
        raise InputError("Name one model (perhaps with a strategy), one sample, one country, or --deletions to remove.")
    tables = ("deleted",) if deletions else _HELD_IN[next(iter(chosen))]
    with writing(store) as transaction:
        within: dict[str, str] = {}
        for column, value in (chosen | ({"strategy": strategy} if strategy else {})).items():
            check_choice(
                column, value, sorted({name for table in tables for name in store.partitions(table, column, **within)})
            )
            within[column] = value
        removed = 0
        for table in tables:
            removed += transaction.scan(table, **within).select(pl.len()).collect().item()
            transaction.drop(table, **within)
        if within:
            # A model's batches outlive it, and an alarm outlives its batch and its model.
            own = (pl.col(column) == value for column, value in within.items())
            is_spared = pl.col("command").is_in([ALARM, "classify"] if model else [ALARM])
            transaction.remove("runs", pl.all_horizontal(*own, ~is_spared))
        record_run(transaction, new_run_id(), "remove", None, **within)
    return removed


def compact(store: StoreFolder) -> tuple[int, int]:
    """Join small files, and return how many files there were before and after. Writing does this as needed."""
    with writing(store) as transaction:
        before = sum(len(store.files(table)) for table in store.tables)
        for table in store.tables:
            transaction.compact(table, 2)
        transaction.commit()  # Here, so that the results stay: no row has changed.
        return before, sum(len(store.files(table)) for table in store.tables)
