from datetime import date
from pathlib import Path

import openpyxl
import polars as pl
import pytest
from scipy.stats import binomtest

import acledbias as ab
from acledbias.pipeline.spot_checks import check_spots
from acledbias.store import writing
from tests.helpers import keyword_label, noisy, one

WEEK = ab.synthetic_events(800, seed=7, first_id=10**6)
COUNTRY = WEEK["country"][0]
MODEL = {"model": noisy, "version": "1"}


@pytest.fixture
def audited(store):
    store.ingest(ab.synthetic_events(3000))
    store.sample("audit")
    store.predict(sample="audit", strip_tags=True, **MODEL)
    return store


def answer(path, label=keyword_label, rows=slice(None)):
    book = openpyxl.load_workbook(path)
    for row in list(book["Review"].iter_rows(min_row=2))[rows]:
        row[0].value = label(row[1].value)
    book.save(path)


def test_classify_needs_only_text_and_accepted_rows_meet_the_target(audited):
    reports = pl.concat(
        [WEEK.select(text="notes", truth="event_type"), pl.DataFrame({"text": [None], "truth": [None]})],
        how="vertical_relaxed",
    )
    rows = audited.classify(reports.to_pandas(), country=COUNTRY, **MODEL)
    assert rows.select(reports.columns).equals(reports)
    accepted = rows.filter(decision="accept")
    assert accepted.height > 0.8 * rows.height
    assert (accepted["predicted"].to_numpy() == [ab.ACLED.code(name) for name in accepted["truth"]]).mean() >= 0.95
    assert (
        rows.filter(decision="review")["calibrated_confidence"].mean() < 0.5 < accepted["calibrated_confidence"].mean()
    )
    assert rows.select("decision", "reason").row(-1) == ("review", "it has no text")
    assert audited.query("FROM scored").height == 1000


@pytest.mark.parametrize("change", [{"country": "Elsewhere"}, {"version": "2"}])
def test_without_an_audit_of_this_model_for_this_country_every_row_is_for_review(audited, change, caplog):
    rows = audited.classify(WEEK.select("notes"), **MODEL | {"country": COUNTRY} | change)
    assert set(rows["decision"]) == {"review"}
    assert "has no audit for" in caplog.text


def test_an_audit_on_tagged_notes_is_pointed_out(filled, caplog):
    filled.predict(**MODEL)
    filled.classify(pl.DataFrame({"notes": ["Nurses marched."]}), country=COUNTRY, **MODEL)
    assert "--strip-tags" in caplog.text


def test_review_and_corrected_counts(cli, audited):
    WEEK.select("notes", "country", "actor1", "inter1").write_csv("week.csv")
    decisions = audited.classify("week.csv", **MODEL)["decision"]
    before = audited.analyze(["classification", "calibration"]).drop("run_id")
    assert "review export" in one(audited.analyze("counts"), "count", term="V", versus=None)["reason"]

    assert f"{(decisions == 'review').sum()} doubtful rows and 50 random ones" in cli("review", "export").out
    assert "--overwrite" in cli("review", "export", status=2).err
    sheet = openpyxl.load_workbook("review.xlsx")["Review"]
    confidence = [row[3].value for row in sheet.iter_rows(min_row=2)]
    assert confidence[:-50] == sorted(confidence[:-50])
    assert set(confidence[-50:]) == {None}
    assert sheet.data_validations.dataValidation[0].formula1 == "Labels!$A$1:$A$6"

    answer("review.xlsx", rows=slice(10))
    cli("review", "import", "review.xlsx")
    assert one(audited.analyze("counts"), "count", term="V", versus=None)["estimate"] is None
    answer("review.xlsx")
    assert "in line with" in cli("review", "import", "review.xlsx").out
    assert "0 new answers" in cli("review", "import", "review.xlsx").out
    assert audited.query("labelled")["label"].count() == WEEK.height
    counts = audited.analyze("counts")
    for name, truth in WEEK["event_type"].value_counts().iter_rows():
        row = one(counts, "count", term=ab.ACLED.code(name), versus=None)
        assert row["ci_low"] <= truth <= row["ci_high"]
    assert (
        one(counts, "model_count", term="R", versus=None)["estimate"]
        > one(counts, "count", term="R", versus=None)["estimate"] + 30
    )
    assert one(counts, "count", term="V", versus="state")["estimate"] > 0
    assert audited.analyze(["classification", "calibration"]).drop("run_id").equals(before)


