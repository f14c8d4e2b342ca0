"""Directed graphs over nodes ``0 .. n - 1``, given as each node's list of parents. Nothing here recurses."""

from collections.abc import Iterable, Sequence
from typing import TypeAlias

from pgmfast.core.errors import ModelError

Adjacency: TypeAlias = Sequence[Sequence[int]]


def children_of(parents: Adjacency) -> list[list[int]]:
    children: list[list[int]] = [[] for _ in parents]
    for child, own in enumerate(parents):
        for parent in own:
            children[parent].append(child)
    return children


def topological_order(parents: Adjacency, names: Sequence[object] | None = None) -> list[int]:
    """The nodes with every parent before its children. A cycle raises, spelt out in `names`."""
    if all(parent < child for child, own in enumerate(parents) for parent in own):
        return list(range(len(parents)))
    children = children_of(parents)
    waiting = [len(own) for own in parents]
    order = [node for node, count in enumerate(waiting) if count == 0]
    for node in order:
        for child in children[node]:
            waiting[child] -= 1
            if waiting[child] == 0:
                order.append(child)
    if len(order) < len(parents):
        steps = [repr(node if names is None else names[node]) for node in _cycle(parents, waiting)]
        shown = steps if len(steps) <= 30 else [*steps[:15], "...", *steps[-14:]]
        raise ModelError(f"the graph has a cycle: {' -> '.join(shown)}")
    return order


def _cycle(parents: Adjacency, waiting: Sequence[int]) -> list[int]:
    """Every node left `waiting` has a waiting parent, so a walk up through them must meet itself."""
    node = next(node for node, count in enumerate(waiting) if count)
    path: dict[int, int] = {}
    while node not in path:
        path[node] = len(path)
        node = next(parent for parent in parents[node] if waiting[parent])
    return [node, *reversed(list(path)[path[node] :])]


def reachable(links: Adjacency, nodes: Iterable[int], barred: Iterable[int] = ()) -> set[int]:
    """`nodes` and all that they lead to without entering a `barred` node.

    Over parents these are the ancestors, and over children the descendants.
    """
    closed = set(barred)
    found = set(nodes) - closed
    pending = list(found)
    while pending:
        for other in links[pending.pop()]:
            if other not in found and other not in closed:
                found.add(other)
                pending.append(other)
    return found


def d_separated(
    parents: Adjacency, first: Iterable[int], second: Iterable[int], given: Iterable[int]
) -> bool:
    """Whether `given` blocks every path between the two sets of nodes.

    That is so when it separates them in the moral graph of the ancestors of all three sets.
    """
    first, second, given = set(first), set(second), set(given)
    families = [[*parents[node], node] for node in reachable(parents, first | second | given)]
    return separated(len(parents), families, first, second, given)


def separated(
    n_nodes: int, cliques: Adjacency, first: Iterable[int], second: Iterable[int], given: Iterable[int]
) -> bool:
    """Whether every path between two sets of nodes, in the union of `cliques`, passes through `given`."""
    links: list[list[int]] = [[] for _ in range(n_nodes)]
    for clique in cliques:  # a hub for each clique keeps the search linear in its size
        for node in clique:
            links[node].append(len(links))
        links.append(list(clique))
    return reachable(links, first, barred=given).isdisjoint(second)
