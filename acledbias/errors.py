"""The errors that acledbias raises on purpose. Each message gives the cause and the mend."""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager


class AcledBiasError(Exception):
    """Base of every deliberate error."""

    exit_status = 3


class InputError(AcledBiasError, ValueError):
    """A file, frame or option that cannot be used as given."""

    exit_status = 2


class StoreError(AcledBiasError):
    """The store cannot be read or written."""


class ModelError(AcledBiasError):
    """A model cannot be loaded or reached."""


def listing(names: Iterable[object], most: int = 12) -> str:
    """Names for a message.

    >>> listing("abcd", most=2)
    'a, b and 2 more'
    """
    words = [str(name) for name in names]
    rest = f" and {len(words) - most:,} more" if len(words) > most else ""
    return ", ".join(words[:most]) + rest or "none"


def check_choice(what: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise InputError(f"There is no {what} {value!r}. Choices: {listing(choices, 30)}.")


def first_line(error: BaseException) -> str:
    return re.split(r"\n", str(error).strip(), maxsplit=1)[0] or type(error).__name__


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a missing optional package into the command that installs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f"This needs the package {error.name}, which comes with the [{extra}] extra. "
            f'In a clone of acledbias, run: pip install ".[{extra}]"'
        ) from error
