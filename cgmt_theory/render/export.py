"""A system as a Python script."""

from ..errors import NotCovered
from ..symbolic.system import System


def script(system: System) -> str:
    raise NotCovered("these equations cannot be written as a script")
