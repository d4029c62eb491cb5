"""The six outputs, which theory and simulation both report."""

from dataclasses import dataclass, fields
from typing import Any


@dataclass(frozen=True, eq=False, repr=False)
class Outputs:
    overlap: Any
    variance: Any
    train_loss: Any
    train_risk: Any
    test_error: Any
    excess_error: Any

    def to_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in OUTPUTS}

    def __repr__(self) -> str:
        return f"Outputs({', '.join(f'{name}={value}' for name, value in self.to_dict().items())})"


OUTPUTS = tuple(field.name for field in fields(Outputs))


def by_name(values: Any) -> dict[str, Any]:
    return dict(zip(OUTPUTS, values, strict=True))
