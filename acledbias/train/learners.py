"""The two kinds of model that can be trained: how each is loaded, fed and saved."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch
import transformers
from torch import Tensor

from acledbias.errors import InputError, first_line
from acledbias.models.checkpoint import Checkpoint
from acledbias.models.local.chat import Chat
from acledbias.models.local.network import context_of, load_model, load_tokenizer, quiet_transformers
from acledbias.models.local.scoring import classifier_tokens
from acledbias.models.prompts import build_prompt
from acledbias.taxonomy import Taxonomy
from acledbias.train.recipes import Recipe


class Learner(ABC):
    model: Any
    tokenizer: Any
    label_ids: list[int]
    """Where each label is among the logits."""
    context: int
    notes_a_pass: int

    @abstractmethod
    def encode(self, notes: Sequence[str]) -> list[list[int]]: ...

    @abstractmethod
    def inputs(self, rows: list[list[int]]) -> dict[str, Tensor]:
        """The model's arguments. Its logits then have one row for each of `rows`."""

    @abstractmethod
    def states(self, hidden: Tensor, inputs: dict[str, Tensor]) -> Tensor:
        """Of the last layer's states, the one that each row's label is read from."""


class Encoder(Learner):
    def __init__(self, base: str, taxonomy: Taxonomy, recipe: Recipe, fast: torch.dtype | None) -> None:
        checkpoint, names = Checkpoint.find(base), dict(enumerate(label.name for label in taxonomy.labels))
        quiet_transformers()
        try:
            self.model = transformers.AutoModelForSequenceClassification.from_pretrained(
                checkpoint.folder,
                id2label=names,
                label2id={name: at for at, name in names.items()},
                num_labels=len(names),
                ignore_mismatched_sizes=True,
                dtype=torch.float32,
                trust_remote_code=False,
            )
        except (OSError, ValueError) as error:
            raise InputError(f"{base} cannot be made a classifier: {first_line(error)}") from error
        self.tokenizer = load_tokenizer(checkpoint)
        if self.tokenizer.pad_token is None:
            self.tokenizer.pad_token = self.tokenizer.eos_token
        self.model.config.pad_token_id = self.tokenizer.pad_token_id
        self.label_ids, self.notes_a_pass = list(names), recipe.batch_size
        self.context = context_of(self.model.config, self.tokenizer, is_classifier=True)

    def encode(self, notes: Sequence[str]) -> list[list[int]]:
        return classifier_tokens(self.tokenizer, notes)

    def inputs(self, rows: list[list[int]]) -> dict[str, Tensor]:
        return dict(self.tokenizer.pad({"input_ids": rows}, padding_side="right", return_tensors="pt"))

    def states(self, hidden: Tensor, inputs: dict[str, Tensor]) -> Tensor:
        if int(inputs["input_ids"][0, 0]) == self.tokenizer.cls_token_id:
            return hidden[:, 0]
        return hidden[range(len(hidden)), inputs["attention_mask"].sum(1) - 1]


class Lora(Learner):
    """The loss is on the label's first token alone, so the model learns a probability and no written confidence."""

    def __init__(self, base: str, taxonomy: Taxonomy, recipe: Recipe, fast: torch.dtype | None) -> None:
        from peft import LoraConfig, get_peft_model

        checkpoint, prompt = Checkpoint.find(base), build_prompt(taxonomy)
        if checkpoint.is_classifier or checkpoint.base:
            raise InputError(f"`train lora` needs a causal language model as its base, and {base} is none.")
        self.tokenizer = load_tokenizer(checkpoint)
        self._chat = Chat(self.tokenizer, prompt, prompt.lead_in)
        self._common, self.label_ids = self._chat.label_tokens()
        model = load_model(checkpoint, fast if fast is torch.bfloat16 else torch.float32)
        model.config.use_cache = False
        self.context = context_of(model.config.get_text_config(), self.tokenizer, is_classifier=False)
        settings: dict[str, Any] = {"r": recipe.rank, "lora_alpha": recipe.alpha, "lora_dropout": recipe.dropout}
        self.model = get_peft_model(model, LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear", **settings))
        self.model.peft_config["default"].base_model_name_or_path = checkpoint.portable_name(base)
        # Attention over a packed row grows with its square.
        self.notes_a_pass = next(size for size in range(8, 0, -1) if recipe.batch_size % size == 0)

    def encode(self, notes: Sequence[str]) -> list[list[int]]:
        return [row + self._common for row in self._chat.encode(notes)]

    def inputs(self, rows: list[list[int]]) -> dict[str, Tensor]:
        """One row: the prompt once, then the notes. Each note sees the prompt and itself."""
        prefix = self._chat.prefix if all(row[: len(self._chat.prefix)] == self._chat.prefix for row in rows) else []
        parts = [prefix, *(row[len(prefix) :] for row in rows)]
        owner = torch.tensor([number for number, part in enumerate(parts) for _ in part])
        positions = [*range(len(prefix)), *(at for row in rows for at in range(len(prefix), len(row)))]
        return {
            "input_ids": torch.tensor([[token for part in parts for token in part]]),
            "position_ids": torch.tensor([positions]),
            "attention_mask": ((owner[:, None] == owner) | (owner == 0)).tril()[None, None],
            "logits_to_keep": torch.tensor(list(accumulate(map(len, parts)))[1:]) - 1,
        }

    def states(self, hidden: Tensor, inputs: dict[str, Tensor]) -> Tensor:
        return hidden[0, inputs["logits_to_keep"]]


LEARNERS = {"encoder": Encoder, "lora": Lora}
