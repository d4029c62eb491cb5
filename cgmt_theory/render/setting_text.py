"""Sentences on the data and the labels, on what is assumed, and on how much is proved."""

import numpy as np
import sympy as sp

from ..augmentations.augmentation import Augmentation, OnWholeCoordinates
from ..basics.functions import ARGUMENT
from ..basics.standing import Standing
from ..basics.tex import own, tidy
from ..structure.layout import latent_variance
from ..structure.setting import Operator
from ..symbolic import symbols as s
from ..symbolic.spelling import Kind
from ..symbolic.standing import standing_of
from .page import Page, listed
from .subject import Subject

PAPER = "Esmaili Mallory, Huang and Austern (COLT 2025, PMLR 291:1799--1918)"
REFERENCE = (
    r"Esmaili Mallory, Huang and Austern. \emph{Universality of High-Dimensional Logistic Regression and a Novel CGMT "
    "under Dependence with Applications to Data Augmentation}. COLT 2025, PMLR 291:1799--1918."
)
ASSUMPTIONS = (
    "We assume that the objective is convex and has a minimiser; that, given all that is drawn for a block, the "
    "projections of its rows are jointly Gaussian in the limit (universality); and that the equations have one "
    "solution. The derivation is algebra: it does not verify compactness, uniform convergence, or the exchange of "
    "minima and maxima."
)
_STANDINGS = {
    Standing.PROVED: "The equations follow from the dependent CGMT, Theorem 5 of {}, who prove universality and the "
    "limit for this kind of model, under their assumptions.",
    Standing.CGMT_APPLIES: "Every Kronecker term is positive semi-definite, so the dependent CGMT, Theorem 5 of {}, "
    "applies to Gaussian data. Universality and the limit are not proved for this model.",
    Standing.OUTSIDE: "Some Kronecker terms are indefinite, so this model is outside the dependent CGMT as proved, "
    "Theorem 5 of {}. Its rule is applied formally, and the result is a conjecture to be checked by simulation.",
}


def standing(subject: Subject) -> str:
    found = standing_of(subject.system, subject.model)
    return f"Standing: {found.value}. {_STANDINGS[found].format(PAPER)}"


def write_setting(subject: Subject, page: Page) -> None:
    """The rows and their labels."""
    model, setting = subject.model, subject.setting
    kind = "blocks of $<k>$ rows" if setting.own_labels else "originals"
    dependence = "independent" if model.dependence is None else "weakly dependent"
    page.say(
        rf"There are $<m>$ {dependence} {kind} $<*x>$ in $\mathbb{{R}}^{{<p>}}$, "
        r"and $<m>, <p> \to \infty$ with $<kappa> = <p>/<m>$ fixed.",
        defines=("m", "p", "kappa", "*x", "k", "y", "*beta"),
    )
    page.say("Vectors and matrices are bold, and $<*beta>$ holds the coefficients of a linear classifier.")
    (_write_clusters if model.clusters else _write_latent)(subject, page)
    if not setting.own_labels:
        _write_counts(subject, page)
    fixed = [f"$<{x.name}> = {page.tex(x)}$" for x in (s.kappa, s.k) if x in subject.shown_as]
    page.say(f"Throughout, {listed(fixed)}." * bool(fixed))
    if setting.augmentation is not None:
        page.say(f"The copies are made independently, as follows. {_definition(subject, setting.augmentation, page)}")
    if setting.test_covariance is not None:
        covariance = _covariance(setting.test_covariance, subject.test_covariance, page)
        page.say(f"Before any augmentation, a test row has {covariance}.")
    if setting.test_augmentation is not None:
        alike = setting.test_augmentation == setting.augmentation
        made = "in the same way." if alike else f"as follows. {_definition(subject, setting.test_augmentation, page)}"
        page.say(f"A test row is the mean of ${page.tex(setting.test_copies)}$ independent copies, each made {made}")
    rounded = (x.strength for x in setting.all_maps.parts() if isinstance(x, OnWholeCoordinates) and not x.variables)
    shares = list(dict.fromkeys(f"${page.tex(x)}$" for x in rounded if isinstance(x, sp.Expr) and x.free_symbols))
    stand = "stand for their values" if len(shares) > 1 else "stands for its value"
    page.say(f"Below, {listed(shares)} {stand} after rounding to whole coordinates." * bool(shares))


