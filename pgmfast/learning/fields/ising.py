"""`IsingEstimator`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from pgmfast.core.errors import ModelError
from pgmfast.core.labels import Labels
from pgmfast.core.random import RandomLike
from pgmfast.inference.spins.tables import BOND_SIGNS, SITE_SIGNS, spin_graph
from pgmfast.learning.fields.base import FieldEstimator
from pgmfast.learning.fields.family import Family
from pgmfast.learning.fields.markov import mean_log_likelihood, numbered_cliques
from pgmfast.learning.fields.spin_data import SpinColumns, read_spins
from pgmfast.models.ising import Ising
from pgmfast.models.ising_arguments import as_lattice


class IsingEstimator(FieldEstimator):
    """Learns an `Ising` model from rows of spins, blanks included.

    The rows are an array of -1 and +1 (or 0 and 1, or booleans) with NaN for a blank, of shape ``(n, sites)``
    or ``(n, *lattice shape)``; or any table whose columns have two states, the second being +1
    unless the labels are those numbers.

    Parameters
    ----------
    structure
        Pairs of sites or of column names; a sparse or square matrix that is not zero where sites are joined;
        an `Ising`, for its graph or lattice; or ``"lattice"``, for one in the shape of a row. None learns the
        graph by L1-penalised pseudo-likelihood, and refits it.
    method
        ``"auto"``, ``"ml"``, ``"sampled"`` or ``"pseudolikelihood"``, as for `MarkovNetworkEstimator`.
    tied
        Whether all bonds share one coupling and all sites one field. With ``"axes"``, each axis of a lattice
        has its own coupling. A tied lattice can be learned from a single large image.
    periodic
        For ``structure="lattice"``.
    prior_sd
        The standard deviation of a Gaussian prior of mean zero on each field and coupling.
    penalty, n_init, max_iter, tol, random_state
        As for `MarkovNetworkEstimator`. A site that is always blank is a hidden variable.

    Attributes
    ----------
    model_
        The fitted `Ising`.
    feature_names_in_
        The column of each site, if the rows were a table.
    method_, log_likelihood_, penalties_, n_iter_, converged_
        As for `MarkovNetworkEstimator`.

    Examples
    --------
    >>> spins = Ising.lattice(4, coupling=0.5).sample(5000, rng=0)
    >>> (IsingEstimator().fit(spins).model_.couplings.toarray()[1] * 2).round()
    array([1., 0., 1., 0.])
    """

    def __init__(
        self,
        structure: Any = None,
        method: str = "auto",
        tied: bool | str = False,
        periodic: bool | Sequence[bool] = False,
        prior_sd: float | None = None,
        penalty: float | None = None,
        n_init: int | str = "auto",
        max_iter: int = 1000,
        tol: float = 1e-8,
        random_state: RandomLike = None,
    ):
        self.structure = structure
        self.method = method
        self.tied = tied
        self.periodic = periodic
        self.prior_sd = prior_sd
        self.penalty = penalty
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from rows of spins. `y` is ignored."""
        data, columns = read_spins(X, sample_weight)
        options, rng = self._begin(data)
        graph: _Graph
        if self.structure is None:
            graph = _Graph(columns.n_sites, self._find_edges(data, options, rng))
        else:
            graph = _given_graph(self.structure, self.periodic, columns)
        if self.tied not in (False, True, "axes") or (
            self.tied == "axes" and not isinstance(graph, _Lattice)
        ):
            raise ModelError(f"tied must be False, True or, for a lattice, 'axes'; not {self.tied!r}")
        tables = spin_graph(graph.n_sites, *graph.ends)
        if self.tied:
            kinds = graph.kinds if self.tied == "axes" else np.zeros_like(graph.kinds)
            shared = np.append(np.zeros(graph.n_sites, dtype=int), 1 + kinds)
            family = Family(tables, design=_signs(graph.n_sites, len(kinds), shared))
            values = self._fit_family(family, data, options, rng)[shared]
        else:  # whole tables are better conditioned than fields and couplings, when spins are mostly alike
            family = Family(tables, readout=_readout(graph.n_sites, graph.ends))
            values = family.read(self._fit_family(family, data, options, rng))
        self.model_ = graph.model(values[: graph.n_sites], values[graph.n_sites :])
        self._columns, self.n_features_in_ = columns, columns.n_sites
        self.__dict__.pop("feature_names_in_", None)
        if columns.states is not None:
            self.feature_names_in_ = np.fromiter(columns.states, dtype=object)
        return self

    def score_samples(self, X: Any) -> np.ndarray:
        """The log-probability of what each row shows. It needs the exact ln Z."""
        check_is_fitted(self)
        log_z, network = self.model_.log_partition(), self.model_.to_markov_network()
        scores = read_spins(X, None, self._columns)[0].blocks.results(
            partial(network.engine.log_likelihoods, network.potentials)
        )
        return np.concatenate(list(scores)) - log_z

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean of `score_samples`, weighted if `sample_weight` is given."""
        check_is_fitted(self)
        return mean_log_likelihood(
            self.model_.to_markov_network(), read_spins(X, sample_weight, self._columns)[0]
        )


class _Graph:
    """The bonds to be fitted, and the way from their values to a model."""

    def __init__(self, n_sites: int, pairs: Any):
        self.n_sites, self.ends = n_sites, np.array(pairs, dtype=np.int64).reshape(-1, 2).T
        self.kinds = np.zeros(self.ends.shape[1], dtype=int)

    def model(self, field: np.ndarray, couplings: np.ndarray) -> Ising:
        half = sparse.coo_array((couplings, tuple(self.ends)), shape=(self.n_sites, self.n_sites))
        return Ising(half + half.T, field)


class _Lattice(_Graph):
    """A bond's kind is its axis."""

    def __init__(self, shape: tuple[int, ...], periodic: Any):
        self.lattice = as_lattice(shape, 1.0, 0.0, periodic)
        by_axis = [np.stack(self.lattice.pairs(axis), axis=-1) for axis in range(len(shape))]
        super().__init__(math.prod(shape), np.concatenate([pairs.reshape(-1, 2) for pairs in by_axis]))
        self.shapes = [pairs.shape[:-1] for pairs in by_axis]
        self.kinds = np.repeat(np.arange(len(shape)), [math.prod(own) for own in self.shapes])

    def model(self, field: np.ndarray, couplings: np.ndarray) -> Ising:
        by_axis = [couplings[self.kinds == axis].reshape(own) for axis, own in enumerate(self.shapes)]
        return Ising.lattice(self.lattice.shape, by_axis, field, self.lattice.periodic)


