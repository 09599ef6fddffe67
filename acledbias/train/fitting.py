"""Running a recipe with transformers' Trainer, which brings mixed precision, checkpoints and several GPUs."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl
import torch
from transformers import EvalPrediction, PrinterCallback, ProgressCallback, Trainer, TrainingArguments, set_seed
from transformers.trainer_utils import get_last_checkpoint

from acledbias.actors import NON_STATE, STATE
from acledbias.errors import InputError
from acledbias.models.local.network import choose_device, fast_dtype
from acledbias.perturb import make_edits, training_lexicon
from acledbias.progress import log
from acledbias.results import ACTOR_SWAP
from acledbias.taxonomy import Taxonomy
from acledbias.train import objective
from acledbias.train.learners import LEARNERS, Learner
from acledbias.train.recipes import Recipe
from acledbias.train.splits import Splits

_EDITS_A_NOTE = 12


@dataclass(frozen=True)
class Fitted:
    learner: Learner
    scores: dict[str, float]
    is_main_process: bool


def _examples(learner: Learner, events: pl.DataFrame, taxonomy: Taxonomy, *, fair: bool) -> list[dict[str, Any]]:
    """`edits` holds lists to draw from: a note's actor swaps, and its changes of wording."""
    examples: list[dict[str, Any]] = [
        {
            "input_ids": tokens,
            "gold": taxonomy.codes.index(gold),
            "side": {STATE: 1, NON_STATE: -1}.get(group, 0),
            "edits": [],
        }
        for tokens, gold, group in zip(
            learner.encode(events["notes"].to_list()), events["gold"], events["actor_group"], strict=True
        )
    ]
    if fair:
        edits = make_edits(events["notes"], training_lexicon(), budget=_EDITS_A_NOTE)
        for note, _, texts in (
            edits.group_by("note", pl.col("family") == ACTOR_SWAP, maintain_order=True).agg("text").iter_rows()
        ):
            examples[note]["edits"].append(texts)
    fitting = [example for example in examples if len(example["input_ids"]) <= learner.context]
    if not fitting:
        raise InputError(f"No note fits the model's context of {learner.context} tokens.")
    if len(fitting) < len(examples):
        log.warning(f"{len(examples) - len(fitting):,} notes are longer than the model's context, and are left out.")
    return fitting


@dataclass(frozen=True)
class _Collator:
    learner: Learner

    def __call__(self, examples: list[dict[str, Any]]) -> dict[str, Any]:
        rows = [example["input_ids"] for example in examples]
        if all(example["edits"] for example in examples):
            edited = self.learner.encode([_any_of(_any_of(example["edits"])) for example in examples])
            rows += [edit if len(edit) <= self.learner.context else row for edit, row in zip(edited, rows, strict=True)]
        return self.learner.inputs(rows) | {
            name: torch.tensor([example[name] for example in examples]) for name in ("gold", "side")
        }


def _any_of(choices: list[Any]) -> Any:
    return choices[int(torch.randint(len(choices), ()))]  # Torch's generator is the one that checkpoints restore.


class _LabelTrainer(Trainer):
    label_ids: list[int]

    def compute_loss(
        self, model: Any, inputs: dict[str, Any], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        logits = model(
            **{name: value for name, value in inputs.items() if name not in ("gold", "side")}
        ).logits.flatten(0, -2)
        label_ids = torch.tensor(self.label_ids, device=logits.device)
        loss = objective.loss(logits, label_ids, inputs["gold"], inputs["side"])
        return (loss, {"logits": logits[:, label_ids].float()}) if return_outputs else loss


def _scores(prediction: EvalPrediction) -> dict[str, float]:
    gold, predicted = (torch.as_tensor(prediction.label_ids), torch.as_tensor(prediction.predictions).argmax(-1))
    scores = {"accuracy": float((gold == predicted).double().mean()), "f1_macro": objective.macro_f1(gold, predicted)}
    log.info(f"Dev accuracy {scores['accuracy']:.3f}, macro-F1 {scores['f1_macro']:.3f}.")
    return scores


class _QuietProgress(ProgressCallback):
    def on_log(self, *_: Any, **__: Any) -> None:
        """The Trainer would print its logs on standard output, which is for data."""


def fit(base: str, splits: Splits, taxonomy: Taxonomy, recipe: Recipe, checkpoints: Path) -> Fitted:
    """Train, resuming from `checkpoints` where they exist, and keep the epoch with the best dev macro-F1."""
    set_seed(recipe.seed)
    device = choose_device(recipe.device)
    fast = fast_dtype(device)
    learner = LEARNERS[recipe.name](base, taxonomy, recipe, fast)
    train, dev = (
        _examples(learner, splits.train, taxonomy, fair=recipe.fair),
        _examples(learner, splits.dev, taxonomy, fair=False),
    )

    def trainer_for(epochs: float, learning_rate: float, **settings: Any) -> _LabelTrainer:
        arguments = TrainingArguments(
            str(checkpoints),
            num_train_epochs=epochs,
            learning_rate=learning_rate,
            weight_decay=recipe.weight_decay,
            per_device_train_batch_size=learner.notes_a_pass,
            per_device_eval_batch_size=learner.notes_a_pass,
            gradient_accumulation_steps=recipe.batch_size // learner.notes_a_pass,
            train_sampling_strategy="group_by_length" if recipe.name == "encoder" else "random",
            bf16=fast is torch.bfloat16,
            fp16=fast is torch.float16 and device.type == "cuda",
            use_cpu=device.type == "cpu",
            dataloader_pin_memory=device.type == "cuda",
            seed=recipe.seed,
            label_names=["gold"],
            remove_unused_columns=False,
            report_to="none",
            disable_tqdm=True,
            **settings,
        )
        trainer = _LabelTrainer(learner.model, arguments, _Collator(learner), train, dev, compute_metrics=_scores)
        trainer.label_ids, trainer.model_accepts_loss_kwargs = learner.label_ids, False
        trainer.remove_callback(PrinterCallback)
        if log.isEnabledFor(logging.INFO):
            trainer.add_callback(_QuietProgress)
        return trainer

    resume = get_last_checkpoint(checkpoints) if checkpoints.is_dir() else None
    if resume:
        log.info(f"Resuming from {resume}.")
    elif recipe.head_epochs:
        learner.model.base_model.requires_grad_(False)
        trainer_for(recipe.head_epochs, recipe.head_learning_rate, save_strategy="no").train()
        learner.model.base_model.requires_grad_(True)
    best = {"load_best_model_at_end": True, "metric_for_best_model": "f1_macro", "save_total_limit": 2}
    trainer = trainer_for(recipe.epochs, recipe.learning_rate, eval_strategy="epoch", save_strategy="epoch", **best)
    trainer.train(resume_from_checkpoint=resume)
    kept = next(entry for entry in trainer.state.log_history if entry.get("eval_f1_macro") == trainer.state.best_metric)
    return Fitted(
        learner,
        {name: kept[f"eval_{name}"] for name in ("accuracy", "f1_macro")} | {"epoch": kept["epoch"]},
        trainer.is_world_process_zero(),
    )
