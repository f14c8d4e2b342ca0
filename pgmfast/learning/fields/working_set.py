"""The rows as predictors, and one variable's regression on the few of them that matter.

The regression runs over the distinct combinations that the rows show of those few.
"""

from __future__ import annotations

import math
from itertools import compress

import numpy as np

from pgmfast._kernels.pseudolikelihood import describe_groups, refine
from pgmfast.core.config import check_memory
from pgmfast.core.rows import Rows
from pgmfast.learning.fields.pseudolikelihood import row_shares
from pgmfast.learning.fields.regression import Point, Predictor, Regression
from pgmfast.learning.fields.stochastic import complete_columns

_GRAPH_PRIOR = 1.5  # an edge costs this times ln(variables) on top of BIC, as there are many to choose from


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
        for variable in np.flatnonzero(self.widths).tolist():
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
    """The predictors in hand for one variable, and the groups of rows that agree on them and on it.

    The first `n_accepted` members have proved their worth, and are no longer penalised.
    """

    members: list[int]
    regression: Regression

    def __init__(self, predictors: Predictors, variable: int):
        self.predictors, self.variable, self.costs = predictors, variable, predictors.costs(variable)
        self.n_accepted = 0
        self._regroup([])
        shares = predictors.shares[variable][predictors.shares[variable] > 0]
        self.point: Point = self.regression.at(shares * np.log(shares) @ self.regression.contrasts)

    @property
    def active(self) -> np.ndarray:
        """Which groups of coefficients are not zero, counting the intercept."""
        return np.append(True, self.regression.lengths(self.point.coefficients)[1:] > 0)

    @property
    def score(self) -> float:
        """Half the extended BIC."""
        return self.predictors.n_rows * self.point.loss + self.costs[self.members].sum()

    def solve(self, joining: list[int], penalty: float) -> None:
        """The lasso, with some more members."""
        self._split_by(joining)
        self.members = self.members + joining
        self.regression, start = self._regression(), self.point.coefficients
        start = np.append(start, np.zeros(self.regression.starts[-1] - len(start)))
        self.point = self.regression.solve(start, penalty, 1 + self.n_accepted)[0]

    def accept_best(self) -> dict[int, float]:
        """Refit the lasso's support, and keep only what gains more than it costs. Returns those ratios."""
        active = self.active
        support = list(compress(self.members, active[1:]))
        start = self.point.coefficients[np.repeat(active, self.regression.sizes)]
        point, gains = self.regression.restricted(active).prune(start, np.append(0, self.costs[support]))
        ratios = {member: gain / self.costs[member] for member, gain in zip(support, gains[1:]) if gain > 0}
        if len(ratios) < len(self.members):
            self._regroup(list(ratios))
        self.point, self.n_accepted = self.regression.at(point.coefficients), len(ratios)
        return ratios

    def noise(self) -> float:
        """The standard error of the gradient of a predictor that adds nothing."""
        variance = (self.regression.residuals(self.point) ** 2 @ self.regression.weights).mean()
        return math.sqrt(max(variance, 0.01) / self.predictors.n_rows)

    def _regroup(self, members: list[int]) -> None:
        self.groups, self._n_groups = np.zeros(self.predictors.rows.n_rows, dtype=np.int32), 1
        self._split_by([self.variable, *members])
        self.members = members
        self.regression = self._regression()

    def _split_by(self, variables: list[int]) -> None:
        rows = self.predictors.rows
        for variable in variables:
            card = rows.cards[variable]
            table = np.empty(self._n_groups * card, dtype=np.int32)
            self._n_groups = refine(rows.view, variable, card, self.groups, self._n_groups, table)

    def _regression(self) -> Regression:
        source, variable = self.predictors, self.variable
        widths = [1, *source.widths[self.members].tolist()]
        n_coefficients = sum(widths) * int(source.widths[variable])
        check_memory(32 * (n_coefficients**2 + self._n_groups * sum(widths)), "Learning the graph")
        rows, weights = np.empty(self._n_groups, dtype=np.int32), np.empty(self._n_groups)
        describe_groups(self.groups, source.weights, rows, weights)
        intercept = Predictor(np.zeros(len(rows), dtype=np.int8), np.ones((1, 1)))
        members = [Predictor(source.columns[m].take(rows), source.contrasts[m]) for m in self.members]
        shown = source.shares[variable] > 0
        states = (np.cumsum(shown) - 1)[source.columns[variable][rows]]
        return Regression(
            [intercept, *members], source.contrasts[variable][shown], states, weights, source.n_rows
        )


def _contrasts(shares: np.ndarray) -> np.ndarray:
    """Helmert's contrasts, each state against those before it, made orthonormal under `shares`."""
    shown = np.flatnonzero(shares)
    own, before = shares[shown[1:]], np.cumsum(shares[shown])[:-1]
    contrasts = np.zeros((len(shares), len(own)))
    contrasts[shown] = (
        np.eye(len(shown), len(own), -1) * before - np.triu(np.ones((len(shown), len(own)))) * own
    )
    return contrasts / np.sqrt(own * before * (own + before))
