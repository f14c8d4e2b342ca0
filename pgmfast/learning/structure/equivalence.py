"""Graphs that no data can tell apart, and the distance between graphs."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from pgmfast.core.graph import topological_order
from pgmfast.core.labels import Label, Labels, plain
from pgmfast.learning.structure.edges import Parents, as_pairs, numbered


class EquivalenceClass(NamedTuple):
    """A completed partially directed graph: the edges that all members direct alike, and the others."""

    directed: list[tuple[Label, Label]]
    undirected: list[tuple[Label, Label]]


def equivalence_class(edges: Any) -> EquivalenceClass:
    """The class of a graph, given as a list of (parent, child) pairs or a network.

    >>> equivalence_class([("a", "c"), ("b", "c"), ("d", "e")])
    EquivalenceClass(directed=[('a', 'c'), ('b', 'c')], undirected=[('d', 'e')])
    """
    pairs = list(dict.fromkeys(as_pairs(edges, "a graph")))
    names = Labels(dict.fromkeys(chain.from_iterable(pairs)))
    compelled = compelled_parents(numbered(pairs, names, "a graph"), names)
    found = EquivalenceClass([], [])
    for parent, child in pairs:
        directed = names.position(parent) in compelled[names.position(child)]
        (found.directed if directed else found.undirected).append((plain(parent), plain(child)))
    return found


def compelled_parents(parents: Parents, names: Labels | None = None) -> list[set[int]]:
    """The parents that each node has in every equivalent graph, by Chickering's labelling."""
    order = topological_order(parents, names)
    rank = np.argsort(order).tolist()
    compelled: list[set[int]] = [set() for _ in parents]
    for child in order:
        if own := set(parents[child]):
            latest = max(own, key=rank.__getitem__)
            continues_a_chain = not compelled[latest] <= own
            is_collider = not own <= {latest, *parents[latest]}
            compelled[child] = own if continues_a_chain or is_collider else compelled[latest]
    return compelled


def structural_hamming_distance(first: Any, second: Any, *, equivalence: bool = True) -> int:
    """The number of pairs of variables that two graphs join differently.

    Each is a list of edges, a network or an `EquivalenceClass`. Their classes are compared, so equivalent
    graphs are at distance 0, unless `equivalence` is False.

    >>> structural_hamming_distance([("a", "b"), ("b", "c")], [("b", "a")])
    1
    """
    one, other = _links(first, equivalence), _links(second, equivalence)
    return sum(one.get(pair) != other.get(pair) for pair in one.keys() | other.keys())


def _links(graph: Any, equivalence: bool) -> dict[frozenset[Label], Iterable[Label]]:
    """For each joined pair, the edge as it is directed, or an empty tuple."""
    if not isinstance(graph, EquivalenceClass):
        pairs = as_pairs(graph, "a graph")
        graph = equivalence_class(pairs) if equivalence else EquivalenceClass(pairs, [])
    links: dict[frozenset[Label], Iterable[Label]] = {frozenset(edge): () for edge in graph.undirected}
    return links | {frozenset(edge): tuple(edge) for edge in graph.directed}
