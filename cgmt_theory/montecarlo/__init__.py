"""Simulation. It imports the model and nothing of the theory, so that it is an independent check."""

from .data import Dataset, draw
from .fit import Classifier, fit
from .trials import Trials, simulate

__all__ = ["Classifier", "Dataset", "Trials", "draw", "fit", "simulate"]
