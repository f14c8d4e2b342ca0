"""Independent binary sources whose vectors add up, with an offset and Gaussian noise, to each row.

The parameters are each source's chance of being on, the noise's variance, and then the vectors with the
offset after them: the offset is a source that is always on.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pgmfast._kernels.binary_sources import Sources as SourcesKernel
from pgmfast.core.blas import single_threaded_blas
from pgmfast.core.config import check_memory, get_config
from pgmfast.core.parallel import parallel_map, parallel_sum
from pgmfast.learning.em import keep_positive
from pgmfast.learning.mixtures.model import Block, BoundModel, HiddenModel, Predictions, weighted_sum

_LEAST_CHANCE = 1e-12
_CHUNK_CELLS = 2**17  # in the largest array of a chunk of rows, so that it stays in the cache
_CHUNK_CONFIGURATIONS = 2**24  # keeps Ctrl-C prompt


class SourceMoments(NamedTuple):
    """Expected sums over the rows. Residuals are about the offset, and `s` ends with the constant 1."""

    on: np.ndarray  # E[s]
    pairs: np.ndarray  # (columns or 1, s, s): E[s s'] over the rows where the column is observed
    cross: np.ndarray  # (s, columns): E[s] times the residual
    squares: float  # of the residuals
    n_cells: float  # observed


class Sources(HiddenModel):
    """If not `exact`, the E-step is mean field, and the log-likelihood is its lower bound."""

    def __init__(self, n_sources: int, n_columns: int, least_variance: float, *, exact: bool):
        self.n_sources, self.n_columns, self.least_variance, self.exact = (
            n_sources,
            n_columns,
            least_variance,
            exact,
        )
        per_thread = 8 * 2.0 ** min(n_sources, 100) * exact + (3 * n_columns + 200) * (n_sources + 1) ** 2
        way_out = 'use method="mean_field"' if exact else ""
        check_memory(8 * per_thread * get_config().n_threads, f"Inference over {n_sources} sources", way_out)

    def split(self, parameters: np.ndarray) -> tuple[np.ndarray, float, np.ndarray]:
        n = self.n_sources
        return parameters[:n], float(parameters[n]), parameters[n + 1 :].reshape(n + 1, self.n_columns)

    def join(self, chances: np.ndarray, variance: float, vectors: np.ndarray) -> np.ndarray:
        chances = chances.clip(_LEAST_CHANCE, 1 - _LEAST_CHANCE)
        return np.concatenate([chances, [max(variance, self.least_variance)], vectors.ravel()])

    def n_free(self, parameters: np.ndarray) -> int:
        return len(parameters)

    def bind(self, parameters: np.ndarray) -> BoundSources:
        chances, variance, vectors = self.split(parameters)
        return BoundSources(chances, variance, vectors[:-1], vectors[-1], self.exact)

    def maximize(self, statistics: SourceMoments, parameters: np.ndarray) -> np.ndarray:
        """Least squares for each column, damped just enough to leave an unused source where it is."""
        vectors = self.split(parameters)[2]
        old = np.vstack([vectors[:-1], np.zeros(self.n_columns)])
        pairs, cross = statistics.pairs, statistics.cross
        damped = pairs + 1e-12 * statistics.on[-1] * np.eye(len(vectors))
        pulls = cross - _times(pairs, old)
        shared = len(pairs) == 1
        steps = (
            np.linalg.solve(damped[0], pulls)
            if shared
            else np.linalg.solve(damped, pulls.T[..., None])[..., 0].T
        )
        new = old + steps
        errors = statistics.squares - (new * (2 * cross - _times(pairs, new))).sum()
        return self.join(statistics.on[:-1] / statistics.on[-1], errors / statistics.n_cells, vectors + steps)

    def repair(self, proposal: np.ndarray, anchor: np.ndarray) -> np.ndarray:
        n = self.n_sources
        positive = keep_positive(proposal[: n + 1], anchor[: n + 1])
        chances = 1 - keep_positive(1 - positive[:n], 1 - anchor[:n])
        return self.join(chances, positive[n], proposal[n + 1 :])

    def units(self, parameters: np.ndarray) -> np.ndarray:
        chances, variance, vectors = self.split(parameters)
        return np.concatenate(
            [np.sqrt(chances * (1 - chances) + 1e-6), [variance], np.full(vectors.size, variance**0.5)]
        )

    def canonical(self, parameters: np.ndarray) -> np.ndarray:
        """Swapping a source's on and off moves the offset by its vector.

        If some swaps bring the offset near zero, the data are plain sums of vectors. Otherwise on is made
        the rarer state. Sources go in order of the variance that they explain.
        """
        chances, variance, stacked = self.split(parameters)
        vectors, offset = stacked[:-1], stacked[-1]
        swapped = _swaps_towards_zero(vectors, offset)
        if np.linalg.norm(offset + swapped @ vectors) > np.linalg.norm(vectors, axis=1).mean() / 3:
            swapped = chances > 0.5
        order = np.argsort(-chances * (1 - chances) * (vectors**2).sum(axis=1), kind="stable")
        signed = np.where(swapped[:, None], -vectors, vectors)
        stacked = np.vstack([signed[order], offset + swapped @ vectors])
        return self.join(np.where(swapped, 1 - chances, chances)[order], variance, stacked)


@dataclass
class BoundSources(BoundModel):
    chances: np.ndarray
    variance: float
    vectors: np.ndarray
    offset: np.ndarray
    exact: bool

    @single_threaded_blas()
    def expect(self, block: Block) -> tuple[float, SourceMoments]:
        return parallel_sum(lambda chunk: self._expect_chunk(block, chunk), self._chunks(block))

    @single_threaded_blas()
    def predict(self, block: Block, *, posteriors: bool) -> Predictions:
        def predict_chunk(chunk: slice) -> tuple[np.ndarray, np.ndarray]:
            residuals, seen = self._residuals(block.points.values[chunk])
            return self._infer(residuals, seen, np.ones(len(residuals)))[:2]

        return Predictions(*map(np.concatenate, zip(*parallel_map(predict_chunk, self._chunks(block)))))

    def _chunks(self, block: Block) -> list[slice]:
        n, d = self.vectors.shape
        size = max(_CHUNK_CELLS // max(d, n * n // 4, 32), 64)
        size = min(size, max(_CHUNK_CONFIGURATIONS >> n, 8)) if self.exact else size
        return [slice(start, start + size) for start in range(0, max(block.n_rows, 1), size)]

    def _residuals(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """The rows less the offset, with 0 for a blank; and, if there are blanks, 1 for each other cell."""
        residuals = values - self.offset
        blank = np.isnan(residuals)
        if not blank.any():
            return residuals, None
        return np.where(blank, 0, residuals), 1.0 - blank

    def _infer(
        self, residuals: np.ndarray, seen: np.ndarray | None, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's log-likelihood and E[s], and the weighted E[s s'] as the kernel gives it."""
        n, d = self.vectors.shape
        overlaps = self._gram[None] if seen is None else (seen @ self._gram_by_column).reshape(-1, n, n)
        pulls = residuals @ self.vectors.T / self.variance
        fields = pulls + (np.log(self.chances / (1 - self.chances)) - overlaps.diagonal(0, 1, 2) / 2)
        guesses = None
        if not self.exact:
            guesses = (self.chances + (pulls - overlaps @ self.chances) @ self._gaussian_covariance).clip(
                0, 1
            )
        logs, means, pairs = SourcesKernel(fields, overlaps * (np.eye(n) - 1), guesses).infer(weights)
        n_seen = d if seen is None else seen.sum(axis=1)
        logs -= (
            np.einsum("ij,ij->i", residuals, residuals) / self.variance
            + n_seen * np.log(2 * np.pi * self.variance)
        ) / 2
        return logs + np.log1p(-self.chances).sum(), means, pairs

    def _expect_chunk(self, block: Block, chunk: slice) -> tuple[float, SourceMoments]:
        residuals, seen = self._residuals(block.points.values[chunk])
        weights = np.ones(len(residuals)) if block.weights is None else block.weights[chunk]
        logs, means, source_pairs = self._infer(residuals, seen, weights)
        n, d = self.vectors.shape
        shares = np.column_stack([means * weights[:, None], weights])
        on = np.ones(len(shares)) @ shares
        pairs = np.empty((1 if seen is None else d, n + 1, n + 1))
        pairs[:, :n, :n] = source_pairs if seen is None else np.tensordot(seen.T, source_pairs, 1)
        pairs[:, n] = pairs[:, :, n] = on if seen is None else seen.T @ shares
        squares = weighted_sum(np.einsum("ij,ij->i", residuals, residuals), weights)
        moments = SourceMoments(on, pairs, shares.T @ residuals, squares, pairs[:, n, n].mean() * d)
        return weighted_sum(logs, weights), moments

    @cached_property
    def _gram(self) -> np.ndarray:
        return self.vectors @ self.vectors.T / self.variance

    @cached_property
    def _gram_by_column(self) -> np.ndarray:
        return np.einsum("kj,lj->jkl", self.vectors, self.vectors / self.variance).reshape(
            len(self.offset), -1
        )

    @cached_property
    def _gaussian_covariance(self) -> np.ndarray:
        """The posterior covariance if the sources were Gaussian, whose mean is where mean field starts."""
        return np.linalg.inv(self._gram + np.diag(1 / (self.chances * (1 - self.chances))))


def _times(pairs: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Each column of `vectors` times its own matrix of `pairs`, or times the one that all share."""
    return (pairs @ vectors.T[..., None])[..., 0].T


def _swaps_towards_zero(vectors: np.ndarray, offset: np.ndarray) -> np.ndarray:
    return np.linalg.lstsq(vectors.T, -offset)[0] > 0.5
