"""Revisions, deletions and imports."""

import json
from collections import Counter
from pathlib import Path
from uuid import uuid4

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import acledbias as ab
from tests.helpers import keywords, one, snapshot

ID = pl.col("event_id_cnty")


def counts(summary):
    return summary.added, summary.updated, summary.unchanged, summary.set_aside


def revised(export, **changes):
    return export.with_columns(pl.col("timestamp") + 5, **changes)


def test_ingesting_twice_changes_no_file(filled, export):
    before = snapshot(filled)
    assert counts(filled.ingest(export)) == (0, 0, 600, 0)
    assert counts(filled.ingest(export.select("event_id_cnty", "country", "notes"))) == (0, 0, 600, 0)
    assert snapshot(filled) == before


def test_the_summary_accounts_for_every_row(store, export):
    store.ingest(export[:30])
    older = export[20:25].with_columns(pl.col("timestamp") - 5, notes=pl.lit("older"))
    assert counts(
        store.ingest([revised(export[:10], notes=pl.lit("newer")), export[10:20], older, export[30:33], export[30:31]])
    ) == (3, 10, 11, 5)
    assert store.query("SELECT count(*) FROM events WHERE notes = 'newer'").item() == 10
    assert {json.loads(content)["notes"] for content in store.read("set_aside")["content"]} == {"older"}


@given(
    st.lists(
        st.lists(st.tuples(st.sampled_from("ab"), st.integers(1, 4), st.integers(1, 3)), min_size=1, max_size=6),
        min_size=1,
        max_size=3,
    ),
    st.booleans(),
)
def test_the_newest_revision_wins_whatever_the_order(files, together):
    store = ab.Store(uuid4().hex)
    frames = [
        pl.DataFrame(rows, ["country", "event_id", "timestamp"], orient="row").with_columns(
            notes=pl.format("v{}", "timestamp")
        )
        for rows in files
    ]
    summaries = [store.ingest(frames)] if together else list(map(store.ingest, frames))
    newest = (
        pl.concat(frames)
        .group_by(pl.col("country").str.to_uppercase(), pl.col("event_id").cast(str))
        .agg(pl.max("notes"))
    )
    assert sorted(store.read("events").select(newest.columns).rows()) == sorted(newest.rows())
    assert sum(sum(counts(summary)) for summary in summaries) == sum(map(len, files))


def test_without_timestamps_the_later_file_wins_and_folders_and_globs_go_by_name(store):
    Path("in").mkdir()
    for name in "bac":
        Path(f"in/{name}.csv").write_text(f"event_id_cnty,notes\n1,from {name}\n")
    for source, note in (("in", "from c"), ("in/[ab].csv", "from b"), (["in/c.csv", "in/a.csv"], "from a")):
        store.ingest(source)
        assert store.read("events")["notes"].to_list() == [note]


def test_deleted_events_go_and_do_not_return_from_an_old_export(filled, export):
    export[:3].select(ID, deleted_timestamp=pl.col("timestamp") + 1).write_csv("deleted.csv")
    assert filled.ingest(deleted="deleted.csv").deleted == 3
    assert counts(filled.ingest([export, "deleted.csv"])) == (0, 0, 597, 3)
    assert filled.ingest(revised(export[:1])).added == 1
    assert (filled.read("events").height, filled.read("set_aside").height) == (598, 3)


def test_a_deletion_leaves_the_other_rows_of_its_file_as_stored(filled, export):
    assert counts(filled.ingest(deleted=export[:3].select(ID))) == (0, 0, 0, 0)
    before = filled.read("events").filter(pl.col("event_id") != export["event_id_cnty"][3]).sort("event_id")
    assert counts(filled.ingest(export[10:20].drop("location"), deleted=export[3:4].select(ID))) == (0, 0, 10, 0)
    assert filled.read("events").sort("event_id").equals(before)
    changed = export[10:20].with_columns(fatalities=777)
    assert counts(filled.ingest(changed, deleted=export[4:5].select(ID))) == (0, 10, 0, 0)


def test_an_export_is_never_taken_for_a_list_of_deleted_ids(filled, export):
    assert filled.ingest(export.with_columns(deleted_timestamp=None)).unchanged == 600
    with pytest.raises(ab.InputError, match="no list of deleted ids"):
        filled.ingest(deleted=export)


