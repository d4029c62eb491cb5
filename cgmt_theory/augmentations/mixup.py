"""Mixup, the one augmentation that mixes different originals."""

from dataclasses import dataclass
from typing import ClassVar, NoReturn

from ..basics import inputs
from ..basics.inputs import Scalar
from ..basics.tex import latex
from ..errors import NotCovered
from .augmentation import Augmentation
from .channel import Channel


@dataclass(frozen=True, eq=False, repr=False)
class Mixup(Augmentation):
    """ζ·x + (1 − ζ)·x′ for a random partner x′, whose label gets the share 1 − ζ of the loss.

    It must be the model's whole augmentation. The theory takes fresh partners without end, which is
    `k=math.inf` with `average_copies=True`; `simulate` takes k rounds of them. Class weights multiply each
    label's share of the loss.

    Parameters
    ----------
    alpha : ζ is Beta(alpha, alpha). A number above 0, or a SymPy expression.
    coordinatewise : take each coordinate from x with probability ζ, and otherwise from x′.

    Examples
    --------
    >>> import cgmt_theory as ct
    >>> ct.Mixup(0.4)
    Mixup(alpha=0.4, coordinatewise=False)
    """

    alpha: Scalar
    coordinatewise: bool = False
    notation: ClassVar = {"alpha": "alpha"}

    def __post_init__(self) -> None:
        self._set(
            alpha=inputs.positive("alpha", self.alpha),
            coordinatewise=inputs.flag("coordinatewise", self.coordinatewise),
        )

    def moments(self, channel: Channel) -> NoReturn:
        raise NotCovered("Mixup mixes different originals and their labels, so it is no map of one row with moments")

    def sampler(self, source: Channel) -> NoReturn:
        self.moments(source)

    def definition(self) -> str:
        row = (
            r"take each coordinate from $x$ with probability $\zeta$ and otherwise from $x'$"
            if self.coordinatewise
            else r"take the row $\zeta x + (1 - \zeta) x'$"
        )
        return (
            rf"Draw a partner $x'$ among the originals and $\zeta$ from $\mathrm{{Beta}}({latex(self.alpha)}, "
            rf"{latex(self.alpha)})$, {row}, and weight the loss at the label of $x$ by $\zeta$ and at that of "
            r"$x'$ by $1 - \zeta$."
        )
