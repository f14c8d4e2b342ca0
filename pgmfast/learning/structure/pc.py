"""The PC algorithm: a graph from tests of conditional independence."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from itertools import combinations, compress
from numbers import Real

import numpy as np

from pgmfast._kernels.edge_moves import MovingGraph
from pgmfast.core.errors import ModelError, listing, warn
from pgmfast.core.labels import Label
from pgmfast.core.options import as_count, check_choice
from pgmfast.data.table import EncodedTable
from pgmfast.learning.structure.cache import ScoreCache
from pgmfast.learning.structure.climb import GraphClimb
from pgmfast.learning.structure.constraints import Constraints
from pgmfast.learning.structure.counter import Counter, find_latent
from pgmfast.learning.structure.edges import Edges, Parents, matrix_of, parents_of
from pgmfast.learning.structure.scores import LocalScore
from pgmfast.learning.structure.search import Search, Structure
from pgmfast.learning.structure.skeleton import Skeleton, Tests, table_tests


class PC(Search):
    """Keep the edges that no test of conditional independence removes, then direct those that can be.

    The result does not depend on the order of the columns. Each test uses the rows where all of its
    variables are observed.

    Parameters
    ----------
    alpha : the significance level of each test
    test : "g2" (the likelihood ratio) or "chi2" (Pearson's)
    max_conditioning : the largest conditioning set. By default sets grow until none is left to try, or, with
        a warning, until the next size would cost as much as millions of small tests.
    max_parents : a variable found to have more parents keeps those that predict it best
    required, forbidden, tiers : as for `HillClimbing`
    """

    random_state = None

    def __init__(
        self,
        alpha: float = 0.05,
        *,
        test: str = "g2",
        max_conditioning: int | None = None,
        required: Edges | None = None,
        forbidden: Edges | None = None,
        tiers: Iterable[Iterable[Label]] | None = None,
        max_parents: int | None = None,
    ):
        self.alpha, self.test, self.max_conditioning = alpha, test, max_conditioning
        self.required, self.forbidden, self.tiers, self.max_parents = required, forbidden, tiers, max_parents

    def _learn(self, table: EncodedTable, rng: np.random.Generator) -> Structure:
        check_choice("test", self.test, ["g2", "chi2"])
        if not isinstance(self.alpha, Real) or not 0 < self.alpha < 1:
            raise ModelError(f"alpha must be a number between 0 and 1, not {self.alpha!r}")
        if self.max_conditioning is not None:
            as_count("max_conditioning", self.max_conditioning, least=0)
        if hidden := list(compress(table.variables, find_latent(table))):
            raise ModelError(f"PC cannot test the latent {listing(hidden)}; use a search with a score")
        # What ties remain are broken by name, never by position.
        by_name = table.select(sorted(table.variables, key=repr))
        constraints = self.constraints(by_name.variables)
        counter = Counter.of(by_name)
        tests = table_tests(counter, pearson=self.test == "chi2")
        found = pc_graph(tests, by_name.cards, constraints, self.alpha, self.max_conditioning)
        found = _within_limits(found, counter, constraints)
        position = [table.variables.position(name) for name in by_name.variables]
        return Structure([sorted(position[parent] for parent in found[i]) for i in np.argsort(position)])


def pc_graph(
    tests: Tests, cards: list[int], constraints: Constraints, alpha: float, max_conditioning: int | None
) -> Parents:
    """One member of the class of graphs that the tests and constraints describe."""
    allowed, required = constraints.allowed, constraints.required
    skeleton = Skeleton(tests, alpha, allowed | allowed.T, required | required.T)
    skeleton.thin(np.array(cards, dtype=float), max_conditioning)
    pattern = Pattern(skeleton.adjacent, required)
    for child, parent in np.argwhere(skeleton.adjacent & ~allowed.T & ~required).tolist():
        if not pattern.direct(parent, child):
            pattern.drop(parent, child)
            edge = constraints.names[parent], constraints.names[child]
            warn(f"PC left out the edge {edge!r}: it would close a cycle, and its reverse is forbidden")
    for first, middle, second in skeleton.colliders():
        if pattern.may_point(first, middle) and pattern.may_point(second, middle):
            pattern.direct(first, middle)
            pattern.direct(second, middle)
    return pattern.complete()


def _within_limits(parents: Parents, counter: Counter, constraints: Constraints) -> Parents:
    """Where there are too many parents, or too large a table to fit, choose greedily among those found."""
    found = matrix_of(parents)
    crowded = found.sum(axis=1) > constraints.max_parents
    huge = counter.cells(counter.pad(parents)) * counter.cards[:-1] > counter.most_cells
    if names := [constraints.names[child] for child in np.flatnonzero(huge & ~crowded)]:
        warn(f"PC kept only the most telling parents of {listing(names)}, whose tables would be too large")
    if not (crowded := crowded | huge).any():
        return parents
    choices = replace(constraints, allowed=found & crowded[:, None])
    _, chosen = GraphClimb(
        ScoreCache(LocalScore(counter, "aic"), choices), constraints.required_parents
    ).run()
    return [chosen[child] if crowded[child] else own for child, own in enumerate(parents)]


class Pattern:
    """A graph whose edges are being given directions, never so as to close a cycle."""

    def __init__(self, adjacent: np.ndarray, directed: np.ndarray):
        self.graph = MovingGraph(directed)
        self.adjacent = [set(own) for own in parents_of(adjacent)]
        self.parents = [set(own) for own in parents_of(directed)]
        self.undirected = [set(own) for own in parents_of(adjacent & ~directed & ~directed.T)]

    def may_point(self, tail: int, head: int) -> bool:
        if tail in self.undirected[head]:
            return self.graph.stays_acyclic(head, tail, False)
        return tail in self.parents[head]

    def direct(self, tail: int, head: int) -> bool:
        """Direct an undirected edge, if that is possible."""
        if tail not in self.undirected[head] or not self.may_point(tail, head):
            return False
        self.graph.toggle(head, tail)
        self.parents[head].add(tail)
        self.undirected[head].remove(tail)
        self.undirected[tail].remove(head)
        return True

    def drop(self, first: int, second: int) -> None:
        for links in (self.adjacent, self.undirected):
            links[first].remove(second)
            links[second].remove(first)

    def complete(self) -> Parents:
        """Direct what Meek's rules force; then make one free choice, and so on until no edge is left."""
        while edges := [(tail, head) for tail, own in enumerate(self.undirected) for head in sorted(own)]:
            if not sum(self._is_forced(tail, head) and self.direct(tail, head) for tail, head in edges):
                tail, head = edges[0]
                if not self.direct(tail, head):
                    self.direct(head, tail)
        return parents_of(self.graph.edges)

    def _is_forced(self, tail: int, head: int) -> bool:
        """Whether the other direction would make a new collider, or a cycle, now or later."""
        adjacent, parents, beside = self.adjacent, self.parents, self.undirected[tail]
        return head in beside and (
            not parents[tail] <= adjacent[head]
            or not self.may_point(head, tail)
            or any(one not in adjacent[other] for one, other in combinations(beside & parents[head], 2))
            or any(
                (parents[via] & beside) - adjacent[head] - {head} for via in parents[head] & adjacent[tail]
            )
        )
