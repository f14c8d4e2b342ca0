"""Whole-number data: checks, and the factorials in the Poisson, binomial and multinomial likelihoods."""

from __future__ import annotations

from functools import cache

import numpy as np

from pgmfast.core.rows import Points
from pgmfast.density.conjugate.base import require, total

_TABULATED = 2**12


def whole_numbers(points: Points) -> np.ndarray:
    """The values as int64, if all are counts."""
    with np.errstate(invalid="ignore"):
        counts = points.values.astype(np.int64)
    if counts.size and (
        counts.min() < 0 or (points.values.dtype.kind == "f" and (counts != points.values).any())
    ):
        require(
            (counts == points.values) & (counts >= 0), points, "counts must be whole numbers of at least 0"
        )
    return counts


def log_factorials(counts: np.ndarray, weights: np.ndarray | None) -> float:
    """The weighted sum of ln(count!) over every cell."""
    if not counts.size or counts.max() < _TABULATED:
        logs = _log_factorial_table().take(counts)
    else:
        from scipy.special import gammaln

        logs = gammaln(counts + 1.0)
    return float(total(logs, weights).sum())


@cache
def _log_factorial_table() -> np.ndarray:
    from math import lgamma

    return np.array([lgamma(count + 1) for count in range(_TABULATED)])
