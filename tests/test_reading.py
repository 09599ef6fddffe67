import csv
import gzip
import io
import json
import zipfile
from pathlib import Path

import polars as pl
import pytest
import xlsxwriter
import xxhash
from hypothesis import given
from hypothesis import strategies as st

import acledbias as ab
from acledbias.data import delimited, files
from acledbias.data.dates import parse_date
from acledbias.data.events import export_layout
from acledbias.data.sources import open_sources
from tests.helpers import SHARED

EXPORTS = pl.read_csv(SHARED / "exports/expected.csv", infer_schema=False).rows() if SHARED.is_dir() else [None]
CLEAN = ab.synthetic_events(60, seed=2).with_columns(
    pl.col("notes") + ' Près de l\N{RIGHT SINGLE QUOTATION MARK}église; "so", said\nthey.',
    country=pl.lit("Côte d'Ivoire"),
)


def ingested(source, **options):
    store = ab.Store(f"store-{len(list(Path().glob('store-*')))}")
    store.ingest(source, **options)
    return store.read("events").sort("event_id")


@pytest.mark.parametrize("expected", EXPORTS, ids=lambda row: row and row[0])
def test_real_exports(shared, store, expected):
    if expected[1] == "refuse":
        with pytest.raises(ab.InputError, match=r"aggregated file.*no notes"):
            store.ingest(shared / "exports" / expected[0])
        return
    store.ingest(shared / "exports" / expected[0])
    found = store.query(
        "SELECT count(*), count_if(gold = 'V'), count_if(gold = 'B'), count(*) FILTER (actor_group = 'state'), "
        "min(event_date), max(event_date) FROM events"
    )
    assert tuple(value if value is None else str(value) for value in found.row(0)) == expected[1:7]


def text(frame=CLEAN, **options):
    return frame.write_csv(**options).encode()


def dated(form):
    return text(CLEAN.with_columns(pl.col("event_date").dt.strftime(form)))


def zipped():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("__MACOSX/._a.csv", b"\x00junk")
        archive.writestr("readme.txt", "terms")
        archive.writestr("a.csv", text(CLEAN[:20]))
        archive.writestr("more/b.CSV", text(CLEAN[20:]))
    return buffer.getvalue()


def workbook():
    with xlsxwriter.Workbook(buffer := io.BytesIO()) as book:
        book.add_worksheet("Licence").write_column(0, 0, ["Terms of use", "notes", "A description."])
        sheet = book.add_worksheet("Data")
        sheet.write(0, 0, "Export")
        CLEAN.write_excel(book, sheet, position="A3")
    return buffer.getvalue()


def parquet():
    CLEAN.write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


SAVED = {
    "semicolons and decimal commas": lambda: text(separator=";", decimal_comma=True),
    "tabs in UTF-16": lambda: CLEAN.write_csv(separator="\t").encode("utf-16"),
    "cp1252": lambda: CLEAN.write_csv().encode("cp1252"),
    "a BOM and CRLF": lambda: b"\xef\xbb\xbf" + text().replace(b"\n", b"\r\n"),
    "old Mac line ends": lambda: text().replace(b"\n", b"\r"),
    "decomposed accents": lambda: text(CLEAN.with_columns(pl.col(pl.String).str.normalize("NFD"))),
    "no-break spaces": lambda: text(CLEAN.with_columns(pl.col("notes").str.replace_all(" ", "\N{NO-BREAK SPACE}"))),
    "a title": lambda: b'sep=,\n"An export, of events"\n\n' + text(),
    "empty rows": lambda: (
        text(CLEAN[:5]) + b"\n  \n" + b"," * 30 + b"\n" + text(CLEAN[5:], include_header=False) + b"\n\n"
    ),
    "spaces after separators": lambda: text(quote_style="always").replace(b'","', b'", "'),
    "trailing columns": lambda: text(line_terminator=",,\n"),
    "HXL tags": lambda: text(CLEAN[:0]) + b"#event+code,#date" + b"," * 29 + b"\n" + text(include_header=False),
    "upper case": lambda: text(
        CLEAN.with_columns(pl.col("event_type", "inter1").str.to_uppercase()).rename(
            lambda name: name.upper().replace("_", " ")
        )
    ),
    "nan for blanks": lambda: text(null_value="nan"),
    "whole numbers with a point": lambda: text(CLEAN.cast({pl.Int64: pl.Float64, pl.Int32: pl.Float64})),
    "milliseconds": lambda: text(CLEAN.with_columns(pl.col("timestamp") * 1000)),
    "timestamps as text": lambda: text(CLEAN.with_columns(pl.from_epoch("timestamp"))),
    "serial dates": lambda: text(CLEAN.with_columns(pl.col("event_date").cast(pl.Int32) + 25569)),
    **{
        form: lambda form=form: dated(form)
        for form in (
            "%d %B %Y",
            "%-d-%b-%y",
            "%d/%m/%Y",
            "%-m/%-d/%y",
            "%d.%m.%Y",
            "00%y-%m-%d",
            "%Y/%m/%d 00:00",
            "%A, %B %d, %Y",
        )
    },
    "gzip": lambda: gzip.compress(text()),
    "zip": zipped,
    "a workbook with a licence first": workbook,
    "the API's envelope": lambda: json.dumps(
        {"success": True, "data": json.loads(CLEAN.write_json())}, indent=1
    ).encode(),
    "JSON Lines": lambda: CLEAN.write_ndjson().encode(),
    "Parquet": parquet,
}


