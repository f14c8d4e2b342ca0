"""Structural EM: search on rows completed by draws from the current model's exact posterior."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from pgmfast._kernels.edge_moves import MovingGraph
from pgmfast.core.config import check_memory
from pgmfast.core.progress import Progress
from pgmfast.core.random import draw_seed
from pgmfast.core.rows import Rows
from pgmfast.data.blocks import Blocks
from pgmfast.data.table import EncodedTable
from pgmfast.inference.exact import ExactEngine
from pgmfast.inference.factor_graph import FactorGraph, Potentials
from pgmfast.learning.counting import count
from pgmfast.learning.em import run_em
from pgmfast.learning.network.problem import NetworkProblem, table_rows
from pgmfast.learning.structure.cache import ScoreCache
from pgmfast.learning.structure.constraints import Constraints, Parents, matrix_of, parents_of
from pgmfast.learning.structure.counter import Counter
from pgmfast.learning.structure.scores import LocalScore, ScoreName, parameter_cost

Maximise: TypeAlias = Callable[[LocalScore, Constraints, Parents, np.random.Generator], Parents]

_MOST_ROUNDS, _PATIENCE = 30, 3
_WANTED_DRAWS, _MOST_DRAWS_PER_ROW = 40_000, 32  # small tables are completed many times over
_DRAWS_FOR_HEAVY_ROWS = 1_000_000
_LATENT_RESTARTS = 5
_NS_PER_CELL, _NS_PER_PASS = 3_000, 2e8  # inference is tractable if it keeps within either
LOG = False
SPARSE = True


class Model(NamedTuple):
    parents: Parents
    graph: FactorGraph
    values: np.ndarray
    merit: float  # the penalised log-likelihood of the observed cells


def network_graph(cards: list[int], parents: Parents) -> FactorGraph:
    n_cells = sum(
        np.prod([cards[v] for v in [*own, child]], dtype=float) for child, own in enumerate(parents)
    )
    check_memory(64 * n_cells, "Fitting this graph")
    return FactorGraph(cards, [[*own, child] for child, own in enumerate(parents)], directed=True)


def count_parameters(graph: FactorGraph) -> int:
    return int((np.diff(graph.table_starts) // graph.cards * (graph.cards - 1)).sum())


class StructuralEM:
    """Each round completes the rows, searches them, and refits the graph found to the observed cells.

    Draws make the rounds noisy, so the result is the round whose model suits the observed cells best. A
    Bayesian score has no closed form there, and its rounds are compared by BIC, its large-sample limit.
    """

    def __init__(
        self, table: EncodedTable, score: ScoreName, constraints: Constraints, rng: np.random.Generator
    ):
        self.table, self.score, self.constraints, self.rng = table, score, constraints, rng
        weight = table.total_weight
        cost = parameter_cost(score, weight)
        self.cost = np.log(weight) / 2 if cost is None else cost
        copies = np.clip(_WANTED_DRAWS // weight, 1, _MOST_DRAWS_PER_ROW)
        # Draws per unit of weight. Below 1, the search weighs the evidence by the draws that it really has.
        self.rate = float(min(copies, max(4 * table.n_rows, _DRAWS_FOR_HEAVY_ROWS) / weight))
        self.sample = next(iter(table.blocks.results(_first_rows)))

    def run(self, maximise: Maximise, latent: np.ndarray) -> Model:
        """The best model met. `latent` marks the variables that no row shows."""
        constraints = self.constraints
        parents = self._with_latent_parents(latent)
        model = self._fit(parents, None, _LATENT_RESTARTS if latent.any() else 1)
        if SPARSE and not latent.any():
            # Draws from a graph without edges blur every dependence, which a free search would answer with
            # many spurious parents. So the first graph is kept to one parent each.
            fewest = min(constraints.max_parents, max(1, *map(len, parents)))
            model = self._round(model, maximise, replace(constraints, max_parents=fewest))
        best, idle = None, 0
        with Progress("Structural EM", unit="round") as progress:
            for _ in range(_MOST_ROUNDS):
                model = self._round(model, maximise, constraints)
                if LOG:
                    LOG(model)
                idle = 0 if best is None or model.merit > best.merit + max(self.cost, 1) else idle + 1
                best = model if best is None or model.merit > best.merit else best
                progress.advance(note=f"score {best.merit:.1f}")
                if idle == _PATIENCE:
                    break
        return best or model

    def _round(self, model: Model, maximise: Maximise, constraints: Constraints) -> Model:
        draw = partial(
            _draw, ExactEngine(model.graph), Potentials(model.values), self.rate, draw_seed(self.rng)
        )
        completed = self.table.blocks.map(draw)
        n_draws, scale = completed.sum(lambda rows: rows.n_rows), 1 / max(self.rate, 1)
        if not n_draws:
            return model
        score = LocalScore(Counter(completed, self.table.cards, n_draws, n_draws * scale, scale), self.score)
        parents = self._tractable(maximise(score, constraints, model.parents, self.rng), score)
        return self._fit(parents, completed, 1)

    def _fit(self, parents: Parents, completed: Blocks[Rows] | None, n_init: int) -> Model:
        graph = network_graph(self.table.cards, parents)
        sizes = np.diff(graph.table_starts)
        prior = np.repeat(1 / sizes, sizes)  # one imagined row, so that no real one is ever impossible
        initial = None
        if completed is not None:
            initial = table_rows(graph).mean(completed.sum(partial(count, graph)) / self.rate + prior)
        problem = NetworkProblem(graph, self.table.blocks, prior, initial=initial)
        slow = problem.hidden.any()
        run = run_em(problem, n_init=n_init, max_iter=50 if slow else 5, tol=1e-5, rng=self.rng, quiet=True)
        return Model(parents, graph, run.parameters, run.log_likelihood - self.cost * count_parameters(graph))

    def _with_latent_parents(self, latent: np.ndarray) -> Parents:
        """The required edges, and one from each latent variable to every column that may take it."""
        constraints = self.constraints
        graph = MovingGraph(constraints.required)
        for child, parent in np.argwhere(constraints.allowed & ~constraints.required & latent).tolist():
            has_room = not latent[child] and graph.edges[child].sum() < constraints.max_parents
            if has_room and graph.stays_acyclic(child, parent, False):
                graph.toggle(child, parent)
        return parents_of(graph.edges)

    def _tractable(self, parents: Parents, score: LocalScore) -> Parents:
        """The graph, less its weakest edges if inference over the blanks would be too slow with them."""
        budget = max(_NS_PER_CELL * len(parents), _NS_PER_PASS / self.table.n_rows)
        removals_only = ScoreCache(score, replace(self.constraints, max_parents=0))
        edges, children = matrix_of(parents), np.arange(len(parents))
        while n_optional := np.count_nonzero(edges & ~self.constraints.required):
            if ExactEngine(network_graph(self.table.cards, parents)).row_cost(self.sample) <= budget:
                break
            padded = score.counter.pad(parents)
            own = score.families(children, padded)
            losses = own[:, None] - removals_only.explore(children, padded, own)
            # One edge a child at a time, since its other parents may then matter more.
            weakest = np.argsort(losses.min(axis=1), kind="stable")[: 1 + n_optional // 20]
            weakest = weakest[np.isfinite(losses[weakest]).any(axis=1)]
            edges[weakest, losses[weakest].argmin(axis=1)] = False
            parents = parents_of(edges)
        return parents


def _first_rows(rows: Rows) -> Rows:
    return rows.take(np.arange(0, rows.n_rows, 1 + rows.n_rows // 1000))


def _draw(engine: ExactEngine, potentials: Potentials, rate: float, seed: int, rows: Rows) -> Rows:
    """`rate` completions of each row per unit of its weight, so that the result needs no weights."""
    rng = np.random.default_rng([seed, rows.first_row])
    if rate != 1 or rows.weights is not None:
        shares = rate * (np.ones(rows.n_rows) if rows.weights is None else rows.weights)
        copies = (shares + rng.random(rows.n_rows)).astype(np.int64)
        rows = replace(rows, weights=None).take(np.repeat(np.arange(rows.n_rows), copies))
    return replace(rows, columns=engine.draw(potentials, rows, draw_seed(rng)))
