"""Derive, render and solve the high-dimensional risk equations of classifiers on augmented or dependent data."""

from . import kernels, montecarlo, symbolic
from .errors import CGMTError, DerivationError, InvalidInput, NoMinimiser, NotConverged, NotCovered, TooLarge
from .model.combine import Compose, Cutout, Each, OneOf
from .model.laws import Autoregressive, MovingAverage, Sparse, Uncorrelated
from .model.linear import Linear, Mirror, Moments
from .model.model import Model
from .model.standard import Crop, Noise, Permutation, SignFlip
from .montecarlo import simulate
from .output.curve import curve
from .output.derivation import derive
from .output.report import check
from .solver.solution import solve
from .symbolic import auxiliary, lagrangian, min_max
from .symbolic.nodes import inner
