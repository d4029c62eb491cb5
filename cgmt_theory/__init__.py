"""Derive, render and solve the high-dimensional risk equations of classifiers on augmented or dependent data."""

from . import kernels, montecarlo, paper, symbolic
from .errors import CGMTError, DerivationError, InvalidInput, NoMinimiser, NotConverged, NotCovered, TooLarge
from .model.combine import Compose, Cutout, Each, OneOf
from .model.coordinatewise import Coordinatewise
from .model.laws import Autoregressive, MovingAverage, Sparse, Uncorrelated
from .model.linear import Linear, Mirror, Moments
from .model.model import Model
from .model.sampled import Sampled
from .model.standard import Crop, Noise, Permutation, SignFlip
from .montecarlo import simulate
from .output.curve import curve
from .output.derivation import derive
from .output.report import check
from .questions import coordinate_law, derivative, enough_copies, equivalent_samples, threshold, tune
from .solver.min_max import sample_min_max
from .solver.solution import solve
from .symbolic import auxiliary, lagrangian, min_max
from .symbolic.nodes import inner

__all__ = [
    "Autoregressive", "CGMTError", "Compose", "Coordinatewise", "Crop", "Cutout", "DerivationError", "Each",
    "InvalidInput", "Linear", "Mirror", "Model", "Moments", "MovingAverage", "NoMinimiser", "Noise", "NotConverged",
    "NotCovered", "OneOf", "Permutation", "Sampled", "SignFlip", "Sparse", "TooLarge", "Uncorrelated", "auxiliary",
    "check", "coordinate_law", "curve", "derivative", "derive", "enough_copies", "equivalent_samples", "inner",
    "kernels", "lagrangian", "min_max", "montecarlo", "paper", "sample_min_max", "simulate", "solve", "symbolic",
    "threshold", "tune",
]  # fmt: skip
