"""Numerical kernels, compiled from the derived expressions."""

from .public import block_expectation, moreau_envelope, prox
from .quadrature import gauss_hermite, gaussian_expectation

__all__ = ["block_expectation", "gauss_hermite", "gaussian_expectation", "moreau_envelope", "prox"]
