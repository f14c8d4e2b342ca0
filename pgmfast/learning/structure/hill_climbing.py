"""Hill climbing, with a tabu list and restarts."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from pgmfast.core.labels import Label
from pgmfast.core.options import as_count
from pgmfast.core.progress import Progress
from pgmfast.core.random import RandomLike
from pgmfast.learning.structure.cache import ScoreCache
from pgmfast.learning.structure.climb import GraphClimb
from pgmfast.learning.structure.constraints import Constraints
from pgmfast.learning.structure.edges import Edges, Parents
from pgmfast.learning.structure.scores import LocalScore, ScoreName
from pgmfast.learning.structure.search import ScoreSearch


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
        tabu, n_restarts = (
            as_count("tabu", self.tabu, least=0),
            as_count("n_restarts", self.n_restarts, least=0),
        )
        cache = ScoreCache(score, constraints)
        with Progress("Hill climbing") as progress:
            best_score, best = GraphClimb(cache, start).run(tabu, progress)
            for _ in range(n_restarts):
                climb = GraphClimb(cache, best)
                climb.disturb(rng)
                total, parents = climb.run(tabu, progress)
                if total > best_score + score.tolerance:
                    best_score, best = total, parents
        return best
