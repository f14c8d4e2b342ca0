"""A graph from complete rows, by L1-penalised pseudo-likelihood: each variable regressed on all the others.

A lasso is solved on a small working set of predictors. One matrix product then finds, for many variables at
once, which other predictors ought to join. Each variable's penalty halves until it reaches the level of the
noise; at each, the support is refitted without shrinkage and pruned, and the best extended BIC wins.
"""

from __future__ import annotations

import math
from collections.abc import Generator
from itertools import compress
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from pgmfast._kernels.pseudolikelihood import spread_over_rows
from pgmfast.core.parallel import parallel_map, parallel_sum, split
from pgmfast.core.progress import Progress
from pgmfast.core.rows import Rows
from pgmfast.learning.fields.working_set import Predictors, WorkingSet

R = TypeVar("R")
Search: TypeAlias = Generator[
    None, np.ndarray, R
]  # yields to be sent every predictor's pull at its current fit

_SLACK = 1.01  # single-precision gradients need not call in a predictor that only ties
_FEWEST_ON_TRIAL = 8  # predictors that may join before the next refit
_BATCH_ROWS = 2**24  # over all the variables whose searches run together
_THREADED_CELLS = 20_000  # smaller regressions spend their time in the interpreter


class Neighbourhood(NamedTuple):
    gains: dict[int, float]  # each chosen neighbour's gain in log-likelihood, over its cost
    penalty: float


class FoundGraph(NamedTuple):
    edges: list[tuple[int, int]]
    penalties: np.ndarray  # each variable's chosen one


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
    searches = {
        variable: _choose_penalty(working) if penalty is None else _use_penalty(working, penalty)
        for variable, working in sets.items()
    }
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


def _choose_penalty(working: WorkingSet) -> Search[Neighbourhood]:
    """Accepted neighbours go unpenalised from then on, or their shrinkage would call in look-alikes."""
    best, best_score, penalty = Neighbourhood({}, math.inf), working.score, 1.0
    threshold = max(math.sqrt(2 * math.log(len(working.costs))) - 0.5, 2)  # few predictors pass it by chance
    pulls = yield
    while True:
        floor, room = threshold * working.noise(), max(working.n_accepted, _FEWEST_ON_TRIAL)
        penalty, improved = max(penalty / 2, floor), False
        yield from _lasso(working, penalty, pulls, room)
        if len(working.members) > working.n_accepted:
            ratios = working.accept_best()
            if improved := working.score < best_score - 0.5:
                best, best_score = Neighbourhood(ratios, penalty), working.score
            if improved or penalty > floor:
                pulls = yield
        if penalty == floor and not improved:
            return best


def _use_penalty(working: WorkingSet, penalty: float) -> Search[Neighbourhood]:
    pulls = yield
    yield from _lasso(working, penalty, pulls, math.inf)
    return Neighbourhood(dict.fromkeys(compress(working.members, working.active[1:]), 1.0), penalty)


def _lasso(working: WorkingSet, penalty: float, pulls: np.ndarray, room: float) -> Search[None]:
    """Let the strongest predictors join until none pulls harder than the penalty, or `room` have joined."""
    outside = working.predictors.candidates(working.variable)
    outside[working.members] = False
    while (waiting := np.flatnonzero(outside & (pulls > _SLACK * penalty))).size:
        joining = waiting[np.argsort(-pulls[waiting], kind="stable")[: max(len(working.members) // 2, 4)]]
        outside[joining] = False
        working.solve(joining.tolist(), penalty)
        if len(working.members) - working.n_accepted >= room:
            return
        pulls = yield
