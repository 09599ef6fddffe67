"""python -m benchmarks [SUITE[.PART]]...   With no names, everything but `scale` runs."""

import compileall
import importlib
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import acledbias
from benchmarks.common import SHARED, hardware

SUITES = ("statistics", "storage", "inference", "stress", "training")

if __name__ == "__main__":
    compileall.compile_dir(Path(acledbias.__file__).parent, quiet=1)  # As installing does, and has for the peers.
    print(hardware())
    for name in sys.argv[1:] or SUITES:
        suite, _, chosen = name.partition(".")
        module = importlib.import_module(f"benchmarks.{suite}")
        for part in (part for part in module.PARTS if chosen in ("", part.__name__)):
            if part in getattr(module, "NEED_SHARED", ()) and not SHARED.is_dir():
                print(f"Skipped {suite}.{part.__name__}: it needs the real notes in {SHARED}.")
                continue
            with TemporaryDirectory() as scratch:
                part(Path(scratch))