def test_a_revised_note_retires_its_prediction_and_a_revised_label_is_rescored(filled, export):
    filled.predict(keywords, version="1")
    assert one(filled.analyze("classification"), "accuracy")["estimate"] == 1
    filled.ingest(
        [
            revised(export[:10], notes=pl.lit("The soldiers withdrew.")),
            revised(export.filter(event_type="Battles")[-59:], event_type=pl.lit("Riots")),
        ]
    )
    assert filled.read("results").is_empty()
    accuracy = one(filled.analyze("classification"), "accuracy")
    assert (accuracy["estimate"], accuracy["n"]) == (0.9, 590)
    assert filled.predict(keywords, version="1").computed == 1


def test_results_outlive_only_what_does_not_touch_them(filled):
    filled.predict(keywords, name="a")
    filled.analyze(["classification", "comparison"])
    filled.predict(keywords, name="b")
    filled.compact()
    assert filled.read("results").select("analysis", "model").unique().rows() == [("classification", "a")]
    filled.analyze("classification", model="b")
    assert filled.remove("a") == 600
    assert set(filled.read("results")["model"]) == set(filled.query("FROM scored")["model"]) == {"b"}


ANSWERS = pl.DataFrame(
    {
        "Model": "m",
        "event_id": ["1", "2", "3", "4"],
        "true_label": ["V", "battles", "Riots", "S"],
        "pred_label": ["Violence against civilians", " b ", "no idea", None],
        "pred_conf": ["95%", "0,5", "1", None],
        "logits": [
            '{"S": 0.05, "V": 0.95, "B": 0, "E": 0, "P": 0, "R": 0}',
            "[0.2, 0.5, 0.1, 0.1, 0.1, 0]",
            "[0.9, 0.9, 0, 0, 0, 0]",
            '{"V": 1}',
        ],
        "notes": list("abcd"),
    }
)


@pytest.mark.parametrize("write", ["write_csv", "write_ndjson", "write_parquet"])
def test_importing_predictions(store, write):
    getattr(ANSWERS, write)("answers")
    summary = store.import_predictions("answers", country="Mali", strategy="Zero_Shot")
    assert (summary.added, summary.events_added) == (4, 4)
    found = store.query(
        "SELECT strategy, gold, predicted, confidence, p_V, reason IS NULL FROM scored ORDER BY event_id"
    ).rows()
    assert found == [
        ("zero-shot", *row)
        for row in [
            ("V", "V", 0.95, 0.95, True),
            ("B", "B", 0.5, 0.2, True),
            ("R", None, 1, None, False),
            ("S", None, None, None, False),
        ]
    ]
    before = snapshot(store)
    assert counts(store.import_predictions("answers", country="MALI")) == (0, 0, 4, 0)
    assert snapshot(store) == before
    assert store.read("samples")["inclusion_probability"].to_list() == [None] * 4


def test_an_import_never_overwrites_an_event(cli, store):
    store.import_predictions(ANSWERS, country="Mali")
    events = store.read("events")
    ANSWERS.with_columns(Model=pl.lit("other"), true_label=pl.lit("V"), notes=pl.Series(list("abcx"))).write_csv(
        "other.csv"
    )
    said = cli("import", "predictions", "other.csv").err
    assert "gold label disagrees with the store's for 3 events" in said
    assert "note differs from the store's for 1 events" in said
    assert store.read("events").equals(events)
    assert store.query("SELECT count(*) FROM scored WHERE model = 'other'").item() == 3
    cli("import", "predictions", "other.csv", "--column", "notes=")
    assert store.query("SELECT count(*) FROM scored WHERE model = 'other'").item() == 4


def test_predictions_find_their_events_by_id_or_by_note(filled, export):
    by_id = pl.concat([export.select(id=ID, answer="event_type"), pl.DataFrame({"id": ["nowhere"], "answer": ["V"]})])
    assert counts(filled.import_predictions(by_id, model="a", columns={"event_id": "id", "predicted": "answer"})) == (
        600,
        0,
        0,
        1,
    )
    assert (
        filled.import_predictions(export.select("notes", predicted="event_type").reverse(), model="b").events_added == 0
    )
    assert filled.analyze("classification").filter(metric="accuracy").select("estimate", "n").rows() == [(1, 600)] * 2


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (ANSWERS.drop("Model"), "--model"),
        (ANSWERS.with_columns(pred_conf=pl.lit(95)), "with their sign"),
        (ANSWERS.with_columns(pred_label=pl.lit("7")), "No prediction is one of the labels"),
        (pl.concat([ANSWERS, ANSWERS.with_columns(pred_label=pl.lit("E"))]), "differing rows"),
        (ANSWERS.select("Model", "event_id", "pred_label"), "store lacks its event"),
    ],
)
def test_ambiguous_imports_are_refused(store, frame, message):
    with pytest.raises(ab.InputError, match=message):
        store.import_predictions(frame)
    assert not snapshot(store)


