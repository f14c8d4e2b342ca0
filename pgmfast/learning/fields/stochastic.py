"""Fits that sample what they cannot sum: the blanks of each row, and the model's own marginals."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pgmfast.core.progress import Progress
from pgmfast.core.random import draw_seed
from pgmfast.core.rows import Rows, code_dtype
from pgmfast.inference.factor_graph import FactorGraph, Potentials
from pgmfast.inference.gibbs import RowResampler
from pgmfast.learning.counting import count
from pgmfast.learning.fields.family import Estimate, Family
from pgmfast.learning.fields.pseudolikelihood import Blankets, PseudoLikelihood

_FEWEST_CELLS = 2**16  # small tables are imputed several times over, which averages out noise cheaply
_MOST_COPIES = 200_000  # a heavy row is imputed once per unit of weight, up to this many copies in all
_MODEL_CHAIN_CELLS = 2**17
_SWEEPS = 2
_WEAK_PRIOR_SD = 3.0  # keeps a point from which chains start away from zeros that would trap them


class Imputation:
    """Rows whose blanks hold a current guess, which Gibbs sweeps renew. `completed` has no blanks."""

    def __init__(self, rows: Rows, rng: np.random.Generator):
        self.rng, self.any_blank = rng, blank_rows(rows)
        if not self.any_blank.any():
            self.rows = self.completed = rows
            self.independent_weight = rows.total_weight
            return
        weights = np.ones(rows.n_rows) if rows.weights is None else rows.weights
        blank_weight = weights[self.any_blank].sum()
        wanted = min(
            max(blank_weight, min(_FEWEST_CELLS / len(rows.cards), 8 * rows.total_weight)), _MOST_COPIES
        )
        copies = np.where(self.any_blank, np.ceil(weights * (wanted / blank_weight) - 1e-9), 1).astype(
            np.int64
        )
        copies = np.maximum(copies, 1)
        index = np.repeat(np.arange(rows.n_rows), copies)
        self.rows = replace(rows.take(index), weights=(weights / copies)[index])
        # The number of rows that would be as noisy as the guesses are, if that is less than the weight.
        self.independent_weight = rows.total_weight / max((weights / copies)[self.any_blank].max(), 1)
        columns = [self._guess(column, card) for column, card in zip(self.rows.columns, rows.cards)]
        self.completed = replace(self.rows, columns=columns)

    def renew(self, resample: RowResampler, potentials: Potentials, n_sweeps: int = _SWEEPS) -> None:
        if self.completed is not self.rows:
            columns = resample(
                potentials, self.rows, complete_columns(self.completed), n_sweeps, draw_seed(self.rng)
            )
            self.completed = replace(self.rows, columns=columns)

    def break_symmetry(self, hidden: np.ndarray, blankets: Blankets) -> None:
        """Make each hidden variable a noisy copy of some neighbours: pure noise would be a saddle point."""
        columns, cards = complete_columns(self.completed), self.rows.cards
        for variable in np.flatnonzero(hidden).tolist():
            neighbours = blankets.variables[blankets.starts[variable] : blankets.starts[variable + 1]]
            copy, n_values = np.zeros(self.rows.n_rows, dtype=np.int64), 1
            for other in self.rng.permutation(neighbours[~hidden[neighbours]]):
                if n_values < cards[variable]:
                    copy, n_values = copy * cards[other] + columns[other], n_values * cards[other]
            if n_values > 1:
                np.copyto(
                    columns[variable], copy % cards[variable], "unsafe", self.rng.random(len(copy)) < 0.7
                )

    def _guess(self, column: np.ndarray | None, card: int) -> np.ndarray:
        """Blanks drawn from the column's own values."""
        if column is None or not (seen := column[column >= 0]).size:
            return self.rng.integers(card, size=self.rows.n_rows, dtype=code_dtype(card))
        guess = column.copy()
        guess[column < 0] = self.rng.choice(seen, len(column) - len(seen))
        return guess


