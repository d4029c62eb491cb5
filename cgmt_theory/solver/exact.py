"""A bound model's parameters and arrays in many digits, from the numbers that the user gave and not from our floats."""

import math
from collections.abc import Mapping
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

import numpy as np
import sympy as sp

from ..augmentations.standard import CONTRAST_SHARE
from ..basics.functions import Own
from ..basics.inputs import Array, Scalar
from ..errors import NotCovered, TooLarge
from ..kernels.precise.arithmetic import Context, Known, Real, Reals, exact, floats
from ..kernels.precise.labels import Link
from ..model.mixture import Mixture, SymmetricMixture
from ..model.model import Model
from ..structure.layout import latent_variance
from ..structure.sectors import Sectors, Template, sectors_of, template_of
from ..structure.setting import Operator, Setting
from ..symbolic import symbols as s
from ..symbolic.pipeline import model_of
from ..symbolic.specialise import by_symbol
from .binding import Binding

_MOST_SECTORS = 20_000
_DENSE = "digits= needs diagonal matrices, not dense ones: pass their eigenvalues, and β* in that basis"


class Cluster(NamedTuple):
    """`mean` is √p·θ over the constant vector, and `variance` is that of its test points."""

    label: int
    chance: Real
    mean: Real | Reals
    variance: Real | Reals


