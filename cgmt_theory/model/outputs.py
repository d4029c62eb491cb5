"""The outputs, which theory and simulation both report."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

Value = TypeVar("Value")

OUTPUTS = ("overlap", "variance", "train_loss", "train_risk", "test_error", "excess_error")
# Tables show these only for a model that treats its two classes differently.
CLASS_OUTPUTS = ("intercept", "positive_error", "negative_error", "balanced_error")
ALL_OUTPUTS = OUTPUTS + CLASS_OUTPUTS


@dataclass(frozen=True, eq=False, repr=False)
class Outputs(Generic[Value]):
    """A number or an array for each output. docs/conventions.md defines them."""

    overlap: Value
    variance: Value
    train_loss: Value
    train_risk: Value
    test_error: Value
    excess_error: Value
    intercept: Value
    positive_error: Value
    negative_error: Value
    balanced_error: Value

    @property
    def class_errors(self) -> dict[int, Value]:
        """The test error on each class, by its label."""
        return {1: self.positive_error, -1: self.negative_error}

    def to_dict(self) -> dict[str, object]:
        """The outputs by name."""
        return {name: getattr(self, name) for name in ALL_OUTPUTS}

    def __repr__(self) -> str:
        return f"Outputs({', '.join(f'{name}={getattr(self, name)}' for name in ALL_OUTPUTS)})"


def by_name(values: Iterable[Value]) -> dict[str, Value]:
    """Values in the order of `ALL_OUTPUTS`, as the arguments of `Outputs`."""
    return dict(zip(ALL_OUTPUTS, values, strict=False))
