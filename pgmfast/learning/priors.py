"""Dirichlet priors on a network's tables, as one count per cell."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from pgmfast.core.errors import ModelError
from pgmfast.core.factor import as_numbers
from pgmfast.core.labels import Label, Labels, States
from pgmfast.core.options import as_positive
from pgmfast.inference.factor_graph import FactorGraph
from pgmfast.models.cpt import distribution


@dataclass(frozen=True)
class BDeu:
    """The prior that spreads `equivalent_sample_size` imagined rows evenly over each table.

    Graphs that state the same independences get the same marginal likelihood under it.
    """

    equivalent_sample_size: float = 1.0

    def __post_init__(self) -> None:
        as_positive("the equivalent sample size", self.equivalent_sample_size)

    def counts(self, graph: FactorGraph) -> np.ndarray:
        """The count of every cell of a graph's flat tables."""
        sizes = np.diff(graph.table_starts)
        return np.repeat(self.equivalent_sample_size / sizes, sizes)


def prior_counts(prior: Any, estimate: str, graph: FactorGraph, states: Mapping[Label, States]) -> np.ndarray:
    """Every cell's Dirichlet parameter. Tables that `prior` does not mention get the default."""
    if isinstance(prior, BDeu):
        return prior.counts(graph)
    if isinstance(prior, Real):
        return np.full(graph.n_cells, _checked(np.array(float(prior)), "the prior"))
    if prior is not None and not isinstance(prior, Mapping):
        raise ModelError(f"prior must be pgmfast.BDeu(...), a number or {{variable: counts}}, not {prior!r}")
    counts = BDeu().counts(graph) + (estimate == "map")
    variables = Labels(states if prior else ())
    for name, given in (prior or {}).items():
        variable = variables.position(name)
        if isinstance(given, Mapping):
            given = distribution(given, states[variables[variable]], name)
        table, numbers = graph.table(counts, variable), as_numbers(given, "the prior of", name)
        if numbers.shape not in ((), table.shape[-1:], table.shape):
            axes = [variables[v] for v in graph.scope(variable)]
            raise ModelError(
                f"the prior of {name!r} has shape {numbers.shape}, but its axes {axes} need {table.shape}"
            )
        table[...] = _checked(numbers, f"the prior of {name!r}")
    return counts


def pseudo_counts(counts: np.ndarray, estimate: str) -> np.ndarray:
    """What an estimate adds to the data's counts before it normalises them."""
    return np.zeros_like(counts) if estimate == "ml" else counts - (estimate == "map")


def _checked(counts: np.ndarray, owner: str) -> np.ndarray:
    if not (np.isfinite(counts) & (counts >= 0)).all():
        raise ModelError(f"{owner} must hold finite counts that are not negative")
    return counts
