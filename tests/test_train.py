import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
import transformers
from sklearn.metrics import f1_score

import acledbias as ab
from acledbias.train import fitting, objective
from acledbias.train.batches import edited
from acledbias.train.learners import Lora
from acledbias.train.recipes import RECIPES
from acledbias.train.splits import split_events
from tests.helpers import SMOL, one

QUICK = {"epochs": 3, "learning_rate": 1e-3, "batch_size": 16}


@pytest.fixture
def world(store):
    store.ingest(ab.synthetic_events(900, countries=2))
    return store


def test_splits_share_no_id_or_text_and_are_balanced(store, export):
    copies = export.with_columns(
        pl.col("event_id_cnty") + "b", notes="Looting: " + pl.col("notes").str.replace("^[A-Z][a-z ]+: ", "")
    )
    store.ingest([export, copies])
    events, reserved = store.read("events"), pl.col("event_id").is_in(export["event_id_cnty"][:100].implode())
    splits = split_events(events.lazy(), reserved, ab.ACLED, per_class=60, seed=0)
    train, dev = (
        set(part.join(events, on="event_key")["event_id"].str.strip_suffix("b")) for part in (splits.train, splits.dev)
    )
    assert not train & dev
    assert not (train | dev) & set(export["event_id_cnty"][:100])
    assert set(splits.train["gold"].value_counts()["count"]) == {60}


def test_a_small_run_has_a_small_dev_set(filled):
    splits = split_events(filled.read("events").lazy(), pl.lit(False), ab.ACLED, per_class=2, seed=0)
    assert splits.dev.height == splits.train.height == 12


def test_balancing_under_the_cap_drops_no_row(store, export):
    store.ingest(export)
    balanced, whole = (
        split_events(store.read("events").lazy(), pl.lit(False), ab.ACLED, per_class=cap, seed=0).train
        for cap in (10_000, None)
    )
    assert set(balanced["event_key"]) == set(whole["event_key"])
    sizes = dict(whole["gold"].value_counts().rows())
    assert dict(balanced["gold"].value_counts().rows()) == {
        label: min(5 * size, max(sizes.values())) for label, size in sizes.items()
    }


def test_edits_made_together_leave_each_other_whole():
    spans = [(0, 1, "The"), (0, 0, "So "), (6, 6, " here"), (11, 11, " So it goes.")]
    torch.manual_seed(0)
    made = {edited("A bull ran.", [spans]) for _ in range(300)}
    assert made == {
        f"{start} bull{middle} ran.{end}"
        for start in ("A", "The", "So A")
        for middle in ("", " here")
        for end in ("", " So it goes.")
    } - {"A bull ran."}


@pytest.mark.parametrize(
    ("recipe", "base", "fair"),
    [("encoder", "bert", False), ("encoder", "bert", True), ("lora", "llama", False), ("lora", "llama", True)],
)
def test_tiny_models_learn_and_an_audit_leaves_out_what_they_saw(world, tiny, recipe, base, fair):
    seen, held_out = world.query("SELECT country FROM events GROUP BY 1 ORDER BY count(*) DESC")["country"]
    world.train(
        recipe,
        str(tiny(base)),
        "model",
        hold_out=held_out,
        fair=fair,
        **QUICK | {"learning_rate": 1e-3 if base == "bert" else 5e-3},
    )
    world.predict("hf:model")
    results = world.analyze("classification")
    assert one(results, "accuracy", country=held_out)["estimate"] > 0.5  # Guessing gets a third.
    assert world.query("SELECT count(*) FROM scored WHERE country = $c", {"c": seen}).item() < 150
    assert held_out in Path("model/README.md").read_text()
    assert not list(Path("model").glob("checkpoint*"))
    with pytest.raises(ab.InputError, match="empty folder"):
        world.train(recipe, str(tiny(base)), "model")


def test_a_stopped_run_resumes_and_ends_as_it_would_have(world, tiny, monkeypatch):
    def train(output):
        return world.train("encoder", str(tiny("bert")), output, per_class=20, **QUICK)

    whole, scores, calls = train("whole"), fitting._scores, []

    def failing(prediction):
        calls.append(None)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return scores(prediction)

    monkeypatch.setattr(fitting, "_scores", failing)
    with pytest.raises(KeyboardInterrupt):
        train("stopped")
    assert train("stopped") == whole
    assert len(calls) == 4


def test_packed_notes_get_the_logits_that_they_get_alone(tiny):
    learner = Lora(str(tiny("llama")), ab.ACLED, RECIPES["lora"], None)
    rows, model = (learner.encode(["Nurses marched.", "Rebels fought soldiers for hours.", "x"]), learner.model.eval())
    alone = torch.stack([model(input_ids=torch.tensor([row])).logits[0, -1] for row in rows])
    inputs = learner.inputs(rows)
    packed = model(**inputs, output_hidden_states=True)
    assert torch.allclose(packed.logits[0], alone, atol=1e-4)
    assert torch.allclose(model.lm_head(learner.states(packed.hidden_states[-1], inputs)), alone, atol=1e-4)


def test_the_fair_terms():
    chances, gold = torch.tensor([[0.9, 0.1], [0.5, 0.5], [0.2, 0.8], [0.0, 1.0]]), torch.tensor([0, 0, 1, 0])
    assert objective.group_gap(chances, gold, torch.tensor([1, -1, 1, 0])) == pytest.approx(2 * 0.4**2)
    assert objective.group_gap(chances, gold, torch.tensor([1, 1, -1, 0])) == 0
    states = torch.tensor([[0.0, 0.0], [6.0, 0.0], [0.0, 4.0], [6.0, 4.0]])
    assert objective.inconsistency(states) == pytest.approx(4 / (12 + 16 / 3) ** 0.5)
    assert objective.inconsistency(states / 100) == pytest.approx(objective.inconsistency(states))
    assert objective.inconsistency(states[[0, 1, 0, 1]]) < 0.002
    true, said = np.random.default_rng(0).integers(0, [[4], [5]], (2, 99))
    assert objective.macro_f1(torch.tensor(true), torch.tensor(said)) == pytest.approx(
        f1_score(true, said, average="macro")
    )


def test_an_exported_adapter_answers_in_ollama_as_it_does_here(cli, world, ollama):
    world.sample("s", size=6)
    cli("train", "lora", "--base", SMOL, "-o", "adapter", "--per-class", 3, "--epochs", 1, "--batch-size", 2)
    assert json.loads(Path("adapter/adapter_config.json").read_text())["base_model_name_or_path"] == SMOL
    cli("train", "export", "adapter", "-o", "merged")
    assert isinstance(transformers.AutoConfig.from_pretrained("merged"), transformers.LlamaConfig)
    assert json.loads(Path("merged/config.json").read_text())["rope_theta"] == 100_000
    ollama.create("trained", "merged")
    for spec in ("hf:adapter", "ollama:trained"):
        world.predict(spec, sample="s", base_url=ollama.url)
    here, there = (
        part[ab.ACLED.probability_columns].to_numpy()
        for part in world.query("FROM scored ORDER BY model, event_id").partition_by("model")
    )
    assert np.abs(here - there).mean() < 0.02  # Merging in 16 bits gives 0.04.


def test_the_help_points_to_acleds_terms(cli):
    assert "acleddata.com/eula" in cli("train", "lora", "--help").out
