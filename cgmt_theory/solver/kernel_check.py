"""Sets the block expectations at a root beside plain sampling of the block."""

import math

import numpy as np
import sympy as sp

from ..basics.inputs import Array
from ..kernels.copies import CopiesKernel
from ..montecarlo.blocks import sample_blocks
from ..symbolic import symbols as s
from ..symbolic.nodes import BlockLoss, Curvature, Gradient
from .accuracy import Root

_LARGEST_BLOCK = 12  # more exchangeable copies are checked at this many, by the same formula
_ROWS_SAMPLED = 30_000
_FEWEST_EFFECTIVE = 40  # blocks; with fewer, a standard error means little


def kernel_gaps(root: Root, seed: int) -> dict[str, float]:
    """Kernel minus sampling for each expectation, in standard errors of the sampling."""
    equations, rng = root.equations, np.random.default_rng(int(seed))
    model, compiled, layout = equations.model, equations.compiled, equations.compiled.system.layout
    given = np.array(compiled.coefficients(*equations.bars(root.state.x), *equations.parameters.values()), float)
    q, step, overlap = np.split(given, [len(layout.terms), 2 * len(layout.terms)])
    rows, k = equations.geometry.block.rows, model.k
    assert rows is not None
    if equations.exact:
        k = min(k, _LARGEST_BLOCK)
        kernel = CopiesKernel(compiled.means, equations.loss, model.link, equations.signal, k, model.row_weights)
        expected = kernel(equations.point(given), 2)
    else:
        expected = equations.block_means(given, root.level).mean(0)
    count = max(_ROWS_SAMPLED // k, 500)
    chances = rows.draws[np.arange(k) % len(rows.draws)].cumsum(1)
    types = np.pad((rng.random((count, k, 1)) > chances[:, :-1]).sum(2), ((0, 0), (int(model.keep_original), 0)))
    factors, size = rows.factors[types], types.shape[1]
    matrices: dict[object, Array] = {}
    for term in layout.terms:
        if term.name in rows.patterns:
            matrices[s.row_matrix(term)] = factors @ rows.patterns[term.name] @ factors.transpose(0, 2, 1)
        else:
            matrices[s.row_matrix(term)] = rows.diagonals[term.name][types][..., None] * np.eye(size)
    patterns = list(matrices.values())
    crosses = {s.cross_pattern(signal): factors @ rows.cross[signal.name] for signal in layout.signals}

    def combined(weights: Array, parts: list[Array], columns: int) -> Array:
        return sum((w * part for w, part in zip(weights, parts, strict=True)), np.zeros((count, size, columns)))

    cross = combined(overlap, list(crosses.values()), len(rows.latent))
    latent = np.broadcast_to(rows.latent, (count, *rows.latent.shape))
    joint = np.block([[combined(q, patterns, size), cross], [cross.transpose(0, 2, 1), latent]])
    weights = model.row_weights[rng.integers(len(model.row_weights), size=count)]
    link, loss = equations.labels.link, equations.kernel.loss.function
    value, g, curvature, score = sample_blocks(loss, link, joint, combined(step, patterns, size), weights, rng)
    gaps = {}
    for mean, target in zip(compiled.means, expected, strict=True):
        key = mean.args[0] if mean.args else sp.Identity(s.n)
        if isinstance(mean, BlockLoss):
            drawn = value
        elif isinstance(mean, Gradient):
            drawn = np.einsum("na,nab,nb->n", g, matrices[key], g)
        elif isinstance(mean, Curvature):
            drawn = np.einsum("nab,nab->n", matrices[key], curvature)
        elif equations.labels.continuous:
            drawn = np.einsum("na,nab,nb->n", g, crosses[key], score)
        else:
            continue
        if isinstance(mean, BlockLoss) and not equations.kernel.loss.smooth and target < 0.1:
            continue  # the rounding of the kinks would dominate it
        if np.abs(drawn).sum() ** 2 > _FEWEST_EFFECTIVE * (drawn @ drawn) > 0:
            # The floor is for the rounding of kinks, and for integrands that do not vary.
            gaps[str(mean)] = float((target - drawn.mean()) / (drawn.std() / math.sqrt(count) + 1e-3 * abs(target)))
    return gaps