def test_imported_and_computed_predictions_never_pool(filled, export):
    filled.predict(keywords, name="computed")
    answers = export.select(ID, predicted="event_type")
    filled.import_predictions(answers, model="imported")
    with pytest.raises(ab.InputError, match="another --model"):
        filled.import_predictions(answers, model="computed")
    with pytest.raises(ab.InputError, match="another --name"):
        filled.predict(keywords, name="imported")


def test_a_copy_without_inter_codes_does_not_turn_a_foreign_army_into_the_state(store, export):
    abroad = export[:5].with_columns(actor1=pl.lit("Military Forces of Elsewhere"), inter1=8)
    store.ingest(abroad)
    assert store.ingest(abroad.drop("inter1", "fatalities")).unchanged == 5
    assert set(store.read("events")["actor_group"]) == {"external"}


def test_a_later_file_of_one_import_fills_in_gold_labels(store):
    store.import_predictions([ANSWERS.drop("true_label"), ANSWERS.with_columns(Model=pl.lit("other"))])
    assert store.read("events")["gold"].count() == 4
    assert (store.remove(sample="imported"), store.remove(country="unknown"), store.read("events").height) == (4, 4, 0)


def test_a_change_to_any_one_column_is_seen_among_unchanged_rows(store, export):
    store.ingest(export)
    other = {"event_type": "Riots", "inter1": "Civilians", "inter2": "Rioters", "event_date": "1999-01-01"}
    names = [name for name in export.columns if name not in ("event_id_cnty", "country", "timestamp")]
    rows = export.filter(event_type="Battles").cast(pl.String).head(len(names) + 50).with_row_index()
    changed = rows.with_columns(
        pl.when(index=at).then(pl.lit(other.get(name, "77"))).otherwise(name).alias(name)
        for at, name in enumerate(names)
    )
    summary = store.ingest(changed.drop("index"))
    assert (summary.updated, summary.unchanged) == (len(names), rows.height - len(names))
    assert store.read("events").height == export.height


def test_an_import_does_not_bring_a_deleted_event_back(filled, export, caplog):
    assert filled.ingest(deleted=export[:3].select(ID)).set_aside == 0
    assert "set aside" not in caplog.text
    summary = filled.import_predictions(export.with_columns(predicted="event_type"), model="m")
    assert (summary.added, summary.set_aside, summary.events_added) == (597, 3, 0)
    assert filled.remove(deletions=True) == 3
    assert filled.ingest(export).added == 3


def test_an_export_without_its_notes_is_no_list_of_deleted_ids(filled, export):
    with pytest.raises(ab.InputError, match="no list of deleted ids"):
        filled.ingest(deleted=export.select(ID, "event_date", "fatalities"))


def test_a_timestamp_that_a_spreadsheet_rounded_outranks_nothing(store, export):
    first = export[:1].with_columns(timestamp=1759790065)
    store.ingest(first)
    assert store.ingest(first.with_columns(timestamp=pl.lit("1.76E+09"))).unchanged == 1
    assert store.ingest(first.with_columns(timestamp=1759900000, fatalities=77)).updated == 1


OTHER_RUNS = {
    "other labels": {"predicted": pl.lit("R")},
    "invalid answers": {"predicted": pl.lit("none").append(pl.col("predicted").slice(1))},
    "other confidences": {"confidence": 0.8},
    "other notes": {"notes": pl.col("notes") + " More."},
}


