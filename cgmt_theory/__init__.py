"""Derive, render and solve the high-dimensional risk equations of classifiers on augmented or dependent data."""

import importlib
import typing

if typing.TYPE_CHECKING:
    from .public import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        """The names load at their first use, so that a command or a worker process loads only the layers it needs."""
        public = vars(importlib.import_module(".public", __name__))
        globals().update({x: value for x, value in public.items() if x == "__all__" or not x.startswith("_")})
        if name not in globals():
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        return list(__getattr__("__all__"))
