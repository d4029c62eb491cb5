"""The error that is left in a solution by estimating a mixture from the user's rows."""

from dataclasses import replace

from ..errors import NoMinimiser, NotConverged, NotCovered
from ..model.fitted import FittedMixture
from ..symbolic.pipeline import problem_of
from ..symbolic.problem import Stage, primary
from .binding import bound
from .fixed_point import FixedPoint
from .newton import largest
from .root import Root
from .roots import find_root


def with_fit_error(root: Root) -> Root:
    """Adds how far the outputs move when the mixture is fitted to half of the rows."""
    equations, model = root.equations, root.equations.model
    if model.data is None or not isinstance(model.mixture, FittedMixture):
        return root
    given, shift = problem_of(equations.binding.given), 0.0
    for mixture in model.mixture.variants:
        halved = model.replace(data=None, mixture=mixture)
        varied = FixedPoint(bound(replace(given, source=halved) if given.stage is Stage.PRIMARY else primary(halved)))
        try:
            found = find_root(varied, None, replace(root.state) if varied.layout == equations.layout else None)
        except (NoMinimiser, NotConverged) as error:
            raise NotCovered(
                f"too few rows: the noise in the classes' moments decides the answer, as with half of them {error}"
            ) from None
        shift = max(shift, largest((found.outputs - root.outputs) / equations.scales(root.outputs)))
    return replace(root, rel_error=root.rel_error + model.mixture.amplification * shift)
