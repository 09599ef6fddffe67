"""Intervals and tests: arrays in, estimates out."""

from acledbias.resample.bootstrapping import Interval, bootstrap
from acledbias.resample.permutation import PermutationResult, permutation_test

__all__ = ["Interval", "PermutationResult", "bootstrap", "permutation_test"]