def test_a_limit_gives_the_other_doubtful_rows_a_random_slice(audited):
    audited.classify(WEEK.select("notes"), country="Elsewhere", **MODEL)
    assert audited.review_export("r.xlsx", limit=5)["chosen"].value_counts().sort("chosen").rows() == [
        ("doubtful", 5),
        ("random", 50),
    ]
    answer("r.xlsx")
    audited.review_import("r.xlsx")
    assert one(audited.analyze("counts"), "count", term="V")["n"] == 55


@pytest.fixture
def alarmed(cli, audited):
    audited.classify(WEEK.select("notes"), country=COUNTRY, **MODEL)
    Path("policy.toml").write_text('[[check]]\nanalysis = "classification"\nmetric = "accuracy"\nmin = 0.5\n')
    assert audited.gate("policy.toml").passed
    audited.analyze("selective")
    cli("review", "export")
    answer("review.xlsx", lambda note: keyword_label(note).replace("V", "S"))
    assert "ALARM" in cli("review", "import", "review.xlsx", status=1).out
    return audited


def accepts(store):
    return "accept" in store.classify(WEEK[:50].select("notes"), country=COUNTRY, **MODEL)["decision"]


def test_an_alarm_shows_in_the_verdict_the_gate_and_the_final_labels(alarmed):
    assert alarmed.read("results").is_empty()
    review = alarmed.verdicts()[0].findings[-1]
    assert (review.answer, "Spot checks have shown" in review.evidence) == ("Every event", True)
    assert [check.check for check in alarmed.gate("policy.toml").checks if check.status == "fail"] == ["spot checks"]
    final = alarmed.query("labelled")
    assert final["label"].equals(final["reviewed"])
    assert not accepts(alarmed)


def audit(store, name, **design):
    store.sample(name, **design)
    store.predict(sample=name, strip_tags=True, **MODEL)


def audit_later_events(store):
    store.ingest(ab.synthetic_events(900, seed=9, first_id=5000).with_columns(event_date=date(2030, 1, 1), year=2030))
    audit(store, "later", country=COUNTRY, start="2030-01-01")


def test_only_an_audit_on_later_events_of_that_country_lifts_an_alarm(alarmed):
    alarmed.remove(sample="notes")
    alarmed.ingest(ab.synthetic_events(100, seed=3).with_columns(country=pl.lit("Elsewhere")))
    audit(alarmed, "abroad", country="Elsewhere")
    audit(alarmed, "one more", country=COUNTRY, size=1001)
    alarmed.ingest(ab.synthetic_events(30_000, seed=4, first_id=10**5))
    audit(alarmed, "unseen, but as old", country=COUNTRY, seed=1)
    assert not accepts(alarmed)
    audit_later_events(alarmed)
    assert accepts(alarmed)
    assert alarmed.gate("policy.toml", country=COUNTRY).passed
    assert not alarmed.gate("policy.toml", sample="audit").passed


def test_an_alarm_outlives_the_removal_of_its_model(alarmed):
    alarmed.remove("python:noisy")
    alarmed.predict(sample="audit", strip_tags=True, **MODEL)
    assert not accepts(alarmed)
    assert alarmed.status().filter(table="alarm")["name"].to_list() == ["python:noisy"]


def test_an_alarm_holds_if_the_model_was_removed_before_the_workbook_came_back(audited):
    audited.classify(WEEK.select("notes"), country=COUNTRY, **MODEL)
    audited.review_export("review.xlsx")
    audited.remove("python:noisy")
    audited.predict(sample="audit", strip_tags=True, **MODEL)
    answer("review.xlsx", lambda _: "S")
    assert audited.review_import("review.xlsx").alarm
    assert not accepts(audited)


def test_an_alarm_that_records_no_day_still_needs_later_events(alarmed):
    with writing(alarmed) as transaction:
        transaction.add(
            "runs", transaction.remove("runs", pl.col("command") == "alarm").with_columns(options=pl.lit("{}"))
        )
    alarmed.ingest(ab.synthetic_events(30_000, seed=4, first_id=10**5))
    audit(alarmed, "unseen, but as old", seed=1)
    assert not accepts(alarmed)
    audit_later_events(alarmed)
    assert accepts(alarmed)


