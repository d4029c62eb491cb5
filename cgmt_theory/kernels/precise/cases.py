"""A derived law in many digits: one case for each label and each weight of a block."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import sympy as sp

from ...errors import NotCovered
from ...symbolic import laws as derived
from ...symbolic import symbols as s
from .arithmetic import Context, Known, Real
from .rules import Legendre


class Row(NamedTuple):
    """A type of row, whose margin is the prox, with the step step·weight, of mean + gain·t + deviation·η."""

    chance: Real
    mean: Real
    gain: Real
    deviation: Real
    step: Real
    weight: Real
    values: Known


class Group(NamedTuple):
    size: Real
    averaged: bool
    rows: Sequence[Row]


class Case(NamedTuple):
    """t = w₀ + step·Σ gain·weight·g, where w₀ and the latent have been multiplied by `label`.

    The case stands for each of the labels in `sides`, which is empty for a cluster.
    """

    chance: Real
    label: int
    sides: tuple[int, ...]
    variance: Real
    step: Real
    cross: Real
    signal: Real
    groups: Sequence[Group]


def is_random(group: derived.Group) -> bool:
    """Whether its sums vary, given t."""
    (row, *others) = group.types
    return not group.averaged and bool(others or row.draws or row.variance != 0)


def require_plain(law: derived.Record) -> None:
    if not isinstance(law, derived.CopiesLaw):
        raise NotCovered("digits= does not solve Mixup, or blocks that are sampled, as for shifts and patches")
    if law.own_labels:
        raise NotCovered("digits= does not solve rows with their own labels")
    if any(row.tied for row in law.rows):
        raise NotCovered("digits= does not solve tied rows, as a kept original has beside flips or permutations")
    if others := {x.family.name for row in law.rows for x in row.draws} - {"Finite", "Uniform"}:
        raise NotCovered(f"digits= takes a drawn strength that is finite or uniform, not {min(others)}")


def cases(rule: Legendre, law: derived.CopiesLaw, known: Known, weights: Sequence[tuple[Real, Real]]) -> Iterator[Case]:
    """`weights` holds each weight of a block with its probability."""
    mp = rule.mp
    variance, step, cross, signal = mp.values([law.variance, law.step, law.cross, law.signal], known)
    alike = law.positive_weight == law.negative_weight and all(x.positive_count == x.negative_count for x in law.groups)
    mirrored = alike and all(row.mean == 0 for row in law.rows)
    labels = {int(law.label): ()} if law.label else {1: (1, -1)} if mirrored else {1: (1,), -1: (-1,)}
    for (weight, chance), (label, sides) in itertools.product(
        weights if law.block_weight.has(s.block_weight) else [(mp.one, mp.one)], labels.items()
    ):
        scale, groups = law.block_weight * (law.positive_weight if label > 0 else law.negative_weight), []
        for group in law.groups:
            count = group.positive_count if label > 0 else group.negative_count
            size, total = mp.values([count, scale * group.weight], {**known, s.block_weight: weight})
            rows = [x for row in group.types for x in _rows(rule, row, known, label, total) if x.chance]
            groups.append(Group(size, bool(group.averaged), rows))
        # Where the rows share nothing, any law of t will do.
        yield Case(chance, label, sides, variance or mp.one, step, cross, signal, groups)


def _rows(rule: Legendre, row: derived.Row, known: Known, label: int, weight: Real) -> Iterator[Row]:
    """A drawn strength becomes one type for each of its outcomes or nodes."""
    mp, names = rule.mp, [name for name, _ in row.values]
    numbers = [row.chance, row.mean, row.gain, sp.sqrt(row.variance), row.step, *(value for _, value in row.values)]
    for nodes in itertools.product(*(_outcomes(mp, rule, draw, known) for draw in row.draws)):
        drawn = {draw.symbol: point for draw, (point, _) in zip(row.draws, nodes, strict=True)}
        chance, mean, gain, deviation, step, *values = mp.values(numbers, {**known, **drawn})
        chance *= mp.fprod(share for _, share in nodes)
        yield Row(chance, label * mean, gain, deviation, step, weight, dict(zip(names, values, strict=True)))


def _outcomes(mp: Context, rule: Legendre, draw: derived.Draw, known: Known) -> list[tuple[Real, Real]]:
    numbers = mp.values(list(draw.parameters), known)
    if draw.family.name == "Finite":
        return list(zip(numbers[: len(numbers) // 2], numbers[len(numbers) // 2 :], strict=True))
    return list(zip(numbers[0] + (numbers[1] - numbers[0]) * rule.points, rule.weights, strict=True))
