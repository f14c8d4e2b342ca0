"""The UAI competitions' files: nothing but numbers, with the last variable of a scope changing fastest."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from math import prod
from numbers import Integral
from typing import Any

import numpy as np

from pgmfast._kernels.number_text import format_rows
from pgmfast._kernels.scanner import Scanner, TextError
from pgmfast.core.errors import FormatError, ModelError, listing, warn
from pgmfast.core.factor import Factor
from pgmfast.core.graph import topological_order
from pgmfast.core.labels import States
from pgmfast.inference.factor_graph import FactorGraph
from pgmfast.io.assembly import normalise
from pgmfast.io.limits import MAX_AXES, MAX_IMPLIED, MAX_STATES
from pgmfast.models.bayesian_network import BayesianNetwork
from pgmfast.models.markov_network import MarkovNetwork


class _Numbers:
    """The numbers that make up the rest of a text, taken in turn."""

    def __init__(self, scanner: Scanner):
        self.cells = scanner.numbers()
        if scanner.peek():
            raise scanner.unexpected("a number")
        self.values = self.cells["value"]
        self.taken, self._last_line = 0, scanner.line

    def error(self, message: str, back: int = 1) -> TextError:
        at = self.taken - back
        return TextError(message, int(self.cells["line"][at]) if at < len(self.cells) else self._last_line)

    def skip(self, count: int, what: str) -> slice:
        if self.taken + count > len(self.cells):
            raise TextError(f"the file ends before the end of {what}", self._last_line)
        self.taken += count
        return slice(self.taken - count, self.taken)

    def integers(self, count: int, what: str, low: int = 0, high: int = 2**53) -> list[int]:
        numbers = self.values[self.skip(count, what)].tolist()
        for i, number in enumerate(numbers):
            if not (low <= number <= high and number.is_integer()):
                raise self.error(f"{what}: {number:g} is not a whole number from {low} to {high}", count - i)
        return list(map(int, numbers))

    def integer(self, what: str, low: int = 0, high: int = 2**53) -> int:
        return self.integers(1, what, low, high)[0]


def read_uai(text: str) -> BayesianNetwork | MarkovNetwork:
    scanner = Scanner(text, comment="#")
    if (kind := scanner.peek().upper()) not in ("BAYES", "MARKOV"):
        raise scanner.unexpected("BAYES or MARKOV")
    scanner.label()
    numbers = _Numbers(scanner)
    cards = numbers.integers(
        numbers.integer("the number of variables"), "the numbers of states", 1, MAX_STATES
    )
    if sum(set(cards)) > len(text) + MAX_IMPLIED:
        raise numbers.error(f"a file may declare at most {MAX_IMPLIED} more states than it has characters")
    scopes = [_scope(numbers, len(cards)) for _ in range(numbers.integer("the number of tables"))]
    spans = [_table(numbers, prod([cards[variable] for variable in scope])) for scope in scopes]
    if numbers.taken < len(numbers.cells):
        raise numbers.error("more numbers follow the last table", back=0)
    if len(faulty := np.flatnonzero((numbers.values < 0) | np.isinf(numbers.values))):
        message = f"entries must be finite and not negative, not {numbers.values[faulty[0]]:g}"
        raise TextError(message, int(numbers.cells["line"][faulty[0]]))
    shared = {card: States(range(card)) for card in set(cards)}
    states = {variable: shared[card] for variable, card in enumerate(cards)}
    if kind == "BAYES":
        try:
            return _bayesian_network(states, scopes, [numbers.cells[span] for span in spans])
        except ModelError as reason:
            warn(f"the file says BAYES, but {reason}, so it was read as a MarkovNetwork")
    values = np.concatenate([np.zeros(0), *(numbers.values[span] for span in spans)])
    return MarkovNetwork.from_values(states, FactorGraph(cards, scopes), values)


def _scope(numbers: _Numbers, n_variables: int) -> list[int]:
    size = numbers.integer("the size of a scope", high=MAX_AXES)
    scope = numbers.integers(size, "a scope's variables", high=n_variables - 1)
    if len(set(scope)) < size:
        raise numbers.error(f"a scope lists a variable twice: {listing(scope)}")
    return scope


def _table(numbers: _Numbers, n_cells: int) -> slice:
    declared = numbers.values.item(numbers.skip(1, "the tables").start)
    if declared != n_cells:
        raise numbers.error(f"a table declares {declared:g} entries, but its scope needs {n_cells}")
    return numbers.skip(n_cells, "a table")


def _bayesian_network(
    states: dict[int, States], scopes: list[list[int]], tables: list[np.ndarray]
) -> BayesianNetwork:
    by_child = {scope[-1]: (scope, cells) for scope, cells in zip(scopes, tables) if scope}
    if not len(by_child) == len(scopes) == len(states):
        raise ModelError("not every variable comes last in exactly one scope")
    families, parts = [by_child[child][0] for child in states], [np.zeros(0)]
    topological_order([family[:-1] for family in families])
    for child, own in states.items():
        cells = by_child[child][1]
        parts.append(cells["value"].copy())
        if (row := normalise(parts[-1], cells, len(own))) is not None:
            line = cells["line"][row * len(own)]
            raise ModelError(f"the table of variable {child} is not normalised (line {line})")
    graph = FactorGraph([len(own) for own in states.values()], families, directed=True)
    return BayesianNetwork.from_tables(states, graph, np.concatenate(parts))


def write_uai(model: BayesianNetwork | MarkovNetwork) -> Iterator[str]:
    position = {variable: i for i, variable in enumerate(model.variables)}
    if isinstance(model, BayesianNetwork):
        kind, tables = "BAYES", [((*cpt.parents, cpt.variable), cpt.values) for cpt in model.cpts]
    else:
        kind, tables = "MARKOV", [(factor.variables, _entries(factor, model)) for factor in model.factors]
    if any(name != i or own != tuple(range(len(own))) for i, (name, own) in enumerate(model.states.items())):
        warn("a UAI file has no labels: variables and states were numbered from 0, in order")
    cards = " ".join(str(len(states)) for states in model.states.values())
    yield f"{kind}\n{len(position)}\n{cards}\n{len(tables)}\n"
    for scope, _ in tables:
        yield " ".join(map(str, [len(scope), *map(position.get, scope)])) + "\n"
    for scope, values in tables:
        rows = "\n".join(format_rows(values.ravel(), values.shape[-1] if scope else 1, " "))
        yield f"\n{values.size}\n{_without_exponents(rows)}\n"


def _without_exponents(text: str) -> str:
    """Some readers stop at the "e" of 1e-12."""
    if "e" not in text:
        return text
    return re.sub(
        r"\b[\d.]+e\S+", lambda number: np.format_float_positional(float(number[0]), trim="0"), text
    )


def _entries(factor: Factor, network: MarkovNetwork) -> np.ndarray:
    """A factor's table, with its states in the network's order."""
    logs = factor.log_values
    if factor.is_log and (abs(logs[logs > -np.inf]) > 708).any():
        raise FormatError(
            f"the factor over {listing(factor.variables)} has entries beyond the range of a float, "
            "and a UAI file cannot hold logarithms; use .json"
        )
    return factor.aligned({name: network.states[name] for name in factor.variables})


def read_uai_evidence(text: str) -> dict[int, int]:
    """A count and that many pairs; in the older layout, a count of such samples comes first."""
    numbers = _Numbers(Scanner(text, comment="#"))
    values = numbers.values
    if len(values) and len(values) != 1 + 2 * values[0]:
        n_samples = numbers.integer("the number of observations")
        if n_samples != 1 or len(values) < 2 or len(values) != 2 + 2 * values[1]:
            raise numbers.error(
                f"expected a count and that many pairs, but {len(values) - 1} numbers follow {n_samples}; "
                "a file with several samples cannot be read"
            )
    evidence: dict[int, int] = {}
    for _ in range(numbers.integer("the number of observations") if len(values) else 0):
        variable, state = numbers.integers(2, "an observation")
        if evidence.setdefault(variable, state) != state:
            raise numbers.error(f"variable {variable} is observed in two states")
    return evidence


def write_uai_evidence(evidence: Mapping[Any, Any], sample_count: bool) -> Iterator[str]:
    numbers = [number for pair in evidence.items() for number in pair]
    if not all(isinstance(number, Integral) and int(number) >= 0 for number in numbers):
        raise FormatError("UAI evidence names variables and states by position; pass the model, to find them")
    yield "1\n" * sample_count + " ".join(str(int(number)) for number in [len(evidence), *numbers]) + "\n"
