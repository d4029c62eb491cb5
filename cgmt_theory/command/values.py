"""Reads the values of flags: numbers, ranges, arrays and augmentations. No expression is evaluated."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import sympy as sp

from ..augmentations.augmentation import Augmentation
from ..augmentations.combine import Compose, Cutout, OneOf
from ..augmentations.images import Erase, Shift
from ..augmentations.linear import Linear, Mirror
from ..augmentations.mixup import Mixup
from ..augmentations.standard import Crop, Noise, Permutation, SignFlip
from ..basics import inputs
from ..basics.inputs import Array, Scalar
from ..errors import InvalidInput


def number(flag: str, text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InvalidInput(f"{flag} needs a number, not {text!r}") from None


def scalar(flag: str, text: str) -> Scalar:
    """A number, or a name for a symbol."""
    text = text.strip()
    return (
        sp.Symbol(text)
        if text.isidentifier() and text.lower() not in ("inf", "infinity", "nan")
        else number(flag, text)
    )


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


def array(flag: str, path: str) -> Array:
    """Mapped rather than read, so that one past the size limits is refused before it fills the memory."""
    try:
        return np.lib.format.open_memmap(Path(path).expanduser(), mode="r")
    except ValueError:
        raise InvalidInput(f"{flag}: {path} is not an array of numbers saved by numpy.save") from None


def by_class(flag: str, text: str) -> Scalar | dict[int, Scalar]:
    """One value, or A,B for the classes +1 and -1."""
    found = [scalar(flag, part) for part in text.split(",")]
    if len(found) > 2:
        raise InvalidInput(f"{flag} takes a value for each of the two classes, as A,B, not {text!r}")
    return found[0] if len(found) == 1 else dict(zip((1, -1), found, strict=True))


def _strength(flag: str, text: str, name: str = "s") -> Scalar:
    """A `scalar`, or LOW~HIGH for a variable of that name, which each copy draws uniformly."""
    if "~" not in text:
        return scalar(flag, text)
    from sympy.stats import Uniform  # slow to import

    low, high = (scalar(flag, part) for part in text.split("~", 1))
    if not (inputs.is_symbolic(high - low) or 0 < high - low < math.inf):
        raise InvalidInput(f"{flag} needs LOW~HIGH with finite LOW < HIGH, not {text!r}")
    return Uniform(name, low, high)


def _sides(flag: str, text: str) -> int | tuple[int, ...]:
    """A whole number, or one for each axis as 16x16."""
    found = tuple(inputs.whole(flag, number(flag, part), 0) for part in text.lower().split("x"))
    return found if len(found) > 1 else found[0]


def _word(expected: str) -> Callable[[str, str], bool]:
    """Reads an argument that can only be that word, and then means True."""
    return lambda flag, text: bool(inputs.choice(f"option of {flag}", text, [expected]))


class Form(NamedTuple):
    """How an augmentation is written, what builds it, and what reads each of its arguments."""

    usage: str
    make: Callable[..., Augmentation | None]
    readers: tuple[Callable[[str, str], object], ...] = ()


AUGMENTATIONS = {
    "none": Form("none", lambda: None),
    "crop": Form("crop:FRACTION", Crop, (_strength,)),
    "flip": Form("flip:FRACTION", SignFlip, (_strength,)),
    "noise": Form("noise:SCALE", Noise, (_strength,)),
    "scale": Form("scale:FACTOR", Linear, (_strength,)),
    "linear": Form("linear:FILE.npy", Linear, (array,)),
    "permutation": Form("permutation:GROUPS[:FRACTION]", Permutation, (scalar, _strength)),
    "cutout": Form("cutout:BANDS", Cutout, (number,)),
    "mirror": Form("mirror[:WIDTH]", Mirror, (number,)),
    "shift": Form("shift:PIXELS:HxW[:wrap]", Shift, (_sides, _sides, _word("wrap"))),
    "erase": Form("erase:hxw:HxW", Erase, (_sides, _sides)),
    "mixup": Form("mixup:ALPHA[:coordinatewise]", Mixup, (scalar, _word("coordinatewise"))),
}


def augmentation(texts: Sequence[str]) -> Augmentation | None:
    """The listed augmentations, applied in turn."""
    several = sum("~" in text for text in texts) > 1  # each draws a variable of its own
    parts = [_one_augmentation(text, f"s_{place}" if several else "s") for place, text in enumerate(texts, 1)]
    return parts[0] if len(parts) == 1 else Compose(*parts)


def _one_augmentation(text: str, variable: str) -> Augmentation | None:
    """From NAME:VALUE@CHANCE. A strength that it draws is called `variable`."""
    body, at, chance = text.partition("@")
    name = inputs.choice("augmentation", body.partition(":")[0], [*AUGMENTATIONS, "sign-flip"]).removeprefix("sign-")
    usage, make, readers = AUGMENTATIONS[name]
    arguments = body.split(":", len(readers) or 1)[1:]  # a file's name may hold a colon
    readers = tuple(partial(read, name=variable) if read is _strength else read for read in readers)
    if not usage.partition("[")[0].count(":") <= len(arguments) <= len(readers):
        raise InvalidInput(f"write the augmentation as {usage}, not {text!r}")
    found = make(*(read(name, x) for read, x in zip(readers, arguments, strict=False)))
    if not at:
        return found
    probability = inputs.scalar("the chance after @", scalar("the chance after @", chance), 0, 1)
    return OneOf([found, None], [probability, 1 - probability])
