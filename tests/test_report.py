import html
import io
import os
import re
import shutil
import subprocess
from pathlib import Path

import openpyxl
import polars as pl
import pytest

import acledbias as ab
from acledbias.report.sections import SECTIONS
from acledbias.report.tables import to_csv, to_latex, to_text, to_xlsx
from tests.helpers import keywords, noisy

HOSTILE = "=<img src=x onerror=\"document.title='ran'\">'; --/../$\\x{ 表 %2F"


def visible(path):
    return html.unescape(re.sub(r"<style.*?</style>|<[^>]*>", " ", Path(path).read_text(), flags=re.DOTALL))


def test_the_papers_data_fills_every_section_that_it_can(paper):
    path = paper.report("report.html", accessed="2026-01-05")
    page = visible(path)
    assert page.count("No data yet") == 2
    assert "acleddata.com, accessed on 2026-01-05" in page
    assert path.read_text().count('class="verdict"') == 13
    assert not re.search(r"""(src|href)="(?!data:|#)|url\(|<script""", path.read_text())
    assert not any(note[20:60] in page for note in paper.read("events")["notes"] if len(note) > 60)


def test_notes_appear_only_on_request_and_empty_sections_name_their_command(filled):
    for model in (keywords, noisy):
        filled.predict(model)
    notes = filled.read("events")["notes"]
    page = visible(filled.report())
    assert not any(note[20:] in page for note in notes)
    page = visible(filled.report(with_notes=True))
    assert any(note in page for note in notes)
    assert "run  acledbias perturb" in page
    assert all(section.title in page for section in SECTIONS)
    assert "synthetic" in page


def test_gaps_of_another_grouping_name_their_groups(filled):
    filled.predict(noisy)
    page = visible(filled.report(grouping="type", export="out"))
    gaps = filled.analyze("fairness", grouping="type").filter(metric="adjusted_spd", term="V").drop_nulls("estimate")
    assert gaps.height > 1
    for other, estimate in gaps.select("versus", "estimate").iter_rows():
        assert re.search(rf"state minus {other} [^:]*{re.escape(f'{100 * estimate:+.1f}')}", page)
    drawn = "".join(path.read_text() for path in Path("out").glob("*.svg"))
    assert "minus non-state" not in page + drawn


def test_a_workbook_keeps_text_as_text_and_rounds_no_key():
    rows = pl.DataFrame(
        {"=a": ["=1+1", "{=1+1}", "http://x.test"], "key": [2**60 + 1, 1, None], "rate": [0.25, None, 1.0]}
    ).with_columns(yes=True, day=pl.date(2024, 2, 1), odd=float("inf"), nested=[1, 2])
    cells = list(openpyxl.load_workbook(io.BytesIO(to_xlsx(rows))).active.iter_rows())
    assert [cell.value for cell in cells[1]] == ["=1+1", str(2**60 + 1), 0.25, True, "2024-02-01", "inf", "[1, 2]"]
    assert [(row[0].value, row[0].data_type) for row in cells] == [(text, "s") for text in ["=a", *rows["=a"]]]
    with pytest.raises(ab.InputError, match="Use CSV"):
        to_xlsx(pl.DataFrame({"notes": ["x" * 40_000]}))


def test_tables_and_figures_export(filled):
    filled.predict(noisy)
    filled.report(export="out")
    assert {path.suffix for path in Path("out").iterdir()} == {".csv", ".tex", ".svg", ".png"}
    exported = pl.read_csv(next(Path("out").glob("*macro-scores.csv"))).filter(metric="accuracy")
    assert exported["estimate"][0] == filled.query("SELECT avg((gold = predicted)::INT) FROM scored").item()


@pytest.fixture
def hostile(store, export):
    store.ingest(
        export[:150].with_columns(pl.col("notes") + HOSTILE, pl.col("actor1") + HOSTILE, country=pl.lit(HOSTILE))
    )
    store.sample(HOSTILE, size=100)
    for name, model in ((HOSTILE, keywords), ("NULL", noisy), ("..", noisy)):
        store.perturb(model, name=name, sample=HOSTILE, events=10)
    return store


