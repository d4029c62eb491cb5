"""The paper's Assumption 11."""

from dataclasses import dataclass

import sympy as sp

from ..augmentations.augmentation import Augmentation, Identity, as_augmentation, in_coordinates
from ..augmentations.channel import Channel, Frame
from ..basics import operators as op
from ..basics.tables import Table, Tabular
from ..errors import NotCovered
from ..model.model import Model
from ..structure.sectors import template_of
from ..symbolic import symbols as s
from ..symbolic.problem import as_model


@dataclass(frozen=True, repr=False)
class Assumption(Tabular):
    """What is left of each condition, by sector: an expression, or for arrays the largest entry.

    With Σ* = Σ^(−½)·C·Σ^(−½), `invariance` is Σ* − Σ^(−½)·A·Σ_o^(−½), and `idempotence` is Σ*² − Σ*.

    >>> import cgmt_theory as ct
    >>> ct.paper.assumption_11(ct.Noise(1)).idempotence
    (-1/4,)
    """

    sectors: tuple[str, ...]
    invariance: tuple[sp.Expr | float, ...]
    idempotence: tuple[sp.Expr | float, ...]

    @property
    def holds(self) -> bool:
        """For every value of the symbols."""
        return all(x == 0 for x in (*self.invariance, *self.idempotence))

    def _table(self) -> Table:
        rows = zip(self.sectors, self.invariance, self.idempotence, strict=True)
        return f"Assumption 11 {'holds' if self.holds else 'fails'}", [("sector", "(i)", "(ii)"), *rows]


def assumption_11(subject: Model | Augmentation | None) -> Assumption:
    """Check it symbolically where the moments are constant on a few sectors, and otherwise numerically.

    Parameters: `subject` is a `Model`, or an augmentation alone, which stands for isotropic data.

    Returns an `Assumption`, with what is left of each condition.

    >>> import cgmt_theory as ct
    >>> ct.paper.assumption_11(ct.SignFlip(0.2)).holds, ct.paper.assumption_11(ct.Crop(0.2)).holds
    (True, False)
    """
    source = subject if isinstance(subject, Model) else as_augmentation("the argument, if not a Model,", subject)
    model = as_model(source)
    if model.own_labels or model.keep_original:
        raise NotCovered("Assumption 11 is about identically distributed copies of an original")
    template = template_of(model)
    if template is None or (split := template.setting.split(s.p)) is None:
        return _numerically(source)
    augmentation, given = template.setting.augmentation or Identity(), {x: y.given for x, y in template.stands.items()}
    channel = augmentation.after(Channel.identity(Frame(s.p, split), model.feature_covariance))
    names, invariance, idempotence = [], [], []
    for j, name in enumerate(split.names):
        shared, total, cross, own = (
            sp.nsimplify(sp.S(x[j]).xreplace(given), rational=True)
            for x in (channel.shared, channel.total, channel.cross, channel.covariance)
        )
        if split.shares[j] != 0 and total != 0:
            names.append(name)
            invariance.append(sp.simplify(shared / total - cross / sp.sqrt(sp.factor(total * own))))
            idempotence.append(sp.factor((shared / total) ** 2 - shared / total))
    return Assumption(tuple(names), tuple(invariance), tuple(idempotence))


def _numerically(source: Model | Augmentation) -> Assumption:
    """On all the coordinates at once, for moments that are arrays."""
    if not isinstance(source, Model):
        raise NotCovered("these moments are not known symbolically; pass a Model, so that p is known")
    model = source.bound
    channel = (model.augmentation or Identity()).after(
        in_coordinates(model.p, model.feature_covariance, model.feature_law)
    )
    root = op.power(channel.total, -0.5)
    star = op.sandwich(root, channel.shared)
    others = op.product(root, channel.cross, op.power(channel.covariance, -0.5)), op.product(star, star)
    gaps = [op.size(op.add(star, -other)) for other in others]
    return Assumption(("all coordinates",), *((gap * (gap > 1e-8),) for gap in gaps))
