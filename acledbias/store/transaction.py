"""Writing to the store: stage files, then swap them in together."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from uuid import uuid4

import polars as pl

from acledbias.errors import InputError, StoreError, listing
from acledbias.results import conform
from acledbias.store import journal
from acledbias.store.folder import Choice, StoreFolder, partition_folder, partition_of, scan_files
from acledbias.store.parquet import ArrowTable, gather_files, read_files, read_without, write_file
from acledbias.store.schemas import FORMAT_VERSION, tables
from acledbias.taxonomy import Taxonomy
from acledbias.threads import in_parallel

# A revision rewrites the file that holds it, so files stay small enough for that to be quick.
_FILE_BYTES = 4_000_000
_MOST_SMALL_FILES = 24
# A flush mostly waits, and the file system serves many with one write to its own journal.
_FLUSHES_AT_ONCE = 4
# Their rows can depend on other models or countries than the one that they name.
_SPANNING_ANALYSES = (
    "comparison",
    "ambiguity",
    "disagreements",
    "sensitivity",
    "phrases",
    "clusters",
    "rationales",
    "attributions",
)


@dataclass
class StagedFile:
    table: str
    source: int = 0
    """Where two rows tie in a merge, the one from the higher source wins."""
    replaces: str | None = None
    """The stored file that this is a copy of, less some rows. Its rows still count as stored."""
    rows: int = 0


class Transaction:
    """Changes that become visible together, or not at all. `writing` makes one."""

    def __init__(self, store: StoreFolder, taxonomy: Taxonomy, flusher: ThreadPoolExecutor) -> None:
        self.store, self.taxonomy, self.tables = store, taxonomy, tables(taxonomy)
        self.staged: dict[str, StagedFile] = {}
        self.dropped: dict[str, str] = {}
        self._keys: dict[str, list[pl.Series]] = defaultdict(list)
        self._staging = store.path / journal.STAGING
        self._flusher, self._flushes = flusher, dict[str, Future[None]]()

    @property
    def changes_anything(self) -> bool:
        return bool(self.staged or self.dropped)

    def files(self, table: str, **partitions: Choice) -> list[str]:
        """The files of the stored rows that this transaction has not removed."""
        copies = {staged.replaces: path for path, staged in self.staged.items()}
        now = (copies.get(path, path) for path in self.store.files(table, **partitions))
        return [path for path in now if path not in self.dropped]

    def staged_files(self, table: str) -> list[str]:
        """The files of the new rows."""
        return [path for path, staged in self.staged.items() if staged.table == table and not staged.replaces]

    def may_repeat_keys(self, table: str) -> bool:
        """False if the new rows' keys surely differ from each other. No file is read."""
        keys = pl.concat(self._keys[table])
        return keys.n_unique() < len(keys)

    def scan(self, table: str, **partitions: Choice) -> pl.LazyFrame:
        """The stored rows, without those staged."""
        return scan_files(self.tables[table], self.files(table, **partitions))

    def add(self, table: str, rows: pl.DataFrame, source: int = 0) -> None:
        """Stage rows. For a table with a key, call `merge` after the last `add`."""
        self.add_batches(table, [rows], source)

    def add_batches(self, table: str, batches: Iterable[pl.DataFrame], source: int = 0) -> None:
        """Stage a stream of rows. Files are written while the next batches are being made."""
        own = self.tables[table]
        written: list[Future[None]] = []

        def conformed(batch: pl.DataFrame) -> pl.DataFrame:
            batch = conform(batch, own.schema)
            if own.key:
                self._keys[table].append(batch.select(pl.coalesce(own.key)).to_series())
            return batch

        with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
            for files in gather_files(map(conformed, batches), own.partition_by):
                for file in written:
                    file.result()
                written = [
                    pool.submit(self._write, rows, self._reserve(StagedFile(table, source), values))
                    for values, rows in files
                ]
                files.clear()
            for file in written:
                file.result()

    def drop(self, table: str, **partitions: Choice) -> None:
        for path in self.files(table, **partitions):
            self._discard(table, path)

    def remove(self, table: str, unwanted: pl.Expr, *, staged_too: bool = False, **partitions: Choice) -> pl.DataFrame:
        """Remove the rows that match, and return them with the `_source` of any that were staged."""
        own, paths = self.tables[table], self.files(table, **partitions)
        paths += self.staged_files(table) if staged_too else []
        hit = scan_files(own, paths, "_path").filter(unwanted).select(pl.col("_path").unique()).collect()
        rows = scan_files(own, hit["_path"].to_list(), "_path")
        found = rows.with_columns(_at=pl.int_range(pl.len()).over("_path")).filter(unwanted).collect()
        sources = {path: self.staged[path].source for path in self.staged_files(table)}
        source = pl.col("_path").replace_strict(sources, default=None, return_dtype=pl.Int64)
        self.remove_rows(table, found.select(file="_path", row="_at"))
        return found.with_columns(_source=source).drop("_path", "_at")

    def remove_rows(self, table: str, places: pl.DataFrame) -> None:
        """Rewrite each `file`, stored or staged, without its `row`s."""
        jobs = [
            (path, rows, self._reserve_beside(path, self.staged.get(path) or StagedFile(table, replaces=path)))
            for path, rows in zip(*places.group_by("file").agg("row"), strict=True)
        ]

        def rewrite(path: str, rows: pl.Series, target: str) -> None:
            if (rest := read_without(self.tables[table], path, rows)) is None:
                del self.staged[target]
            else:
                self._write(rest, target)
            self._discard(table, path)

        in_parallel(lambda job: rewrite(*job), jobs)

    def compact(self, table: str, at_least: int, **partitions: Choice) -> None:
        """Join the small files of each partition that has `at_least` of them."""
        by_folder = defaultdict(list)
        for path in self.files(table, **partitions):
            by_folder[path.rpartition(os.sep)[0]].append(path)
        bundles: list[list[str]] = []
        for paths in (paths for paths in by_folder.values() if len(paths) >= at_least):
            found = sorted((Path(path).stat().st_mtime_ns, Path(path).stat().st_size, path) for path in paths)
            small = [(size, path) for _, size, path in found if size < _FILE_BYTES / 4]
            room = 0
            for size, path in small if len(small) >= at_least else []:
                if size > room:
                    bundles.append([])
                    room = _FILE_BYTES
                bundles[-1].append(path)
                room -= size
        jobs = [(paths, self._reserve_beside(paths[0], StagedFile(table))) for paths in bundles if paths[1:]]
        in_parallel(lambda job: self._write(read_files(job[0]), job[1]), jobs)
        self.dropped |= {path: table for paths, _ in jobs for path in paths}

    def touched(self) -> dict[str, dict[str, set[str]]]:
        """For each changed table, the values of its partition columns that changed."""
        changed = {path: staged.table for path, staged in self.staged.items()} | self.dropped
        touched: dict[str, dict[str, set[str]]] = {table: defaultdict(set) for table in changed.values()}
        for path, table in changed.items():
            for column, value in partition_of(path, self.tables[table]).items():
                touched[table][column].add(value)
        return touched

    def outdate_results(self, touched: Mapping[str, Mapping[str, set[str]]]) -> None:
        """Results go in the same commit that changes their inputs, so no reader can see stale ones."""
        reasons = [pl.col("analysis") == "counts"] if "labels" in touched else []
        reasons += [
            pl.all_horizontal(True, *(pl.col(column).is_in(list(values)) for column, values in own.items()))
            for table, own in touched.items()
            if self.tables[table].feeds_results and own
        ]
        if reasons:
            self.remove("results", pl.any_horizontal(*reasons, pl.col("analysis").is_in(_SPANNING_ANALYSES)))

    def commit(self) -> None:
        if not self.changes_anything:
            return
        root = self.store.path
        if not self.store.manifest.exists():
            manifest = {"format_version": FORMAT_VERSION, "taxonomy": asdict(self.taxonomy)}
            journal.write_json(self.store.manifest, manifest)
        while self._flushes:
            self._flushes.popitem()[1].result()
        with self.store.files_lock() as lock, lock.write_lock():
            journal.begin(root, self.staged, self.dropped)
            journal.replay(root)
        self.staged, self.dropped = {}, {}

    def _write(self, rows: ArrowTable, path: str) -> None:
        file = self.staged[path]
        file.rows = len(rows)
        write_file(self.tables[file.table], rows, path)
        self._flushes[path] = self._flusher.submit(journal.sync, path)

    def _discard(self, table: str, path: str) -> None:
        if self.staged.pop(path, None):
            self._flushes.pop(path).result()
            Path(path).unlink()
        else:
            self.dropped[path] = table

    def _reserve_beside(self, path: str, file: StagedFile) -> str:
        return self._reserve(replace(file), partition_of(path, self.tables[file.table]).values())

    def _reserve(self, file: StagedFile, partition: Iterable[str]) -> str:
        names = list(map(partition_folder, self.tables[file.table].partition_by, partition))
        folder = self._staging.joinpath(file.table, *names)
        if not folder.is_dir():
            _check_letter_case(self.store.path / file.table, names)
            folder.mkdir(parents=True)
        path = f"{folder}{os.sep}{uuid4().hex}.parquet{journal.STAGED_SUFFIX}"
        self.staged[path] = file
        return path


