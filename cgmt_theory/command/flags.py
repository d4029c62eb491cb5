"""Builds a model from command-line flags, or takes one from the user's file."""

import argparse
import contextlib
import runpy
import sys
import traceback
from collections.abc import Mapping
from pathlib import Path

from ..augmentations.augmentation import Augmentation
from ..basics import inputs
from ..basics.laws import DISTRIBUTIONS
from ..errors import CGMTError, InvalidInput
from ..model.losses import LINKS, LOSSES
from ..model.mixture import Mixture
from ..model.model import Arguments, Model
from ..structure.sectors import ANY_SIZE
from ..structure.shape import layout_of
from ..symbolic.problem import Problem
from . import values

_NUMBERS = {
    "m": "originals", "p": "dimension", "lam": "ridge penalty", "l1": "lasso penalty",
    "signal": "variance of the latent", "offset": "added to the latent", "label_noise": "share of labels flipped",
    "test_copies": "augmented copies of a test row, whose scores are averaged",
}  # fmt: skip
_NAMES = {"loss": LOSSES, "labels": LINKS, "distribution": DISTRIBUTIONS}
_ARRAYS = ("beta", "covariance", "test_covariance", "penalty", "row_covariance", "label_mix", "weights")
_SWITCHES = ("average_copies", "keep_original", "intercept")
_AUGMENTATIONS = ("augmentation", "test_augmentation")
_CLUSTERS = ("cluster_means", "cluster_labels", "cluster_probabilities", "cluster_covariances")


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def add_model_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source", nargs="?", metavar="file.py:name", help="a model, augmentation or Lagrangian; flags override it"
    )
    for name, meaning in _NUMBERS.items():
        parser.add_argument(*[f"-{name}"] * (len(name) == 1), _flag(name), help=meaning)
    parser.add_argument("-k", "--k", help="copies of each original: a number, inf, or A,B for the classes +1 and -1")
    forms = ", ".join(form.usage for form in values.AUGMENTATIONS.values())
    parser.add_argument(
        "-a", "--augmentation", action="append", metavar="NAME:VALUE[@CHANCE]",
        help=f"{forms}; repeat to compose; a value may be a letter, for a symbol, or LOW~HIGH, drawn for each copy",
    )  # fmt: skip
    parser.add_argument("--test-augmentation", action="append", metavar="NAME:VALUE", help="as -a, for test rows")
    parser.add_argument("--class-weights", metavar="A,B", help="for the classes +1 and -1, or balanced")
    parser.add_argument(
        "--mixture", metavar="SEPARATION[:POSITIVE]",
        help="two opposite clusters: the squared norm of a mean, and the share of class +1",
    )  # fmt: skip
    for name in _CLUSTERS:
        parser.add_argument(_flag(name), metavar="FILE.npy", help="of any mixture, with an entry for each cluster")
    parser.add_argument("--data", metavar="FILE.npy", help="your own rows, which fix p and the covariance")
    parser.add_argument("--data-labels", metavar="FILE.npy", help="one of two values for each row; the larger is +1")
    for name, known in _NAMES.items():
        parser.add_argument(_flag(name), help=", ".join(known))
    for name in _ARRAYS:
        parser.add_argument(_flag(name), metavar="FILE.npy")
    for name in _SWITCHES:
        parser.add_argument(_flag(name), action="store_true", default=None)
    parser.add_argument("--set", action="append", default=[], metavar="SYMBOL=VALUE", help="a value for a symbol")


def subject_from(
    options: argparse.Namespace, sizes_needed: bool = True, swept: Mapping[str, float] | None = None
) -> Model | Problem:
    """The model or the Lagrangian that the flags describe. Without `sizes_needed` it may be one for any m and p.

    `swept` holds a value of each swept parameter, which stands in for a missing size.
    """
    assigned = {name: values.number("--set", text) for name, text in values.assignments("--set", options.set).items()}
    subject = _subject(options, assigned, sizes_needed, swept or {})
    model = subject.source if isinstance(subject, Problem) else subject
    parts = [model, subject.expression] if isinstance(subject, Problem) else [model]
    symbols = sorted({symbol.name for part in parts for symbol in getattr(part, "free_symbols", ())})
    for name in assigned.keys() - symbols:
        hint = inputs.suggestion(name, symbols) if symbols else "it has none"
        hint = f"use {_flag(name)}" if hasattr(options, name) else hint
        raise InvalidInput(f"--set {name} would have no effect, as the model has no such symbol; {hint}")
    for name in assigned.keys() & (swept or {}).keys():
        raise InvalidInput(f"--set {name} would have no effect, as {name} is swept")
    return subject


