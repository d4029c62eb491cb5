"""How much of a result is proved."""

from enum import StrEnum


class Standing(StrEnum):
    """Ordered from the firmest to the weakest. docs/validity.md says which models have which."""

    PROVED = "proved"
    CGMT_APPLIES = "the CGMT applies"
    OUTSIDE = "outside the theorem"
