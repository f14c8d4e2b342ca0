"""Greedy ascent over graphs, one edge at a time."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable

import numpy as np

from pgmfast._kernels.edge_moves import MovingGraph
from pgmfast.core.progress import Progress
from pgmfast.learning.structure.cache import Family, ScoreCache
from pgmfast.learning.structure.edges import Parents, matrix_of

_LOOKAHEAD = 8  # moves; a wrong guess costs only its counting


class GraphClimb:
    """A graph, with the gain from toggling each of its possible edges."""

    def __init__(self, cache: ScoreCache, start: Parents):
        self.cache, self.tolerance = cache, cache.score.tolerance
        self.graph = MovingGraph(matrix_of(start))
        self.families: list[Family] = [(child, tuple(sorted(own))) for child, own in enumerate(start)]
        self.scores, self.gains = np.empty(len(start)), np.empty((len(start), len(start)))
        self.guessed = np.full(len(start), -1)  # the toggle that each child's family was last followed by
        self._refresh(range(len(start)))

    def run(self, tabu: int = 0, progress: Progress | None = None) -> tuple[float, Parents]:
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
            if progress:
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
                    flip = self.graph.stays_acyclic(child, parent, True)
                    self._make(child, parent, flip and self.gains[parent, child] > -np.inf)

    def _make(self, child: int, parent: int, flip: bool) -> None:
        toggles = [(child, parent), (parent, child)] if flip else [(child, parent)]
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
