"""A mixture of trees: a hidden class, with its own Chow-Liu tree in each class."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from pgmfast.core.blas import single_threaded_blas
from pgmfast.core.config import check_memory
from pgmfast.core.options import as_amount, as_count
from pgmfast.core.random import RandomLike, as_generator
from pgmfast.core.rows import Rows, code_dtype
from pgmfast.data.blocks import Blocks
from pgmfast.data.dataset import Dataset
from pgmfast.data.encoding import encode
from pgmfast.data.results import filled
from pgmfast.inference.factor_graph import FactorGraph
from pgmfast.learning.counting import count
from pgmfast.learning.em import run_em
from pgmfast.learning.mixtures.categorical import CategoricalMixture, merged_blocks, most_distinct_rows
from pgmfast.learning.mixtures.estimator import posteriors
from pgmfast.learning.mixtures.mixture import Mixture
from pgmfast.learning.mixtures.model import Block, BoundModel, HiddenProblem, logarithms
from pgmfast.learning.mixtures.trees import Trees
from pgmfast.models.bayesian_network import BayesianNetwork

_MOST_CLASSES_TO_MERGE = 8  # the pairs to try grow as the square
_SCOUTING_PASSES = 10


class TreeMixture(CategoricalMixture):
    """`n_components` hidden classes, each a tree-shaped network. EM over blanks is exact, for the trees too.

    Each class's counts are smoothed with imagined rows: `prior` of them spread evenly over all states, and
    `shrinkage` of them ("auto": a third of the number of columns) distributed as the whole table is. Any
    shrinkage also favours the edges of the whole table's tree. With both 0, the fit is maximum likelihood.
    The other options are those of `GaussianMixture`.

    A fit has `weights_` (largest first), `components_`, `states_`, `log_likelihood_`, `n_parameters_`,
    `n_iter_`, `converged_` and `history_`.

    >>> table = {"a": [0, 0, 1, 1] * 5, "b": [0, 0, 1, 1] * 5}
    >>> TreeMixture(1).fit(table).components_[0].edges
    [('a', 'b')]
    """

    _auto_starts = 1_000_000, 2, 40  # counted in cells
    _networks: list[BayesianNetwork] | None

    def __init__(
        self,
        n_components: int = 2,
        *,
        prior: float = 0.25,
        shrinkage: float | str = "auto",
        n_init: int | str = "auto",
        max_iter: int = 1000,
        tol: float = 1e-5,
        init: Self | None = None,
        callback: Callable[[Self], object] | None = None,
        random_state: RandomLike = None,
    ):
        self.n_components, self.prior, self.shrinkage = n_components, prior, shrinkage
        self.n_init, self.max_iter, self.tol = n_init, max_iter, tol
        self.init, self.callback, self.random_state = init, callback, random_state

    @single_threaded_blas()
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to any table of categorical columns. `y` is ignored."""
        rng = self._begin()
        table = encode(X, states=self._fixed_states(), sample_weight=sample_weight)
        self._remember(table, table.states)
        prior = as_amount("prior", self.prior)
        shrinkage = as_amount(
            "shrinkage", len(table.cards) / 3 if self.shrinkage == "auto" else self.shrinkage
        )
        blocks = merged_blocks(table)
        singles = FactorGraph(table.cards, [[variable] for variable in range(len(table.cards))])
        counts = blocks.sum(lambda block: count(singles, block.rows))
        blank_share = max(1 - counts.sum() / (table.total_weight * len(table.cards)), 0)
        self._trees = trees = Trees(table.cards, counts, blank_share)
        mixture = Mixture(self.n_components, [trees])
        if shrinkage and self.n_components > 1:
            pooled = _pooled_moments(trees, blocks)
            trees.regularise(prior * trees.uniform_moments() + shrinkage * pooled, keep_edges=True)
        elif prior:
            trees.regularise(prior * trees.uniform_moments(), keep_edges=False)

        def start(rng: np.random.Generator, restart: int) -> np.ndarray:
            if restart > 1 and restart % 2 and self.n_components <= _MOST_CLASSES_TO_MERGE:
                return _merged_start(trees, self.n_components, problem, rng)
            return mixture.evenly_weighted([trees.start(rng, self.n_components, restart)])

        problem = HiddenProblem(mixture, blocks, table.total_weight, start)
        return self._climb(problem, most_distinct_rows(table) * len(table.cards), rng)

    @property
    def components_(self) -> list[BayesianNetwork]:
        """Each class's tree, as a network over the columns."""
        self._bound()
        if self._networks is None:
            (own,) = self._model.split(self._parameters)[1]
            self._networks = list(map(self._network, self._trees.parents(own), self._trees.tables(own)))
        return list(self._networks)

    def impute(self, X: Any) -> Any:
        """The same kind of table, with each row's blanks filled from its likeliest class and completion."""
        return filled(X, self._states, partial(_completed, self._bound(), self.weights_, self.components_))

    def sample(self, n: int = 1, rng: RandomLike = None) -> Dataset:
        """`n` rows drawn from the mixture."""
        networks, generator = self.components_, as_generator(rng)
        check_memory(as_count("n", n, least=0) * (16 + 4 * len(self._states)), "The sample")
        classes = generator.choice(len(networks), n, p=self.weights_)
        columns = [np.empty(n, code_dtype(len(states))) for states in self._states.values()]
        for k in np.unique(classes):
            places = np.flatnonzero(classes == k)
            drawn = encode(networks[k].sample(len(places), rng=generator)).rows()
            for column, codes in zip(columns, drawn.columns):
                column[places] = codes
        return Dataset.from_codes(columns, self._states)

    def _network(self, parents: np.ndarray, tables: np.ndarray) -> BayesianNetwork:
        cards, starts = self._trees.rows.lengths, self._trees.state_starts
        scopes = [[child] if parent < 0 else [parent, child] for child, parent in enumerate(parents.tolist())]
        heights = np.concatenate([cards, [1]])[parents]
        cells = [
            tables[:height, start:stop].ravel() for height, start, stop in zip(heights, starts, starts[1:])
        ]
        graph = FactorGraph(cards.tolist(), scopes, directed=True)
        return BayesianNetwork.from_tables(self._states, graph, np.concatenate(cells))

    def _publish(self) -> None:
        self.weights_, self.states_ = self._model.split(self._parameters)[0].copy(), dict(self._states)
        self._networks = None


