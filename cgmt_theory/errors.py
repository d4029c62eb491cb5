"""The errors that the package raises on purpose."""


class CGMTError(Exception):
    """Base of every error below."""


class InvalidInput(CGMTError, ValueError):
    """An argument is malformed. The message names it."""


class TooLarge(CGMTError):
    """The job is past a stated limit."""


class NotCovered(CGMTError):
    """The theory does not decide the answer for this model."""


class DerivationError(CGMTError):
    """A rewrite step cannot handle a term of the Lagrangian."""


class NoMinimiser(CGMTError):
    """The training objective has no minimiser, or no unique one."""


class NotConverged(CGMTError):
    """A solve or a fit did not reach its accuracy."""
