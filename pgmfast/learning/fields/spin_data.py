"""Rows of spins, from an array or from a table of columns with two states."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from pgmfast.core.errors import DataError, listing
from pgmfast.core.labels import Label, States
from pgmfast.data.blocks import MemoryBlocks
from pgmfast.data.encoding import encode, encode_for
from pgmfast.data.weights import as_weights
from pgmfast.inference.spins.tables import spin_rows
from pgmfast.learning.fields.fitting import Data


class SpinColumns(NamedTuple):
    shape: tuple[int, ...]  # of one row
    states: dict[Label, States] | None  # for a table: each column's labels of -1 and +1

    @property
    def n_sites(self) -> int:
        return math.prod(self.shape)


def read_spins(X: Any, sample_weight: Any, known: SpinColumns | None = None) -> tuple[Data, SpinColumns]:
    """The rows with code 0 for -1 and 1 for +1. `known` are the columns of an earlier fit, to be matched."""
    X = np.ma.filled(X.astype(np.float32), np.nan) if isinstance(X, np.ma.MaskedArray) else X
    array = np.asarray(X) if isinstance(X, np.ndarray | list | tuple) else None
    if array is not None and array.dtype.kind in "biuf" and not _holds_labels(array, known):
        return _read_array(array, sample_weight, known)
    if known is not None and known.states is not None:
        states = known.states
        if array is not None and array.shape[1:] == known.shape:
            X = dict(zip(states, array.T))
    else:
        table = encode(X, sample_weight=sample_weight)
        if known is not None:
            _check_width(len(table.states), known)
        # After a fit to an array, columns are known by their positions.
        numbered = known is not None and set(table.states) == set(range(known.n_sites))
        names = range(len(table.states)) if numbered else table.states
        states = {name: _two_states(name, table.states[name], table.states) for name in names}
    if known is not None or states != table.states:
        table = encode_for(X, states, sample_weight=sample_weight)
    return Data(table.blocks, table.total_weight, table.rows), SpinColumns((len(states),), states)


def _holds_labels(array: np.ndarray, known: SpinColumns | None) -> bool:
    """Whether the array shows the fitted table's own labels, such as 1 and 2, rather than spins."""
    if known is None or known.states is None or array.shape[1:] != known.shape:
        return False
    pairs = known.states.values()
    return all(np.isin(column[column == column], list(pair)).all() for column, pair in zip(array.T, pairs))


def _check_width(n_sites: int, known: SpinColumns) -> None:
    if n_sites != known.n_sites:
        raise DataError(f"a row has {n_sites} sites, but the model has {known.n_sites}")


def _read_array(array: np.ndarray, sample_weight: Any, known: SpinColumns | None) -> tuple[Data, SpinColumns]:
    columns = SpinColumns(array.shape[1:], None)
    if not 2 <= array.ndim <= 4 or not columns.n_sites:
        raise DataError(
            f"spins must have the shape (rows, sites) or (rows, *lattice shape), not {array.shape}"
        )
    if known is not None:
        _check_width(columns.n_sites, known)
    flat = array.reshape(len(array), columns.n_sites)
    up, blank = flat == 1, flat != flat
    if not any((up | blank | (flat == down)).all() for down in (-1, 0)):
        raise DataError(
            "spins must be -1 and +1, or else 0 and 1, with NaN for a blank; "
            f"but the values are {listing(np.unique(flat).tolist(), 6)}"
        )
    spins = 2 * up.view(np.int8) - 1 + blank.view(np.int8)
    rows = spin_rows(spins, as_weights(sample_weight, len(flat)))
    return Data(MemoryBlocks([rows]), rows.total_weight, lambda: rows), columns


def _two_states(name: Label, states: States, table: dict[Label, States]) -> States:
    """The labels of -1 and +1. A column that shows fewer takes those of another, or of a usual coding."""
    others = [own for own in table.values() if len(own) == 2] if len(states) < 2 else []
    for pair in (states, *others, States([-1, 1]), States([0, 1])):
        if len(pair) == 2 and all(pair.find(label) is not None for label in states):
            falling = pair.find(1) == 0 and 1 in (pair.find(-1), pair.find(0))  # "+1" sorts before "-1"
            return States(pair[::-1]) if falling else pair
    raise DataError(f"a spin has two states, but {name!r} has {listing(states) or 'none'}")
