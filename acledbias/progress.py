"""Messages and progress bars. Both are silent unless the `acledbias` logger is set to INFO."""

import logging
import re
import sys
import time
from typing import TYPE_CHECKING, NoReturn

if TYPE_CHECKING:
    from tqdm import tqdm

log = logging.getLogger("acledbias")
log.addHandler(logging.NullHandler())


def printable(text: str) -> str:
    """Without the control codes that a terminal would obey."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\ufffd", text)


def progress_bar(title: str, total: int | None, unit: str) -> "tqdm[NoReturn]":
    from tqdm import tqdm

    return tqdm(
        desc=title,
        total=total,
        unit=unit,
        smoothing=0.05,
        mininterval=0.2 if sys.stderr.isatty() else 20,
        delay=1,
        disable=not log.isEnabledFor(logging.INFO),
    )


class Estimate:
    """Says once, after a few seconds of work, how long the rest will take. Loading the model is not counted."""

    def __init__(self, title: str, work: float, later_work: float) -> None:
        self._title, self._left, self._later = title, work, later_work
        self._started: float | None = None
        self._done, self._said = 0.0, False

    def advance(self, work: float) -> None:
        self._left -= work
        if self._started is None:
            self._started = time.monotonic()
            return
        self._done += work
        if not self._said and self._left and (elapsed := time.monotonic() - self._started) > 2:
            self._said, pace = True, elapsed / self._done
            later = f", and about {_duration(pace * self._later)} for the edits" if self._later else ""
            log.info(f"{self._title}: expect about {_duration(pace * self._left)} more{later}.")


def _duration(seconds: float) -> str:
    """
    >>> _duration(42), _duration(600), _duration(9000)
    ('42 s', '10 min', '2.5 hours')
    """
    return (
        f"{seconds:.0f} s"
        if seconds < 90
        else f"{seconds / 60:.0f} min"
        if seconds < 5400
        else f"{seconds / 3600:.1f} hours"
    )
