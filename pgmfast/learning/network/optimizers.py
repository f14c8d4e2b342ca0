"""Gradient methods from scipy.optimize, in place of EM's steps.

With each row of a table as a softmax of free numbers, the gradient is ``n - theta * sum(n)`` over the row's
expected and prior counts n, so it costs one E-step.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from pgmfast.learning.em import CYCLE, Climb, accelerated_em
from pgmfast.learning.network.problem import NetworkProblem, overlay

_LARGEST_SHIFT = 4.0  # of a log-probability in one round: one thrown far towards zero loses its gradient


class _RoundOver(Exception):
    """Leaves SciPy's loop when the passes are used up or the gains have dwindled."""


class _Chart:
    """Coordinates around the best point so far, scaled so that a unit step downhill is about one EM step."""

    def __init__(self, climb: Climb, problem: NetworkProblem):
        self.climb, self.problem = climb, problem
        self.centre, self.height = climb.run.parameters, climb.run.history[-1]
        counts = np.maximum(climb.run.statistics + problem.pseudo_counts, 0)
        curvature = np.maximum(counts, self.centre * problem.rows.spread(problem.rows.sums(counts)))
        self.scales = np.where(curvature > 1e-100, np.maximum(curvature, 1e-100) ** -0.5, 0)
        if problem.fixed is not None:
            self.scales[~np.isnan(problem.fixed)] = 0
        slope = self._gradient(self.centre, climb.run.statistics) * self.scales
        self.steepness = float(np.sqrt((slope**2).sum())) or 1.0
        self.first_gradient = -slope / self.steepness

    def loss(self, position: np.ndarray) -> tuple[float, np.ndarray]:
        """The value to minimise, and its gradient."""
        if not position.any():
            return 0.0, self.first_gradient
        if not self.climb.active:
            raise _RoundOver
        shifts = np.tanh(self.steepness * self.scales * position / _LARGEST_SHIFT)
        shifted = self.centre * np.exp(_LARGEST_SHIFT * shifts)
        point = overlay(self.problem.rows.mean(shifted), self.problem.fixed)
        objective, counts = self.climb.visit(point)
        gradient = self._gradient(point, counts) * self.scales * (1 - shifts**2)
        return (self.height - objective) / self.steepness**2, -gradient / self.steepness

    def _gradient(self, point: np.ndarray, counts: np.ndarray) -> np.ndarray:
        rows, counts = self.problem.rows, counts + self.problem.pseudo_counts
        return counts - point * rows.spread(rows.sums(counts))


def _gradient_method(method: str, options: dict[str, Any], climb: Climb) -> None:
    """Run SciPy's `method` in rounds, each in fresh coordinates."""
    from scipy.optimize import minimize

    problem, run = climb.problem, climb.run
    assert isinstance(problem, NetworkProblem)
    if climb.visit(run.parameters)[0] == -np.inf and climb.active:  # no softmax leaves a zero, but EM does
        climb.visit(problem.maximize(run.statistics))
    heights = run.history[-1:]

    def after_iteration(_: object = None) -> None:
        heights.append(run.history[-1])
        if len(heights) > CYCLE and heights[-1] - heights[-1 - CYCLE] < climb.least_gain:
            raise _RoundOver

    while climb.active:
        chart = _Chart(climb, problem)
        with suppress(_RoundOver), warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="scipy")  # a failed line search only ends the round
            origin = np.zeros_like(chart.centre)
            minimize(chart.loss, origin, jac=True, method=method, callback=after_iteration, options=options)
        if climb.active and run.history[-1] <= chart.height:  # stuck, so let EM's step decide
            climb.visit(problem.maximize(run.statistics))
            climb.check_gain(run.history[-1] - chart.height)
        elif climb.active and len(heights) > CYCLE:
            climb.check_gain(run.history[-1] - min(chart.height, heights[-1 - CYCLE]))
    climb.finish(problem.maximize(run.statistics))


OPTIMIZERS: dict[str, Callable[[Climb], None]] = {
    "em": accelerated_em,
    "gradient": partial(_gradient_method, "CG", {"maxiter": 1, "gtol": 0}),  # CG's first step is the gradient
    "cg": partial(_gradient_method, "CG", {"maxiter": 15, "gtol": 0}),
    "lbfgs": partial(_gradient_method, "L-BFGS-B", {"maxiter": 30, "gtol": 0, "ftol": 0}),
    "newton": partial(_gradient_method, "Newton-CG", {"maxiter": 1, "xtol": 0, "eps": 1e-5}),
}
