"""A log-linear family: how parameters give a graph's tables, and the climb to the best of them.

Every objective here is per unit of weight, and is a function of the flat logarithms of the tables.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np
from scipy.optimize import minimize

from pgmfast.core.progress import Progress
from pgmfast.inference.exact import ExactEngine
from pgmfast.inference.factor_graph import FactorGraph, Potentials

if TYPE_CHECKING:
    from scipy.sparse import sparray

Objective: TypeAlias = Callable[[np.ndarray], tuple[float, np.ndarray]]  # its value and gradient

_NEVER_SEEN = -30.0  # the log-potential of a cell that no row shows: negligible, yet no row is impossible
_ROUNDING_FLOOR = 1e-5  # below this slope, a line search may fail only because gains are lost in rounding


class Estimate(NamedTuple):
    parameters: np.ndarray
    n_iter: int
    converged: bool


@dataclass(frozen=True, eq=False)
class Family:
    """Tables whose logarithms are ``design @ parameters``, or with no `design` the parameters themselves.

    A Gaussian prior of mean zero lies on ``readout @ parameters``, or with no `readout` on the parameters.
    Its `precision` is per unit of weight.
    """

    graph: FactorGraph
    design: sparray | None = None
    readout: sparray | None = None
    precision: float = 0.0

    @cached_property
    def engine(self) -> ExactEngine:
        return ExactEngine(self.graph)

    @property
    def n_parameters(self) -> int:
        return self.graph.n_cells if self.design is None else self.design.shape[1]

    def logs(self, parameters: np.ndarray) -> np.ndarray:
        return parameters if self.design is None else self.design @ parameters

    def potentials(self, parameters: np.ndarray) -> Potentials:
        return Potentials.from_logs(self.graph, self.logs(parameters))

    def read(self, parameters: np.ndarray) -> np.ndarray:
        return parameters if self.readout is None else self.readout @ parameters

    def log_prior(self, parameters: np.ndarray) -> float:
        return -self.precision / 2 * float((self.read(parameters) ** 2).sum()) if self.precision else 0.0

    def slope(self, parameters: np.ndarray, by_cell: np.ndarray) -> np.ndarray:
        """The gradient, with the prior's, of an objective that has the gradient `by_cell` for the logs."""
        slope = by_cell if self.design is None else by_cell @ self.design
        if not self.precision:
            return slope
        pull = self.precision * self.read(parameters)
        return slope - (pull if self.readout is None else pull @ self.readout)

    def scales(self, shares: np.ndarray, floor: float = 1e-7) -> np.ndarray:
        """Units in which the likelihood curves about equally along every parameter."""
        curvature = shares if self.design is None else shares @ self.design.power(2)
        return (curvature + floor + self.precision) ** -0.5

    def maximise(
        self,
        objective: Objective,
        shares: np.ndarray,
        start: np.ndarray,
        max_iter: int,
        tol: float,
        progress: Progress | None = None,
    ) -> Estimate:
        """Climb the objective plus the prior by L-BFGS, until no slope exceeds `tol`.

        `shares` is the part of the data's weight in each cell.
        """
        scales = self.scales(shares)
        if self.design is None and not self.precision:  # the optimum of a cell without data is at -inf
            peaks = np.repeat(np.maximum.reduceat(start, self.graph.table_starts[:-1]), self.table_sizes)
            start = np.where(shares > 0, start, np.minimum(start, peaks + _NEVER_SEEN))

        def loss(position: np.ndarray) -> tuple[float, np.ndarray]:
            parameters = start + scales * position
            value, by_cell = objective(self.logs(parameters))
            if progress:
                progress.advance()
            return -value - self.log_prior(parameters), -scales * self.slope(parameters, by_cell)

        options = {"maxiter": max_iter, "maxfun": 5 * max_iter + 20, "gtol": tol, "ftol": 0, "maxcor": 20}
        found = minimize(loss, np.zeros(len(start)), jac=True, method="L-BFGS-B", options=options)
        floor = _ROUNDING_FLOOR * max(abs(found.fun), 1) ** 0.5  # a gain is the square of a slope
        converged = abs(found.jac / np.maximum(scales, 1)).max() <= max(tol, floor)
        return Estimate(start + scales * found.x, found.nit, bool(converged))

    @cached_property
    def table_sizes(self) -> np.ndarray:
        return np.diff(self.graph.table_starts)
