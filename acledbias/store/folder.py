"""The store on disk: its layout, its locks, and reading from it."""

import errno
import json
import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from contextvars import ContextVar
from pathlib import Path
from urllib.parse import quote, unquote

import polars as pl
from filelock import FileLock, ReadWriteLock

from acledbias.errors import InputError, StoreError, first_line
from acledbias.store import journal
from acledbias.store.schemas import FORMAT_VERSION, Table, tables
from acledbias.taxonomy import ACLED, Taxonomy

Choice = str | Collection[str] | None
_LONGEST_FOLDER_NAME = 250


def partition_folder(column: str, value: str) -> str:
    """The folder name for a partition value.

    >>> partition_folder("model", "org/gemma3:4b")
    'model=org%2Fgemma3%3A4b'
    """
    escaped = quote(value, safe="")
    # Readers take these two names for null, and Windows drops a final dot.
    if value.lower() in ("null", "__hive_default_partition__") or value.endswith("."):
        escaped = f"{escaped[:-1]}%{ord(value[-1]):02X}"
    name = f"{column}={escaped}"
    if not value.strip() or len(name) > _LONGEST_FOLDER_NAME:
        raise InputError(
            f"The {column} name {value[:60]!r} is empty or too long. It may have about 240 ASCII letters, "
            "or 26 of any script."
        )
    return name


def partition_of(path: str, table: Table) -> dict[str, str]:
    folders = path.rsplit(os.sep, len(table.partition_by) + 1)[1:-1]
    return {column: unquote(name.partition("=")[2]) for column, name in zip(table.partition_by, folders, strict=True)}


