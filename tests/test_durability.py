"""The store under kills, rivals and broken disks, with real processes."""

import errno
import json
import multiprocessing
import os
import random
import shutil
import signal
import time
from pathlib import Path

import polars as pl
import pytest

import acledbias as ab
from acledbias.store import journal, transaction
from tests.helpers import ROOT, keywords, snapshot, spawn

# Children fork from a process that has imported everything, so that a kill lands in the work and not in start-up.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    ["tests.test_durability", "acledbias.pipeline.api", "polars_hash", "charset_normalizer"]
)
OPTIONS = {"import_predictions": {"replace": True}}


def contents(store):
    return [
        store.read(table).drop("run_id", strict=False).sort(pl.all()) for table in ("events", "predictions", "samples")
    ]


def same(first, second):
    return all(a.equals(b) for a, b in zip(first, second, strict=True))


def work(path, job, files, started, die_at=None):
    if die_at is not None:
        steps = iter(range(die_at, -1, -1))

        def dying(step):
            return lambda *a, **k: os.kill(os.getpid(), signal.SIGKILL) if not next(steps) else step(*a, **k)

        Path.replace, Path.unlink = dying(Path.replace), dying(Path.unlink)
    started.set()
    getattr(ab.Store(path), job)(*files, **OPTIONS.get(job, {}))


@pytest.mark.parametrize("job", ["ingest", "import_predictions", "compact"])
def test_kill_9_leaves_the_old_store_or_the_new_and_a_rerun_completes_it(job, tmp_path):
    events, base = ab.synthetic_events(3000, countries=8), ab.Store(tmp_path / "base")
    answers = events.select("event_id_cnty", "country", "notes", predicted="event_type", model=pl.col("year").cast(str))
    for start in (0, 1000):
        base.ingest(events.slice(start, 1000))
        base.import_predictions(answers.slice(start, 1000))
    events[500:].with_columns(pl.col("timestamp") + 1, fatalities=99).write_csv(tmp_path / "ingest")
    answers[500:].with_columns(predicted=pl.lit("R")).write_csv(tmp_path / "import_predictions")
    files, chance = [tmp_path / job] * (job != "compact"), random.Random(0)

    def attempt(number, die_at=None):
        store, started = ab.Store(shutil.copytree(base.path, tmp_path / f"copy{number}")), PROCESSES.Event()
        child = PROCESSES.Process(target=work, args=(store.path, job, files, started, die_at))
        child.start()
        started.wait()
        return store, child, time.monotonic()

    finished, child, began = attempt("whole")
    child.join()
    took, before, after, killed, mid_commit = (time.monotonic() - began, contents(base), contents(finished), 0, 0)
    for number in range(200):
        if number >= 50 and killed >= 25 and mid_commit >= 5:  # How many kills come in time depends on the machine.
            break
        # A commit is too brief for a timer to hit, so every other kill comes at one of its renames or deletions.
        store, child, _ = attempt(number, chance.randrange(24) if number % 2 else None)
        child.join(None if number % 2 else chance.uniform(0, took))
        child.kill()
        child.join()
        killed += child.exitcode == -signal.SIGKILL
        mid_commit += journal.is_pending(store.path)
        assert same(contents(store), before) or same(contents(store), after)
        getattr(store, job)(*files, **OPTIONS.get(job, {}))
        assert same(contents(store), after)
        assert not list(store.path.rglob(".staging/*"))
    assert killed >= 25
    assert mid_commit >= 5


def write_many(path, writer):
    store, events = ab.Store(path), ab.synthetic_events(1200, countries=2)
    for part in events.iter_slices(100):
        store.ingest(part.with_columns(pl.col("timestamp") + writer))
        store.import_predictions(part.select("event_id_cnty", predicted="event_type"), model=f"m{writer}")
        store.compact()


