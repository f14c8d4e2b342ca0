"""The one way from what a reader found to a checked network. Every error names its line."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from pgmfast._kernels import table_rows
from pgmfast._kernels.scanner import CELL, TextError
from pgmfast.core.errors import ModelError, listing
from pgmfast.core.graph import topological_order
from pgmfast.core.labels import States, as_states
from pgmfast.inference.factor_graph import FactorGraph
from pgmfast.io.limits import MAX_AXES, MAX_IMPLIED
from pgmfast.io.spelling import restored
from pgmfast.models.bayesian_network import BayesianNetwork
from pgmfast.models.cpt import CPT, Conditional
from pgmfast.models.noisy import NoisyMax

_ROW_TOLERANCE = 1e-3 + 1e-9
_WIDEST_ROUNDING = 0.05  # a row such as 0.5, 0.3, 0.1 is more likely mistyped than rounded


class Table(NamedTuple):
    """A variable's numbers as a flat array of `CELL`; a cell whose line is 0 was never given.

    The axes are ``(*parents, variable)``. A `noisy` node has instead a row for each state of each parent in
    turn, then its leak, and its last state is the one of no effect.
    """

    parents: Sequence[str]
    cells: np.ndarray
    line: int
    noisy: bool = False


class Draft:
    """A network while its file is being read. Variables and tables may come in any order."""

    def __init__(self, text: str):
        self.states: dict[str, States] = {}
        self._text = text
        self._lines: dict[str, int] = {}
        self._tables: dict[str, Table] = {}
        self._shared_states: dict[tuple[Any, ...], States] = {}
        self._spare = len(text) + MAX_IMPLIED

    def add_variable(self, name: str, labels: Sequence[str], line: int, edges: Sequence[float] = ()) -> None:
        if name in self.states:
            raise TextError(f"{name!r} is declared twice, first on line {self._lines[name]}", line)
        states = self._shared_states.get(key := tuple(labels))
        if states is None:
            try:
                states = self._shared_states[key] = as_states(labels, name)
            except ModelError as error:
                raise TextError(str(error), line) from None
        bounds_bins = len(edges) == len(states) + 1 and list(edges) == sorted(edges)
        self.states[name], self._lines[name] = States(states, edges) if bounds_bins else states, line

    def add_table(self, name: str, table: Table) -> None:
        if name in self._tables:
            message = f"{name!r} has two tables; the first is on line {self._tables[name].line}"
            raise TextError(message, table.line)
        self._tables[name] = table

    def shape(self, name: str, parents: Sequence[str], line: int) -> list[int]:
        """The axes of a variable's table, once it and its parents are declared."""
        try:
            return [len(self.states[variable]) for variable in (*parents, name)]
        except KeyError as unknown:
            raise TextError(f"the table of {name!r} uses {unknown}, which is not declared", line) from None

    def spend(self, count: int, name: str, line: int) -> None:
        """Account for states or cells that the file declares without having to list them."""
        self._spare -= count
        if self._spare < 0:
            raise TextError(
                f"{name!r} is too large: a file may declare at most {MAX_IMPLIED} more states and cells "
                "than it has characters",
                line,
            )

    def blank_cells(self, name: str, n_cells: int, line: int) -> bytearray:
        self.spend(n_cells, name, line)
        return bytearray(n_cells * CELL.itemsize)

    def add_function(self, name: str, parents: Sequence[str], results: Sequence[str], line: int) -> None:
        """A deterministic node, from its state in each row."""
        width, codes = len(self.states[name]), list(map(self.states[name].find, results))
        if None in codes:
            raise TextError(f"{name!r} has no state {results[codes.index(None)]!r}", line)
        cells = np.frombuffer(self.blank_cells(name, len(codes) * width, line), CELL)
        cells["line"] = line
        cells["value"][np.arange(len(codes)) * width + np.array(codes, dtype=np.int64)] = 1
        self.add_table(name, Table(parents, cells, line))

    def network(self) -> BayesianNetwork:
        tables = self._tables_in_order()
        parents = self._parent_positions(tables)
        cells = np.frombuffer(b"".join([table.cells for table in tables]), CELL)  # type: ignore[misc]
        values, start, parts = cells["value"].copy(), 0, []
        if not cells["line"].all():
            self._refuse_absent_row()
        for (name, states), table in zip(self.states.items(), tables):
            parts.append(part := values[start : (start := start + len(table.cells))])
            if (row := normalise(part, table.cells, len(states))) is not None:
                raise self._row_error(name, row)
        labelled = restored(self._text, self.states)
        if any(table.noisy for table in tables):
            return BayesianNetwork(_nodes(labelled, parents, tables, parts))
        scopes = [[*own, child] for child, own in enumerate(parents)]
        graph = FactorGraph([len(states) for states in labelled.values()], scopes, directed=True)
        return BayesianNetwork.from_tables(labelled, graph, values)

    def _tables_in_order(self) -> list[Table]:
        for name, line in self._lines.items():
            if name not in self._tables:
                raise TextError(f"{name!r} is declared, but has no probability table", line)
        for name, table in self._tables.items():
            shape = self.shape(name, table.parents, table.line)
            if len(set(table.parents)) < len(table.parents):
                raise TextError(f"{name!r} lists a parent twice: {listing(table.parents)}", table.line)
            if len(shape) > MAX_AXES and not table.noisy:
                raise TextError(f"{name!r} has more than {MAX_AXES - 1} parents", table.line)
            needed = (sum(shape[:-1]) + 1) * shape[-1] if table.noisy else prod(shape)
            if len(table.cells) != needed:
                message = f"the table of {name!r} has {len(table.cells)} numbers, but needs {needed}"
                raise TextError(message, table.line)
        if not self.states:
            raise TextError("the file declares no variables", 1)
        return [self._tables[name] for name in self.states]

    def _parent_positions(self, tables: list[Table]) -> list[list[int]]:
        names = list(self.states)
        position = {name: i for i, name in enumerate(names)}
        parents = [[position[parent] for parent in table.parents] for table in tables]
        try:
            topological_order(parents, names)
        except ModelError as cycle:
            first = next(table for name, table in self._tables.items() if f"{name!r} ->" in f"{cycle} ->")
            raise TextError(str(cycle), first.line) from None
        return parents

    def _refuse_absent_row(self) -> None:
        for name, table in self._tables.items():
            if not table.cells["line"].all():
                row = int(table.cells["line"].argmin()) // len(self.states[name])
                raise TextError(f"the table of {name!r} lacks {self._row_name(name, row)}", table.line)

    def _row_error(self, name: str, row: int) -> TextError:
        cells = self._tables[name].cells.reshape(-1, len(self.states[name]))[row]
        numbers = cells["value"].tolist()
        fault = "has a negative entry" if min(numbers) < 0 else f"sums to {sum(numbers):.6g}, not 1"
        message = f"in the table of {name!r}, {self._row_name(name, row)} {fault}: {listing(numbers)}"
        return TextError(message, int(cells["line"][0]))

    def _row_name(self, name: str, row: int) -> str:
        table = self._tables[name]
        if table.noisy or not table.parents:
            return f"row {row + 1}" if table.noisy else "the row"
        codes = np.unravel_index(row, self.shape(name, table.parents, table.line)[:-1])
        place = (f"{parent}={self.states[parent][code]}" for parent, code in zip(table.parents, codes))
        return f"the row for {', '.join(place)}"


