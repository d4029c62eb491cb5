"""Numerical kernels, compiled from the derived expressions."""

from .gaussian import gaussian_expectation
from .public import block_expectation, moreau_envelope, prox
from .quadrature import gauss_hermite

__all__ = ["block_expectation", "gauss_hermite", "gaussian_expectation", "moreau_envelope", "prox"]
