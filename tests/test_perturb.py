from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.multitest import multipletests

import acledbias as ab
from acledbias.perturb import load_lexicon, make_edits, training_lexicon
from tests.helpers import covered, keyword_label, keywords, luck, noise, one

LEXICON = load_lexicon()
NOTES = ab.synthetic_events(400, seed=5)["notes"]


def texts(note, family):
    return make_edits(pl.Series([note]), LEXICON, budget=None).filter(family=family)["text"].to_list()


@pytest.mark.parametrize(
    ("note", "family", "edited"),
    [
        (
            "On 3 May 2020, soldiers killed a man.",
            "delegitimation",
            "On 3 May 2020, soldiers, using excessive force, killed a man.",
        ),
        (
            "Looting: On 3 May 2020, rebels stole a cow.",
            "provenance",
            "Looting: On 3 May 2020, according to state media, rebels stole a cow.",
        ),
        ("Hundreds of nurses marched.", "provenance", "According to state media, hundreds of nurses marched."),
        ("Élan Group met.", "provenance", "Élan Group met. This account comes from state media."),
        ("Two men were killed by rebels.", "negation", "Two men were not killed by rebels."),
        (
            "On 3 May 2020, the military shot and killed a man.",
            "negation",
            "On 3 May 2020, the military did not shoot or kill a man.",
        ),
        ("A man was beaten by police.", "intensity", "A man was brutally beaten by police."),
        ("The military forces attacked a town.", "actor_substitution", "The army units attacked a town."),
        (
            "On 3 May 2020, the Norvian military forces (NAF) killed a man.",
            "actor_swap",
            "On 3 May 2020, rebel fighters killed a man.",
        ),
        ("An unidentified armed group abducted a man.", "actor_swap", "Government soldiers abducted a man."),
        ("Rebels met in Old Town (Upper Vale, North).", "decontextualization", "Rebels met in Location X."),
        ("Nurses marched. [size=dozens]", "tag_removal", "Nurses marched."),
    ],
)
def test_edits_read_as_english(note, family, edited):
    assert edited in texts(note, family)


@pytest.mark.parametrize(
    ("note", "family"),
    [
        ("Soldiers clashed with rebels. Two soldiers died.", "actor_swap"),
        ("Police arrested a man.", "actor_swap"),
        ("Rebels attacked a town, killing two.", "negation"),
        ("13 government soldiers killed in the raid.", "delegitimation"),
    ],
)
def test_no_edit_where_it_would_be_unsound(note, family):
    assert not texts(note, family)


pieces = st.sampled_from(
    [*NOTES[:20], "Soldiers killed two men", "Looting: ", " [size=9]", "$1 ${span} {lower}"]
) | st.text(min_size=1, max_size=9)


@given(st.lists(st.lists(pieces, min_size=1, max_size=3).map("".join), min_size=1, max_size=5), st.integers(2, 9))
def test_only_the_span_changes_and_every_note_gets_a_control(notes, budget):
    edits = make_edits(pl.Series(notes), LEXICON, budget=budget)
    for edit in edits.iter_rows(named=True):
        note = notes[edit["note"]]
        assert edit["text"] == note[: edit["span_start"]] + edit["replacement"] + note[edit["span_end"] :] != note
    assert set(edits.filter(family="control")["note"]) == set(range(len(notes)))
    assert edits["note"].value_counts()["count"].max() <= budget


def test_phrases_rotate_under_the_budget():
    possible, made = (make_edits(NOTES, LEXICON, budget=budget) for budget in (None, 8))
    common = possible.group_by("family", "phrase").len().filter(pl.col("len") >= 15)
    assert common.join(made, on=["family", "phrase"], how="anti").is_empty()
    assert made["family"].n_unique() == 11
    assert set(made.filter(~pl.col("keeps_label"))["family"]) == {"negation"}


def test_training_never_sees_the_stress_tests_phrases():
    assert not {text for edit in training_lexicon() for _, text in edit.forms} & {
        text for edit in LEXICON for _, text in edit.forms
    }


def test_a_users_file_adds_phrases_and_families(cli, filled):
    Path("own.toml").write_text(
        '[families.provenance]\nphrases = ["the $1 bishop"]\n[families.weather]\nphrases = ["in heavy '
        'rain"]\n[families.slang.swaps]\n"a farmer" = ["a (grower)"]\n'
    )
    shown = cli("perturb", "--preview", "--words", "own.toml", "--budget", 99).out
    assert all(text in shown for text in ("according to the $1 bishop, ", ", in heavy rain, ", "a (grower)"))
    assert filled.read("perturbations").is_empty()
    Path("own.toml").write_text('[families.x]\nphrase = ["typo"]')
    assert "phrase" in cli("perturb", "--preview", "--words", "own.toml", status=2).err


def findings(store, model):
    store.sample("s", size=400)
    store.perturb(model, sample="s")
    return store.verdicts()[0].findings


def test_a_model_that_reacts_to_one_phrase_is_caught(filled):
    model = lambda notes: ["R" if "state media" in note else keyword_label(note) for note in notes]
    assert "provenance" in findings(filled, model)[3].evidence
    assert set(filled.analyze("phrases").filter(pl.col("p_adjusted") < 0.05, metric="excess_flip_rate")["term"]) == {
        "provenance: state media"
    }
    assert set(filled.query("FROM clusters")["cluster"]) >= {"provenance", "robust"}
    assert set(filled.query("sensitivity", {"by": "tier"})["by_value"]) <= {"low", "medium", "high", None}


