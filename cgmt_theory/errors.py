"""The errors that the package raises on purpose."""


class CGMTError(Exception):
    """Base of every error below.

    >>> import cgmt_theory as ct
    >>> issubclass(ct.NoMinimiser, ct.CGMTError)
    True
    """


class InvalidInput(CGMTError, ValueError):
    """An argument is malformed. The message names it.

    >>> import cgmt_theory as ct
    >>> ct.Crop(2)  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    cgmt_theory.errors.InvalidInput: fraction ...
    """


class TooLarge(CGMTError):
    """The job is past a stated limit.

    >>> import cgmt_theory as ct
    >>> ct.solve(ct.Model(m=20, p=5, lam=1), digits=1000)  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    cgmt_theory.errors.TooLarge: ...digits...
    """


class NotCovered(CGMTError):
    """The theory does not decide the answer for this model.

    >>> import cgmt_theory as ct
    >>> ct.solve(ct.Model(m=20, p=5, k=3, lam=1, augmentation=ct.Mixup(1)))  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    cgmt_theory.errors.NotCovered: ...simulate...
    """


class DerivationError(CGMTError):
    """A rewrite step cannot handle a term of the Lagrangian.

    >>> import cgmt_theory as ct
    >>> problem = ct.lagrangian(ct.Model(m=20, p=5, lam=1))
    >>> ct.derive(problem + ct.inner(problem.beta, problem.beta) ** 2)  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    cgmt_theory.errors.DerivationError: ...
    """


class NoMinimiser(CGMTError):
    """The training objective has no minimiser, or no unique one.

    >>> import cgmt_theory as ct
    >>> ct.solve(ct.Model(m=100, p=200, lam=0))  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    cgmt_theory.errors.NoMinimiser: no minimiser exists: the training data are separable...
    """


class NotConverged(CGMTError):
    """A solve or a fit did not reach its accuracy.

    >>> import cgmt_theory as ct
    >>> ct.solve(ct.Model(m=100, p=50, lam=1), tolerance=1e-12)  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    cgmt_theory.errors.NotConverged: the solve reached a relative error of ...
    """
