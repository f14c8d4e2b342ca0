"""The steps of a fit, from encoded rows and options to a `Fit`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from math import ceil
from typing import Any, NamedTuple

import numpy as np

from pgmfast.core.config import check_memory
from pgmfast.core.errors import DataError, ModelError, listing, warn
from pgmfast.core.labels import Label, States
from pgmfast.core.random import RandomLike, as_generator
from pgmfast.data.encoding import encode_for
from pgmfast.data.table import EncodedTable
from pgmfast.learning.em import EMRun, run_em
from pgmfast.learning.network.missingness import Mechanism
from pgmfast.learning.network.optimizers import OPTIMIZERS
from pgmfast.learning.network.posterior import augmented_draws, direct_draws
from pgmfast.learning.network.problem import NetworkProblem, directed_graph, overlay, parents_in, table_rows
from pgmfast.learning.network.running import RunningCounts
from pgmfast.learning.network.skeleton import Skeleton
from pgmfast.learning.network.statistics import NetworkStatistics, families_touching, weighted_log_sum
from pgmfast.learning.priors import prior_counts, pseudo_counts
from pgmfast.models.bayesian_network import BayesianNetwork

_AUTO_RESTARTS = 10
_PASSES_FOR_A_DOMINANT_BATCH = 10
_EM_BYTES_PER_CELL = 8 * 50  # mostly the accelerator's memory of earlier steps


class Options(NamedTuple):
    """The estimator's parameters that matter once the graph is known."""

    estimate: str
    prior: Any
    missingness: Any
    optimizer: str
    n_init: int | str
    max_iter: int
    tol: float
    random_state: RandomLike
    callback: Callable[[BayesianNetwork], object] | None


@dataclass
class Fit:
    """A fitted network on integers, with what later batches and posterior draws need."""

    mechanism: Mechanism
    prior: np.ndarray
    run: EMRun
    counts: RunningCounts
    statistics: NetworkStatistics | None  # of the rows with blanks, if those were kept

    def draws(self, rng: RandomLike, data: Any = None, sample_weight: Any = None) -> Iterator[np.ndarray]:
        """Tables from the posterior given the training rows, which `data` supplies if they were not kept."""
        mechanism, generator = self.mechanism, as_generator(rng)
        rows, statistics = table_rows(mechanism.graph), self.statistics
        if self.counts.complete:
            draws = direct_draws(rows, self.prior + self.counts.observed, generator)
            return (overlay(values, mechanism.fixed) for values in draws)
        if data is not None:
            table = encode_for(data, mechanism.states, sample_weight=sample_weight)
            statistics = NetworkStatistics(mechanism.graph, mechanism.extend(table.blocks))
        if statistics is None or statistics.complete:
            raise DataError(
                "drawing from the posterior needs the training rows with their blanks, which partial_fit and "
                "a large streamed fit do not keep; pass them all as training_data="
            )
        return augmented_draws(rows, self.prior, mechanism.fixed, statistics, self.run.parameters, generator)


def network_of(mechanism: Mechanism, values: np.ndarray) -> BayesianNetwork:
    """The user's variables, without the indicators of blanks."""
    return BayesianNetwork.from_tables(
        mechanism.states, mechanism.network, values[: mechanism.network.n_cells]
    )


def fit_tables(skeleton: Skeleton, options: Options) -> Fit:
    mechanism = Mechanism(options.missingness, skeleton.table.states, skeleton.graph)
    prior = prior_counts(options.prior, options.estimate, mechanism.graph, mechanism.states)
    problem = _problem(mechanism, skeleton.table, pseudo_counts(prior, options.estimate))
    statistics = problem.statistics
    _check_mode(mechanism, statistics.observed + problem.pseudo_counts)
    if statistics.complete:
        run = _closed_form(problem, statistics.observed)
    else:
        problem.initial = mechanism.start(skeleton.initial, statistics)
        run = _climb(problem, mechanism, options, has_init=skeleton.initial is not None)
        mechanism.warn_if_unidentified(run.parameters, statistics)
    counts = _counts_of(statistics, run)
    _warn_if_unsupported(mechanism, problem, counts, run.parameters)
    return Fit(mechanism, prior, run, counts, statistics.detached())


