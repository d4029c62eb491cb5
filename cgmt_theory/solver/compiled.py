"""A system as functions of its scalars. It depends on nothing else, so all models with that system share it."""

from functools import lru_cache

import sympy as sp

from ..kernels.features import Combinations, FeatureFunction, scalar_function
from ..symbolic import symbols as s
from ..symbolic.expectations import Average
from ..symbolic.symbols import Role
from ..symbolic.system import System


class Compiled:
    """The `free` unknowns, which are the multipliers and the intercept, give the `orders`, the order parameters.

    Those give the `averages` over a block, and these give the multipliers again.
    """

    def __init__(self, system: System) -> None:
        self.layout = layout = system.layout
        self.free = tuple(x for x in system.unknowns if x.role.is_multiplier or x.role is Role.INTERCEPT)
        self.orders = tuple(x for x in system.unknowns if x not in self.free)
        self.intercept = any(x.role is Role.INTERCEPT for x in self.free)
        named = _resolved(system)
        orders, free = (tuple(x.value.xreplace(named) for x in listed) for listed in (self.orders, self.free))
        statistics = tuple(x.xreplace(named) for x in system.statistics)
        self.averages: list[Average] = [x.xreplace(named) for x in system.averages]
        # What the explicit traces assume of the model: its moments, and the numbers of its row types.
        self.assumed_numbers = [x for x in named if not named[x].has(*(y.symbol for y in self.free))]
        assumed = (*(x.value.xreplace(named) for x in system.moments), *(named[x] for x in self.assumed_numbers))
        everything = sp.Tuple(*orders, *free, *statistics, *system.estimator, *assumed)
        unknowns = {x.symbol for x in system.unknowns}
        scalars = {x for x in everything.free_symbols if isinstance(x, sp.Symbol)}
        self.parameters = tuple(sorted((scalars | {s.kappa, s.lam}) - unknowns, key=sp.default_sort_key))
        free_scalars = (*(x.symbol for x in self.free), *self.parameters)
        self.block_scalars = (*(x.symbol for x in self.orders), *[s.intercept] * self.intercept, *self.parameters)
        stacked = {s.feature_matrix(term) for term in layout.terms if term.is_family}
        stacked |= {s.cross_vector(signal) for signal in layout.signals if signal.term.is_family}
        self.combinations = Combinations(system.estimator, free_scalars)
        self.orders_of = FeatureFunction(orders, free_scalars, stacked)
        self.free_of = scalar_function(free, (*self.averages, *self.block_scalars))
        self.assumed_of = scalar_function(assumed, self.parameters)
        # The penalty's part of the risk is kept apart, so that the loss can be carried along by the Jacobian.
        overlap, variance, loss, risk = statistics
        self.loss_of = scalar_function((loss,), (*self.averages, *self.block_scalars))
        self.statistics_of = FeatureFunction((overlap, variance, risk - loss), free_scalars, stacked)


@lru_cache(maxsize=256)
def compiled(system: System) -> Compiled:
    return Compiled(system)


def _resolved(system: System) -> dict[sp.Basic, sp.Expr]:
    """Each named scalar in terms of the unknowns and parameters. A sector with no variance has G = 0, not 1/0."""
    named: dict[sp.Basic, sp.Expr] = {}
    multipliers = [x.symbol for x in system.unknowns if x.role is Role.CURVATURE]
    for name, value in system.scalars.items():
        if name not in system.measured:
            inverse = value.is_Pow and value.exp == -1 and value.has(s.lam, *multipliers)
            named[name] = (sp.Function("reciprocal")(value.base) if inverse else value).xreplace(named)
    return named