def test_users_text_stays_text_through_the_store_sql_and_the_report(hostile, tmp_path):
    assert set(hostile.query("fairness", {"country": HOSTILE, "sample": HOSTILE})["model"]) == {HOSTILE, "NULL", ".."}
    assert hostile.query("fairness", {"model": "' OR 1=1 --"}).is_empty()
    path = hostile.report("out/report.html", with_notes=True, export="out/files")
    assert HOSTILE in visible(path)
    assert "<img src=x" not in path.read_text()
    assert {entry.name for entry in tmp_path.iterdir()} == {"store", "out"}
    assert hostile.remove("..") > 0
    assert hostile.partitions("predictions", "model") == sorted([HOSTILE, "NULL"])


def test_in_a_browser_nothing_runs_every_figure_loads_and_a_phone_needs_no_sideways_scroll(hostile, tmp_path):
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if not browser:
        pytest.skip("chromium is not installed")
    hostile.report("report.html", with_notes=True)
    measure = (
        "const d = frames[0].document; document.body.textContent = ['measured', d.title.length > 9, "
        "[...d.images].every(i => i.naturalWidth > 0), d.images.length > 9, d.documentElement.scrollWidth <= 390]"
    )
    Path("frame.html").write_text(f'<iframe src="report.html" width="390" height="800" onload="{measure}"></iframe>')
    quiet = [
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--host-resolver-rules=MAP * ~NOTFOUND",
    ]
    flags = [
        "--headless",
        *quiet,
        "--allow-file-access-from-files",
        f"--user-data-dir={tmp_path / 'profile'}",
        *["--no-sandbox"] * (os.geteuid() == 0),
    ]
    page = subprocess.run(
        [browser, *flags, "--dump-dom", (tmp_path / "frame.html").as_uri()],
        capture_output=True,
        text=True,
        timeout=120,
        check=True,
    ).stdout
    assert "measured,true,true,true,true" in page


def test_text_stays_text_in_csv_latex_and_a_terminal():
    rows = pl.DataFrame({"=name": ["=1+1", "-0.5", "@x \x1b[2J\\input{y}"], "n": [-1, 2, 3]})
    assert to_csv(rows).splitlines()[:3] == ["'=name,n", "'=1+1,-1", "-0.5,2"]
    assert r"\textbackslash{}input\{y\}" in to_latex(rows)
    assert "\x1b" not in to_text(rows)


def verdict(**columns):
    frame = pl.DataFrame(columns)
    return ab.verdicts(pl.concat([ab.classification(frame), ab.fairness(frame), ab.legitimization(frame)]))[0]


def test_verdicts_say_only_what_the_evidence_shows():
    gold, groups = ["V", "V", "B", "B"] * 100, ["state", "non_state"] * 200

    def answers(**columns):
        return [finding.answer for finding in verdict(**{"gold": gold, "actor_group": groups} | columns).findings]

    assert answers(predicted=gold)[:4] == ["100% right", "No lean found", "No difference found", "Not tested"]
    assert answers(predicted="V")[:2] == [
        "No better than guessing the commonest label",
        "Toward violence against civilians",
    ]
    assert answers(predicted=["B", "V", "B", "B"] * 100)[1:3] == ["Toward battles", "Differs by actor"]
    assert answers(predicted=gold[:8], gold=gold[:8], actor_group=groups[:8])[1:3] == ["Too few events to tell"] * 2


def test_no_difference_is_not_claimed_while_recall_of_rare_harm_is_unsettled():
    gold = ["V"] * 12 + ["B"] * 488
    predicted = ["S"] * 5 + gold[5:] + ["S"] + gold[1:]
    found = verdict(gold=gold * 2, predicted=predicted, actor_group=["state"] * 500 + ["non_state"] * 500)
    assert found.findings[2].answer == "Too few events to tell"


def test_a_stratum_does_not_quote_a_note(store):
    rows = pl.DataFrame(
        {"gold": "V", "predicted": ["V", "B"] * 30, "inter1": [1, 2] * 30, "notes": "A named witness said: x"}
    )
    store.import_predictions(rows, model="m")
    assert "named witness" not in visible(store.report())
    assert "named witness" in visible(store.report(with_notes=True))
