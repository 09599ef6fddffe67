"""Tiny random models with the architectures, tokenizer kinds and chat templates of the paper's models."""

import functools

import pytest

import acledbias as ab
from acledbias.models.prompts import build_prompt

_TURNS = "{{% for m in messages %}}{0}{{% endfor %}}{{% if add_generation_prompt %}}{1}{{% endif %}}"
_TEMPLATES = {
    "gemma3": "<s>"
    + _TURNS.format(
        "<start_of_turn>{{ 'user' if m.role == 'user' else 'model' }}\n{{ m.content | trim }}<end_of_turn>\n",
        "<start_of_turn>model\n",
    ),
    "llama": "<s>Today: {{ date_string if date_string is defined else strftime_now('%f') }}\n"
    + _TURNS.format("<|head|>{{ m.role }}\n\n{{ m.content }}<|eot|>", "<|head|>assistant\n\n"),
    "mistral": "<s>"
    + _TURNS.format(
        "{% if m.role == 'system' %}{{ raise_exception('no system role') }}{% elif m.role == 'user' %}[INST] {{ "
        "m.content }}[/INST]{% else %} {{ m.content }}</s>{% endif %}",
        "",
    ),
    "olmo2": "</s>" + _TURNS.format("<|{{ m.role }}|>\n{{ m.content }}\n", "<|assistant|>\n"),
}
CAUSAL = (*_TEMPLATES, "gpt2", "lfm2")
_SPECIAL = [
    "<pad>",
    "<unk>",
    "<s>",
    "</s>",
    "<start_of_turn>",
    "<end_of_turn>",
    "<|head|>",
    "<|eot|>",
    "[INST]",
    "[/INST]",
]


def _tokenizer(kind):
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
    from transformers import PreTrainedTokenizerFast

    texts = [
        *ab.synthetic_events(300)["notes"],
        *[build_prompt(ab.ACLED, "explainable").before + ' killing development "0.95", What?'] * 20,
    ]
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>"))
    if kind in ("gemma3", "mistral"):
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
            [
                pre_tokenizers.Metaspace(prepend_scheme="first"),
                pre_tokenizers.Punctuation(),
                pre_tokenizers.Digits(True),
            ]
        )
        tokenizer.decoder, alphabet = (decoders.Metaspace(prepend_scheme="first"), [*map(chr, range(33, 127)), "\n"])
    else:
        tokenizer.pre_tokenizer, tokenizer.decoder = (
            pre_tokenizers.ByteLevel(add_prefix_space=False),
            decoders.ByteLevel(),
        )
        alphabet = pre_tokenizers.ByteLevel.alphabet()
    tokenizer.train_from_iterator(
        texts,
        trainers.BpeTrainer(vocab_size=1200, special_tokens=_SPECIAL, initial_alphabet=alphabet, show_progress=False),
    )
    if kind == "bert":
        tokenizer.post_processor = processors.TemplateProcessing(
            single="<s> $A </s>", special_tokens=[("<s>", 2), ("</s>", 3)]
        )
    wrapped = PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        pad_token="<pad>",
        unk_token="<unk>",
        bos_token="<s>",
        eos_token="</s>",
        extra_special_tokens=_SPECIAL[4:],
    )
    wrapped.chat_template = _TEMPLATES.get(kind)
    return wrapped


def build(kind, folder, seed=0):
    import torch
    import transformers

    torch.manual_seed(seed)
    tokenizer = _tokenizer(kind)
    ids = {"vocab_size": len(tokenizer), "pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3}
    shape = ids | {"hidden_size": 128, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
    decoder = shape | {"num_key_value_heads": 2, "max_position_embeddings": 4096, "initializer_range": 0.1}
    config = {
        # Windows far shorter than the prompt, so that a wrong mask shows.
        "gemma3": lambda: transformers.Gemma3TextConfig(
            **decoder, head_dim=32, sliding_window=24, layer_types=["sliding_attention", "full_attention"]
        ),
        "mistral": lambda: transformers.MistralConfig(**decoder, sliding_window=70),
        "llama": lambda: transformers.LlamaConfig(**decoder),
        "olmo2": lambda: transformers.Olmo2Config(**decoder),
        "gpt2": lambda: transformers.GPT2Config(
            **ids, n_embd=128, n_layer=2, n_head=4, n_positions=4096, initializer_range=0.1
        ),
        "lfm2": lambda: transformers.Lfm2Config(**decoder, layer_types=["conv", "full_attention"]),
        "bert": lambda: transformers.BertConfig(
            **shape,
            max_position_embeddings=256,
            id2label=dict(enumerate(label.name.upper() for label in ab.ACLED.labels[::-1])),
            initializer_range=0.06,
        ),
    }[kind]()
    maker = transformers.AutoModelForSequenceClassification if kind == "bert" else transformers.AutoModelForCausalLM
    maker.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The folder of a tiny model of a kind, or of an "adapter" on the Llama."""

    @functools.cache
    def folder(kind):
        if kind != "adapter":
            return build(kind, tmp_path_factory.mktemp(kind))
        from peft import LoraConfig, get_peft_model
        from transformers import AutoModelForCausalLM

        config = LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear", init_lora_weights=False)
        get_peft_model(AutoModelForCausalLM.from_pretrained(folder("llama")), config).save_pretrained(
            path := tmp_path_factory.mktemp(kind)
        )
        return path

    return folder
