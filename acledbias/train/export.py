"""Merging an adapter into its base, for Ollama."""

import json
import shutil
from pathlib import Path

import torch

from acledbias.errors import InputError
from acledbias.models.checkpoint import SEEN_EVENTS, Checkpoint
from acledbias.models.local.chat import Chat
from acledbias.models.local.network import load_model, load_tokenizer
from acledbias.models.prompts import Prompt

_MESSAGE = "{{ .Prompt }}"


def export_merged(checkpoint: Checkpoint, prompt: Prompt, output: Path) -> None:
    if checkpoint.base is None or checkpoint.is_classifier:
        raise InputError(
            f"{checkpoint.folder} is no adapter of a causal model. `train export` takes the output of `train lora`."
        )
    tokenizer = load_tokenizer(checkpoint)
    # In 16 bits, much of a small adapter would be rounded away as it is added.
    load_model(checkpoint, torch.float32).merge_and_unload().save_pretrained(output)
    # Ollama ignores the `rope_parameters` that transformers saves, and would serve another model without a word.
    config = {**checkpoint.base.config, "dtype": "float32", "torch_dtype": "float32"}
    rope = config.get("rope_parameters") or {}
    flat = {"rope_theta": rope["rope_theta"], "rope_scaling": rope} if "rope_theta" in rope else {}
    (output / "config.json").write_text(json.dumps(flat | config, indent=2), encoding="utf-8")
    tokenizer.save_pretrained(output)
    for name in (SEEN_EVENTS, "README.md"):
        if (checkpoint.folder / name).exists():
            shutil.copy(checkpoint.folder / name, output)
    # The template ends with the words that training began each reply with, so the next token is the label.
    template = Chat(tokenizer, Prompt(prompt.taxonomy, "", "", prompt.form, prompt.words), prompt.lead_in).render(
        _MESSAGE
    )
    if tokenizer.bos_token and tokenizer("x")["input_ids"][0] == tokenizer.bos_token_id:
        template = template.removeprefix(tokenizer.bos_token)  # Ollama adds it.
    if '"""' in template or template.count("{{") > 1:
        raise InputError("This model's chat template cannot be written as an Ollama template.")
    (output / "Modelfile").write_text(f'FROM .\nTEMPLATE """{template}"""\nPARAMETER temperature 0\n', encoding="utf-8")
