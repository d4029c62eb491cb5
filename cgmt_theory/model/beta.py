"""Laws for β*."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from ..basics import inputs
from ..basics.inputs import Array
from ..basics.laws import DISTRIBUTIONS
from ..errors import InvalidInput

BetaLaw = Callable[[int, Generator], ArrayLike]  # takes p


@dataclass(frozen=True)
class Sparse:
    """A law for β*: a `share` of its entries are drawn, with standard deviation `scale`, and the rest are 0.

    A model holds one draw, so that theory and simulation speak of the same β*.

    Parameters
    ----------
    share
        Of the entries that are not 0.
    distribution
        Their law: "gaussian", "uniform", "gamma", "exponential" or "t3".
    scale
        Their standard deviation.
    known_zeros
        The share of the zeros that are placed last; the others fall at random.
    seed
        Fixes the model's draw.

    Examples
    --------
    >>> import cgmt_theory as ct, numpy as np
    >>> int(np.count_nonzero(ct.Sparse(0.2)(100, np.random.default_rng(0))))
    20
    """

    share: float = 1.0
    distribution: str = "t3"
    scale: float = 1.0
    known_zeros: float = 0.0
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("share", "known_zeros"):
            object.__setattr__(self, name, inputs.real(name, getattr(self, name), 0, 1))
        object.__setattr__(self, "scale", inputs.real("scale", self.scale, 0))
        object.__setattr__(self, "seed", inputs.whole("seed", self.seed, 0))
        object.__setattr__(self, "distribution", inputs.choice("distribution", self.distribution, DISTRIBUTIONS))

    def zeros_known(self, p: int) -> range:
        """The coordinates that are zero in every draw, for `always=` of `Crop` and `SignFlip`.

        Parameters
        ----------
        p : the number of features.

        Returns
        -------
        The last coordinates, as a range.

        Examples
        --------
        >>> import cgmt_theory as ct
        >>> ct.Sparse(0.2, known_zeros=0.5).zeros_known(100)
        range(60, 100)
        """
        return range(p - inputs.count(self.known_zeros * (1 - self.share), p), p)

    def __call__(self, p: int, rng: Generator) -> Array:
        beta = np.zeros(p)
        support = rng.permutation(self.zeros_known(p).start)[: p - inputs.count(1 - self.share, p)]
        beta[support] = self.scale * DISTRIBUTIONS[self.distribution](rng, support.shape)
        return beta


def draw_beta(law: BetaLaw, p: int) -> Array:
    """The one draw of β* that a model holds."""
    inputs.require_vectors(p)
    try:
        drawn = law(p, np.random.default_rng(getattr(law, "seed", 0)))
    except Exception as error:
        raise InvalidInput(f"beta as a law must be a function (p, rng) -> vector, but raised {error!r}") from error
    return inputs.vector("beta", drawn, p)
