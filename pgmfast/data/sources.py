"""The ways in: a table that is in memory, or a `Source` whose blocks are on disk or on a cluster."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any, TypeVar

import numpy as np

from pgmfast.core.errors import DataError, listing
from pgmfast.core.labels import Label, Labels, States
from pgmfast.core.rows import Points
from pgmfast.data.blocks import Blocks
from pgmfast.data.frames import Frame, as_frame, is_a
from pgmfast.data.reals import reals
from pgmfast.data.weights import as_weights, names_a_column

R = TypeVar("R")
Block = TypeVar("Block", Frame, Points)


class Source(ABC):
    """A table that is never all in memory."""

    names: Labels
    declared: Mapping[Label, States] = {}

    @abstractmethod
    def keep(self, positions: Sequence[int], function: Callable[[Frame], R], key: Hashable) -> Blocks[R]:
        """Read these columns block by block, and keep what `function` makes of them.

        Calls with equal positions and keys make the same blocks, so a source may reuse them.
        """

    @abstractmethod
    def per_row(self, function: Callable[[Frame], np.ndarray]) -> Any:
        """The function's results for all blocks, as one array."""

    @abstractmethod
    def rewritten(self, function: Callable[[Any], Any]) -> Any:
        """A lazy table of the same kind, in which `function` has replaced each block."""


def open_table(data: Any) -> Frame | Source:
    if isinstance(data, Source):
        return data
    if is_path(data):
        from pgmfast.data.files import read_frame

        return read_frame(data)
    if is_dask(data):
        from pgmfast.data.cluster import DaskTable

        return DaskTable(data)
    return as_frame(data)


def is_path(data: Any) -> bool:
    return isinstance(data, str | os.PathLike)


def is_dask(data: Any) -> bool:
    return is_a(data, "dask.dataframe", "DataFrame", "Series")


def weight_position(names: Labels, sample_weight: Any) -> int | None:
    """The position of the column that `sample_weight` names, if it is a name."""
    if not names_a_column(sample_weight):
        return None
    position = names.find(sample_weight)
    if position is None:
        raise DataError(f"sample_weight names no column: {sample_weight!r} is not among {listing(names, 50)}")
    return position


def weighted(frame: Frame, sample_weight: Any) -> Frame:
    """The frame with these weights, times any that it had. A column that holds them is taken out."""
    if sample_weight is None:
        return frame
    if (position := weight_position(frame.names, sample_weight)) is not None:
        sample_weight = reals(frame, position)
        frame = frame.take([j for j in range(len(frame.names)) if j != position])
    weights = as_weights(sample_weight, frame.n_rows, frame.first_row)
    return replace(frame, weights=weights if frame.weights is None else weights * frame.weights)


def gather(
    source: Source,
    positions: Sequence[int],
    function: Callable[[Frame], Block],
    key: Hashable,
    sample_weight: Any,
) -> tuple[Blocks[Block], int, float]:
    """`Source.keep`, with each block given its weights and its place. Also the rows and their weight."""
    position = weight_position(source.names, sample_weight)
    column = None if position is None else source.names[position]
    wanted = [*positions] if position is None else [*positions, position]
    blocks = source.keep(wanted, lambda frame: function(weighted(frame, column)), (key, column))
    sizes, totals = zip(*blocks.results(_measure))
    *starts, n_rows = accumulate(sizes, initial=0)
    weights = as_weights(sample_weight, n_rows) if position is None else None
    places: dict[int, dict[str, Any]] = {
        i: {"first_row": start} | ({} if weights is None else {"weights": weights[start : start + size]})
        for i, (start, size) in enumerate(zip(starts, sizes))
        if size or (i == 0 and not n_rows)
    }
    total_weight = float(sum(totals) if weights is None else weights.sum())
    return blocks.pick(lambda block, place: replace(block, **place), places), n_rows, total_weight


def _measure(block: Frame | Points) -> tuple[int, float]:
    n_rows = block.n_rows if isinstance(block, Frame) else len(block.values)
    return n_rows, n_rows if block.weights is None else block.weights.sum()
