"""The value of a derivation's objectives on arrays of finite size."""

import numpy as np
import sympy as sp

from cgmt_theory.kernels import finite
from cgmt_theory.model.losses import convex_loss
from cgmt_theory.symbolic.nodes import Form, Inverse, L1Norm, LossSum, summands


class Defined(dict):
    """Values, of which a matrix's may be its definition."""

    def __getitem__(self, key):
        value = super().__getitem__(key)
        return self.of_definition(value) if isinstance(key, sp.MatrixSymbol) and isinstance(value, sp.Basic) else value

    def of_definition(self, definition):
        if isinstance(definition, Inverse):
            return np.linalg.inv(self.of_definition(definition.args[0]))
        terms = [(scalar_value(weight, self), word) for weight, word in summands(definition)]
        total = np.sum([weight * finite.product_value(word, self) for weight, word in terms if word], axis=0)
        identity = sum(weight for weight, word in terms if not word)
        return total + identity * np.eye(len(total)) if identity else total


def matrix_value(factor, values):
    return finite.matrix_value(factor, Defined(values))


def scalar_value(expression, values, labels=1.0):
    """For an expression in forms, norms and losses. `labels` multiply the scores inside the loss."""
    found = {}
    for node in expression.atoms(Form, LossSum, L1Norm):
        if isinstance(node, Form):
            rest = finite.product_value(node.args[1:], Defined(values))
            found[node] = (matrix_value(node.args[0], values).T @ rest).item()
        elif isinstance(node, L1Norm):
            found[node] = np.abs(matrix_value(node.args[0], values)).sum()
        else:
            found[node] = convex_loss(node.args[0]).value(labels * matrix_value(node.args[1], values).ravel()).sum()
    plain = sp.sympify(expression.xreplace({node: sp.Float(value, 17) for node, value in found.items()}))
    return float(plain.xreplace({x: values[x] if x in values else values[x.name] for x in plain.free_symbols}))
