"""A table that is encoded once, to be used many times."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from pgmfast.core.errors import DataError, ModelError, listing
from pgmfast.core.labels import Label, Labels, States, as_states
from pgmfast.core.rows import Rows
from pgmfast.data.bins import equal_shares, intervals, is_count
from pgmfast.data.encoding import encode, encode_frame
from pgmfast.data.factorize import Factorized, factorize, unwrap
from pgmfast.data.frames import Frame, Framed, match_names
from pgmfast.data.reals import is_whole, reals
from pgmfast.data.rebuild import Coded, arrow_dictionary, label_array, pandas_categorical, polars_series
from pgmfast.data.sources import Source, open_table, weighted
from pgmfast.data.states import Notes, own_codes
from pgmfast.data.weights import as_weights


class Dataset(Framed):
    """A table of categorical columns, encoded once at about a byte a cell.

    It holds its own copy, so later changes to `data` do not reach it.

    Parameters
    ----------
    data
        A pandas, Polars or Arrow table, a mapping of columns, a 2-D array, a `Dataset` or a path.
        Null and NaN are blanks.
    states
        ``{column: labels}``: states in order, which may include some that no row has.
        Other columns take the order of their categories, or else sort their labels.
    bins
        ``{column: count or edges}`` cuts numeric columns into intervals. A count makes bins of equal weight,
        the outer two unbounded. Edges alone apply to every numeric column, and a count alone to those with
        fractions or with more distinct values than that.
    sample_weight
        A frequency for each row: an array, or the name of a column.

    Examples
    --------
    >>> table = Dataset({"pain": ["Mild", None, "None"], "age": [17, 40, 71]}, bins={"age": [0, 18, 99]})
    >>> len(table), table.states["pain"], table.states["age"]
    (3, ('Mild', 'None'), ('[0, 18)', '[18, 99]'))
    """

    diagnostics: Any = None
    """How an approximate sample was drawn; None for any other table."""

    _index: Any = None
    _ordered: frozenset[Label] = frozenset()

    def __init__(
        self,
        data: Any,
        states: Mapping[Label, Iterable[Label]] | None = None,
        bins: Any = None,
        *,
        sample_weight: Any = None,
    ):
        table = open_table(data)
        if isinstance(table, Source):
            encoded = encode(table, states=declare(table.names, states, bins), sample_weight=sample_weight)
        else:
            frame, notes = weighted(table, sample_weight), Notes()
            if not frame.names:
                raise DataError("the table has no columns")
            if frame.weights is not None:
                frame = replace(frame, weights=frame.weights.copy())
            fixed = declare(frame.names, states, bins, frame)
            encoded = encode_frame(frame, [fixed.get(name) for name in frame.names], notes, stored=True)
            notes.tell()
            self._index, self._ordered = frame.index, frame.ordered
        self._hold(encoded.states, encoded.rows())

    @classmethod
    def from_codes(
        cls, columns: Sequence[np.ndarray], states: Mapping[Label, States], weights: np.ndarray | None = None
    ) -> Self:
        """Take over columns of codes, as in `pgmfast.core.rows.Rows`, without copying them."""
        cards, n_rows = [len(labels) for labels in states.values()], len(columns[0]) if len(columns) else 0
        columns = [np.ascontiguousarray(codes) for codes in columns]
        for name, codes, card in zip(states, columns, cards, strict=True):
            fits = codes.shape == (n_rows,) and codes.dtype in (np.int8, np.int16, np.int32)
            if not fits or codes.min(initial=-1) < -1 or codes.max(initial=-1) >= card:
                raise DataError(
                    f"column {name!r} must be {n_rows} codes of at most 32 bits, from -1 to {card - 1}"
                )
        dataset = object.__new__(cls)
        checked = {
            name: labels if isinstance(labels, States) else as_states(labels, name)
            for name, labels in states.items()
        }
        dataset._hold(checked, Rows(columns, cards, n_rows, as_weights(weights, n_rows)))
        return dataset

    @classmethod
    def _of_any_columns(cls, frame: Frame) -> Self:
        """Keep every column, identifiers and measurements too, with each of its values as a state."""
        coded = [own_codes(column, name, frame.spelling) for name, column in zip(frame.names, frame.columns)]
        columns, states = zip(*coded)
        dataset = cls.from_codes(columns, dict(zip(frame.names, states)), frame.weights)
        dataset._index, dataset._ordered = frame.index, frame.ordered
        return dataset

    def _hold(self, states: dict[Label, States], rows: Rows) -> None:
        self._states, self._weights, self._n_rows = states, rows.weights, rows.n_rows
        self._codes = [codes for codes in rows.columns if codes is not None]

    def _frame(self) -> Frame:
        columns = [Factorized.of_codes(*column) for column in self._columns().values()]
        return Frame(
            self.variables,
            columns,
            len(self),
            weights=self._weights,
            index=self._index,
            ordered=self._ordered,
        )

    def _columns(self) -> dict[Label, Coded]:
        return {name: Coded(codes, self._states[name]) for name, codes in zip(self._states, self._codes)}

    @property
    def variables(self) -> Labels:
        """The names of the columns."""
        return Labels(self._states)

    @property
    def states(self) -> dict[Label, States]:
        """Each column's states, in order."""
        return dict(self._states)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of columns."""
        return len(self), len(self._states)

    @property
    def weights(self) -> np.ndarray | None:
        """The rows' weights, if they have any. The conversions to other tables leave them out."""
        return None if self._weights is None else self._weights.copy()

    def __len__(self) -> int:
        return self._n_rows

    def __getitem__(self, key: Any) -> Any:
        """By a name, that column's labels, with None for a blank.

        By a slice, a mask or an array of positions, a `Dataset` of those rows, with the same states.
        """
        rows = key[0] if isinstance(key, tuple) and key[1:] == (...,) else key  # as scikit-learn splits data
        if isinstance(rows, slice | list | np.ndarray):
            index = rows if isinstance(rows, slice) or len(rows) else slice(0)
            columns = [codes[index] for codes in self._codes]
            weights = None if self._weights is None else self._weights[index]
            part = self.from_codes(columns, self._states, weights)
            part._index, part._ordered = None if self._index is None else self._index[index], self._ordered
            return part
        codes, labels = list(self._columns().values())[self.variables.position(key)]
        return label_array([*labels, None] if codes.min(initial=0) < 0 else labels)[codes]

    __iter__ = None  # neither rows nor columns are the obvious choice

    def to_pandas(self) -> Any:
        """A pandas frame of categoricals, with the index of the frame that it was made from, if any."""
        import pandas as pd

        columns = {
            name: pandas_categorical(column, ordered=name in self._ordered)
            for name, column in self._columns().items()
        }
        return pd.DataFrame(columns, self._index, copy=True)

    def to_polars(self) -> Any:
        """A Polars frame, with enums for text. Names become text."""
        import polars as pl

        return pl.DataFrame({str(name): polars_series(column) for name, column in self._columns().items()})

    def to_arrow(self) -> Any:
        """An Arrow table of dictionary columns. Names become text."""
        import pyarrow as pa

        return pa.table({str(name): arrow_dictionary(column) for name, column in self._columns().items()})

    def __repr__(self) -> str:
        n_blanks = sum(np.count_nonzero(codes < 0) for codes in self._codes)
        weight = "" if self._weights is None else f", total weight {self._weights.sum():g}"
        lines = [f"Dataset: {len(self):,} rows, {len(self._states):,} columns, {n_blanks:,} blanks{weight}"]
        lines += [f"  {name}: {listing(states, 6)}" for name, states in list(self._states.items())[:20]]
        return "\n".join(lines + ["  ..."] * (len(self._states) > 20))


