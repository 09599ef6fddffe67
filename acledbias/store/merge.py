"""Merging staged rows into a table, so that each key keeps one row."""

from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

from acledbias.store.folder import partition_of, scan_files
from acledbias.store.schemas import Table
from acledbias.store.transaction import Transaction

_STORED = -1
_ROWS_IN_MEMORY = 200_000
# They say where a row came from, so a difference in them alone is no change.
_PROVENANCE = ("run_id", "file", "row")


@dataclass
class Tally:
    """What became of the staged rows."""

    added: int = 0
    updated: int = 0
    unchanged: int = 0
    outranked: int = 0


def merge(
    transaction: Transaction,
    name: str,
    *,
    newest: str | None = None,
    replace_whole: bool = False,
    on_outranked: Callable[[pl.DataFrame], None] | None = None,
) -> Tally:
    """The row with the highest `newest` wins, then that of the latest source, then its first row.

    A row that only repeats values already there changes nothing, so a copy with fewer columns erases
    none; with `replace_whole`, a null differs from a value. Staged rows that differ from the winner go
    to `on_outranked`, with their `_source` and whether they `_tie` with a row of that same source.
    """
    table, staged = transaction.tables[name], transaction.staged_files(name)
    if not staged:
        return Tally()
    partitions = [partition_of(path, table) for path in staged]
    stored = transaction.files(name, **{column: {own[column] for own in partitions} for column in table.partition_by})
    if not stored and not transaction.may_repeat_keys(name):
        return Tally(added=sum(transaction.staged[path].rows for path in staged))
    paths = stored + staged
    sources = pl.Series([_STORED] * len(stored) + [transaction.staged[path].source for path in staged])
    index, starts = _index(table, paths, newest)
    is_staged = pl.col("file") >= len(stored)
    tally = Tally(added=index.select(is_staged.sum()).item())

    contested = index.filter(pl.col("key").is_in(pl.col("key").filter(is_staged).implode())) if stored else index
    if contested["key"].n_unique() == contested.height:
        return tally
    per_key = ("partition", "key")
    contested = contested.with_columns(rivals=pl.len().over(per_key), earliest=pl.first("place").over(per_key))
    contested = contested.with_columns(source=sources.gather(contested["file"])).filter(pl.col("rivals") > 1)
    tally.added -= contested.select(is_staged.sum()).item()

    # Nearly always a key has one stored row and one staged, and that is either later or the very same.
    pairs = contested.filter(is_staged, pl.col("rivals") == 2, pl.col("earliest") < starts[len(stored)])
    is_later = (pairs["newest"] > index["newest"].gather(pairs["earliest"])).fill_null(False)
    revised, others = pairs.filter(is_later), pairs.filter(~is_later)
    repeated = others.filter(_are_same(table, paths, starts, others["earliest"], others["place"]))
    tally.updated, tally.unchanged = revised.height, repeated.height
    losers = [revised["earliest"], repeated["place"]]
    contested = contested.join(pl.concat([revised, repeated]), on="earliest", how="anti", maintain_order="left")
    # A key's rows stay together, and neighbours in a file stay close, so that each part reads few files.
    part = pl.col("earliest").rank("min") // _ROWS_IN_MEMORY
    for rivals in contested.with_columns(part=part).partition_by("part"):
        rows = _fetch(table, paths, starts, rivals["place"], pl.all())
        rivals = _judge(table, rivals, rows.drop(_PROVENANCE, strict=False), replace_whole)
        new_winners = rivals.filter("wins", is_staged)
        tally.updated += int(new_winners["was_stored"].sum())
        tally.added += int((~new_winners["was_stored"]).sum())
        tally.unchanged += rivals.filter(~pl.col("wins"), is_staged, "repeats").height
        outranked = rivals.filter(~pl.col("wins"), is_staged, ~pl.col("repeats"))
        tally.outranked += outranked.height
        if on_outranked and outranked.height:
            on_outranked(rows[outranked["at"]].with_columns(_source=outranked["source"], _tie=outranked["ties"]))
        losers.append(rivals.filter(~pl.col("wins"))["place"])
    lost = pl.concat(losers)
    files = index["file"].gather(lost)
    transaction.remove_rows(
        name, pl.DataFrame({"file": pl.Series(paths).gather(files), "row": lost - starts.gather(files)})
    )
    return tally


