"""The layout to derive for a model, even if its size or some of its symbols have no values."""

from ..augmentations.mixup import Mixup
from ..errors import NotCovered
from ..model.model import Model
from .blocks import options_of
from .geometry import geometry
from .layout import Layout, Meaning, Pattern, Signal, Term, latent_variance
from .populations import plain_copies
from .sectors import ANY_SIZE, DIMENSION, sectors_of, template_of
from .setting import Setting


def has_numbers(model: Model) -> bool:
    """Whether p and every symbol have values."""
    return model.p != ANY_SIZE and all(symbol.name in model.values for symbol in model.free_symbols)


def layout_of(model: Model) -> Layout:
    """The terms that are not zero whatever the values of the user's symbols."""
    template = template_of(model) if model.free_symbols or not has_numbers(model) else None
    if sectors := template and sectors_of(template):
        return sectors.arrays.block.layout
    if has_numbers(model):
        return geometry(model.bound).block.layout
    setting = Setting.of(model)
    options = options_of(setting.augmentation, DIMENSION, setting.sizes.kept)
    if (
        len(options.maps) > 1
        or options.maps[0].variables
        or setting.own_labels
        or setting.row_weights
        or model.clusters
        or isinstance(model.augmentation, Mixup)
    ):
        raise NotCovered(
            "the terms of this block depend on its arrays; derive a Model, with p and with values for its symbols"
        )
    terms = [Term("", "Sigma", Meaning.SHARED, Pattern.ONES)]
    if model.augmentation is not None:
        terms = [Term("C", "C", Meaning.SHARED, Pattern.ONES), Term("D", "D", Meaning.FRESH, Pattern.IDENTITY)]
    signals = (Signal("", terms[0], latent_variance()),)
    return Layout(tuple(terms), signals, (plain_copies(terms, signals),), setting.sizes)
