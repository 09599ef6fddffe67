"""Models on an Ollama server."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock
from typing import Any
from weakref import finalize

import httpx
import ollama

from acledbias.errors import ModelError, listing
from acledbias.models.prompts import Prompt, as_text
from acledbias.models.protocol import ModelOptions, digest
from acledbias.models.replies import TOP_TOKENS, Reply, read_tokens
from acledbias.models.server import RequestError, ServerBackend

_NOTE_TOKENS = 1500
_CONTEXT_STEP = 2048
_PLACE = "NOTE-GOES-HERE"


class OllamaBackend(ServerBackend):
    def __init__(self, name: str, options: ModelOptions) -> None:
        host = options.get("base_url") or os.environ.get("OLLAMA_HOST") or "127.0.0.1:11434"
        super().__init__(name, host, options)
        # Neither a proxy nor a redirect may take notes meant for this machine elsewhere.
        self._client = ollama.Client(host, timeout=self.timeout, follow_redirects=False, trust_env=not self.is_local)
        self._frames: dict[Prompt, list[str]] = {}
        self._rendering = Lock()
        finalize(self, self._client.close)

    def fingerprint(self) -> str:
        try:
            with _as_request_errors():
                digests = {str(model.model).lower(): model.digest for model in self._client.list().models}
        except RequestError as error:
            raise ModelError(
                f"No Ollama server answers at {self.address} ({error}). "
                "Start one with `ollama serve`, or pass --base-url."
            ) from None
        found = digests.get(self.name.lower()) or digests.get(f"{self.name.lower()}:latest")
        if not found:
            raise ModelError(
                f"Ollama has no model {self.name}. Run `ollama pull {self.name}`. It has: {listing(digests)}."
            )
        return digest("ollama", found)

    def request(self, prompt: Prompt, text: str, schema: dict[str, Any] | None) -> Reply:
        body = self._body(prompt, prompt.longest_reply if schema else 1)
        if prompt.form == "probabilities":
            body |= {"logprobs": True, "top_logprobs": TOP_TOKENS}
        with _as_request_errors():
            if schema is None and (frame := self._frame(prompt)):
                body |= {"prompt": as_text(text).join(frame), "raw": True}
                led = self._client._request(ollama.GenerateResponse, "POST", "/api/generate", json=body)
                return Reply(led.response or "", read_tokens(led.logprobs), was_led_in=True)
            body |= {"messages": prompt.messages(text)} | ({"format": schema} if schema else {})
            reply = self._client._request(ollama.ChatResponse, "POST", "/api/chat", json=body)
        return Reply(reply.message.content or "", read_tokens(reply.logprobs))

    def _body(self, prompt: Prompt, reply_tokens: int) -> dict[str, Any]:
        """The client's own methods cannot send truncate or shift, without which a long prompt is cut silently."""
        # The context depends on the prompt alone, since a change of it reloads the model.
        needed = len(str(prompt.messages(""))) // 3 + _NOTE_TOKENS + prompt.longest_reply
        context = -(-needed // _CONTEXT_STEP) * _CONTEXT_STEP
        options = {"temperature": 0, "seed": 0, "repeat_penalty": 1, "num_predict": reply_tokens, "num_ctx": context}
        return {
            "model": self.name,
            "options": options,
            **dict.fromkeys(("stream", "think", "truncate", "shift"), False),
        }

    def _frame(self, prompt: Prompt) -> list[str]:
        """The model's own chat text on either side of the note, with its reply begun; empty if Ollama withholds it.

        Not every template continues a trailing assistant message, so the reply is begun in raw text.
        """
        with self._rendering:
            if prompt not in self._frames:
                body = self._body(prompt, 1) | {
                    "messages": prompt.messages(_PLACE, lead_in=True),
                    "_debug_render_only": True,
                }
                shown = self._client._request_raw("POST", "/api/chat", json=body).json()
                text = shown.get("_debug_info", {}).get("rendered_template", "")
                parts = (text.removesuffix(prompt.lead_in) + prompt.lead_in).split(_PLACE)
                self._frames[prompt] = parts if len(parts) == 2 else []
            return self._frames[prompt]


@contextmanager
def _as_request_errors() -> Iterator[None]:
    try:
        yield
    except ollama.ResponseError as error:
        raise RequestError(str(error.error), error.status_code) from None
    except ConnectionError:
        raise RequestError("the connection was refused") from None
    except httpx.HTTPError as error:
        raise RequestError(str(error) or type(error).__name__) from None
    except (ValueError, TypeError, AttributeError):
        raise RequestError("the reply is not Ollama's") from None
