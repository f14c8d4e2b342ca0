"""What a fit found, and how it got there."""

from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from pgmfast.plot.canvas import LITERAL, axes_or_new, caption


def history(fit: Any, *, label: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw a fitted estimator's objective at each accepted step. A `label` goes into a legend."""
    objectives = _fitted(fit, "history_", "a fitted estimator that iterates")
    ax = axes_or_new(ax)
    ax.plot(objectives, marker=".", label=label)
    ax.set(xlabel="step", ylabel="objective")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.ticklabel_format(axis="y", useOffset=False)
    if label is not None:
        _add_legend(ax, loc="lower right")
    return ax


def profiles(fit: Any, *, ax: Axes | None = None) -> Axes:
    """Draw a fitted `LatentClass`: for each class, a line through its probability of each answer.

    An item with two states shows only the second. Gaussian items are not drawn.
    """
    tables = _fitted(fit, "probabilities_", "a fitted LatentClass")
    answers: dict[int, str] = {}
    columns: list[np.ndarray] = []
    for item, probabilities in tables.items():
        states = fit.states_[item]
        for code in range(len(states) == 2, len(states)):
            answers[len(columns)] = f"{caption(item, 24)} = {caption(states[code], 16)}"
            columns.append(probabilities[:, code])
        if len(states) > 2:
            columns.append(np.full(len(fit.weights_), np.nan))  # a gap between items
    ax = axes_or_new(ax, (max(6.4, 2.5 + 0.2 * len(columns)), 4.8))
    for name, weight, line, marker in zip(
        fit.classes_, fit.weights_, np.transpose(columns), cycle("osD^v<>")
    ):
        ax.plot(line, marker=marker, markersize=5, label=f"class {caption(name, 20)} ({weight:.0%})")
    ax.set_xticks(
        list(answers), list(answers.values()), rotation=60, ha="right", rotation_mode="anchor", **LITERAL
    )
    ax.set(ylabel="probability in the class", ylim=(-0.03, 1.03))
    _add_legend(ax, loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def _fitted(fit: Any, result: str, wanted: str) -> Any:
    if not hasattr(fit, result):
        raise TypeError(f"this picture needs {wanted}, but the {type(fit).__name__} has no {result}")
    return getattr(fit, result)


def _add_legend(ax: Axes, **place: Any) -> None:
    for text in ax.legend(frameon=False, **place).get_texts():
        text.set(**LITERAL)