def _write_counts(subject: Subject, page: Page) -> None:
    """How many rows an original gives, and how they count in the loss."""
    sizes = subject.layout.sizes
    count = "$<k_+>$ or $<k_->$ rows ($<k>$ on average)" if sizes.by_class else "$<k>$ rows"
    count += ", all equal to it," * (subject.setting.augmentation is None and not sizes.by_class)
    page.say(f"Each original gives {count if subject.layout.mixed else f'a block of {count} with its label'}.")
    page.say("The original is kept, as one more row of the block." * sizes.kept)
    if subject.model.average_copies:
        page.say("The loss is averaged over the copies, which amounts to a factor $<k>$ on the penalty.")
    page.say(r"We let $<k> \to \infty$." * sizes.infinite)


def _definition(subject: Subject, augmentation: Augmentation, page: Page) -> str:
    """It defines each symbol that it brings in, but for its parameters."""
    before = set(page.tex.spelling.written)
    text = augmentation.definition(page.tex)
    given = {x.name for x in subject.model.free_symbols}, {x.name for x in subject.stands}
    new = page.tex.spelling.written.keys() - before
    page.defined.update(x for x in new if x.text not in given[x.kind is not Kind.USERS])
    return text


def _covariance(value: Operator, word: sp.Expr, page: Page) -> str:
    """A phrase, which defines the letter of an array."""
    page.define(*word.atoms(sp.MatrixSymbol))
    given = f"given {'diagonal ' * (value.ndim == 1)}" if isinstance(value, np.ndarray) else ""
    return f"the {given}covariance ${page.tex(word)}$"


def _write_latent(subject: Subject, page: Page) -> None:
    model, setting, tex = subject.model, subject.setting, page.tex
    signal = tex(subject.signal)
    latent = r"{<*x>}^\top {<*beta>}^*/\sqrt{<p>}"
    if setting.own_labels:
        mixed = ", mixed over the block by $<*B>$" * (setting.label_mix is not None)
        page.say(
            "The rows are centred, and their covariance is a sum of given Kronecker products. Each has a label of its "
            f"own, from its latent $<s> = {latent}${mixed}; an average row's latent has the variance ${signal}$."
        )
    else:
        (origin,) = setting.origins
        covariance = _covariance(origin.covariance, subject.covariance(origin), page)
        page.say(
            f"The originals are centred, with {covariance}, "
            f"and the latent $<s> = {latent}$ has the variance ${signal}$."
        )
    link = model.link.xreplace({ARGUMENT: own("s") + tidy(model.offset)})
    direction = "constant over the coordinates" if model.beta is None else "given"
    page.say(
        f"The true coefficients ${{<*beta>}}^*$ are {direction}, "
        rf"and a label $<y> = \pm 1$ has $\mathbb{{P}}(<y> = 1 \mid <s>) = {tex(link)}$.",
        defines=("s", latent_variance()),
    )


def _write_clusters(subject: Subject, page: Page) -> None:
    page.say(r"Each is drawn from a Gaussian cluster, which fixes its label $<y> = \pm 1$.")
    for number, origin in enumerate(subject.setting.origins, 1):
        vector, given = subject.cluster_vector(origin), isinstance(origin.mean, np.ndarray)
        page.define(*vector.atoms(sp.MatrixSymbol) - {s.one})
        mean = f"the {'given ' * given}mean ${page.tex(vector / sp.sqrt(s.p))}$"
        page.say(
            f"Cluster {number} has the probability ${page.tex(tidy(origin.chance))}$, the label ${origin.label:+d}$, "
            f"{mean} and {_covariance(origin.covariance, subject.covariance(origin), page)}."
        )
