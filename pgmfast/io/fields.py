"""Values in the blocks of ``name = value;`` statements of which Hugin's and Netica's files are made."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from pgmfast._kernels.scanner import Scanner, TextError

FieldReaders: TypeAlias = dict[str, Callable[[Scanner], Any]]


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
