"""Arrays as coloured cells: a table of probabilities, and a lattice of spins."""

from itertools import product
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from pgmfast.core.errors import DataError
from pgmfast.core.factor import Factor
from pgmfast.models.cpt import Conditional
from pgmfast.plot.canvas import LITERAL, axes_or_new, caption

_MOST_LABELLED = 120  # rows or columns
_MOST_NUMBERED = 1500  # cells


def table(values: Conditional | Factor, *, ax: Axes | None = None) -> Axes:
    """Draw a network's table, ``model.cpt(name)``, or a `Factor` such as a query's answer.

    The last variable runs across, and each combination of the others is a row. A table too large to read is
    drawn in colour alone.
    """
    if not isinstance(values, Conditional | Factor):
        raise TypeError(f"plot.table draws model.cpt(name) or a Factor, not {type(values).__name__}")
    factor = values if isinstance(values, Factor) else values.to_factor()
    *row_names, column_name = factor.variables or [""]
    *row_states, columns = factor.states.values() or [("",)]
    cells = factor.values.reshape(-1, len(columns))
    peak = max(1.0, cells.max(initial=0, where=np.isfinite(cells)))
    n_rows, n_columns = (min(size, _MOST_LABELLED) for size in cells.shape)
    margin = 0.08 * sum(max(len(caption(state, 20)) + 2 for state in own) for own in row_states)
    ax = axes_or_new(ax, (1 + margin + 0.85 * n_columns, 1.2 + 0.3 * n_rows))
    ax.imshow(cells, cmap="Blues", vmin=0, vmax=peak, aspect="auto", interpolation="nearest")
    ax.set(xticks=[], yticks=[])
    if len(columns) == n_columns:
        labels = [caption(state, 20) for state in columns]
        slant: dict[str, Any] = {"rotation": 35, "ha": "right"} if max(map(len, labels)) > 9 else {}
        ax.set_xticks(range(n_columns), labels, **slant, **LITERAL)
    if len(cells) == n_rows and row_names:
        labels = [", ".join(caption(state, 20) for state in key) for key in product(*row_states)]
        ax.set_yticks(range(n_rows), labels, **LITERAL)
    if cells.shape == (n_rows, n_columns) and cells.size <= _MOST_NUMBERED:
        for (row, column), value in np.ndenumerate(cells):
            colour = "white" if value > 0.6 * peak else "black"
            ax.text(column, row, f"{value:.3g}", ha="center", va="center", color=colour)
    ax.set_xlabel(caption(column_name), **LITERAL)
    ax.set_ylabel(", ".join(map(caption, row_names)), **LITERAL)
    return ax


def lattice(values: Any, *, ax: Axes | None = None) -> Axes:
    """Draw a chain or a grid of spins (-1 dark, +1 light), or of site means or probabilities.

    Numbers from 0 to 1, such as ``ising.marginals()``, are drawn on that scale, and all others from -1 to 1.
    """
    array = np.asarray(values)
    if array.ndim not in (1, 2) or array.dtype.kind not in "biuf" or not array.size:
        raise DataError(
            f"plot.lattice draws a 1-D or 2-D array of spins or means, such as ising.gibbs(100) or one slice "
            f"of it, not {type(values).__name__} of shape {array.shape}"
        )
    ax = axes_or_new(ax)
    lowest = -1 if (array < 0).any() else 0
    aspect: Any = "equal" if array.ndim == 2 else "auto"
    image = ax.imshow(np.atleast_2d(array), cmap="cividis", vmin=lowest, vmax=1, aspect=aspect)
    if array.dtype.kind == "f":
        ax.figure.colorbar(image, ax=ax, label="mean spin" if lowest else "P(s = +1)")
    ax.set(xticks=[], yticks=[])
    return ax
