"""A Hugging Face model's files, and what can be told from them without importing torch."""

import hashlib
import json
import logging
import os
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from uuid import uuid4

import polars as pl

from acledbias.errors import InputError, first_line
from acledbias.models.protocol import SEEN_SCHEMA, digest
from acledbias.progress import log

SEEN_EVENTS = "seen_events.parquet"
_WEIGHTS = ("*.safetensors", "pytorch_model*.bin", "adapter_model.bin")
_OTHERS = ("*.json", "*.txt", "*.jinja", "*.model", SEEN_EVENTS)
_DOWNLOADED = "downloaded"


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    config: dict[str, Any]
    base: "Checkpoint | None" = None
    """What an adapter adapts."""

    @classmethod
    def find(cls, name: str) -> "Checkpoint":
        folder = _folder(name)
        for file in ("adapter_config.json", "config.json"):
            if (folder / file).is_file():
                try:
                    config = json.loads((folder / file).read_bytes())
                    adapts = file == "adapter_config.json" and config["base_model_name_or_path"]
                except (ValueError, KeyError) as error:
                    raise InputError(f"{folder / file} is damaged: {error}.") from error
                return cls(folder, config, cls.find(adapts) if adapts else None)
        raise InputError(f"{name} is no Hugging Face model: it has no config.json or adapter_config.json.")

    @property
    def is_classifier(self) -> bool:
        if self.base:
            return self.config.get("task_type") == "SEQ_CLS"
        return any(name.endswith("ForSequenceClassification") for name in self.config.get("architectures") or ())

    def portable_name(self, name: str) -> str:
        """A hub name as it is, and a folder in full, so that it is found from anywhere."""
        return str(self.folder) if Path(name).expanduser().is_dir() else name

    def seen_events(self) -> pl.DataFrame:
        """What `train` recorded of the events that the model saw."""
        seen = self.folder / SEEN_EVENTS
        return pl.read_parquet(seen, glob=False, hive_partitioning=False) if seen.exists() else SEEN_SCHEMA.to_frame()

    def fingerprint(self) -> str:
        files = sorted({path for pattern in (*_WEIGHTS, *_OTHERS) for path in self.folder.glob(pattern)})
        return digest([(path.name, _file_digest(path)) for path in files], self.base and self.base.fingerprint())


def _folder(name: str) -> Path:
    from huggingface_hub import errors, snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    if Path(name).expanduser().is_dir():
        return Path(name).expanduser().absolute()
    repository, _, revision = name.partition("@")
    # Once downloaded, a model stays as it is and needs no network. The mark shows that no file is missing.
    mark = _cache_file(_DOWNLOADED, name, os.environ.get("HF_HUB_CACHE"))
    with suppress(OSError):
        folder, names = json.loads(mark.read_bytes())
        if all(Path(folder, file).exists() for file in names):
            return Path(folder)
    try:
        log.info(f"Fetching {name}.")
        with nullcontext() if log.isEnabledFor(logging.INFO) else disable_progress_bars():
            for weights in _WEIGHTS:
                patterns = {"allow_patterns": [weights, *_OTHERS], "ignore_patterns": ["*/*", "consolidated*"]}
                folder = Path(snapshot_download(repository, revision=revision or None, **patterns))  # type: ignore[call-overload]
                if any(folder.glob(weights)):
                    break
    except (errors.HFValidationError, errors.HfHubHTTPError, OSError) as error:
        raise InputError(
            f"{name} is no folder here, and the Hugging Face hub did not give it: {first_line(error)} "
            "Check the name and the network. A gated model needs `hf auth login`."
        ) from error
    _remember(mark, json.dumps([str(folder), [path.name for path in folder.iterdir()]]))
    return Path(folder)


def _file_digest(path: Path) -> str:
    """By content, remembered while the file is untouched, since weights take seconds to read."""
    status = path.stat()
    known = _cache_file("digests", path.resolve(), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    with suppress(OSError):
        return known.read_text()
    with path.open("rb") as file:
        content = hashlib.file_digest(file, "sha256").hexdigest()
    _remember(known, content)
    return content


def _cache_file(kind: str, *about: object) -> Path:
    from huggingface_hub.constants import HF_ASSETS_CACHE

    return Path(HF_ASSETS_CACHE, "acledbias", kind, digest(*about))


def _remember(path: Path, content: str) -> None:
    with suppress(OSError):  # Without a writable cache, the work is simply done again.
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary = path.with_name(uuid4().hex)
        temporary.write_text(content)
        temporary.replace(path)
