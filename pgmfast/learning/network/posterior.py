"""Draws of a network's tables from their posterior.

Given complete counts the posterior is a product of Dirichlets. Otherwise data augmentation alternates between
drawing the blanks given the tables and the tables given the filled rows.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from pgmfast.core.config import check_memory
from pgmfast.core.errors import ConvergenceWarning, warn
from pgmfast.core.progress import Progress
from pgmfast.core.random import draw_seed
from pgmfast.core.rows import Rows
from pgmfast.density.dirichlet import DirichletRows
from pgmfast.inference.exact import ExactEngine
from pgmfast.inference.factor_graph import FactorGraph, Potentials
from pgmfast.learning.counting import count
from pgmfast.learning.network.problem import overlay
from pgmfast.learning.network.statistics import NetworkStatistics

_CELLS_PER_BATCH = 2**16
_MOST_COPIES = 2**12  # rows that a block's weights may expand into
_BURN_IN = 100
_MOST_ROUNDS = 10
_N_BATCH_MEANS = 25


def direct_draws(rows: DirichletRows, alpha: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Independent draws of the tables, without end."""
    while True:
        yield from _possible(rows.draw(alpha, rng, -(-_CELLS_PER_BATCH // len(alpha))), alpha)


def augmented_draws(
    rows: DirichletRows,
    prior: np.ndarray,
    fixed: np.ndarray | None,
    statistics: NetworkStatistics,
    values: np.ndarray,
    rng: np.random.Generator,
) -> Iterator[np.ndarray]:
    """A Markov chain of tables that starts at `values`, after its burn-in and without end."""
    part, known = statistics.part, prior + statistics.certain
    copies = statistics.rows.map(_unit_copies)

    def chain(values: np.ndarray) -> Iterator[np.ndarray]:
        while True:
            drawn = copies.sum(
                partial(_drawn_counts, part.engine, part.graph, part.gather(values), draw_seed(rng))
            )
            alpha = known + np.maximum(part.scatter(drawn), 0)
            values = overlay(_possible(rows.draw(alpha, rng), alpha), fixed)
            yield values

    return islice(chain(_possible(values, known)), _BURN_IN, None)


def posterior_sample(
    answer: Callable[[np.ndarray], np.ndarray], draws: Iterator[np.ndarray], n_draws: int, *, chained: bool
) -> np.ndarray:
    """The `answer` under `n_draws` tables, as rows; under more, if they are `chained` and mix slowly."""
    answers = [answer(next(draws))]
    check_memory(
        3 * answers[0].nbytes * n_draws * (_MOST_ROUNDS if chained else 1), "Keeping this many answers"
    )
    with Progress("Posterior draws", n_draws, unit="draw") as progress:
        for n_rounds in range(1, _MOST_ROUNDS + 1):
            for values in islice(draws, n_rounds * n_draws - len(answers)):
                answers.append(answer(values))
                progress.advance()
            sample = np.array(answers)
            if not chained or (worth := _effective_size(sample)) >= n_draws / 10:
                return sample
    warn(
        f"{len(sample)} posterior draws are worth only about {worth:.0f} independent ones, because the "
        "blanks hide most of the information; the interval may be too narrow. Raise n_draws",
        ConvergenceWarning,
    )
    return sample


def _effective_size(sample: np.ndarray) -> float:
    """The worst column's, by the method of batch means."""
    length, variances = len(sample) // _N_BATCH_MEANS, sample.var(axis=0)
    varying = variances > 1e-24
    if not length or not varying.any():
        return len(sample)
    means = sample[: length * _N_BATCH_MEANS, varying].reshape(_N_BATCH_MEANS, length, -1).mean(axis=1)
    return float(_N_BATCH_MEANS / (means.var(axis=0, ddof=1) / variances[varying]).max())


def _possible(values: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """A draw under a small Dirichlet parameter may underflow, which must not make any evidence impossible."""
    return np.maximum(values, 1e-300 * (alpha > 0))


def _unit_copies(rows: Rows) -> Rows:
    """A row of weight 3 as three rows, which each draw their own blanks.

    Where that is impossible or too many, copies keep a weight other than 1.
    """
    if rows.weights is None:
        return rows
    n_copies = np.ceil(rows.weights / max(1.0, rows.total_weight / max(_MOST_COPIES, 4 * rows.n_rows)))
    index = np.repeat(np.arange(rows.n_rows), n_copies.astype(np.int64))
    weights = rows.weights[index] / n_copies[index]
    return replace(
        rows.take(index), weights=None if (weights == 1).all() else weights, first_row=rows.first_row
    )


def _drawn_counts(
    engine: ExactEngine, graph: FactorGraph, potentials: Potentials, seed: int, rows: Rows
) -> np.ndarray:
    """The counts of the rows, with their blanks drawn from the posterior."""
    if not rows.n_rows:
        return np.zeros(graph.n_cells)
    filled = replace(rows, columns=engine.draw(potentials, rows, seed ^ rows.first_row))
    if rows.weights is None:
        return count(graph, filled)
    # One draw stands for w of them: it has their mean and variance if it counts sqrt(w) times, and its
    # expectation makes up the rest.
    roots = np.sqrt(rows.weights)
    drawn = count(graph, replace(filled, weights=roots))
    for sign in (1, -1):
        if (rest := np.maximum(sign * (rows.weights - roots), 0)).any():
            drawn += sign * engine.expected_counts(potentials, replace(rows, weights=rest))[1]
    return drawn