def _index(table: Table, paths: list[str], newest: str | None) -> tuple[pl.DataFrame, pl.Series]:
    """Every row's key and `place` among all the files' rows, and where each file starts."""
    numbers: dict[tuple[str, ...], int] = {}
    partitions = [numbers.setdefault(tuple(partition_of(path, table).values()), len(numbers)) for path in paths]
    index = (
        scan_files(table, paths, "_path")
        .select(
            key=pl.coalesce(table.key),
            newest=pl.col(newest) if newest else pl.lit(0, pl.Int8),
            file=pl.col("_path").rle_id(),
        )
        .with_row_index("place")
        .collect()
    )
    lengths = index["file"].rle().struct.field("len").cast(pl.Int64)
    starts = pl.concat([pl.Series([0]), lengths.cum_sum()])
    return index.with_columns(partition=pl.Series(partitions, dtype=pl.UInt32).gather(index["file"])), starts


def _fetch(table: Table, paths: list[str], starts: pl.Series, places: pl.Series, columns: pl.Expr) -> pl.DataFrame:
    """The rows at these places, in that order. Only the files that hold them are read."""
    homes = starts.search_sorted(places, side="right") - 1
    files = homes.unique().sort()
    lengths = starts.gather(files + 1) - starts.gather(files)
    shift = homes.replace_strict(files, starts.gather(files) - (lengths.cum_sum() - lengths))
    wanted = (places - shift).cast(pl.get_index_type())
    rows = scan_files(table, [paths[file] for file in files]).select(columns).with_row_index("_place")
    found = rows.filter(pl.col("_place").is_in(wanted.implode())).collect()
    return found.drop("_place")[found["_place"].search_sorted(wanted)]


def _are_same(table: Table, paths: list[str], starts: pl.Series, these: pl.Series, those: pl.Series) -> pl.Series:
    """By a hash of each row's values, so that the rows are never all in memory."""
    if these.is_empty():
        return pl.Series(dtype=pl.Boolean)
    values = (name for name in table.schema if name not in (*_PROVENANCE, *table.partition_by))
    hashes = _fetch(table, paths, starts, pl.concat([these, those]), pl.struct(values).hash()).to_series()
    return hashes[: len(these)] == hashes[len(these) :]


def _judge(table: Table, rivals: pl.DataFrame, rows: pl.DataFrame, replace_whole: bool) -> pl.DataFrame:
    """Mark which rival `wins`, and which of the others only `repeats` the winner."""

    def repeats(these: pl.Series, those: pl.Series) -> pl.Series:
        same = pl.repeat(True, len(these), eager=True)
        for column in rows.iter_columns():
            values = column.gather(these)
            silent = values.is_null() & (not replace_whole)
            if table.guessed_without and column.name == table.guessed_without[0]:
                basis = rows[table.guessed_without[1]]
                silent |= basis.gather(these).is_null() & basis.gather(those).is_not_null()
            same &= silent | values.eq_missing(column.gather(those))
        return same

    def per_key(value: pl.Expr) -> pl.Expr:
        return value.over("partition", "key")

    ranked = (
        rivals.with_row_index("at")
        .sort("newest", "source", "place", descending=[True, True, False], nulls_last=True)
        .with_columns(
            top=per_key(pl.col("at").first()),
            earliest=per_key(pl.col("at").get(pl.col("source").arg_min())),
            was_stored=per_key(pl.col("source").min()) == _STORED,
        )
        .with_columns(ties=pl.int_range(pl.len()).over("partition", "key", "source", "newest") > 0)
    )
    winner = ranked["earliest"].zip_with(repeats(ranked["top"], ranked["earliest"]), ranked["top"])
    return ranked.with_columns(wins=ranked["at"] == winner, repeats=repeats(ranked["at"], winner))
