"""Loading a model so that it runs fast, in 16 bits, or exactly, in 32, from one set of weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import transformers
from torch import nn

from acledbias.errors import InputError, ModelError, first_line, listing, needs_extra
from acledbias.models.checkpoint import Checkpoint
from acledbias.models.protocol import ModelOptions

# Narrower layers, such as a classifier's last, cost nothing in full precision.
_NARROWEST_FAST_LAYER = 128
# Up to this many weights, an fp32 copy is kept, which is faster than widening them each time.
_SMALL_MODEL = 500_000_000


def choose_device(asked: str | None) -> torch.device:
    try:
        device = torch.device(asked or torch.accelerator.current_accelerator(check_available=True) or "cpu")
        torch.zeros(1, device=device)
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"The device {asked!r} cannot be used here: {first_line(error)}.") from error
    return device


def fast_dtype(device: torch.device) -> torch.dtype | None:
    """The 16-bit type that the device multiplies natively. An emulated one is slower than fp32."""
    if device.type == "cpu":
        abilities = torch.cpu.get_capabilities()
        return torch.bfloat16 if abilities.get("avx512_bf16") or abilities.get("amx_bf16") else None
    if device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False):
        return torch.bfloat16
    return torch.float16


def quiet_transformers() -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()


def context_of(config: Any, tokenizer: Any, *, is_classifier: bool) -> int:
    """RoBERTa's config counts two positions more than it can use, and some chat tokenizers state too few."""
    positions, stated = getattr(config, "max_position_embeddings", None), tokenizer.model_max_length
    return int(min(positions or stated, stated) if is_classifier else positions or stated)


def load_tokenizer(checkpoint: Checkpoint) -> Any:
    own = checkpoint.base is None or (checkpoint.folder / "tokenizer_config.json").exists()
    return transformers.AutoTokenizer.from_pretrained(checkpoint.folder if own else checkpoint.base.folder)  # type: ignore[union-attr]


def load_model(checkpoint: Checkpoint, dtype: torch.dtype | str = "auto", labels: int | None = None) -> Any:
    """An adapter comes wrapped around its base. No code from the model's folder is run."""
    quiet_transformers()
    base = checkpoint.base or checkpoint
    kind: Any = (
        transformers.AutoModelForSequenceClassification
        if checkpoint.is_classifier
        else transformers.AutoModelForCausalLM
    )
    if not checkpoint.is_classifier and any("MaskedLM" in name for name in base.config.get("architectures") or ()):
        raise InputError(f"{base.folder} is an encoder with no classifier on top. Give it one with `train encoder`.")
    try:
        sizing = {"num_labels": labels} if checkpoint.base and checkpoint.is_classifier else {}
        model, report = kind.from_pretrained(
            base.folder, dtype=dtype, output_loading_info=True, trust_remote_code=False, **sizing
        )
        if checkpoint.base:
            with needs_extra("models"):
                from peft import PeftModel
            return PeftModel.from_pretrained(model, checkpoint.folder)
    except InputError:
        raise
    except Exception as error:
        raise ModelError(f"Cannot load the model in {checkpoint.folder}: {first_line(error)}") from error
    if report["missing_keys"]:
        raise ModelError(
            f"{base.folder} lacks weights, so it would answer at random: {listing(report['missing_keys'], 3)}."
        )
    return model


class _TwoSpeedLinear(nn.Linear):
    """Most checkpoints are saved in 16 bits. Widening them as they are needed is exact, and halves the memory."""

    fast_weight: torch.Tensor | None

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        device = input.device.type
        if self.fast_weight is not None and torch.is_autocast_enabled(device):
            return nn.functional.linear(input, self.fast_weight, self.bias)
        with torch.autocast(device, enabled=False):
            return nn.functional.linear(input.float(), self.weight.float(), self.bias)


class Network:
    def __init__(self, checkpoint: Checkpoint, options: ModelOptions) -> None:
        self.device = choose_device(options.get("device"))
        self.fast_dtype = None if options.get("precision") == "fp32" else fast_dtype(self.device)
        names = options.get("label_names")
        if checkpoint.base and checkpoint.is_classifier and not names:
            raise InputError("An adapter does not record its labels. Give them in order, as --label-names V,B,E,P,R,S.")
        model = load_model(checkpoint, "auto" if self.fast_dtype else torch.float32, len(names) if names else None)
        self.model = (model.get_base_model() if checkpoint.base else model).eval().requires_grad_(False)
        try:
            self.tokenizer = load_tokenizer(checkpoint)
        except (OSError, ValueError) as error:
            raise ModelError(f"Cannot load the tokenizer in {checkpoint.folder}: {first_line(error)}") from error
        try:
            self._split_precision()
        except torch.OutOfMemoryError as error:
            raise ModelError(
                f"The model does not fit on {self.device}. Choose a smaller one, or --device cpu."
            ) from error
        self.config = self.model.config.get_text_config()
        self.context = context_of(self.config, self.tokenizer, is_classifier=checkpoint.is_classifier)

    def _split_precision(self) -> None:
        """Matrix products are fast. The residual stream, the norms and the output stay in fp32."""
        self.model.to(self.device)
        is_large = sum(tensor.numel() for tensor in self.model.parameters()) > _SMALL_MODEL
        head, keep = self.model.get_output_embeddings(), set()
        for layer in self.model.modules():
            if type(layer) is nn.Linear:
                fast = self.fast_dtype and layer is not head and layer.out_features >= _NARROWEST_FAST_LAYER
                layer.__class__ = _TwoSpeedLinear
                layer.fast_weight = layer.weight.data.to(self.fast_dtype) if fast else None  # type: ignore[assignment]
                keep |= {id(layer.weight)} if fast and is_large else set()
        for tensor in (*self.model.parameters(), *self.model.buffers()):
            if tensor.is_floating_point() and id(tensor) not in keep:
                tensor.data = tensor.data.float()

    @contextmanager
    def running(self, *, exact: bool) -> Iterator[None]:
        fast = not exact and self.fast_dtype is not None
        with torch.inference_mode(), torch.autocast(self.device.type, self.fast_dtype, enabled=fast):
            yield

    def padded(self, rows: list[list[int]]) -> tuple[torch.Tensor, torch.Tensor]:
        """Token ids padded on the right, and where they are real."""
        width, pad = max(map(len, rows)), getattr(self.config, "pad_token_id", None) or 0
        ids = torch.tensor([row + [pad] * (width - len(row)) for row in rows], device=self.device)
        lengths = torch.tensor([len(row) for row in rows], device=self.device)
        return ids, torch.arange(width, device=self.device) < lengths[:, None]