@pytest.mark.parametrize("change", OTHER_RUNS)
@pytest.mark.parametrize("which_first", [1, -1])
def test_another_runs_answers_replace_stored_ones_only_when_asked(filled, export, change, which_first):
    right = export.select(ID, "notes", predicted="event_type", confidence=0.9)
    first, second = [right, right.with_columns(**OTHER_RUNS[change])][::which_first]
    filled.import_predictions(first, model="m")
    if filled.query("FROM scored").is_empty():
        assert filled.import_predictions(second, model="m").updated == 600
        return
    before = snapshot(filled)
    with pytest.raises(ab.InputError, match="--strategy"):
        filled.import_predictions(second, model="m")
    assert snapshot(filled) == before
    assert filled.import_predictions(second, model="m", replace=True).updated > 0
    stored = filled.read("predictions")
    assert Counter(stored["predicted"]) == Counter(map(ab.ACLED.code, second["predicted"]))
    assert set(stored["confidence"]) == set(second["confidence"])


def test_a_note_that_comes_later_does_not_let_an_import_erase_confidences(store, export):
    labels = export.select(ID, "country", "event_type", predicted="event_type")
    store.import_predictions(labels.with_columns(confidence=0.9), model="m")
    store.ingest(export)
    with pytest.raises(ab.InputError, match="--replace"):
        store.import_predictions(labels, model="m")
    store.import_predictions(labels.with_columns(confidence=0.9), model="m")
    assert store.query("FROM scored")["confidence"].count() == 600


def test_an_import_may_fill_gaps_and_repeat_less(filled, export):
    labels = export.select(ID, predicted="event_type")
    filled.import_predictions(labels, model="m")
    assert filled.import_predictions(labels.with_columns(confidence=0.9), model="m").updated == 600
    assert filled.import_predictions(labels, model="m").unchanged == 600


@pytest.mark.parametrize(
    ("method", "before", "after"),
    [("import_trials", "original_label", "label"), ("import_rationales", "original_rationale", "rationale")],
)
def test_imported_stress_tests_are_not_replaced_either(filled, export, method, before, after):
    rows = (
        export[:5]
        .select(ID, family=pl.lit("control"), text=pl.col("notes") + " So.")
        .with_columns(pl.lit("V").alias(name) for name in (before, after))
    )
    load = getattr(filled, method)
    load(rows, model="m")
    assert load(rows, model="m").unchanged == 5
    for column in (before, after):
        with pytest.raises(ab.InputError, match="--replace"):
            load(rows.with_columns(pl.lit("B").alias(column)), model="m")


def test_a_redraw_drops_no_model_from_the_gate_unseen(filled, caplog):
    Path("policy.toml").write_text('[[check]]\nanalysis = "classification"\nmetric = "accuracy"\nmin = 0.5\n')
    for name in ("other", "s"):
        filled.sample(name, size=300, seed=len(name))
        filled.predict(keywords, sample=name, name="stale", version="1")
    filled.sample("s", size=300, seed=2, replace=True)
    filled.ingest(ab.synthetic_events(300, seed=5).with_columns(country=pl.lit("Elsewhere")))
    filled.predict(keywords, country="Elsewhere", name="stale", version="1")
    filled.predict(keywords, sample="s", name="fresh")
    assert set(filled.analyze("classification", sample="s")["model"]) == {"fresh"}
    assert "stale is left out" in caplog.text
    assert [check.model for check in filled.gate("policy.toml").checks if check.status != "pass"] == ["stale"]
    assert filled.gate("policy.toml", model="fresh").passed
    assert filled.gate("policy.toml", sample="other").passed


def test_a_redraw_with_the_same_members_keeps_its_models(filled):
    filled.sample("s", size=2000, grouping="type")
    filled.predict(keywords, sample="s")
    strata = set(filled.read("samples")["stratum"])
    filled.sample(
        "s", size=9000, grouping=dict.fromkeys(filled.read("events")["actor1"], "a") | {"nobody": "b"}, replace=True
    )
    assert set(filled.read("samples")["stratum"]) != strata
    assert one(filled.analyze("classification"), "accuracy")["n"] == 600


def test_a_redrawn_sample_is_not_judged_on_leftover_answers(filled, caplog):
    filled.sample("s", size=300)
    filled.predict(keywords, sample="s", version="1")
    filled.sample("s", size=300, seed=1, replace=True)
    assert "python:keywords on it again" in caplog.text
    assert (filled.verdicts(), filled.gate().passed) == ([], False)
    filled.sample("t", size=300, seed=2)
    filled.predict(keywords, sample="s", version="1")
    assert one(filled.analyze("classification"), "accuracy")["n"] == 300
    assert "scored on only" not in caplog.text
    partial = one(filled.analyze("classification", sample="t"), "accuracy")["n"]
    assert f"scored on only {partial} of the 300" in caplog.text
