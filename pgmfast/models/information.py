"""The value of information: mutual information between a target and each candidate observation."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from pgmfast.core.display import joined
from pgmfast.core.errors import DataError
from pgmfast.core.progress import Progress
from pgmfast.inference.factor_graph import Evidence
from pgmfast.models.base import LabelledModel
from pgmfast.models.results import Information, Ranking


def rank_observations(
    model: LabelledModel,
    evidence: Evidence,
    targets: list[int],
    candidates: list[int],
    costs: Mapping[Any, float],
) -> Ranking[Information]:
    if not targets:
        raise DataError("the value of information needs at least one target variable")
    if not hasattr(costs, "items"):
        raise DataError(f"costs must be a mapping from variables to numbers, not {costs!r}")
    cost_of: dict[int, float] = {}
    for name, cost in costs.items():
        if not isinstance(cost, Real) or not float(cost) >= 0:
            raise DataError(f"the cost of {name!r} must be a number of at least 0, not {cost!r}")
        cost_of[model.variables.position(name)] = float(cost)
    information = _mutual_information(model, evidence, targets)[candidates]
    price = np.array([cost_of.get(candidate, 1.0) for candidate in candidates])
    with np.errstate(divide="ignore", invalid="ignore"):
        value = np.where(information > 0, information / price, 0.0)
    names = [model.variables[candidate] for candidate in candidates]
    entries = list(map(Information, names, information.tolist(), price.tolist(), value.tolist()))
    title = f"Value of information about {joined(model.variables[target] for target in targets)}"
    order = np.lexsort((-information, -value))
    return Ranking(title, Information._fields, order, entries.__getitem__)


def _mutual_information(model: LabelledModel, evidence: Evidence, targets: list[int]) -> np.ndarray:
    """I(T; X) = sum_t P(t) KL(P(X | t) || P(X)) for every X at once, from one pass for each state t."""
    engine, potentials = model.engine, model.potentials
    posterior = engine.joint(potentials, evidence, targets)
    mixture, negentropy = np.zeros((2, model.graph.n_states))
    possible = np.argwhere(posterior > 0)
    with Progress("Value of information", len(possible)) as progress:
        for state in possible:
            codes = evidence.codes.copy()
            codes[targets] = state
            conditional = engine.marginals(potentials, evidence._replace(codes=codes))[1]
            mixture += posterior[tuple(state)] * conditional
            negentropy += posterior[tuple(state)] * _p_log_p(conditional)
            progress.advance()
    information = np.add.reduceat(negentropy - _p_log_p(mixture), model.graph.state_starts[:-1])
    return np.where(information > 1e-15, information, 0.0)  # less is rounding


def _p_log_p(p: np.ndarray) -> np.ndarray:
    return p * np.log(p, out=np.zeros_like(p), where=p > 0)
