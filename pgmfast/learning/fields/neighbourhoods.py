"""A graph from complete rows, by L1-penalised pseudo-likelihood: each variable regressed on all the others.

A regression runs on a small working set of predictors, over the distinct combinations that the rows show of
them. One matrix product then finds, for many variables at once, which other predictors ought to join. Each
variable's penalty falls step by step to the level of the noise; every new support is refitted without
shrinkage and pruned, and the one with the best extended BIC is kept.
"""

from __future__ import annotations

import math
from collections.abc import Generator
from typing import NamedTuple

import numpy as np

from pgmfast._kernels.pseudolikelihood import describe_groups, refine, spread_over_rows
from pgmfast.core.config import check_memory
from pgmfast.core.parallel import parallel_map, parallel_sum, split
from pgmfast.core.progress import Progress
from pgmfast.core.rows import Rows
from pgmfast.learning.fields.pseudolikelihood import row_shares
from pgmfast.learning.fields.regression import Point, Regression
from pgmfast.learning.fields.stochastic import complete_columns

PENALTIES = 0.5 ** np.arange(1, 25)  # on the scale of correlations

_GRAPH_PRIOR = 1.5  # an edge costs this times ln(variables) on top of BIC, as there are many to choose from
_SLACK = 1.01  # single-precision gradients need not call in a predictor that only ties
_BATCH_ROWS = 2**24  # over all the variables whose searches run together
_THREADED_CELLS = 20_000  # smaller regressions spend their time in the interpreter


class Neighbourhood(NamedTuple):
    gains: dict[int, float]  # each chosen neighbour's gain in log-likelihood, over its cost
    penalty: float


class FoundGraph(NamedTuple):
    edges: list[tuple[int, int]]
    penalties: np.ndarray  # each variable's chosen one


class Predictors:
    """Every variable as features of mean 0 and unit covariance: one fewer than the states that it shows."""

    def __init__(self, rows: Rows, n_rows: float, doubt: np.ndarray | None):
        self.rows, self.n_rows, self.weights = rows, n_rows, row_shares(rows)
        self.columns = complete_columns(rows)
        self.shares = [np.bincount(column, self.weights) for column in self.columns]
        self.widths = np.array([np.count_nonzero(shares) - 1 for shares in self.shares])
        self.entropies = np.array([-(p[p > 0] @ np.log(p[p > 0])) for p in self.shares])
        self.doubt = np.ones(len(self.columns)) if doubt is None else doubt
        for variable in range(len(self.columns)):  # an identifier, say, whose edges could never pay
            if not self.candidates(variable).any():
                self.widths[variable] = 0
        self.starts = np.cumsum([1, *self.widths])  # feature 0 is the intercept
        check_memory(4 * rows.n_rows * int(self.starts[-1] + 3 * self.widths.max()), "Learning the graph")
        self.contrasts = [
            _contrasts(p) if width else p[:, None] for p, width in zip(self.shares, self.widths)
        ]
        self.features = np.ones((self.starts[-1], rows.n_rows), dtype=np.float32)
        for variable in np.flatnonzero(self.widths):
            own = self.features[self.starts[variable] : self.starts[variable + 1]]
            self.contrasts[variable].T.astype(np.float32).take(self.columns[variable], 1, own, "clip")

    def costs(self, variable: int) -> np.ndarray:
        """What an edge to each other variable must gain in log-likelihood."""
        bic = self.widths[variable] * self.widths * math.log(max(self.n_rows, 2)) / 2
        return (
            (bic + _GRAPH_PRIOR * math.log(max(len(self.widths) - 1, 1))) * self.doubt * self.doubt[variable]
        )

    def candidates(self, variable: int) -> np.ndarray:
        """No edge gains more than the entropy of either end."""
        possible = self.costs(variable) < self.n_rows * np.minimum(self.entropies, self.entropies[variable])
        possible[variable] = False
        return possible & (self.widths > 0) & (self.widths[variable] > 0)

    def pulls(self, gradient: np.ndarray) -> np.ndarray:
        """Each variable's root mean square in a (contrasts, features) gradient."""
        totals = np.cumsum((gradient**2).mean(axis=0))
        return np.sqrt(np.diff(totals[self.starts - 1]) / np.maximum(self.widths, 1))


