"""Builds a model from command-line flags, or takes one from the user's file. No expression is evaluated."""

import argparse
import contextlib
import math
import runpy
import sys
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import sympy as sp

from ..augmentations.augmentation import Augmentation
from ..augmentations.combine import Compose, Cutout, OneOf
from ..augmentations.linear import Mirror
from ..augmentations.standard import Crop, Noise, Permutation, SignFlip
from ..basics import inputs
from ..basics.laws import DISTRIBUTIONS
from ..errors import CGMTError, InvalidInput
from ..model.losses import LINKS, LOSSES
from ..model.model import Model
from ..symbolic.problem import Problem
from ..symbolic.sectors import ANY_SIZE, layout_for_display

_MAX_POINTS = 100_000
_AUGMENTATIONS: dict[str, tuple[Callable[..., Any], str]] = {
    "none": (lambda: None, "none"),
    "crop": (Crop, "crop:FRACTION"),
    "flip": (SignFlip, "flip:FRACTION"),
    "noise": (Noise, "noise:SCALE"),
    "permutation": (Permutation, "permutation:GROUPS[:FRACTION]"),
    "cutout": (Cutout, "cutout:BANDS"),
    "mirror": (Mirror, "mirror[:WIDTH]"),
}
_NUMBERS = {
    "m": "originals", "p": "dimension", "k": "copies of each original, or inf", "lam": "ridge penalty",
    "l1": "lasso penalty", "signal": "variance of the latent", "label_noise": "share of labels flipped",
}  # fmt: skip
_NAMES = {"loss": LOSSES, "labels": LINKS, "distribution": DISTRIBUTIONS}
_ARRAYS = ("beta", "covariance", "test_covariance", "penalty", "row_covariance", "label_mix", "weights")
_SWITCHES = ("average_copies", "keep_original")


def add_model_flags(parser: argparse.ArgumentParser) -> None:
    def option(name: str) -> list[str]:
        return [f"-{name}"] * (len(name) == 1) + [f"--{name.replace('_', '-')}"]

    parser.add_argument(
        "source", nargs="?", metavar="file.py:name", help="a model, augmentation or Lagrangian; flags override it"
    )
    for name, meaning in _NUMBERS.items():
        parser.add_argument(*option(name), type=float, help=meaning)
    forms = ", ".join(form for _, form in _AUGMENTATIONS.values())
    parser.add_argument(
        "-a", "--augmentation", action="append", metavar="NAME:VALUE[@CHANCE]",
        help=f"{forms}; repeat to compose; a value may be a letter, for a symbol",
    )  # fmt: skip
    for name, known in _NAMES.items():
        parser.add_argument(*option(name), help=", ".join(known))
    for name in _ARRAYS:
        parser.add_argument(*option(name), metavar="FILE.npy")
    for name in _SWITCHES:
        parser.add_argument(*option(name), action="store_true", default=None)
    parser.add_argument("--set", action="append", default=[], metavar="SYMBOL=VALUE", help="a value for a symbol")


def subject_from(
    options: argparse.Namespace, sizes_needed: bool = True, defaults: Mapping[str, Any] | None = None
) -> Any:
    given = {name: getattr(options, name) for name in (*_NUMBERS, *_NAMES, *_ARRAYS, *_SWITCHES)}
    given = {name: _load(name, x) if name in _ARRAYS else x for name, x in given.items() if x is not None}
    if options.augmentation:
        parts = list(map(_augmentation, options.augmentation))
        given["augmentation"] = parts[0] if len(parts) == 1 else Compose(*parts)
    values = {name.strip(): _number("--set", text) for name, _, text in (x.partition("=") for x in options.set)}
    loaded = _from_file(options.source) if options.source else None
    problem = getattr(loaded, "problem", loaded)
    if isinstance(problem, Problem) and isinstance(problem.source, Model):
        model = problem.source.replace(**given, values={**problem.source.values, **values})
        changed = problem.with_model(model).with_layout(layout_for_display(model))
        return changed.with_expression(changed.expression, values)
    if isinstance(loaded, Model):
        return loaded.replace(**given, values={**loaded.values, **values})
    if isinstance(loaded, Augmentation) and "augmentation" not in given:
        given["augmentation"] = loaded
    elif options.source:
        raise InvalidInput(f"{options.source} must be a Model, its Lagrangian, or an augmentation without -a")
    given = {**{name: x for name, x in (defaults or {}).items() if name in ("m", "p")}, **given}
    if not sizes_needed:  # the equations hold for any sizes
        if set(given) <= {"augmentation"} and not values:
            return given.get("augmentation")
        if not any(name in given for name in _ARRAYS) and "p" not in given:
            return Model(**{"m": 1, "p": ANY_SIZE, **given}, values=values)
        given = {"m": 1, **given}
    if missing := [f"--{name}" for name in ("m", "p") if name not in given]:
        raise InvalidInput(f"give {' and '.join(missing)}, or a model as file.py:name")
    return Model(**given, values=values)