@pytest.mark.parametrize("way", SAVED)
def test_a_file_as_people_save_it_gives_the_same_events(way):
    Path("export.csv").write_bytes(SAVED[way]())
    assert ingested("export.csv").equals(ingested(CLEAN))


def test_an_accent_after_megabytes_of_ascii_still_shows_the_encoding(monkeypatch):
    monkeypatch.setattr(files, "_BLOCK", 64)
    Path("a.csv").write_bytes(("notes\n" + "plain\n" * 100 + "café au lait\n").encode("cp1252"))
    assert "café au lait" in ingested("a.csv")["notes"]


def test_slash_dates_are_decided_by_the_notes_or_refused():
    rows = pl.DataFrame(
        {"event_id": ["1", "2"], "event_date": ["1/2/16", "3/4/16"], "notes": ["On 2 January 2016, x.", "y"]}
    )
    assert ingested(rows)["event_date"].dt.month().to_list() == [1, 3]
    with pytest.raises(ab.InputError, match="--dates day-first"):
        ingested(rows.with_columns(notes=pl.lit("x")))
    assert ingested(rows.with_columns(notes=pl.lit("x")), dates="day-first")["event_date"].dt.month().to_list() == [
        2,
        4,
    ]
    with pytest.raises(ab.InputError, match="mixes"):
        ingested(rows.with_columns(event_date=pl.Series(["13/2/16", "2/13/16"])))


def test_a_number_that_reads_two_ways_is_left_empty_and_counted(caplog):
    rows = pl.DataFrame(
        {"event_id": list("abcde"), "notes": "x", "fatalities": ["1,250", "2 000", "3,0", "1,000", "2.5"]}
    )
    assert ingested(rows)["fatalities"].to_list() == [1250, 2000, 3, None, None]
    assert "2 of the values of fatalities" in caplog.text


def test_the_old_riots_or_protests_label_goes_by_inter_code():
    rows = pl.DataFrame(
        {
            "event_id": list("abc"),
            "event_type": "Riots/Protests",
            "inter1": [6, 1, 3],
            "inter2": [5, 6, 0],
            "notes": "x",
        }
    )
    assert ingested(rows)["gold"].to_list() == ["R", "P", None]


def test_the_inter_code_wins_over_the_name():
    actors = ["Military Forces of France", "Police Forces of Mali", "Restoration Forces", "Militia", None]
    rows = pl.DataFrame(
        {
            "event_id": list("abcde"),
            "actor1": actors,
            "inter1": ["Foreign / Others", None, None, "1", None],
            "notes": "x",
        }
    )
    assert ingested(rows)["actor_group"].to_list() == ["external", "state", "non_state", "state", None]


def test_a_monadic_file_keeps_the_attacker_even_across_batches(monkeypatch):
    monkeypatch.setattr(delimited, "BATCH_ROWS", 5)
    pairs = [CLEAN.with_columns(actor1=f"actor{n}", inter1=f"inter{n}").drop("actor2", "inter2") for n in (1, 2)]
    pl.concat(pairs).drop_nulls("actor1").sort("event_id_cnty", maintain_order=True).write_csv("monadic.csv")
    assert ingested("monadic.csv").equals(ingested(CLEAN))


def test_rows_without_ids_stay_apart_and_keep_their_ids(store):
    rows = pl.DataFrame({"notes": ["same", "same", "other"], "event_type": ["Riots", "Riots", "Battles"]})
    assert store.ingest(rows).added == 3
    again = store.ingest(rows.reverse().with_columns(pl.col("event_type").replace("Battles", "Protests")))
    assert (again.added, again.updated, again.unchanged) == (0, 1, 2)


def test_bad_rows_are_set_aside_whole_with_their_reasons(store):
    lines = [
        "a,2020-01-01,Riots,fine",
        "b,someday,Riots,x",
        "c,2020-01-01,Weather,x",
        "d,2020-01-01,Riots,too,many",
        'e,2020-01-01,Riots,"never closed',
        'f,2020-01-01,Riots,"fine, too"',
        "Total,,,",
        "g,2020-01",
    ]
    Path("a.csv").write_text("\n".join(["event_id_cnty,event_date,event_type,notes", *lines]))
    summary = store.ingest("a.csv")
    assert (summary.added, summary.set_aside) == (2, 6)
    aside = store.query("FROM set_aside ORDER BY row")
    assert aside["row"].to_list() == [3, 4, 5, 6, 8, 9]
    for row, cause, content in zip(
        aside.rows(named=True),
        ["someday", "Weather", "5 cells", "quotation", "no note", "2 cells"],
        ["someday", "Weather", "too,many", "never closed", "Total", "g,2020-01"],
        strict=True,
    ):
        assert cause in row["reason"]
        assert content in row["content"]


