"""Displayed expressions as numbers, by tensor rules and a dense prox. It shares no code with the kernels."""

import itertools
import math
from functools import reduce

import numpy as np
import sympy as sp
from numpy.polynomial import hermite_e, legendre
from scipy.integrate import quad
from scipy.special import erfc, expit, roots_jacobi

from cgmt_theory.basics.functions import ARGUMENT, Own
from cgmt_theory.solver.binding import bound
from cgmt_theory.structure.layout import latent_variance
from cgmt_theory.symbolic import expectations as e
from cgmt_theory.symbolic import nodes, pairs
from cgmt_theory.symbolic import symbols as s
from cgmt_theory.symbolic.laws import BlockLaw, CopiesLaw, RowMean, RowSum
from cgmt_theory.symbolic.specialise import by_symbol

NODES = (1, 60, 26, 14)  # along each axis of a tensor rule, by the number of axes
FUNCTIONS = {"Sigmoid": expit, "Softplus": lambda x: np.logaddexp(0, x), "exp": np.exp, "erfc": erfc}


def normal(count):
    points, weights = hermite_e.hermegauss(count)
    return points, weights / weights.sum()


def gaussian(covariance):
    """A tensor rule for N(0, covariance), with a point in each line."""
    values, vectors = np.linalg.eigh(covariance)
    root = (vectors * np.sqrt(np.abs(values)))[:, values > 1e-12]
    points, weights = normal(NODES[root.shape[1]])
    places = np.array(list(itertools.product(range(len(points)), repeat=root.shape[1])), dtype=int)
    return points[places] @ root.T, weights[places].prod(axis=1)


def soft(name, mean, variance, threshold):
    def side(sign):
        power = {"SoftMass": 0, "SoftSquare": 2}.get(name, 1)
        edge = (threshold - sign * mean) / math.sqrt(variance)
        return quad(lambda z: (math.sqrt(variance) * (z - edge)) ** power * math.exp(-z * z / 2), edge, edge + 30)[0]

    return (side(1) + side(-1) * (-1 if name == "SoftMean" else 1)) / math.sqrt(2 * math.pi)