class WorkingSet:
    """The predictors in hand for one variable, and the groups of rows that agree on them and on it."""

    def __init__(self, predictors: Predictors, variable: int):
        self.predictors, self.variable = predictors, variable
        self.members: list[int] = []
        self.groups, self._n_groups = np.zeros(predictors.rows.n_rows, dtype=np.int32), 1
        self._split_by(variable)
        self.regression = self._regression()
        shares, contrasts = predictors.shares[variable], predictors.contrasts[variable]
        self.point: Point = self.regression.at(
            shares[shares > 0] * np.log(shares[shares > 0]) @ contrasts[shares > 0]
        )

    @property
    def active(self) -> np.ndarray:
        """Which groups of coefficients are not zero, counting the intercept."""
        return np.append(True, self.regression.lengths(self.point.coefficients)[1:] > 0)

    def solve(self, joining: list[int], penalty: float) -> None:
        start = self.point.coefficients
        if joining:
            for member in joining:
                self._split_by(member)
            self.members += joining
            self.regression = self._regression()
            start = np.append(start, np.zeros(self.regression.starts[-1] - len(start)))
        self.point = self.regression.solve(start, penalty)[0]

    def noise(self) -> float:
        """The standard error of the gradient of a predictor that adds nothing."""
        variance = (self.regression.residuals(self.point) ** 2 @ self.regression.weights).mean()
        return math.sqrt(max(variance, 0.01) / self.predictors.n_rows)

    def _split_by(self, variable: int) -> None:
        rows = self.predictors.rows
        table = np.empty(self._n_groups * rows.cards[variable], dtype=np.int32)
        self._n_groups = refine(rows.view, variable, rows.cards[variable], self.groups, self._n_groups, table)

    def _regression(self) -> Regression:
        source, variable = self.predictors, self.variable
        widths = [1, *source.widths[self.members].tolist()]
        n_coefficients = sum(widths) * int(source.widths[variable])
        check_memory(32 * (n_coefficients**2 + self._n_groups * sum(widths)), "Learning the graph")
        rows, weights = np.empty(self._n_groups, dtype=np.int32), np.empty(self._n_groups)
        describe_groups(self.groups, source.weights, rows, weights)
        own = [0, *(k for member in self.members for k in range(*source.starts[member : member + 2]))]
        features = np.array([source.features[k].take(rows) for k in own], dtype=np.float64)
        shown = source.shares[variable] > 0
        states = (np.cumsum(shown) - 1)[source.columns[variable][rows]]
        return Regression(features, widths, source.contrasts[variable][shown], states, weights, source.n_rows)


