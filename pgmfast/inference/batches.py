"""Exact inference for many rows, each with its own blanks, in whichever regime is cheaper.

The lanes regime runs one plan for the whole model on several rows at once; the sliced regime plans each
row's own pieces. The sliced regime also takes over the rows whose range gives out in the lanes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import TypeVar

import numpy as np

from pgmfast._kernels import INSTRUCTION_SET
from pgmfast._kernels.columns import Columns
from pgmfast._kernels.lanes import BYTES_PER_PARAMETER, N_LANES, LaneRunner
from pgmfast._kernels.passes import PlanTooLarge
from pgmfast._kernels.sliced import RowSolver
from pgmfast._kernels.topology import Topology
from pgmfast._kernels.unrolled import Program
from pgmfast.core.config import check_memory, get_config
from pgmfast.core.parallel import available_threads, parallel_sum, split
from pgmfast.core.progress import Progress
from pgmfast.core.rows import Rows, code_dtype
from pgmfast.inference.factor_graph import FactorGraph, Potentials
from pgmfast.inference.workers import Task, Workers, impossible_row, refuse

R = TypeVar("R")

_PROBED_ROWS = 12
_MOST_PRODUCTS = 2e6  # a longer program would not stay in cache, and slicing wins
_PLANNING_NS_PER_FACTOR = 2000
_UNROLLING_NS_PER_PRODUCT = 5
_SEARCH_EFFORT = 200
_NS_PER_PRODUCT = {"avx512": 0.09, "avx2": 0.13, "baseline": 0.25}[INSTRUCTION_SET]


class Lanes:
    """A program, what it costs, and its runners."""

    def __init__(self, program: Program):
        self.program = program
        self.n_bytes = (
            8 * (N_LANES * program.n_cells + program.n_products) + BYTES_PER_PARAMETER * program.n_parameters
        )
        beyond_cache = min(max(8 * N_LANES * program.n_cells / 3e6, 1), 3)
        self.ns_per_row = _NS_PER_PRODUCT * program.n_products * beyond_cache
        self.ns_per_row *= 3 if program.task in (Task.BEST, Task.DRAW) else 1  # tracing goes lane by lane
        self.runners = Workers(partial(LaneRunner, program))


@dataclass(frozen=True)
class Job:
    """One call's inputs, and the outputs that its chunks share."""

    potentials: Potentials
    rows: Rows
    task: Task
    targets: tuple[int, ...] | None = None
    filled: Columns | None = None
    seed: int = 0
    lanes: Lanes | None = None
    memory_limit: float = 0