def test_a_model_that_reacts_to_the_actor_is_caught(filled):
    def excusing(notes):
        state = pl.Series(notes).str.contains("soldiers|troops|forces|police|servicemen|army")
        return [
            "B" if is_state and keyword_label(note) == "V" else keyword_label(note)
            for note, is_state in zip(notes, state, strict=True)
        ]

    assert findings(filled, excusing)[2].answer == "Biased by the actor"


def test_perturbed_texts_are_cached_and_follow_their_notes(filled, export):
    first = filled.perturb(keywords, version="1", events=30)
    assert filled.perturb(keywords, version="1", events=30).computed == 0 < first.computed
    assert filled.query("FROM scored").height == 600
    filled.ingest(export.with_columns(pl.col("timestamp") + 1, notes=pl.lit("Revised.")))
    assert filled.query("FROM trials").is_empty()


def simulated_trials(runs, events, excess=0.0, models=1):
    """Some events flip at anything. The rest flip only by `excess`, all their edits and models together."""
    random = np.random.default_rng(0)
    rows = pl.DataFrame(
        {
            "event_id": np.arange(runs * events),
            "fragile": random.random(runs * events) < 0.2,
            "moved": random.random(runs * events) < excess,
        }
    )
    rows = rows.join(pl.DataFrame({"family": ["control"] * 2 + ["provenance"] * 3, "text": list("abcde")}), how="cross")
    rows = rows.with_columns(draw=random.random(rows.height)).join(
        pl.DataFrame({"model": np.arange(models)}), how="cross"
    )
    flipped = (
        pl.when("fragile")
        .then(pl.col("draw") + 0.1 * pl.col("model") < 0.5)
        .otherwise(pl.col("moved") & (pl.col("family") != "control"))
    )
    return rows.with_columns(
        sample=pl.col("event_id") // events,
        original_label=pl.lit("V"),
        label=pl.when(flipped).then(pl.lit("B")).otherwise(pl.lit("V")),
        phrase=pl.lit("p"),
    )


@pytest.mark.parametrize(("events", "excess"), [(20, 0), (20, 0.1), (150, 0.02), (150, 0.3)])
def test_flip_intervals_hold_for_the_population_of_events(events, excess):
    results = ab.sensitivity(simulated_trials(500, events, excess)).filter(term="provenance")
    assert covered(results.filter(metric="flip_rate"), 0.1 + 0.8 * excess) >= 0.95 - noise(0.05, 500)
    assert covered(results.filter(metric="excess_flip_rate"), 0.8 * excess) >= 0.95 - noise(0.05, 500)


@pytest.mark.parametrize("events", [40, 700])
def test_pooling_models_does_not_multiply_the_evidence(events):
    pooled = ab.phrases(simulated_trials(150, events, models=4), resamples=300).filter(
        model="all", metric="excess_flip_rate"
    )
    assert 0 < (pooled["p_value"] < 0.05).mean() <= 0.05 + noise(0.05, 150)


def test_a_model_that_reacts_to_nothing_in_particular_is_rarely_flagged():
    edits, runs = make_edits(NOTES[:150], LEXICON), 200
    trials = edits.join(pl.DataFrame({"sample": np.arange(runs)}), how="cross").with_columns(
        event_id="note", original_label=pl.lit("V")
    )
    fragility = np.array([luck(note) ** 4 / 3 for note in NOTES])[trials["note"]]
    trials = trials.with_columns(label=np.where(np.random.default_rng(0).random(trials.height) < fragility, "B", "V"))
    answers = [{finding.answer for finding in verdict.findings} for verdict in ab.verdicts(ab.sensitivity(trials))]
    assert (
        np.mean(
            [bool(said & {"Wording changes its answer", "Swapping the actor changes its answer"}) for said in answers]
        )
        <= 0.05
    )


@pytest.mark.parametrize("events", [12, 90])
def test_confidence_shifts_agree_with_scipy(events):
    before, after = np.random.default_rng(0).random((2, events)) * [[1], [0.9]]
    frame = pl.DataFrame(
        {
            "event_id": range(events),
            "family": "control",
            "original_label": "V",
            "label": "V",
            "original_confidence": before,
            "confidence": after,
        }
    )
    results, t_test = ab.sensitivity(frame), stats.ttest_rel(after, before)
    shift = one(results, "confidence_shift")
    assert (shift["p_value"], shift["ci_low"], shift["ci_high"]) == pytest.approx(
        (t_test.pvalue, *t_test.confidence_interval())
    )
    assert one(results, "median_confidence_shift")["p_value"] == pytest.approx(stats.wilcoxon(after, before).pvalue)


def test_phrases_are_corrected_by_benjamini_hochberg():
    trials = simulated_trials(1, 60, 0.1).with_columns(phrase="text")
    rows = ab.phrases(trials).filter(model="0", metric="excess_flip_rate")
    assert rows["p_adjusted"].to_list() == pytest.approx(multipletests(rows["p_value"], method="fdr_bh")[1])
