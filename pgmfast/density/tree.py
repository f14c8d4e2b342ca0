"""The k-d tree that kernel sums and neighbour searches share, and its summaries of leaves and nodes."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pgmfast._kernels import leaf_tiles, point_tree
from pgmfast._kernels.point_tree import GROUP_SIZE, NODE, PADDING, Walker
from pgmfast._kernels.proxy_points import ProxyTable
from pgmfast.core.config import check_memory
from pgmfast.core.parallel import parallel_map, split
from pgmfast.core.progress import Progress

FEWEST_AXES_TO_SCREEN = 10
_CACHE_LINE = 64
_POINTS_WORTH_A_THREAD = 30_000  # times axes


class Tiles(NamedTuple):
    """Leaves packed for a matrix product: the arguments of a `TileReader`."""

    values: np.ndarray
    starts: np.ndarray
    centres: np.ndarray
    radii: np.ndarray


class PointTree:
    """A tree over ``matrix @ row`` for each row. A matrix of one column stands for a diagonal.

    Its arrays are in the tree's order, which `order` maps to rows. Weights must be positive, and leaves
    hold at most 512 points.
    """

    def __init__(self, rows: np.ndarray, weights: np.ndarray | None, matrix: np.ndarray, leaf_size: int):
        self.n_points, self.n_axes = rows.shape
        check_memory(8 * self.n_points * (4 * self.n_axes + 6), "A tree over the points")
        self.matrix = np.ascontiguousarray(matrix)
        self.columns, self.residues = np.zeros((self.n_axes, self.n_points + PADDING)), None
        self._transform(rows, None, self.columns, None)
        self.order = np.arange(self.n_points, dtype=np.int64)
        self.nodes, self.boxes = self._grow(leaf_size)
        if self.matrix.shape[1] > 1 or (np.frexp(self.matrix)[0] != 0.5).any():  # powers of two lose nothing
            self.residues = np.zeros(self.columns.shape)
            self._transform(rows, self.order, self.columns, self.residues)
            self.boxes += np.abs(self.boxes) * [[-(2.0**-51)], [2.0**-51]]  # room for the residues
        self._row_weights = weights

    def _transform(
        self, rows: np.ndarray, order: np.ndarray | None, columns: np.ndarray, residues: np.ndarray | None
    ) -> None:
        chunks = split(len(rows), 3 * self.n_axes + 0.2 * self.matrix.size)
        parallel_map(
            lambda chunk: point_tree.transform(rows, order, self.matrix, columns, residues, *chunk), chunks
        )

    def _grow(self, leaf_size: int) -> tuple[np.ndarray, np.ndarray]:
        """Grow in rounds, each giving the threads more subtrees. The rounds do not change the tree."""
        nodes, boxes = np.zeros(1, NODE), np.empty((1, 2, self.n_axes))
        nodes["stop"] = self.n_points
        shares = [0.9, 0.3, 0.06] if self.n_points * self.n_axes > _POINTS_WORTH_A_THREAD else []
        for largest in [*(max(leaf_size, int(share * self.n_points)) for share in shares), leaf_size]:
            unfinished = (nodes["child"] == 0) & (nodes["stop"] - nodes["start"] > largest)
            roots = np.flatnonzero(unfinished | (len(nodes) == 1))

            def grow(root: np.void, largest: int = largest) -> tuple[np.ndarray, np.ndarray]:
                return point_tree.grow(self.columns, self.order, root, leaf_size // 16, largest)

            nodes, boxes = _graft(nodes, boxes, roots, parallel_map(grow, list(nodes[roots])))
        return nodes, boxes

    @cached_property
    def weights(self) -> np.ndarray:
        weights = np.ones(self.n_points + PADDING)
        if self._row_weights is not None:
            weights[: self.n_points] = self._row_weights[self.order]
        return weights

    @cached_property
    def log_weights(self) -> np.ndarray:
        return np.zeros(self.n_points + PADDING) if self._row_weights is None else np.log(self.weights)

    @cached_property
    def node_weights(self) -> np.ndarray:
        totals = np.empty(len(self.nodes))
        point_tree.total_weights(self.nodes, self.weights, totals)
        return totals

    @cached_property
    def log_node_weights(self) -> np.ndarray:
        return np.log(self.node_weights)

    @cached_property
    def positions(self) -> np.ndarray:
        """Each row's place in the tree's order."""
        positions = np.empty_like(self.order)
        positions[self.order] = np.arange(self.n_points)
        return positions

    def screen(self, n_queries: int) -> Tiles | None:
        """Single-precision tiles to rule out far points, if that would beat measuring them all."""
        return self._screen if self.n_axes >= FEWEST_AXES_TO_SCREEN and n_queries >= 8 else None

    @cached_property
    def _screen(self) -> Tiles:
        return self.tiles(np.float32, weighted=False)

    def tiles(self, dtype: type[np.floating], weighted: bool) -> Tiles:
        """The leaves, packed in the given precision."""
        log_weights = self.log_weights if weighted else np.zeros(self.n_points)
        width = leaf_tiles.TILE_BYTES // np.dtype(dtype).itemsize
        is_leaf = self.nodes["child"] == 0
        n_tiles = is_leaf * -((self.nodes["start"] - self.nodes["stop"]) // width)
        sizes = n_tiles * width * (self.n_axes + 1)
        values = np.empty(sizes.sum() + _CACHE_LINE, dtype)
        values = values[-values.ctypes.data % _CACHE_LINE // values.itemsize :]  # begin on a cache line
        tiles = Tiles(values, sizes.cumsum() - sizes, np.empty_like(self.boxes[:, 0]), np.empty(len(sizes)))
        leaves = np.flatnonzero(is_leaf)
        chunks = split(len(leaves), len(values) / len(leaves))
        parallel_map(lambda chunk: leaf_tiles.pack(self, log_weights, leaves[slice(*chunk)], *tiles), chunks)
        return tiles

    def proxies(self, order: int, fewest: int, widest: float) -> ProxyTable | None:
        """`order` proxy points per axis, for nodes with `fewest` points or more and no side over `widest`."""
        start, stop, child = self.nodes["start"], self.nodes["stop"], self.nodes["child"]
        chosen = (stop - start >= fewest) & ((self.boxes[:, 1] - self.boxes[:, 0]).max(axis=1) <= widest)
        owners = np.flatnonzero(chosen)
        if not len(owners):
            return None
        size = order**self.n_axes
        check_memory(8 * size * len(owners), "The tree's proxy points")
        slots = np.where(chosen, chosen.cumsum() - 1, -1)
        table = ProxyTable(self, order, slots, np.zeros((len(owners) + PADDING, size)))
        # A node takes its children's proxies where they have them, and otherwise their points.
        left, is_leaf = child[owners], child[owners] == 0
        first = np.where(chosen[left] & ~is_leaf, stop[left], start[owners])
        last = np.where(chosen[left + ~is_leaf] & ~is_leaf, stop[left], stop[owners])
        chunks = split(len(owners), (5 + size / 20) * (last - first).mean())
        parallel_map(
            lambda chunk: table.add_points(*(a[slice(*chunk)] for a in (owners, first, last))), chunks
        )
        table.add_children(owners[~is_leaf][::-1].copy())
        return table

    def walk(self, queries: np.ndarray, visit: Callable[[Walker], None], ns_per_query: float) -> None:
        """Take the queries through the tree on the pool, near ones together; `visit` runs a kernel."""
        n_queries = len(queries)
        if not n_queries:
            return
        columns = np.empty((self.n_axes, n_queries))
        residues = None if self.residues is None else np.empty_like(columns)
        self._transform(queries, None, columns, residues)
        homes = np.empty(n_queries, np.int64)
        parallel_map(
            lambda chunk: point_tree.find_homes(self.nodes, columns, homes, *chunk), split(n_queries, 30)
        )
        order = point_tree.sort_by_home(homes, self.n_points)
        chunks = split(n_queries, ns_per_query, multiple=GROUP_SIZE if n_queries > 4 * GROUP_SIZE else 4)

        def run(chunk: tuple[int, int]) -> None:
            visit(Walker(self, columns, residues, order[slice(*chunk)], homes))
            progress.advance(chunk[1] - chunk[0])

        with Progress("Evaluating", n_queries, "row") as progress:
            parallel_map(run, chunks)


def _graft(
    nodes: np.ndarray, boxes: np.ndarray, roots: np.ndarray, subtrees: list[tuple[np.ndarray, np.ndarray]]
) -> tuple[np.ndarray, np.ndarray]:
    """Put each subtree in the place of its root."""
    node_parts, box_parts, n_nodes = [nodes], [boxes], len(nodes)
    for root, (new_nodes, new_boxes) in zip(roots, subtrees):
        new_nodes["child"] += (new_nodes["child"] > 0) * (n_nodes - 1)
        nodes[root], boxes[root] = new_nodes[0], new_boxes[0]
        node_parts.append(new_nodes[1:])
        box_parts.append(new_boxes[1:])
        n_nodes += len(new_nodes) - 1
    return np.concatenate([part.view(np.int64) for part in node_parts]).view(NODE), np.concatenate(box_parts)
