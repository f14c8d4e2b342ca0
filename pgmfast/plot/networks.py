"""A network in layers, with a bar for each state's probability. All lengths are in points."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection, PolyCollection
from matplotlib.font_manager import FontProperties
from matplotlib.path import Path
from matplotlib.textpath import text_to_path

from pgmfast.core.labels import is_blank
from pgmfast.models.bayesian_network import BayesianNetwork
from pgmfast.models.markov_network import MarkovNetwork
from pgmfast.plot.canvas import ScaledText, axes_or_new, caption
from pgmfast.plot.layers import Drawing, draw_in_layers

_FONT, _TITLE_HEIGHT, _ROW_HEIGHT, _PADDING = 9, 16, 12, 4
_NUMBER_WIDTH = 36
_GAP, _LAYER_GAP, _ARROW = 14, 34, 6
_MOST_ROWS = 8
_INK = "#3d4852"
_COLOURS = {False: ("#dde6f0", "#9cc3e6"), True: ("#f6d9a8", "#f0b04f")}  # title and bar, by whether observed


class _Box(NamedTuple):
    title: str
    rows: list[tuple[str, float]]
    observed: bool

    @property
    def height(self) -> float:
        return _TITLE_HEIGHT + _ROW_HEIGHT * len(self.rows)


def network(
    model: Any,
    given: Mapping[Any, Any] | None = None,
    *,
    bars: bool = True,
    ax: Axes | None = None,
    **inference: Any,
) -> Axes:
    """Draw a network, parents above children, with each variable's posterior given the evidence.

    `model` is a `BayesianNetwork`, a `MarkovNetwork` or an estimator that has a ``model_``. Observed
    variables are orange. Past eight states, the least likely share one bar. ``bars=False`` draws the graph
    alone, with no inference; other options, such as ``method="loopy"``, go to ``model.marginals``.
    """
    model = getattr(model, "model_", model)
    if not isinstance(model, BayesianNetwork | MarkovNetwork):
        raise TypeError(
            f"plot.network draws a BayesianNetwork or a MarkovNetwork, not {type(model).__name__}"
        )
    boxes = _boxes(model, {} if given is None else given, bars, inference)
    width = _box_width(boxes)
    drawing = draw_in_layers(_parents(model), width, _GAP)
    heights = [0.0] * (max(drawing.layer, default=0) + 1)
    for box, layer in zip(boxes, drawing.layer):
        heights[layer] = max(heights[layer], box.height)
    tops = [0.0, *accumulate(height + _LAYER_GAP for height in heights)]
    left = drawing.x.min(initial=0) - width / 2 - _GAP
    right = drawing.x.max(initial=0) + width / 2 + _GAP
    bottom = tops[-1] - _LAYER_GAP + _GAP

    ax = axes_or_new(ax, ((right - left) / 72, (bottom + _GAP) / 72))
    _draw_edges(ax, drawing, boxes, width, tops, arrows=isinstance(model, BayesianNetwork))
    _draw_boxes(
        ax, boxes, [(x - width / 2, tops[layer]) for x, layer in zip(drawing.x, drawing.layer)], width
    )
    ax.set(xlim=(left, right), ylim=(bottom, -_GAP), aspect="equal")
    ax.set_axis_off()
    return ax


def _boxes(model: Any, given: Mapping[Any, Any], bars: bool, inference: dict[str, Any]) -> list[_Box]:
    seen = {model.variables.position(name): state for name, state in given.items() if not is_blank(state)}
    marginals = model.marginals(given, **inference) if bars else {}
    boxes = []
    for i, (name, states) in enumerate(model.states.items()):
        rows = []
        if bars:
            values = (
                marginals[name].values
                if name in marginals
                else np.arange(len(states)) == states.find(seen[i])
            )
            rows = _rows(states, values.astype(float))
        boxes.append(_Box(caption(name, 28), rows, i in seen))
    return boxes


def _rows(states: tuple[Any, ...], values: np.ndarray) -> list[tuple[str, float]]:
    n_shown = len(states) if len(states) <= _MOST_ROWS else _MOST_ROWS - 1
    shown, others = np.split(np.argsort(-values, kind="stable"), [n_shown])
    rows = [(caption(states[code], 22), values[code]) for code in sorted(shown)]
    return rows + [(f"({len(others)} more)", values[others].sum())] * bool(len(others))


def _box_width(boxes: list[_Box]) -> float:
    def widest(texts: set[str], weight: str) -> float:
        font = FontProperties(size=_FONT, weight=weight)
        return max((text_to_path.get_text_width_height_descent(t, font, False)[0] for t in texts), default=0)

    states = {state for box in boxes for state, _ in box.rows}
    rows = widest(states, "normal") + _NUMBER_WIDTH * bool(states)
    return 1.05 * max(widest({box.title for box in boxes}, "bold"), rows, 20) + 2 * _PADDING


def _parents(model: BayesianNetwork | MarkovNetwork) -> list[list[int]]:
    """Each node's parents; in an undirected graph, its neighbours that a breadth-first walk meets earlier."""
    position = {name: i for i, name in enumerate(model.variables)}
    if isinstance(model, BayesianNetwork):
        return [[position[parent] for parent in model.parents(name)] for name in position]
    neighbours = [[position[other] for other in model.markov_blanket(name)] for name in position]
    rank: dict[int, int] = {}
    for start in range(len(neighbours)):
        queue = [start]
        for node in queue:
            if node not in rank:
                rank[node] = len(rank)
                queue += neighbours[node]
    return [[other for other in own if rank[other] < rank[node]] for node, own in enumerate(neighbours)]


