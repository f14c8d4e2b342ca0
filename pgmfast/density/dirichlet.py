"""Dirichlet arithmetic, shared by conjugate families, networks and mixtures."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

_STIRLING_FROM = 1e4


class DirichletRows:
    """A flat array cut into rows of the given `lengths` (each at least 1), with one Dirichlet per row.

    Methods take flat arrays, and work along the last axis.

    >>> rows = DirichletRows([2, 3])
    >>> rows.mean(np.array([1.0, 3.0, 0.0, 0.0, 0.0])).round(2)
    array([0.25, 0.75, 0.33, 0.33, 0.33])
    """

    def __init__(self, lengths: ArrayLike):
        self.lengths = np.asarray(lengths, dtype=np.int64)
        self.starts = np.cumsum(self.lengths) - self.lengths

    @classmethod
    def of_tables(cls, table_sizes: ArrayLike, cards: ArrayLike) -> DirichletRows:
        """The rows of conditional tables laid end to end, given each one's cells and its child's states."""
        return cls(np.repeat(cards, np.floor_divide(table_sizes, cards)))

    def sums(self, flat: np.ndarray) -> np.ndarray:
        """Each row's total."""
        return np.add.reduceat(flat, self.starts, axis=-1)

    def spread(self, per_row: np.ndarray) -> np.ndarray:
        """Each row's value, repeated for its cells."""
        return np.repeat(per_row, self.lengths, axis=-1)

    def mean(self, alpha: np.ndarray) -> np.ndarray:
        """Rows scaled to sum to 1; a row of zeros becomes uniform. Of counts, this is the ML estimate."""
        totals = self.sums(alpha)
        if not totals.all():
            alpha = alpha + self.spread(totals == 0)
            totals = self.sums(alpha)
        return alpha / self.spread(totals)

    def mode(self, alpha: np.ndarray) -> np.ndarray:
        """Each row's mode, with 0 for a cell whose parameter is below 1. See `has_mode`."""
        excess = np.maximum(alpha - 1, 0)
        return self.mean(np.where(self.spread(self.sums(excess) > 0), excess, alpha == 1))

    def has_mode(self, alpha: np.ndarray) -> np.ndarray:
        """For each row, whether its density peaks at one point, perhaps without bound on the boundary."""
        n_ones = self.sums((alpha == 1).astype(np.int64))
        return np.logical_or.reduceat(alpha > 1, self.starts, axis=-1) | (n_ones == 1) | (self.lengths == 1)

    def log_evidence(self, prior: np.ndarray, counts: np.ndarray) -> float:
        """The log marginal likelihood of one sequence with these counts, summed over the rows."""
        return float(log_rising(prior, counts).sum() - log_rising(self.sums(prior), self.sums(counts)).sum())

    def draw(self, alpha: np.ndarray, rng: np.random.Generator, n: int | None = None) -> np.ndarray:
        """One draw of every row, or `n` of them as (n, cells). A cell whose parameter is 0 stays 0."""
        shape = alpha.shape if n is None else (n, *alpha.shape)
        alpha = np.where(self.spread(self.sums(alpha) > 0), alpha, 1.0)
        # Gamma(a) = Gamma(a + 1) U^(1/a), in logarithms: for small a, a whole row could underflow to zero.
        logs = np.log(rng.standard_gamma(alpha + 1, shape))
        with np.errstate(divide="ignore", over="ignore"):
            logs -= rng.standard_exponential(shape) / alpha
        logs = np.where(alpha > 0, np.maximum(logs, -1e308), -np.inf)
        return self.mean(np.exp(logs - self.spread(np.maximum.reduceat(logs, self.starts, axis=-1))))


def log_rising(start: ArrayLike, steps: ArrayLike) -> np.ndarray:
    """ln Gamma(start + steps) - ln Gamma(start), accurate for a large `start` too; 0 where `steps` is 0."""
    from scipy.special import gammaln

    first, count = np.broadcast_arrays(np.asarray(start, dtype=float), np.asarray(steps, dtype=float))
    last = first + count
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        result = gammaln(last) - gammaln(first)
        if (large := first > _STIRLING_FROM).any():  # Stirling's series, with the cancelling terms merged
            series = (first - 0.5) * np.log1p(count / first) + count * (np.log(last) - 1)
            result = np.where(large, series + (1 / last - 1 / first) / 12, result)
    return np.where(count == 0, 0.0, result)
