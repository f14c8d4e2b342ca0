"""Conditional probability tables."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import product
from typing import Any, Self

import numpy as np

from pgmfast._kernels import table_rows
from pgmfast.core.display import Displayed, View, joined
from pgmfast.core.errors import DataError, ModelError, listing
from pgmfast.core.factor import Axes, Factor, as_numbers, read_only
from pgmfast.core.labels import Label, Labels, States, as_states, is_blank, plain

_ROW_TOLERANCE = 1e-3 + 1e-9


class Conditional(Displayed):
    """A variable's distribution given its parents: a `CPT`, a `NoisyOr` or a `NoisyMax`.

    It learns its parents' states when it joins a network; `BayesianNetwork.cpt` returns it with them.
    """

    _parent_states: tuple[States, ...] | None = None

    def __init__(self, variable: Label, states: Iterable[Label], parents: Iterable[Label] | None):
        self._variable = _checked_name(variable)
        self._states = _shared_states(states, variable)
        self._parents = tuple(
            map(_checked_name, parents if type(parents) is list else _listed(parents, variable))
        )
        if len(set(self._parents)) < len(self._parents):
            repeated = Labels(self._parents).repeated()
            raise ModelError(f"{variable!r} lists the parent {listing(repeated)} more than once")

    @property
    def variable(self) -> Any:
        """The variable's name."""
        return self._variable

    @property
    def states(self) -> States:
        """The variable's states, in the order of the last axis."""
        return self._states

    @property
    def parents(self) -> Labels:
        """The parents' names, in the order of the leading axes."""
        return tuple.__new__(Labels, self._parents)  # the names are plain already

    @property
    def parent_states(self) -> tuple[States, ...]:
        """Each parent's states, in the order of its axis."""
        if self._parent_states is None and self._parents:
            raise ModelError(
                f"the states of the parents of {self._variable!r} are known only in a network: "
                f"use network.cpt({self._variable!r})"
            )
        return self._parent_states or ()

    @property
    def values(self) -> np.ndarray:
        """The probabilities, as a read-only array with the axes ``(*parents, variable)``."""
        raise NotImplementedError

    def to_factor(self) -> Factor:
        """The table as a factor over the parents and the variable."""
        axes = Axes(Labels([*self._parents, self._variable]), (*self.parent_states, self._states))
        return Factor.over(axes, self.values.ravel())

    def to_pandas(self) -> Any:
        """A frame with a row for each combination of the parents' states and a column for each state."""
        import pandas as pd

        rows = self.values.reshape(-1, len(self._states)).copy()
        parents = Factor.over(Axes(Labels(self._parents), self.parent_states), rows[:, 0].copy())
        columns = pd.Index(list(self._states), name=self._variable, tupleize_cols=False)
        return pd.DataFrame(rows, index=parents.to_pandas().index, columns=columns)

    def __getitem__(self, labels: Any) -> float:
        """The probability at the labels of the parents and then of the variable."""
        return self.to_factor()[labels]

    def _title(self) -> str:
        condition = f" | {joined(self._parents)}" if self._parents else ""
        return f"{type(self).__name__}({self._variable}{condition})"


