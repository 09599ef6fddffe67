"""The store as DuckDB sees it."""

import glob
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import polars as pl

from acledbias.store.folder import StoreFolder
from acledbias.store.joined import EDIT_COLUMNS, IS_CURRENT, Joined, joined_views, stored_name
from acledbias.store.schemas import Table

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


def quoted(name: str) -> str:
    """A name as an SQL identifier."""
    return '"' + name.replace('"', '""') + '"'


def fetch(connection: "DuckDBPyConnection", sql: Any, params: Mapping[str, object] | None = None) -> pl.DataFrame:
    """The statement's rows, or an empty frame if it gives none."""
    rows = connection.sql(sql, params=params)
    return pl.DataFrame() if rows is None else pl.DataFrame(pl.from_arrow(rows.to_arrow_table(), rechunk=False))


@contextmanager
def connect(store: StoreFolder, names: Collection[str]) -> Iterator["DuckDBPyConnection"]:
    """A connection with the named tables and views. The store does not change while it is open."""
    import duckdb

    with store.reading(), TemporaryDirectory() as spill:
        settings = {"temp_directory": spill, "autoinstall_known_extensions": False, "python_enable_replacements": False}
        with duckdb.connect(config=settings) as connection:  # type: ignore[arg-type]
            connection.execute("SET enable_progress_bar = false")
            views = {name: view for name, view in joined_views(store.taxonomy).items() if name in names}
            needed = {*names, *(table for view in views.values() for table in (view.table, "events", "perturbations"))}
            for table in (table for name, table in store.tables.items() if name in needed):
                _create_view(connection, table, store.files(table.name))
            for name, view in views.items():
                connection.execute(f"CREATE VIEW {name} AS {_joined_sql(view)}")
            yield connection


def _joined_sql(view: Joined) -> str:
    columns = [f"o.{quoted(stored_name(view, name))} AS {quoted(name)}" for name in view.columns]
    edits = ""
    if view.edit:
        columns += [*EDIT_COLUMNS, "e.notes AS original_text"]
        edits = f"{view.edit} JOIN (SELECT edit_key, {', '.join(EDIT_COLUMNS)} FROM perturbations) USING (edit_key)"
    outputs = f"SELECT * RENAME (text_hash AS made_for) FROM {view.table} WHERE {view.where}"
    return (
        f"SELECT o.model, o.strategy, e.*, {', '.join(columns)} FROM ({outputs}) o {edits} JOIN events e USING "
        f"(event_key) WHERE {IS_CURRENT}"
    )


def _create_view(connection: "DuckDBPyConnection", table: Table, paths: list[str]) -> None:
    if not paths:
        connection.register(table.name, table.schema.to_frame())
        return
    files = ", ".join("'" + glob.escape(path).replace("'", "''") + "'" for path in paths)
    # From the end of the path, as DuckDB's own Hive reading would also take a `name=value` folder above the store.
    last = {name: len(table.partition_by) - at + 1 for at, name in enumerate(table.partition_by)}
    values = {name: f"url_decode(parse_path(filename)[-{at}][{len(name) + 2}:]) AS {name}" for name, at in last.items()}
    columns = ", ".join(values.get(name, quoted(name)) for name in table.schema)
    connection.execute(
        f"CREATE VIEW {table.name} AS SELECT {columns} FROM read_parquet([{files}], hive_partitioning = false)"
    )
