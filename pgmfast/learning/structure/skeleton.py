"""The first half of the PC algorithm: which variables no conditioning set separates."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from itertools import chain, combinations, islice
from typing import TypeAlias

import numpy as np

from pgmfast._kernels.table_scores import independence_statistics
from pgmfast.core.errors import ConvergenceWarning, warn
from pgmfast.core.progress import Progress
from pgmfast.learning.structure.counter import Chunk, Counter

# (bases, base_of, others) -> the p-value for each of `others` being independent of the last variable of its
# base, given the rest of that base. Bases are padded with the number of variables.
Tests: TypeAlias = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]

_TESTS_PER_BATCH = 2**20
_ALWAYS_TRIED = 2  # the size up to which conditioning sets are tried however many there are
_CELLS_PER_TEST = 2_000  # a table this large doubles the cost of a test
_MOST_TESTS, _MORE_TESTS_PER_VARIABLE = 2_000_000, 5_000  # for one larger size
_IDLE_FACTOR = 50  # how many times fewer, after a size that removed no edge


def table_tests(counter: Counter, pearson: bool) -> Tests:
    """G² or Pearson's tests, each on the rows where all of its variables are observed."""
    from scipy.special import chdtrc

    def p_values(chunk: Chunk, counts: np.ndarray) -> np.ndarray:
        heights, widths = chunk.tables.cards[chunk.tables.extras], chunk.tables.widths
        statistic, freedom = independence_statistics(counts, chunk.starts, heights, widths, pearson).T
        return chdtrc(np.maximum(freedom, 1), np.maximum(statistic, 0))

    def tests(bases: np.ndarray, base_of: np.ndarray, others: np.ndarray) -> np.ndarray:
        feasible = counter.cells(bases)[base_of] * counter.cards[others] <= counter.most_cells
        found = np.zeros(len(others))  # a table too large to count separates nothing
        found[feasible] = counter.summarise(p_values, bases, base_of[feasible], others[feasible])
        return found

    return tests