class CPT(Conditional):
    """The table of ``P(variable | parents)``.

    `values` is an array with the axes ``(*parents, variable)``, or a mapping from the parents' states (a
    tuple of them, with several parents) to a row; pandas objects are read by their labels. A row that sums
    to within 1e-3 of 1, or as near as its digits allow (0.33, 0.33, 0.33), is renormalised; any other is an
    error.

    >>> CPT("wet", ["no", "yes"], {"dry": [0.9, 0.1], "rain": [0.2, 0.8]}, parents=["weather"])
    CPT(wet | weather)
    weather  no   yes
    dry      0.9  0.1
    rain     0.2  0.8
    """

    _keys: list[tuple[Any, ...]] | None = None  # of the rows, while their order is still the user's

    def __init__(
        self,
        variable: Label,
        states: Iterable[Label],
        values: Any,
        parents: Iterable[Label] | None = None,
    ):
        super().__init__(variable, states, parents)
        if hasattr(values, "iterrows"):  # a pandas frame, read by its labels
            values = _rows_of_frame(values, self._parents)
        if not hasattr(values, "items"):
            table = as_numbers(values, "the table of", variable)
            if table.ndim != len(self._parents) + 1 or table.shape[-1] != len(self._states):
                raise ModelError(
                    f"the table of {variable!r} has shape {table.shape}, but needs one axis for each of its "
                    f"{len(self._parents)} parents and a last axis for its {len(self._states)} states"
                )
        elif not self._parents and () not in dict(values.items()):
            table = distribution(values, self._states, variable)
        else:
            self._keys = [self._checked_key(key) for key, _ in values.items()]
            rows = [distribution(row, self._states, variable, key) for key, row in values.items()]
            table = np.array(rows).reshape(len(rows), len(self._states))
        self._table = table
        normalise_rows(table, self._row_name)
        table.setflags(write=False)

    @classmethod
    def over(cls, variable: Label, states: States, parents: Mapping[Any, States], table: np.ndarray) -> Self:
        """Wrap a valid table, without checks or a copy."""
        cpt = cls.__new__(cls)
        cpt._variable, cpt._states, cpt._table = variable, states, table
        cpt._parents, cpt._parent_states = tuple(parents), tuple(parents.values())
        return cpt

    @property
    def values(self) -> np.ndarray:
        """The probabilities, as a read-only array with the axes ``(*parents, variable)``."""
        read_only(self._table)  # unpickled arrays are writeable
        if self._keys is None:
            return self._table.view()
        return read_only(self.arranged([States(dict.fromkeys(column)) for column in zip(*self._keys)]))

    def arranged(self, parent_states: Sequence[States]) -> np.ndarray:
        """The table for parents with these states, which it must fit."""
        shape = (*map(len, parent_states), len(self._states))
        if self._keys is not None:
            return self._table[self._row_order(self._keys, parent_states)].reshape(shape)
        if self._table.shape != shape:
            raise ModelError(
                f"the table of {self._variable!r} has shape {self._table.shape}, but its axes "
                f"{listing([*self._parents, self._variable])} need {shape}"
            )
        if self._parent_states is None or self._parent_states == tuple(parent_states):
            return self._table
        return _by_label(self._table, self._parent_states, parent_states)

    def _row_order(self, keys: list[tuple[Any, ...]], parent_states: Sequence[States]) -> list[int]:
        rows: dict[tuple[int, ...], int] = {}
        for row, key in enumerate(keys):
            try:
                codes = tuple(map(States.code, parent_states, key, self._parents))
            except DataError as error:
                raise ModelError(f"in the table of {self._variable!r}, {error}") from None
            if rows.setdefault(codes, row) != row:
                raise ModelError(f"{self._row_name(row)} is given twice")
        order = []
        for codes in product(*(range(len(states)) for states in parent_states)):
            if codes not in rows:
                place = {name: own[code] for name, own, code in zip(self._parents, parent_states, codes)}
                raise ModelError(f"the table of {self._variable!r} has no row for {place}")
            order.append(rows[codes])
        return order

    def _checked_key(self, key: Any) -> tuple[Any, ...]:
        if isinstance(key, tuple) and len(key) == len(self._parents):
            return key
        if len(self._parents) == 1:
            return (key,)
        raise ModelError(
            f"the table of {self._variable!r} has the key {key!r}, but each key must be a tuple "
            f"with a state for each of its parents ({listing(self._parents)})"
        )

    def _row_name(self, row: int) -> str:
        if not self._parents:
            return f"the table of {self._variable!r}"
        if self._keys is not None:
            return (
                f"the row for {dict(zip(self._parents, self._keys[row]))} in the table of {self._variable!r}"
            )
        index = [int(code) for code in np.unravel_index(row, self._table.shape[:-1])]
        return f"row {index} (over {listing(self._parents)}) in the table of {self._variable!r}"

    def _view(self) -> View:
        numbered = [[f"#{code}" for code in range(size)] for size in self._table.shape[:-1]]
        keys = self._keys or product(*(self._parent_states or numbered))
        rows = ((*key, *row) for key, row in zip(keys, self._table.reshape(-1, len(self._states))))
        return View(self._title(), [*self._parents, *self._states], rows)


