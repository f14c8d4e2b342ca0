"""Blocks of ``name = value;`` statements, of which Hugin's and Netica's files are made."""

from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from pgmfast._kernels.scanner import Scanner, TextError

FieldReaders: TypeAlias = Mapping[str, Callable[[Scanner], Any]]


def read_fields(scanner: Scanner, readers: FieldReaders) -> dict[str, Any]:
    """The values in a ``{ ... }`` block of those fields that have a reader."""
    fields = {}
    scanner.expect("{")
    while not scanner.accept("}"):
        line, name = scanner.line, scanner.peek()
        if name in fields:
            raise TextError(f"{name!r} is given twice", line)
        if name in readers:
            scanner.label()
            scanner.expect("=")
            fields[name] = readers[name](scanner)
            scanner.expect(";")
        else:
            scanner.skip_statement()
    scanner.accept(";")
    return fields


def label_list(scanner: Scanner) -> list[str]:
    """Labels in parentheses, which may be nested."""
    labels: list[str] = []
    while scanner.peek() != ";":
        if not (scanner.accept("(") or scanner.accept(")") or scanner.accept(",")):
            labels += [scanner.label(), *scanner.labels(2**31)]
    return labels


def number_list(scanner: Scanner) -> np.ndarray:
    cells = scanner.numbers(nested=True)
    if scanner.peek() != ";":
        raise scanner.unexpected("a number or ';'")
    return cells


def bins(bounds: list[str], line: int) -> tuple[list[str], list[float]]:
    """The labels and edges of the intervals between `bounds`."""
    try:
        edges = [float(bound) for bound in bounds]
    except ValueError as error:
        raise TextError(f"the bounds of intervals must be numbers: {error}", line) from None
    return [f"{low} to {high}" for low, high in pairwise(bounds)], edges
