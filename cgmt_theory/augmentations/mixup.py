"""Mixup, the one augmentation that mixes different originals."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, NoReturn

from ..basics import inputs
from ..basics.inputs import Scalar
from ..basics.tex import Tex, latex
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

    @property
    def keeps_gaussian(self) -> bool:  # type: ignore[override]
        return not self.coordinatewise

    def moments(self, channel: Channel) -> NoReturn:
        raise NotCovered("Mixup mixes different originals and their labels, so it is no map of one row with moments")

    def sampler(self, source: Channel) -> NoReturn:
        self.moments(source)

    def definition(self, tex: Tex = latex) -> str:
        own, partner, share = tex("*x"), tex("*x") + "'", tex("zeta")
        row = (
            f"take each coordinate from ${own}$ with probability ${share}$ and otherwise from ${partner}$"
            if self.coordinatewise
            else f"take the row ${share} {own} + (1 - {share}) {partner}$"
        )
        return (
            rf"Draw a partner ${partner}$ among the originals and ${share}$ from $\mathrm{{Beta}}({tex(self.alpha)}, "
            f"{tex(self.alpha)})$, {row}, and weight the loss at the label of ${own}$ by ${share}$ and at that of "
            f"${partner}$ by $1 - {share}$."
        )
