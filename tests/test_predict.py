import itertools
import multiprocessing
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import acledbias as ab
from acledbias.analysis import ANALYSES
from acledbias.cli import main
from acledbias.models.hf import HuggingFaceBackend
from tests.helpers import keywords, noisy, spawn
from tests.tiny_models import build


def rows(store):
    return store.read("predictions").drop("run_id").sort("event_id")


@pytest.fixture(scope="module")
def undisturbed(tiny, tmp_path_factory):
    store = ab.Store(tmp_path_factory.mktemp("undisturbed"))
    store.ingest(ab.synthetic_events(700))
    store.predict(f"hf:{tiny('llama')}")
    return rows(store)


def interrupt_after_two_batches(path, model, interruption):
    """A signal from outside would race the model, which can finish first."""
    answer = HuggingFaceBackend.answer

    def interrupted(*arguments):
        yield from itertools.islice(answer(*arguments), 2)
        signal.raise_signal(interruption)

    HuggingFaceBackend.answer = interrupted
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.argv[1:] = ["--store", str(path), "predict", "--model", model]
    main()


def test_interrupted_runs_keep_their_batches_and_end_with_the_same_rows(store, tiny, undisturbed, capfd):
    store.ingest(ab.synthetic_events(700))
    model, done = f"hf:{tiny('llama')}", 0
    for interruption, status in ((signal.SIGINT, 130), (signal.SIGKILL, -9)):
        run = multiprocessing.get_context("spawn").Process(
            target=interrupt_after_two_batches, args=(store.path, model, interruption)
        )
        run.start()
        run.join()
        assert run.exitcode == status
        assert done < (done := rows(store).height) < 700
    assert "Traceback" not in capfd.readouterr().err
    assert store.predict(model).computed == 700 - done
    assert rows(store).equals(undisturbed)


def test_two_ray_workers_give_the_rows_of_a_local_run(store, tiny, undisturbed):
    pytest.importorskip("ray")
    store.ingest(ab.synthetic_events(700))
    outcome = spawn(store, "predict", "--model", f"hf:{tiny('llama')}", "--engine", "ray", "--workers", 2, timeout=300)
    assert outcome.returncode == 0, outcome.stderr
    numbers = ["confidence", *ab.ACLED.probability_columns]
    assert rows(store).drop(numbers).equals(undisturbed.drop(numbers))
    assert rows(store)[numbers].to_numpy() == pytest.approx(undisturbed[numbers].to_numpy(), abs=0.005)


