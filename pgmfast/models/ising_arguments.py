"""Checks that turn the arguments of `Ising` and its methods into arrays that kernels can trust."""

from __future__ import annotations

import math
from collections.abc import Mapping
from numbers import Integral
from operator import length_hint
from typing import Any

import numpy as np

from pgmfast.core.errors import DataError, ModelError, listing
from pgmfast.inference.spins.system import Bonds, SpinGraph, SpinLattice

MAX_SITES = 2**31 - 2**20  # sites are numbered in 32 bits, with room for padding
MAX_MAGNITUDE = 1e30  # sums of parameters stay finite in single precision


def as_graph(couplings: Any, field: Any) -> SpinGraph:
    """The system for a symmetric dense or sparse matrix."""
    from scipy import sparse

    if not sparse.issparse(couplings):
        couplings = as_parameters(couplings, "couplings")
    if couplings.ndim != 2 or couplings.shape[0] != couplings.shape[1]:
        raise ModelError(f"couplings must be a square matrix, not an array of shape {couplings.shape}")
    n_sites = as_shape(couplings.shape[0])[0]
    matrix = sparse.csr_array(couplings, copy=True)
    matrix.data = as_parameters(matrix.data, "couplings")
    matrix.sum_duplicates()
    if (loops := np.flatnonzero(matrix.diagonal())).size:
        raise ModelError(f"couplings must have a zero diagonal, but site {loops[0]} is coupled to itself")
    mismatch = (matrix - matrix.T).tocoo()
    if mismatch.nnz and abs(mismatch.data).max() > 1e-10 * abs(matrix.data).max():
        i, j = (int(index[abs(mismatch.data).argmax()]) for index in mismatch.coords)
        raise ModelError(
            f"couplings must be symmetric, but [{i}, {j}] is {matrix[i, j]} and [{j}, {i}] is "
            f"{matrix[j, i]}; for a triangular matrix J, pass J + J.T"
        )
    upper = sparse.triu(matrix, format="coo")
    upper.eliminate_zeros()
    bonds = Bonds(upper.row.astype(np.int32), upper.col.astype(np.int32), upper.data)
    return SpinGraph(np.broadcast_to(_per_site(field, (n_sites,), "field"), n_sites).copy(), bonds)


def as_lattice(shape: Any, coupling: Any, field: Any, periodic: Any) -> SpinLattice:
    shape = as_shape(shape)
    wraps = np.asarray(periodic)
    if wraps.dtype.kind not in "bi" or wraps.shape not in ((), (len(shape),)):
        raise ModelError(f"periodic must be True, False or one of them per axis, not {periodic!r}")
    periodic = tuple(map(bool, np.broadcast_to(wraps, len(shape))))
    couplings = tuple(
        _axis_coupling(values, shape, axis, periodic[axis])
        for axis, values in enumerate(_by_axis(coupling, len(shape)))
    )
    return SpinLattice(shape, _per_site(field, shape, "field"), couplings, periodic)


def as_shape(shape: Any) -> tuple[int, ...]:
    sides = tuple(shape) if np.iterable(shape) else (shape,)
    if not 1 <= len(sides) <= 3 or not all(isinstance(side, Integral) and int(side) > 0 for side in sides):
        raise ModelError(f"an Ising model's shape is one to three positive whole numbers, not {shape!r}")
    sides = tuple(map(int, sides))
    if math.prod(sides) > MAX_SITES:
        raise ModelError(f"an Ising model has at most {MAX_SITES:,} sites, not {math.prod(sides):,}")
    return sides


def as_parameters(values: Any, name: str) -> np.ndarray:
    """A float64 copy of real numbers of bounded size."""
    try:
        array = np.asarray(values).astype(np.float64, order="C", casting="same_kind")
    except (TypeError, ValueError):
        raise ModelError(f"{name} must be a real number or an array of real numbers") from None
    if array.size and not -MAX_MAGNITUDE <= array.min() <= array.max() <= MAX_MAGNITUDE:
        raise ModelError(f"{name} must be finite, and at most {MAX_MAGNITUDE:g} in size")
    return array


def as_schedule(beta: Any, n_sweeps: int) -> np.ndarray:
    """The inverse temperature of each sweep; a constant takes no memory."""
    betas = as_parameters(beta, "beta")
    if betas.shape not in ((), (n_sweeps,)):
        raise ModelError(f"beta must be a number or {n_sweeps} of them, one per sweep, not {betas.shape}")
    if (betas < 0).any():
        raise ModelError("beta is an inverse temperature, so it cannot be negative")
    return np.broadcast_to(betas, n_sweeps)


def check_no_options(method: str, options: Mapping[str, Any]) -> None:
    if options:
        raise ModelError(f"method={method!r} has no option {listing(options)}")


