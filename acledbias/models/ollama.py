"""Models on an Ollama server."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from weakref import finalize

import httpx
import ollama

from acledbias.errors import ModelError, listing
from acledbias.models.prompts import Prompt
from acledbias.models.protocol import ModelOptions, digest
from acledbias.models.server import TOP_TOKENS, Reply, RequestError, ServerBackend

_NOTE_TOKENS = 1500
_CONTEXT_STEP = 2048


class OllamaBackend(ServerBackend):
    def __init__(self, name: str, options: ModelOptions) -> None:
        host = options.get("base_url") or os.environ.get("OLLAMA_HOST") or "127.0.0.1:11434"
        super().__init__(name, host, options)
        # Neither a proxy nor a redirect may take notes meant for this machine elsewhere.
        self._client = ollama.Client(
            host, timeout=self.timeout, follow_redirects=False, trust_env=not self.is_local
        )
        finalize(self, self._client.close)

    def fingerprint(self) -> str:
        try:
            with _as_request_errors():
                digests = {str(model.model).lower(): model.digest for model in self._client.list().models}
        except RequestError as error:
            raise ModelError(
                f"No Ollama server answers at {self.address} ({error}). Start one with `ollama serve`, or pass --base-url."
            ) from None
        found = digests.get(self.name.lower()) or digests.get(f"{self.name.lower()}:latest")
        if not found:
            raise ModelError(
                f"Ollama has no model {self.name}. Run `ollama pull {self.name}`. It has: {listing(digests)}."
            )
        return digest("ollama", found)

    def request(self, prompt: Prompt, text: str) -> Reply:
        # The context depends on the prompt alone, since a change of it reloads the model.
        needed = len(str(prompt.messages(""))) // 3 + _NOTE_TOKENS + prompt.longest_reply
        options = {
            "temperature": 0,
            "seed": 0,
            "repeat_penalty": 1,
            "num_predict": prompt.longest_reply,
            "num_ctx": -(-needed // _CONTEXT_STEP) * _CONTEXT_STEP,
        }
        body = {"model": self.name, "messages": prompt.messages(text), "options": options}
        body |= (
            {"logprobs": True, "top_logprobs": TOP_TOKENS}
            if prompt.form == "probabilities"
            else {"format": prompt.json_schema}
        )
        # `Client.chat` cannot send truncate or shift, and without them a long prompt is cut silently.
        body |= dict.fromkeys(("stream", "think", "truncate", "shift"), False)
        with _as_request_errors():
            reply = self._client._request(ollama.ChatResponse, "POST", "/api/chat", json=body)
        top = (reply.logprobs[0].top_logprobs or []) if reply.logprobs else []
        return Reply(reply.message.content or "", [(token.token, token.logprob) for token in top])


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
    except (ValueError, TypeError):
        raise RequestError("the reply is not Ollama's") from None