def _given_graph(structure: Any, periodic: Any, columns: SpinColumns) -> _Graph:
    n_sites = columns.n_sites
    if isinstance(structure, str) and structure == "lattice":
        return _Lattice(columns.shape, periodic)
    if isinstance(structure, Ising):
        if structure.n_sites != n_sites or columns.shape not in (structure.shape, (n_sites,)):
            raise ModelError(
                f"structure has the shape {structure.shape}, but a row has the shape {columns.shape}"
            )
        if structure.periodic is not None:
            return _Lattice(structure.shape, structure.periodic)
        structure = structure.couplings
    if sparse.issparse(structure) or getattr(structure, "shape", None) == (n_sites, n_sites):
        if structure.shape != (n_sites, n_sites):
            raise ModelError(f"structure is a {structure.shape} matrix, but the rows have {n_sites} sites")
        joined = sparse.csr_array(structure) != 0
        return _Graph(n_sites, np.transpose(sparse.triu(joined + joined.T, 1).nonzero()))
    pairs = numbered_cliques(structure, Labels(columns.states or range(n_sites)))
    if any(len(pair) != 2 for pair in pairs):
        raise ModelError("the structure of an Ising model is made of pairs; see MarkovNetworkEstimator")
    return _Graph(n_sites, sorted({(min(pair), max(pair)) for pair in pairs}))


def _signs(n_sites: int, n_bonds: int, owners: np.ndarray) -> sparse.csr_array:
    """The (cells, parameters) matrix by which each site's and bond's table follows its one of `owners`."""
    signs = np.append(np.tile(SITE_SIGNS, n_sites), np.tile(BOND_SIGNS, n_bonds))
    columns = np.repeat(owners, np.repeat([len(SITE_SIGNS), len(BOND_SIGNS)], [n_sites, n_bonds]))
    return sparse.csr_array((signs, columns, np.arange(len(signs) + 1)))


def _readout(n_sites: int, ends: np.ndarray) -> sparse.csr_array:
    """The matrix that takes any log-tables to the fields and couplings of the same distribution."""
    n_bonds = ends.shape[1]
    own = _signs(n_sites, n_bonds, np.arange(n_sites + n_bonds)).T.tocsr()
    own = sparse.diags_array(np.repeat([1 / 2, 1 / 4], [n_sites, n_bonds])) @ own
    # A bond's table also holds a field for each of its ends.
    signs = np.tile([np.repeat(SITE_SIGNS, 2), np.tile(SITE_SIGNS, 2)], n_bonds).ravel() / 4
    cells = np.tile(2 * n_sites + np.arange(4 * n_bonds), 2)
    return own + sparse.csr_array((signs, (np.repeat(ends.ravel(), 4), cells)), shape=own.shape)
