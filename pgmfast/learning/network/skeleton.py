"""From an estimator's `structure`, `latent` and `init` to variables, states, a graph and an encoded table."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from pgmfast.core.errors import DataError, ModelError, listing
from pgmfast.core.factor import matching_order
from pgmfast.core.graph import topological_order
from pgmfast.core.labels import Label, States
from pgmfast.core.random import RandomLike
from pgmfast.core.rows import Rows
from pgmfast.data.table import EncodedTable
from pgmfast.inference.factor_graph import FactorGraph
from pgmfast.learning.network.problem import directed_graph
from pgmfast.learning.network.reading import read_first
from pgmfast.learning.structure.edges import numbered
from pgmfast.learning.structure.search import Search, learn_structure
from pgmfast.models.bayesian_network import BayesianNetwork


class Skeleton(NamedTuple):
    """A network without its numbers, and the tables to start from, if any."""

    table: EncodedTable  # its variables and states are the network's
    graph: FactorGraph
    initial: np.ndarray | None


def find_skeleton(
    data: Any, sample_weight: Any, structure: Any, latent: Any, init: Any, rng: RandomLike
) -> Skeleton:
    if init is not None and not isinstance(init, BayesianNetwork):
        raise ModelError(f"init must be a BayesianNetwork, not {init!r}")
    if init is not None and isinstance(structure, Search):
        raise ModelError("init fixes the graph, so there is nothing to search; pass structure=None with it")
    structure = init if structure is None else structure
    template = structure if isinstance(structure, BayesianNetwork) else init
    table = read_first(data, sample_weight, latent, None if template is None else template.states)
    absent = next(iter(table.blocks.results(_absent_columns))) if latent or template is not None else []
    if len(absent) == len(table.states):
        raise DataError(
            f"there is nothing to fit: the table has none of the columns {listing(table.variables)}"
        )
    if not table.total_weight > 0:
        raise DataError(f"there is nothing to fit: {'every weight is zero' if table.n_rows else 'no rows'}")
    if structure is None or isinstance(structure, Search):
        found = learn_structure(structure, table, rng=rng)
        return Skeleton(table, directed_graph(table.cards, found.parents, table.variables), found.values)
    hint = ". A variable that is never observed belongs in latent="
    parents = numbered(structure, table.variables, "structure", hint)
    topological_order(parents, table.variables)
    unobserved = {*absent, *map(table.variables.position, latent or ())}
    with_children = {parent for own in parents for parent in own}
    if childless := [table.variables[v] for v in sorted(unobserved - with_children)]:
        raise ModelError(
            f"{listing(childless)} has no column and no children, so the data say nothing about it"
        )
    graph = directed_graph(table.cards, parents, table.variables)
    return Skeleton(table, graph, None if init is None else _tables_of(init, table.states, parents))


def _absent_columns(rows: Rows) -> list[int]:
    return [variable for variable, column in enumerate(rows.columns) if column is None]


def _tables_of(init: BayesianNetwork, states: Mapping[Label, States], parents: list[list[int]]) -> np.ndarray:
    """The tables of `init`, with their axes and states in the order of the network being fitted."""
    init, names, tables = init.expanded(), list(states), []
    for child, own in enumerate(parents):
        source = init.variables.position(names[child])
        given_axes = init.graph.scope(source).tolist()
        axes = [init.variables.position(names[v]) for v in [*own, child]]
        if set(axes) != set(given_axes):
            raise ModelError(
                f"{names[child]!r} has the parents {init.parents(names[child])} in init, "
                f"but {[names[v] for v in own]} in the structure"
            )
        table = init.graph.table(init.potentials.values, source).transpose(
            [given_axes.index(v) for v in axes]
        )
        for axis, v in enumerate([*own, child]):
            if (given := init.states[init.variables[axes[axis]]]) != states[names[v]]:
                table = table.take(matching_order(given, states[names[v]], names[v]), axis)
        tables.append(table)
    return np.concatenate(tables, axis=None)