def _number(flag: str, text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InvalidInput(f"{flag} needs a number, not {text!r}") from None


def number_list(flag: str, text: str) -> list[Any]:
    logarithmic = text.lower().endswith(":log")
    parts = text[: -4 if logarithmic else None].split(":")
    if len(parts) == 1 and not logarithmic:
        values = [_number(flag, part) for part in text.split(",")]
    elif len(parts) == 2 and not logarithmic:
        first, last = (inputs.whole(f"each end of {flag} A:B", _number(flag, part), 0) for part in parts)
        inputs.real(f"the number of points in {flag}", last - first + 1, 1, _MAX_POINTS)
        values = list(range(first, last + 1))
    elif len(parts) == 3:
        low, high, count = (inputs.real(flag, _number(flag, part)) for part in parts)
        count = inputs.whole(
            "the number of points", inputs.real(f"the number of points in {flag}", count, 1, _MAX_POINTS)
        )
        if logarithmic and min(low, high) <= 0:
            raise InvalidInput(f"{flag} needs positive ends for a logarithmic range")
        values = [float(f"{x:.12g}") for x in (np.geomspace if logarithmic else np.linspace)(low, high, count)]
    else:
        raise InvalidInput(f"{flag} takes A,B,C or A:B or A:B:COUNT or A:B:COUNT:log, not {text!r}")
    return [int(x) if math.isfinite(x) and x == int(x) else x for x in values]


def _augmentation(text: str) -> Any:
    body, at, chance = text.partition("@")
    name, *arguments = body.split(":")
    name = inputs.choice("augmentation", name.lower().replace("sign", "").strip("-_"), _AUGMENTATIONS)
    make, form = _AUGMENTATIONS[name]
    required = form.partition("[")[0].count(":")
    if not required <= len(arguments) <= form.count(":"):
        raise InvalidInput(f"write the augmentation as {form}, not {text!r}")
    augmentation = make(*(sp.Symbol(x) if x.isidentifier() else _number(name, x) for x in map(str.strip, arguments)))
    if not at:
        return augmentation
    probability = inputs.real("the chance after @", _number("the chance after @", chance), 0, 1)
    return OneOf([augmentation, None], [probability, 1 - probability])


def _load(name: str, path: str) -> Any:
    try:
        return np.lib.format.open_memmap(Path(path).expanduser(), mode="r")
    except ValueError:
        raise InvalidInput(f"{name}: {path} is not an array of numbers saved by numpy.save") from None


def _from_file(source: str) -> Any:
    text, _, name = source.rpartition(":")
    path = Path(text).expanduser()
    if not name.isidentifier() or not path.is_file():
        raise InvalidInput(f"expected file.py:name with an existing file, not {source!r}")
    sys.path.insert(0, str(path.parent))  # as Python does for a script, so that it can import its neighbours
    try:
        with contextlib.redirect_stdout(sys.stderr):
            namespace = runpy.run_path(str(path))
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        kind = "" if isinstance(error, CGMTError) else f"{type(error).__name__}: "
        raise InvalidInput(f"{path}{f', line {lines[-1]}' if lines else ''}: {kind}{error}") from None
    if name not in namespace:
        defined = [x for x in namespace if x[0] != "_"]
        raise InvalidInput(f"{path} defines no {name!r}" + f"; {inputs.suggestion(name, defined)}" * bool(defined))
    return namespace[name]
