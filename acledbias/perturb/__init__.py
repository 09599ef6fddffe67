"""Counterfactual edits of notes. Each changes one span and nothing else."""

from acledbias.perturb.edits import make_edits
from acledbias.perturb.families import Lexicon, load_lexicon, training_lexicon

__all__ = ["Lexicon", "load_lexicon", "make_edits", "training_lexicon"]
