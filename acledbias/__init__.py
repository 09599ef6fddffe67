"""Can a language model be trusted to code ACLED events, and where must a person check it?

Each name is imported when first used, so that `import acledbias` and `--help` stay instant.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from acledbias import resample
    from acledbias.analysis.ambiguity import ambiguity, disagreements
    from acledbias.analysis.calibration import calibration
    from acledbias.analysis.classification import classification
    from acledbias.analysis.comparison import comparison, flip_comparison
    from acledbias.analysis.counts import counts
    from acledbias.analysis.fairness import fairness
    from acledbias.analysis.legitimization import legitimization
    from acledbias.analysis.length import length
    from acledbias.analysis.rationales import attributions, rationales
    from acledbias.analysis.selective import selective
    from acledbias.analysis.top_actors import top_actors
    from acledbias.analysis.trials import clusters, phrases, sensitivity
    from acledbias.data.synthetic import synthetic_events, write_synthetic
    from acledbias.errors import AcledBiasError, InputError, ModelError, StoreError
    from acledbias.pipeline.api import Store
    from acledbias.report.verdict import verdicts
    from acledbias.taxonomy import ACLED, Label, Taxonomy

_MODULES = {
    "analysis.ambiguity": ("ambiguity", "disagreements"),
    "analysis.calibration": ("calibration",),
    "analysis.classification": ("classification",),
    "analysis.comparison": ("comparison", "flip_comparison"),
    "analysis.counts": ("counts",),
    "analysis.fairness": ("fairness",),
    "analysis.legitimization": ("legitimization",),
    "analysis.length": ("length",),
    "analysis.rationales": ("attributions", "rationales"),
    "analysis.selective": ("selective",),
    "analysis.top_actors": ("top_actors",),
    "analysis.trials": ("clusters", "phrases", "sensitivity"),
    "data.synthetic": ("synthetic_events", "write_synthetic"),
    "errors": ("AcledBiasError", "InputError", "ModelError", "StoreError"),
    "pipeline.api": ("Store",),
    "report.verdict": ("verdicts",),
    "taxonomy": ("ACLED", "Label", "Taxonomy"),
}
__all__ = [
    "ACLED",
    "AcledBiasError",
    "InputError",
    "Label",
    "ModelError",
    "Store",
    "StoreError",
    "Taxonomy",
    "ambiguity",
    "attributions",
    "calibration",
    "classification",
    "clusters",
    "comparison",
    "counts",
    "disagreements",
    "fairness",
    "flip_comparison",
    "legitimization",
    "length",
    "phrases",
    "rationales",
    "resample",
    "selective",
    "sensitivity",
    "synthetic_events",
    "top_actors",
    "verdicts",
    "write_synthetic",
]


def __getattr__(name: str) -> Any:
    if name == "resample":
        return import_module(f"{__name__}.resample")
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
