"""The store as DuckDB sees it."""

import glob
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import polars as pl

from acledbias.store.folder import StoreFolder
from acledbias.store.schemas import Table

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

# An output counts only while its event's note is the one that it was made for. One imported without
# any note has no hash, and follows its event.
_CURRENT = "JOIN events e USING (event_key) WHERE coalesce(o.text_hash = e.text_hash, o.text_hash IS NULL)"
_EDIT = "x.family, x.phrase, x.keeps_label, o.edit_key, e.notes AS original_text, x.text"
_WITH_EDIT = "JOIN (SELECT edit_key, family, phrase, keeps_label, text FROM perturbations) x USING (edit_key)"
JOINED_VIEWS = {
    "scored": f"""
        SELECT o.model, o.strategy, e.*, o.predicted, o.confidence, o.confidence_kind, {{probabilities}}, o.reason
        FROM predictions o {_CURRENT} AND o.edit_key IS NULL""",
    # A request that never reached the model is no flip.
    "trials": f"""
        SELECT o.model, o.strategy, e.*, {_EDIT}, o.original_label, o.original_confidence,
            o.predicted AS label, o.confidence, o.reason
        FROM predictions o {_WITH_EDIT} {_CURRENT} AND o.retry IS NULL""",
    "explained": f"""
        SELECT o.model, o.strategy, e.*, {_EDIT}, o.original_rationale, o.rationale, o.original_label, o.label
        FROM rationales o {_WITH_EDIT} {_CURRENT}""",
    "attributed": f"""
        SELECT o.* EXCLUDE (country, event_id, event_key, text_hash, edit_key, fingerprint, run_id), e.*, {_EDIT}
        FROM attributions o LEFT {_WITH_EDIT} {_CURRENT}""",
}


def quoted(name: str) -> str:
    """A name as an SQL identifier."""
    return '"' + name.replace('"', '""') + '"'


def fetch(
    connection: "DuckDBPyConnection", sql: Any, params: Mapping[str, object] | None = None
) -> pl.DataFrame:
    """The statement's rows, or an empty frame if it gives none."""
    rows = connection.sql(sql, params=params)
    return pl.DataFrame() if rows is None else pl.DataFrame(rows.to_arrow_table())


@contextmanager
def connect(store: StoreFolder, names: Collection[str]) -> Iterator["DuckDBPyConnection"]:
    """A connection with the named tables and views. The store does not change while it is open."""
    import duckdb

    with store.reading(), TemporaryDirectory() as spill:
        settings = {
            "temp_directory": spill,
            "autoinstall_known_extensions": False,
            "python_enable_replacements": False,
        }
        with duckdb.connect(config=settings) as connection:  # type: ignore[arg-type]
            connection.execute("SET enable_progress_bar = false")
            views = {name: sql for name, sql in JOINED_VIEWS.items() if name in names}
            needed = {*names, *re.findall(r"\w+", " ".join(views.values()))}
            for table in (table for name, table in store.tables.items() if name in needed):
                _create_view(connection, table, store.files(table.name))
            probabilities = ", ".join(f"o.{quoted(name)}" for name in store.taxonomy.probability_columns)
            for name, sql in views.items():
                connection.execute(f"CREATE VIEW {name} AS {sql.format(probabilities=probabilities)}")
            yield connection


def _create_view(connection: "DuckDBPyConnection", table: Table, paths: list[str]) -> None:
    if not paths:
        connection.register(table.name, table.schema.to_frame())
        return
    files = ", ".join("'" + glob.escape(path).replace("'", "''") + "'" for path in paths)
    # From the end of the path, as DuckDB's own Hive reading would also take a `name=value` folder above the store.
    last = {name: len(table.partition_by) - at + 1 for at, name in enumerate(table.partition_by)}
    values = {
        name: f"url_decode(parse_path(filename)[-{at}][{len(name) + 2}:]) AS {name}"
        for name, at in last.items()
    }
    columns = ", ".join(values.get(name, quoted(name)) for name in table.schema)
    connection.execute(
        f"CREATE VIEW {table.name} AS SELECT {columns} FROM read_parquet([{files}], hive_partitioning = false)"
    )