def blank_rows(rows: Rows) -> np.ndarray:
    """Whether each row has a blank."""
    if any(column is None for column in rows.columns):
        return np.ones(rows.n_rows, dtype=bool)
    lowest, columns = np.zeros(rows.n_rows, dtype=np.int32), complete_columns(rows)
    step = max(2**22 // max(rows.n_rows, 1), 1)
    for start in range(0, len(columns), step):
        np.minimum(lowest, np.min(columns[start : start + step], axis=0), out=lowest)
    return lowest < 0


def complete_columns(rows: Rows) -> list[np.ndarray]:
    return [column for column in rows.columns if column is not None]


class StochasticEM:
    """Steps that redraw the blanks and then raise the pseudo-likelihood of the completed rows."""

    def __init__(self, family: Family, imputation: Imputation):
        self.family, self.imputation = family, imputation
        self.blankets, self.resample = Blankets(family.graph), RowResampler(family.graph)
        # One unlucky draw must not empty a cell for good, so there is always some prior.
        weak = 1 / (_WEAK_PRIOR_SD**2 * imputation.independent_weight)
        self._guarded = replace(family, precision=family.precision or weak)
        # Fixed units keep the parameters from wandering in directions that leave the distribution unchanged.
        self._first_shares = self.shares()

    def fit(self, start: np.ndarray, max_iter: int = 15) -> np.ndarray:
        rows, tol = self.imputation.completed, 0.03 / self.imputation.independent_weight**0.5
        objective = PseudoLikelihood(self.blankets, rows)
        return self._guarded.maximise(objective, self._first_shares, start, max_iter, tol).parameters

    def step(self, parameters: np.ndarray) -> np.ndarray:
        self.imputation.renew(self.resample, self.family.potentials(parameters))
        return self.fit(parameters)

    def shares(self) -> np.ndarray:
        return cell_shares(self.family.graph, self.imputation.completed)

    def run(self, start: np.ndarray, max_iter: int) -> Estimate:
        scales = self.family.scales(self._first_shares)
        return average_when_steady(self.step, start, scales, self.imputation, 10, max_iter)


def fit_by_sampling(em: StochasticEM, start: np.ndarray, max_iter: int) -> Estimate:
    """Maximum likelihood by gradient steps, with the model's marginals taken from chains that never restart.

    The chains start at rows of the data, and `start` should already be near the answer.
    """
    family, imputation, graph = em.family, em.imputation, em.family.graph
    rows, rng = imputation.completed, imputation.rng
    n_chains = int(np.clip(_MODEL_CHAIN_CELLS // graph.n_variables, 2, 4096))
    chances = None if rows.weights is None else rows.weights / rows.total_weight
    state = np.array(complete_columns(rows.take(rng.choice(rows.n_rows, n_chains, p=chances))))
    chains = Rows(list(state), rows.cards, n_chains)  # views that follow the state, and are set up once
    unobserved = Rows([None] * graph.n_variables, rows.cards, n_chains)
    shares = em.shares()
    scales = family.scales(shares, floor=4 / n_chains)
    rates = scales**2 / (1 + em.blankets.degrees.max())  # a variable's factors all push it at once

    def step(parameters: np.ndarray) -> np.ndarray:
        nonlocal shares
        potentials = family.potentials(parameters)
        state[:] = em.resample(potentials, unobserved, complete_columns(chains), _SWEEPS, draw_seed(rng))
        if imputation.completed is not imputation.rows:
            imputation.renew(em.resample, potentials, 1)
            shares = em.shares()
        return parameters + rates * family.slope(parameters, shares - cell_shares(graph, chains))

    return average_when_steady(step, start, scales, imputation, 60, max_iter)


def cell_shares(graph: FactorGraph, rows: Rows) -> np.ndarray:
    return count(graph, rows) / rows.total_weight


def average_when_steady(
    step: Callable[[np.ndarray], np.ndarray],
    parameters: np.ndarray,
    scales: np.ndarray,
    imputation: Imputation,
    window: int,
    max_iter: int,
) -> Estimate:
    """Average a noisy iteration over growing windows, until two in a row agree, and return the last mean.

    They agree if their means differ by less than the jitter within a window, or by less than the data could
    tell. A steady drift makes the squared difference over 7 times the variance; noise, well under once.
    """
    previous, n_iter, negligible = None, 0, 0.25 / imputation.independent_weight
    with Progress("Stochastic fit") as progress:
        while True:
            origin, length = parameters, min(window, max_iter - n_iter)
            sums, squares = np.zeros((2, len(parameters)))
            for _ in range(length):
                parameters = step(parameters)
                sums += parameters - origin
                squares += (parameters - origin) ** 2
                progress.advance()
            mean, n_iter = origin + sums / length, n_iter + length
            steady = False
            if previous is not None:
                jitter = (squares / length - (sums / length) ** 2) / scales**2
                steady = bool((((mean - previous) / scales) ** 2).mean() <= jitter.mean() + negligible)
                window *= 2
            if steady or n_iter >= max_iter:
                return Estimate(mean, n_iter, steady)
            previous = mean
            window = window if max_iter - n_iter >= 2 * window else max_iter - n_iter
