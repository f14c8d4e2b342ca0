"""Maximum likelihood with exact gradients: directly for complete rows, and by EM for rows with blanks.

The gradient for a cell's logarithm is its share of the data less its probability under the model.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from pgmfast.core.rows import Rows
from pgmfast.data.blocks import Blocks
from pgmfast.inference.exact import ExactEngine
from pgmfast.inference.factor_graph import Evidence, Potentials
from pgmfast.learning.em import EMProblem
from pgmfast.learning.fields.family import Family
from pgmfast.learning.network.statistics import total_log_likelihood

_M_STEP_ITERATIONS = 40


def log_likelihood(family: Family, shares: np.ndarray, logs: np.ndarray) -> tuple[float, np.ndarray]:
    """The objective for complete rows that put these `shares` of their weight in each cell."""
    potentials = Potentials.from_logs(family.graph, logs)
    log_z, marginals = family.engine.factor_marginals(potentials, Evidence.empty(family.graph))
    return float((shares * logs).sum()) - log_z, shares - marginals


def observed_log_likelihood(
    engine: ExactEngine, potentials: Potentials, blocks: Blocks[Rows], weight: float
) -> float:
    """The total over rows of this total `weight`, with their blanks summed out."""
    log_z = engine.log_evidence(potentials, Evidence.empty(engine.graph))
    return blocks.sum(partial(total_log_likelihood, engine, potentials)) - weight * log_z


class FieldProblem(EMProblem):
    """EM whose M-step fits the expected counts as if they were complete."""

    def __init__(self, family: Family, blocks: Blocks[Rows], total_weight: float, hidden: bool):
        self.family, self.blocks, self.total_weight, self.hidden = family, blocks, total_weight, hidden
        self._scales = np.ones(family.n_parameters)

    def start(self, rng: np.random.Generator, restart: int) -> np.ndarray:
        """First the uniform distribution, unless hidden variables would stay symmetric there."""
        size = self.family.n_parameters
        return rng.normal(0, 0.5, size) if self.hidden or restart else np.zeros(size)

    def expect(self, parameters: np.ndarray) -> tuple[float, np.ndarray]:
        engine, potentials = self.family.engine, self.family.potentials(parameters)
        total, counts = self.blocks.sum(partial(engine.expected_counts, potentials))
        log_z = engine.log_evidence(potentials, Evidence.empty(self.family.graph))
        return total - self.total_weight * log_z, counts / self.total_weight

    def maximize(self, statistics: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        """Climbs until the slope has fallen a thousandfold: more would be undone by the next E-step."""
        objective = partial(log_likelihood, self.family, statistics)
        self._scales = self.family.scales(statistics)
        slope = self.family.slope(parameters, objective(self.family.logs(parameters))[1])
        tol = max(1e-3 * abs(slope * self._scales).max(), 1e-8)
        return self.family.maximise(objective, statistics, parameters, _M_STEP_ITERATIONS, tol).parameters

    def repair(self, proposal: np.ndarray, anchor: np.ndarray) -> np.ndarray:
        return np.clip(proposal, anchor - 3, anchor + 3)

    def units(self, parameters: np.ndarray) -> np.ndarray:
        return self._scales

    def log_prior(self, parameters: np.ndarray) -> float:
        return self.total_weight * self.family.log_prior(parameters)

    def log_likelihood(self, parameters: np.ndarray) -> float:
        potentials = self.family.potentials(parameters)
        return observed_log_likelihood(self.family.engine, potentials, self.blocks, self.total_weight)
