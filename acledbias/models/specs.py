"""From a model's spec to its backend."""

from collections.abc import Callable, Iterable
from importlib import import_module
from typing import Any, Unpack

from acledbias.errors import InputError, check_choice, listing, needs_extra
from acledbias.models.function import FunctionBackend
from acledbias.models.protocol import Backend, ModelOptions

Model = str | Callable[[list[str]], Iterable[Any]] | Backend
"""A spec such as `hf:NAME`, a function from a list of notes to their answers, or a backend."""

# A provider's module and class, and the extra that it needs. Only the one in use is imported.
_PROVIDERS = {
    "hf": ("hf", "HuggingFaceBackend", "models"),
    "ollama": ("ollama", "OllamaBackend", "servers"),
    "openai": ("openai", "OpenAIBackend", "servers"),
}


def open_backend(model: Model, **options: Unpack[ModelOptions]) -> Backend:
    if isinstance(model, Backend):
        return model
    if not isinstance(model, str):
        return FunctionBackend(model, options.get("version"))
    provider, _, name = model.partition(":")
    if provider not in _PROVIDERS or not name:
        raise InputError(f"A model is PROVIDER:NAME, such as hf:{model}. The providers: {listing(_PROVIDERS)}.")
    engine = options.get("engine") or "local"
    check_choice(f"engine for {provider}: models named", engine, ("local", "ray") if provider == "hf" else ("local",))
    module, backend, extra = ("ray", "RayBackend", "ray") if engine == "ray" else _PROVIDERS[provider]
    with needs_extra(extra):
        opened: Backend = getattr(import_module(f"{__package__}.{module}"), backend)(name, options)
    return opened


def model_name(model: Model) -> str:
    return model if isinstance(model, str) else f"python:{getattr(model, '__name__', type(model).__name__)}"
