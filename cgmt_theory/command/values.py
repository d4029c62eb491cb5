"""Reads the values of flags: numbers, ranges, arrays and augmentations. No expression is evaluated."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import sympy as sp

from ..augmentations.augmentation import Augmentation
from ..augmentations.combine import Compose, Cutout, OneOf
from ..augmentations.linear import Mirror
from ..augmentations.standard import Crop, Noise, Permutation, SignFlip
from ..basics import inputs
from ..basics.inputs import Array, Scalar
from ..errors import InvalidInput
from ..render.curve import MAX_POINTS

AUGMENTATIONS: dict[str, tuple[Callable[..., Augmentation | None], str]] = {
    "none": (lambda: None, "none"),
    "crop": (Crop, "crop:FRACTION"),
    "flip": (SignFlip, "flip:FRACTION"),
    "noise": (Noise, "noise:SCALE"),
    "permutation": (Permutation, "permutation:GROUPS[:FRACTION]"),
    "cutout": (Cutout, "cutout:BANDS"),
    "mirror": (Mirror, "mirror[:WIDTH]"),
}


def number(flag: str, text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InvalidInput(f"{flag} needs a number, not {text!r}") from None


def scalar(flag: str, text: str) -> Scalar:
    """A number, or a name for a symbol."""
    text = text.strip()
    return sp.Symbol(text) if text.isidentifier() and text.lower() not in ("inf", "nan") else number(flag, text)


def assignments(flag: str, given: Sequence[str]) -> dict[str, str]:
    """The text after each NAME=, by name."""
    found = {}
    for item in given:
        name, equals, text = item.partition("=")
        if not equals:
            raise InvalidInput(f"{flag} must look like NAME=VALUE, not {item!r}")
        if (name := name.strip().replace("-", "_")) in found:
            raise InvalidInput(f"{flag} names {name} twice")
        found[name] = text
    return found


def number_list(flag: str, text: str) -> list[float]:
    logarithmic = text.lower().endswith(":log")
    parts = text[: -4 if logarithmic else None].split(":")
    if len(parts) == 1 and not logarithmic:
        values = [number(flag, part) for part in text.split(",")]
    elif len(parts) == 2 and not logarithmic:
        first, last = (inputs.whole(f"each end of {flag} A:B", number(flag, part), 0) for part in parts)
        inputs.real(f"the number of points in {flag}", last - first + 1, 1, MAX_POINTS)
        values = list(range(first, last + 1))
    elif len(parts) == 3:
        low, high, count = (inputs.real(flag, number(flag, part)) for part in parts)
        count = inputs.whole(
            "the number of points", inputs.real(f"the number of points in {flag}", count, 1, MAX_POINTS)
        )
        if logarithmic and min(low, high) <= 0:
            raise InvalidInput(f"{flag} needs positive ends for a logarithmic range")
        values = [float(f"{x:.12g}") for x in (np.geomspace if logarithmic else np.linspace)(low, high, count)]
    else:
        raise InvalidInput(f"{flag} takes A,B,C or A:B or A:B:COUNT or A:B:COUNT:log, not {text!r}")
    return [int(x) if math.isfinite(x) and x == int(x) else x for x in values]


def array(flag: str, path: str) -> Array:
    """Mapped rather than read, so that one past the size limits is refused before it fills the memory."""
    try:
        return np.lib.format.open_memmap(Path(path).expanduser(), mode="r")
    except ValueError:
        raise InvalidInput(f"{flag}: {path} is not an array of numbers saved by numpy.save") from None


def augmentation(texts: Sequence[str]) -> Augmentation | None:
    """The listed augmentations, applied in turn."""
    parts = list(map(_one_augmentation, texts))
    return parts[0] if len(parts) == 1 else Compose(*parts)


def _one_augmentation(text: str) -> Augmentation | None:
    body, at, chance = text.partition("@")
    name, *arguments = body.split(":")
    name = inputs.choice("augmentation", name.lower().replace("sign", "").strip("-_"), AUGMENTATIONS)
    make, form = AUGMENTATIONS[name]
    required = form.partition("[")[0].count(":")
    if not required <= len(arguments) <= form.count(":"):
        raise InvalidInput(f"write the augmentation as {form}, not {text!r}")
    found = make(*(scalar(name, x) for x in arguments))
    if not at:
        return found
    probability = inputs.scalar("the chance after @", scalar("the chance after @", chance), 0, 1)
    return OneOf([found, None], [probability, 1 - probability])
