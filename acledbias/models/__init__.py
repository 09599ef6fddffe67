"""Prompts, and one backend for each way of reaching a model."""

from acledbias.models.protocol import Backend, ModelOptions
from acledbias.models.specs import Model, open_backend

__all__ = ["Backend", "Model", "ModelOptions", "open_backend"]
