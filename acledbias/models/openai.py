"""Models behind the OpenAI chat protocol: vLLM, llama.cpp, Ollama's /v1 and hosted services."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any
from weakref import finalize

import polars as pl

from acledbias.errors import InputError, needs_extra
from acledbias.models.prompts import Prompt
from acledbias.models.protocol import ModelOptions, digest
from acledbias.models.replies import TOP_TOKENS, Reply, read_tokens
from acledbias.models.server import RequestError, ServerBackend

if TYPE_CHECKING:
    from openai import OpenAI

_PADDING_WORDS = 200
_UNCUT_TOKENS = 250  # No server's context is smaller.


class OpenAIBackend(ServerBackend):
    def __init__(self, name: str, options: ModelOptions) -> None:
        self._base_url = options.get("base_url") or ""
        if not self._base_url.startswith(("http://", "https://")):
            raise InputError(
                f"openai:{name} needs --base-url, such as http://localhost:8000/v1. Notes go only where you say."
            )
        super().__init__(name, self._base_url, options)
        self._key = os.environ.get("OPENAI_API_KEY", "").strip()
        self._length_field = "max_tokens"
        self._known_to_fit = 0

    def fingerprint(self) -> str:
        """The protocol does not identify weights, so a name on one server stands for them."""
        return digest("openai", self.name, self.address)

    @cached_property
    def _client(self) -> "OpenAI":
        with needs_extra("servers"):
            import openai

        transport = openai.DefaultHttpxClient(follow_redirects=False, trust_env=not self.is_local)
        finalize(self, transport.close)
        return openai.OpenAI(
            base_url=self._base_url,
            api_key=self._key or "none",
            timeout=self.timeout,
            max_retries=0,
            http_client=transport,
        )

    def answer(self, prompt: Prompt, windows: Iterable[list[str]]) -> Iterator[pl.DataFrame]:
        _ = self._client  # Made once, before the threads start.
        return super().answer(prompt, windows)

    def request(self, prompt: Prompt, text: str, schema: dict[str, Any] | None) -> Reply:
        reply, tokens = self._complete(prompt, text, schema)
        size = len(str(prompt.messages(text)).encode())
        if size > self._known_to_fit and tokens > _UNCUT_TOKENS:
            self._check_uncut(prompt, text, tokens)
            self._known_to_fit = max(self._known_to_fit, size + _PADDING_WORDS)
        return reply

    def _check_uncut(self, prompt: Prompt, text: str, tokens: int) -> None:
        """Some servers cut a prompt to their context without a word. A longer one then counts no more tokens."""
        try:
            longer = self._complete(prompt, text + " and" * _PADDING_WORDS, None)[1]
        except RequestError as error:
            if error.is_about_length:  # This server refuses what does not fit.
                return
            raise
        if longer < tokens + _PADDING_WORDS:
            raise RequestError(f"the server cuts prompts to a context of about {longer} tokens", 400)

    def _complete(self, prompt: Prompt, text: str, schema: dict[str, Any] | None) -> tuple[Reply, int]:
        import openai

        length_field = self._length_field
        options: dict[str, Any] = {
            "messages": prompt.messages(text),
            "temperature": 0,
            length_field: prompt.longest_reply if schema else 1,
        }
        if prompt.form == "probabilities":
            options |= {"logprobs": True, "top_logprobs": TOP_TOKENS}
        if schema:
            options["response_format"] = {
                "type": "json_schema",
                "json_schema": {"name": "answer", "strict": True, "schema": schema},
            }
        try:
            reply = self._client.chat.completions.create(model=self.name, **options)
            choice = reply.choices[0]
            tokens = read_tokens(choice.logprobs and choice.logprobs.content)
            return Reply(self._hidden(choice.message.content or ""), tokens), int(
                reply.usage.prompt_tokens if reply.usage else 0
            )
        except openai.APIStatusError as error:
            # Ollama knows only the old name of this field, and OpenAI's newer models only the new.
            if length_field == "max_tokens" and error.param == length_field:
                self._length_field = "max_completion_tokens"
                return self._complete(prompt, text, schema)
            pause = 0.0
            with suppress(ValueError):
                pause = float(error.response.headers.get("retry-after", 0))
            raise RequestError(self._hidden(error.message), error.status_code, pause) from None
        except openai.APIConnectionError as error:
            raise RequestError(error.message.rstrip(".").lower()) from None
        except (openai.OpenAIError, AttributeError, LookupError, TypeError, ValueError):
            raise RequestError("the reply is not a chat completion") from None

    def _hidden(self, text: str) -> str:
        """Servers quote a key back when they refuse it. A placeholder such as `x` is no secret."""
        return text.replace(self._key, "[key]") if len(self._key) > 7 else text
