"""The Ising model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from pgmfast.inference.spins.system import SpinLattice, SpinSystem
from pgmfast.models import ising_arguments as arguments

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class Ising:
    """Spins ``s = -1 or +1`` with ``p(s) ∝ exp(Σ_i field_i s_i + Σ_{i<j} coupling_ij s_i s_j)``.

    `couplings` is a symmetric dense or sparse matrix with a zero diagonal, and `field` is a number or one
    per site. `Ising.lattice` builds lattices, on which sampling is much faster.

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
