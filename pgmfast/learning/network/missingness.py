"""Blanks that are not missing at random: a column's being blank is one more, always observed, variable."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from pgmfast.core.errors import DataError, ModelError, listing, warn
from pgmfast.core.factor import Axes, Factor, positions
from pgmfast.core.labels import Label, Labels, States
from pgmfast.core.rows import Rows
from pgmfast.data.blocks import Blocks
from pgmfast.inference.exact import ExactEngine
from pgmfast.inference.factor_graph import Evidence, FactorGraph, Potentials
from pgmfast.learning.network.problem import directed_graph, parents_in
from pgmfast.learning.network.statistics import NetworkStatistics
from pgmfast.models.cpt import distribution

_MOST_WITNESS_CELLS = 4096


class Mechanism:
    """A `network` with an indicator for each of the `columns` named in `missingness`.

    Indicators follow the user's variables in `graph`, so the user's tables start its flat arrays.
    """

    def __init__(self, missingness: Any, states: Mapping[Label, States], network: FactorGraph):
        if missingness is not None and not isinstance(missingness, Mapping):
            raise ModelError(
                f"missingness must map columns to what their blanks depend on, not {missingness!r}"
            )
        self.states, self.network, self.graph = dict(states), network, network
        self.columns: list[int] = []
        self.fixed: np.ndarray | None = None
        if not missingness:
            return
        variables = Labels(states)
        self.columns = positions(variables, list(missingness))
        rules = list(zip(self.columns, missingness.values()))
        causes = [
            [column] if hasattr(rule, "items") else positions(variables, rule) for column, rule in rules
        ]
        self.graph = directed_graph(network.cards.tolist() + [2] * len(causes), parents_in(network) + causes)
        self.fixed = np.full(self.graph.n_cells, np.nan)
        for table, (column, rule) in zip(self._tables(self.fixed), rules):
            if hasattr(rule, "items"):
                _set_chances(table, _fixed_chances(rule, variables[column], states[variables[column]]))

    def extend(self, blocks: Blocks[Rows]) -> Blocks[Rows]:
        return blocks.view(partial(with_indicators, self.columns)) if self.columns else blocks

    def start(self, initial: np.ndarray | None, statistics: NetworkStatistics) -> np.ndarray | None:
        """The user's `initial` tables, followed by those of blanks that fall at random."""
        if not self.columns:
            return initial
        values = np.full(self.graph.n_cells, np.nan)
        if initial is not None:
            values[: self.network.n_cells] = initial
        for table, column in zip(self._tables(values), self.columns):
            _set_chances(table, np.clip(statistics.blanks[column] / statistics.total_weight, 1e-9, 1 - 1e-9))
        return values

    def chances(self, values: np.ndarray) -> dict[Label, Factor]:
        """Each column's chance of being blank, by the states of what it depends on."""
        names, chances = list(self.states), {}
        for indicator, column in enumerate(self.columns, self.network.n_variables):
            causes = Labels(names[v] for v in self.graph.scope(indicator)[:-1])
            axes = Axes(causes, tuple(self.states[name] for name in causes))
            chances[names[column]] = Factor.over(axes, self.graph.table(values, indicator)[..., 1].flatten())
        return chances

    def check_possible(self, statistics: NetworkStatistics) -> None:
        """Refuse a fixed mechanism that the data contradict."""
        for table, column in zip(self._tables(self.fixed), self.columns):
            name = list(self.states)[column]
            if statistics.blanks[column] and (table[..., 1] == 0).all():
                raise DataError(f"{name!r} has blanks, but missingness gives every state a chance of 0")
            if (table[..., 0] == 0).any() and statistics.seen[column][table[..., 0] == 0].any():
                raise DataError(f"{name!r} shows a state that missingness says is always blank")

    def warn_if_unidentified(self, values: np.ndarray, statistics: NetworkStatistics) -> None:
        """Warn about each learned indicator that depends on its own column, unless others reveal it."""
        for indicator, (column, table) in enumerate(
            zip(self.columns, self._tables(self.fixed)), self.network.n_variables
        ):
            censors_itself = column in self.graph.scope(indicator) and np.isnan(table).all()
            if (
                censors_itself
                and statistics.blanks[column]
                and not self._is_revealed(indicator, column, values, statistics)
            ):
                warn(
                    f"the data cannot identify how the blanks of {list(self.states)[column]!r} depend on its "
                    "own value: no other columns tell its states apart, so other mechanisms fit as well and "
                    "give other answers. Hold the mechanism fixed, and vary it with sweep_missingness"
                )

    def _is_revealed(
        self, indicator: int, column: int, values: np.ndarray, statistics: NetworkStatistics
    ) -> bool:
        """Whether witnesses W tell the states of X apart: P(X, W) must have full rank, beyond sampling noise.

        The blank rows' distribution of W is a mixture of the P(W | X = x) that the other rows show, and only
        then are the mixture's weights unique. That must hold at each value of the indicator's other parents.
        """
        graph, n_states = self.graph, int(self.graph.cards[column])
        strata = [v for v in graph.scope(indicator)[:-1].tolist() if v != column]
        witnesses = _witnesses(self.network, column, strata, statistics.blanks >= statistics.total_weight)
        n_seen = statistics.total_weight - statistics.blanks[column]
        if n_states == 1 or not witnesses or not n_seen > 0:
            return n_states == 1
        evidence = Evidence.empty(graph)
        evidence.codes[indicator] = 0
        joint = ExactEngine(graph).joint(Potentials(values), evidence, [*strata, column, *witnesses])
        freedom = max(1, int((graph.cards[witnesses] - 1).sum()) - n_states + 2)
        noise = freedom + 4 * np.sqrt(2 * freedom)  # far in the tail of a chi-squared with that freedom
        tables = joint.reshape(-1, n_states, int(graph.cards[witnesses].prod())) * n_seen
        return all(_weakest_association(table) > noise for table in tables if table.sum() >= 1)

    def _tables(self, flat: np.ndarray | None) -> list[np.ndarray]:
        indicators = range(self.network.n_variables, self.graph.n_variables)
        return [] if flat is None else [self.graph.table(flat, indicator) for indicator in indicators]