def distribution(row: Any, states: States, variable: Label, key: object = None) -> np.ndarray:
    """One row of numbers, given in the order of `states` or as ``{state: number}`` with the rest zero."""
    if hasattr(row, "items"):
        numbers = np.zeros(len(states))
        try:
            codes = [states.code(label, variable) for label, _ in row.items()]
        except DataError as error:
            raise ModelError(str(error)) from None
        if len(set(codes)) < len(codes):
            raise ModelError(f"a row of {variable!r} names one state twice: {row!r}")
        numbers[codes] = as_numbers([number for _, number in row.items()], "a row of", variable)
        return numbers
    numbers = as_numbers(row, "a row of", variable)
    if numbers.shape != (len(states),):
        raise ModelError(
            f"the row{'' if key is None else f' for {key!r}'} of {variable!r} has shape {numbers.shape}, "
            f"but needs a number for each of its {len(states)} states"
        )
    return numbers


def normalise_rows(table: np.ndarray, row_name: Callable[[int], str]) -> None:
    """Scale the rows of a table in C order to sum to 1, in place; refuse any that is no distribution."""
    cells, width, done = table.ravel(), table.shape[-1], 0
    while (
        faulty := table_rows.normalise(cells[done * width :] if done else cells, width, _ROW_TOLERANCE)
    ) >= 0:
        done += faulty
        row = cells[done * width : (done + 1) * width]
        if not np.isfinite(row).all() or row.min() < 0:
            kind = "a negative entry" if np.isfinite(row).all() else "an entry that is not a finite number"
            raise ModelError(f"{row_name(done)} has {kind}: [{listing(row.tolist())}]")
        if not _is_rounded_distribution(row):
            raise ModelError(f"{row_name(done)} sums to {row.sum():.6g}, not 1: [{listing(row.tolist())}]")
        row /= row.sum()


def _is_rounded_distribution(row: np.ndarray) -> bool:
    """Whether renormalising leaves the row the same at the two to four decimals in which it is written."""
    return abs(row.sum() - 1) < 0.05 and any(
        np.array_equal((row / row.sum()).round(decimals), row) for decimals in (2, 3, 4)
    )


def _by_label(table: np.ndarray, own: Sequence[States], wanted: Sequence[States]) -> np.ndarray:
    """A table from another network follows its labels, wherever a parent still has the same ones."""
    for axis, (before, after) in enumerate(zip(own, wanted)):
        if set(before) == set(after):
            table = table.take([before.index(label) for label in after], axis)
    return table


def _rows_of_frame(frame: Any, parents: Sequence[Label]) -> dict[Any, Any]:
    """The inverse of `Conditional.to_pandas`."""
    if len(parents) > 1 and set(frame.index.names) == set(parents):
        frame = frame.reorder_levels([frame.index.names.index(parent) for parent in parents])
    if not frame.index.is_unique:
        raise ModelError(f"the table has the row {frame.index[frame.index.duplicated()][0]!r} twice")
    return {(): frame.iloc[0]} if not parents and len(frame) == 1 else dict(frame.iterrows())


def _listed(parents: Any, variable: Label) -> Iterable[Label]:
    if isinstance(parents, set | frozenset):
        raise ModelError(f"the parents of {variable!r} must be a list in order, not a set")
    if isinstance(parents, str) or not isinstance(parents, Iterable):
        return [] if parents is None else [parents]
    return parents


def _checked_name(name: Any) -> Label:
    if type(name) is str or type(name) is int:
        return name
    try:
        hash(name)
    except TypeError:
        raise ModelError(
            f"a variable's name must be hashable, such as text or a number, not {name!r}"
        ) from None
    if is_blank(name):
        raise ModelError(f"{name!r} cannot be a variable's name")
    return plain(name)


def _shared_states(labels: Iterable[Label], variable: Label) -> States:
    """`as_states`, remembered: a large network repeats a few lists of states many times."""
    if type(labels) in (list, tuple, range):
        try:
            return _remembered_states(*labels)
        except (ModelError, TypeError):
            pass  # raised again below, with the variable's name
    return as_states(labels, variable)


@lru_cache(maxsize=256, typed=True)
def _remembered_states(*labels: Label) -> States:
    return as_states(labels, None)
