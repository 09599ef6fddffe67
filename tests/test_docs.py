"""Every page's commands and Python run, in order, on synthetic events with tiny models."""

import re
import shlex
import shutil
from pathlib import Path

import openpyxl
import polars as pl
import pytest

import acledbias as ab
from acledbias.cli import run
from tests.helpers import ROOT, keyword_label

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CAUSAL = r"HuggingFaceTB/\S+|allenai/\S+|meta-llama/\S+"


@pytest.fixture
def desk(tiny, mock, monkeypatch):
    """The files that the pages speak of."""
    events = ab.synthetic_events(240).with_columns(
        country=pl.Series(["Mali"] * 10 + ["Cameroon", "Nigeria"]).gather(pl.int_range(240, eager=True) % 12)
    )
    events.write_csv("export.csv")
    events[:1].select("event_id_cnty", deleted_timestamp="timestamp").write_csv("deleted.csv")
    events.drop("country").with_columns(predicted="event_type").write_csv("answers.csv")
    ab.synthetic_events(40, seed=1).select("notes").write_csv("week.csv")
    Path("corpus.csv").write_text("text,class\nThey made threats.,3\nThey fought.,4\n")
    shutil.copytree(tiny("bert"), "my-classifier")
    monkeypatch.setenv("OLLAMA_HOST", mock.url)
    mock.models = ["gemma3:4b", "llama3.2:3b", "mistral:7b", "olmo2:7b"]
    monkeypatch.setattr("acledbias.models.local.generation._ITEM_TOKENS", 3)


def fill_in_the_workbook():
    book = openpyxl.load_workbook("review.xlsx")
    for row in book["Review"].iter_rows(min_row=2):
        row[0].value = keyword_label(row[1].value)
    book.save("review.xlsx")


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if re.search(r"^acledbias |```python", page.read_text(), re.MULTILINE)],
    ids=lambda page: page.stem,
)
def test_the_pages_commands_run(page, desk, tiny, capsys):
    blocks, names = re.findall(r"```(\w+) ?(\S*)\n(.*?)```", page.read_text(), re.DOTALL), {}
    for _, file, text in (block for block in blocks if block[1]):
        Path(file).write_text(text)
    for language, _, text in blocks:
        if language == "python":
            exec(text, names)
        for line in text.replace("\\\n", "").splitlines() if language == "sh" else ():
            if line.startswith("# A person fills"):
                fill_in_the_workbook()
            elif line.startswith("acledbias "):
                line = re.sub(CAUSAL, str(tiny("llama")), re.sub(r"snowood1/\S+", str(tiny("bert")), line))
                if "Nigeria" in line and " audit " in line:
                    line += " --size 8 --events 2 --traces 1"
                if re.search("train (encoder|lora)", line):
                    line += " --per-class 4 --epochs 1"
                assert run(shlex.split(line, comments=True)[1:]) == int(" gate " in line), (
                    line,
                    capsys.readouterr().err,
                )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    assert page.stem == "README" or f"docs/{page.name}" in PAGES[0].read_text()
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], anchor
