"""Lays a network's tables out as a factor graph, with wide noisy nodes as chains of small tables."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pgmfast.core.graph import Adjacency
from pgmfast.inference.factor_graph import FactorGraph
from pgmfast.models.noisy import NoisyMax


class Layout(NamedTuple):
    graph: FactorGraph
    values: np.ndarray
    chains: dict[int, list[int]]  # for each chained node, the factors of its leak and then of its links


def lay_out(
    cards: Sequence[int], parents: Adjacency, nodes: Sequence[np.ndarray | NoisyMax], max_cells: float
) -> Layout:
    """The graph of `nodes`, in which a noisy node whose table would pass `max_cells` becomes a chain.

    The chain's auxiliary variables follow the network's own. The first is the leak, and each later one is
    the highest effect so far; the last link is the node's own table.
    """
    cards = list(cards)
    scopes = [(*own, child) for child, own in enumerate(parents)]
    tables: list[np.ndarray] = []
    extra_tables: list[np.ndarray] = []
    chains = {}
    for child, node in enumerate(nodes):
        if isinstance(node, np.ndarray):
            tables.append(node)
        elif node.n_cells <= max_cells:
            tables.append(node.values)
        else:
            chains[child] = chain = [*range(len(cards), len(cards) + len(node.parents)), child]
            *inner_scopes, scopes[child] = [(chain[0],), *zip(chain, parents[child], chain[1:])]
            *inner_tables, last_table = [node.leak, *node.links()]
            scopes += inner_scopes
            cards += [cards[child]] * len(inner_scopes)
            extra_tables += inner_tables
            tables.append(last_table)
    values = np.concatenate([np.zeros(0), *tables, *extra_tables], axis=None)
    return Layout(FactorGraph(cards, scopes, directed=True), np.minimum(values, 1, out=values), chains)