def _ports(drawing: Drawing, width: float, end: int, towards: int) -> list[float]:
    """Where each path meets the box at one `end`: side by side, in the order in which they come."""
    by_node: dict[int, list[int]] = {}
    for i, path in enumerate(drawing.paths):
        by_node.setdefault(path[end], []).append(i)
    ports = [0.0] * len(drawing.paths)
    for node, own in by_node.items():
        spacing = min(2 * _ARROW, width / (len(own) + 1))
        for place, i in enumerate(sorted(own, key=lambda i: drawing.x[drawing.paths[i][towards]])):
            ports[i] = drawing.x[node] + spacing * (place - (len(own) - 1) / 2)
    return ports


def _draw_edges(
    ax: Axes, drawing: Drawing, boxes: list[_Box], width: float, tops: list[float], *, arrows: bool
) -> None:
    """An edge runs straight down through each layer, and curves only in the gaps between layers."""
    curves, heads = [], []
    for path, start, stop in zip(drawing.paths, _ports(drawing, width, 0, 1), _ports(drawing, width, -1, -2)):
        first, last = drawing.layer[path[0]], drawing.layer[path[-1]]
        points, codes = [(start, tops[first] + boxes[path[0]].height)], [Path.MOVETO]
        for layer, (x0, x1) in enumerate(pairwise([start, *drawing.x[path[1:-1]], stop]), first + 1):
            y0, y1 = tops[layer] - _LAYER_GAP, tops[layer] - _ARROW * (arrows and layer == last)
            points += [(x0, y0), (x0, (y0 + y1) / 2), (x1, (y0 + y1) / 2), (x1, y1)]
            codes += [Path.LINETO, Path.CURVE4, Path.CURVE4, Path.CURVE4]
        curves.append(Path(points, codes))
        tip, base = tops[last], tops[last] - _ARROW
        heads.append([(stop, tip), (stop - _ARROW / 2, base), (stop + _ARROW / 2, base)])
    lines = PathCollection(curves, facecolors="none", edgecolors=_INK, linewidths=0.8, gid="edges")
    ax.add_collection(lines, autolim=False)
    if arrows:
        ax.add_collection(PolyCollection(heads, facecolors=_INK, linewidths=0), autolim=False)


def _draw_boxes(ax: Axes, boxes: list[_Box], corners: list[tuple[float, float]], width: float) -> None:
    def rectangle(x: float, y: float, width: float, height: float) -> list[tuple[float, float]]:
        return [(x, y), (x + width, y), (x + width, y + height), (x, y + height)]

    def write(x: float, y: float, text: str, **style: Any) -> None:
        ax.add_artist(ScaledText(x, y, text, _FONT, color="black", **style))

    fills, frames = [], []
    for box, (x, top) in zip(boxes, corners):
        title_colour, bar_colour = _COLOURS[box.observed]
        frames.append(rectangle(x, top, width, box.height))
        fills += [(frames[-1], "white"), (rectangle(x, top, width, _TITLE_HEIGHT), title_colour)]
        write(x + width / 2, top + _TITLE_HEIGHT / 2, box.title, ha="center", weight="bold")
        for row, (state, probability) in enumerate(box.rows):
            y = top + _TITLE_HEIGHT + row * _ROW_HEIGHT
            fills.append((rectangle(x, y + 1, width * probability, _ROW_HEIGHT - 2), bar_colour))
            write(x + _PADDING, y + _ROW_HEIGHT / 2, state)
            write(x + width - _PADDING, y + _ROW_HEIGHT / 2, _percent(probability), ha="right")
    colours = [colour for _, colour in fills]
    ax.add_collection(
        PolyCollection([shape for shape, _ in fills], facecolors=colours, linewidths=0, gid="fills")
    )
    ax.add_collection(PolyCollection(frames, facecolors="none", edgecolors=_INK, linewidths=0.8, gid="boxes"))


def _percent(probability: float) -> str:
    """Only what is certain or impossible is shown as such."""
    if probability == 0 or probability > 1 - 1e-15:
        return f"{probability:.0%}"
    return "<0.1%" if probability < 0.0005 else ">99.9%" if probability >= 0.9995 else f"{probability:.1%}"
