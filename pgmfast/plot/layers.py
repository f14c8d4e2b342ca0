"""Where to draw a directed acyclic graph: in layers, parents above children, with few crossings.

This is Sugiyama's method. An edge that spans several layers gets a bend in each, which takes up room
there, so that no edge passes behind a node.
"""

import math
from bisect import bisect_right
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.optimize import isotonic_regression, linprog
from scipy.sparse import coo_array

from pgmfast.core.graph import Adjacency, children_of

_SWEEPS = 12
_EFFORT = 2000  # restarts of the sweeps, times the nodes
_PULL = 0.95  # towards the middle, which keeps the drawing narrow


class Drawing(NamedTuple):
    """Places for the nodes, followed by those of the bends. `paths` run from parent to child."""

    layer: list[int]
    x: np.ndarray
    paths: list[list[int]]


def _layer_numbers(parents: Adjacency) -> list[int]:
    """The layers that make the edges shortest in total: a linear program whose corners are whole numbers."""
    ends = np.array([(parent, child) for child, own in enumerate(parents) for parent in own])
    if not len(ends):
        return [node // math.ceil(math.sqrt(len(parents))) for node in range(len(parents))]
    edge = np.arange(ends.size) // 2
    lengths = coo_array((np.tile([-1, 1], len(ends)), (edge, ends.ravel())), shape=(len(ends), len(parents)))
    towards_top = 0.5 / len(parents)  # too slight to lengthen an edge
    best = linprog(lengths.sum(axis=0) + towards_top, -lengths, -np.ones(len(ends)), method="highs-ds")
    return best.x.round().astype(int).tolist()


def draw_in_layers(parents: Adjacency, width: float, gap: float) -> Drawing:
    """Centres for nodes that are `width` wide, with at least `gap` between neighbours."""
    layer, paths = _layer_numbers(parents), []
    above: list[list[int]] = [[] for _ in parents]
    for child, own in enumerate(parents):
        for parent in own:
            crossed = range(layer[parent] + 1, layer[child])
            paths.append([parent, *range(len(layer), len(layer) + len(crossed)), child])
            layer += crossed
            above += [[] for _ in crossed]
            for upper, lower in pairwise(paths[-1]):
                above[lower].append(upper)
    below = children_of(above)
    rows = _untangled(layer, above, below)
    room = np.where(np.arange(len(layer)) < len(parents), width + gap, gap)
    x = np.zeros(len(layer))
    for sweep in range(4 * _SWEEPS):
        for row in rows[:: -1 if sweep % 2 else 1]:
            wanted = [_mean(x, above[node] + below[node], x[node]) for node in row]
            x[row] = _nearest_spaced(_PULL * np.array(wanted), room[row])
    return Drawing(layer, x, paths)


def _mean(places: np.ndarray, nodes: list[int], default: float) -> float:
    return sum(map(places.item, nodes)) / len(nodes) if nodes else default


def _untangled(layer: list[int], above: list[list[int]], below: list[list[int]]) -> list[list[int]]:
    """Each layer from left to right: the best of many sweeps that sort by the neighbours' mean place."""
    by_layer: dict[int, list[int]] = {number: [] for number in sorted(layer)}
    for node, number in enumerate(layer):
        by_layer[number].append(node)
    rows, shuffle = list(by_layer.values()), np.random.default_rng(0)
    best, fewest = rows, math.inf
    rank = np.linspace(0, 1, len(layer))
    for _ in range(min(20, 1 + _EFFORT // (len(layer) + 1))):
        for sweep in range(_SWEEPS):
            links = below if sweep % 2 else above
            for row in rows[:: -1 if sweep % 2 else 1]:
                row.sort(key={node: _mean(rank, links[node], rank[node]) for node in row}.__getitem__)
                rank[row] = (np.arange(len(row)) + 0.5) / len(row)
            if (crossings := sum(_crossings(row, above, rank) for row in rows)) < fewest:
                best, fewest = [row.copy() for row in rows], crossings
        rank = shuffle.random(len(layer))
    return best


def _crossings(row: list[int], above: list[list[int]], rank: np.ndarray) -> int:
    """The pairs of edges into `row` whose upper ends are in the opposite order."""
    seen: list[float] = []
    total = 0
    for node in row:
        for end in sorted(map(rank.item, above[node])):
            place = bisect_right(seen, end)
            total += len(seen) - place
            seen.insert(place, end)
    return total


def _nearest_spaced(wanted: np.ndarray, room: np.ndarray) -> np.ndarray:
    """The least-squares places that keep the order and the room: isotonic regression, less the offsets."""
    offsets = np.cumsum(room) - room / 2
    return isotonic_regression(wanted - offsets).x + offsets