def add_batch(fit: Fit, table: EncodedTable, options: Options) -> Fit:
    """The fit after more rows. The `table` has its variables, with the same states or more."""
    mechanism, past = _widened(fit, table.states, options.missingness)
    prior = prior_counts(options.prior, options.estimate, mechanism.graph, mechanism.states)
    pseudo = pseudo_counts(prior, options.estimate)
    problem = _problem(mechanism, table, pseudo + past.total)
    statistics = problem.statistics
    _check_mode(mechanism, past.observed + statistics.observed + pseudo)
    if statistics.complete:
        run = _closed_form(problem, statistics.observed)
    else:
        # Earlier rows act as a prior. A batch that outweighs them moves the tables far: more passes.
        share = table.total_weight / (table.total_weight + past.total_weight)
        n_passes = min(options.max_iter, ceil(_PASSES_FOR_A_DOMINANT_BATCH * share))
        problem.initial = problem.smoothed(np.maximum(problem.pseudo_counts, 0))
        run = run_em(problem, max_iter=n_passes, tol=options.tol, rng=0, quiet=True)
    counts = past.plus(_counts_of(statistics, run), mechanism.graph)
    problem.pseudo_counts = problem.free(pseudo)
    run.parameters = problem.maximize(counts.total)
    run.log_likelihood = (
        weighted_log_sum(counts.observed, run.parameters)
        if counts.complete
        else statistics.log_likelihood(run.parameters)
    )
    run.history = [run.log_likelihood + problem.log_prior(run.parameters)]
    _warn_if_unsupported(mechanism, problem, counts, run.parameters)
    return Fit(mechanism, prior, run, counts, None)


def _problem(mechanism: Mechanism, table: EncodedTable, pseudo: np.ndarray) -> NetworkProblem:
    problem = NetworkProblem(mechanism.graph, mechanism.extend(table.blocks), pseudo, fixed=mechanism.fixed)
    mechanism.check_possible(problem.statistics)
    return problem


def _closed_form(problem: NetworkProblem, counts: np.ndarray) -> EMRun:
    values = problem.maximize(counts)
    log_likelihood = weighted_log_sum(counts, values)
    return EMRun(values, log_likelihood, 1, True, [log_likelihood + problem.log_prior(values)], counts)


def _climb(problem: NetworkProblem, mechanism: Mechanism, options: Options, *, has_init: bool) -> EMRun:
    check_memory(_EM_BYTES_PER_CELL * problem.graph.n_cells, "EM on these tables")
    n_init, callback = options.n_init, options.callback
    if isinstance(n_init, str):
        n_init = _AUTO_RESTARTS if problem.hidden.any() and not has_init else 1
    return run_em(
        problem,
        n_init=n_init,
        max_iter=options.max_iter,
        tol=options.tol,
        rng=options.random_state,
        callback=None if callback is None else lambda run: callback(network_of(mechanism, run.parameters)),
        method=OPTIMIZERS[options.optimizer],
    )


def _counts_of(statistics: NetworkStatistics, run: EMRun) -> RunningCounts:
    inferred = np.maximum(run.statistics - statistics.observed, 0)
    return RunningCounts(statistics.observed, inferred, statistics.total_weight, statistics.complete)


def _widened(fit: Fit, states: Mapping[Label, States], missingness: Any) -> tuple[Mechanism, RunningCounts]:
    """The fit's graph and counts, with room for states that it has not seen."""
    old = fit.mechanism
    if states == old.states:
        return old, fit.counts
    network = directed_graph(list(map(len, states.values())), parents_in(old.network), list(states))
    new = Mechanism(missingness, states, network)
    codes = [[states[name].code(label, name) for label in labels] for name, labels in old.states.items()]
    return new, fit.counts.widened(old.graph, new.graph, codes + [[0, 1]] * len(old.columns))


def _check_mode(mechanism: Mechanism, exponents: np.ndarray) -> None:
    """The posterior density is unbounded where a probability has a negative exponent."""
    if names := _variables_with(mechanism, exponents < -1e-12):
        raise ModelError(
            f"the posterior of {listing(names)} has no mode: a cell's prior and observed counts add up to "
            "less than 1. Use prior counts of at least 1, or estimate='bayes'"
        )


def _warn_if_unsupported(
    mechanism: Mechanism, problem: NetworkProblem, counts: RunningCounts, values: np.ndarray
) -> None:
    """Name the tables with a row that is uniform for want of both data and a prior."""
    if problem.pseudo_counts.all():
        return
    graph, rows = problem.graph, problem.rows
    # Expected counts support a row only if they moved it, or if it has a hidden variable and so no others.
    moved = np.abs(values - rows.spread(1 / rows.lengths)) > 1e-9
    hidden = np.repeat(families_touching(graph, problem.hidden), np.diff(graph.table_starts))
    support = counts.observed + problem.pseudo_counts + counts.inferred * (moved | hidden)
    if names := _variables_with(mechanism, rows.spread((rows.sums(support) <= 0) & (rows.lengths > 1))):
        warn(
            f"no row shows {listing(names)} under some combinations of parents, so those rows of the tables "
            "are uniform; estimate='bayes' takes them from a prior"
        )


def _variables_with(mechanism: Mechanism, flags: np.ndarray) -> list[Label]:
    """The user's variables in whose tables a cell is flagged."""
    if not flags.any():
        return []
    flagged = np.logical_or.reduceat(flags, mechanism.graph.table_starts[:-1])
    return [name for name, flag in zip(mechanism.states, flagged) if flag]