def learn_graph(
    rows: Rows, n_rows: float, penalty: float | None, doubt: np.ndarray | None = None
) -> FoundGraph:
    """The pairs that depend on each other given the rest, in rows that are worth `n_rows` independent ones.

    A given `penalty` keeps the plain lasso's edges that both ends choose. `doubt` multiplies the costs of a
    variable's edges.
    """
    predictors = Predictors(rows, n_rows, doubt)
    variables = np.flatnonzero(predictors.widths).tolist()
    size = min(max(_BATCH_ROWS // rows.n_rows, 8), 128)
    found: dict[int, Neighbourhood] = {}
    with Progress("Learning the graph", len(variables), "variable") as progress:
        for start in range(0, len(variables), size):
            found |= _select_together(predictors, variables[start : start + size], penalty)
            progress.advance(len(variables[start : start + size]))
    support: dict[tuple[int, int], float] = {}
    for variable, own in found.items():
        for other, gain in own.gains.items():
            pair = min(variable, other), max(variable, other)
            support[pair] = support.get(pair, 0) + gain
    penalties = [found[v].penalty if v in found else math.inf for v in range(len(rows.cards))]
    # An edge needs both ends, or else twice its cost from one.
    return FoundGraph(sorted(pair for pair, total in support.items() if total >= 2), np.array(penalties))


def _select_together(
    predictors: Predictors, variables: list[int], penalty: float | None
) -> dict[int, Neighbourhood]:
    """Advance the variables' searches in step, so that their gradients come from one matrix product."""
    sets = {variable: WorkingSet(predictors, variable) for variable in variables}
    searches = {variable: _select(working, penalty) for variable, working in sets.items()}
    found: dict[int, Neighbourhood] = {}

    def advance(task: tuple[int, np.ndarray]) -> None:
        variable, gradient = task
        try:
            searches[variable].send(predictors.pulls(gradient))
        except StopIteration as finished:
            found[variable] = finished.value

    for search in searches.values():
        next(search)
    while waiting := [variable for variable in variables if variable not in found]:
        gradients = _gradients(predictors, [sets[variable] for variable in waiting])
        heavy = np.mean([sets[variable].regression.features.size for variable in waiting]) > _THREADED_CELLS
        parallel_map(advance, list(zip(waiting, gradients)), max_threads=None if heavy else 1)
    return found


def _gradients(predictors: Predictors, sets: list[WorkingSet]) -> list[np.ndarray]:
    """For each regression, its loss's gradient for all features, as (contrasts, features)."""
    residuals = [(own.groups, own.regression.residuals(own.point)) for own in sets]
    ends = np.cumsum([len(by_group) for _, by_group in residuals])

    def multiply(chunk: tuple[int, int]) -> np.ndarray:
        by_row = np.empty((ends[-1], chunk[1] - chunk[0]), dtype=np.float32)
        for (groups, by_group), end in zip(residuals, ends):
            spread_over_rows(
                by_group, groups, predictors.weights, chunk[0], by_row[end - len(by_group) : end]
            )
        return (by_row @ predictors.features[:, slice(*chunk)].T).astype(np.float64)

    ns_per_row = ends[-1] * (0.5 + 0.03 * len(predictors.features))
    chunks = split(predictors.rows.n_rows, ns_per_row, ns_per_chunk=2e3 * len(sets))
    return np.split(parallel_sum(multiply, chunks), ends[:-1])


def _select(working: WorkingSet, given: float | None) -> Generator[None, np.ndarray, Neighbourhood]:
    """One variable's path. It yields whenever it needs every predictor's pull at the current fit."""
    predictors, variable = working.predictors, working.variable
    outside, costs = predictors.candidates(variable), predictors.costs(variable)
    threshold = max(math.sqrt(2 * math.log(len(costs))) - 0.5, 2)  # few of all predictors pass it by chance
    best, best_score, scored = Neighbourhood({}, math.inf), predictors.n_rows * working.point.loss, set()
    pulls = yield
    for step in PENALTIES:
        floor = threshold * working.noise() if given is None else given
        penalty, solved = max(step, floor), not working.members
        while True:
            waiting = np.flatnonzero(outside & (pulls > _SLACK * penalty))
            if solved and not waiting.size:
                break
            joining = waiting[np.argsort(-pulls[waiting], kind="stable")[: max(len(working.members) // 2, 4)]]
            outside[joining], solved = False, True
            working.solve(joining.tolist(), penalty)
            pulls = yield
        active = working.active
        support = np.array(working.members, dtype=int)[active[1:]]
        if given is not None:
            best = Neighbourhood(dict.fromkeys(support.tolist(), 1.0), given)
        elif not scored.issuperset(support.tolist()):
            scored.update(support.tolist())
            start = working.point.coefficients[np.repeat(active, working.regression.sizes)]
            score, gains = working.regression.restricted(active).prune(start, np.append(0, costs[support]))
            if score < best_score - 0.5:
                chosen = {int(u): float(gain / costs[u]) for u, gain in zip(support, gains[1:]) if gain > 0}
                best, best_score = Neighbourhood(chosen, float(penalty)), score
        if penalty == floor:
            break
    return best


def _contrasts(shares: np.ndarray) -> np.ndarray:
    """Helmert's contrasts, each state against those before it, orthonormal under `shares`: (states, width)."""
    shown = np.flatnonzero(shares)
    own, before = shares[shown[1:]], np.cumsum(shares[shown])[:-1]
    contrasts = np.zeros((len(shares), len(own)))
    contrasts[shown] = (
        np.eye(len(shown), len(own), -1) * before - np.triu(np.ones((len(shown), len(own)))) * own
    )
    return contrasts / np.sqrt(own * before * (own + before))
