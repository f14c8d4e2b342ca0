"""The histogram as a density estimate."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from pgmfast._kernels.bin_counts import Bins
from pgmfast.core.config import check_memory, get_config
from pgmfast.core.errors import DataError, warn
from pgmfast.core.options import as_amount, as_count
from pgmfast.core.parallel import parallel_map, split
from pgmfast.core.random import RandomLike, as_generator
from pgmfast.core.rows import Points
from pgmfast.data.blocks import Blocks
from pgmfast.data.numeric import NumericTable, check_finite
from pgmfast.density import summaries
from pgmfast.density.base import NormalisedDensity
from pgmfast.density.bin_edges import choose_edges
from pgmfast.density.reflection import as_intervals

_LARGEST_TABLE = 2**24  # cells; beyond this only those that hold rows are kept


class HistogramDensity(NormalisedDensity):
    """A density that is constant in each cell of a grid: the cell's share of the rows over its volume.

    Parameters
    ----------
    bins
        A number of equal bins, an array of edges, or a rule ("auto", "fd", "scott", "sturges", "doane",
        "rice", "sqrt"); or a list with one of these for each column. A bin holds its lower edge, and the
        last also its upper.
    range
        (low, high), or one such pair per column; None stands for the data's own extreme. Rows outside are
        left out, with a warning.
    pseudocount
        Added to every cell's count, so that no cell has density zero.

    Attributes
    ----------
    edges_
        One array of edges for each column.

    Notes
    -----
    Held-out rows nearly always include one at which the density is zero, and a mean of -inf cannot compare
    histograms. So `score` gives such a row the density of one more row, spread as a Cauchy distribution
    about the bins. `score_samples` still gives it -inf.

    Examples
    --------
    >>> histogram = HistogramDensity(bins=[0, 1, 3]).fit([0.5, 0.5, 1.5, 2.5])
    >>> histogram.density_.tolist()
    [0.5, 0.25]
    """

    _last_result = "edges_"

    def __init__(self, bins: Any = "auto", range: Any = None, *, pseudocount: float = 0.0):
        self.bins = bins
        self.range = range
        self.pseudocount = pseudocount

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Count the rows of X, of shape (n,) or (n, d). A stream or Dask frame is read block by block."""
        pseudocount = as_amount("pseudocount", self.pseudocount)
        # A pass to look for NaN would take as long as the counting. Such values spoil the extent or fall
        # outside the bins, and only then are they looked for.
        table = self._read_fit(X, sample_weight, check=sample_weight is not None)
        blocks = table.blocks.view(summaries.counted)
        limits = as_intervals(self.range, table.n_columns, "range")
        try:
            edges = choose_edges(replace(table, blocks=blocks), self.bins, limits)
        except DataError:
            _check_finite(table)
            raise
        n_cells = math.prod(len(axis) - 1 for axis in edges)
        cells, self._counts, outside = _count(blocks, Bins(edges), n_cells)
        if outside:
            _check_finite(table)
        if not self._counts.any():
            raise DataError("no row lies within the bins")
        if outside:
            warn(f"{outside:g} of {table.total_weight:g} rows lie outside the bins, and are left out")
        log_added = math.log(pseudocount) + math.log(n_cells) if pseudocount else -math.inf
        self._log_total = np.logaddexp(math.log(self._counts.sum()), log_added)
        self._cells, self._pseudocount, self.edges_ = cells, pseudocount, edges
        return self

    @property
    def counts_(self) -> np.ndarray:
        """The weight in each cell, with one axis per column."""
        check_is_fitted(self)
        check_memory(min(24 * math.prod(self._shape), 10**300), "A table of every cell")
        if self._cells is None:
            return self._counts.reshape(self._shape).copy()
        counts = np.zeros(self._shape)
        counts[tuple(self._codes_of_kept(np.arange(len(self._counts))).T)] = self._counts
        return counts

    @property
    def density_(self) -> np.ndarray:
        """The density in each cell, with one axis per column."""
        shares = (self.counts_ + self._pseudocount) / math.exp(self._log_total)
        return shares / reduce(np.multiply.outer, map(np.diff, self.edges_))

    def score_samples(self, X: Any) -> np.ndarray:
        """The log-density of each row; -inf outside the bins, and in a cell that is empty."""
        return self._per_row(X, self._log_density)

    def _held_out_scores(self, rows: np.ndarray) -> np.ndarray:
        scores = self.score_samples(rows)
        missed = np.isneginf(scores)
        low, high = np.array([axis[[0, -1]] for axis in self.edges_]).T / 2
        scale, offsets = high - low, rows[missed] - (low + high)
        log_cauchy = np.log(scale / math.pi) - 2 * np.log(np.hypot(offsets, scale))
        scores[missed] = log_cauchy.sum(axis=1) - np.logaddexp(self._log_total, 0)
        return scores

    def _log_density(self, queries: np.ndarray) -> np.ndarray:
        bins, scores = Bins(self.edges_), np.empty(len(queries))
        log_widths = [np.log(np.diff(axis)) for axis in self.edges_]
        if self._cells is None and len(self._counts) <= 4096 + 8 * len(queries):
            table = self._log_shares(self._counts) - reduce(_outer_sum, log_widths)
            table = np.append(-np.inf, table)

            def score(rows: slice) -> None:
                bins.look_up(queries[rows], table, scores[rows])
        else:

            def score(rows: slice) -> None:
                codes = _codes(bins, queries[rows])
                log_volumes = sum(widths[column] for widths, column in zip(log_widths, codes.T))
                inside = self._log_shares(self._counts_at(codes)) - log_volumes
                scores[rows] = np.where((codes < 0).any(axis=1), -np.inf, inside)

        parallel_map(score, [slice(*chunk) for chunk in split(len(queries), 2 * queries.shape[1])])
        return scores

    def sample(self, n: int = 1, rng: RandomLike = None) -> np.ndarray:
        """Draws from the estimate, of shape (n, d)."""
        check_is_fitted(self)
        n, generator, weight = as_count("n", n, least=0), as_generator(rng), self._counts.sum()
        check_memory(32 * n * self.n_features_in_, "The sample")
        codes = self._codes_of_kept(generator.choice(len(self._counts), n, p=self._counts / weight))
        anywhere = generator.random(n) > math.exp(math.log(weight) - self._log_total)  # from a pseudocount
        codes[anywhere] = generator.integers(self._shape, size=(anywhere.sum(), len(self._shape)))
        draws = [generator.uniform(axis[at], axis[at + 1]) for axis, at in zip(self.edges_, codes.T)]
        return np.column_stack(draws)

    @property
    def _shape(self) -> tuple[int, ...]:
        return tuple(len(axis) - 1 for axis in self.edges_)

    def _log_shares(self, counts: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(counts + self._pseudocount) - self._log_total

    def _codes_of_kept(self, positions: np.ndarray) -> np.ndarray:
        """The bins, one per column, of some entries of the counts."""
        if self._cells is None:
            return np.column_stack(np.unravel_index(positions, self._shape))
        return self._cells[positions].view(np.int32).reshape(-1, len(self.edges_))

    def _counts_at(self, codes: np.ndarray) -> np.ndarray:
        if self._cells is None:
            return self._counts[np.ravel_multi_index(tuple(codes.T), self._shape, mode="clip")]
        keys = _as_keys(codes)
        positions = np.searchsorted(self._cells, keys).clip(max=len(self._cells) - 1)
        return np.where(self._cells[positions] == keys, self._counts[positions], 0)


@dataclass(frozen=True)
class _Occupied:
    """The cells that hold rows, as sorted keys, and their counts."""

    cells: np.ndarray
    counts: np.ndarray

    @staticmethod
    def of(keys: np.ndarray, weights: np.ndarray) -> _Occupied:
        check_memory(4 * (keys.nbytes + weights.nbytes), "The histogram's occupied cells", "use fewer bins")
        order = keys.argsort(kind="stable")  # a merge, when the keys are two sorted runs
        keys = keys[order]
        starts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1])[: len(keys)])
        return _Occupied(keys[starts], np.add.reduceat(weights[order], starts))

    def __add__(self, other: _Occupied) -> _Occupied:
        return self.of(np.append(self.cells, other.cells), np.append(self.counts, other.counts))


