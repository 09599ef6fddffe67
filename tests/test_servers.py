"""Servers that misbehave."""

import itertools
import json
import math
import socket
import threading
import time

import pytest

import acledbias as ab
from tests.helpers import one


@pytest.fixture(params=["ollama", "openai"])
def served(request, mock, store, export):
    store.ingest(export[:20])
    url = mock.url + "/v1" * (request.param == "openai")
    return ["predict", "--model", f"{request.param}:mock", "--base-url", url]


def note_of(body):
    return body["messages"][-1]["content"]


def test_probabilities_come_from_the_first_tokens_and_a_rerun_asks_nothing(cli, mock, served, store):
    cli(*served)
    assert store.query("SELECT DISTINCT predicted, round(confidence, 6), confidence_kind FROM scored").rows() == [
        ("B", round(1 / (1 + math.exp(-1)), 6), "token")
    ]
    assert "0 computed, 20 already known" in cli(*served).out
    assert len(mock.requests) == 20


def test_a_model_that_will_not_begin_with_a_label_must_complete_a_sentence(cli, mock, served, store):
    constrained = '{"answer": "The report describes a riot"}'
    mock.script = lambda body: constrained if "enum" in str(body) else "Well"
    cli(*served)
    assert store.query("SELECT DISTINCT predicted, confidence FROM scored").rows() == [("R", None)]


def test_a_server_that_is_down(cli, served):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        assert address in cli(*served[:-1], f"http://{address}", status=3).err


def test_a_missing_model(cli, mock, served):
    mock.script = lambda _: (404, '{"error": "no such model"}')
    assert "other" in cli(*served[:2], served[2].replace("mock", "other"), *served[3:], status=3).err


def test_an_overloaded_server_is_waited_for(cli, mock, served):
    turns = itertools.cycle([(503, "{}"), (429, "{}"), None])
    mock.script = lambda _: next(turns)
    assert "20 computed, 0 already known, 0 without" in cli(*served, "--concurrency", 1).out


@pytest.mark.parametrize(
    "fault",
    [lambda: time.sleep(0.6), lambda: (500, "oops"), lambda: (200, "<html>"), lambda: (200, "[]"), lambda: (200, "{}")],
    ids=["slow", "500", "html", "list", "empty"],
)
def test_transport_failures_are_counted_and_tried_again_next_time(cli, mock, served, store, export, fault):
    mock.script = lambda body: fault() if export["notes"][0] in note_of(body) else None
    assert "1 requests failed" in cli(*served, "--timeout", 0.4).err
    assert one(store.analyze("classification"), "invalid_rate")["estimate"] == 1 / 20
    mock.script = lambda _: None
    assert "1 computed, 19 already known, 0 without" in cli(*served).out
    assert store.query("SELECT count(*), count(reason) FROM predictions").row(0) == (20, 0)


@pytest.mark.parametrize("answer", ["probabilities", "json"])
def test_rubbish_is_a_counted_failure_and_is_not_asked_again(cli, mock, served, store, answer):
    mock.script = lambda _: '{"label": "weather"'
    assert "20 without a valid answer" in cli(*served, "--answer", answer).out
    assert "0 computed" in cli(*served, "--answer", answer).out
    assert one(store.analyze("classification"), "accuracy")["estimate"] == 0


def test_concurrency_is_bounded(cli, mock, served):
    gate, crowd = threading.Semaphore(3), []

    def script(_):
        crowd.append(gate.acquire(blocking=False))
        time.sleep(0.02)
        gate.release()

    mock.script = script
    cli(*served, "--concurrency", 3)
    assert crowd == [True] * 20


def test_ollama_is_told_not_to_cut_and_new_weights_retire_old_answers(filled, mock):
    filled.sample("s", size=6)
    filled.predict("ollama:mock", sample="s", base_url=mock.url)
    body = mock.requests[0]
    assert (body["truncate"], body["shift"], body["think"], body["options"]["repeat_penalty"]) == (
        False,
        False,
        False,
        1,
    )
    mock.digest = "two"
    assert filled.predict("ollama:mock", sample="s", base_url=mock.url).computed == 6


def test_a_key_is_sent_but_never_stored_or_shown(cli, mock, filled, monkeypatch):
    key = "sk-a-secret-0123456789"
    monkeypatch.setenv("OPENAI_API_KEY", key)
    filled.sample("s", size=4)
    said = ""
    for code, status in ((500, 0), (401, 3)):
        mock.script = lambda _, code=code: (code, json.dumps({"error": {"message": f"bad key {key}"}}))
        said += cli("predict", "--sample", "s", "--model", "openai:mock", "--base-url", mock.url, status=status).err
    assert key in str(mock.headers[0])
    assert "bad key [key]" in said
    assert key not in said + str([filled.read(table).rows() for table in filled.tables])


def test_a_proxy_never_sees_notes_meant_for_this_machine(cli, mock, served, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{closed.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "")
        assert "0 without" in cli(*served).out


def test_a_function_must_answer_every_note(filled):
    with pytest.raises(ab.InputError, match="one answer a note"):
        filled.predict(lambda notes: notes[:1])