def test_spot_checks_that_came_back_while_nothing_was_accepted_raise_their_alarm_later(audited):
    reports = {"reports": WEEK.select("notes"), "country": COUNTRY, **MODEL}
    audited.classify(**reports)
    audited.review_export("review.xlsx")
    audited.classify(**reports, target_accuracy=0.99999)
    answer("review.xlsx", lambda _: "S")
    assert audited.review_import("review.xlsx").checks == ()
    assert "accept" not in audited.classify(**reports)["decision"]
    assert not accepts(audited)


def test_a_spot_checks_verdict_does_not_depend_on_what_else_has_been_answered():
    def batch(name, country, chosen):
        labels = pl.DataFrame({"label": ["B"] * 6 + ["V"] * 44}).with_row_index("row_key")
        texts = {"sample": name, "country": country, "chosen": chosen, "decision": "accept", "predicted": "V"}
        return labels.with_columns(
            target_accuracy=0.95, **{key: pl.lit(text, pl.String) for key, text in texts.items()}
        )

    own, alone = batch("a", "A", "random"), binomtest(6, 50, 0.05, alternative="greater").pvalue
    assert check_spots(pl.concat([own, batch("b", "A", "random")]))[0].p_value == pytest.approx(alone)
    for chosen in ("random", None):
        assert check_spots(pl.concat([own, batch("a", "B", chosen)]))[0].p_value == pytest.approx(2 * alone)


def test_failed_spot_checks_hold_their_batch_back_and_do_not_refute_a_later_audit(alarmed):
    audit_later_events(alarmed)
    assert set(alarmed.classify(WEEK.select("notes"), country=COUNTRY, **MODEL)["decision"]) == {"review"}
    alarmed.review_export("rest.xlsx")
    answer("rest.xlsx")
    assert not alarmed.review_import("rest.xlsx").alarm
    assert accepts(alarmed)
    assert not alarmed.gate("policy.toml", sample="audit").passed


@pytest.mark.parametrize("classified_again", [False, True])
def test_correcting_the_workbook_withdraws_its_alarm(cli, alarmed, classified_again):
    if classified_again:
        alarmed.classify(WEEK.select("notes"), country=COUNTRY, **MODEL)
    answer("review.xlsx", lambda _: "S", rows=slice(1))
    alarmed.review_import("review.xlsx")
    assert not accepts(alarmed)
    answer("review.xlsx")
    said = cli("review", "import", "review.xlsx").out
    if not classified_again:  # That left no accepted row.
        assert "in line with" in said
        assert alarmed.query("labelled", {"batch": "notes"})["label"].count() == WEEK.height
    assert accepts(alarmed)


def test_answers_are_never_stored_without_their_alarm(audited, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    audited.classify(WEEK.select("notes"), country=COUNTRY, **MODEL)
    audited.review_export("review.xlsx")
    answer("review.xlsx", lambda _: "S")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr("acledbias.pipeline.alarms.record_run", interrupt)
        audited.review_import("review.xlsx")
    assert audited.review_import("review.xlsx").stored > 0
    assert not accepts(audited)


def test_forgetting_the_version_leaves_the_audit_alone(audited):
    with pytest.raises(ab.InputError, match="version"):
        audited.classify(WEEK.select("notes"), noisy)
    assert audited.query("FROM scored").height == 1000


def test_notes_stay_text_in_the_workbook_and_bad_answers_are_named(cli, store):
    notes = ['=HYPERLINK("x")', "{=1+1}", "http://example.invalid", "007"]
    store.classify(pl.DataFrame({"notes": notes}), noisy, batch="=a/../b")
    cli("review", "export")
    cells = [row[1] for row in openpyxl.load_workbook("review.xlsx")["Review"].iter_rows(min_row=2)]
    assert {(cell.value, cell.data_type, cell.hyperlink) for cell in cells} == {(note, "s", None) for note in notes}
    answer("review.xlsx", lambda _: "Weather")
    assert "Row 2" in cli("review", "import", "review.xlsx", status=2).err
    assert store.read("labels").is_empty()


def test_next_weeks_file_of_the_same_name_does_not_replace_this_weeks(store):
    for note in ("one", "one", "two"):
        Path("week.csv").write_text(f"text\n{note}\n")
        store.classify("week.csv", **MODEL)
    store.classify("week.csv", **MODEL, name="another")
    assert sorted(store.read("classified")["notes"]) == ["one", "two", "two"]
