"""One spelling for each country."""

import re
import unicodedata
from collections.abc import Iterable

import polars as pl

from acledbias.columns import UNKNOWN_COUNTRY
from acledbias.taxonomy import spelling
from acledbias.text import map_distinct


class Countries:
    """The first spelling stands, so that `MALI` and `Mali` are not two countries."""

    def __init__(self, known: Iterable[str] = ()) -> None:
        self._names = {spelling(name): name for name in (*known, UNKNOWN_COUNTRY)}

    def name(self, text: str) -> str:
        name = " ".join(unicodedata.normalize("NFC", text).split())
        if name.islower() or (name.isupper() and len(name) > 3):
            name = re.sub(r" (Of|And|The)(?= )", lambda word: word[0].lower(), name.title())
        return self._names.setdefault(spelling(name), name)

    def read(self, column: pl.Series) -> pl.Series:
        return map_distinct(column, self.name, pl.String)
