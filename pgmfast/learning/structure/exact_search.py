"""The best graph of all, by dynamic programming over subsets of the variables."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from pgmfast._kernels.subset_search import choose_last, inherit
from pgmfast.core.config import check_memory
from pgmfast.core.errors import TooLargeError
from pgmfast.core.labels import Label
from pgmfast.core.progress import Progress
from pgmfast.core.random import RandomLike
from pgmfast.learning.structure.constraints import Constraints
from pgmfast.learning.structure.counter import Chunk
from pgmfast.learning.structure.edges import Edges, Parents
from pgmfast.learning.structure.scores import LocalScore, ScoreName
from pgmfast.learning.structure.search import ScoreSearch

_MOST_VARIABLES = 26
_SUBSETS_PER_STEP = 2**14


class ExactSearch(ScoreSearch):
    """The graph with the highest score, for up to about 20 variables.

    Time and memory double with each variable. `max_parents` saves most of the time, above all for the
    Bayesian scores, which rule out no parent set unseen. The options are those of `HillClimbing`.
    """

    def __init__(
        self,
        score: ScoreName = "bic",
        *,
        required: Edges | None = None,
        forbidden: Edges | None = None,
        tiers: Iterable[Iterable[Label]] | None = None,
        max_parents: int | None = None,
        random_state: RandomLike = None,
    ):
        self.score = score
        self.required, self.forbidden, self.tiers, self.max_parents = required, forbidden, tiers, max_parents
        self.random_state = random_state

    def maximise(
        self, score: LocalScore, constraints: Constraints, start: Parents, rng: np.random.Generator
    ) -> Parents:
        return best_graph(score, constraints)


def best_graph(score: LocalScore, constraints: Constraints) -> Parents:
    n = score.counter.n_variables
    if n > _MOST_VARIABLES:
        raise TooLargeError(
            f"ExactSearch takes at most {_MOST_VARIABLES} variables, not {n}; use OrderSearch"
        )
    subsets = SubsetScores(score, constraints)
    sizes = np.bitwise_count(np.arange(2**n))
    totals, last = np.zeros(2**n), np.zeros(2**n, dtype=np.uint8)
    most_required, hopeful = constraints.required.sum(axis=1).max(), True
    with Progress("Exact search", total=2**n, unit="subset") as progress:
        for size in range(n + 1):
            level = np.flatnonzero(sizes == size)
            # If no parent set of one size can be a best one, neither can any that is larger.
            scoring, hopeful = size <= constraints.max_parents and (hopeful or size <= most_required), False
            for first in range(0, len(level), _SUBSETS_PER_STEP):
                masks = level[first : first + _SUBSETS_PER_STEP]
                inherit(subsets.best, masks)
                hopeful |= scoring and subsets.score_as_parents(masks)
                choose_last(subsets.best, masks, score.tolerance, totals, last)
                progress.advance(len(masks))
    parents: Parents = [[] for _ in range(n)]
    remaining = 2**n - 1
    while remaining:
        child = int(last[remaining])
        remaining ^= 1 << child
        parents[child] = subsets.best_parents(child, remaining)
    return parents


class SubsetScores:
    """`best[mask, child]`: each child's best score with parents among each subset.

    A subset's table is counted once, and its term serves every family that it is, or is the parents of.
    """

    def __init__(self, score: LocalScore, constraints: Constraints):
        self.score, self.cards = score, score.counter.cards[:-1]
        n = len(self.cards)
        # Only under K2 does the parents' term depend on the child: its prior is the child's number of states.
        factors = np.concatenate([[1], self.cards if score.k2 else np.ones(n)])
        self.prior_factors, columns = np.unique(factors, return_inverse=True)
        self.parent_column = columns[1:]
        n_bytes = 2**n * 8 * (n + len(self.prior_factors) + 3)
        check_memory(n_bytes, f"An exact search over {n} variables", "use OrderSearch")
        self.bits = 1 << np.arange(n)
        self.required, self.barred = constraints.required @ self.bits, ~constraints.allowed @ self.bits
        self.best = np.full((2**n, n), -np.inf)
        self.terms = np.full((2**n, len(self.prior_factors)), np.nan)

    def score_as_parents(self, masks: np.ndarray) -> bool:
        """Score subsets of one size for each child that they might suit. Says whether there was any."""
        score, column = self.score, masks[:, None]
        cells = np.where(column & self.bits, self.cards, 1).prod(axis=1, dtype=float)[:, None] * self.cards
        penalties = score.penalty(cells, self.cards)
        wanted = (column & self.barred == 0) & (column & self.required == self.required)
        wanted &= (cells <= score.counter.most_cells) | (column == self.required)
        wanted &= -penalties > self.best[masks] + score.tolerance  # the rest of a score is never positive
        rows, children = np.nonzero(wanted)
        parents = masks[rows]
        families = parents | self.bits[children]
        self._count(parents)
        self._count(families)
        scores = (
            self.terms[families, 0] - self.terms[parents, self.parent_column[children]] - penalties[wanted]
        )
        self.best[parents, children] = np.maximum(self.best[parents, children], scores)
        return bool(len(rows))

    def best_parents(self, child: int, mask: int) -> list[int]:
        """The fewest members of a subset that give the child its best score."""
        floor = self.best[mask, child] - self.score.tolerance
        for bit in reversed(self.bits.tolist()):
            if self.best[mask & ~bit, child] >= floor:
                mask &= ~bit
        return np.flatnonzero(mask & self.bits).tolist()

    def _count(self, masks: np.ndarray) -> None:
        """Fill in the terms of subsets of one size. Sorted, neighbours share all but their lowest bit."""
        masks = np.unique(masks[np.isnan(self.terms[masks, 0])])
        if not len(masks):
            return
        n = len(self.bits)
        shared, base_of = np.unique(masks & (masks - 1), return_inverse=True)
        members = np.nonzero(shared[:, None] & self.bits)[1].reshape(len(shared), -1)
        bases = members if members.size else np.full((1, 1), n)
        extras = np.where(masks, np.bitwise_count((masks & -masks) - 1), n).astype(np.int64)
        self.terms[masks] = self.score.counter.summarise(self._terms, bases, base_of, extras)

    def _terms(self, chunk: Chunk, counts: np.ndarray) -> np.ndarray:
        return np.column_stack([self.score.table_terms(chunk, counts, each) for each in self.prior_factors])
