"""Where a derivation starts: the Lagrangian of a model, or a min-max problem of the user's own."""

from collections.abc import Sequence

import sympy as sp
from numpy.typing import ArrayLike

from ..augmentations.augmentation import Augmentation, as_augmentation
from ..basics import inputs
from ..errors import InvalidInput
from ..model.model import Model, Values
from ..structure.layout import named
from ..structure.shape import layout_of
from .nodes import Symmetric, as_scalar
from .problem import Gaussian, GivenValues, Objective, Problem, as_model, primary


def lagrangian(model: Model | Augmentation | None) -> Problem:
    """The Lagrangian of the primary optimization.

    Parameters: `model` is a `Model`, or an augmentation alone, which stands for isotropic data of any size.

    Returns a `Problem` to inspect, change, derive or solve.

    >>> import cgmt_theory as ct
    >>> ct.lagrangian(ct.Crop(0.2)).minimise
    (beta, u)
    """
    source = model if isinstance(model, Model) else as_augmentation("the argument, if not a Model,", model)
    return primary(source).with_layout(layout_of(as_model(source)))


def min_max(
    objective: Objective,
    minimise: sp.MatrixSymbol,
    maximise: sp.MatrixSymbol,
    gaussian: sp.MatrixSymbol,
    covariance: Sequence[tuple[sp.MatrixExpr | ArrayLike, sp.MatrixExpr | ArrayLike]] | None = None,
    values: GivenValues | None = None,
) -> Problem:
    """Any problem wᵀHu + f(w, u), where Cov[H_ia, H_jb] = Σ_l left_l[i,j]·right_l[a,b].

    Parameters:
        objective: a scalar or 1×1 SymPy expression.
        minimise, maximise, gaussian: the matrix symbols w, u and H.
        covariance: the pairs (left_l, right_l), as matrix symbols or arrays; by default H is standard.
        values: numbers or arrays for the other symbols.

    Returns a `Problem` for `auxiliary` and `sample_min_max`.

    >>> import sympy as sp, cgmt_theory as ct
    >>> w, u, H = sp.MatrixSymbol("w", 2, 1), sp.MatrixSymbol("u", 3, 1), sp.MatrixSymbol("H", 2, 3)
    >>> ct.auxiliary(ct.min_max(w.T * H * u, w, u, H)).expression
    sqrt(Form(u, u))*Form(g, w) + sqrt(Form(w, w))*Form(h, u)
    """
    for name, symbol in (("minimise", minimise), ("maximise", maximise), ("gaussian", gaussian)):
        if not isinstance(symbol, sp.MatrixSymbol):
            raise InvalidInput(f"{name} must be a sympy.MatrixSymbol")
    known = dict(Values(values or {}))
    pairs = [tuple(map(sp.Identity, gaussian.shape))] if covariance is None else covariance
    if not pairs or any(not isinstance(pair, tuple | list) or len(pair) != 2 for pair in pairs):
        raise InvalidInput("covariance must be a list of pairs (left, right)")
    names = tuple(str(index + 1) if len(pairs) > 1 else "" for index in range(len(pairs)))

    def factor(index: int, side: int) -> sp.MatrixExpr:
        given, size = pairs[index][side], gaussian.shape[side]
        if isinstance(given, sp.Identity):
            return given
        symbolic = isinstance(given, sp.MatrixSymbol)
        name = given.name if symbolic else named(("Sigma", "R")[side], names[index])
        value = known.get(name) if symbolic else given
        if value is not None:
            length = int(size) if size.is_Integer else None
            known[name] = inputs.semidefinite(f"covariance[{index}][{side}]", value, length)
        return given if symbolic else Symmetric(name, size, size)

    terms = tuple((factor(index, 0), factor(index, 1)) for index in range(len(pairs)))
    return Problem(as_scalar(objective), (minimise,), (maximise,), Gaussian(gaussian, terms, names), values=known)
