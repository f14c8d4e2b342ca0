"""The scores of parent sets one step away from a given one, computed in batches and remembered."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from pgmfast.learning.structure.constraints import Constraints
from pgmfast.learning.structure.scores import LocalScore

Family: TypeAlias = tuple[int, tuple[int, ...]]  # a child and its parents, in rising order

_MOST_BYTES = 2**28


class ScoreCache:
    """A family's `neighbours` are its scores with each variable in turn added to, or taken from, its parents.

    A neighbour is -inf if the constraints bar it, or if it is an addition that cannot help.
    """

    def __init__(self, score: LocalScore, constraints: Constraints):
        self.score, self.constraints = score, constraints
        self.scores: dict[Family, float] = {}
        self.neighbours: dict[Family, np.ndarray] = {}

    def fetch(self, families: Sequence[Family]) -> None:
        """Make sure that `scores` and `neighbours` hold these families."""
        n = self.score.counter.n_variables
        if len(self.neighbours) > max(4 * n, _MOST_BYTES // (8 * n + 400)):
            self.neighbours.clear()
        pad = self.score.counter.pad
        if unscored := [family for family in families if family not in self.scores]:
            children, parents = zip(*unscored)
            self.scores.update(zip(unscored, self.score.families(children, pad(parents)).tolist()))
        if missing := [family for family in families if family not in self.neighbours]:
            children, parents = zip(*missing)
            scores = np.array([self.scores[family] for family in missing])
            self.neighbours.update(zip(missing, self.explore(np.array(children), pad(parents), scores)))

    def step(self, family: Family, variable: int) -> Family:
        """A fetched family's neighbour, whose score is then known."""
        child, parents = family
        neighbour = child, tuple(sorted({variable}.symmetric_difference(parents)))
        if family in self.neighbours and (score := self.neighbours[family][variable]) > -np.inf:
            self.scores.setdefault(neighbour, float(score))
        return neighbour

    def explore(self, children: np.ndarray, parents: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """The neighbours of families, one row each, given their padded `parents` and their own `scores`."""
        counter, constraints = self.score.counter, self.constraints
        n, families = counter.n_variables, np.column_stack([parents, children])
        owner, slot = np.nonzero(parents < n)
        members = parents[owner, slot]

        addable = constraints.allowed[children] & self.score.worth_adding(
            children, counter.cells(families), scores
        )
        addable[owner, members] = False
        if parents.shape[1] >= constraints.max_parents:
            addable[np.bincount(owner, minlength=len(children)) >= constraints.max_parents] = False
        grown, added = np.divmod(np.flatnonzero(addable), n)

        optional = ~constraints.required[children[owner], members]
        shrunk, removed = owner[optional], members[optional]
        smaller, each = families[shrunk], np.arange(len(shrunk))
        smaller[each, slot[optional]] = n

        found = self.score.extended(
            np.concatenate([families, smaller]),
            np.concatenate([grown, len(families) + each]),
            np.concatenate([added, np.full(len(shrunk), n)]),
        )
        neighbours = np.full(addable.shape, -np.inf)
        neighbours[addable], neighbours[shrunk, removed] = found[: len(added)], found[len(added) :]
        return neighbours