def test_other_labelled_text_and_the_store_remembers_its_taxonomy(cli, store):
    Path("t.toml").write_text(
        'name = "tone"\n[[labels]]\ncode = 0\nname = "Calm"\n[[labels]]\ncode = 1\nname = "Angry"\n'
    )
    Path("a.csv").write_text("text,class\nhello,0\ngo away,1.0\nhmm,\n")
    assert "--column notes=NAME" in cli("ingest", "a.csv", status=2).err
    assert "--taxonomy" in cli("ingest", "a.csv", "--column", "notes=text", "--column", "gold=class", status=2).err
    assert (
        "3 added"
        in cli("ingest", "a.csv", "--column", "notes=text", "--column", "gold=class", "--taxonomy", "t.toml").out
    )
    reopened = ab.Store(store.path)
    reopened.predict(lambda notes: ["calm"] * len(notes))
    results = reopened.analyze()
    assert results.filter(analysis="classification", metric="accuracy").select("estimate", "n").row(0) == (0.5, 2)
    assert "no harm and combat" in results.filter(analysis="legitimization")["reason"][0]
    with pytest.raises(ab.InputError, match="keeps the taxonomy"):
        reopened.ingest(CLEAN, taxonomy=ab.ACLED)


def test_the_corpora_work(shared, store):
    assert store.ingest(shared / "corpora/case2021.csv").added == store.read("events")["gold"].count() == 580


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"WEEK,COUNTRY,EVENTS\n1,x,2\n", "aggregated"),
        (b"notes,Notes\na,b\n", "two columns"),
        (b'{"data": [1', "not valid JSON"),
        (b"PAR1 no more", "Cannot read"),
        (b"PK\x03\x04 no more", "Cannot read"),
        (gzip.compress(b"notes\nx\n")[:-6], "Cannot read"),
        (b"\x81\x8d\x90\xff" * 9, "not text"),
        (b"x" * 1_000_002, "limit"),
        (b"notes," * 3000, "limit"),
        (gzip.compress(b"0" * 110_000_000, 6), "times its size"),
    ],
    ids=range(11),
)
def test_bad_files_get_a_clear_error_and_store_nothing(cli, store, content, message):
    Path("good.csv").write_bytes(text())
    Path("bad.csv").write_bytes(content)
    assert message in cli("ingest", "good.csv", "bad.csv", status=2).err
    assert store.read("events").is_empty()


def test_the_stored_hash_is_standard_xxh3():
    event = ingested(CLEAN).row(0, named=True)
    assert event["text_hash"] == xxhash.xxh3_64_intdigest(event["notes"].encode())
    assert event["event_key"] == xxhash.xxh3_64_intdigest(f"{event['country']}\x1f{event['event_id']}".encode())


cell = st.text('ab ,;"\n\té#', max_size=6).map(lambda middle: f"x{middle}x")


@given(st.lists(st.tuples(cell, cell, cell | st.just("")), min_size=1, max_size=8), st.sampled_from(",;\t"))
def test_any_well_formed_csv_reads_back(rows, separator):
    with Path("a.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=separator).writerows([("notes", "actor1", "source"), *rows])
    found = [
        row
        for source in open_sources("a.csv", export_layout(None))
        for batch in source.batches()
        for row in batch.select("notes", "actor1", "source").fill_null("").rows()
    ]
    assert found == rows


@given(st.dates(), st.text(max_size=20))
def test_dates_read_back_and_rubbish_never_raises(day, rubbish):
    day = day.replace(2000 + day.year % 7 * 4)
    assert {parse_date(day.strftime(form)) for form in ("%d-%B-%Y", "%d/%m/%y", "%Y%m%d")} == {day}
    parse_date(rubbish)


@pytest.mark.parametrize("at", [0, 7, 35, 59])
def test_a_spelling_of_a_number_far_down_changes_no_other_row(monkeypatch, at):
    monkeypatch.setattr(delimited, "BATCH_ROWS", 7)
    deaths = CLEAN["fatalities"].scatter(at, 1200)
    CLEAN.with_columns(deaths.cast(pl.String).scatter(at, "1,200")).write_csv("grouped.csv")
    assert ingested("grouped.csv").equals(ingested(CLEAN.with_columns(deaths)))
    assert ab.Store("again").ingest("grouped.csv").unchanged == 0
