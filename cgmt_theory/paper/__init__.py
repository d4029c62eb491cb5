"""The results of Esmaili Mallory, Huang and Austern (2025), in their own notation. See docs/paper.md."""

from .assumption import assumption_11
from .classical import salehi_equations, sur_candes_equations
from .numbers import paper_unknowns, solve_paper_equations, ten_residuals
from .ten import ten_equations

__all__ = [
    "assumption_11", "paper_unknowns", "salehi_equations", "solve_paper_equations", "sur_candes_equations",
    "ten_equations", "ten_residuals",
]  # fmt: skip
