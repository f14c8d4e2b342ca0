"""Loopy belief propagation, and dual decomposition, which passes the same messages by another rule."""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import pairwise

import numpy as np

from pgmfast._kernels import messages, wires
from pgmfast._kernels.messages import Ring, Rule
from pgmfast.core.errors import ImpossibleEvidenceError
from pgmfast.core.parallel import parallel_map, split
from pgmfast.core.progress import Progress
from pgmfast.inference.diagnostics import Diagnostics
from pgmfast.inference.field import IMPOSSIBLE, Field, Wiring, below_peaks

_MOST_BLOCKS = 16  # more would put too many items on their borders


class Sweeper:
    """Updates items in turn, forwards and backwards by turns, with large graphs cut into blocks.

    Item ``items[i]`` touches ``shared[i]``. Items that touch only what their own block touches run in
    parallel, and the rest after them, so the result does not depend on the number of threads.
    """

    def __init__(self, wiring: Wiring, order: np.ndarray, items: np.ndarray, shared: np.ndarray):
        n_blocks = min(len(split(len(order), wiring.message_ns / max(len(order), 1))), _MOST_BLOCKS)
        self.blocks, self.border = [], order
        if n_blocks > 1:
            block_of = np.zeros(order.max() + 1, np.int64)
            block_of[order] = np.arange(len(order)) * n_blocks // len(order)
            some_block = np.zeros(shared.max(initial=0) + 1, np.int64)
            some_block[shared] = block_of[items]
            contested = np.zeros(len(some_block), bool)
            contested[shared[some_block[shared] != block_of[items]]] = True
            block_of[items[contested[shared]]] = n_blocks
            starts, grouped = wires.group_by(block_of[order], n_blocks + 1)
            *self.blocks, self.border = (order[grouped[start:stop]] for start, stop in pairwise(starts))
        self.wiring, self.worker, self.n_sweeps = wiring, messages.Worker(wiring.view), 0

    def sweep(self, update: Callable[[messages.Worker, np.ndarray], float]) -> float:
        """One pass, which returns the largest change."""
        step = 1 if self.n_sweeps % 2 else -1
        self.n_sweeps += 1
        changes = self.blocks and parallel_map(
            lambda block: update(messages.Worker(self.wiring.view), block[::step]), self.blocks
        )
        changes = [*changes, update(self.worker, self.border[::step])]
        if math.isnan(sum(changes)):
            raise ImpossibleEvidenceError(IMPOSSIBLE)
        return max(changes)


class Propagation:
    """The messages of a field's factors, and the beliefs that they give, as logarithms."""

    def __init__(self, field: Field, rule: Rule, damping: float = 0.0):
        self.field, self.rule, self.damping = field, rule, damping
        wiring = field.wiring
        self.messages, self.beliefs = np.zeros(wiring.message_starts[-1]), field.unary.copy()
        self._values = np.exp(field.logs) if rule == Rule.SUM_BELIEFS else field.logs
        self._sweeper = Sweeper(wiring, np.arange(wiring.n_factors), wiring.edge_factor, wiring.edge_variable)

    def sweep(self) -> float:
        return self._sweeper.sweep(self._update)

    def lean_towards(self, codes: np.ndarray) -> None:
        """Start the messages near one joint state, by favouring it for a few sweeps."""
        favoured = self.field.wiring.state_starts[:-1] + codes
        self.beliefs[favoured] += 10
        for _ in range(3):
            self.sweep()
        self.beliefs[favoured] -= 10

    @property
    def cavities(self) -> np.ndarray:
        return self.beliefs[self.field.wiring.message_states] - self.messages

    def bethe(self) -> float:
        """The Bethe estimate of ln Z: the factors' log totals, less the variables' that they repeat."""
        field = self.field
        degrees = np.diff(field.wiring.incident_starts)
        factors = self._sweeper.worker.total(field.logs, self.cavities, Ring.LOG_SUM)
        return field.constant + factors + float(((1 - degrees) * field.probabilities(self.beliefs)[1]).sum())

    def dual_bound(self) -> float:
        """No state scores more: messages only move weight between terms, and this adds their maxima."""
        field = self.field
        moved = np.where(self.cavities > -np.inf, -self.messages, -np.inf)
        factors = self._sweeper.worker.total(field.logs, moved, Ring.MAX_SUM)
        return field.constant + factors + float(below_peaks(self.beliefs, field.wiring.state_starts)[1].sum())

    def _update(self, worker: messages.Worker, factors: np.ndarray) -> float:
        field = self.field
        return worker.propagate(
            factors,
            field.logs,
            self._values,
            self.messages,
            self.beliefs,
            self.rule,
            self.damping,
            field.floor,
        )


def iterate(sweep: Callable[[], float], description: str, max_iter: int, tol: float) -> tuple[int, float]:
    """Sweep until the largest change is within `tol`. Returns the number of sweeps and the last change."""
    n_iter, residual = 0, np.inf
    with Progress(description, max_iter, "sweep") as progress:
        while n_iter < max_iter and residual > tol:
            n_iter, residual = n_iter + 1, sweep()
            progress.advance()
    return n_iter, residual


def loopy(
    field: Field, *, max_iter: int = 1000, tol: float = 1e-8, damping: float = 0.3
) -> tuple[np.ndarray, Diagnostics]:
    """Flat marginals by loopy belief propagation, with the Bethe estimate of ln Z. Exact without loops."""
    has_loop = field.wiring.view.has_loop()  # without one, nothing swings and damping only slows
    state = Propagation(field, Rule.SUM_BELIEFS, damping * has_loop)
    n_iter, residual = iterate(state.sweep, "Belief propagation", max_iter, tol)
    problems = unconverged(n_iter, residual, tol, "raise damping or max_iter")
    if has_loop and field.is_rigid:
        problems += ("the graph has loops and deterministic tables, on which it can be far off",)
    report = Diagnostics(
        "loopy", residual <= tol, n_iter, residual=residual, log_partition=state.bethe(), problems=problems
    )
    return field.probabilities(state.beliefs)[0], report


def unconverged(n_iter: int, residual: float, tol: float, advice: str) -> tuple[str, ...]:
    return (
        () if residual <= tol else (f"it still changed by {residual:.2g} after {n_iter} sweeps ({advice})",)
    )
