"""A bound model's parameters and arrays in many digits, from the numbers that the user gave and not from our floats."""

from collections.abc import Mapping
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
from ..model.mixture import SymmetricMixture
from ..model.model import Model
from ..structure.layout import latent_variance
from ..structure.sectors import Sectors, Template, sectors_of, template_of
from ..symbolic import symbols as s
from ..symbolic.pipeline import problem_of
from ..symbolic.problem import as_model
from ..symbolic.specialise import by_symbol
from .binding import Binding

_MOST_SECTORS = 20_000
_DENSE = "digits= needs diagonal matrices, not dense ones: pass their eigenvalues, and β* in that basis"


class Cluster(NamedTuple):
    """Its mean lies along the constant vector, and `variance` is that of its test points."""

    label: int
    chance: Real
    mean: Real
    variance: Real


class ExactModel:
    """`known` holds each parameter. `arrays` and `shares` run over sectors, on which all coordinates are alike."""

    def __init__(self, mp: Context, binding: Binding, depth: float) -> None:
        self.mp, self.binding, self.depth = mp, binding, depth
        self.model = model = as_model(problem_of(binding.given).source)
        self.link = None if model.mixture else Link(mp, self.expression(model.link), self.number(model.offset))
        self.known: dict[sp.Basic, Real] = {s.p: mp.mpf(model.p), s.kappa: mp.mpf(model.p) / model.m}
        constants = binding.geometry.arrays.constants
        self._constants = {**constants.matrices, **constants.vectors}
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
                "digits= needs moments in closed form, and those of this augmentation are only estimated or tabulated"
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
        """Floats that the moments have met are read as the explicit traces read them."""
        value = sp.S(moment)
        return self.mp.values([sp.nsimplify(value, rational=True) if value.has(sp.Float) else value], known)[0]

    def _on_sectors(self, template: Template) -> None:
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

    def _on_coordinates(self) -> None:
        """Each coordinate has the moments of an isotropic model with its own variance, penalty and β*."""
        mp, model, bound = self.mp, self.model, self.binding.model
        direction = None if model.mixture else bound.beta_direction()
        test = model.feature_covariance if model.test_covariance is None else model.test_covariance
        given = [model.feature_covariance, test, 0 if model.penalty is None else model.penalty]
        given += [1 if direction is None else direction, *self._constants.values()]
        if any(np.ndim(x) == 2 for x in given):
            raise NotCovered(_DENSE)
        if model.mixture or any(len(x.args) > 1 for x in self._constants):
            kind = "a mixture with arrays or estimated moments" if model.mixture else "products of your arrays"
            raise NotCovered(f"digits= has no exact moments for {kind}; leave digits out")
        columns = [np.zeros(model.p), *(x for x in given if np.ndim(x))]
        _, first, counts = np.unique(np.column_stack(columns), axis=0, return_index=True, return_counts=True)
        if len(first) > _MOST_SECTORS:
            raise TooLarge(f"digits= stops at {_MOST_SECTORS} distinct coordinates")
        self.shares = mp.array(counts) / model.p
        covariance, test, penalty, beta, *constants = (
            mp.each(mp.number, np.take(x, first)) if np.ndim(x) else np.full(len(first), self.number(x)) for x in given
        )
        signal = mp.fdot(self.shares, covariance * beta**2)
        if model.signal is not None or direction is None:
            wanted = self.number(1 if model.signal is None else model.signal)
            beta, signal = beta * (wanted and mp.sqrt(wanted / signal)), wanted
        # Any numbers but 0 and 1 make the template hold a symbol for each.
        twin = template_of(model.replace(covariance=2, test_covariance=3, penalty=5, beta=None, signal=float(signal)))
        sectors = self._sectors(twin)
        assert twin is not None and sectors.beta is not None
        if len(sectors.split.shares) > 1:
            raise NotCovered("with arrays, digits= needs an augmentation that treats all coordinates alike")
        setting, self.known[latent_variance()] = twin.setting, signal
        known = {
            **self.known,
            setting.origins[0].covariance: covariance,
            setting.test_covariance: test,
            setting.penalty: penalty,
        }
        self.arrays = dict(zip(self._constants, constants, strict=True))
        for name, (moment,) in by_symbol(sectors.arrays).items():
            vector = name.shape[1] == 1 and sectors.beta[0] != 0
            value = self._evaluated(moment / sectors.beta[0] if vector else moment, known)
            self.arrays[name] = value * (beta if vector else beta**0)
        numbers = {x: self._evaluated(y, known) for x, y in sectors.arrays.block.numbers.items() if x not in known}
        # The multiples of a shared noise are the same for all coordinates only if those noises are proportional.
        rough = self.binding.geometry.block.numbers
        if not all(np.allclose(floats(np.asarray(y)), rough[x], 1e-12, 0) for x, y in numbers.items()):
            raise NotCovered("digits= cannot write the noises of these options exactly for a diagonal covariance")
        self.known |= {x: np.ravel(y)[0] for x, y in numbers.items()}
        self.test_signal = mp.fdot(self.shares, test * beta**2)

    @cached_property
    def clean_clusters(self) -> list[Cluster]:
        if (mixture := self.model.mixture) is None:
            return []
        chances, means = list(map(self.number, mixture.probabilities)), list(map(self.number, mixture.means))
        if isinstance(mixture, SymmetricMixture):
            length = self.mp.sqrt(self.number(mixture.separation))
            chances, means = [chances[0], 1 - chances[0]], [length, -length]
        chances = [x / sum(chances) for x in chances]
        test = self.model.test_covariance
        variances = (self.number(x if test is None else test) for x in mixture.covariances)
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
