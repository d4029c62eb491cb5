"""The names that `import cgmt_theory` offers."""

from . import kernels, montecarlo, paper, symbolic
from .augmentations.combine import Compose, Cutout, Each, OneOf
from .augmentations.coordinatewise import Coordinatewise
from .augmentations.images import Erase, Shift
from .augmentations.linear import Linear, Mirror, Moments
from .augmentations.mixup import Mixup
from .augmentations.sampled import Sampled
from .augmentations.standard import Crop, Noise, Permutation, SignFlip
from .basics.laws import Autoregressive, MovingAverage, Uncorrelated
from .errors import CGMTError, DerivationError, InvalidInput, NoMinimiser, NotConverged, NotCovered, TooLarge
from .model.beta import Sparse
from .model.mixture import Mixture
from .model.model import Model
from .montecarlo import simulate
from .questions import coordinate_law, derivative, enough_copies, equivalent_samples, threshold, tune
from .render.curve import curve
from .render.derivation import derive
from .render.report import check
from .render.series import series
from .solver.min_max import sample_min_max
from .solver.solve import solve
from .symbolic import auxiliary, lagrangian, min_max
from .symbolic.nodes import inner

__all__ = [
    "Autoregressive", "CGMTError", "Compose", "Coordinatewise", "Crop", "Cutout", "DerivationError", "Each", "Erase",
    "InvalidInput", "Linear", "Mirror", "Mixture", "Mixup", "Model", "Moments", "MovingAverage", "NoMinimiser", "Noise",
    "NotConverged", "NotCovered", "OneOf", "Permutation", "Sampled", "Shift", "SignFlip", "Sparse", "TooLarge",
    "Uncorrelated", "auxiliary", "check", "coordinate_law", "curve", "derivative", "derive", "enough_copies",
    "equivalent_samples", "inner", "kernels", "lagrangian", "min_max", "montecarlo", "paper", "sample_min_max",
    "series", "simulate", "solve", "symbolic", "threshold", "tune",
]  # fmt: skip
