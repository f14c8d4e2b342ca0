"""The four settings of learning: the graph known or not, the rows complete or not."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from pgmfast.core.errors import ConvergenceWarning, ModelError, TooLargeError, warn
from pgmfast.core.progress import Progress
from pgmfast.core.rows import Rows
from pgmfast.data.blocks import Blocks
from pgmfast.inference.factor_graph import Evidence, FactorGraph
from pgmfast.learning.counting import count, distinct_rows, merge_repeats
from pgmfast.learning.em import run_em
from pgmfast.learning.fields.family import Estimate, Family, Objective
from pgmfast.learning.fields.likelihood import (
    FieldProblem,
    log_likelihood,
    observed_log_likelihood,
)
from pgmfast.learning.fields.neighbourhoods import FoundGraph, learn_graph
from pgmfast.learning.fields.pseudolikelihood import Blankets, PseudoLikelihood
from pgmfast.learning.fields.stochastic import Imputation, StochasticEM, blank_rows, fit_by_sampling

_MOST_GRAPH_ROUNDS, _VOTING_ROUNDS = 10, 3
_STARTS_WITH_HIDDEN = 5


class _Budget(NamedTuple):
    """The most that exact inference may take."""

    products: float  # in one pass
    e_step_ns: float
    factors_to_plan: float


_QUICK_FIT = _Budget(2e6, 5e8, 20_000)  # a fit makes a hundred passes or so
_PATIENT_FIT = _Budget(1e9, 2e10, math.inf)
_ONE_PASS = _Budget(1e8, 5e9, 20_000)


class Options(NamedTuple):
    method: str
    prior_sd: float | None
    penalty: float | None
    n_init: int | str
    max_iter: int
    tol: float


class Data(NamedTuple):
    blocks: Blocks[Rows]
    total_weight: float
    in_memory: Callable[[], Rows]


class FieldFit(NamedTuple):
    estimate: Estimate
    method: str  # "ml", "sampled" or "pseudolikelihood"
    log_likelihood: float | None


def find_graph(data: Data, options: Options, rng: np.random.Generator) -> FoundGraph:
    """With blanks, stochastic EM: learn from completed rows, and complete them anew under what is learned."""
    imputation = Imputation(distinct_rows(data.in_memory()), rng)
    n_rows, cards = imputation.independent_weight, imputation.rows.cards
    if imputation.completed is imputation.rows:
        return learn_graph(imputation.rows, n_rows, options.penalty)
    # A guess echoes the edges under which it was drawn, so those of often blank variables must gain more.
    seen = [
        0 if column is None else np.average(column >= 0, weights=imputation.rows.weights)
        for column in imputation.rows.columns
    ]
    doubt = np.maximum(seen, 1e-3) ** -1.5
    recent: list[FoundGraph] = []
    for _ in range(_MOST_GRAPH_ROUNDS):
        recent = [*recent, learn_graph(imputation.completed, n_rows, options.penalty, doubt)][
            -_VOTING_ROUNDS:
        ]
        if len(recent) == _VOTING_ROUNDS and all(found.edges == recent[0].edges for found in recent):
            break
        em = StochasticEM(Family(covering_graph(cards, recent[-1].edges)), imputation)
        parameters = em.fit(np.zeros(em.family.n_parameters), 100)
        for _ in range(5):
            parameters = em.step(parameters)
    votes = Counter(edge for found in recent for edge in found.edges)
    return recent[-1]._replace(edges=sorted(edge for edge, n in votes.items() if 2 * n > len(recent)))


def covering_graph(cards: Sequence[int], cliques: Sequence[Sequence[int]]) -> FactorGraph:
    """A factor for each clique, and then one for each variable that is in none."""
    covered = {variable for clique in cliques for variable in clique}
    return FactorGraph(cards, [*cliques, *([v] for v in range(len(cards)) if v not in covered)])


def fit_family(family: Family, data: Data, options: Options, rng: np.random.Generator) -> FieldFit:
    """The parameters of a known graph."""
    if options.prior_sd is not None:
        family = replace(family, precision=1 / (options.prior_sd**2 * data.total_weight))
    complete = not data.blocks.sum(_count_blank_rows)
    hidden = (
        np.zeros(family.graph.n_variables, dtype=bool) if complete else data.blocks.sum(_count_shown) == 0
    )
    patient = options.method == "ml" or (options.method == "auto" and bool(hidden.any()))
    with_blanks = None if complete else data
    exact = _exact_is_affordable(family, with_blanks, _PATIENT_FIT if patient else _QUICK_FIT)
    method = _choose_method(options.method, exact, bool(hidden.any()))
    if method == "ml" and not complete:
        return _fit_by_em(family, data, options, rng, bool(hidden.any()))
    if method == "sampled" or not complete:
        estimate = _fit_stochastically(family, data, options, rng, hidden, sampled=method == "sampled")
    else:
        estimate = _fit_complete(family, data, options, pseudo=method != "ml")
    if not estimate.converged and options.tol > 0:
        warn(f"the fit did not converge in {estimate.n_iter} iterations; raise max_iter", ConvergenceWarning)
    if not exact and not _exact_is_affordable(family, with_blanks, _ONE_PASS):
        return FieldFit(estimate, method, None)
    potentials = family.potentials(estimate.parameters)
    return FieldFit(
        estimate, method, observed_log_likelihood(family.engine, potentials, data.blocks, data.total_weight)
    )


def _choose_method(asked: str, exact: bool, hidden: bool) -> str:
    if asked == "pseudolikelihood" and hidden:
        raise ModelError(
            "pseudo-likelihood cannot identify a variable that is never observed; use method='ml'"
        )
    if asked in ("auto", "ml"):
        return "ml" if exact else "sampled" if asked == "ml" or hidden else "pseudolikelihood"
    return asked


def _fit_complete(family: Family, data: Data, options: Options, *, pseudo: bool) -> Estimate:
    shares = data.blocks.sum(partial(count, family.graph)) / data.total_weight
    objective: Objective = partial(log_likelihood, family, shares)
    if pseudo:
        objective = PseudoLikelihood(Blankets(family.graph), merge_repeats(data.in_memory()))
    with Progress("Fitting") as progress:
        start = np.zeros(family.n_parameters)
        return family.maximise(objective, shares, start, options.max_iter, options.tol, progress)


def _fit_by_em(
    family: Family, data: Data, options: Options, rng: np.random.Generator, hidden: bool
) -> FieldFit:
    n_init = int(options.n_init) if options.n_init != "auto" else _STARTS_WITH_HIDDEN if hidden else 1
    problem = FieldProblem(family, data.blocks.map(merge_repeats), data.total_weight, hidden)
    run = run_em(problem, n_init=n_init, max_iter=options.max_iter, tol=options.tol, rng=rng)
    return FieldFit(Estimate(run.parameters, run.n_iter, run.converged), "ml", run.log_likelihood)


def _fit_stochastically(
    family: Family,
    data: Data,
    options: Options,
    rng: np.random.Generator,
    hidden: np.ndarray,
    *,
    sampled: bool,
) -> Estimate:
    imputation = Imputation(distinct_rows(data.in_memory()), rng)
    em = StochasticEM(family, imputation)
    imputation.break_symmetry(hidden, em.blankets)
    start = em.fit(np.zeros(family.n_parameters), 200)
    if not sampled:
        return em.run(start, options.max_iter)
    if imputation.completed is not imputation.rows:
        start = em.run(start, 20).parameters
    return fit_by_sampling(em, start, options.max_iter)


def _exact_is_affordable(family: Family, with_blanks: Data | None, budget: _Budget) -> bool:
    """Whether exact passes fit in memory, and in the budget."""
    graph, engine = family.graph, family.engine
    if graph.n_factors > budget.factors_to_plan:
        return False
    try:
        if engine.tree_cost() > budget.products:
            return False
        engine.factor_marginals(family.potentials(np.zeros(family.n_parameters)), Evidence.empty(graph))
    except TooLargeError:
        return False
    return with_blanks is None or with_blanks.blocks.sum(partial(_e_step_ns, family)) < budget.e_step_ns


def _e_step_ns(family: Family, rows: Rows) -> float:
    rows = merge_repeats(rows)
    return family.engine.row_cost(rows) * rows.n_rows if rows.n_rows else 0.0


def _count_blank_rows(rows: Rows) -> int:
    return int(blank_rows(rows).sum())


def _count_shown(rows: Rows) -> np.ndarray:
    return np.array([0 if column is None else np.count_nonzero(column >= 0) for column in rows.columns])
