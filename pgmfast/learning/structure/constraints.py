"""Prior knowledge about a graph, checked and turned into integers."""

from __future__ import annotations

from collections.abc import Iterable, Set
from dataclasses import dataclass
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np

from pgmfast.core.errors import ModelError, listing
from pgmfast.core.graph import topological_order
from pgmfast.core.labels import Label, Labels

Edges: TypeAlias = Iterable[tuple[Label, Label]]
Parents: TypeAlias = list[list[int]]


@dataclass(frozen=True)
class Constraints:
    """Both matrices are indexed ``[child, parent]``, and a required edge is allowed."""

    names: Labels
    required: np.ndarray
    allowed: np.ndarray
    max_parents: int

    @property
    def required_parents(self) -> Parents:
        return parents_of(self.required)


def make_constraints(
    names: Labels,
    required: Edges | None,
    forbidden: Edges | None,
    tiers: Iterable[Iterable[Label]] | None,
    max_parents: int | None,
) -> Constraints:
    """Constraints that contradict each other raise, and are named."""
    needed, banned = edge_matrix(names, required, "required"), edge_matrix(names, forbidden, "forbidden")
    backwards = _against_tiers(names, () if tiers is None else tiers)
    if (needed & banned).any():
        raise ModelError(
            f"edges are both required and forbidden: {listing(edges_of(needed & banned, names))}"
        )
    if (needed & backwards).any():
        clashes = listing(edges_of(needed & backwards, names))
        raise ModelError(f"required edges lead from a later tier to an earlier one: {clashes}")
    try:
        topological_order(parents_of(needed), names)
    except ModelError as error:
        raise ModelError(f"the required edges contradict each other: {error}") from None
    limit = len(names) if max_parents is None else check_count("max_parents", max_parents)
    check_room(needed, limit, names, f"max_parents is {limit}")
    return Constraints(names, needed, ~(banned | backwards | np.eye(len(names), dtype=bool)), limit)


def check_room(required: np.ndarray, limit: int, names: Labels, reason: str) -> None:
    """Refuse a variable with more than `limit` required parents."""
    for child in np.flatnonzero(required.sum(axis=1) > limit):
        parents = listing(names[parent] for parent in np.flatnonzero(required[child]))
        raise ModelError(f"{reason}, but {names[child]!r} has the required parents {parents}")


def check_count(option: str, value: object, least: int = 0) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ModelError(f"{option} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def as_pairs(edges: Any, option: str) -> list[tuple[Label, Label]]:
    """The (parent, child) pairs of a list of edges, or of anything with `edges`, such as a network."""
    edges = getattr(edges, "edges", edges)
    if edges is None:
        return []
    if isinstance(edges, str) or not isinstance(edges, Iterable):
        raise ModelError(f"{option} must be a list of (parent, child) pairs, not {edges!r}")
    pairs = []
    for edge in edges:
        pair = tuple(edge) if isinstance(edge, Iterable) and not isinstance(edge, str | bytes | Set) else ()
        if len(pair) != 2:
            raise ModelError(f"{option} must be a list of (parent, child) pairs, but it holds {edge!r}")
        pairs.append(pair)
    return pairs


def edge_matrix(names: Labels, edges: Edges | None, option: str) -> np.ndarray:
    matrix = np.zeros((len(names), len(names)), dtype=bool)
    for parent, child in as_pairs(edges, option):
        matrix[names.position(child), names.position(parent)] = True
    return matrix


def parents_of(matrix: np.ndarray) -> Parents:
    return [row.nonzero()[0].tolist() for row in matrix]


def matrix_of(parents: Parents) -> np.ndarray:
    matrix = np.zeros((len(parents), len(parents)), dtype=bool)
    for child, own in enumerate(parents):
        matrix[child, own] = True
    return matrix


def edges_of(matrix: np.ndarray, names: Labels) -> list[tuple[Label, Label]]:
    return [(names[parent], names[child]) for child, parent in np.argwhere(matrix).tolist()]


def _against_tiers(names: Labels, tiers: Iterable[Iterable[Label]]) -> np.ndarray:
    """The edges from a later tier to an earlier one. A variable in no tier is free."""
    level = np.full(len(names), np.nan)
    for number, tier in enumerate(tiers):
        if isinstance(tier, str | bytes) or not isinstance(tier, Iterable):
            raise ModelError(f"tiers must be a list of lists of variables, but it holds {tier!r}")
        for name in tier:
            variable = names.position(name)
            if level[variable] < number:
                raise ModelError(f"{name!r} is in two tiers, {level[variable]:.0f} and {number}")
            level[variable] = number
    return level[:, None] < level
