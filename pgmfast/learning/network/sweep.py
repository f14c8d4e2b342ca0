"""Refitting a network under a range of assumptions about one column's blanks."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from pgmfast.core.errors import DataError
from pgmfast.core.labels import Label
from pgmfast.core.options import as_positive
from pgmfast.data.table import EncodedTable
from pgmfast.learning.network.fitting import Options, fit_tables, network_of
from pgmfast.learning.network.problem import table_rows
from pgmfast.learning.network.skeleton import Skeleton
from pgmfast.learning.network.statistics import NetworkStatistics
from pgmfast.models.bayesian_network import BayesianNetwork


def refits(
    model: BayesianNetwork,
    table: EncodedTable,
    options: Options,
    column: Label,
    state: Label,
    odds_ratios: Iterable[float],
) -> Iterator[tuple[float, BayesianNetwork]]:
    """The model refitted for each ratio of the odds that `column` is blank, in `state` against the rest."""
    variables = model.variables
    position = variables.position(column)
    column = variables[position]
    states, statistics = model.states[column], NetworkStatistics(model.graph, table.blocks)
    tilted = np.arange(len(states)) == states.code(state, column)
    if not 0 < statistics.blanks[position] < statistics.total_weight:
        raise DataError(f"a sweep needs both blanks and values in {column!r}")
    others = {k: rule for k, rule in (options.missingness or {}).items() if variables.position(k) != position}
    # Starting from the model keeps the meaning of hidden states; its zeros must not stay zero, though.
    skeleton = Skeleton(table, model.graph, table_rows(model.graph).mean(model.potentials.values + 1e-6))
    for ratio in odds_ratios:
        as_positive("an odds ratio", ratio)
        odds = np.where(tilted, ratio, 1.0)
        # Each seen cell stands for `odds` blank ones, and together these must explain the blanks.
        odds *= statistics.blanks[position] / (statistics.seen[position] @ odds)
        missingness = others | {column: dict(zip(states, odds / (1 + odds)))}
        fit = fit_tables(skeleton, options._replace(missingness=missingness, callback=None))
        yield ratio, network_of(fit.mechanism, fit.run.parameters)
