"""The first half of the PC algorithm: which variables no conditioning set separates."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, combinations, islice
from typing import TypeAlias

import numpy as np

from pgmfast._kernels.table_scores import independence_statistics
from pgmfast.core.errors import ConvergenceWarning, warn
from pgmfast.core.progress import Progress
from pgmfast.learning.structure.counter import Chunk, Counter

# (bases, base_of, extras, pairs) -> p-values. Table t is over `extras[t]` and `bases[base_of[t]]`, and serves
# one test for each variable but the last: that it is independent of the last, given all the others. Only the
# tests of the marked `pairs` are needed, or with None those of the extras. Bases are padded as in `Tables`.
Tests: TypeAlias = Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray | None], np.ndarray]

_TESTS_PER_BATCH = 2**20
_ALWAYS_TRIED = 2  # the size up to which conditioning sets are tried however many there are
_CELLS_PER_TEST = 2_000  # a table this large doubles the cost of a test
_MOST_TESTS, _MORE_TESTS_PER_VARIABLE = 2_000_000, 5_000  # for one larger size
_IDLE_FACTOR = 50  # how many times fewer, after a size that removed no edge


def table_tests(counter: Counter, pearson: bool) -> Tests:
    """G² or Pearson's tests, each on the rows where all of its variables are observed."""
    from scipy.special import chdtrc

    def p_values(pairs: np.ndarray | None, chunk: Chunk, counts: np.ndarray) -> np.ndarray:
        scopes = chunk.tables.scopes
        found = np.zeros((len(scopes), scopes.shape[1] - 1))
        if pairs is None:
            asked = np.tile(np.arange(found.shape[1]) == 0, (len(scopes), 1))
        else:
            asked = pairs[scopes[:, -1:], scopes[:, :-1]]
        statistics = independence_statistics(counts, chunk.starts, counter.cards[scopes], asked, pearson)
        statistic, freedom = statistics[asked].T
        found[asked] = chdtrc(np.maximum(freedom, 1), np.maximum(statistic, 0))
        return found

    def tests(
        bases: np.ndarray, base_of: np.ndarray, extras: np.ndarray, pairs: np.ndarray | None
    ) -> np.ndarray:
        feasible = counter.cells(bases)[base_of] * counter.cards[extras] <= counter.most_cells
        found = np.zeros((len(extras), bases.shape[1]))  # a table too large to count separates nothing
        if feasible.any():
            found[feasible] = counter.summarise(
                partial(p_values, pairs), bases, base_of[feasible], extras[feasible]
            )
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
        with Progress("Testing independence", unit="table") as progress:
            while self._goes_on(cards, max_conditioning):
                self.history.append(self.adjacent.copy())
                doubted = self.adjacent & ~self.kept
                for scopes, p_values in self._sweep(len(self.history) - 1, doubted):
                    table, axis = np.nonzero(p_values > self.alpha)
                    first, second = scopes[table, -1], scopes[table, axis]
                    for matrix in (self.adjacent, doubted):
                        matrix[first, second] = matrix[second, first] = False
                    progress.advance(len(scopes), f"given {len(self.history) - 1} variables")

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
        p_values = self.tests(np.array(scopes), np.arange(len(others)), others, None)[:, 0]
        ranked = sorted(zip(_rounded(p_values), triples))
        return [triple for p_value, triple in ranked if p_value <= self.alpha]

    def _separators(self, pairs: np.ndarray) -> dict[tuple[int, int], list[int]]:
        """For each pair, the set with the highest p-value among those of the size that removed its edge."""
        best: dict[tuple[int, int], tuple[float, list[int]]] = {}
        for size, (before, after) in enumerate(zip(self.history, [*self.history[1:], self.adjacent])):
            for scopes, p_values in self._sweep(size, pairs & before & ~after):
                table, axis = np.nonzero(p_values > self.alpha)
                for (*given, first), place, p_value in zip(
                    scopes[table].tolist(), axis.tolist(), _rounded(p_values[table, axis])
                ):
                    second = given.pop(place)
                    pair = min(first, second), max(first, second)
                    best[pair] = max(best.get(pair, (0, [])), (p_value, sorted(given)))
        return {pair: given for pair, (_, given) in best.items()}

    def _sweep(self, size: int, pairs: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The scopes and p-values of batches of tests of `pairs`, which the caller may thin meanwhile.

        A variable and ``size + 1`` of its neighbours are counted once, for the tests of all of those.
        """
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
            base_of, extras = _tables_on(bases, pairs, neighbours)
            yield np.column_stack([extras, bases[base_of]]), self.tests(bases, base_of, extras, pairs)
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


def _tables_on(bases: np.ndarray, pairs: np.ndarray, neighbours: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each base with each later neighbour of its last variable, if that table tests one of the `pairs`."""
    firsts, given = bases[:, -1], bases[:, :-1]
    tests_given = pairs[firsts[:, None], given].any(axis=1)
    wanted = pairs[firsts]
    wanted[tests_given] = neighbours[firsts[tests_given]]
    wanted &= np.arange(len(pairs), dtype=np.int32) > given.max(axis=1, initial=-1, keepdims=True)
    base_of, extras = np.divmod(np.flatnonzero(wanted), len(pairs))
    # A set that lies among the neighbours of both ends need be tried from the lower end only.
    needed = (firsts[base_of] < extras) | ~neighbours[extras[:, None], given[base_of]].all(axis=1)
    needed |= tests_given[base_of]
    return base_of[needed], extras[needed]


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
