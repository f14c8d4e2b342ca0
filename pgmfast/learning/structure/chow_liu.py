"""The best tree, alone or under a class variable."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from pgmfast.core.errors import ModelError
from pgmfast.core.labels import Label, Labels
from pgmfast.core.random import RandomLike
from pgmfast.learning.structure.constraints import Constraints, check_room, make_constraints
from pgmfast.learning.structure.edges import Edges, Parents, as_pairs
from pgmfast.learning.structure.scores import LocalScore, ScoreName
from pgmfast.learning.structure.search import ScoreSearch
from pgmfast.learning.structure.trees import best_branching, spanning_forest


class ChowLiu(ScoreSearch):
    """The best graph in which each variable has at most one parent, besides the class.

    Parameters
    ----------
    score : "loglik" gives the spanning tree of greatest mutual information; another score may give a forest
    root : the variable from which edges point away; by default the first column
    class_variable : a parent of all other variables, which makes a tree-augmented naive Bayes classifier
    required, forbidden, tiers, random_state : as for `HillClimbing`
    """

    max_parents = None

    def __init__(
        self,
        score: ScoreName = "loglik",
        *,
        root: Label | None = None,
        class_variable: Label | None = None,
        required: Edges | None = None,
        forbidden: Edges | None = None,
        tiers: Iterable[Iterable[Label]] | None = None,
        random_state: RandomLike = None,
    ):
        self.score, self.root, self.class_variable = score, root, class_variable
        self.required, self.forbidden, self.tiers = required, forbidden, tiers
        self.random_state = random_state

    def constraints(self, names: Labels) -> Constraints:
        classes, required = self._classes(names), as_pairs(self.required, "required")
        required += [(names[c], name) for c in classes for i, name in enumerate(names) if i != c]
        constraints = make_constraints(names, required, self.forbidden, self.tiers, None)
        in_tree = constraints.required.copy()
        in_tree[:, classes] = False
        check_room(in_tree, 1, names, "a tree gives each variable one parent")
        if self.root is not None:
            if (root := names.position(self.root)) in classes:
                raise ModelError(f"the class variable {self.root!r} cannot also be the root of the tree")
            in_tree[np.arange(len(names)) != root] = False
            check_room(in_tree, 0, names, "the root of a tree has no parent")
        return constraints

    def _classes(self, names: Labels) -> list[int]:
        return [] if self.class_variable is None else [names.position(self.class_variable)]

    def maximise(
        self, score: LocalScore, constraints: Constraints, start: Parents, rng: np.random.Generator
    ) -> Parents:
        classes = self._classes(constraints.names)
        nodes = np.delete(np.arange(len(start)), classes)
        allowed, required = (m[np.ix_(nodes, nodes)] for m in (constraints.allowed, constraints.required))
        root = 0 if self.root is None else nodes.tolist().index(constraints.names.position(self.root))
        symmetric = not score.k2 and not required.any() and (allowed == allowed.T).all()
        gains = _edge_gains(score, nodes, classes, np.tril(allowed) if symmetric else allowed)
        least = -1.0 if self.score == "loglik" else 2 * score.tolerance  # the likelihood takes idle edges too
        gains[gains < least] = -np.inf
        if symmetric:
            tree = spanning_forest(np.maximum(gains, gains.T), root, score.tolerance)
        else:
            np.fill_diagonal(gains, least)
            if self.root is not None:
                gains[root, np.arange(len(nodes)) != root] = -np.inf
            # A required edge must outweigh whatever its absence would make possible.
            gains[required] = (gains.max(axis=1) + 2).sum()
            tree = best_branching(gains, score.tolerance)
        parents: Parents = [[] for _ in start]
        for child, parent in zip(nodes.tolist(), tree.tolist()):
            parents[child] = sorted(classes + ([] if parent < 0 else [int(nodes[parent])]))
        return parents


def _edge_gains(score: LocalScore, nodes: np.ndarray, classes: list[int], wanted: np.ndarray) -> np.ndarray:
    """What each `wanted` parent adds to each child's score, given the class; -inf for the others."""
    counter = score.counter
    families = counter.pad([[*classes, node] for node in nodes.tolist()])
    gains = np.full(wanted.shape, -np.inf)
    if len(nodes) > 1:
        wanted = wanted & (counter.cells(families)[:, None] * counter.cards[nodes] <= counter.most_cells)
        children, parents = np.divmod(np.flatnonzero(wanted), len(nodes))
        alone = score.families(nodes, families[:, :-1])
        gains[wanted] = score.extended(families, children, nodes[parents]) - alone[children]
    return gains
