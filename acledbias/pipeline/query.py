"""SQL over the store, where every analysis is a view."""

import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import polars as pl

from acledbias.analysis import ANALYSES
from acledbias.analysis.base import Settings
from acledbias.errors import InputError, listing
from acledbias.pipeline.analyze import compute, compute_per_event, settings_for
from acledbias.pipeline.inputs import Scope, filled_by
from acledbias.progress import log
from acledbias.store import StoreFolder, connect, fetch
from acledbias.store.joined import joined_views

_PACKAGE = Path(__file__).parents[1]
# Parameters with these names also set the options of the analyses' views.
_OPTIONS = {
    "by": str,
    "grouping": str,
    "method": str,
    "resamples": int,
    "seed": int,
    "target_accuracy": float,
    "max_missed": float,
}
# Two analyses share their names with tables.
_ANALYSIS_VIEWS = {name + "_results" * (name in ("rationales", "attributions")): name for name in ANALYSES}
_CATALOGUE = re.compile(r"(?i)\b(show|information_schema|duckdb_\w+|query_table|query|pragma)\b")


@cache
def library() -> dict[str, Path]:
    """The SQL files by name. A wheel has them inside the package, and a clone beside it."""
    folder = _PACKAGE / "sql" if (_PACKAGE / "sql").is_dir() else _PACKAGE.parent / "sql"
    return {path.stem: path for path in sorted(folder.glob("*.sql"))}


def describe_library() -> pl.DataFrame:
    texts = {name: path.read_text(encoding="utf-8") for name, path in library().items()}
    rows = [
        (name, text.partition("\n")[0].removeprefix("-- "), ", ".join(dict.fromkeys(re.findall(r"\$(\w+)", text))))
        for name, text in texts.items()
    ]
    return pl.DataFrame(rows, ["name", "gives", "parameters"], orient="row")


def read_sql(name: str) -> str:
    """A file's SQL, or that of a query in the library."""
    path = Path(name) if Path(name).is_file() else library().get(name.removesuffix(".sql"))
    if path is None:
        raise InputError(
            f"{name} is no file and no query of the library: {listing(library(), 30)}. For SQL itself, use -c."
        )
    try:
        return path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot read {path} as UTF-8 text: {error}.") from error


def _names_in(sql: str) -> set[str]:
    """Its words, leaving out strings and comments."""
    import duckdb

    code, skipped = sql.encode(), (duckdb.token_type.string_const, duckdb.token_type.comment)
    words = (
        re.match(rb'"?(\w+)', code[start : start + 80]) for start, kind in duckdb.tokenize(sql) if kind not in skipped
    )
    return {word[1].decode().lower() for word in words if word}


def query(store: StoreFolder, sql: str, params: Mapping[str, object] | None = None) -> pl.DataFrame:
    """Run SQL, or a query of the library by name. A `$name` that `params` lacks is null."""
    import duckdb

    sql = read_sql(sql) if sql in library() else sql
    params, names = dict(params or {}), _names_in(sql)
    try:
        statements = duckdb.extract_statements(sql)
    except duckdb.Error as error:
        raise InputError(str(error)) from None
    known = {name for statement in statements for name in statement.named_parameters} | (
        set(_OPTIONS) if names & set(_ANALYSIS_VIEWS) else set()
    )
    if unknown := set(params) - known:
        raise InputError(
            f"The query has no parameter {listing(sorted(unknown))}. It has: {listing(sorted(known), 20)}."
        )
    try:
        options: Any = {name: read(params[name]) for name, read in _OPTIONS.items() if params.get(name) is not None}
        settings = settings_for(store, options)
    except (ValueError, TypeError) as error:
        raise InputError(f"A parameter is unusable: {error}") from None

    views = {*store.tables, *joined_views(store.taxonomy)}
    try:
        with store.reading(), connect(store, views if _CATALOGUE.search(" ".join(names)) else names) as connection:
            for view in sorted(names & set(_ANALYSIS_VIEWS)):
                connection.register(view, _view(store, _ANALYSIS_VIEWS[view], settings))
            rows = pl.DataFrame()
            for statement in statements:
                rows = fetch(connection, statement, {name: params.get(name) for name in statement.named_parameters})
            if params and rows.width and rows.is_empty():
                log.warning(f"No row matches {listing(f'{name}={value}' for name, value in params.items())}.")
            return rows
    except duckdb.CatalogException as error:
        raise InputError(
            f"{error}\nThe tables and views: {listing(sorted(views | set(_ANALYSIS_VIEWS)), 50)}."
        ) from None
    except duckdb.Error as error:
        raise InputError(str(error)) from None


def _view(store: StoreFolder, name: str, settings: Settings) -> pl.DataFrame:
    analysis = ANALYSES[name]
    view = (
        compute_per_event(store, name, Scope()) if analysis.per_event else compute(store, [analysis], Scope(), settings)
    )
    if view.is_empty():
        log.warning(f"`{name}` is empty. It needs the outputs of {filled_by(analysis)}.")
    return view
