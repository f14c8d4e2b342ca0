"""What all searches share: their constraints, `fit`, and the way from a table to a graph."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator

from pgmfast.core.config import check_memory
from pgmfast.core.errors import DataError, warn
from pgmfast.core.labels import Label, Labels
from pgmfast.core.random import RandomLike, as_generator
from pgmfast.data.encoding import encode
from pgmfast.data.table import EncodedTable
from pgmfast.learning.counting import blank_weights
from pgmfast.learning.structure.constraints import Constraints, make_constraints
from pgmfast.learning.structure.counter import Counter, find_latent
from pgmfast.learning.structure.edges import Edges, Parents, edges_of, matrix_of
from pgmfast.learning.structure.equivalence import EquivalenceClass, equivalence_class
from pgmfast.learning.structure.scores import LocalScore, ScoreName, check_score
from pgmfast.learning.structure.structural_em import StructuralEM

_BYTES_PER_PAIR = 64  # of variables: gains, cached scores and constraints
_FEW_BLANKS = 0.005  # of any one column


class Structure(NamedTuple):
    """A learned graph and, if structural EM found it, the flat tables that went with it."""

    parents: Parents
    values: np.ndarray | None = None


class Search(BaseEstimator):
    """A way to learn a graph. Pass one to `BayesianNetworkEstimator`, or call `fit` for the graph alone."""

    required: Edges | None
    forbidden: Edges | None
    tiers: Iterable[Iterable[Label]] | None
    max_parents: int | None
    random_state: RandomLike

    def fit(self, X: Any, y: None = None, sample_weight: Any = None) -> Self:
        """Learn `edges_`, a list of (parent, child) pairs, and `variables_`."""
        table = encode(X, sample_weight=sample_weight)
        self.variables_ = table.variables
        self.edges_ = edges_of(matrix_of(self.learn(table).parents), table.variables)
        return self

    @property
    def equivalence_class_(self) -> EquivalenceClass:
        """The edges of the learned graph, split by whether data can tell their direction."""
        return equivalence_class(self.edges_)

    def learn(self, table: EncodedTable, rng: RandomLike = None) -> Structure:
        """The graph of an encoded table. With no seed here or in `random_state`, a fixed one is used."""
        if not table.total_weight > 0:
            raise DataError("a graph cannot be learned from a table with no rows, or with no weight")
        if table.total_weight < 1.001 and table.n_rows > 1:
            warn(f"weights are frequencies, so these {table.n_rows} rows count as {table.total_weight:.3g}")
        seed = next(seed for seed in (self.random_state, rng, 0) if seed is not None)
        return self._learn(table, as_generator(seed))

    def constraints(self, names: Labels) -> Constraints:
        """The prior knowledge in the options, checked against these variables."""
        check_memory(_BYTES_PER_PAIR * len(names) ** 2, f"A search over {len(names):,} variables")
        return make_constraints(names, self.required, self.forbidden, self.tiers, self.max_parents)

    def _learn(self, table: EncodedTable, rng: np.random.Generator) -> Structure:
        raise NotImplementedError


class ScoreSearch(Search):
    """A search for the highest score. Blanks and latent variables put it inside structural EM."""

    score: ScoreName

    def _learn(self, table: EncodedTable, rng: np.random.Generator) -> Structure:
        check_score(self.score)
        constraints, blanks = self.constraints(table.variables), table.blocks.sum(blank_weights)
        if blanks.any():
            latent = find_latent(table)
            # A column that merely happens to be empty must not turn into a hidden cause.
            constraints = constraints.isolating(np.isclose(blanks, table.total_weight, 1e-12, 0) & ~latent)
            few_blanks = blanks.max() <= _FEW_BLANKS * table.total_weight
            model = StructuralEM(table, self.score, constraints, rng).run(self.maximise, latent, few_blanks)
            return Structure(model.parents, model.values)
        score = LocalScore(Counter.of(table), self.score)
        return Structure(self.maximise(score, constraints, constraints.required_parents, rng))

    def maximise(
        self, score: LocalScore, constraints: Constraints, start: Parents, rng: np.random.Generator
    ) -> Parents:
        """The best graph that the search finds on complete rows. `start` meets the constraints."""
        raise NotImplementedError


def learn_structure(search: Search | None, table: EncodedTable, *, rng: RandomLike = None) -> Structure:
    """The graph that `search`, or else the default one, learns. Latent variables are absent columns."""
    from pgmfast.learning.structure.order_search import OrderSearch

    return (OrderSearch() if search is None else search).learn(table, rng)
