"""Greedy search over graphs, one edge at a time."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable

import numpy as np

from pgmfast._kernels.edge_moves import MovingGraph
from pgmfast.core.labels import Label
from pgmfast.core.progress import Progress
from pgmfast.core.random import RandomLike
from pgmfast.learning.structure.cache import Family, ScoreCache
from pgmfast.learning.structure.constraints import Constraints, Edges, Parents, check_count, matrix_of
from pgmfast.learning.structure.scores import LocalScore, ScoreName
from pgmfast.learning.structure.search import ScoreSearch

_LOOKAHEAD = 8  # moves; a wrong guess costs only its counting


class HillClimbing(ScoreSearch):
    """Add, remove or reverse the edge that raises the score most, until none does.

    Parameters
    ----------
    score : "bic", "aic", "loglik", "k2", "bdeu", or a `BDeu` with its equivalent sample size
    tabu : go on for this many steps without a new best, never returning to one of that many latest graphs
    n_restarts : how often to disturb the best graph at random and climb again
    required, forbidden : lists of (parent, child) pairs
    tiers : lists of variables; no edge leads from a later list to an earlier one
    max_parents : the most parents that a variable may have
    random_state : the seed for restarts and for draws of blanks

    Examples
    --------
    >>> HillClimbing().fit({"rain": [0, 0, 1, 1] * 5, "wet": [0, 0, 1, 1] * 5}).edges_
    [('rain', 'wet')]
    """

    def __init__(
        self,
        score: ScoreName = "bic",
        *,
        tabu: int = 0,
        n_restarts: int = 0,
        required: Edges | None = None,
        forbidden: Edges | None = None,
        tiers: Iterable[Iterable[Label]] | None = None,
        max_parents: int | None = None,
        random_state: RandomLike = None,
    ):
        self.score, self.tabu, self.n_restarts = score, tabu, n_restarts
        self.required, self.forbidden, self.tiers, self.max_parents = required, forbidden, tiers, max_parents
        self.random_state = random_state

    def maximise(
        self, score: LocalScore, constraints: Constraints, start: Parents, rng: np.random.Generator
    ) -> Parents:
        tabu, n_restarts = check_count("tabu", self.tabu), check_count("n_restarts", self.n_restarts)
        cache = ScoreCache(score, constraints)
        with Progress("Hill climbing") as progress:
            best_score, best = Climb(cache, start).run(progress, tabu)
            for _ in range(n_restarts):
                climb = Climb(cache, best)
                climb.disturb(rng)
                total, parents = climb.run(progress, tabu)
                if total > best_score + score.tolerance:
                    best_score, best = total, parents
        return best


class Climb:
    """A graph, with the gain from toggling each of its possible edges."""

    def __init__(self, cache: ScoreCache, start: Parents):
        self.cache, self.tolerance = cache, cache.score.tolerance
        self.graph = MovingGraph(matrix_of(start))
        self.families: list[Family] = [(child, tuple(sorted(own))) for child, own in enumerate(start)]
        self.scores, self.gains = np.empty(len(start)), np.empty((len(start), len(start)))
        self.guessed = np.full(len(start), -1)  # the toggle that each child's family was last followed by
        self._refresh(range(len(start)))

    def run(self, progress: Progress, tabu: int = 0) -> tuple[float, Parents]:
        """The score and the parents of the best graph met."""
        best_score, best = self.scores.sum(), list(self.families)
        recent: deque[int] = deque(maxlen=tabu)
        steps_left = tabu
        while move := self.graph.best_move(self.gains, -np.inf if steps_left else 0, self.tolerance, recent):
            recent.append(self.graph.fingerprint)
            self._make(*move)
            if (total := self.scores.sum()) > best_score + self.tolerance / 2:
                best_score, best, steps_left = total, list(self.families), tabu
            else:
                steps_left = max(steps_left - 1, 0)
            progress.advance()
        return best_score, [list(parents) for _, parents in best]

    def disturb(self, rng: np.random.Generator) -> None:
        """Reverse, or failing that remove, the edges around a few variables."""
        edges = self.graph.edges
        for variable in rng.integers(len(edges), size=rng.integers(1, 4)).tolist():
            around = [(variable, parent) for parent in np.flatnonzero(edges[variable]).tolist()]
            around += [(child, variable) for child in np.flatnonzero(edges[:, variable]).tolist()]
            for child, parent in around:
                if self.gains[child, parent] > -np.inf:
                    flip = self.gains[parent, child] > -np.inf and self.graph.stays_acyclic(
                        child, parent, True
                    )
                    self._make(child, parent, flip)

    def _make(self, child: int, parent: int, flip: bool) -> None:
        toggles = [(child, parent), (parent, child)][: 1 + flip]
        for head, tail in toggles:
            self.graph.toggle(head, tail)
            self.guessed[head] = -1
            self.families[head] = self.cache.step(self.families[head], tail)
        self._refresh([head for head, _ in toggles])

    def _refresh(self, children: Iterable[int]) -> None:
        cache, families = self.cache, [self.families[child] for child in children]
        if any(family not in cache.neighbours for family in families):
            cache.fetch(families + self._likely_next())
        for family in families:
            self.scores[family[0]] = cache.scores[family]
            self.gains[family[0]] = cache.neighbours[family] - cache.scores[family]

    def _likely_next(self) -> list[Family]:
        """Where the next moves may lead. Asking early makes batches for threads, and saves passes."""
        favourites = self.graph.favourites
        children = np.flatnonzero(favourites >= 0)
        gains = self.gains[children, favourites[children]]
        children = children[np.argsort(-gains)[: np.count_nonzero(gains > 0)]]
        if self.cache.score.counter.resident:
            children = children[: _LOOKAHEAD + len(favourites) // 8]
        children = children[self.guessed[children] != favourites[children]]
        self.guessed[children] = favourites[children]
        return [self.cache.step(self.families[child], int(favourites[child])) for child in children.tolist()]