class Plain:
    """Evaluates whatever a derivation displays, where the unknowns have the values `unknowns`, by name."""

    def __init__(self, derivation, unknowns):
        binding = bound(derivation.system)
        self.model, self.block, self.shares = binding.model, binding.geometry.block, binding.geometry.frame.shares
        self.arrays, self.definitions = by_symbol(binding.geometry.arrays), derivation.definitions
        model, given = self.model, binding.parameters(binding.geometry.arrays)
        shown = {*derivation.system.shown_as, *self.definitions} - {*derivation.system.measured}
        self.known = given | {s.kappa: model.p / model.m, s.k: model.mean_copies, s.lam: model.lam, s.l1: model.l1}
        self.known = {x: value for x, value in self.known.items() if x not in shown}
        self.known |= {x.symbol: np.asarray(unknowns[x.symbol.name]) for x in derivation.system.unknowns}
        self.user_values, self.rules = binding.values, {}
        if s.label_slope in given:
            latent = np.array([[self(derivation.system.shown_as.get(latent_variance(), latent_variance()))]])
            self.known[s.label_slope] = 2 * self.labelled(np.zeros((1, 1)), latent, [1])[1][0, 0]

    def __call__(self, x, at=None):
        """`at` gives the variables inside an expectation or a mean; a function there is called on nodes of its type."""
        at = at or {}
        if x in at or x in self.known:
            return at[x] if x in at else self.known[x]
        if type(x) in at:
            return at[type(x)](*x.args)
        if x in self.definitions:
            return self(self.definitions[x], at)
        if x.is_Symbol and not isinstance(x, Own):
            return self.user_values[x.name]
        if x.is_number:
            return float(x)
        if x.is_Add or x.is_Mul or x.is_Pow:
            return reduce(np.add if x.is_Add else np.multiply if x.is_Mul else np.power, (self(y, at) for y in x.args))
        if isinstance(x, sp.Function):
            name, parts = type(x).__name__, [self(y, at) for y in x.args]
            return FUNCTIONS[name](*parts) if name in FUNCTIONS else np.vectorize(soft)(name, *parts)
        if isinstance(x, e.Average):
            kinds = {CopiesLaw: self.copies, BlockLaw: self.blocks, pairs.PairsLaw: self.pairs}
            if x.law not in self.rules:
                self.rules[x.law] = list(kinds[type(x.law)](x.law))
            return sum(mean(x) for mean in self.rules[x.law])
        return self.over_features(x)

    def over_features(self, x):
        if isinstance(x, nodes.Mean):
            return self.shares @ self(x.args[0])
        if isinstance(x, nodes.Entry):
            array = self.array(x.args[0])
            return array[:, 0] if array.shape[1] == 1 else array.diagonal()
        factors = list(map(self.array, x.args))
        if isinstance(x, nodes.Trace):
            return np.einsum("...ii,i", reduce(np.matmul, factors), self.shares)
        return np.einsum("...ij,...ij,i", factors[0], reduce(np.matmul, factors[1:]), self.shares)

    def array(self, name):
        """A dense matrix or a column, with leading axes for a family of them."""
        if name in self.definitions:
            value = self.definitions[name]
            return np.linalg.inv(self.combination(value.args[0])) if name == s.G else self.combination(value)
        value = self.arrays[name]
        if not isinstance(value, np.ndarray):
            units = np.eye(value.count)
            members = [[value.combined((np.outer(a, b) + np.outer(b, a)) / 2) for b in units] for a in units]
            return np.array([[x if x.ndim == 2 else np.diag(x) for x in line] for line in members])
        if isinstance(name, nodes.Vector) or isinstance(name, nodes.Constant) and name.args[-1].shape[1] == 1:
            return value[..., None]
        return value if value.ndim == 2 else np.diag(value)

    def combination(self, words, array=None):
        terms = [(self(weight), word) for weight, word in nodes.summands(words)]
        unit, array = np.eye(len(self.shares)), array or self.array
        return sum(np.tensordot(weight, array(*word) if word else unit, np.ndim(weight)) for weight, word in terms)

    def loss(self, law, labels, u, order):
        """That derivative, in u, of loss(y·u)."""
        return labels**order * self(law.loss.diff(ARGUMENT, order), {ARGUMENT: labels * u}) + 0 * u

    def prox(self, law, labels, weights, w, step):
        """Solves u = w + step·g for each line of w. Returns g, the curvatures and the losses."""
        u = w.copy()
        for _ in range(60):
            g, curvature = -weights * self.loss(law, labels, u, 1), weights * self.loss(law, labels, u, 2)
            excess = u - w - g @ step.T
            if np.abs(excess).max() < 1e-12:
                return g, curvature, weights * self.loss(law, labels, u, 0)
            change = np.linalg.solve(np.eye(len(step)) + step * curvature[:, None], excess[..., None])[..., 0]
            u -= change / np.maximum(1, np.abs(change).max(axis=1, keepdims=True) / 2)
        raise AssertionError("the dense prox did not converge")

    def labelled(self, means, covariance, labels):
        """E P(labels | s), and E of its gradient in s over that, for Gaussian latents s with each line of means."""
        points, weights = gaussian(covariance)
        latents, link, labels = means[:, None] + points + self.model.offset, self.model.link, np.array(labels)
        chances = (1 - labels) / 2 + labels * self(link, {ARGUMENT: latents})
        slopes = labels * self(link.diff(ARGUMENT), {ARGUMENT: latents})
        others = np.stack([np.delete(chances, j, -1).prod(-1) for j in range(len(labels))], axis=-1)
        return chances.prod(-1) @ weights, weights @ (slopes * others)

    def scores(self, covariance, cross, latent, labels):
        """Centred scores w, each with its weight times P(labels | w), and the labels' score ψ there."""
        w, weights = gaussian(covariance)
        if latent is None:
            return w, weights, np.zeros((len(w), 1))
        slope = np.linalg.pinv(covariance, 1e-12, hermitian=True) @ cross
        chance, gradient = self.labelled(w @ slope, latent - cross.T @ slope, labels)
        return w, weights * chance, gradient / np.maximum(chance, 1e-300)[:, None]

    def types(self, group):
        """Each type of row as numbers, with one for each value of a drawn strength."""
        for row in group.types:
            rules = [zip(*self.strengths(x.family.name, *map(self, x.parameters)), strict=True) for x in row.draws]
            for drawn in itertools.product(*rules):
                at = {x.symbol: value for x, (value, _) in zip(row.draws, drawn, strict=True)}
                names = ("chance", "mean", "gain", "variance", "step", "cross", "signal")
                found = {name: self(getattr(row, name), at) for name in names} | {"tied": bool(row.tied)}
                found["chance"] *= math.prod(weight for _, weight in drawn)
                yield found | {"values": {x: self(value, at) for x, value in row.values}}

    @staticmethod
    def strengths(family, *parameters):
        if family == "Finite":
            return np.reshape(parameters, (2, -1))
        (low, high), (points, weights) = {"Uniform": parameters}[family], legendre.leggauss(5)
        return low + (high - low) * (points + 1) / 2, weights / 2

    def copies(self, law):
        """Every way for a block to draw its weight, its labels and the types of its rows."""
        factors = self.model.row_weights.ravel() if law.block_weight == s.block_weight else np.ones(1)
        for factor, count in zip(*np.unique(factors, return_counts=True), strict=True):
            for label in (int(law.label),) if law.label else (1,) if law.own_labels else (1, -1):
                slots, averaged = [], []
                for group in law.groups:
                    size = self(group.positive_count if label > 0 else group.negative_count)
                    types = [x | {"weight": factor * self(group.weight)} for x in self.types(group)]
                    if group.averaged:
                        averaged += [x | {"chance": size * x["chance"]} for x in types]
                    else:
                        slots += [types] * round(size)
                for rows in itertools.product(*slots):
                    chance = count / len(factors) * math.prod(x["chance"] for x in rows)
                    tied = [x for x in rows if x["tied"]]
                    rows = [x for x in rows if not x["tied"]]
                    rows += [x | {"weight": sum(y["weight"] for y in tied)} for x in tied[:1]]
                    for labels in itertools.product((1, -1), repeat=len(rows)) if law.own_labels else [(label,)]:
                        yield self.of_rows(law, chance, labels, rows, averaged)

    def of_rows(self, law, chance, labels, rows, averaged):
        """Infinitely many copies are one row for each node of their noise, with that node's share of the weight."""
        count, lines = len(rows), [x | {"chance": 1.0} for x in rows]
        for x in averaged:
            for eta, share in zip(*normal(16 if x["variance"] else 1), strict=True):
                mean = x["mean"] + math.sqrt(x["variance"]) * eta
                lines.append(x | {"chance": x["chance"] * share, "mean": mean, "variance": 0.0})
        row = {name: np.array([x[name] for x in lines]) for name in lines[0]}
        shared, finite = np.outer(row["gain"], row["gain"]), np.arange(len(lines)) < count
        covariance = self(law.variance) * shared + np.diag(row["variance"])
        if law.own_labels:
            cross = self(law.cross) * shared + np.diag(row["cross"])
            latent = self(law.signal) * shared + np.diag(row["signal"])
        else:
            cross, latent = (self(law.cross) * row["gain"] + row["cross"])[:, None], np.array([[self(law.signal)]])
        w, chances, psi = self.scores(covariance, cross, None if law.label else latent, labels)
        signs = np.array(labels)
        weights = row["weight"] * np.where(signs > 0, self(law.positive_weight), self(law.negative_weight))
        step = self(law.step) * shared * row["chance"] + np.diag(row["step"])
        g, curvature, loss = self.prox(law, signs, weights, row["mean"] + w, step)
        at = {s.g: g, s.h: curvature / (1 + row["step"] * curvature), s.row_loss: loss, s.row_score: psi}
        at |= {x: np.array([values[x] for values in row["values"]]) for x in lines[0]["values"]}
        sums = {RowSum: lambda x: self(x, at) @ finite, RowMean: lambda x: self(x, at) @ (row["chance"] * ~finite)}
        return lambda average: chance * chances @ self(average.integrand, sums | {s.score: psi[:, 0]})

    def blocks(self, law):
        """The same for any block, with its row matrices written out."""
        (rows,), model, numbers = self.block.rows, self.model, self.block.numbers
        size, count = int(model.rows), rows.draws.shape[1]
        draws = [np.eye(count)[0]] * model.keep_original + list(rows.draws) * (model.k // len(rows.draws))
        for options in itertools.product(*map(np.flatnonzero, draws)):
            chosen = np.eye(count)[list(options)]
            gains = {term: chosen @ np.array(d, float) for term, d in rows.shared.items()}
            matrices = {term: np.outer(d, d) for term, d in gains.items()} | rows.given
            matrices |= {term: np.diag(chosen @ np.array(d, float)) for term, d in rows.fresh.items()}
            matrices |= {term: np.einsum("ia,jb->abij", chosen, chosen) for term in rows.families}
            gains |= dict.fromkeys(rows.families, chosen.T)
            words = {s.row_matrix(term): matrix for term, matrix in matrices.items()}
            if rows.given:
                mix = np.eye(size) if model.label_mix is None else model.label_mix
                words |= {s.cross_pattern(x): rows.given[x.term] @ mix.T for x in rows.signals}
                latent = sum(numbers[x.latent] * mix @ words[s.cross_pattern(x)] for x in rows.signals)
            else:
                words |= {s.cross_pattern(x): gains[x.term][..., None] for x in rows.signals}
                latent = np.array([[numbers[latent_variance()]]])
            chance = math.prod(line[option] for line, option in zip(draws, options, strict=True))
            for labels in itertools.product((1, -1), repeat=len(latent)):
                yield self.of_matrices(law, chance, labels, words, latent)

    def of_matrices(self, law, chance, labels, words, latent):
        covariance, cross, step = (self.combination(x, words.get) for x in (law.covariance, law.cross, law.step))
        w, chances, psi = self.scores(covariance, cross, latent, labels)
        g, curvature, loss = self.prox(law, np.array(labels), self.model.row_weights[0], w, step)
        hessians = curvature[..., None] * np.linalg.inv(np.eye(len(step)) + step * curvature[:, None])
        moments = {
            e.Gradient: np.einsum("n,ni,nj", chances, g, g),
            e.Score: np.einsum("n,ni,nj", chances, g, psi),
            e.Curvature: np.tensordot(chances, hessians, 1),
        }

        def mean(x):
            if isinstance(x, e.BlockLoss):
                return chance * chances @ loss.sum(axis=1)
            return chance * np.tensordot(words[x.word.args[0]] if x.word.args else np.eye(len(step)), moments[type(x)])

        return mean

    def pairs(self, law):
        """Originals on Gauss–Hermite nodes, whose scores come from a damped iteration."""
        parts = []
        for x in law.originals:
            for label in (int(x.label),) if x.label else (1, -1):
                moments = [np.array([[self(y)]]) for y in (x.variance, x.cross, x.signal)]
                w, chances, psi = self.scores(*moments[:2], None if x.label else moments[2], [label])
                weight = self(law.positive_weight if label > 0 else law.negative_weight)
                numbers = [self(x.mean) + w[:, 0], self(x.chance) * chances, psi[:, 0], label, weight, self(x.step)]
                table = np.array(np.broadcast_arrays(*numbers, self(x.noise), *(self(y) for _, y in x.values)))
                parts.append(table[:, chances > 1e-12])
        w, chances, psi, labels, weights, steps, noises, *values = np.hstack(parts)
        points, shares = roots_jacobi(6, self(law.alpha) - 1, self(law.alpha) - 1)
        etas, eta_shares = normal(5 if noises.any() else 1)
        zeta, shares = (points[:, None, None] + 1) / 2, np.outer(eta_shares, shares / shares.sum())
        noise = np.sqrt(zeta * (1 - zeta) * (noises[:, None] + noises)) * etas[:, None, None, None]

        def phi(z, order):
            u = zeta * z[:, None] + (1 - zeta) * z + noise
            own = zeta * weights[:, None] * self.loss(law, labels[:, None], u, order)
            return own + (1 - zeta) * weights * self.loss(law, labels, u, order)

        def over_partners(values):
            return np.tensordot(shares, values @ chances)

        z = w.copy()
        for _ in range(60):
            g, curvature = -2 * over_partners(zeta * phi(z, 1)), 2 * over_partners(zeta**2 * phi(z, 2))
            z -= (change := (z - w - steps * g) / (1 + steps * curvature))
            if np.abs(change).max() < 1e-9:
                break
        row = {pairs.mix: zeta, pairs.mixed_loss: phi(z, 0), pairs.mixed_curvature: phi(z, 2)}
        at = {s.g: g, s.h: curvature / (1 + steps * curvature), s.score: psi}
        at |= {x: value for (x, _), value in zip(law.originals[0].values, values, strict=True)}
        at[pairs.PairMean] = lambda x: over_partners(self(x, row))
        yield lambda average: chances @ self(average.integrand, at)
