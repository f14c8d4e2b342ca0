"""The one EM driver: restarts, acceleration, convergence, history, progress and callbacks.

A model subclasses `EMProblem`, with its parameters as one flat vector, and calls `run_em`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np

from pgmfast.core.errors import ConvergenceWarning, ModelError, warn
from pgmfast.core.options import as_count
from pgmfast.core.progress import Progress
from pgmfast.core.random import RandomLike, as_generator
from pgmfast.learning.acceleration import Accelerator

CYCLE = 3  # accepted steps over which the gain is compared with `tol`
_ROUNDING = 1e-12  # the relative error allowed in an objective


class EMProblem(ABC):
    """A model and its data. The objective is the log-likelihood (or a bound on it) plus `log_prior`."""

    total_weight: float

    @abstractmethod
    def start(self, rng: np.random.Generator, restart: int) -> np.ndarray:
        """Parameters from which restart 0, 1, ... climbs. They must differ between hidden states."""

    @abstractmethod
    def expect(self, parameters: np.ndarray) -> tuple[float, Any]:
        """One pass over the data: the log-likelihood, and the statistics that `maximize` needs."""

    @abstractmethod
    def maximize(self, statistics: Any, parameters: np.ndarray) -> np.ndarray:
        """New parameters, from the statistics that were gathered under `parameters`."""

    def repair(self, proposal: np.ndarray, anchor: np.ndarray) -> np.ndarray | None:
        """Valid parameters near an extrapolated `proposal`, or None to take the plain step, `anchor`.

        A proposal is a combination of `maximize`'s results whose weights add up to 1 but may be negative.
        See `keep_positive`. A model that does not override this runs plain EM.
        """
        return None

    def units(self, parameters: np.ndarray) -> np.ndarray | float:
        """Each parameter's natural scale, for acceleration: `probability_units`, or a mean's spread."""
        return 1.0

    def log_prior(self, parameters: np.ndarray) -> float:
        return 0.0

    def log_likelihood(self, parameters: np.ndarray) -> float:
        """Scores the last M-step. Override it where leaving out the statistics is quicker."""
        return self.expect(parameters)[0]

    def is_degenerate(self, parameters: np.ndarray) -> bool:
        """A run that ends at such a point loses to any that does not, whatever its objective."""
        return False


@dataclass
class EMRun:
    """The best point of one climb so far."""

    parameters: np.ndarray
    log_likelihood: float = -np.inf  # at `parameters`, without the prior
    n_iter: int = 0  # passes over the data, those at rejected points included
    converged: bool = False
    history: list[float] = field(default_factory=list)  # the objective at each accepted step
    statistics: Any = None  # of the latest accepted pass

    def offer(self, parameters: np.ndarray, log_likelihood: float, objective: float) -> bool:
        """Move to a point unless it is worse.

        Within rounding counts as equal, or the order in which rows are added would decide the last steps.
        """
        if self.history and not objective >= self.history[-1] - _ROUNDING * abs(self.history[-1]):
            return False
        ties = bisect_right(self.history, objective)
        self.history[ties:] = [float(objective)] * (len(self.history) - ties)
        self.parameters, self.log_likelihood = parameters, float(log_likelihood)
        self.history.append(float(objective))
        return True


class Climb:
    """The bookkeeping of one run, whatever method chooses its points."""

    def __init__(
        self,
        problem: EMProblem,
        start: np.ndarray,
        max_iter: int,
        tol: float,
        report: Callable[[Climb], None],
    ):
        self.problem, self.max_iter, self.least_gain = problem, max_iter, tol * problem.total_weight
        self.run, self.report = EMRun(start), report
        self.moved = self.stopped = False

    @property
    def active(self) -> bool:
        return self.run.n_iter < self.max_iter and not (self.run.converged or self.stopped)

    def visit(self, point: np.ndarray) -> tuple[float, Any]:
        """Make one pass, and move to `point` unless it is worse. Returns its objective and statistics."""
        log_likelihood, statistics = self.problem.expect(point)
        objective = log_likelihood + self.problem.log_prior(point)
        self.run.n_iter += 1
        self.moved = self.run.offer(point, log_likelihood, objective)
        if self.moved:
            self.run.statistics = statistics
        self.report(self)
        return objective, statistics

    def check_gain(self, gain: float) -> None:
        """Converge if a whole cycle gained too little."""
        self.run.converged = self.least_gain > 0 and not gain >= self.least_gain

    def finish(self, point: np.ndarray) -> None:
        """Score the last M-step, whose statistics are already paid for."""
        log_likelihood = self.problem.log_likelihood(point)
        self.run.offer(point, log_likelihood, log_likelihood + self.problem.log_prior(point))


def accelerated_em(climb: Climb) -> None:
    """EM that visits an extrapolated point where it can, and takes the plain step if that is worse."""
    problem, history = climb.problem, climb.run.history
    accelerator, extrapolates = Accelerator(), type(problem).repair is not EMProblem.repair
    anchor = climb.run.parameters  # where plain EM would go next
    while climb.active:
        proposal = accelerator.propose(problem.units(anchor))
        leap = None if proposal is None else problem.repair(proposal, anchor)
        if proposal is not None and leap is None:
            accelerator.reject(None)
        point = anchor if leap is None else leap
        objective, statistics = climb.visit(point)
        if leap is not None and not climb.moved:
            accelerator.reject(
                (point, problem.maximize(statistics, point)) if np.isfinite(objective) else None
            )
            continue
        anchor = problem.maximize(statistics, point)
        if extrapolates:
            accelerator.accept(point, anchor, extrapolated=leap is not None)
        if not climb.moved:  # a plain step falls only by the noise of an approximate E-step
            climb.check_gain(0)
        elif len(history) > CYCLE:
            climb.check_gain(history[-1] - history[-1 - CYCLE])
    climb.finish(anchor)


def run_em(
    problem: EMProblem,
    *,
    n_init: int = 1,
    max_iter: int = 1000,
    tol: float = 1e-8,
    rng: RandomLike = None,
    callback: Callable[[EMRun], object] | None = None,
    quiet: bool = False,
    method: Callable[[Climb], None] = accelerated_em,
) -> EMRun:
    """Climb from `n_init` starts, and return the run with the highest objective.

    A run makes at most `max_iter` passes, and has converged when a cycle of accelerated steps gains less than
    `tol` per unit of weight; ``tol=0`` runs every pass. Its last M-step is kept and scored, so ``max_iter=1``
    is one textbook EM step. `callback` sees the run after each accepted step, and stops the fit by returning
    True. A best run that did not converge warns, unless `quiet` or ``tol=0``.
    """
    check_iteration_options(n_init, max_iter, tol)
    generator = as_generator(rng)
    best: EMRun | None = None

    def report(climb: Climb) -> None:
        progress.advance(note=f"start {restart + 1}/{n_init}, objective {climb.run.history[-1]:.10g}")
        if climb.moved and callback is not None:
            answer = callback(climb.run)
            climb.stopped = isinstance(answer, bool | np.bool_) and bool(answer)

    with Progress("EM", unit="pass") as progress:
        for restart in range(n_init):
            climb = Climb(problem, problem.start(generator, restart), max_iter, tol, report)
            method(climb)
            if best is None or _is_better(problem, climb.run, best):
                best = climb.run
            if climb.stopped:
                return best
    assert best is not None
    if tol > 0 and not quiet and not best.converged:
        warn(f"the fit did not converge in {max_iter} passes; raise max_iter or tol", ConvergenceWarning)
    return best


def check_iteration_options(n_init: object, max_iter: object, tol: object) -> None:
    as_count("n_init", n_init)
    as_count("max_iter", max_iter)
    if not isinstance(tol, Real) or not float(tol) >= 0:
        raise ModelError(f"tol must be a number of at least 0, not {tol!r}")


def keep_positive(proposal: np.ndarray, anchor: np.ndarray) -> np.ndarray:
    """Probabilities or variances for `EMProblem.repair`: EM could never revive one that reached zero."""
    return np.where(anchor > 0, np.maximum(proposal, anchor / 10), 0.0)


def probability_units(probabilities: np.ndarray) -> np.ndarray:
    """For `EMProblem.units`: the chi-squared metric, in which a change of a small probability counts more."""
    return np.sqrt(probabilities + 1e-6)


def _is_better(problem: EMProblem, run: EMRun, best: EMRun) -> bool:
    degenerate = problem.is_degenerate(best.parameters)
    if degenerate != problem.is_degenerate(run.parameters):
        return degenerate
    new, old = run.history[-1], best.history[-1]
    # Runs that reach one optimum with its hidden states renamed tie, and rounding must not choose.
    return new > old + _ROUNDING * abs(old) if np.isfinite(old) else not np.isnan(new)