def _check_letter_case(folder: Path, names: list[str]) -> None:
    """On macOS and Windows, `Gemma` and `gemma` would share a folder and be pooled."""
    for name in names:
        siblings = os.listdir(folder) if folder.is_dir() else []  # noqa: PTH208 - ten times faster
        if name not in siblings and name.lower() in map(str.lower, siblings):
            raise InputError(f"{name} differs only in letter case from a name in the store. Spell them alike.")
        folder /= name


@contextmanager
def writing(store: StoreFolder, taxonomy: Taxonomy | None = None) -> Iterator[Transaction]:
    """One writer at a time. The changes are committed if the block ends without an error."""
    store.check_writable()
    with store.explaining_failures():
        store.path.mkdir(parents=True, exist_ok=True)
        with store.writer_lock(), ThreadPoolExecutor(_FLUSHES_AT_ONCE) as flusher:
            store.recover()
            journal.clear_staging(store.path)
            transaction = Transaction(store, _settled_taxonomy(store, taxonomy), flusher)
            try:
                yield transaction
                touched = transaction.touched()
                transaction.outdate_results(touched)
                transaction.commit()
                for table, partitions in touched.items():
                    transaction.compact(table, _MOST_SMALL_FILES, **partitions)
                transaction.commit()
            finally:
                journal.clear_staging(store.path)


def _settled_taxonomy(store: StoreFolder, wanted: Taxonomy | None) -> Taxonomy:
    if not store.manifest.exists():
        if found := [name for name in store.tables if (store.path / name).exists()]:
            raise StoreError(
                f"{store.path} has no store.json, but holds {listing(found)}, which acledbias would write "
                "into. Choose an empty folder for --store, or restore store.json."
            )
    elif wanted is not None and wanted != store.taxonomy:
        raise InputError(
            f"This store keeps the taxonomy that it was created with ({store.taxonomy.name}: "
            f"{listing(store.taxonomy.codes)}). Use another --store for a different one."
        )
    return wanted or store.taxonomy
