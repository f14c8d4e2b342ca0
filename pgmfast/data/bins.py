"""Cutting a numeric column into intervals, which become its states."""

from __future__ import annotations

import math
from decimal import Decimal
from itertools import pairwise
from typing import Any

import numpy as np

from pgmfast._kernels import recoding
from pgmfast.core.errors import DataError
from pgmfast.core.labels import Label, States
from pgmfast.core.parallel import parallel_map, split
from pgmfast.core.rows import code_dtype


def is_count(bins: Any) -> bool:
    return isinstance(bins, int | np.integer) and not isinstance(bins, bool)


def intervals(edges: Any, name: Label) -> States:
    """The states between the edges that a user gives.

    >>> intervals([0, 18, 65.5], "age")
    ('[0, 18)', '[18, 65.5]')
    """
    try:
        array = np.asarray(edges, np.float64)
    except (TypeError, ValueError):
        array = np.empty(0)
    if array.ndim != 1 or len(array) < 2 or not np.all(array[1:] > array[:-1]):
        raise DataError(f"the bins of {name!r} must be a count, or two or more rising edges, not {edges!r}")
    shown = [repr(edge + 0.0).removesuffix(".0") for edge in array.tolist()]
    labels = [f"[{low}, {high})" for low, high in pairwise(shown)]
    labels[-1] = labels[-1][:-1] + "]"
    return States(labels, array.tolist())


def equal_shares(values: np.ndarray, weights: np.ndarray | None, count: int, name: Label) -> States:
    """`count` intervals of nearly equal weight; fewer only if there are fewer distinct values.

    The outer two are unbounded, so that any number met later has a state.
    """
    if count < 1:
        raise DataError(f"the bins of {name!r} must be a count of at least 1, not {count}")
    distinct, cumulative = _distribution(values, weights)
    if not len(distinct):
        raise DataError(f"column {name!r} has no numbers to cut into bins; give the edges")
    count = min(count, len(distinct))
    steps = np.arange(1, count)
    shares = cumulative[-1] * steps / count
    # Cut i follows distinct[last[i]], the value whose cumulative weight is nearest to its share.
    last = np.searchsorted(cumulative, shares)
    last -= (last > 0) & (shares - cumulative[last - 1] < cumulative[last] - shares)
    # Ties can put several cuts in one gap: move them apart.
    last = np.minimum(np.maximum.accumulate(np.maximum(last - steps, -1)), len(distinct) - count - 1) + steps
    inner = [_round_edge(float(distinct[i]), float(distinct[i + 1])) for i in last]
    return intervals([-math.inf, *inner, math.inf], name)


def cut(values: np.ndarray, states: States, name: Label, first_row: int) -> np.ndarray:
    """The codes of raw numbers."""
    values, edges = np.require(values, requirements=["C", "A"]), np.array(states.edges)
    codes = np.empty(len(values), code_dtype(len(states)))
    parallel_map(
        lambda span: recoding.cut(values[slice(*span)], edges, codes[slice(*span)]), split(len(codes), 1)
    )
    if len(codes) and codes.min() < -1:
        row = int(codes.argmin())
        raise DataError(
            f"column {name!r} is {values[row]} in row {first_row + row}, outside its bins, which run from "
            f"{edges[0]} to {edges[-1]}; the outer edges may be -inf and inf"
        )
    return codes


def typical_values(edges: tuple[float, ...], whole: bool) -> np.ndarray:
    """A number in each bin: its middle or, if `whole`, a whole number next to it where the bin has one.

    An unbounded bin gets a number at its one edge, since nothing says how far its values reach.
    """
    values = []
    for low, high in pairwise(edges):
        if math.isinf(low):
            value = 0.0 if math.isinf(high) else _just_below(high)
        else:
            value = middle if (middle := low / 2 + high / 2) < high else low
        rounded = [near for near in (math.ceil(value), math.floor(value)) if whole and low <= near < high]
        values.append(rounded[0] if rounded else value)
    return np.array(values, np.float64)


def _just_below(edge: float) -> float:
    """A short number a little below the edge: 37.9 for 38, and 0.249 for 0.25."""
    digits = Decimal(repr(edge).removesuffix(".0"))
    step = Decimal(1).scaleb(int(digits.as_tuple().exponent) - 1)
    return min(float(digits - step), math.nextafter(edge, -math.inf))


def _distribution(values: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """The distinct finite values in order, and the weight at or below each."""
    keep = np.isfinite(values) if weights is None else np.isfinite(values) & (weights > 0)
    values = values[keep]
    order = None if weights is None else np.argsort(values)
    values = np.sort(values) if order is None else values[order]
    last = np.flatnonzero(np.append(values[1:] != values[:-1], len(values) > 0))
    return values[last], last + 1.0 if weights is None else np.cumsum(weights[keep][order])[last]


def _round_edge(below: float, above: float) -> float:
    """A number with few digits in ``below < edge <= above``."""
    middle = below / 2 + above / 2
    for digits in range(17):
        if below < (edge := float(f"{middle:.{digits}e}")) <= above:
            return edge
    return above