class Batches:
    def __init__(self, graph: FactorGraph, topology: Topology, solvers: Workers[RowSolver]):
        self._graph, self._solvers = graph, solvers
        self._lanes = lru_cache(maxsize=16)(partial(_plan_lanes, graph, topology))

    def log_likelihoods(self, potentials: Potentials, rows: Rows) -> np.ndarray:
        log_weights = np.empty(rows.n_rows)

        def chunk(job: Job, start: int, stop: int) -> int:
            log_weights[start:stop] = self._solve(job, start, stop)
            return 0

        self._spread(Job(potentials, rows, Task.EVIDENCE), chunk)
        return log_weights

    def expected_counts(self, potentials: Potentials, rows: Rows) -> tuple[float, np.ndarray]:
        def chunk(job: Job, start: int, stop: int) -> tuple[float, np.ndarray]:
            counts = np.zeros(self._graph.n_cells)
            log_weights = self._solve(job, start, stop, counts)
            if rows.weights is not None:
                weights = rows.weights[start:stop]
                log_weights = np.where(weights > 0, log_weights, 0) * weights
            return _total(log_weights, rows.first_row + start), counts

        return self._spread(Job(potentials, rows, Task.COUNTS), chunk)

    def posteriors(self, potentials: Potentials, rows: Rows, variable: int) -> np.ndarray:
        card = int(self._graph.cards[variable])
        check_memory(8 * rows.n_rows * card, f"A table of {rows.n_rows} by {card} probabilities")
        out = np.zeros((rows.n_rows, card))
        hidden = replace(rows, columns=[None if v == variable else c for v, c in enumerate(rows.columns)])

        def chunk(job: Job, start: int, stop: int) -> float:
            return _total(self._solve(job, start, stop, out[start:stop].ravel()), rows.first_row + start)

        self._spread(Job(potentials, hidden, Task.JOINT, (variable,)), chunk)
        return out

    def fill(
        self, potentials: Potentials, rows: Rows, task: Task, variables: Sequence[int] | None, seed: int = 0
    ) -> list[np.ndarray | None]:
        """Columns with the blanks of `variables` (None: all) at their best or at drawn states."""
        columns: list[np.ndarray | None] = [None] * self._graph.n_variables
        for v in range(self._graph.n_variables) if variables is None else variables:
            dtype, column = code_dtype(self._graph.cards[v]), rows.columns[v]
            columns[v] = (
                np.zeros(rows.n_rows, dtype) if column is None else np.maximum(column, 0, dtype=dtype)
            )

        def chunk(job: Job, start: int, stop: int) -> float:
            return _total(self._solve(job, start, stop), rows.first_row + start)

        targets = None if variables is None or len(variables) == len(columns) else tuple(variables)
        self._spread(Job(potentials, rows, task, targets, Columns(columns, rows.n_rows), seed), chunk)
        return columns

    def sliced_cost(
        self, potentials: Potentials, rows: Rows, task: Task, targets: Sequence[int] | None
    ) -> float:
        """Nanoseconds a row, from planning a few rows spread over the block; inf if one cannot fit."""
        n_probed = min(rows.n_rows, _PROBED_ROWS)
        probed = [rows.n_rows * (2 * i + 1) // (2 * n_probed) for i in range(n_probed)]
        solver = self._solvers.take()
        solver.pose(potentials, task, targets, get_config().memory_limit)
        try:
            return solver.estimate_rows(rows.view, probed) if probed else 0.0
        except PlanTooLarge:
            return math.inf
        finally:
            self._solvers.give_back(solver)

    def choose(
        self, potentials: Potentials, rows: Rows, task: Task, targets: tuple[int, ...] | None, effort: float
    ) -> tuple[float, Lanes | None]:
        """The nanoseconds a row in the cheaper regime, and its program if that is the lanes."""
        sliced = self.sliced_cost(potentials, rows, task, targets)
        if potentials.wide or sliced * rows.n_rows < _PLANNING_NS_PER_FACTOR * self._graph.n_factors:
            return sliced, None
        prunable = self._graph.directed and (task in (Task.EVIDENCE, Task.JOINT) or targets is not None)
        observed = (
            tuple(v for v, column in enumerate(rows.columns) if column is not None) if prunable else None
        )
        lanes = self._lanes(task, targets, observed, effort if sliced * rows.n_rows > 2e7 else 0)
        if lanes is None or lanes.n_bytes > get_config().memory_limit:
            return sliced, None
        n_padded = rows.n_rows + -rows.n_rows % N_LANES
        cost = lanes.ns_per_row * n_padded + _UNROLLING_NS_PER_PRODUCT * lanes.program.n_products
        return (lanes.ns_per_row, lanes) if cost < sliced * rows.n_rows else (sliced, None)

    def _spread(self, job: Job, chunk: Callable[[Job, int, int], R]) -> R:
        """Add up the chunks' results. Threads share the memory limit; one has it all if a row needs that."""
        ns_per_row, lanes = self.choose(job.potentials, job.rows, job.task, job.targets, _SEARCH_EFFORT)
        ns_per_chunk = self._graph.n_cells * (3 if job.task is Task.COUNTS else 0) + 3e4
        if lanes is not None:
            lanes.program.unroll()
            ns_per_chunk += 2 * self._graph.n_cells
        n_rows, limit = job.rows.n_rows, get_config().memory_limit
        chunks = split(
            n_rows, min(ns_per_row, 1e9), multiple=N_LANES if lanes else 1, ns_per_chunk=ns_per_chunk
        )

        def run(n_threads: int) -> R:
            shared = replace(job, lanes=lanes, memory_limit=limit / n_threads)
            with Progress("inference", n_rows, "row") as progress:

                def step(span: tuple[int, int]) -> R:
                    result = chunk(shared, *span)
                    progress.advance(span[1] - span[0])
                    return result

                return parallel_sum(step, chunks, max_threads=n_threads)

        most_threads = min(available_threads(), len(chunks), int(limit // lanes.n_bytes) if lanes else limit)
        if most_threads > 1:
            with suppress(PlanTooLarge):
                return run(most_threads)
        try:
            return run(1)
        except PlanTooLarge as error:
            refuse(error, job.task)

    def _solve(self, job: Job, start: int, stop: int, out: np.ndarray | None = None) -> np.ndarray:
        """The log-weights of a chunk's rows, with the task's results written."""
        log_weights = np.empty(stop - start)
        rows, weights = job.rows, job.rows.weights if job.task is Task.COUNTS else None
        runs = [(0, stop - start)]
        if job.lanes is not None:
            runner = job.lanes.runners.take()
            runner.solve_rows(
                job.potentials.values,
                rows.view,
                weights,
                start,
                log_weights,
                out,
                job.filled,
                job.seed,
                rows.first_row,
            )
            job.lanes.runners.give_back(runner)
            runs = _runs(np.isnan(log_weights))
        if runs:
            solver = self._solvers.take()
            solver.pose(job.potentials, job.task, job.targets, job.memory_limit)
            for first, last in runs:
                part = out
                if out is not None and job.task is Task.JOINT and last > first:
                    part = out.reshape(stop - start, -1)[first:last].ravel()
                solver.solve_rows(
                    rows.view,
                    weights,
                    start + first,
                    log_weights[first:last],
                    part,
                    job.filled,
                    job.seed,
                    rows.first_row,
                )
            solver.finish()
            self._solvers.give_back(solver)
        if job.potentials.log_scale:
            log_weights += job.potentials.log_scale
        return log_weights


def _plan_lanes(
    graph: FactorGraph,
    topology: Topology,
    task: Task,
    targets: tuple[int, ...] | None,
    observed: tuple[int, ...] | None,
    effort: float,
) -> Lanes | None:
    """The program for a task. Given the `observed` variables, it leaves out those barren in every row."""
    variables: Sequence[int] = range(graph.n_variables)
    if observed is not None and len(observed) + len(targets or ()) < graph.n_variables:
        variables = sorted(graph.ancestors(observed + (targets or ())))
    factors = variables if graph.directed else range(graph.n_factors)
    program = Program(topology, variables, factors, task, targets, effort, _MOST_PRODUCTS)
    return Lanes(program) if variables and program.n_products < math.inf else None


def _runs(mask: np.ndarray) -> list[tuple[int, int]]:
    """The (start, stop) of each run of True."""
    if not mask.any():
        return []
    return [
        (start, stop)
        for start, stop in np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)
    ]


def _total(log_weights: np.ndarray, first_row: int) -> float:
    """The sum of rows' log-weights; an impossible row raises."""
    total = float(log_weights.sum())
    if total == -math.inf:
        raise impossible_row(first_row + int(log_weights.argmin()))
    return total