def declare(names: Labels, states: Any, bins: Any, frame: Frame | None = None) -> dict[Label, States]:
    """The states that the `states` and `bins` options fix. A count of bins needs the rows, in `frame`."""
    try:
        fixed = {names[j]: as_states(labels, names[j]) for j, labels in _by_position(names, states, "states")}
    except ModelError as error:
        raise DataError(str(error)) from None
    if bins is not None and not isinstance(bins, Mapping):
        if frame is None:
            raise DataError("bins must be {column: edges} for a table that is not in memory")
        bins = {
            name: bins for j, name in enumerate(names) if name not in fixed and _needs_bins(frame, j, bins)
        }
    for j, given in _by_position(names, bins, "bins"):
        if names[j] in fixed:
            raise DataError(f"column {names[j]!r} is in both states and bins")
        if frame is None and is_count(given):
            raise DataError(
                f"a count of bins needs the whole table in memory; give the edges for {names[j]!r}"
            )
        values = None if frame is None else reals(frame, j)
        if frame is not None and values is not None and is_count(given):
            fixed[names[j]] = equal_shares(values, frame.weights, given, names[j])
        else:
            fixed[names[j]] = intervals(given, names[j])
    return fixed


def _by_position(names: Labels, option: Any, option_name: str) -> list[tuple[int, Any]]:
    if option is None:
        return []
    if not isinstance(option, Mapping):
        raise DataError(f"{option_name} must be a mapping from column names, not {option!r}")
    positions = match_names(list(option), names)
    if unknown := [name for name, j in zip(option, positions) if j is None]:
        raise DataError(
            f"{option_name} names no column: {listing(unknown)}; the columns are {listing(names, 50)}"
        )
    return [(j, value) for j, value in zip(positions, option.values()) if j is not None]


def _needs_bins(frame: Frame, position: int, bins: Any) -> bool:
    """Whether `bins`, given for the whole table, applies to a column."""
    name, column = frame.names[position], unwrap(frame.columns[position])
    try:
        values = reals(frame, position)
    except DataError:
        return False
    rows = np.flatnonzero(~np.isnan(values))
    if not len(rows):
        return False
    # Booleans and numerals in text also convert, so look at the type of a cell.
    sample = factorize(column if isinstance(column, Factorized) else column[rows[0] : rows[0] + 1], name)
    labels = [label for piece in sample.pieces for label in piece.labels]
    if sample.categorical or (not frame.spelling and any(isinstance(x, str | bytes | bool) for x in labels)):
        return False
    values = values[rows]
    return not is_count(bins) or not is_whole(values) or len(np.unique(values)) > bins