def _check_finite(table: NumericTable) -> None:
    for _ in table.blocks.results(partial(check_finite, names=table.names)):
        pass


def _count(blocks: Blocks[Points], bins: Bins, n_cells: int) -> tuple[np.ndarray | None, np.ndarray, float]:
    """The cells that are kept (None for all of them), their counts, and the weight outside the bins."""
    if n_cells <= min(_LARGEST_TABLE, get_config().memory_limit // 64):
        counts = summaries.total(blocks, partial(_count_table, bins, n_cells), 0.7, 2e4 + n_cells)
        return None, counts[1:], counts[0]
    occupied, outside = summaries.total(blocks, partial(_count_occupied, bins), 50, 1e6)
    return occupied.cells, occupied.counts, outside


def _count_table(bins: Bins, n_cells: int, piece: Points) -> np.ndarray:
    return bins.count(piece.values, piece.weights, n_cells)


def _count_occupied(bins: Bins, piece: Points) -> tuple[_Occupied, float]:
    """The piece's occupied cells, and its weight outside the bins."""
    codes = _codes(bins, piece.values)
    inside = (codes >= 0).all(axis=1)
    weights = np.ones(len(codes)) if piece.weights is None else piece.weights
    return _Occupied.of(_as_keys(codes[inside]), weights[inside]), weights[~inside].sum()


def _outer_sum(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.add.outer(left, right).ravel()


def _codes(bins: Bins, rows: np.ndarray) -> np.ndarray:
    codes = np.empty(rows.shape, np.int32)
    bins.codes(rows, codes)
    return codes


def _as_keys(codes: np.ndarray) -> np.ndarray:
    """Each row of bin numbers as one string of bytes, which NumPy can sort and search."""
    return codes.view(f"S{4 * codes.shape[1]}").ravel()