class Skeleton:
    """Edges go when a test fails to reject independence.

    Conditioning sets of one size all come from the neighbours that a variable had when that size began, so
    the order of the tests changes nothing.
    """

    def __init__(self, tests: Tests, alpha: float, possible: np.ndarray, kept: np.ndarray):
        self.tests, self.alpha, self.kept = tests, alpha, kept
        self.adjacent = possible.copy()
        self.history: list[np.ndarray] = []  # `adjacent` as each size began

    def thin(self, cards: np.ndarray, max_conditioning: int | None) -> None:
        with Progress("Testing independence", unit="test") as progress:
            while self._goes_on(cards, max_conditioning):
                self.history.append(self.adjacent.copy())
                doubted = self.adjacent & ~self.kept
                for bases, others, p_values in self._sweep(len(self.history) - 1, doubted):
                    separated = p_values > self.alpha
                    first, second = bases[separated, -1], others[separated]
                    for matrix in (self.adjacent, doubted):
                        matrix[first, second] = matrix[second, first] = False
                    progress.advance(len(others), f"given {len(self.history) - 1} variables")

    def colliders(self) -> list[tuple[int, int, int]]:
        """The triples a -> c <- b, surest first.

        In each, the set that best separates a from b lacks c, and no longer separates them once c joins it.
        """
        n, links = len(self.adjacent), self.adjacent.astype(np.float32)
        triples, scopes = [], []
        for (first, second), given in self._separators((links @ links > 0) & ~self.adjacent).items():
            for middle in np.flatnonzero(self.adjacent[first] & self.adjacent[second]).tolist():
                if middle not in given:
                    triples.append((first, middle, second))
                    scopes.append([*[n] * (len(self.history) - len(given)), *given, middle, first])
        if not triples:
            return []
        others = np.array([second for _, _, second in triples])
        p_values = self.tests(np.array(scopes), np.arange(len(others)), others)
        ranked = sorted(zip(_rounded(p_values), triples))
        return [triple for p_value, triple in ranked if p_value <= self.alpha]

    def _separators(self, pairs: np.ndarray) -> dict[tuple[int, int], list[int]]:
        """For each pair, the set with the highest p-value among those of the size that removed its edge."""
        best: dict[tuple[int, int], tuple[float, list[int]]] = {}
        for size, (before, after) in enumerate(zip(self.history, [*self.history[1:], self.adjacent])):
            for bases, others, p_values in self._sweep(size, pairs & before & ~after):
                found = p_values > self.alpha
                for (*given, first), second, p_value in zip(
                    bases[found].tolist(), others[found].tolist(), _rounded(p_values[found])
                ):
                    pair = min(first, second), max(first, second)
                    best[pair] = max(best.get(pair, (0, [])), (p_value, given))
        return {pair: given for pair, (_, given) in best.items()}

    def _sweep(self, size: int, pairs: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """(bases, others, p-values) for batches of tests of `pairs`, which the caller may thin meanwhile."""
        neighbours = self.history[size]
        subsets = {
            first: combinations(neighbours[first].nonzero()[0].tolist(), size)
            for first in np.flatnonzero(pairs.any(axis=1)).tolist()
        }
        n_each = 2  # most edges go early, so batches start small
        while subsets := {first: rest for first, rest in subsets.items() if pairs[first].any()}:
            scopes = [(*given, first) for first, rest in subsets.items() for given in islice(rest, n_each)]
            if not scopes:
                return
            bases = np.fromiter(chain.from_iterable(scopes), np.int32).reshape(-1, size + 1)
            wanted = pairs[bases[:, -1]]
            wanted[np.arange(len(bases))[:, None], bases] = False
            base_of, others = np.divmod(np.flatnonzero(wanted), len(pairs))
            # A set that lies among the neighbours of both ends is tried from the lower end only.
            own = bases[base_of]
            needed = (own[:, -1] < others) | ~neighbours[others[:, None], own[:, :-1]].all(axis=1)
            yield own[needed], others[needed], self.tests(bases, base_of[needed], others[needed])
            n_each = min(
                4 * n_each, 1 + _TESTS_PER_BATCH // len(pairs), 1 + 16 * _TESTS_PER_BATCH // pairs.size
            )

    def _goes_on(self, cards: np.ndarray, max_conditioning: int | None) -> bool:
        size, degrees = len(self.history), self.adjacent.sum(axis=1).tolist()
        if max(degrees) <= size or (max_conditioning is not None and size > max_conditioning):
            return False
        if max_conditioning is not None or size <= _ALWAYS_TRIED:
            return True
        n_tests = sum(math.comb(degree, size) * (degree - size) for degree in degrees)
        allowed: float = _MOST_TESTS + _MORE_TESTS_PER_VARIABLE * len(degrees)
        if (self.history[-1] == self.adjacent).all():
            allowed /= _IDLE_FACTOR
        n_cells = sum(card * _product_sum(cards[own], size + 1) for card, own in zip(cards, self.adjacent))
        if n_tests + (size + 1) * n_cells / _CELLS_PER_TEST > allowed:
            warn(
                f"PC stopped at conditioning sets of {size - 1} variables, as the next size could take "
                f"{n_tests:,} tests, so some edges may be spurious; set max_conditioning to choose the size",
                ConvergenceWarning,
            )
            return False
        return True


def _product_sum(cards: np.ndarray, size: int) -> float:
    """The cells in the tables over all subsets of this size."""
    sums = np.eye(size + 1)[0]
    for card in cards:
        sums[1:] += card * sums[:-1]
    return sums[size]


def _rounded(p_values: np.ndarray) -> list[float]:
    """So that tests which differ only by rounding tie."""
    mantissas, exponents = np.frexp(p_values)
    return np.ldexp(mantissas.round(6), exponents).tolist()
