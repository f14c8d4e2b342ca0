"""Categorical columns that form a tree in each class, which the M-step learns anew by Chow and Liu's rule.

A class's parameters are each variable's parent, and then its tables as one (parent's state, all variables'
states) matrix. Rows that a variable's parent does not need stay uniform.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, partial
from itertools import combinations

import numpy as np
from scipy.special import xlogy

from pgmfast._kernels.mixture_pairs import PairCounts
from pgmfast._kernels.mixture_trees import TreesPart
from pgmfast.core.parallel import parallel_map, split
from pgmfast.density.dirichlet import DirichletRows
from pgmfast.learning.em import keep_positive, probability_units
from pgmfast.learning.mixtures.mixture import Family, PartMaker
from pgmfast.learning.mixtures.model import Block, logarithms
from pgmfast.learning.structure.trees import spanning_forest

_UNSEEN_CHANCE = 1e-9  # at the start, of a state that no row has


class Trees(Family):
    """`counts` has every state's count in the whole table. See `regularise` for the prior."""

    def __init__(self, cards: Sequence[int], counts: np.ndarray, blank_share: float):
        self.rows = DirichletRows(cards)
        self.n_variables, self.n_states, self.height = len(cards), sum(cards), max(cards)
        self.state_starts = np.append(self.rows.starts, self.n_states)
        self.marginals = self.rows.mean(counts)
        is_feature = np.ones(self.n_states, dtype=bool)
        commonest = [own.argmax() for own in np.split(counts, self.rows.starts[1:])]
        is_feature[self.rows.starts + commonest] = False
        self.features = np.cumsum(is_feature, dtype=np.int64) * is_feature
        self.prior: np.ndarray | None = None  # moments that each class gets for nothing
        self.usual_parents = np.full(self.n_variables, -1)

        n_features = self.n_states - self.n_variables + 1
        n_active = 1 + self.marginals[is_feature].sum() + blank_share * n_features
        self.width = self.n_variables + self.height * self.n_states
        share_incomplete = min(blank_share * self.n_variables, 1)
        self.ns_per_row = (0.3 + 4 * share_incomplete) * self.n_variables + 0.05 * n_active**2
        for_blanks = (
            self.n_states**2 / 4 + 4 * self.height * (self.n_states - self.height) + 40 * self.n_states
        )
        self.doubles_per_part = 1.5 * n_features**2 + for_blanks + 16 * self.n_variables

    def n_free(self, parameters: np.ndarray) -> int:
        n_rows = np.concatenate([self.rows.lengths, [1]])[self.parents(parameters)]
        return int((n_rows * (self.rows.lengths - 1)).sum())

    def parents(self, parameters: np.ndarray) -> np.ndarray:
        return parameters[:, : self.n_variables].astype(np.int64, order="C")

    def tables(self, parameters: np.ndarray) -> np.ndarray:
        return parameters[:, self.n_variables :].reshape(-1, self.height, self.n_states)

    def without_edges(self, marginals: np.ndarray) -> np.ndarray:
        """The parameters of classes in which the variables are independent."""
        return np.concatenate(
            [np.full((len(marginals), self.n_variables), -1), np.tile(marginals, self.height)], axis=1
        )

    def start(self, rng: np.random.Generator, n_classes: int, restart: int) -> np.ndarray:
        """Random trees, whose tables are the marginals with some noise.

        From faint noise EM splits the rows by their values. Loud noise also finds classes that differ
        only in their dependences.
        """
        n = self.n_variables
        parents = np.empty((n_classes, n), dtype=np.int64)
        for own in parents:
            order = rng.permutation(n)
            own[order] = np.append(-1, order[rng.integers(np.arange(1, n))])
        loudness = 0.5 if restart % 4 == 0 else 4
        noise = rng.uniform(0.2, 1.0, (n_classes, self.height, self.n_states)) ** loudness
        return self._join(parents, (self.marginals + _UNSEEN_CHANCE) * noise)

    def merge(self, moments: np.ndarray, n_classes: int) -> np.ndarray:
        """The moments of fewer classes: each time, those two are added whose one tree loses least."""

        @cache
        def log_likelihood(group: tuple[int, ...]) -> float:
            own = moments[list(group)].sum(axis=0)
            counts = self._counts([own], self._best_tree(own)[None])
            return float(xlogy(counts, self.rows.mean(counts)).sum() + xlogy(own[0], own[0]))

        def loss(pair: tuple[tuple[int, ...], ...]) -> float:
            return log_likelihood(pair[0]) + log_likelihood(pair[1]) - log_likelihood(pair[0] + pair[1])

        groups: list[tuple[int, ...]] = [(k,) for k in range(len(moments))]
        while len(groups) > n_classes:
            pair = min(combinations(groups, 2), key=loss)
            groups = [*(group for group in groups if group not in pair), pair[0] + pair[1]]
        return np.array([moments[list(group)].sum(axis=0) for group in groups])

    def regularise(self, moments: np.ndarray, *, keep_edges: bool) -> None:
        """Add `moments` to every class's own. If `keep_edges`, also favour the edges of their own tree.

        Any other edge costs ln(variables), the length of a code for its parent. Without that, a small class
        joins its weakly related variables by whichever of the many pairs looks best by chance.
        """
        self.prior = moments
        if keep_edges:
            self.usual_parents = self._best_tree(moments)

    def uniform_moments(self) -> np.ndarray:
        """The moments of one row spread evenly over all combinations of states."""
        chances = np.append(1, self.rows.spread(1 / self.rows.lengths)[self.features > 0])
        owners = np.append(-1, self.rows.spread(np.arange(self.n_variables))[self.features > 0])
        moments = np.where(owners[:, None] == owners, np.diag(chances), np.outer(chances, chances))
        return moments[np.tri(len(chances), dtype=bool)]

    def bind(self, parameters: np.ndarray) -> PartMaker:
        parents, tables = self.parents(parameters), np.ascontiguousarray(self.tables(parameters))
        return partial(_trees_part, (self.state_starts, self.features, parents, tables, logarithms(tables)))

    def maximize(self, statistics: np.ndarray, totals: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        moments = statistics if self.prior is None else statistics + self.prior
        parents = np.empty((len(moments), self.n_variables), dtype=np.int64)

        def find_trees(classes: tuple[int, int]) -> None:
            for k in range(*classes):
                parents[k] = self._best_tree(moments[k])

        parallel_map(find_trees, split(len(moments), 2e4 + 3 * self.n_states**2))
        return self._join(parents, self._counts(moments, parents))

    def repair(self, proposal: np.ndarray, anchor: np.ndarray) -> np.ndarray | None:
        """Tables can be extrapolated only once the trees have stopped changing."""
        if (proposal[:, : self.n_variables] != anchor[:, : self.n_variables]).any():
            return None
        return self._join(self.parents(anchor), keep_positive(self.tables(proposal), self.tables(anchor)))

    def units(self, parameters: np.ndarray) -> np.ndarray:
        return probability_units(abs(parameters))

    def log_prior(self, parameters: np.ndarray) -> float:
        if self.prior is None:
            return 0.0
        parents, usual = self.parents(parameters), self.usual_parents
        counts = self._counts([self.prior] * len(parameters), parents)
        is_usual = (parents >= 0) & ((parents == usual) | (usual[parents] == np.arange(self.n_variables)))
        unusual_edges = len(parents) * np.count_nonzero(usual >= 0) - is_usual.sum()
        tables = self.tables(parameters)  # a cell is zero only where the prior's count is, but for rounding
        imagined = (counts * logarithms(np.where(tables > 0, tables, 1))).sum()
        return float(imagined - unusual_edges * np.log(self.n_variables))

    def _best_tree(self, moments: np.ndarray) -> np.ndarray:
        worth = PairCounts(moments, self.state_starts, self.features).mutual_information()
        children = np.flatnonzero(self.usual_parents >= 0)
        parents = self.usual_parents[children]
        worth[children, parents] += np.log(self.n_variables)
        worth[parents, children] = worth[children, parents]
        return spanning_forest(worth, tolerance=1e-11 * moments[0])

    def _counts(self, moments: Sequence[np.ndarray] | np.ndarray, parents: np.ndarray) -> np.ndarray:
        counts = np.zeros((len(parents), self.height, self.n_states))
        for own_moments, own_parents, out in zip(moments, parents, counts):
            PairCounts(own_moments, self.state_starts, self.features).tables(own_parents, out)
        return counts

    def _join(self, parents: np.ndarray, counts: np.ndarray) -> np.ndarray:
        return np.concatenate([parents, self.rows.mean(counts).reshape(len(parents), -1)], axis=1)


def _trees_part(trees: tuple[np.ndarray, ...], block: Block) -> TreesPart:
    return TreesPart(block.rows.view, *trees)