class StoreFolder:
    """Files are never changed in place. Paths to them are plain strings, as there may be thousands."""

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        chosen = path or os.environ.get("ACLEDBIAS_STORE") or "parquet_store"
        self.path = Path(chosen).expanduser().absolute()
        if self.path.is_file():
            raise InputError(f"The store must be a folder, but {self.path} is a file.")
        self.manifest = self.path / "store.json"
        self._taxonomy: Taxonomy | None = None
        self._reading = ContextVar("reading", default=False)
        _ = self.taxonomy  # Refuses a newer format at once.

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self.path)!r})"

    @property
    def taxonomy(self) -> Taxonomy:
        """The labels that the store was created with."""
        if self._taxonomy is None and self.manifest.exists():
            try:
                fields = json.loads(self.manifest.read_bytes())
                if fields["format_version"] > FORMAT_VERSION:
                    raise StoreError(
                        f"The store {self.path} has format version {fields['format_version']}, which is newer "
                        f"than this acledbias reads ({FORMAT_VERSION}). Upgrade acledbias."
                    )
                self._taxonomy = Taxonomy.from_dict(fields["taxonomy"])
            except (OSError, ValueError, KeyError, TypeError) as error:
                raise StoreError(f"{self.manifest} is damaged ({error}). Restore it from a backup.") from error
        return self._taxonomy or ACLED

    @property
    def tables(self) -> dict[str, Table]:
        return tables(self.taxonomy)

    def files(self, table: str, **partitions: Choice) -> list[str]:
        """The table's files, optionally only of some partition values."""
        folders = [str(self.path / table)] if (self.path / table).is_dir() else []
        for column in self.tables[table].partition_by:
            chosen = partitions.get(column)
            values = [chosen] if isinstance(chosen, str) else chosen
            names = None if values is None else {partition_folder(column, value) for value in values}
            folders = [
                entry.path
                for folder in folders
                for entry in os.scandir(folder)
                if entry.name.startswith(f"{column}=") and (names is None or entry.name in names)
            ]
        return sorted(
            entry.path
            for folder in folders
            for entry in os.scandir(folder)
            if entry.name.endswith(".parquet") and not entry.name.startswith(".")
        )

    def state(self) -> list[list[str]]:
        """Differs whenever an input of the analyses does."""
        return [self.files(name) for name, table in self.tables.items() if table.feeds_results]

    def partitions(self, table: str, column: str, **partitions: Choice) -> list[str]:
        """The values of a partition column that have rows."""
        with self.reading():
            one_each = {path.rpartition(os.sep)[0]: path for path in self.files(table, **partitions)}
        return sorted({partition_of(path, self.tables[table])[column] for path in one_each.values()})

    def scan(self, table: str, **partitions: Choice) -> pl.LazyFrame:
        """Collect this inside `reading` or a transaction, or its files may be gone."""
        return scan_files(self.tables[table], self.files(table, **partitions))

    def read(self, table: str, **partitions: Choice) -> pl.DataFrame:
        """A whole table, or some of its partitions, as in `read("events", country="Mali")`."""
        with self.reading():
            return self.scan(table, **partitions).collect()

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Keep the files as they are. Readers share this, and only a commit waits for them."""
        if self._reading.get():
            yield
            return
        with self.explaining_failures():
            while True:
                with ExitStack() as held:
                    if self.manifest.exists() and self.writable:
                        held.enter_context(held.enter_context(self.files_lock()).read_lock())
                    if not journal.is_pending(self.path):
                        held.callback(self._reading.reset, self._reading.set(True))
                        yield
                        return
                self.recover()

    def recover(self) -> None:
        """Finish a commit that a killed process left half done."""
        if journal.is_pending(self.path):
            self.check_writable()
            with self.files_lock() as lock, lock.write_lock():
                journal.replay(self.path)

    @property
    def writable(self) -> bool:
        nearest = next(folder for folder in (self.path, *self.path.parents) if folder.exists())
        return os.access(nearest, os.W_OK)

    def check_writable(self) -> None:
        if not self.writable:
            raise self._read_only()

    def writer_lock(self) -> FileLock:
        return FileLock(self.path / ".writer.lock")

    def files_lock(self) -> "closing[ReadWriteLock]":
        return closing(ReadWriteLock(self.path / ".files.lock", is_singleton=False))

    @contextmanager
    def explaining_failures(self) -> Iterator[None]:
        try:
            yield
        except (InputError, StoreError):
            raise
        except (Exception, pl.exceptions.PanicException) as error:
            # Polars, DuckDB and SQLite give the system's error only as text.
            code, text = getattr(error, "errno", None), str(error)
            if code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) or re.search(
                "No space left|disk is full|File too large|quota exceeded", text
            ):
                raise StoreError(
                    f"There is no space left on the disk of {self.path}. Nothing stored is lost: "
                    "free some space and run the command again."
                ) from error
            if code in (errno.EACCES, errno.EROFS) or re.search("Permission denied|[Rr]ead-?only", text):
                raise self._read_only() from error
            if type(error).__module__.startswith(("polars", "pyarrow", "_duckdb")) or isinstance(error, OSError):
                self.check_files()
            raise

    def _read_only(self) -> StoreError:
        return StoreError(
            f"Cannot write to the store {self.path}: it is read-only, or you lack permission. "
            "Get write access, or copy it and pass the copy as --store."
        )

    def check_files(self) -> None:
        for name, table in self.tables.items():
            for path in self.files(name):
                try:
                    scan_files(table, [path]).collect()
                except FileNotFoundError:
                    continue  # Another process has replaced it.
                except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
                    raise StoreError(
                        f"The Parquet file {path} is damaged ({first_line(error)}). Restore it from a backup, "
                        f"or delete it and run again the command that filled `{name}`."
                    ) from error


def scan_files(table: Table, paths: Sequence[str], file_column: str | None = None) -> pl.LazyFrame:
    if not paths:
        return pl.LazyFrame(schema=table.schema | ({file_column: pl.String} if file_column else {}))
    stored = {name: dtype for name, dtype in table.schema.items() if name not in table.partition_by}
    frame = pl.scan_parquet(list(paths), schema=stored, glob=False, hive_partitioning=False, include_file_paths="_file")
    # Taken from the end of each path, so that a `name=value` folder above the store cannot interfere.
    found = [partition_of(path, table) for path in paths]
    values = {
        column: pl.col("_file").replace_strict(list(paths), [own[column] for own in found])
        for column in table.partition_by
    }
    extra = [pl.col("_file").alias(file_column)] if file_column else []
    return frame.with_columns(**values).select(*table.schema, *extra)
