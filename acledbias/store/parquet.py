"""Cutting rows into files, and writing them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import polars as pl

from acledbias.store.schemas import Table

ArrowTable = Any
Partition = tuple[str, ...]
# An export in date order has a few rows of each country in every batch, and each file has a fixed cost.
_GATHERED_ROWS = 500_000
# A revision rewrites the file that holds it.
_FILE_ROWS = 100_000
_WRITE_BUFFER = 1 << 20


def gather_files(batches: Iterable[pl.DataFrame], columns: Partition) -> Iterator[list[tuple[Partition, ArrowTable]]]:
    """Groups of files to write: each one's partition values, and its rows without them, in their order."""
    import pyarrow as pa

    held: dict[Partition, list[ArrowTable]] = defaultdict(list)

    def emptied() -> list[tuple[Partition, ArrowTable]]:
        tables = [(values, pa.concat_tables(held.pop(values))) for values in list(held)]
        return [
            (values, rows.slice(start, _FILE_ROWS))
            for values, rows in tables
            for start in range(0, len(rows), _FILE_ROWS)
        ]

    count = 0
    for batch in (batch for batch in batches if batch.height):
        places = batch.select(*columns, _at=pl.int_range(pl.len(), dtype=pl.UInt32))
        groups = places.group_by(columns).agg("_at") if columns else places.select(pl.col("_at").implode())
        rows, start = batch.drop(columns).rechunk()[groups["_at"].explode()].to_arrow(), 0
        for *values, size in groups.with_columns(pl.col("_at").list.len()).iter_rows():
            held[tuple(values)].append(rows.slice(start, size))
            start += size
        if (count := count + start) >= _GATHERED_ROWS:
            count = 0
            yield emptied()
    yield emptied()


def read_files(paths: list[str]) -> ArrowTable:
    import pyarrow as pa
    from pyarrow.parquet import ParquetFile

    parts = []
    for path in paths:
        with ParquetFile(path) as file:
            parts.append(file.read(use_threads=False))
    return pa.concat_tables(parts)


def read_without(table: Table, path: str, unwanted: pl.Series) -> ArrowTable | None:
    """The file's rows but those at the `unwanted` places, or None if there are no others."""
    from pyarrow.parquet import ParquetFile, read_metadata

    about = read_metadata(path)
    if len(unwanted) == about.num_rows:
        return None
    # Text that stays in its dictionary need not be decoded and encoded again.
    coded = [name for name in table.recurring if table.schema[name] == pl.String]
    with ParquetFile(path, metadata=about, read_dictionary=coded, pre_buffer=False) as file:
        rows = file.read(use_threads=False)
    return rows.filter(pl.repeat(True, len(rows), eager=True).scatter(unwanted, False).to_arrow())


def write_file(table: Table, rows: ArrowTable, path: str) -> None:
    import pyarrow as pa
    from pyarrow.parquet import write_table

    options = {"compression": "snappy", "write_statistics": False, "store_schema": False}
    with pa.output_stream(path, compression=None, buffer_size=_WRITE_BUFFER) as file:
        write_table(rows, file, use_dictionary=table.recurring, **options)
