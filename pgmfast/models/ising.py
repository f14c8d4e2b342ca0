"""The Ising model."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from pgmfast.core.config import check_memory
from pgmfast.core.display import Displayed, View
from pgmfast.core.errors import ModelError, TooLargeError
from pgmfast.core.labels import States
from pgmfast.core.options import as_count, check_choice
from pgmfast.core.progress import Progress
from pgmfast.core.random import RandomLike, as_generator, draw_seed
from pgmfast.inference.diagnostics import Diagnostics
from pgmfast.inference.spins.ensemble import Ensemble, EstimatedArray
from pgmfast.inference.spins.graph_cut import best_state
from pgmfast.inference.spins.sampler import Simulation, SpinSampler
from pgmfast.inference.spins.system import SpinLattice, SpinSystem, fill_free
from pgmfast.inference.spins.tables import SpinTables, least_table_bytes, spin_rows
from pgmfast.models import ising_arguments as arguments
from pgmfast.models.results import Explanation

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    from pgmfast.models.markov_network import MarkovNetwork

SPINS = States([-1, 1])

_LARGEST_EXACT_SAMPLER = 3e8  # multiply-adds; beyond this, chains are the quicker way to draw


class Ising(Displayed):
    """Spins ``s = -1 or +1`` with ``p(s) ∝ exp(Σ_i field_i s_i + Σ_{i<j} coupling_ij s_i s_j)``.

    `couplings` is a symmetric dense or sparse matrix with a zero diagonal, and `field` is a number or one
    per site. `Ising.lattice` builds lattices, on which sampling is much faster.

    Wherever a method takes `given`, it clamps sites: either ``{site: spin}``, a site being an index into
    `shape` or a number, or an array of `shape` with 0 (or NaN) at the free sites.

    >>> pair = Ising([[0, 1], [1, 0]], field=[0.5, 0])
    >>> pair.marginals().round(3)
    array([0.731, 0.676])
    """

    _system: SpinSystem

    def __init__(self, couplings: Any, field: ArrayLike = 0.0):
        self._system = arguments.as_graph(couplings, field)

    @classmethod
    def lattice(
        cls,
        shape: int | Sequence[int],
        coupling: Any = 1.0,
        field: ArrayLike = 0.0,
        periodic: bool | Sequence[bool] = False,
    ) -> Self:
        """A chain, grid or cubic lattice with bonds between nearest neighbours.

        `coupling` is a number, or a list with a number or an array for each axis. An array's entry joins
        that site to the next along the axis, so on an open axis the array is one shorter than the lattice.
        `field` is a number or an array of `shape`. `periodic` may differ by axis.
        """
        model = cls.__new__(cls)
        model._system = arguments.as_lattice(shape, coupling, field, periodic)
        return model

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of a state: the lattice's, or ``(n_sites,)``."""
        return self._system.shape

    @property
    def n_sites(self) -> int:
        """The number of spins."""
        return self._system.n_sites

    @property
    def field(self) -> np.ndarray:
        """Each site's field, as a read-only array of `shape`."""
        return np.broadcast_to(self._system.field, self.shape)

    @property
    def couplings(self) -> csr_array:
        """A copy of the symmetric matrix of couplings; a lattice's sites are numbered in C order."""
        return self._system.matrix.copy()

    @property
    def periodic(self) -> tuple[bool, ...] | None:
        """Whether each axis of a lattice wraps around; None for a model that is not a lattice."""
        return self._system.periodic if isinstance(self._system, SpinLattice) else None

    @property
    def axis_couplings(self) -> list[float | np.ndarray] | None:
        """A lattice's couplings as `Ising.lattice` takes them; None for a model that is not a lattice."""
        lattice = self._system
        if not isinstance(lattice, SpinLattice):
            return None
        return [
            coupling[lattice.bond_slices(axis)].copy() if coupling.ndim else float(coupling)
            for axis, coupling in enumerate(lattice.couplings)
        ]

    def gibbs(
        self,
        n_sweeps: int,
        init: ArrayLike | None = None,
        rng: RandomLike = None,
        *,
        given: Any = None,
        beta: ArrayLike = 1.0,
        update: str = "site",
    ) -> np.ndarray:
        """Run a Markov chain, and return its last state as an int8 array of `shape`.

        `init` is a state or one spin for all sites; by default it is random. The chain samples
        ``p(s) ** beta``, and an array with a `beta` for each sweep anneals. With ``update="site"`` a sweep
        redraws each spin given the others; with ``"cluster"`` it is a Swendsen-Wang update.

        >>> Ising.lattice((64, 64), 0.6).gibbs(100, init=1, rng=0).mean().round(1)
        np.float64(1.0)
        """
        betas = arguments.as_schedule(beta, as_count("n_sweeps", n_sweeps, least=0))
        chain = self._sampler.start(update, self._init(init), self._clamps(given), as_generator(rng))
        with Progress("Sampling", len(betas), "sweep") as progress:
            chain.run(betas, progress)
        return chain.spins().reshape(self.shape)

    def simulate(
        self,
        n_sweeps: int,
        init: ArrayLike | None = None,
        rng: RandomLike = None,
        *,
        burn_in: int = 0,
        given: Any = None,
        beta: ArrayLike = 1.0,
        update: str = "site",
    ) -> Simulation:
        """`gibbs`, gathering the energy, magnetisation and site means without storing states.

        The first `burn_in` of the `n_sweeps` are not measured.
        """
        betas = arguments.as_schedule(beta, as_count("n_sweeps", n_sweeps))
        if not 0 < n_sweeps - as_count("burn_in", burn_in, least=0) < 2**31:
            raise ModelError(f"n_sweeps less burn_in must be from 1 to 2**31 - 1, not {n_sweeps - burn_in}")
        chain = self._sampler.start(update, self._init(init), self._clamps(given), as_generator(rng))
        return self._sampler.simulate(chain, betas, burn_in)

    def sample(
        self, n: int, given: Any = None, rng: RandomLike = None, *, method: str = "auto"
    ) -> np.ndarray:
        """`n` states, as an int8 array of shape ``(n, *shape)``.

        ``"exact"`` draws independently. ``"cluster"`` runs four chains of cluster and single-site updates
        until they agree, and spaces the draws by their autocorrelation time; ``"gibbs"`` leaves out the
        clusters. Draws from chains carry `.diagnostics`, and warn if the chains did not mix. ``"auto"`` is
        exact where that is cheap, and otherwise uses clusters.
        """
        check_choice("method", method, ["auto", "exact", "cluster", "gibbs"])
        n, clamps, generator = as_count("n", n, least=0), self._clamps(given), as_generator(rng)
        check_memory(2 * n * self.n_sites, f"{n:,} states")
        if method in ("auto", "exact"):
            with (
                suppress(*[TooLargeError] * (method == "auto")),
                self._exact(clamps, "method='cluster' or 'gibbs'") as tables,
            ):
                if method == "exact" or tables.engine.tree_cost() < _LARGEST_EXACT_SAMPLER:
                    draws = fill_free(clamps, tables.draw(n, draw_seed(generator)))
                    return np.ascontiguousarray(draws).reshape(n, *self.shape)
        ensemble = Ensemble(self._sampler, "gibbs" if method == "gibbs" else "cluster", clamps, generator)
        draws, report = ensemble.draw(n)
        return EstimatedArray.of(draws.reshape(n, *self.shape), report)

    def marginals(
        self, given: Any = None, *, method: str = "exact", rng: RandomLike = None, **options: Any
    ) -> np.ndarray:
        """P(s = +1) at each site, as an array of `shape`.

        For a model too wide for ``"exact"``, ``"cluster"`` and ``"gibbs"`` average ``n_samples=2000`` steps
        of the chains of `sample`; ``"loopy"``, ``"mean_field"`` and ``"importance"`` are as for a
        `MarkovNetwork`. Their answers carry `.diagnostics`.
        """
        check_choice("method", method, ["exact", "cluster", "gibbs", "loopy", "mean_field", "importance"])
        clamps = self._clamps(given)
        if method in ("cluster", "gibbs"):
            n_samples = as_count("n_samples", options.pop("n_samples", 2000))
            arguments.check_no_options(method, options)
            chances, report = Ensemble(self._sampler, method, clamps, as_generator(rng)).marginals(n_samples)
            return self._estimated(chances, report, report.standard_errors)
        known = None if clamps is None else clamps > 0
        if method == "exact":
            arguments.check_no_options(method, options)
            with self._exact(clamps, "method='cluster', 'gibbs', 'loopy' or 'mean_field'") as tables:
                flat = tables.engine.marginals(tables.potentials, tables.evidence)[1]
            return fill_free(clamps, flat[1::2].copy(), known).reshape(self.shape)
        from pgmfast.inference import approximate

        tables = self._tables(clamps)
        flat, report = approximate.marginals(*tables.problem, method, rng, options)
        errors = (
            None if report.standard_errors is None else fill_free(clamps, report.standard_errors[1::2], 0)
        )
        return self._estimated(fill_free(clamps, flat[1::2].copy(), known), report, errors)

    def log_partition(
        self, given: Any = None, *, method: str = "exact", rng: RandomLike = None, **options: Any
    ) -> float:
        """ln Z, summed over the states that agree with `given`.

        The approximate methods are those of `MarkovNetwork.log_partition`.

        >>> Ising.lattice(4, coupling=1000, periodic=True).log_partition()
        4000.69314718056
        """
        if method == "exact" and not options:
            with self._exact(self._clamps(given), "method='ais', 'bethe' or 'mean_field'") as tables:
                return tables.engine.log_evidence(tables.potentials, tables.evidence)
        from pgmfast.inference import approximate

        return approximate.log_partition(*self._tables(self._clamps(given)).problem, method, rng, options)

    def mpe(self, given: Any = None, *, method: str = "exact", **options: Any) -> Explanation:
        """The most probable state; its `assignment` is an int8 array of `shape`, clamped sites included.

        At any size, a graph cut finds it if the couplings are attractive, or would be with some spins turned
        over. Other models must be narrow; or else use ``"dual"`` or ``"loopy"``, as for a `MarkovNetwork`.
        """
        clamps, spins, report = self._clamps(given), None, None
        if method != "exact" or options:
            from pgmfast.inference import approximate

            _, codes, report = approximate.mpe(*self._tables(clamps).problem, method, options)
        elif (spins := best_state(self._system, clamps)) is None:
            with self._exact(clamps, "method='dual' or 'loopy', or anneal with gibbs(beta=...)") as tables:
                codes = tables.engine.best(tables.potentials, tables.evidence)[0][1]
        if spins is None:
            spins = fill_free(clamps, (2 * codes - 1).astype(np.int8))
        score = self._system.log_score(spins[None])[0]
        log_partition = partial(Ising.log_partition, self)
        return Explanation(
            spins.reshape(self.shape), score, log_partition, report, partial(log_partition, given)
        )

    def energy(self, spins: ArrayLike) -> float | np.ndarray:
        """Minus the unnormalised log-probability of one state, or of each state in an array of them."""
        states = arguments.as_spins(spins, "spins")
        energies = -self._system.log_scores(arguments.as_batch(states, self.shape))
        return float(energies[0]) if states.shape == self.shape else energies

    def logpmf(self, spins: ArrayLike) -> np.ndarray:
        """The log-probability of each state, with NaN spins summed out. It needs the exact ln Z."""
        states = arguments.as_batch(arguments.as_spins(spins, "spins", blanks="nan"), self.shape)
        with self._exact(None, "energy() to compare states") as tables:
            log_z = tables.engine.log_evidence(tables.potentials, tables.evidence)
            if states.all():
                return self._system.log_scores(states) - log_z
            return tables.engine.log_likelihoods(tables.potentials, spin_rows(states)) - log_z

    def to_markov_network(self) -> MarkovNetwork:
        """The same distribution, over variables 0, 1, ... with the states -1 and +1."""
        from pgmfast.models.markov_network import MarkovNetwork

        tables = self._all_tables
        return MarkovNetwork.from_tables(dict.fromkeys(range(self.n_sites), SPINS), tables.graph, tables.logs)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Ising):
            return NotImplemented
        if (self.shape, self.periodic) != (other.shape, other.periodic):
            return False
        return (
            np.array_equal(self.field, other.field) and not (self._system.matrix != other._system.matrix).nnz
        )

    def __hash__(self) -> int:
        return hash((self.shape, self.periodic))

    def _view(self) -> View:
        system = self._system
        if isinstance(system, SpinLattice):
            title = f"Ising lattice: shape {self.shape}, periodic {self.periodic}"
            couplings = {f"coupling, axis {i}": own for i, own in enumerate(self.axis_couplings or ())}
        else:
            title = f"Ising: {self.n_sites} sites, {len(system.bonds.first)} bonds"
            couplings = {"couplings": system.bonds.couplings}
        parameters = {"field": system.field, **couplings}
        rows = (
            (name, np.min(own), np.mean(own), np.max(own)) for name, own in parameters.items() if np.size(own)
        )
        return View(title, ["", "least", "mean", "greatest"], rows)

    def __getstate__(self) -> dict[str, Any]:
        return {"_system": self._system}

    @cached_property
    def _sampler(self) -> SpinSampler:
        return SpinSampler(self._system)

    @cached_property
    def _all_tables(self) -> SpinTables:
        return SpinTables(self._system)

    def _tables(self, clamps: np.ndarray | None) -> SpinTables:
        return self._all_tables if clamps is None else SpinTables(self._system, clamps)

    @contextmanager
    def _exact(self, clamps: np.ndarray | None, way_out: str) -> Iterator[SpinTables]:
        """Tables for exact work, whose refusal names `way_out`. A wide lattice is refused before planning."""
        try:
            least = least_table_bytes(self._system, clamps)
            check_memory(least, "Exact inference on this lattice, at the very least,")
            yield self._tables(clamps)
        except TooLargeError as error:
            size_and_limit = str(error).partition(", or ")[0].removesuffix(".")
            raise TooLargeError(f"{size_and_limit}, or use {way_out}.") from None

    def _clamps(self, given: Any) -> np.ndarray | None:
        return arguments.as_clamps(given, self.shape)

    def _init(self, init: ArrayLike | None) -> np.ndarray | None:
        return None if init is None else arguments.as_state(init, self.shape, "init")

    def _estimated(self, chances: np.ndarray, report: Diagnostics, errors: np.ndarray | None) -> np.ndarray:
        report = report.with_errors(None if errors is None else errors.reshape(self.shape))
        return EstimatedArray.of(chances.reshape(self.shape), report)
