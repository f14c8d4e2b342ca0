"""A table over labelled variables: a potential of a Markov network, or the answer to a query."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product
from math import prod
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pgmfast.core.config import check_memory
from pgmfast.core.display import Displayed, View, joined
from pgmfast.core.errors import DataError, ModelError, listing
from pgmfast.core.labels import Label, Labels, States, as_states

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


class Axes(NamedTuple):
    """A factor's variables and their states, and where its cells start in an array that it may share."""

    variables: Labels
    states: tuple[States, ...]
    start: int = 0

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.states))


class Factor(Displayed):
    """An immutable table of non-negative numbers, with one axis for each variable.

    `states` maps each variable to its states, in the order of the axes of `values`. Index it by labels:

    >>> factor = Factor({"a": ["lo", "hi"], "b": [0, 1]}, [[2, 1], [1, 4]])
    >>> factor["hi", 1]
    4.0
    >>> factor.marginal("a").normalize()["lo"]
    0.375
    """

    __slots__ = ("_axes", "_cells", "_diagnostics", "_logs")
    _logs: np.ndarray | None  # kept when given, since the values may overflow or underflow
    _diagnostics: Any

    def __init__(self, states: Mapping[Any, Iterable[Label]], values: ArrayLike):
        self._axes, self._cells = _checked(states, values)
        self._logs = self._diagnostics = None
        self._refuse(
            ~(np.isfinite(self._cells) & (self._cells >= 0)), "entries must be finite and not negative"
        )

    @classmethod
    def from_log(cls, states: Mapping[Any, Iterable[Label]], log_values: ArrayLike) -> Factor:
        """A factor from the logarithms of its entries, which may be of any size; -inf stands for zero."""
        axes, logs = _checked(states, log_values)
        cls.over(axes, logs)._refuse(~(logs < np.inf), "logarithms must be finite or -inf")
        return cls.over_logs(axes, logs)

    @classmethod
    def over(cls, axes: Axes, cells: np.ndarray, diagnostics: Any = None) -> Factor:
        """Wrap a flat array that nobody will change, without checks or a copy."""
        factor = cls.__new__(cls)
        cells.setflags(write=False)
        factor._axes, factor._cells = axes, cells
        factor._logs, factor._diagnostics = None, diagnostics
        return factor

    @classmethod
    def over_logs(cls, axes: Axes, logs: np.ndarray) -> Factor:
        """As `over`, for an array of logarithms."""
        with np.errstate(over="ignore"):
            factor = cls.over(axes, np.exp(logs).ravel())
        factor._logs = read_only(logs.ravel())
        return factor

    @classmethod
    def fill(
        cls, factors: dict[Any, Factor], named_axes: Iterable[tuple[Label, Axes]], cells: np.ndarray
    ) -> None:
        """Add many factors that share one array. Their own arrays are made only when asked for."""
        cells.setflags(write=False)
        new = object.__new__
        for name, axes in named_axes:
            factors[name] = factor = new(cls)
            factor._axes, factor._cells = axes, cells
            factor._logs = factor._diagnostics = None

    @property
    def variables(self) -> Labels:
        """The variables, in the order of the axes."""
        return self._axes.variables

    @property
    def states(self) -> Mapping[Any, States]:
        """Each variable's states, in the order of its axis."""
        return MappingProxyType(dict(zip(self._axes.variables, self._axes.states)))

    @property
    def values(self) -> np.ndarray:
        """The entries, as a read-only array."""
        shape, start = self._axes.shape, self._axes.start
        return self._cells[start : start + prod(shape)].reshape(shape)

    @property
    def log_values(self) -> np.ndarray:
        """The logarithms of the entries; exact also where `values` overflow or underflow."""
        if self._logs is not None:
            return self._logs.reshape(self._axes.shape)
        with np.errstate(divide="ignore"):
            return np.log(self.values)

    @property
    def is_log(self) -> bool:
        """Whether the entries were given as logarithms, so that `log_values` is their exact form."""
        return self._logs is not None

    @property
    def diagnostics(self) -> Any:
        """How an approximate answer was reached; None for an exact one."""
        return self._diagnostics

    def __getitem__(self, labels: Any) -> float:
        """The entry at one label for each variable: in order, or as ``{variable: label}``."""
        variables, all_states, start = self._axes
        if len(variables) == 1 and (code := all_states[0].find(labels)) is not None:
            return self._cells.item(start + code)
        return self.values.item(cell_index(self._axes, labels))

    def __iter__(self) -> Iterator[Any]:
        """The keys: labels for one variable, and tuples of labels for several."""
        states = self._axes.states
        return iter(states[0]) if len(states) == 1 else product(*states)

    def __len__(self) -> int:
        return prod(self._axes.shape)

    def keys(self) -> Iterator[Any]:
        """The keys, so that ``dict(factor)`` works."""
        return iter(self)

    def items(self) -> Iterator[tuple[Any, float]]:
        """Each key with its entry."""
        return zip(self, map(float, self.values.flat))

    def argmax(self) -> Any:
        """The key of the largest entry."""
        index = np.unravel_index(np.argmax(self.log_values), self._axes.shape)
        labels = tuple(states[code] for states, code in zip(self._axes.states, index))
        return labels[0] if len(labels) == 1 else labels

    def marginal(self, variables: Any) -> Factor:
        """The sum over all but `variables` (one, or a list), with the axes in the order asked."""
        kept = positions(self.variables, variables)
        others = [axis for axis in range(len(self.variables)) if axis not in kept]
        axes = self._some_axes(kept)
        rows = self._stored.transpose(kept + others).reshape(prod(axes.shape), -1)
        return self._like(axes, (np.logaddexp if self.is_log else np.add).reduce(rows, axis=1))

    def reduce(self, given: Mapping[Any, Label]) -> Factor:
        """The slice in which some variables take the `given` states."""
        index: list[Any] = [slice(None)] * len(self.variables)
        for variable, label in given.items():
            axis = self.variables.position(variable)
            index[axis] = self._axes.states[axis].code(label, variable)
        axes = self._some_axes([axis for axis, part in enumerate(index) if isinstance(part, slice)])
        return self._like(axes, self._stored[(*index, ...)])

    def normalize(self) -> Factor:
        """The factor scaled to sum to 1."""
        logs = self.log_values.ravel()
        if logs.max() == -np.inf:
            raise ModelError(f"the factor over {listing(self.variables)} is zero everywhere")
        plain = self._logs is None and logs.max() < 600  # so that the sum cannot overflow
        weights = self.values.ravel() if plain else np.exp(logs - logs.max())
        return Factor.over(self._axes._replace(start=0), weights / weights.sum())

    def __mul__(self, other: Factor) -> Factor:
        """The product, over the variables of both."""
        if not isinstance(other, Factor):
            return NotImplemented
        states = {**self.states, **{v: own for v, own in other.states.items() if v not in self.variables}}
        check_memory(24 * prod(map(len, states.values())), "The product of the factors")
        axes = Axes(Labels(states), tuple(states.values()))
        logs = np.asarray(self.aligned(states, logs=True) + other.aligned(states, logs=True))
        if self._logs is None and other._logs is None and (np.isinf(logs) | (abs(logs) < 700)).all():
            return Factor.over(axes, np.ravel(self.aligned(states) * other.aligned(states)))
        return Factor.over_logs(axes, logs)

    def aligned(self, states: Mapping[Any, States], *, logs: bool = False) -> np.ndarray:
        """The table with its axes and states in the order of `states`, and length 1 along the other axes."""
        table = self.log_values if logs else self.values
        for axis, (variable, own) in enumerate(zip(self.variables, self._axes.states)):
            if own != states[variable]:
                table = table.take(matching_order(own, states[variable], variable), axis)
        table = table.transpose([self.variables.index(name) for name in states if name in self.variables])
        return table.reshape([len(own) if name in self.variables else 1 for name, own in states.items()])

    def to_pandas(self) -> Any:
        """A Series indexed by the states, with one index level for each variable."""
        import pandas as pd

        levels = [pd.Index(list(own), name=name, tupleize_cols=False) for name, own in self.states.items()]
        index = pd.MultiIndex.from_product(levels) if len(levels) > 1 else levels[0] if levels else None
        return pd.Series(self.values.flatten(), index=index)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.values, dtype=dtype, copy=copy)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Factor):
            return NotImplemented
        return self._axes[:2] == other._axes[:2] and np.array_equal(self.log_values, other.log_values)

    def __hash__(self) -> int:
        return hash(self._axes[:2])

    def __reduce__(self) -> tuple[Any, ...]:
        axes = self._axes._replace(start=0)
        if self._logs is not None:
            return Factor.over_logs, (axes, self._logs)
        return Factor.over, (axes, self.values.flatten(), self._diagnostics)

    def _view(self) -> View:
        title = f"Factor({joined(self.variables)})"
        title += f", approximate ({self._diagnostics.method})" if self._diagnostics else ""
        column, cells = ("value", self.values) if self._logs is None else ("log value", self._logs)
        rows = ((*labels, cell) for labels, cell in zip(product(*self._axes.states), cells.flat))
        return View(title, [*self.variables, column], rows)

    @property
    def _stored(self) -> np.ndarray:
        """The entries in the form in which they were given, so that arithmetic on them loses nothing."""
        return self.log_values if self.is_log else self.values

    def _like(self, axes: Axes, stored: np.ndarray) -> Factor:
        return (Factor.over_logs if self.is_log else Factor.over)(axes, stored.ravel())

    def _some_axes(self, kept: Sequence[int]) -> Axes:
        return Axes(Labels(self.variables[i] for i in kept), tuple(self._axes.states[i] for i in kept))

    def _refuse(self, faulty: np.ndarray, rule: str) -> None:
        if faulty.any():
            cell = int(faulty.argmax())
            codes = np.unravel_index(cell, self._axes.shape)
            place = {name: own[code] for (name, own), code in zip(self.states.items(), codes)}
            raise ModelError(
                f"the factor over {listing(self.variables)} has {self._cells[cell]} at {place}: {rule}"
            )


