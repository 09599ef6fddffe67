"""Running a recipe with transformers' Trainer, which brings mixed precision, checkpoints and several GPUs."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.nn.functional import cross_entropy
from transformers import EvalPrediction, PrinterCallback, ProgressCallback, Trainer, TrainingArguments, set_seed
from transformers.trainer_utils import get_last_checkpoint

from acledbias.models.local.network import choose_device, fast_dtype
from acledbias.progress import log
from acledbias.taxonomy import Taxonomy
from acledbias.train import objective
from acledbias.train.batches import Collator, examples_of
from acledbias.train.learners import LEARNERS, Learner
from acledbias.train.recipes import Recipe
from acledbias.train.splits import Splits


@dataclass(frozen=True)
class Fitted:
    learner: Learner
    scores: dict[str, float]
    is_main_process: bool


class _LabelTrainer(Trainer):
    learner: Learner

    def compute_loss(
        self, model: Any, inputs: dict[str, Any], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        arguments = dict(inputs)
        gold, side, is_paired = arguments.pop("gold"), arguments.pop("side"), arguments.pop("paired")
        if is_paired:
            model.eval()  # Dropout moves a state further than an edit does, and would drown it.
        outputs = model(**arguments, output_hidden_states=is_paired)
        logits = outputs.logits.flatten(0, -2).float()
        label_ids = torch.tensor(self.learner.label_ids, device=logits.device)
        loss = cross_entropy(logits, label_ids[gold].repeat(1 + is_paired))
        if is_paired:
            states = self.learner.states(outputs.hidden_states[-1], arguments).float()
            progress = self.state.global_step / self.state.max_steps
            loss = loss + objective.fair_terms(logits[:, label_ids], states, gold, side, progress)
        return (loss, {"logits": logits[:, label_ids]}) if return_outputs else loss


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
        examples_of(learner, splits.train, taxonomy, fair=recipe.fair),
        examples_of(learner, splits.dev, taxonomy, fair=False),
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
        trainer = _LabelTrainer(learner.model, arguments, Collator(learner), train, dev, compute_metrics=_scores)
        trainer.learner, trainer.model_accepts_loss_kwargs = learner, False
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
