"""Search over orders of the variables."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from operator import methodcaller

import numpy as np

from pgmfast._kernels.order_walk import OrderWalk
from pgmfast._kernels.parent_sets import ParentSets
from pgmfast.core.graph import topological_order
from pgmfast.core.labels import Label
from pgmfast.core.options import as_positive
from pgmfast.core.parallel import parallel_map
from pgmfast.core.progress import Progress
from pgmfast.core.random import RandomLike, draw_seed
from pgmfast.learning.structure.cache import ScoreCache
from pgmfast.learning.structure.climb import GraphClimb
from pgmfast.learning.structure.constraints import Constraints, check_room
from pgmfast.learning.structure.edges import Edges, Parents
from pgmfast.learning.structure.scores import LocalScore, ScoreName
from pgmfast.learning.structure.search import ScoreSearch

_N_WALKS = 2  # fixed, so that the result does not depend on the number of threads
_KICKS_PER_VARIABLE = 2  # in each round of each walk
_MOST_TRIED_SETS = 8  # explored for one variable in one round, besides those close to the best order
_SCORES_PER_BATCH = 2**19
# Work is measured in cells counted. The allowance follows the families that plain hill climbing has to score.
_WORK_PER_FAMILY, _LEAST_WORK = 8000, 2e7
_STEPS_PER_CELL = 8
_MOST_REQUIRED = 64  # parents of one variable; they must all find room among its possible parents
_PATIENCE = 6  # rounds


class OrderSearch(ScoreSearch):
    """Search over orders of the variables, each taking its best parents among those before it. The default.

    Moving one variable along the order can reverse, add and remove many edges at once, which gets past the
    optima where hill climbing sticks. The result is never worse than that of `HillClimbing`.

    Parameters
    ----------
    effort : multiplies both the work allowed and the rounds that may pass without a better graph
    score, required, forbidden, tiers, max_parents, random_state : as for `HillClimbing`
    """

    def __init__(
        self,
        score: ScoreName = "bic",
        *,
        effort: float = 1.0,
        required: Edges | None = None,
        forbidden: Edges | None = None,
        tiers: Iterable[Iterable[Label]] | None = None,
        max_parents: int | None = None,
        random_state: RandomLike = None,
    ):
        self.score, self.effort = score, effort
        self.required, self.forbidden, self.tiers, self.max_parents = required, forbidden, tiers, max_parents
        self.random_state = random_state

    def maximise(
        self, score: LocalScore, constraints: Constraints, start: Parents, rng: np.random.Generator
    ) -> Parents:
        effort = as_positive("effort", self.effort)
        check_room(constraints.required, _MOST_REQUIRED, constraints.names, f"the limit is {_MOST_REQUIRED}")
        cache, n = ScoreCache(score, constraints), len(start)
        with Progress("Searching orders") as progress:
            best_score, best = GraphClimb(cache, start).run(progress=progress)
            allowance = max(_LEAST_WORK, _WORK_PER_FAMILY * n * (n + sum(map(len, best))))
            walks, idle = Walks(cache, best, draw_seed(rng)), 0
            while idle < effort * _PATIENCE and walks.work < effort * allowance:
                total, parents = walks.advance()
                idle += 1
                if total > best_score + score.tolerance:
                    best_score, best, idle = total, parents, 0
                progress.advance(note=f"score {best_score:.1f}")
            # A variable's known sets draw on a limited pool of parents, which one more climb makes up for.
            return GraphClimb(cache, best).run(progress=progress)[1]


class Walks:
    """Walks over the parent sets scored so far, in turn with scoring the neighbours of those they used."""

    def __init__(self, cache: ScoreCache, start: Parents, seed: int):
        self.cache, score = cache, cache.score
        self.earlier_work = score.counter.work
        self.known = ParentSets(len(start), score.tolerance)
        self.walks = [OrderWalk(self.known, seed, stream) for stream in range(_N_WALKS)]
        self.order = np.array(topological_order(start), dtype=np.int32)
        # Every order allows the required parents alone, so a variable is never left without a set.
        children, parents = [*range(len(start))] * 2, cache.constraints.required_parents + start
        self._explore(children, parents, score.families(children, score.counter.pad(parents)).tolist())

    @property
    def work(self) -> float:
        """What has been spent, in the time that it takes to count one cell."""
        counted = self.cache.score.counter.work - self.earlier_work
        return counted + sum(walk.work for walk in self.walks) / _STEPS_PER_CELL

    def advance(self) -> tuple[float, Parents]:
        """One round, from the best order of the last. Gives the best graph reached, after its score."""
        self._explore(*self.known.take_wanted(_MOST_TRIED_SETS))
        n = self.known.n
        for walk in self.walks:
            walk.begin(self.order)
        n_kicks, at_once = _KICKS_PER_VARIABLE * n, 1 + 100_000 // n  # a kick's time grows with n
        for done in range(0, n_kicks, at_once):
            parallel_map(methodcaller("kick", min(at_once, n_kicks - done)), self.walks)
        results = [walk.finish() for walk in self.walks]
        floor = max(total for total, _ in results) - self.known.tolerance
        winner = next(i for i, (total, _) in enumerate(results) if total >= floor)
        total, self.order = results[winner]
        return total, [list(own) for own in self.walks[winner].parents()]

    def _explore(self, children: list[int], parents: Sequence[Sequence[int]], scores: list[float]) -> None:
        size = _SCORES_PER_BATCH // self.known.n + 1
        for first in range(0, len(children), size):
            part = slice(first, first + size)
            padded = self.cache.score.counter.pad(parents[part])
            families = np.array(children[part], dtype=np.int32), padded, np.array(scores[part])
            n_shares = 1 + min(len(padded) // 128, 15)
            add = partial(self.known.add, *families, self.cache.explore(*families), n_shares)
            parallel_map(add, range(n_shares))