def read_only(array: np.ndarray) -> np.ndarray:
    array.setflags(write=False)
    return array


def as_numbers(values: Any, owner: str, name: object) -> np.ndarray:
    """A private float64 copy, in C order, of a table that a user gave for the `owner` `name`."""
    try:
        array = np.array(values, order="C")
        if array.dtype.kind in "biufO":
            return array.astype(np.float64, copy=False)
    except (TypeError, ValueError, OverflowError):
        pass
    raise ModelError(f"{owner} {name!r} must be a rectangular array of real numbers")


def positions(variables: Labels, asked: Any) -> list[int]:
    """The positions of one variable or of several. A tuple that names a variable is that variable."""
    if isinstance(asked, str | bytes) or not isinstance(asked, Iterable) or variables.find(asked) is not None:
        return [variables.position(asked)]
    found = [variables.position(name) for name in asked]
    if len(set(found)) < len(found):
        repeated = Labels(variables[i] for i in found).repeated()
        raise DataError(f"the variable {listing(repeated)} is listed more than once")
    return found


def cell_index(axes: Axes, labels: Any) -> tuple[int, ...]:
    """The codes of one label for each variable, given in order or as ``{variable: label}``."""
    if isinstance(labels, Mapping):
        by_axis = {axes.variables.position(name): label for name, label in labels.items()}
        labels = tuple(by_axis[axis] for axis in sorted(by_axis))
    elif isinstance(labels, list):
        labels = tuple(labels)
    elif not isinstance(labels, tuple) or (len(axes.states) == 1 and labels in axes.states[0]):
        labels = (labels,)
    if len(labels) != len(axes.variables):
        raise DataError(f"give one label for each of {listing(axes.variables)}, not {labels!r}")
    return tuple(own.code(label, name) for own, label, name in zip(axes.states, labels, axes.variables))


def matching_order(own: States, wanted: States, variable: Label) -> list[int]:
    """Where each of the `wanted` states lies among `own`, which must be the same states."""
    order = [code for label in wanted if (code := own.find(label)) is not None]
    if not len(set(order)) == len(own) == len(wanted):
        raise ModelError(
            f"{variable!r} has the states {listing(wanted)} in one place and {listing(own)} in another"
        )
    return order


def _checked(states: Mapping[Any, Iterable[Label]], values: ArrayLike) -> tuple[Axes, np.ndarray]:
    if not isinstance(states, Mapping):
        raise ModelError(f"a factor needs a mapping from each variable to its states, not {states!r}")
    axes = Axes(Labels(states), tuple(as_states(labels, name) for name, labels in states.items()))
    if hasattr(values, "items"):  # its labels would be ignored
        raise ModelError(
            f"the factor over {listing(axes.variables)} needs an array in the order of its states"
        )
    array = read_only(as_numbers(values, "the factor over", axes.variables))
    if array.shape != axes.shape:
        raise ModelError(
            f"the factor over {listing(axes.variables)} has shape {array.shape}, "
            f"but its states need {axes.shape}"
        )
    return axes, array.ravel()
