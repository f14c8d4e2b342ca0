"""Checks of the options that users pass. Each error names the option."""

import math
from collections.abc import Iterable
from numbers import Integral, Real

from pgmfast.core.errors import ModelError, listing


def check_choice(option: str, value: object, choices: Iterable[object]) -> None:
    allowed = list(choices)
    if not any(isinstance(value, type(choice)) and value == choice for choice in allowed):
        raise ModelError(f"{option} must be one of {listing(allowed)}, not {value!r}")


def as_count(option: str, value: object, least: int = 1) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise ModelError(f"{option} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def as_amount(option: str, value: object) -> float:
    if not isinstance(value, Real) or isinstance(value, bool) or not 0 <= float(value) < math.inf:
        raise ModelError(f"{option} must be a finite number that is not negative, not {value!r}")
    return float(value)


def as_positive(option: str, value: object) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise ModelError(f"{option} must be a positive number, not {value!r}")
    return float(value)
