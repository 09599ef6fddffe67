"""What the backends that talk to a server share: a bounded queue, and retries."""

import random
import time
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from itertools import chain, islice
from threading import Event
from typing import Any
from urllib.parse import urlsplit

import polars as pl

from acledbias.errors import InputError, ModelError
from acledbias.models.prompts import Prompt
from acledbias.models.protocol import (
    Backend,
    ModelOptions,
    answers_from_rows,
    failure,
    from_json,
    from_probabilities,
    from_written,
)
from acledbias.models.replies import Reply, label_chances, label_of, sentence_schema, sentences

_FAILURES_IN_A_ROW = 8
_SECONDS_A_BATCH = 1.0
_LONGEST_PAUSE = 60.0


class RequestError(Exception):
    """A request failed. With no status, no usable HTTP answer came."""

    def __init__(self, message: str, status: int | None = None, pause: float = 0.0) -> None:
        super().__init__(" ".join(message.split())[:200])
        self.status, self.pause = status, pause

    @property
    def is_about_length(self) -> bool:
        signs = ("context", "too long", "too large", "maximum length")
        return self.status in (400, 413, 422) and any(sign in str(self).lower() for sign in signs)


class ServerBackend(Backend):
    attempts = 4
    first_pause = 0.5

    def __init__(self, name: str, address: str, options: ModelOptions) -> None:
        self.name = name
        parts = urlsplit(address if "//" in address else f"//{address}")
        # Credentials in an address are never shown or stored.
        self.address = parts._replace(netloc=parts.netloc.rpartition("@")[2], query="").geturl().strip("/")
        self.is_local = parts.hostname in ("localhost", "127.0.0.1", "::1", "0.0.0.0")
        self.concurrency, self.timeout = options.get("concurrency") or 4, options.get("timeout") or 300.0
        if self.concurrency < 1 or self.timeout <= 0:
            raise InputError("--concurrency and --timeout must be above 0.")

    @abstractmethod
    def request(self, prompt: Prompt, text: str, schema: dict[str, Any] | None) -> Reply:
        """Ask once: for JSON of a schema, or with none for one token. Raises RequestError."""

    def answer(self, prompt: Prompt, windows: Iterable[list[str]]) -> Iterator[pl.DataFrame]:
        waiting, stop = enumerate(chain.from_iterable(windows)), Event()
        running: dict[Future[dict[str, Any]], int] = {}
        rows: list[dict[str, Any]] = []
        pool, failures, due = ThreadPoolExecutor(self.concurrency), 0, time.monotonic() + _SECONDS_A_BATCH
        try:
            while True:
                # Twice the workers, so that the server stays busy while a batch is stored.
                for index, text in islice(waiting, 2 * self.concurrency - len(running)):
                    running[pool.submit(self._ask, prompt, text, stop)] = index
                if not running:
                    return
                done = wait(running, _SECONDS_A_BATCH, FIRST_COMPLETED).done
                errors = [error for future in done if (error := future.exception())]
                for future in (future for future in done if not future.exception()):
                    rows.append(future.result() | {"index": running.pop(future)})
                    failures = failures + 1 if rows[-1].get("retry") else 0
                    if failures == _FAILURES_IN_A_ROW:
                        errors.append(self._gave_up(rows[-1]["reason"]))
                if rows and (errors or not running or time.monotonic() > due):
                    yield answers_from_rows(prompt.taxonomy, rows)
                    rows, due = [], time.monotonic() + _SECONDS_A_BATCH
                if errors:
                    raise errors[0]
        finally:
            stop.set()
            pool.shutdown(wait=False, cancel_futures=True)

    def _ask(self, prompt: Prompt, text: str, stop: Event) -> dict[str, Any]:
        attempt = 0
        while True:
            try:
                return self._label(prompt, text)
            except RequestError as error:
                if error.is_about_length:
                    return failure(f"the note does not fit the model's context: {error}")
                if error.status and error.status < 500 and error.status not in (400, 408, 409, 429):
                    raise self.refusal(error) from None
                attempt += 1
                pause = max(error.pause, self.first_pause * 2 ** (attempt - 1) * random.uniform(0.75, 1.25))
                if attempt == self.attempts or error.status == 400 or stop.wait(min(pause, _LONGEST_PAUSE)):
                    return failure(f"the request failed: {error}", retry=True)

    def _label(self, prompt: Prompt, text: str) -> dict[str, Any]:
        if prompt.form != "probabilities":
            return from_json(prompt.taxonomy, self.request(prompt, text, prompt.json_schema).text)
        reply = self.request(prompt, text, None)
        chances, said = label_chances(prompt, reply), None if reply.tokens else label_of(prompt, reply.text)
        if said is None and sum(chances) <= (0 if reply.was_led_in else 0.5):
            reply = self.request(prompt, text, sentence_schema(prompt))
            chances = label_chances(prompt, reply, prompt.lead_in)
            said = next((at for at, sentence in enumerate(sentences(prompt)) if f'{sentence}"' in reply.text), None)
        if any(chances):
            return from_probabilities(prompt.taxonomy, chances)
        return from_written(prompt.taxonomy, None if said is None else prompt.taxonomy.codes[said], None, reply.text)

    def refusal(self, error: RequestError) -> ModelError:
        mend = "Check the key." if error.status in (401, 403) else "Check the model's name and --base-url."
        return ModelError(f"The server at {self.address} refused {self.name} (HTTP {error.status}: {error}). {mend}")

    def _gave_up(self, reason: str) -> ModelError:
        return ModelError(
            f"The server at {self.address} failed {_FAILURES_IN_A_ROW} requests in a row; at last {reason}. "
            "Check that it is running, or lower --concurrency or raise --timeout. The same command resumes the run."
        )
