"""Finding input files, and unpacking them to plain ones."""

import codecs
import glob
import gzip
import io
import os
import shutil
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

from acledbias.errors import InputError, first_line

PathLike = str | os.PathLike[str]

LARGEST_FILE = 32 * 10**9
LARGEST_IN_MEMORY = 4 * 10**9
"""For JSON documents and unpacked workbooks, which are read whole."""
LARGEST_EXPANSION = 500
_BLOCK = 1 << 19
_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xls", ".json", ".jsonl", ".ndjson", ".parquet", ".zip", ".gz")


def find_files(patterns: Iterable[PathLike]) -> list[Path]:
    """Files in the order given. A folder or a glob stands for its files, by name."""
    found: list[Path] = []
    for pattern in patterns:
        path = Path(pattern).expanduser()
        named = [path] if path.exists() else sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
        files = [file for one in named for file in (_tables_under(one) if one.is_dir() else [one])]
        if not files:
            cause = f"holds no file ending in {', '.join(_SUFFIXES)}" if named else "does not exist"
            raise InputError(f"{pattern} {cause}.")
        found += files
    return list(dict.fromkeys(found))


def _is_table(name: Path) -> bool:
    hidden = any(part.startswith((".", "~$", "__MACOSX")) for part in name.parts)
    return name.suffix.lower() in _SUFFIXES and not hidden


def _tables_under(folder: Path) -> list[Path]:
    stores = [manifest.parent for manifest in folder.rglob("store.json")]
    return sorted(
        path
        for path in folder.rglob("*")
        if path.is_file() and _is_table(path.relative_to(folder)) and not any(map(path.is_relative_to, stores))
    )


def check_size(name: str, size: int, limit: int = LARGEST_FILE, packed: int | None = None) -> None:
    if size > limit:
        raise InputError(f"{name} holds over {limit // 10**9} GB, the limit for such a file. Split it.")
    if packed is not None and size > max(LARGEST_EXPANSION * packed, 10**8):
        raise InputError(f"{name} unpacks to over {LARGEST_EXPANSION} times its size, which no export does.")


@contextmanager
def unpacked(path: Path) -> Iterator[list[tuple[str, Path]]]:
    """Each table in the file, with its name: a workbook, a Parquet file or UTF-8 text."""
    with TemporaryDirectory(prefix="acledbias-") as scratch:
        try:
            members = _members(path, Path(scratch))
            tables = [(name, _as_utf8(name, file, Path(scratch, f"{n}.txt"))) for n, (name, file) in enumerate(members)]
        except (OSError, EOFError, zipfile.BadZipFile, zlib.error, RuntimeError) as error:
            raise InputError(f"Cannot read {path}: {first_line(error)}.") from error
        yield tables


def kind(path: Path) -> str:
    """Told by the first bytes, since downloads are often misnamed."""
    with path.open("rb") as file:
        start = file.read(4)
    if start.startswith(b"\x1f\x8b"):
        return "gzip"
    return {b"PK\x03\x04": "zip", b"PAR1": "parquet", b"\xd0\xcf\x11\xe0": "xls"}.get(start, "text")


def _members(path: Path, scratch: Path) -> list[tuple[str, Path]]:
    name = str(path)
    if not path.is_file():  # A pipe can be read only once.
        with path.open("rb") as pipe:
            path = _copy(name, pipe, scratch / "piped", None)
    size = path.stat().st_size
    check_size(name, size)
    if kind(path) == "gzip":
        with gzip.open(path) as packed:
            return [(name, _copy(name, packed, scratch / "unpacked", size))]
    if kind(path) != "zip" or _is_workbook(name, path):
        return [(name, path)]
    with zipfile.ZipFile(path) as archive:
        check_size(name, sum(member.file_size for member in archive.infolist()), packed=size)
        inside = sorted(member for member in archive.namelist() if _is_table(Path(member)))
        if not inside:
            raise InputError(f"{name} holds no file ending in {', '.join(_SUFFIXES)}.")
        return [
            (f"{name}/{member}", _copy(name, archive.open(member), scratch / str(number), size))
            for number, member in enumerate(inside)
        ]


def _is_workbook(name: str, path: Path) -> bool:
    with zipfile.ZipFile(path) as archive:
        if not {"xl/workbook.xml", "xl/workbook.bin", "content.xml"} & set(archive.namelist()):
            return False
        size = sum(member.file_size for member in archive.infolist())
    check_size(name, size, LARGEST_IN_MEMORY, path.stat().st_size)
    return True


def _copy(name: str, source: IO[bytes] | gzip.GzipFile, target: Path, packed: int | None) -> Path:
    with source, target.open("wb") as copy:
        while block := source.read(_BLOCK):
            copy.write(block)
            check_size(name, copy.tell(), packed=packed)
    return target


def _as_utf8(name: str, path: Path, target: Path) -> Path:
    if kind(path) == "gzip" or (kind(path) == "zip" and not _is_workbook(name, path)):
        raise InputError(f"{name} is an archive inside an archive. Unpack the outer one first.")
    if kind(path) != "text":
        return path
    with path.open("rb") as file:
        # ASCII reads alike in every encoding, so the telling part may come late.
        block = bytearray(_BLOCK)
        while (size := file.readinto(block)) and block.isascii():
            pass
        sample = bytes(block[:size])
        encoding = _encoding(name, sample)
        if encoding == "utf_8":
            return path
        file.seek(0)
        try:
            with (
                io.TextIOWrapper(file, encoding, newline="") as text,
                target.open("w", encoding="utf-8", newline="") as copy,
            ):
                shutil.copyfileobj(text, copy, _BLOCK)
        except UnicodeError as error:
            raise not_text(name) from error
    return target


def not_text(name: str) -> InputError:
    return InputError(f"{name} is not text in one of UTF-8, UTF-16 or Windows-1252. Save it as CSV UTF-8.")


def _encoding(name: str, sample: bytes) -> str:
    from charset_normalizer import from_bytes

    if not sample:
        return "utf_8"
    for_sure = sample if len(sample) < _BLOCK else sample.rstrip(bytes(range(128, 256)))
    if sample.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf_16"
    found = from_bytes(for_sure, cp_isolation=["utf_8", "cp1252"], threshold=100, steps=1, preemptive_behaviour=False)
    fitting = {encoding for match in found for encoding in match.could_be_from_charset}
    if not fitting:
        raise not_text(name)
    return "utf_8" if "utf_8" in fitting else "cp1252"
