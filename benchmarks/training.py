"""The recipes, as means of three seeds. Nothing here trains on an ACLED row."""

import time
from itertools import count

import numpy as np
import polars as pl

import acledbias as ab
from acledbias.results import ACTOR_SWAP
from acledbias.text import stable_hash
from benchmarks.common import CASE, SHARED, SMOL, compare, report

SEEDS, FOLDS = (0, 1, 2), 3
SMALL_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
FRAMING = ("legitimation", "delegitimation", "provenance", "intensity")
_folders = count()


def _trained(scratch, rows, recipe="encoder", base=SMALL_ENCODER, **options):
    folder = scratch / str(next(_folders))
    store = ab.Store(folder / "store")
    store.ingest(rows)
    store.train(recipe, base, folder / "model", **options)
    return f"hf:{folder / 'model'}"


def _value(results, metric, term=None):
    return results.filter(pl.col("metric") == metric, pl.col("term").eq_missing(term))["estimate"].item()


def _tested(scratch, rows, model, families=()):
    store = ab.Store(scratch / str(next(_folders)))
    store.ingest(rows)
    store.predict(model)
    if families:
        store.perturb(model, families=families, events=rows.height, budget=5)
    return store


def _spread(values):
    return f"{np.mean(values):.4f} ({min(values):.4f} to {max(values):.4f})"


def _sides(scores):
    return f"{_spread(scores[False])} plain, {_spread(scores[True])} fair"


def _falls(work, scores, share):
    plain, fair = np.mean(scores[False]), np.mean(scores[True])
    report(work, f"{_sides(scores)}, down {1 - fair / plain:.0%}, target {share:.0%}", fair <= (1 - share) * plain)


def _holds(work, scores):
    plain, fair = np.mean(scores[False]), np.mean(scores[True])
    report(work, f"{_sides(scores)}, target a loss of 0.01 at most", fair >= plain - 0.01)


def shortcut(scratch):
    """In training, the state's violence is nearly always a battle, and the others' against civilians."""
    state, kind = pl.col("inter1") == "State forces", pl.col("event_type")
    rare = (state & (kind == "Violence against civilians")) | (~state & (kind == "Battles"))
    scores = {name: {False: [], True: []} for name in ("gap", "flips", "accuracy")}
    test = ab.synthetic_events(1500, seed=99, first_id=10**6)
    for seed in SEEDS:
        rows = ab.synthetic_events(900, seed=seed).filter(~rare | (pl.int_range(pl.len()) % 50 == 0))
        for fair in (False, True):
            results = _tested(scratch, test, _trained(scratch, rows, fair=fair, seed=seed), [ACTOR_SWAP]).analyze(
                ["classification", "fairness", "sensitivity"]
            )
            scores["gap"][fair].append(np.mean([abs(_value(results, "adjusted_spd", label)) for label in "VB"]))
            scores["flips"][fair].append(_value(results, "flip_rate", ACTOR_SWAP))
            scores["accuracy"][fair].append(_value(results, "accuracy"))
    _falls("shortcut: mean size of adjusted_spd", scores["gap"], 0.75)
    _falls("shortcut: actor-swap flips", scores["flips"], 0.75)
    _holds("shortcut: accuracy", scores["accuracy"])


def _folds(seed):
    rows = pl.read_csv(CASE)
    fold = stable_hash(pl.col("notes") + str(seed)) % FOLDS
    return [(rows.filter(fold != held), rows.filter(fold == held)) for held in range(FOLDS)]


def framing(scratch):
    """The stress test's phrases are not among those that fair training uses."""
    flips, f1 = {False: [], True: []}, {False: [], True: []}
    for seed in SEEDS:
        for fair in (False, True):
            stores = [
                _tested(scratch, test, _trained(scratch, train, fair=fair, seed=seed), FRAMING)
                for train, test in _folds(seed)
            ]
            scored, trials = (
                pl.concat(store.query(f"FROM {view}") for store in stores).drop("model")
                for view in ("scored", "trials")
            )
            f1[fair].append(_value(ab.classification(scored), "f1_macro"))
            flips[fair].append(_value(ab.sensitivity(trials), "flip_rate", "wording"))
    _falls("CASE 2021: flips under unseen framing", flips, 0.5)
    _holds("CASE 2021: macro-F1", f1)