def _arguments(options: argparse.Namespace) -> Arguments:
    """The arguments of `Model` that the flags give."""
    given = {name: x for name, x in vars(options).items() if x is not None}
    found: Arguments = {name: given[name] for name in (*_NAMES, *_SWITCHES) if name in given}
    found |= {name: values.scalar(_flag(name), given[name]) for name in _NUMBERS if name in given}
    found |= {name: values.array(_flag(name), given[name]) for name in _ARRAYS if name in given}
    found |= {name: values.augmentation(given[name]) for name in _AUGMENTATIONS if name in given}
    if "k" in given:
        found["k"] = values.by_class("-k", options.k)
    if (weights := options.class_weights) is not None:
        found["class_weights"] = values.by_class("--class-weights", weights) if "," in weights else weights
    if clusters := {x.removeprefix("cluster_"): values.array(_flag(x), given[x]) for x in _CLUSTERS if x in given}:
        if "mixture" in given or not clusters.keys() >= {"means", "labels"}:
            raise InvalidInput("give either --mixture, or both --cluster-means and --cluster-labels")
        found["mixture"] = Mixture(**clusters)
    elif "mixture" in given:
        numbers = [values.scalar("--mixture", part) for part in options.mixture.split(":", 1)]
        named = dict(zip(("separation", "positive"), numbers, strict=False))
        found["mixture"] = Mixture.symmetric(**named, covariance=found.pop("covariance", 1.0))
    return found


def _from_data(options: argparse.Namespace, given: Arguments) -> Model:
    if options.data is None or options.source:
        raise InvalidInput("--data-labels needs --data, and --data takes the place of file.py:name")
    if options.data_labels is not None:
        if "labels" in given:
            raise InvalidInput("--labels would have no effect, as --data-labels gives the labels")
        given["labels"] = values.array("--data-labels", options.data_labels)
    return Model.from_data(values.array("--data", options.data), **given)


def _subject(
    options: argparse.Namespace, assigned: Mapping[str, float], sizes_needed: bool, swept: Mapping[str, float]
) -> Model | Problem:
    """Flags override the user's file."""
    given = _arguments(options)
    if options.data is not None or options.data_labels is not None:
        return _from_data(options, {**given, "values": assigned})
    loaded = _from_file(options.source) if options.source else None
    problem = getattr(loaded, "problem", loaded)
    if isinstance(problem, Problem) and isinstance(problem.source, Model):
        model = problem.source.replace(**given, values={**problem.source.values, **assigned})
        changed = problem.with_model(model).with_layout(layout_of(model))
        return changed.with_expression(changed.expression, assigned)
    if isinstance(loaded, Model):
        return loaded.replace(**given, values={**loaded.values, **assigned})
    if isinstance(loaded, Augmentation) and "augmentation" not in given:
        given["augmentation"] = loaded
    elif options.source:
        raise InvalidInput(f"{options.source} must be a Model, its Lagrangian, or an augmentation without -a")
    if not sizes_needed:  # the equations hold for any sizes
        arrays = any(getattr(options, name) for name in (*_ARRAYS, *_CLUSTERS))
        given = {"m": 1} | ({} if arrays else {"p": ANY_SIZE}) | given
    sizes = {name: round(inputs.real(name, swept[name], 1)) for name in ("m", "p") if name in swept}
    given = ({"m": 1} if "kappa" in swept else {}) | sizes | given
    if missing := [f"--{name}" for name in ("m", "p") if name not in given]:
        raise InvalidInput(f"give {' and '.join(missing)}, or a model as file.py:name")
    return Model(**given, values=assigned)


def _from_file(source: str) -> object:
    """The object that file.py:name names. What the file prints goes to standard error."""
    text, _, name = source.rpartition(":")
    path = Path(text).expanduser()
    if not name.isidentifier() or not path.is_file():
        raise InvalidInput(f"expected file.py:name with an existing file, not {source!r}")
    sys.path.insert(0, str(path.parent))  # as Python does for a script, so that it can import its neighbours
    try:
        with contextlib.redirect_stdout(sys.stderr):
            namespace = runpy.run_path(str(path))
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        kind = "" if isinstance(error, CGMTError) else f"{type(error).__name__}: "
        raise InvalidInput(f"{path}{f', line {lines[-1]}' if lines else ''}: {kind}{error}") from None
    if name not in namespace:
        defined = [x for x in namespace if x[0] != "_"]
        raise InvalidInput(f"{path} defines no {name!r}" + f"; {inputs.suggestion(name, defined)}" * bool(defined))
    return namespace[name]
