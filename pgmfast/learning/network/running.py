"""The counts that a fit leaves behind, so that later batches can add to them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pgmfast.density.dirichlet import DirichletRows
from pgmfast.inference.factor_graph import FactorGraph

_STEP_EXPONENT = 0.7  # in (1/2, 1], as stochastic approximation requires; 1 would never forget


class RunningCounts(NamedTuple):
    """The counts of families that were `observed` whole, and the expected ones `inferred` for the rest."""

    observed: np.ndarray
    inferred: np.ndarray
    total_weight: float
    complete: bool

    @property
    def total(self) -> np.ndarray:
        return self.observed + self.inferred

    def plus(self, batch: RunningCounts, graph: FactorGraph) -> RunningCounts:
        """Stepwise EM. Observed counts add; inferred ones fade, since older ones came from worse tables.

        In each table the batch's inferred counts get the share ``(their weight / all such weight) ** 0.7``,
        which is ``t ** -0.7`` for the t-th of equal batches. The total weight stays that of all rows.
        """
        tables = DirichletRows(np.diff(graph.table_starts))
        new = tables.sums(batch.inferred)
        both = tables.sums(self.inferred) + new
        step = tables.spread((new / np.where(both > 0, both, 1)) ** _STEP_EXPONENT)
        average = (1 - step) * tables.mean(self.inferred) + step * tables.mean(batch.inferred)
        return RunningCounts(
            self.observed + batch.observed,
            average * tables.spread(both),
            self.total_weight + batch.total_weight,
            self.complete and batch.complete,
        )

    def widened(self, old: FactorGraph, new: FactorGraph, codes: Sequence[Sequence[int]]) -> RunningCounts:
        """The same counts in a graph with more states, where variable v's old states have `codes[v]`."""
        observed, inferred = np.zeros((2, new.n_cells))
        for variable in range(old.n_variables):
            cells = np.ix_(*(codes[v] for v in old.scope(variable)))
            new.table(observed, variable)[cells] = old.table(self.observed, variable)
            new.table(inferred, variable)[cells] = old.table(self.inferred, variable)
        return self._replace(observed=observed, inferred=inferred)