def _merged_start(
    trees: Trees, n_classes: int, problem: HiddenProblem, rng: np.random.Generator
) -> np.ndarray:
    """A short fit with three times the classes, merged down.

    A tree with strong edges has several modes, and EM cannot move a whole mode from one class to another.
    """
    wide = Mixture(3 * n_classes, [trees])
    start = wide.evenly_weighted([trees.start(rng, 3 * n_classes, 1)])
    scouting = replace(problem, model=wide, draw_start=lambda rng, restart: start)
    moments = trees.merge(
        run_em(scouting, rng=rng, max_iter=_SCOUTING_PASSES, tol=0).statistics[1], n_classes
    )
    return problem.maximize((moments[:, 0], moments), start[: len(start) // 3])


def _pooled_moments(trees: Trees, blocks: Blocks[Block]) -> np.ndarray:
    """The moments of an average row. For this purpose a blank follows its column's distribution."""
    single = Mixture(1, [trees])
    independent = single.bind(single.evenly_weighted([trees.without_edges(trees.marginals[None])]))
    _, (total, moments) = blocks.sum(independent.expect)
    return moments[0] / total[0]


def _completed(
    model: BoundModel, weights: np.ndarray, networks: list[BayesianNetwork], rows: Rows
) -> list[np.ndarray]:
    """Each row's likeliest completion together with a class."""
    possible = posteriors(model, Block.of(rows)) > 0
    best = np.full(rows.n_rows, -np.inf)
    columns = [np.zeros(rows.n_rows, code_dtype(card)) for card in rows.cards]
    for log_weight, network, chosen in zip(logarithms(weights), networks, possible.T):
        places = np.flatnonzero(chosen)
        whole = Rows(network.engine.complete(network.potentials, rows.take(places)), rows.cards, len(places))
        scores = log_weight + network.engine.log_likelihoods(network.potentials, whole)
        better = scores > best[places]
        best[places[better]] = scores[better]
        for column, codes in zip(columns, whole.take(better).columns):
            column[places[better]] = codes
    return columns
