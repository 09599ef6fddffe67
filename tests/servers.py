"""A real Ollama server, and a mock that speaks both protocols. Both listen on loopback only."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from acledbias.models.checkpoint import Checkpoint
from benchmarks.ollama_server import find_ollama, ollama_server
from tests.helpers import SMOL


@pytest.fixture(scope="session")
def ollama():
    """Serves SmolLM2-135M as `smol`."""
    if not find_ollama():
        pytest.skip("ollama is not installed")
    # A small default context, since a test fills it to the brim.
    with ollama_server(OLLAMA_CONTEXT_LENGTH="1024") as server:
        server.create("smol", Checkpoint.find(SMOL).folder)
        yield server


class Mock(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.requests, self.headers = f"http://127.0.0.1:{self.server_port}", [], []
        self.models = ["mock:latest"]
        self.digest, self.script = "one", lambda body: None
        """Given a request: None for a good answer, text for that answer, or (status, raw body)."""

    def handle_error(self, *_):
        """A client that has timed out breaks the pipe."""


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self._send(
            200,
            json.dumps(
                {"models": [{"model": name, "digest": name + self.server.digest} for name in self.server.models]}
            ),
        )

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if body.get("_debug_render_only"):  # As a server would that does not know it.
            return self._send(200, "{}")
        self.server.requests.append(body)
        self.server.headers.append(dict(self.headers))
        reply = self.server.script(body)
        if isinstance(reply, tuple):
            return self._send(*reply)
        text = reply or (
            "battle"
            if body.get("logprobs")
            else '{"who": "a", "what": "b", "why": "c", "label": "battle", "confidence": 0.8}'
        )
        top = [(text, -0.5)] + [(" Riot", -1.5), ("The", -2.0)] * (not reply)
        tokens = [
            {
                "token": text,
                "logprob": -0.5,
                "top_logprobs": [{"token": token, "logprob": value} for token, value in top],
            }
        ]
        message = {"role": "assistant", "content": text}
        choices = [{"index": 0, "message": message, "logprobs": {"content": tokens}}]
        return self._send(200, json.dumps({"message": message, "logprobs": tokens, "choices": choices}))

    def _send(self, status, text):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())


@pytest.fixture
def mock(monkeypatch):
    monkeypatch.setattr("acledbias.models.server.ServerBackend.first_pause", 0.01)
    with Mock() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
