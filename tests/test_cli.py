import json
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import acledbias as ab
from acledbias.analysis import ANALYSES
from acledbias.pipeline.query import library
from tests.helpers import ROOT, keywords, noisy, snapshot

HEAVY = ["torch", "transformers", "peft", "captum", "ray", "ollama", "openai", "huggingface_hub", "pandas"]


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)


def test_help_imports_nothing_heavy():
    assert (
        python(
            "import sys; from acledbias.cli import run; run(['--help']); "
            "sys.exit('polars' in sys.modules or 'numpy' in sys.modules)"
        ).returncode
        == 0
    )


def test_the_core_works_without_the_extras_and_the_rest_names_the_install_command(export, tiny):
    export.write_csv("a.csv")
    export[:300].select("event_id_cnty", predicted="event_type").write_csv("p.csv")
    core = [
        ["ingest", "a.csv"],
        ["import", "predictions", "p.csv", "--model", "m"],
        ["analyze"],
        ["query", "fairness"],
        ["report"],
        ["gate"],
    ]
    others = [
        ["predict", "--model", f"hf:{tiny('llama')}"],
        ["predict", "--model", "ollama:x"],
        ["train", "encoder", "--base", "x", "-o", "y"],
    ]
    outcome = python(
        f"import sys; sys.modules.update(dict.fromkeys({HEAVY})); from acledbias.cli import run; "
        f"print([run(one) for one in {core + others}])"
    )
    assert outcome.stdout.splitlines()[-1] == str([0, 0, 0, 0, 0, 1, 2, 2, 2]), outcome.stderr
    assert outcome.stderr.count('pip install ".[') == 3


def test_an_audit_runs_every_stage_and_a_second_computes_nothing(cli, store, export, tiny):
    export.write_csv("export.csv")
    arguments = [
        "audit",
        "export.csv",
        "--size",
        40,
        "--events",
        8,
        "--traces",
        2,
        "--model",
        f"hf:{tiny('llama')}",
        "--model",
        f"hf:{tiny('bert')}",
    ]
    first = cli(*arguments).out
    assert first.count("How accurate?") == 2
    assert first.splitlines()[-1] == f"Report: {store.path / 'report.html'}"
    assert {"fairness", "sensitivity", "rationales", "attributions", "comparison"} <= set(
        store.read("results")["analysis"]
    )
    before = store.files("predictions")
    assert cli(*arguments).out == first
    assert store.files("predictions") == before


def test_an_audit_samples_only_the_exports_own_countries_and_dates(store):
    events = ab.synthetic_events(2000, countries=2)
    store.ingest(events)
    audited = store.audit(events.filter(year=2021, country=events["country"][0]), keywords, size=40, events=0)
    assert store.query("SELECT DISTINCT year, country FROM scored").rows() == [(2021, events["country"][0])]
    assert "100% right" in str(audited)


def test_the_demo_keeps_out_of_a_store_with_real_events(cli, store, export):
    store.ingest(export.drop("tags"))
    assert "holds real events" in cli("demo", status=2).err


@pytest.fixture
def worked(filled):
    for model in (keywords, noisy):
        filled.perturb(model, events=40)
    return filled


@pytest.mark.parametrize("empty", [True, False])
def test_every_query_of_the_library_runs(cli, request, empty):
    if not empty:
        request.getfixturevalue("worked")
    names = cli("query", "--list", "--format", "csv").table["name"]
    assert set(names) == set(library()) >= set(ANALYSES)
    found = {name for name in names if cli("query", name, "--format", "csv").table.height}
    assert found == (set() if empty else set(names) - {"counts", "labelled", "rationales", "attributions", "shots"})
    assert cli("query", ROOT / "sql/fairness.sql").out == cli("query", "fairness").out


def test_every_table_is_a_view_even_when_empty_and_reading_writes_nothing(store):
    for name, table in store.tables.items():
        assert store.query(f"FROM {name}").columns == table.schema.names()
    assert "scored" in store.query("SHOW TABLES")["name"]
    assert not store.path.exists()


def test_formats_and_streams(cli, worked):
    expected = worked.query("fairness")
    assert json.loads(cli("query", "fairness", "--format", "json").out) == expected.to_dicts()
    cli("query", "fairness", "-o", "gaps.xlsx")
    assert pl.read_excel("gaps.xlsx")["estimate"].to_list() == pytest.approx(expected["estimate"].to_list())
    assert not cli("query", "fairness", "-o", "out.parquet").out
    assert pl.read_parquet("out.parquet").equals(expected)
    assert cli("analyze", "fairness", "--by", "year", "--format", "csv").table["by_value"].n_unique() == 5
    assert "adjusted_spd" in cli("analyze").out
    assert "python:noisy" in cli("status").out
    assert "Does the actor matter?" in cli("verdict").out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ingest", "nowhere.csv"], "does not exist"),
        (["ingest", "a.csv", "--column", "notes"], "OURS=THEIRS"),
        (["analyze", "fairnes"], "fairness"),
        (["analyze", "counts"], "`classify`"),
        (["analyze", "--by", 'x"; DROP'], "no column"),
        (["analyze", "--sample", "typo"], "no sample"),
        (["analyze", "--target-accuracy", "95"], "fractions"),
        (["query", "-c", "SELEC 1"], "yntax"),
        (["query", "-c", "FROM nothing"], "scored"),
        (["query", "fairness", "--param", "modle=x"], "model"),
        (["query", "fairness", "-o", "no/folder.csv"], "folder"),
        (["sample", "s", "--from", "1/2/2020"], "2024-01-31"),
        (["sample", "x" * 300], "too long"),
        (["predict", "--model", "ollama:x", "--strategy", "9-shot"], "5-shot"),
        (["remove", "--model", "typo"], "python:noisy"),
    ],
)
def test_a_mistake_gets_one_message_and_changes_nothing(cli, worked, arguments, message):
    before = snapshot(worked)
    assert message in cli(*arguments, status=2).err
    assert snapshot(worked) == before


def test_classify_does_not_write_over_its_input(cli):
    Path("week.csv").write_text("notes\nTroops clashed with rebels.\n")
    assert "another name" in cli("classify", "*.csv", "--model", "ollama:x", "-o", "./week.csv", status=2).err
    assert Path("week.csv").read_text() == "notes\nTroops clashed with rebels.\n"


def test_the_library_prints_nothing(store, export, capfd):
    store.audit(export, noisy, size=700)
    assert capfd.readouterr() == ("", "")


def test_a_store_under_an_awkward_path(tmp_path, export):
    store = ab.Store(tmp_path / "it's [a] *folder" / "country=Elsewhere" / "model=x")
    store.ingest(export)
    store.predict(keywords)
    assert store.query("SELECT DISTINCT country, model FROM scored").rows() == [
        (export["country"][0], "python:keywords")
    ]


def test_every_public_name_resolves():
    assert all(getattr(ab, name).__doc__ for name in ab.__all__)
    assert set(ANALYSES) <= set(ab.__all__)
    assert Path(ab.__file__).with_name("py.typed").exists()