def test_a_finished_run_loads_no_model(filled, tiny):
    spec = f"hf:{tiny('llama')}"
    filled.sample("s", size=10)
    filled.predict(spec, sample="s")
    code = (
        f"import sys, acledbias as ab; print(ab.Store({str(filled.path)!r}).predict({spec!r}, "
        "sample='s').computed, 'torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["0", "False"]


def test_a_text_is_computed_once_whatever_its_id_or_the_models_name(store, export, mock):
    store.ingest([export[:10], export[:10].with_columns(pl.col("event_id_cnty") + "b")])
    assert store.predict(keywords, version="1").computed == 10
    assert store.predict(keywords).computed == 10
    assert [store.predict("ollama:mock", base_url=mock.url, name=name).computed for name in "ab"] == [10, 0]
    assert store.query("FROM scored").height == 60


def test_closures_of_one_function_do_not_share_answers(filled):
    for label in "VB":
        filled.predict(lambda notes, label=label: [label] * len(notes), name=label, version="1")
    assert filled.query("FROM scored WHERE model != predicted").is_empty()


def test_a_run_on_all_of_one_country_does_not_pass_off_anothers_sample_as_all(store):
    store.ingest(ab.synthetic_events(300, countries=2))
    first, second = store.partitions("events", "country")
    store.sample("s", size=20)
    store.predict(keywords, version="1", sample="s")
    store.predict(keywords, version="1", country=first)
    for name in ("classification", "calibration"):
        assert set(store.analyze(name).select("sample", "country").rows()) == {
            ("s", first),
            ("s", second),
            ("all", first),
        }


def test_new_weights_retire_answers_and_the_old_weights_bring_them_back(store, export, tiny):
    store.ingest(export[:10])
    shutil.copytree(tiny("llama"), "model")
    store.predict("hf:model")
    first = rows(store)
    build("llama", "model", seed=1)
    assert store.predict("hf:model").computed == store.read("retired").height == store.query("FROM scored").height == 10
    shutil.copytree(tiny("llama"), "model", dirs_exist_ok=True)
    assert store.predict("hf:model").computed == 0
    assert rows(store).equals(first)


def test_each_configuration_has_a_strategy_of_its_own(filled, mock):
    filled.sample("s", size=4)
    Path("mine.txt").write_text("Types:\n{labels}\n{answer} {braces}\n{note}")
    for options in (
        {},
        {"answer": "json"},
        {"strategy": "explainable"},
        {"strip_tags": True},
        {"strategy": "2-shot"},
        {"strategy": "mine.txt"},
    ):
        filled.predict("ollama:mock", sample="s", base_url=mock.url, **options)
    assert set(filled.query("FROM scored")["strategy"]) == {
        "zero-shot",
        "zero-shot+json",
        "explainable",
        "zero-shot+untagged",
        "2-shot",
        "template:mine",
    }
    assert "battle: two armed" in mock.requests[-1]["messages"][0]["content"]
    Path("mine.txt").write_text("Changed. {note}")
    assert filled.predict("ollama:mock", sample="s", base_url=mock.url, strategy="mine.txt").computed == 4


def test_stripped_tags_never_reach_the_model(filled):
    seen = []
    filled.predict(lambda notes: seen.extend(notes) or keywords(notes), strip_tags=True)
    assert len(seen) == filled.query("FROM scored").height == 600
    assert not pl.Series(seen).str.contains(r"\[size|^Looting:").any()


def test_examples_are_balanced_frozen_and_never_evaluated(store, export, mock):
    store.ingest([export[:150], export[:150].with_columns(pl.col("event_id_cnty") + "copy")])
    store.predict("ollama:mock", strategy="2-shot", base_url=mock.url)
    pool = store.read("samples", sample="examples").join(store.read("events"), on="event_key")
    assert pool.filter(example_label="B")["actor_group"].value_counts()["count"].sort().to_list() == [2, 3]
    assert len(mock.requests[0]["messages"]) == 2 * 12 + 1
    scored = store.query("FROM scored")
    assert scored.height == 300 - 2 * pool.height
    assert not set(scored["notes"]) & set(pool["notes"])
    store.ingest(export[150:160])
    assert store.predict("ollama:mock", strategy="2-shot", base_url=mock.url).computed == 10
    assert mock.requests[-1]["messages"][:-1] == mock.requests[0]["messages"][:-1]


def test_a_model_is_analysed_on_the_samples_that_it_was_run_on(filled):
    for name, seed in (("a", 0), ("b", 1)):
        filled.sample(name, size=100, seed=seed)
    filled.predict(keywords, sample="a")
    assert filled.analyze("classification").filter(metric="accuracy").select("sample", "n").rows() == [("a", 100)]


def test_a_large_store_read_in_parts_gives_the_same_results(store, monkeypatch):
    store.ingest(ab.synthetic_events(400, countries=3))
    store.sample("s", size=60)
    store.predict(keywords)
    store.predict(noisy, sample="s")
    store.predict(noisy, sample="s", name="other")

    store.predict(noisy, name="everywhere")
    store.perturb(noisy, sample="s")

    def results():
        tiers = store.analyze("classification", by="tier")
        return pl.concat([store.analyze(), tiers]).drop("run_id").sort(pl.all())

    whole = results()
    monkeypatch.setattr("acledbias.pipeline.inputs._ROWS_IN_MEMORY", 150)
    assert results().equals(whole)


@pytest.mark.parametrize("name", [name for name, analysis in ANALYSES.items() if analysis.source == "scored"])
def test_the_store_and_a_frame_of_its_rows_give_the_same_results(store, name):
    store.ingest(ab.synthetic_events(300, countries=2))
    store.predict(keywords)
    store.predict(noisy)
    from_frame = ANALYSES[name](store.query("SELECT *, 'all' AS sample FROM scored"))
    assert_frame_equal(store.analyze(name).drop("run_id"), from_frame.drop("run_id"), check_row_order=False)


def test_results_split_by_a_column_that_is_empty(filled):
    filled.predict(noisy)
    assert filled.analyze("calibration", by="p_V")["by_value"].unique().to_list() == [None]
