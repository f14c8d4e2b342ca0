"""A graph in its three forms: a user's edges, lists of parents, and a matrix indexed ``[child, parent]``."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from pgmfast.core.errors import DataError, ModelError
from pgmfast.core.labels import Label, Labels

Edges: TypeAlias = Iterable[tuple[Label, Label]]
Parents: TypeAlias = list[list[int]]


def as_pairs(edges: Any, option: str) -> list[tuple[Label, Label]]:
    """The (parent, child) pairs of a list of edges, or of anything with `edges`, such as a network."""
    edges = () if edges is None else getattr(edges, "edges", edges)
    if isinstance(edges, Mapping) and hasattr(edges, "data"):  # NetworkX's view of a graph's edges
        edges = list(edges)
    if isinstance(edges, str | Mapping) or not isinstance(edges, Iterable):
        raise ModelError(f"{option} must be a list of (parent, child) pairs, not {edges!r}")
    pairs = []
    for edge in sorted(edges, key=repr) if isinstance(edges, set | frozenset) else edges:
        if not isinstance(edge, tuple | list | np.ndarray) or len(edge) != 2:
            raise ModelError(f"an edge must be a (parent, child) pair, but {option} holds {edge!r}")
        pairs.append((edge[0], edge[1]))
    return pairs


def numbered(edges: Any, names: Labels, option: str, hint: str = "") -> Parents:
    """Each variable's parents, in the order of the edges. `hint` ends the error for an unknown variable."""
    parents: list[dict[int, None]] = [{} for _ in names]
    for parent, child in as_pairs(edges, option):
        try:
            parents[names.position(child)][names.position(parent)] = None
        except DataError as error:
            raise ModelError(f"the edge {(parent, child)!r} in {option} has an {error}{hint}") from None
    return [list(own) for own in parents]


def parents_of(matrix: np.ndarray) -> Parents:
    return [row.nonzero()[0].tolist() for row in matrix]


def matrix_of(parents: Parents) -> np.ndarray:
    matrix = np.zeros((len(parents), len(parents)), dtype=bool)
    children = [child for child, own in enumerate(parents) for _ in own]
    matrix[children, [parent for own in parents for parent in own]] = True
    return matrix


def edges_of(matrix: np.ndarray, names: Labels) -> list[tuple[Label, Label]]:
    return [(names[parent], names[child]) for child, parent in np.argwhere(matrix).tolist()]
