"""Expectations for a quadratic loss and rows of any fixed types: each score is linear in the Gaussians."""

import sympy as sp

from ..basics.functions import ARGUMENT
from ..errors import NotCovered
from . import symbols as s
from .expectations import Average, Expectation
from .laws import CopiesLaw, RowMean, RowSum
from .variation import LABEL_MOMENTS


def gaussian_moment(average: Average) -> sp.Expr:
    """The expectation as a rational function of the law's numbers and of `LABEL_MOMENTS`."""
    law = average.law
    if not (isinstance(average, Expectation) and isinstance(law, CopiesLaw)) or law.own_labels:
        raise NotCovered("a closed form needs rows that share one score and one label; use solve")
    if not law.loss.is_polynomial(ARGUMENT) or sp.degree(law.loss, ARGUMENT) != 2:
        raise NotCovered("a closed form needs the squared loss; use solve")
    drawn = any(len(x.types) > 1 and not x.averaged for x in law.groups) or any(x.draws or x.tied for x in law.rows)
    if drawn or law.block_weight != 1:
        raise NotCovered(
            "no closed form is derived for block weights, for copies that draw their types or strengths, or for an "
            "original kept beside flips or permutations; use solve"
        )
    means = (_mean(average.integrand, law, label) for label in ([law.label] if law.label else (1, -1)))
    return sp.Add(*(sp.factor_terms(sp.together(x)) for x in means))


def _mean(integrand: sp.Expr, law: CopiesLaw, label: int) -> sp.Expr:
    """Over the blocks with this label, where g = h·(target − x) for a row's score x before its step."""
    curvature, w, t, noise = law.loss.diff(ARGUMENT, 2), sp.Dummy(), sp.Dummy(), sp.Dummy()
    best = sp.cancel(-law.loss.diff(ARGUMENT).subs(ARGUMENT, 0) / curvature)
    sizes = ((x, x.positive_count if label > 0 else x.negative_count) for x in law.groups)
    rows = [(group, row, size * row.chance) for group, size in sizes for row in group.types]
    totals = [sp.Dummy() for _ in rows]  # of the noises of the rows of each type

    def summed(total: sp.Expr) -> sp.Expr:
        found = sp.S.Zero
        for (group, row, count), own in zip(rows, totals, strict=True):
            weight = group.weight * (law.positive_weight if label > 0 else law.negative_weight)
            h = weight * curvature / (1 + weight * curvature * row.step)
            g = h * (label * best - row.mean - row.gain * t - noise)
            ell = weight * law.loss.subs(ARGUMENT, best) + g**2 / (2 * weight * curvature)
            f = sp.S(total.args[0].xreplace({s.g: g, s.h: h, s.row_loss: ell, **dict(row.values)}))
            if bool(group.averaged) == isinstance(total, RowMean):  # a sum of squares enters only linearly
                mean = f.xreplace({noise: 0}) + row.variance * f.diff(noise, 2) / 2
                found += count * mean + (0 if group.averaged else own * f.diff(noise).xreplace({noise: 0}))
        return found

    gain = s.gain if s.gain in dict(law.rows[0].values) else law.rows[0].gain
    pull = law.step * (summed(RowSum(gain * s.g)) + summed(RowMean(gain * s.g)))
    shared = (w + pull.xreplace({t: 0})) / (1 - pull.diff(t))
    value = integrand.xreplace({x: summed(x) for x in integrand.atoms(RowSum, RowMean)}).xreplace({t: shared})
    variances = (count * row.variance for _, row, count in rows)
    value += sp.Add(*(x * value.diff(own, 2) / 2 for own, x in zip(totals, variances, strict=True)))
    value = value.xreplace(dict.fromkeys(totals, sp.S.Zero))
    constant, slope, bend = (value.diff(w, order).xreplace({w: 0}) for order in range(3))
    if law.label:
        return constant + law.variance * bend / 2
    # By Stein's lemma each power of w, and the label's score, takes one more derivative of P(y | s).
    chances = [(int(order == 0) + label * x) / sp.S(2) for order, x in enumerate(LABEL_MOMENTS[:4])]
    parts = (constant + law.variance * bend / 2, law.cross * slope, law.cross**2 * bend / 2)
    terms = (x.xreplace({s.score: 0}) * chances[n] + x.diff(s.score) * chances[n + 1] for n, x in enumerate(parts))
    return sp.Add(*terms)