def test_four_writers_and_a_reader_at_once(store):
    writers = [PROCESSES.Process(target=write_many, args=(store.path, writer)) for writer in range(4)]
    for writer in writers:
        writer.start()
    sizes, sql = (
        [],
        "SELECT (SELECT count(*) FROM events), (SELECT count(DISTINCT event_id) FROM events), count(*), "
        "count(DISTINCT (model, event_id)) FROM scored",
    )
    while any(writer.is_alive() for writer in writers):
        events, distinct, answers, pairs = store.query(sql).row(0)
        assert (events, answers, events % 100, answers % 100) == (distinct, pairs, 0, 0)
        sizes.append(answers)
    assert [writer.exitcode for writer in writers] == [0] * 4
    assert sizes == sorted(sizes)
    assert len(set(sizes)) > 3
    assert store.query(sql).row(0) == (1200, 1200, 4800, 4800)


def test_small_files_are_joined_as_they_pile_up(store, export):
    for part in export.iter_slices(10):
        store.ingest(part)
    assert len(store.files("events")) < 25
    assert store.read("events")["event_id"].n_unique() == 600


def test_a_disk_that_refuses_more_bytes(filled):
    import resource

    ab.synthetic_events(20_000).write_csv("more.csv")
    before = snapshot(filled)
    outcome = spawn(
        filled, "ingest", "more.csv", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000,) * 2)
    )
    assert (outcome.returncode, "no space left" in outcome.stderr, "Traceback" in outcome.stderr) == (3, True, False)
    assert snapshot(filled) == before


@pytest.mark.parametrize("module", [transaction, journal])
def test_a_disk_that_fills_before_the_journal_is_written(cli, filled, monkeypatch, module):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    ab.synthetic_events(700).write_csv("more.csv")
    before = snapshot(filled)
    monkeypatch.setattr(module, "write_file" if module is transaction else "write_json", full)
    assert "no space left" in cli("ingest", "more.csv", status=3).err
    assert snapshot(filled) == before


def test_a_read_only_store_can_be_read_but_not_written(cli, filled, monkeypatch):
    filled.predict(keywords)
    monkeypatch.setattr(os, "access", lambda *_, **__: False)  # Permission bits do not stop root, who runs CI.
    assert "read-only" in cli("compact", status=3).err
    assert "not kept" in cli("analyze", "fairness").err
    assert cli("query", "fairness", "--format", "csv").table.height == 10


@pytest.mark.parametrize(
    "arguments", [["status"], ["analyze"], ["query", "fairness"], ["sample", "s"], ["ingest", "again.csv"]]
)
@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:-50],
        lambda data: b"",
        lambda data: data[:4] + b"\xff" * (len(data) // 2) + data[4 + len(data) // 2 :],
    ],
)
def test_a_damaged_file_is_named(cli, filled, export, arguments, damage):
    filled.predict(keywords)
    export.write_csv("again.csv")
    path = Path(filled.files("events")[0])
    path.write_bytes(damage(path.read_bytes()))
    assert f"{path} is damaged" in cli(*arguments, status=3).err


def test_a_newer_format_is_refused(cli, filled):
    filled.manifest.write_text(json.dumps({"format_version": 99}))
    assert "Upgrade acledbias" in cli("status", status=3).err


def test_someone_elses_folder_is_left_alone(store, export):
    (store.path / "results").mkdir(parents=True)
    with pytest.raises(ab.StoreError, match=r"no store\.json"):
        store.ingest(export)


def test_a_store_of_format_1_opens_whole(tmp_path):
    """The archive is frozen: it was written by the first release, and is never made again."""
    shutil.unpack_archive(ROOT / "tests/data/store_format_1.zip", tmp_path / "old")
    store = ab.Store(tmp_path / "old")
    assert {
        table: store.read(table).height for table in json.loads((store.path / "rows.json").read_text())
    } == json.loads((store.path / "rows.json").read_text())
    assert store.query("SELECT count(*) FROM scored WHERE model = 'org/keywords:1' AND predicted = gold").item() == 57
    assert store.ingest(store.read("events")).unchanged == 80