def with_indicators(columns: Sequence[int], rows: Rows) -> Rows:
    """The rows, with a column of 1 for a blank and 0 otherwise for each of `columns`."""
    watched = [rows.columns[column] for column in columns]
    flags = [
        np.ones(rows.n_rows, np.int8) if codes is None else (codes < 0).view(np.int8) for codes in watched
    ]
    return replace(rows, columns=[*rows.columns, *flags], cards=[*rows.cards, *[2] * len(flags)])


def _fixed_chances(rule: Any, name: Label, states: States) -> np.ndarray:
    chances = distribution(rule, states, name)
    named = {states.code(label, name) for label, _ in rule.items()}
    if absent := [state for code, state in enumerate(states) if code not in named]:
        raise ModelError(
            f"missingness gives no chance of being blank for the state {listing(absent)} of {name!r}"
        )
    if not ((chances >= 0) & (chances <= 1)).all():
        raise ModelError(f"the chances that {name!r} is blank must lie between 0 and 1, not {rule!r}")
    return chances


def _set_chances(table: np.ndarray, chances: np.ndarray | float) -> None:
    table[..., 0], table[..., 1] = 1 - chances, chances


def _witnesses(network: FactorGraph, column: int, barred: Sequence[int], unobserved: np.ndarray) -> list[int]:
    """The nearest observed variables, looking through latent ones, while their joint table is small."""
    families = [network.scope(v).tolist() for v in range(network.n_variables)]
    reached, frontier, witnesses, n_cells = {column, *barred}, [column], [], 1
    for variable in frontier:
        for other in sorted({v for family in families if variable in family for v in family} - reached):
            reached.add(other)
            if unobserved[other]:
                frontier.append(other)
            elif n_cells == 1 or n_cells * network.cards[other] <= _MOST_WITNESS_CELLS:
                witnesses.append(other)
                n_cells *= int(network.cards[other])
    return witnesses


def _weakest_association(counts: np.ndarray) -> float:
    """The part of a table's chi-squared statistic along its last canonical direction; 0 if it lacks rank."""
    counts = counts[counts.sum(axis=1) > 0][:, counts.sum(axis=0) > 0]
    if counts.shape[1] < counts.shape[0]:
        return 0.0
    scaled = counts / np.sqrt(counts.sum(axis=1))[:, None] / np.sqrt(counts.sum(axis=0))
    return float(counts.sum() * np.linalg.svd(scaled, compute_uv=False)[-1] ** 2)