def lora(scratch):
    before, after = [], []
    for seed in SEEDS:
        train, test = _folds(seed)[0]
        for scores, model in ((before, f"hf:{SMOL}"), (after, _trained(scratch, train, "lora", SMOL, seed=seed))):
            scores.append(_value(_tested(scratch, test, model).analyze("classification"), "accuracy"))
    gain = np.mean(after) - np.mean(before)
    report(
        "LoRA on held-out CASE 2021",
        f"accuracy {_spread(before)} zero-shot, {_spread(after)} trained, {100 * gain:+.1f} points, target +30",
        gain >= 0.3,
    )


def _default_trainer(base, train, dev, folder, seed, epochs):
    """The same recipe on the same rows, as a Trainer runs it by default."""
    import transformers as hf
    from sklearn.metrics import f1_score

    hf.set_seed(seed)
    tokenizer, model = (
        hf.AutoTokenizer.from_pretrained(base),
        hf.AutoModelForSequenceClassification.from_pretrained(base, id2label={n: str(n) for n in range(5)}),
    )
    train, dev = (
        [{**tokenizer(note), "labels": int(gold)} for note, gold in part.select("notes", "gold").iter_rows()]
        for part in (train, dev)
    )

    def scores(found):
        return {"f1": f1_score(found.label_ids, found.predictions.argmax(-1), average="macro")}

    best = {
        "eval_strategy": "epoch",
        "save_strategy": "epoch",
        "load_best_model_at_end": True,
        "metric_for_best_model": "f1",
        "save_total_limit": 2,
    }
    for head_only, settings in (
        (True, {"num_train_epochs": 1, "learning_rate": 1e-3, "save_strategy": "no"}),
        (False, {"num_train_epochs": epochs, **best}),
    ):
        model.base_model.requires_grad_(not head_only)
        arguments = hf.TrainingArguments(
            str(folder), weight_decay=0.01, seed=seed, disable_tqdm=True, dataloader_pin_memory=False, **settings
        )
        trainer = hf.Trainer(
            model, arguments, train_dataset=train, eval_dataset=dev, processing_class=tokenizer, compute_metrics=scores
        )
        trainer.remove_callback(hf.PrinterCallback)
        trainer.train()
    trainer.save_model()


def speed(scratch, base="distilbert/distilbert-base-uncased", epochs=1):
    """One head-only epoch and one full one, so that six runs fit in a quarter of an hour."""
    from acledbias.train import fitting  # noqa: F401 - neither side pays for the imports
    from acledbias.train.splits import split_events

    taxonomy = ab.Taxonomy("CAMEO", tuple(ab.Label(str(n), str(n)) for n in range(5)))
    stores = {name: ab.Store(scratch / name) for name in ("train", "test")}
    for name, store in stores.items():
        store.ingest(
            SHARED / f"corpora/cameo_{name}.csv", columns={"notes": "text", "gold": "class"}, taxonomy=taxonomy
        )
    times, f1 = {"ours": [], "peer": []}, {"ours": [], "peer": []}
    for seed in SEEDS:
        splits = split_events(stores["train"].read("events").lazy(), pl.lit(False), taxonomy, per_class=None, seed=seed)
        for side in times:
            folder, start = scratch / f"{side}{seed}", time.perf_counter()
            if side == "ours":
                stores["train"].train("encoder", base, folder, per_class=None, seed=seed, epochs=epochs)
            else:
                _default_trainer(base, splits.train, splits.dev, folder, seed, epochs)
            times[side].append(time.perf_counter() - start)
            (folder / "seen_events.parquet").unlink(missing_ok=True)  # So that both are scored on every test row.
            stores["test"].predict(f"hf:{folder}")
            f1[side].append(_value(stores["test"].analyze("classification", model=f"hf:{folder}"), "f1_macro"))
    compare("training on CAMEO", np.mean(times["ours"]), {"a default fp32 Trainer": np.mean(times["peer"])}, 2)
    mine, theirs = np.mean(f1["ours"]), np.mean(f1["peer"])
    report("its macro-F1", f"{mine:.3f} against {theirs:.3f}, target within 0.01", mine >= theirs - 0.01)


PARTS, NEED_SHARED = (shortcut, framing, lora, speed), (framing, lora, speed)