class ExactModel:
    """`known` holds each parameter. `arrays` and `shares` run over sectors, on which all coordinates are alike."""

    def __init__(self, mp: Context, binding: Binding, depth: float) -> None:
        self.mp, self.binding, self.depth = mp, binding, depth
        self.model = model = model_of(binding.given)
        self.link = None if model.mixture else Link(mp, self.expression(model.link), self.number(model.offset))
        self.known: dict[sp.Basic, Real] = {s.p: mp.mpf(model.p), s.kappa: mp.mpf(model.p) / model.m}
        constants = binding.geometry.arrays.constants
        self._constants = {**constants.matrices, **constants.vectors}
        self.rounded = False  # whether some moment is known only as a float
        self._first = np.zeros(0, dtype=int)  # a coordinate of each sector, if the model has arrays
        self.shares: Reals
        self.arrays: dict[sp.Basic, Reals]
        if binding.template and not self._constants:
            self._on_sectors(binding.template)
        else:
            self._on_coordinates()
        self.signal = self.known[latent_variance()]
        for symbol in binding.compiled.parameters:
            if symbol not in self.known:
                self.known[symbol] = self._parameter(symbol)

    def expression(self, given: Scalar) -> sp.Expr:
        """With the values of the user's symbols in place."""
        found, values = exact(given), self.binding.values
        return found.xreplace({x: exact(values[x.name]) for x in found.free_symbols if not isinstance(x, Own)})

    def number(self, given: Scalar) -> Real:
        return self.mp.number(self.expression(given))

    def _sectors(self, template: Template | None) -> Sectors:
        """Also gives each of the template's symbols its number."""
        sectors = sectors_of(template) if template else None
        if not (template and sectors) or sectors.opaque or self.binding.geometry.variants:
            raise NotCovered(
                "digits= needs moments in closed form, and this model's are estimated, zero, held in arrays, "
                "or those of maps that act on different sets of coordinates; leave digits out"
            )
        if sectors.arrays.block.layout != self.binding.system.layout:
            raise NotCovered("digits= cannot write the moments of this model exactly; leave digits out")
        for symbol, stand in template.stands.items():
            total = self.model.p if symbol == CONTRAST_SHARE else stand.total
            ratio = total and sp.Rational(round(stand.value(self.binding.model) * total), total)
            self.known[symbol] = self.number(stand.given if ratio is None else ratio)
        for origin, (_, chance, mean, _) in zip(template.setting.origins, self.clusters, strict=False):
            self.known |= {x: y for x, y in ((origin.chance, chance), (origin.mean, mean)) if isinstance(x, sp.Symbol)}
        return sectors

    def _evaluated(self, moment: Scalar, known: Known) -> Real | Reals:
        """A float in a moment has been through arithmetic, so it is exact only if it is plainly a short number."""
        value, read = sp.S(moment), {}
        for x in value.atoms(sp.Float):
            short = (Fraction(float(x)).limit_denominator(10**4), Fraction(f"{float(x):.10e}"))
            near = [sp.Rational(y) for y in short if math.isclose(y, x, rel_tol=1e-15)]
            read[x], self.rounded = (near[0], self.rounded) if near else (x, True)
        return self.mp.values([value.xreplace(read)], known)[0]

    def _on_sectors(self, template: Template) -> None:
        """For an isotropic model, whose moments are its template's expressions."""
        mp, model, sectors, known = self.mp, self.model, self._sectors(template), self.known
        if model.mixture:
            known[latent_variance()] = mp.fsum(chance * mean**2 for _, chance, mean, _ in self.clusters)
        elif model.signal is None and (beta := self.binding.model.beta_direction()) is not None:
            squares = mp.fsum(mp.each(mp.number, beta) ** 2)
            known[latent_variance()] = squares * self.number(model.feature_covariance) / model.p
        else:
            known[latent_variance()] = self.number(1 if model.signal is None else model.signal)
        for symbol, value in (sectors.signals | sectors.arrays.block.numbers).items():
            known[symbol] = known[symbol] if symbol in known else self._evaluated(value, known)
        shares = np.array([self._evaluated(x, known) for x in sectors.split.shares])

        def entries(array: Array) -> Reals:
            return np.array([self._evaluated(x, known) for x in np.asarray(array)[shares != 0]])

        self.shares, self.arrays = shares[shares != 0], {x: entries(y) for x, y in by_symbol(sectors.arrays).items()}
        self.constant = mp.each(mp.sqrt, entries(np.array(sectors.split.signal, dtype=object)) / self.shares)
        self.test_signal = known[latent_variance()]
        if model.test_covariance is not None and not model.mixture:
            self.test_signal *= self.number(model.test_covariance) / self.number(model.feature_covariance)

        for name in self.binding.compiled.assumed_numbers:  # explicit traces have read the floats in their own way
            (value,) = mp.values([self.binding.system.scalars[name]], known)
            self.rounded |= not mp.almosteq(known.setdefault(name, value), value, 1e6 * mp.eps)
        for moment in self.binding.system.moments:
            if moment.array is not None:
                unit = sectors.beta[moment.sector] if sectors.beta is not None and moment.array.shape[1] == 1 else 1
                given = self._evaluated(by_symbol(sectors.arrays)[moment.array][moment.sector], known)
                self.rounded |= not mp.almosteq(mp.values([unit * moment.value], known)[0], given, 1e6 * mp.eps)

    def _on_coordinates(self) -> None:
        """Each coordinate has the moments of an isotropic model with its own variances, penalty, β* or means."""
        mp, model = self.mp, self.model
        direction = None if model.mixture else self.binding.model.beta_direction()
        given = [model.covariance, model.test_covariance, model.penalty, direction, *self._constants.values()]
        given += [*model.mixture.means, *model.mixture.covariances] if model.mixture else []
        arrays = [x for x in given if isinstance(x, np.ndarray)]
        if any(x.ndim == 2 for x in arrays):
            raise NotCovered(_DENSE)
        if any(len(x.args) > 1 for x in self._constants):
            raise NotCovered("digits= takes each of your arrays as it is, and no product of them; multiply them first")
        table = np.column_stack([np.zeros(model.p), *arrays])
        _, self._first, counts = np.unique(table, axis=0, return_index=True, return_counts=True)
        if len(counts) > _MOST_SECTORS:
            raise TooLarge(f"digits= stops at {_MOST_SECTORS} distinct coordinates")
        self.shares = mp.array(counts) / model.p
        self.constant = beta = self.shares**0
        test = self._entries(model.test_covariance, model.covariance, 1)
        if model.mixture:
            signal = self.test_signal = mp.fsum(
                x.chance * mp.fdot(self.shares, beta * x.mean**2) for x in self.clusters
            )
        else:
            beta = beta * self._entries(direction, 1)
            signal = mp.fdot(self.shares, self._entries(model.covariance, 1) * beta**2)
            if model.signal is not None or direction is None:
                wanted = self._entries(model.signal, 1)
                beta, signal = beta * (wanted and mp.sqrt(wanted / signal)), wanted
            self.test_signal = mp.fdot(self.shares, test * beta**2)
        twin = template_of(_isotropic(model, float(signal)))
        sectors = self._sectors(twin)
        assert twin is not None
        if len(sectors.split.shares) > 1:
            raise NotCovered("with arrays, digits= needs an augmentation that treats all coordinates alike")
        self.known[latent_variance()] = signal
        known = self.known | {twin.setting.test_covariance: test, twin.setting.penalty: self._entries(model.penalty, 0)}
        for origin, own in zip(twin.setting.origins, Setting.of(model).origins, strict=True):
            known[origin.covariance] = self._entries(own.covariance)
        self.arrays = {name: self._entries(x) for name, x in self._constants.items()}
        for name, (moment,) in by_symbol(sectors.arrays).items():
            unit = sectors.beta[0] if sectors.beta is not None and name.shape[1] == 1 else 0
            self.arrays[name] = self._evaluated(sp.S(moment) / (unit or 1), known) * (beta if unit else self.constant)
        numbers = {x: self._evaluated(y, known) for x, y in sectors.arrays.block.numbers.items() if x not in known}
        # The multiples of a shared noise are the same for all coordinates only if those noises are proportional.
        rough = self.binding.geometry.block.numbers
        if not all(np.allclose(floats(np.asarray(y)), float(rough[x]), 1e-12, 0) for x, y in numbers.items()):
            raise NotCovered("digits= cannot write the noises of these options exactly for a diagonal covariance")
        self.known |= {x: np.ravel(y)[0] for x, y in numbers.items()}

    def _entries(self, *choices: Operator | None) -> Real | Reals:
        """The first that is given: as a number, or if it is an array, on each sector."""
        given = next(x for x in choices if x is not None)
        return self.mp.each(self.mp.number, given[self._first]) if isinstance(given, np.ndarray) else self.number(given)

    @cached_property
    def clean_clusters(self) -> list[Cluster]:
        if (mixture := self.model.mixture) is None:
            return []
        chances = list(map(self.number, mixture.probabilities))
        means = [self._entries(x) * self.mp.sqrt(self.model.p if np.ndim(x) else 1) for x in mixture.means]
        if isinstance(mixture, SymmetricMixture):
            length = self.mp.sqrt(self.number(mixture.separation))
            chances, means = [chances[0], 1 - chances[0]], [length, -length]
        chances = [x / sum(chances) for x in chances]
        variances = (self._entries(self.model.test_covariance, x) for x in mixture.covariances)
        return list(map(Cluster, map(int, mixture.labels), chances, means, variances))

    @cached_property
    def clusters(self) -> list[Cluster]:
        """The clean ones, followed by their mislabelled parts."""
        clean, noise = self.clean_clusters, self.number(self.model.label_noise)
        parts = ((1, 1 - noise), (-1, noise)) if self.model.label_noise else ((1, 1),)
        return [x._replace(label=sign * x.label, chance=share * x.chance) for sign, share in parts for x in clean]

    @cached_property
    def block_weights(self) -> list[tuple[Real, Real]]:
        """Each positive weight with its probability."""
        weights = self.binding.model.row_weights
        values, counts = np.unique(weights[weights > 0], return_counts=True)
        return [(self.number(x), self.mp.mpf(int(n)) / weights.size) for x, n in zip(values, counts, strict=True)]

    @cached_property
    def _class_shares(self) -> dict[int, Real]:
        if self.link is None:
            positive = self.mp.fsum(chance for label, chance, *_ in self.clusters if label > 0)
        else:
            positive = self.link.totals(self.signal, self.depth)[0]
        return {1: positive, -1: 1 - positive}

    def _parameter(self, symbol: sp.Symbol) -> Real:
        """One that is no moment: a user's symbol, the ridge, a count, a class weight or the link's slope."""
        model, mp = self.model, self.mp
        if not isinstance(symbol, Own):
            return self.number(symbol)
        if symbol == s.label_slope and self.link:
            return 2 * self.link.totals(self.signal, self.depth)[1]
        plain = {s.lam: model.lam, **{x: model.copies(label) for label, x in s.class_copies.items()}}
        if symbol in plain:
            return self.number(plain[symbol])
        by_class = isinstance(model.k, Mapping)
        copies = mp.fsum(x * model.copies(y) for y, x in self._class_shares.items()) if by_class else mp.mpf(model.k)
        if symbol in (s.k, s.n):
            return copies if symbol == s.k else model.m * (copies + model.keep_original)
        for label in (label for label, x in s.class_weights.items() if x == symbol):
            weight = self._class_weight(model, label)
            return weight * copies / model.copies(label) if model.average_copies and by_class else weight
        raise NotCovered(f"digits= has no exact value for {symbol}; leave digits out")

    def _class_weight(self, model: Model, label: int) -> Real:
        if isinstance(model.class_weights, Mapping):
            return self.number(model.class_weights[label])
        return 1 / (2 * self._class_shares[label]) if model.class_weights else self.mp.one


def _isotropic(model: Model, signal: float) -> Model:
    """With numbers in place of its arrays. Any but 0 and 1 will do, since the template has a symbol for each."""
    changes = {"test_covariance": None if model.test_covariance is None else 3, "penalty": 5}
    if (mixture := model.mixture) is None:
        return model.replace(**changes, covariance=2, beta=None, signal=signal)
    first = [[np.array_equal(x, y) for y in mixture.covariances].index(True) for x in mixture.covariances]
    means = [(2 + index) * bool(np.any(x != 0)) for index, x in enumerate(mixture.means)]
    return model.replace(
        **changes, mixture=Mixture(means, mixture.labels, mixture.probabilities, [2 + x for x in first])
    )