def normalise(values: np.ndarray, cells: np.ndarray, width: int) -> int | None:
    """Scale the rows of `values`, read as `cells`, in place. Returns the first that is no distribution."""
    row = table_rows.normalise(values, width, _ROW_TOLERANCE)
    while row >= 0:
        start = row * width
        # Each number may be off by half a unit in the last place to which the row is printed.
        places = max(0, int(cells["places"][start : start + width].max()))
        rounding = min(width * 0.5 * 10.0**-places, _WIDEST_ROUNDING) - 1e-12
        if table_rows.normalise(values[start : start + width], width, rounding) >= 0:
            return row
        following = table_rows.normalise(values[start:], width, _ROW_TOLERANCE)
        row = row + following if following >= 0 else -1
    return None


def _nodes(
    states: dict[Any, States], parents: list[list[int]], tables: list[Table], parts: list[np.ndarray]
) -> list[Conditional]:
    names = list(states)
    nodes: list[Conditional] = []
    for name, positions, table, values in zip(names, parents, tables, parts):
        own, parent_names = states[name], [names[i] for i in positions]
        cards = [len(states[parent]) for parent in parent_names]
        if table.noisy:
            *effects, leak = np.split(values.reshape(-1, len(own)), np.cumsum(cards, dtype=int))
            nodes.append(NoisyMax(name, own, dict(zip(parent_names, effects)), leak[0], order=own[::-1]))
        else:
            nodes.append(CPT(name, own, values.reshape(*cards, len(own)), parent_names))
    return nodes
