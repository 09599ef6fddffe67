"""Changing several files at once. Once the journal is in place, the change will happen, whoever finishes it."""

import json
import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from acledbias.errors import StoreError

STAGING = ".staging"
STAGED_SUFFIX = ".tmp"
_JOURNAL = "journal.json"


def is_pending(root: Path) -> bool:
    return (root / _JOURNAL).exists()


def sync(path: str | Path) -> None:
    """Flush a file or folder to the disk. Windows cannot open a folder."""
    is_folder = Path(path).is_dir()
    if os.name == "posix" or not is_folder:
        descriptor = os.open(path, os.O_RDONLY if is_folder else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_json(path: Path, content: object) -> None:
    temporary = path.with_name(f".{path.name}{STAGED_SUFFIX}")
    temporary.write_text(json.dumps(content, indent=1), encoding="utf-8")
    sync(temporary)
    temporary.replace(path)
    sync(path.parent)


def begin(root: Path, staged: Iterable[str], dropped: Iterable[str]) -> None:
    def relative(paths: Iterable[str], folder: Path) -> list[str]:
        return [path[len(str(folder)) + 1 :].replace(os.sep, "/") for path in paths]

    added = [name.removesuffix(STAGED_SUFFIX) for name in relative(staged, root / STAGING)]
    # Made first, so that a full disk or a read-only folder stops the change before it is promised.
    for folder in {(root / name).parent for name in added}:
        folder.mkdir(parents=True, exist_ok=True)
    write_json(root / _JOURNAL, {"add": added, "drop": relative(dropped, root)})


def replay(root: Path) -> None:
    if not is_pending(root):
        return
    change = json.loads((root / _JOURNAL).read_bytes())
    names = [*change["add"], *change["drop"]]
    if any(".." in Path(name).parts or Path(name).is_absolute() for name in names):
        raise StoreError(f"{root / _JOURNAL} is damaged: it names a file outside the store.")
    for name in change["add"]:
        if not (root / name).exists():
            (root / STAGING / f"{name}{STAGED_SUFFIX}").replace(root / name)
    for name in change["drop"]:
        (root / name).unlink(missing_ok=True)
    for folder in {(root / name).parent for name in names}:
        with suppress(FileNotFoundError):
            sync(folder)
    for folder in {(root / name).parent for name in change["drop"]}:
        with suppress(OSError):
            os.removedirs(folder)  # Only those left empty.
    (root / _JOURNAL).unlink()


def clear_staging(root: Path) -> None:
    if not is_pending(root):
        shutil.rmtree(root / STAGING, ignore_errors=True)
