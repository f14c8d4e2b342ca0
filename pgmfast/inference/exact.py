"""The exact engine: every exact question is a pass over an elimination plan.

Single queries are sliced by their evidence and solved piece by piece. `Batches` does the same for many
rows, or runs one plan on all of them at once when that is cheaper.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from pgmfast._kernels.columns import Columns
from pgmfast._kernels.passes import PlanTooLarge
from pgmfast._kernels.sliced import RowSolver
from pgmfast._kernels.topology import Topology
from pgmfast._kernels.unrolled import Program
from pgmfast.core.config import check_memory, get_config
from pgmfast.core.errors import ImpossibleEvidenceError
from pgmfast.core.parallel import parallel_map, split
from pgmfast.core.rows import BLANK, Rows, code_dtype
from pgmfast.inference.batches import Batches
from pgmfast.inference.factor_graph import Evidence, FactorGraph, Potentials
from pgmfast.inference.repeats import solve_once
from pgmfast.inference.workers import Task, Workers, refuse

_NS_PER_DRAWN_VARIABLE = 25
_MODEST_BYTES = 2e8  # a plan for all marginals that is smaller than this is run without a second thought


class ExactEngine:
    """Exact answers for one graph, under any potentials. Safe to use from several threads.

    Log-weights are unnormalised: they are log-probabilities only if the graph is directed. A call that
    conditions on impossible evidence raises `ImpossibleEvidenceError`.
    """

    def __init__(self, graph: FactorGraph):
        self.graph = graph

    def __reduce__(self) -> tuple[Any, ...]:
        return ExactEngine, (self.graph,)

    def log_evidence(self, potentials: Potentials, evidence: Evidence) -> float:
        """The log of the total weight of the states that agree with the evidence; -inf if there is none."""
        return self._solve(potentials, evidence, Task.EVIDENCE)

    def marginals(self, potentials: Potentials, evidence: Evidence) -> tuple[float, np.ndarray]:
        """The log-evidence, and every variable's distribution, end to end."""
        out = np.zeros(self.graph.n_states)
        if self.graph.directed:
            try:
                return self._solve(potentials, evidence, Task.MARGINALS, None, out, _MODEST_BYTES), out
            except PlanTooLarge as error:
                if self._cheaper_apart(potentials, evidence, error.args[0]):
                    return self._marginals_apart(potentials, evidence)
        return self._solve(potentials, evidence, Task.MARGINALS, None, out), out

    def factor_marginals(self, potentials: Potentials, evidence: Evidence) -> tuple[float, np.ndarray]:
        """The log-evidence, and the distribution of every factor's scope, laid out like the tables."""
        out = np.zeros(self.graph.n_cells)
        return self._solve(potentials, evidence, Task.COUNTS, None, out), out

    def gradient(self, potentials: Potentials, evidence: Evidence) -> tuple[float, np.ndarray]:
        """The log-evidence, and its derivative for every entry of `potentials.values`, zeros included."""
        out = np.zeros(self.graph.n_cells)
        log_evidence = self._solve(potentials, evidence, Task.GRADIENT, None, out)
        with np.errstate(over="ignore"):
            return log_evidence, np.divide(out, potentials.values, out=out, where=potentials.values > 0)

    def joint(self, potentials: Potentials, evidence: Evidence, variables: Sequence[int]) -> np.ndarray:
        """The distribution of distinct `variables`, with their axes in the order given."""
        shape = [self._cards[variable] for variable in variables]
        size = math.prod(shape)
        if size > 1000:
            check_memory(8 * size, f"A joint table of {len(shape)} variables", "ask for fewer at once")
        out = np.zeros(size)
        self._solve(potentials, evidence, Task.JOINT, variables, out)
        return out if len(shape) == 1 else out.reshape(shape)

    def best(
        self, potentials: Potentials, evidence: Evidence, variables: Sequence[int] | None = None, k: int = 1
    ) -> list[tuple[float, np.ndarray]]:
        """The k heaviest joint states of `variables` (None: all), as (log-weight, codes), best first.

        The other variables are summed out, and keep the evidence's codes.
        """
        states = np.maximum(evidence.codes, 0)
        outputs = None, Columns.of_row(states), k > 1
        solver = self._solvers.take()
        log_weight = self._run(solver, potentials, evidence, Task.BEST, variables, outputs)
        found = [(log_weight, states)] if k == 1 else _best_first(solver, log_weight, states, k)
        self._give_back(solver)
        if variables is not None:
            summed = np.ones(self.graph.n_variables, dtype=bool)
            summed[list(variables)] = False
            found = [(score, np.where(summed, evidence.codes, codes)) for score, codes in found]
        return found

    def sample(self, potentials: Potentials, evidence: Evidence, n: int, seed: int) -> list[np.ndarray]:
        """Columns of n independent draws from the posterior."""
        check_memory(n * self.graph.n_variables, f"A sample of {n} rows")
        codes, cards = evidence.codes.tolist(), self._cards
        columns = [np.full(n, max(code, 0), code_dtype(card)) for code, card in zip(codes, cards)]
        filled = Columns(columns, n)

        def draw(span: tuple[int, int]) -> None:
            solver = self._solvers.take()
            self._run(solver, potentials, evidence, Task.DRAW, None, (None, filled, False, *span, seed))
            self._give_back(solver)

        # Each chunk repeats the forward pass, so a large tree's threads are spent on that instead.
        forward_ns = self._batches.sliced_cost(potentials, self._as_row(evidence), Task.DRAW, None)
        chunks = split(n, _NS_PER_DRAWN_VARIABLE * len(cards), ns_per_chunk=forward_ns)
        parallel_map(draw, chunks, max_threads=1 if forward_ns > 1e6 or evidence.likelihoods else None)
        return columns

    def log_likelihoods(self, potentials: Potentials, rows: Rows) -> np.ndarray:
        """Each row's log-weight, with its blanks summed out."""
        return solve_once(self.graph, rows, partial(self._batches.log_likelihoods, potentials))

    def expected_counts(self, potentials: Potentials, rows: Rows) -> tuple[float, np.ndarray]:
        """The rows' weighted total log-weight, and the weighted sum of their factor marginals."""
        return self._batches.expected_counts(potentials, rows)

    def posteriors(self, potentials: Potentials, rows: Rows, variable: int) -> np.ndarray:
        """One variable's distribution in each row, given the row's other cells."""
        return solve_once(self.graph, rows, partial(self._batches.posteriors, potentials, variable=variable))

    def complete(
        self, potentials: Potentials, rows: Rows, variables: Sequence[int] | None = None
    ) -> list[np.ndarray | None]:
        """Columns with each row's blanks at their best joint state; None for a summed-out variable."""
        fill = partial(self._batches.fill, potentials, task=Task.BEST, variables=variables)
        return solve_once(self.graph, rows, fill)

    def draw(self, potentials: Potentials, rows: Rows, seed: int) -> list[np.ndarray | None]:
        """Columns with each row's blanks drawn from their posterior."""
        return self._batches.fill(potentials, rows, Task.DRAW, None, seed)

    def tree_cost(self) -> float:
        """The products in one forward pass with nothing observed; inf if they are past counting."""
        variables, factors = range(self.graph.n_variables), range(self.graph.n_factors)
        return Program(self._topology, variables, factors, Task.EVIDENCE, None, 0, 1e17).n_products

    def row_cost(self, rows: Rows) -> float:
        """The nanoseconds that `expected_counts` would take for each of such rows; inf if it cannot run."""
        potentials = Potentials(np.ones(self.graph.n_cells))
        return self._batches.choose(potentials, rows, Task.COUNTS, None, effort=0)[0]

    @cached_property
    def _topology(self) -> Topology:
        return Topology(self.graph)

    @cached_property
    def _solvers(self) -> Workers[RowSolver]:
        topology = self._topology
        return Workers(lambda: RowSolver(topology, parallel_map))

    @cached_property
    def _batches(self) -> Batches:
        return Batches(self.graph, self._topology, self._solvers)

    @cached_property
    def _cards(self) -> list[int]:
        return self.graph.cards.tolist()

    def _give_back(self, solver: RowSolver) -> None:
        solver.finish()
        self._solvers.give_back(solver)

    def _solve(
        self,
        potentials: Potentials,
        evidence: Evidence,
        task: Task,
        targets: Sequence[int] | None = None,
        out: np.ndarray | None = None,
        most_bytes: float | None = None,
    ) -> float:
        solver = self._solvers.take()
        try:
            return self._run(solver, potentials, evidence, task, targets, (out,), most_bytes)
        finally:
            self._give_back(solver)

    def _run(
        self,
        solver: RowSolver,
        potentials: Potentials,
        evidence: Evidence,
        task: Task,
        targets: Sequence[int] | None,
        outputs: tuple[Any, ...],
        most_bytes: float | None = None,
    ) -> float:
        """Solve one row; `outputs` are those of `RowSolver.solve_one`. Past `most_bytes`: `PlanTooLarge`."""
        soft, log_scale = self._scaled(evidence) if evidence.likelihoods else ({}, 0.0)
        limit = get_config().memory_limit
        solver.pose(potentials, task, targets, limit if most_bytes is None else min(limit, most_bytes))
        try:
            log_weight = solver.solve_one(evidence.codes, soft, *outputs) + log_scale + potentials.log_scale
        except PlanTooLarge as error:
            if most_bytes is not None:
                raise
            refuse(error, task)
        if log_weight == -math.inf and task is not Task.EVIDENCE:
            raise ImpossibleEvidenceError("the evidence has probability zero under this model")
        return log_weight

    def _cheaper_apart(self, potentials: Potentials, evidence: Evidence, n_bytes: float) -> bool:
        """Whether barren variables are better asked for one by one than in a plan of `n_bytes`.

        One at a time, each brings in only its own ancestors. That is how a diagnostic network with
        thousands of unobserved findings stays cheap.
        """
        row, budget_ns = self._as_row(evidence), n_bytes if n_bytes < get_config().memory_limit else 6e10
        for variable in reversed(self._barren(evidence)):
            budget_ns -= self._batches.sliced_cost(potentials, row, Task.JOINT, [variable])
            if budget_ns < 0:
                return False
        return True

    def _marginals_apart(self, potentials: Potentials, evidence: Evidence) -> tuple[float, np.ndarray]:
        out = np.zeros(self.graph.n_states)
        log_evidence, views = (
            self._solve(potentials, evidence, Task.MARGINALS, (), out),
            self.graph.by_variable(out),
        )
        for variable in self._barren(evidence):
            views[variable][:] = self.joint(potentials, evidence, [variable])
        return log_evidence, out

    def _barren(self, evidence: Evidence) -> list[int]:
        """The variables with no evidence at or below them."""
        observed = [*np.flatnonzero(evidence.codes != BLANK).tolist(), *evidence.likelihoods]
        return sorted(set(range(self.graph.n_variables)) - self.graph.ancestors(observed))

    def _as_row(self, evidence: Evidence) -> Rows:
        return Rows([None if code == BLANK else np.array([code]) for code in evidence.codes], self._cards, 1)

    def _scaled(self, evidence: Evidence) -> tuple[dict[int, np.ndarray], float]:
        """Soft evidence as logarithms of at most 0, and what was taken out of them."""
        soft, log_scale = {}, 0.0
        for variable, weights in evidence.likelihoods.items():
            code = evidence.codes[variable]
            peak = weights.max() if code == BLANK else weights[code]
            log_scale += math.log(peak) if peak > 0 else -math.inf
            if peak > 0 and code == BLANK:
                with np.errstate(divide="ignore"):
                    soft[variable] = np.log(weights, dtype=np.float64) - math.log(peak)
        return soft, log_scale


def _best_first(
    solver: RowSolver, log_weight: float, states: np.ndarray, k: int
) -> list[tuple[float, np.ndarray]]:
    """Lawler's partition: the next best state is an earlier one with one more choice forced, lower down."""
    found: list[tuple[float, np.ndarray]] = []
    candidates: list[tuple[float, list[tuple[int, int]]]] = [(0.0, [])]
    while candidates and len(found) < k:
        loss, forced = heapq.heappop(candidates)
        others = solver.retrace(dict(forced), Columns.of_row(states))
        found.append((log_weight - loss, states.copy()))
        for more_loss, step, term in heapq.nsmallest(k - len(found), others):
            heapq.heappush(candidates, (loss + more_loss, [*forced, (step, term)]))
    return found
