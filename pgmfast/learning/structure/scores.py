"""Local scores: what one variable's choice of parents adds to the score of a graph."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import TypeAlias

import numpy as np

from pgmfast._kernels.table_scores import row_totals, sum_cells
from pgmfast.core.errors import DataError
from pgmfast.core.options import check_choice
from pgmfast.learning.priors import BDeu
from pgmfast.learning.structure.counter import Chunk, Counter

ScoreName: TypeAlias = "str | BDeu"

_LARGEST = 1e100


def check_score(score: ScoreName) -> None:
    if not isinstance(score, BDeu):
        check_choice("score", score, ["loglik", "aic", "bic", "bdeu", "k2"])


def parameter_cost(score: ScoreName, total_weight: float) -> float | None:
    """What a penalised likelihood charges for each free parameter. None for a Bayesian score."""
    check_score(score)
    if isinstance(score, BDeu):
        return None
    return {"loglik": 0.0, "aic": 1.0, "bic": math.log(total_weight) / 2}.get(score)


class LocalScore:
    """A decomposable score on complete rows.

    A family's score is ``T(its table) - T(its parents' table) - cost * free parameters``, where T sums
    n ln n over the counts or, for a Bayesian score with prior count a, ln Γ(a + n) - ln Γ(a).
    """

    def __init__(self, counter: Counter, score: ScoreName):
        self.counter = counter
        cost = parameter_cost(score, counter.total_weight)
        self.bayesian, self.cost = cost is None, cost or 0.0
        self.k2 = score == "k2"
        self.prior_weight = score.equivalent_sample_size if isinstance(score, BDeu) else 1.0
        if not (counter.total_weight < _LARGEST and 1 / _LARGEST < self.prior_weight < _LARGEST):
            raise DataError(f"scores overflow with weights, or a prior, beyond a factor {_LARGEST:g} from 1")
        # Equivalent graphs differ by rounding, which must not decide between them.
        self.tolerance = 1e-10 * (counter.total_weight + self.bayesian * self.prior_weight)

    def families(self, children: Sequence[int] | np.ndarray, parents: np.ndarray) -> np.ndarray:
        """The score of each child given its row of `parents`."""
        each = np.arange(len(children))
        none = np.full(len(children), self.counter.n_variables)
        return self.extended(np.column_stack([parents, children]), each, none)

    def extended(self, families: np.ndarray, family_of: np.ndarray, extras: np.ndarray) -> np.ndarray:
        """The scores of `families` (rows of parents, then the child), each with one extra parent."""
        return self.counter.summarise(self._score, families, family_of, extras)

    def graph(self, parents: Sequence[Sequence[int]]) -> float:
        """A whole graph's score. Terms cancel exactly, so that equivalent graphs agree to the last bit."""
        counter, n = self.counter, len(parents)
        if self.k2:
            return math.fsum(self.families(np.arange(n), counter.pad(parents)))
        families = [sorted([*own, child]) for child, own in enumerate(parents)]
        scopes = counter.pad([*families, *map(sorted, parents)])
        terms = counter.summarise(self.table_terms, scopes, np.arange(2 * n), np.full(2 * n, n))
        cells = counter.cells(scopes)
        return math.fsum([*terms[:n], *-terms[n:], -self.cost * (cells[:n].sum() - cells[n:].sum())])

    def table_terms(self, chunk: Chunk, counts: np.ndarray, prior_factor: float = 1) -> np.ndarray:
        """T of each table, with its cells' prior counts multiplied by `prior_factor`."""
        priors = self._cell_priors(np.diff(chunk.starts))
        return sum_cells(counts, chunk.starts, None if priors is None else priors * prior_factor)

    def worth_adding(self, children: np.ndarray, cells: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Whether each variable might raise the score of each family, whose table has `cells`, as a parent.

        The likelihood can rise neither past 0 nor by more than the new parent's own entropy.
        """
        cards = self.counter.cards[:-1]
        worth = (cards > 1) & (cards <= (self.counter.most_cells / cells)[:, None])
        if self.bayesian:
            return worth
        penalty = self.penalty(cells, cards[children])[:, None]
        ceiling = np.minimum(-scores[:, None] - penalty, self._entropies)
        return worth & (ceiling > penalty * (cards - 1) + self.tolerance)

    def penalty(self, cells: np.ndarray, n_states: np.ndarray) -> np.ndarray:
        return cells * (self.cost * (n_states - 1) / n_states)

    def _cell_priors(self, cells: np.ndarray) -> np.ndarray | None:
        """The prior count of each cell, in tables of these sizes."""
        if not self.bayesian:
            return None
        return np.ones(len(cells)) if self.k2 else self.prior_weight / cells

    @cached_property
    def alone(self) -> np.ndarray:
        """Each variable's score with no parents."""
        n = self.counter.n_variables
        return self.families(np.arange(n), np.empty((n, 0), dtype=np.int32))

    @cached_property
    def _entropies(self) -> np.ndarray:
        return -self.alone - self.cost * (self.counter.cards[:-1] - 1)

    def _score(self, chunk: Chunk, counts: np.ndarray) -> np.ndarray:
        starts, n_states = chunk.starts, chunk.tables.widths
        cells = starts[1:] - starts[:-1]
        priors = self._cell_priors(cells)
        totals, total_starts = row_totals(counts, starts, n_states)
        parent_terms = sum_cells(totals, total_starts, None if priors is None else priors * n_states)
        return sum_cells(counts, starts, priors) - parent_terms - self.penalty(cells, n_states)
