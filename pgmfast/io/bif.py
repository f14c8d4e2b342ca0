"""BIF and DSC, which differ in little but their keywords and in how a row names its parents' states."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import product
from math import prod

import numpy as np

from pgmfast._kernels.number_text import format_rows
from pgmfast._kernels.scanner import CELL, RowKeys, Scanner, TextError
from pgmfast.core.errors import warn
from pgmfast.io.assembly import Draft, Table
from pgmfast.io.spelling import IDENTIFIER, Rule, Spelling
from pgmfast.models.bayesian_network import BayesianNetwork

_DISCRETE = re.compile(r"discrete ?\[ ?(\d{1,18}) ?\]", re.ASCII)
_BIF_KEYWORDS = ("network", "variable", "probability", "property", "type", "discrete", "default", "table")
_BIF_NAME = Rule(IDENTIFIER, _BIF_KEYWORDS)
_BIF_STATE = Rule(r"-?\d+|(?!\d+[eE])\d*[A-Za-z_][\w.-]*", _BIF_KEYWORDS)
_DSC_NAME = Rule(IDENTIFIER, ("node", "probability"))
_DSC_STATE = Rule(r'(?!.*(//|probability))[^"\\{}]+')


class _BifReader:
    marks, variable_keyword = "{}()|,;", "variable"

    def __init__(self, text: str):
        self.scanner, self.draft = Scanner(text, self.marks, "//"), Draft(text)
        self.row_keys: dict[str, RowKeys] = {}
        self.shared_keys = cache(lambda states: RowKeys(self.key_texts(states)))

    def read(self) -> BayesianNetwork:
        scanner, postponed = self.scanner, []
        self.header()
        while scanner.peek():
            line = scanner.line
            if scanner.accept(self.variable_keyword):
                self.variable(line)
            elif scanner.accept("probability"):
                name, parents = self.family()
                if name in self.draft.states and all(map(self.draft.states.__contains__, parents)):
                    self.table(name, parents, line)
                else:
                    postponed.append((scanner.place, name, parents, line))
                    scanner.skip_statement()
            elif scanner.accept("properties"):
                scanner.skip_statement()
            elif not scanner.accept(";"):
                raise scanner.unexpected(f"{self.variable_keyword!r} or 'probability'")
        for scanner.place, name, parents, line in postponed:
            self.table(name, parents, line)
        return self.draft.network()

    def header(self) -> None:
        if self.scanner.accept("network"):
            self.scanner.labels()
            if self.scanner.accept("{"):
                while not self.scanner.accept("}"):
                    self.skip_property()

    def skip_property(self) -> None:
        if not self.scanner.accept("property"):
            raise self.scanner.unexpected("'property' or '}'")
        self.scanner.skip_free_text()

    def variable(self, line: int) -> None:
        scanner, labels = self.scanner, []
        name = " ".join([scanner.label(), *scanner.labels()])
        scanner.expect("{")
        while not scanner.accept("}"):
            if scanner.accept("type"):
                labels = self.states(name)
            else:
                self.skip_property()
        self.draft.add_variable(name, labels, line)
        self.row_keys[name] = self.shared_keys(tuple(labels))

    def states(self, name: str) -> list[str]:
        scanner, line = self.scanner, self.scanner.line
        scanner.accept(":")
        kind = " ".join(scanner.labels())
        if not (discrete := _DISCRETE.fullmatch(kind)):
            raise TextError(f"{name!r} is of type {kind!r}, but only 'discrete [ n ]' can be read", line)
        scanner.accept("=")
        scanner.expect("{")
        labels = scanner.labels(count := int(discrete[1]))
        scanner.expect("}")
        scanner.accept(";")
        if len(labels) != count:
            mismatch = f"{name!r} declares {count} states, but lists {len(labels)}"
            if len(labels) < count:
                raise TextError(mismatch, line)
            warn(f"line {line}: {mismatch}; the list was used")
        return labels

    def family(self) -> tuple[str, list[str]]:
        """``( child | parent, parent )``, or the same names with nothing but spaces between them."""
        scanner = self.scanner
        scanner.expect("(")
        names = [scanner.label(), *scanner.labels()]
        if scanner.accept("|"):
            names = [" ".join(names), *self.whole_names(scanner.labels())]
        scanner.expect(")")
        name, *parents = self.whole_names(names)
        return name, parents

    def whole_names(self, words: list[str]) -> list[str]:
        """The words, unless together they are one name that has spaces."""
        if len(words) > 1 and words[-1] not in self.draft.states and " ".join(words) in self.draft.states:
            return [" ".join(words)]
        return words

    def table(self, name: str, parents: list[str], line: int) -> None:
        scanner, shape = self.scanner, self.draft.shape(name, parents, line)
        whole = default = rows = None
        scanner.expect("{")
        while not scanner.accept("}"):
            if scanner.peek() == "(" and whole is None:
                rows = rows or self.draft.blank_cells(name, prod(shape), line)
                scanner.keyed_rows(parents, list(map(self.row_keys.__getitem__, parents)), shape[-1], rows)
            elif default is None and scanner.accept("default"):
                scanner.accept(":")
                default = self.numbers()
            elif scanner.accept("property"):
                scanner.skip_free_text()
            elif whole is None and rows is None:
                whole = self.whole_table(shape[-1])
            else:
                raise scanner.unexpected("'}'" if rows is None else "a row or '}'")
        if whole is None:
            whole = np.frombuffer(rows or self.draft.blank_cells(name, prod(shape), line), CELL)
            if default is not None:
                _fill_absent_rows(whole.reshape(-1, shape[-1]), default, line)
        self.draft.add_table(name, Table(parents, whole, line))

    def whole_table(self, width: int) -> np.ndarray:
        """In BIF's ``table``, the child's own state changes slowest."""
        if not self.scanner.accept("table"):
            raise self.scanner.unexpected("a row, 'table' or 'default'")
        cells = self.numbers()
        return cells if len(cells) == width or len(cells) % width else cells.reshape(width, -1).T.ravel()

    def numbers(self) -> np.ndarray:
        cells = self.scanner.numbers()
        if not self.scanner.accept(";"):
            raise self.scanner.unexpected("a number or ';'")
        return cells

    @staticmethod
    def key_texts(states: Sequence[str]) -> Sequence[str]:
        return states


class _DscReader(_BifReader):
    marks, variable_keyword = "{}()|,;:=", "node"

    def header(self) -> None:
        if self.scanner.accept("belief") | self.scanner.accept("network"):
            if self.scanner.peek() not in ("node", "{"):
                self.scanner.label()
            if self.scanner.peek() == "{":
                self.scanner.skip_statement()

    def skip_property(self) -> None:
        self.scanner.skip_statement()

    def whole_table(self, width: int) -> np.ndarray:
        return self.numbers()

    @staticmethod
    def key_texts(states: Sequence[str]) -> Sequence[str]:
        return [str(code) for code in range(len(states))]


def _fill_absent_rows(rows: np.ndarray, default: np.ndarray, line: int) -> None:
    if len(default) != rows.shape[1]:
        raise TextError(f"the default row has {len(default)} numbers for {rows.shape[1]} states", line)
    rows[rows["line"][:, 0] == 0] = default


def read_bif(text: str) -> BayesianNetwork:
    return _BifReader(text).read()


def read_dsc(text: str) -> BayesianNetwork:
    return _DscReader(text).read()


def write_bif(network: BayesianNetwork) -> Iterator[str]:
    spelling = Spelling(network, _BIF_NAME, _BIF_STATE)
    yield "network unknown {\n}\n"
    for name, states in zip(spelling.names, spelling.states):
        yield f"variable {name} {{\n  type discrete [ {len(states)} ] {{ {', '.join(states)} }};\n}}\n"
    yield from _probability_blocks(spelling, spelling.states, "table", "")
    yield from spelling.notes("//")


def write_dsc(network: BayesianNetwork) -> Iterator[str]:
    spelling = Spelling(network, _DSC_NAME, _DSC_STATE)
    yield 'belief network "unknown"\n'
    for name, states in zip(spelling.names, spelling.states):
        listed = '", "'.join(states)
        yield f'node {name} {{\n  type : discrete [ {len(states)} ] = {{ "{listed}" }};\n}}\n'
    yield from _probability_blocks(spelling, list(map(_DscReader.key_texts, spelling.states)), "", " :")
    yield from spelling.notes("//")


def _probability_blocks(
    spelling: Spelling, keys: Sequence[Sequence[str]], before_root: str, after_key: str
) -> Iterator[str]:
    for node, (name, parents) in enumerate(zip(spelling.names, spelling.parents)):
        # The first parent changes fastest, as some readers assume whatever the keys say.
        table = spelling.cells(node).reshape(*spelling.parent_cards(node), -1)
        rows = format_rows(table.transpose(*reversed(range(len(parents))), -1).ravel(), table.shape[-1], ", ")
        if not parents:
            yield f"probability ( {name} ) {{\n  {before_root} {rows[0]};\n}}\n"
            continue
        row_keys = product(*[keys[parent] for parent in reversed(parents)])
        lines = "".join(
            [f"  ({', '.join(key[::-1])}){after_key} {row};\n" for key, row in zip(row_keys, rows)]
        )
        yield f"probability ( {name} | {', '.join(spelling.parent_names(node))} ) {{\n{lines}}}\n"
