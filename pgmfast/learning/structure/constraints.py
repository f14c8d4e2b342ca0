"""Prior knowledge about a graph, checked and turned into integers."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from pgmfast.core.errors import ModelError, listing
from pgmfast.core.graph import topological_order
from pgmfast.core.labels import Label, Labels
from pgmfast.core.options import as_count
from pgmfast.learning.structure.edges import Edges, Parents, edges_of, matrix_of, numbered, parents_of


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

    def isolating(self, variables: np.ndarray) -> Constraints:
        """With no edges at the marked variables, but for required ones."""
        return replace(self, allowed=self.allowed & ~(variables | variables[:, None]) | self.required)


def make_constraints(
    names: Labels,
    required: Edges | None,
    forbidden: Edges | None,
    tiers: Iterable[Iterable[Label]] | None,
    max_parents: int | None,
) -> Constraints:
    """Constraints that contradict each other raise, and are named."""
    needed = matrix_of(numbered(required, names, "required"))
    banned = matrix_of(numbered(forbidden, names, "forbidden"))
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
    limit = len(names) if max_parents is None else as_count("max_parents", max_parents, least=0)
    check_room(needed, limit, names, f"max_parents is {limit}")
    return Constraints(names, needed, ~(banned | backwards | np.eye(len(names), dtype=bool)), limit)


def check_room(required: np.ndarray, limit: int, names: Labels, reason: str) -> None:
    """Refuse a variable with more than `limit` required parents."""
    for child in np.flatnonzero(required.sum(axis=1) > limit):
        parents = listing(names[parent] for parent in np.flatnonzero(required[child]))
        raise ModelError(f"{reason}, but {names[child]!r} has the required parents {parents}")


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