def as_spins(values: Any, name: str, *, blanks: str = "") -> np.ndarray:
    """An int8 array of -1 and +1, with 0 for a blank. `blanks` may allow ``"nan"``, or ``"nan or 0"``."""
    array = np.ma.filled(values.astype(float), np.nan) if np.ma.isMaskedArray(values) else np.asarray(values)
    if array.dtype.kind not in "iuf":
        raise DataError(f"{name} must hold the numbers -1 and +1, not values of type {array.dtype}")
    valid = abs(array) == 1
    if blanks == "nan or 0":
        valid |= array == 0
    if blanks and array.dtype.kind == "f":
        valid |= np.isnan(array)
        array = np.where(np.isnan(array), 0, array)
    if not valid.all():
        allowed = f"-1, +1, or {blanks} for a blank" if blanks else "-1 or +1"
        raise DataError(
            f"spins are {allowed}, but {name} holds {listing(np.unique(array[~valid]).tolist(), 5)}"
        )
    return array.astype(np.int8, order="C", copy=False)


def as_state(values: Any, shape: tuple[int, ...], name: str, *, blanks: str = "") -> np.ndarray:
    """One flat state, from an array of the model's shape or from one spin for all sites."""
    spins = as_spins(values, name, blanks=blanks)
    if spins.shape not in ((), shape, (math.prod(shape),)):
        raise DataError(f"{name} must have the model's shape {shape}, not {spins.shape}")
    return spins.ravel() if spins.ndim else np.full(math.prod(shape), spins)


def as_batch(spins: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """A (states, sites) array, from one state or from several, each of the model's shape or flat."""
    flattened = 1 in (len(shape), spins.ndim - 1) and math.prod(spins.shape[1:]) == math.prod(shape)
    if shape not in (spins.shape, spins.shape[1:]) and not flattened:
        raise DataError(f"spins must be one state of shape {shape} or an array of them, not {spins.shape}")
    return spins.reshape(-1, math.prod(shape))


def as_clamps(given: Any, shape: tuple[int, ...]) -> np.ndarray | None:
    """Flat clamps for a mapping from sites to spins, or an array with 0 at free sites; None if none."""
    if given is None:
        return None
    if isinstance(given, Mapping):
        clamps = np.zeros(math.prod(shape), dtype=np.int8)
        clamps[[_site_number(site, shape) for site in given]] = as_spins(list(given.values()), "given")
    elif np.ndim(given) == 0:
        raise DataError(f"given must be a mapping from sites to spins, or an array of spins, not {given!r}")
    else:
        clamps = as_state(given, shape, "given", blanks="nan or 0")
    return clamps if clamps.any() else None


def _site_number(site: Any, shape: tuple[int, ...]) -> int:
    try:
        return int(
            np.ravel_multi_index(*((site, shape) if isinstance(site, tuple) else ([site], math.prod(shape))))
        )
    except (TypeError, ValueError):
        raise DataError(
            f"unknown site {site!r}; a site is an index into the shape {shape}, "
            f"or a number from 0 to {math.prod(shape) - 1}"
        ) from None


def _per_site(values: Any, shape: tuple[int, ...], name: str) -> np.ndarray:
    """One number if all sites have the same, and otherwise an array of `shape`."""
    array = as_parameters(values, name)
    if array.shape == (math.prod(shape),):
        array = array.reshape(shape)
    if array.ndim not in (0, len(shape)) or any(n not in (1, side) for n, side in zip(array.shape, shape)):
        raise ModelError(f"{name} must be a number or an array of shape {shape}, not {array.shape}")
    if not array.size or array.min() == array.max():
        return np.array(array.flat[0] if array.size else 0.0)
    return np.ascontiguousarray(np.broadcast_to(array, shape))


def _by_axis(coupling: Any, n_axes: int) -> list[Any]:
    if isinstance(coupling, str) or not np.iterable(coupling):
        return [coupling] * n_axes
    if length_hint(coupling) == n_axes and getattr(coupling, "ndim", 1) in (1, n_axes + 1):
        return list(coupling)
    if n_axes == 1:
        return [coupling]
    raise ModelError(f"coupling must be a number, or a list with a number or array for each of {n_axes} axes")


def _axis_coupling(values: Any, shape: tuple[int, ...], axis: int, periodic: bool) -> np.ndarray:
    name = f"the coupling along axis {axis}"
    if periodic and shape[axis] > 1:
        return _per_site(values, shape, name)
    if np.shape(values) == shape:  # the last layer leads off the lattice
        values = np.delete(values, -1, axis)
    inner = _per_site(values, (*shape[:axis], shape[axis] - 1, *shape[axis + 1 :]), name)
    return np.insert(inner, shape[axis] - 1, 0, axis) if inner.ndim else inner
