"""`MarkovNetworkEstimator`."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from pgmfast.core.config import check_memory
from pgmfast.core.errors import ModelError, listing
from pgmfast.core.labels import Labels
from pgmfast.core.random import RandomLike
from pgmfast.data.encoding import encode_for
from pgmfast.data.table import EncodedTable
from pgmfast.learning.fields.base import FieldEstimator, check_weight
from pgmfast.learning.fields.family import Family
from pgmfast.learning.fields.fitting import Data, covering_graph
from pgmfast.learning.fields.likelihood import observed_log_likelihood
from pgmfast.learning.network.reading import read_first
from pgmfast.models.markov_network import MarkovNetwork


class MarkovNetworkEstimator(FieldEstimator):
    """Learns a `MarkovNetwork` from every row of a table, blanks included.

    Parameters
    ----------
    structure
        Cliques, as lists of variables, every other column being independent; or a `MarkovNetwork`, for its
        scopes and states. None learns a pairwise graph by L1-penalised pseudo-likelihood, and refits it.
    method
        ``"ml"`` is maximum likelihood, with exact gradients where the graph allows and else sampled ones, on
        which ``"sampled"`` insists. ``"pseudolikelihood"`` is quick on any graph. ``"auto"`` is exact
        maximum likelihood where that is quick, and otherwise pseudo-likelihood; with hidden variables it
        is ``"ml"``.
    prior_sd
        The standard deviation of a Gaussian prior of mean zero on each log-potential. None is no prior.
    penalty
        The L1 penalty with which the graph is learned, on the scale of correlations. None chooses one for
        each variable, by extended BIC.
    latent
        Variables of `structure` that are never observed, as ``{name: number of states, or their labels}``.
    n_init
        Starts of exact EM. ``"auto"`` is 5 with a hidden variable, and otherwise 1.
    max_iter, tol
        A fit stops after `max_iter` iterations, or when slopes (in EM, gains) per unit of weight fall below
        `tol`. A stochastic fit stops when its parameters no longer drift.
    random_state
        Seeds the starts and the sampling.

    Attributes
    ----------
    model_
        The fitted network: one factor for each clique, in order, and then for each variable in none.
    method_
        What was used: ``"ml"`` (exact), ``"sampled"`` or ``"pseudolikelihood"``.
    log_likelihood_
        The total over the rows, at `model_`; None on a graph so wide that ln Z would cost more than the fit.
    penalties_
        If the graph was learned, each variable's penalty (inf if it took no neighbour); otherwise None.
    n_iter_, converged_
        Of the final fit.

    Examples
    --------
    >>> rows = {"a": [0, 0, 1, 1, 1], "b": [0, 1, 1, 1, 0]}
    >>> model = MarkovNetworkEstimator([("a", "b")]).fit(rows).model_
    >>> round(model.query(["a", "b"])[1, 1], 6)
    0.4
    """

    def __init__(
        self,
        structure: Any = None,
        method: str = "auto",
        prior_sd: float | None = None,
        penalty: float | None = None,
        latent: Mapping[Any, Any] | None = None,
        n_init: int | str = "auto",
        max_iter: int = 1000,
        tol: float = 1e-8,
        random_state: RandomLike = None,
    ):
        self.structure = structure
        self.method = method
        self.prior_sd = prior_sd
        self.penalty = penalty
        self.latent = latent
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from a table, or from states of a lattice with its sites in C order. `y` is ignored."""
        structure, states = self.structure, None
        if isinstance(structure, MarkovNetwork):
            states = structure.states
            structure = [factor.variables for factor in structure.factors if factor.variables]
        table = read_first(_flat_rows(X), sample_weight, self.latent, states)
        data = as_data(table)
        options, rng = self._begin(data)
        if structure is None and self.latent:
            raise ModelError("latent variables need a structure that says what they are joined to")
        cliques = (
            self._find_edges(data, options, rng)
            if structure is None
            else numbered_cliques(structure, table.variables)
        )
        joined = {variable for clique in cliques if len(clique) > 1 for variable in clique}
        if alone := [name for name in self.latent or () if table.variables.position(name) not in joined]:
            raise ModelError(
                f"{listing(alone)} is latent and has no neighbour, so the data say nothing about it"
            )
        cards = table.cards
        n_cells = sum(math.prod(cards[variable] for variable in clique) for clique in cliques)
        check_memory(500 * n_cells, "Fitting the tables of these cliques")
        family = Family(covering_graph(cards, cliques))
        self.model_ = MarkovNetwork.from_tables(
            table.states, family.graph, self._fit_family(family, data, options, rng)
        )
        return self

    def score_samples(self, X: Any) -> np.ndarray:
        """The log-probability of what each row shows. It needs the exact ln Z."""
        check_is_fitted(self)
        return self.model_.logpmf(_flat_rows(X))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean of `score_samples`, weighted if `sample_weight` is given."""
        check_is_fitted(self)
        return mean_log_likelihood(
            self.model_, as_data(encode_for(_flat_rows(X), self.model_.states, sample_weight=sample_weight))
        )


def _flat_rows(X: Any) -> Any:
    lattices = isinstance(X, np.ndarray) and X.ndim > 2
    return X.reshape(len(X), math.prod(X.shape[1:])) if lattices else X


def as_data(table: EncodedTable) -> Data:
    return Data(table.blocks, table.total_weight, table.rows)


def mean_log_likelihood(model: MarkovNetwork, data: Data) -> float:
    check_weight(data, "score")
    return (
        observed_log_likelihood(model.engine, model.potentials, data.blocks, data.total_weight)
        / data.total_weight
    )


def numbered_cliques(structure: Any, variables: Labels) -> list[list[int]]:
    """Cliques by the positions of their variables, from lists of names or a NetworkX graph."""
    cliques = getattr(structure, "edges", structure)
    if isinstance(cliques, str) or not isinstance(cliques, Iterable):
        raise ModelError(f"structure must be a list of cliques, not {structure!r}")
    numbered = []
    for clique in cliques:
        if isinstance(clique, str) or not isinstance(clique, Iterable):
            raise ModelError(f"a clique is a list of variables, such as [{clique!r}], not {clique!r}")
        members = [variables.position(name) for name in clique]
        if not members or len(set(members)) < len(members):
            raise ModelError(f"a clique needs at least one variable and no repeats, unlike {clique!r}")
        numbered.append(sorted(members) if isinstance(clique, set | frozenset) else members)
    return numbered
