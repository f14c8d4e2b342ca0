"""Structural EM: search on rows completed by draws from the current model's exact posterior."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import NamedTuple, TypeAlias

import numpy as np

from pgmfast._kernels.edge_moves import MovingGraph
from pgmfast.core.progress import Progress
from pgmfast.core.random import draw_seed
from pgmfast.core.rows import Rows
from pgmfast.data.blocks import Blocks
from pgmfast.data.table import EncodedTable
from pgmfast.inference.exact import ExactEngine
from pgmfast.inference.factor_graph import FactorGraph, Potentials
from pgmfast.learning.counting import count
from pgmfast.learning.em import run_em
from pgmfast.learning.network.problem import NetworkProblem, directed_graph, table_rows
from pgmfast.learning.priors import BDeu
from pgmfast.learning.structure.cache import ScoreCache
from pgmfast.learning.structure.climb import GraphClimb
from pgmfast.learning.structure.constraints import Constraints
from pgmfast.learning.structure.counter import Counter
from pgmfast.learning.structure.edges import Parents, matrix_of, parents_of
from pgmfast.learning.structure.scores import LocalScore, ScoreName, parameter_cost

Maximise: TypeAlias = Callable[[LocalScore, Constraints, Parents, np.random.Generator], Parents]

_MOST_ROUNDS, _PATIENCE = 30, 3
_WANTED_DRAWS, _MOST_DRAWS_PER_ROW = 40_000, 32  # small tables are completed many times over
_DRAWS_FOR_HEAVY_ROWS = 1_000_000
_LATENT_RESTARTS = 5
_SAMPLED_ROWS = 1000
_NS_PER_CELL, _NS_PER_PASS = 3_000, 2e8  # inference is tractable if it keeps within either


class Model(NamedTuple):
    parents: Parents
    graph: FactorGraph
    values: np.ndarray
    merit: float  # the penalised log-likelihood of the observed cells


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
        copies = np.clip(_WANTED_DRAWS // weight, 1, _MOST_DRAWS_PER_ROW * max(1, table.n_rows / weight))
        # Draws per unit of weight. Below 1, the search weighs the evidence by the draws that it really has.
        self.rate = float(min(copies, max(4 * table.n_rows, _DRAWS_FOR_HEAVY_ROWS) / weight))
        self.repeated, self.n_draws = _repeated(table.blocks, self.rate)
        self.sample = _sample(table)

    def run(self, maximise: Maximise, latent: np.ndarray, few_blanks: bool) -> Model:
        """The best model met. With `few_blanks`, the draws hardly matter and one round is enough."""
        model = self._fit(self._with_latent_parents(latent), None, _LATENT_RESTARTS if latent.any() else 1)
        best, idle = model._replace(merit=-np.inf), 0
        with Progress("Structural EM", unit="round") as progress:
            for number in range(1 if few_blanks else _MOST_ROUNDS):
                # Extra edges would explain away what a latent variable is there to explain.
                if number % 2 == 0 and not latent.any():
                    model = self._enrich(self._enrich(model))
                completed, counter = self._complete(model)
                score = LocalScore(counter, self.score)
                parents = maximise(score, self.constraints, model.parents, self.rng)
                model = self._fit(self._tractable(parents, score), completed)
                idle = 0 if model.merit > best.merit + max(self.cost, 1) else idle + 1
                best = model if model.merit > best.merit else best
                progress.advance(note=f"score {best.merit:.1f}")
                if idle == _PATIENCE:
                    break
        return self._without_idle(best, latent, maximise)

    def _without_idle(self, model: Model, latent: np.ndarray, maximise: Maximise) -> Model:
        """The model, less the edges of each latent variable that the observed cells score better without.

        A variable's draws always bear out the edges that made them, so no round would cut off an idle one.
        Only other latent variables may take over its children: one that new edges among the columns could
        replace is not idle.
        """
        for variable in np.flatnonzero(latent).tolist():
            cut, edges = np.arange(len(latent)) == variable, matrix_of(model.parents)
            allowed = self.constraints.allowed & (edges | latent)
            constraints = replace(self.constraints, allowed=allowed).isolating(cut)
            completed, counter = self._complete(model)
            score = LocalScore(counter, self.score)
            parents = maximise(score, constraints, parents_of(edges & constraints.allowed), self.rng)
            rival = self._fit(self._tractable(parents, score), completed)
            if rival.merit > model.merit:
                model, latent = rival, latent & ~cut
        return model

    def _enrich(self, model: Model) -> Model:
        """A model with edges to spare, found under a light penalty.

        Draws show only the dependences that their model has, and so favour its graph over any rival. Those
        from a richer model let the next search judge fairly.
        """
        completed, counter = self._complete(model)
        score = LocalScore(counter, "aic")
        score.cost = max(1.0, math.log(counter.n_variables) / 2 - 1)  # more pairs, more chance dependences
        climb = GraphClimb(ScoreCache(score, self.constraints), model.parents)
        return self._fit(self._tractable(climb.run()[1], score), completed)

    def _complete(self, model: Model) -> tuple[Blocks[Rows], Counter]:
        engine, potentials = ExactEngine(model.graph), Potentials(model.values)
        completed = self.repeated.map(partial(_draw, engine, potentials, draw_seed(self.rng)))
        n_draws = self.n_draws
        scale = min(self.table.total_weight / n_draws, 1)
        return completed, Counter(completed, self.table.cards, n_draws, n_draws * scale, scale)

    def _fit(self, parents: Parents, completed: Blocks[Rows] | None, n_init: int = 1) -> Model:
        graph = directed_graph(self.table.cards, parents)
        prior = BDeu().counts(graph)  # one imagined row, so that no real one is ever impossible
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
            if ExactEngine(directed_graph(self.table.cards, parents)).row_cost(self.sample) <= budget:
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


def _sample(table: EncodedTable) -> Rows:
    """Evenly spaced rows, by which to judge the cost of inference."""
    step = 1 + table.n_rows // _SAMPLED_ROWS
    blocks = table.blocks.view(partial(_every, step))
    return replace(table, blocks=blocks, n_rows=len(range(0, table.n_rows, step))).rows()


def _every(step: int, rows: Rows) -> Rows:
    return rows.take(np.arange(-rows.first_row % step, rows.n_rows, step))


def _repeated(blocks: Blocks[Rows], rate: float) -> tuple[Blocks[Rows], int]:
    """`rate` copies of each row per unit of its weight, without weights, and how many that makes.

    Copies are numbered through the whole table, so that their draws do not depend on how it is cut up.
    """
    sizes = blocks.results(lambda rows: int(_copies(rows, rate).sum()))
    *firsts, total = accumulate(sizes, initial=0)
    return blocks.pick(partial(_repeat, rate), dict(enumerate(firsts))), total


def _copies(rows: Rows, rate: float) -> np.ndarray:
    """Fractions round up or down by the golden-ratio sequence, which is fair to any run of rows."""
    dither = (rows.first_row + np.arange(rows.n_rows)) * ((math.sqrt(5) - 1) / 2) % 1
    return (rate * (1 if rows.weights is None else rows.weights) + dither).astype(np.int64)


def _repeat(rate: float, rows: Rows, first_row: int) -> Rows:
    if rate != 1 or rows.weights is not None:
        rows = replace(rows, weights=None).take(np.repeat(np.arange(rows.n_rows), _copies(rows, rate)))
    return replace(rows, first_row=first_row)


def _draw(engine: ExactEngine, potentials: Potentials, seed: int, rows: Rows) -> Rows:
    return replace(rows, columns=engine.draw(potentials, rows, seed))
