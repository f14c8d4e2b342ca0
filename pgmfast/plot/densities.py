"""A density in one or two dimensions."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from pgmfast.core.errors import DataError, ModelError
from pgmfast.plot.canvas import LITERAL, axes_or_new, caption

_GRID_POINTS = {1: 1024, 2: 200}  # along each axis, by the number of axes
_MOST_DOTS = 2000


def density(fit: Any, X: Any = None, *, range: Any = None, ax: Axes | None = None, **style: Any) -> Axes:
    """Draw a fitted density estimator or Gaussian mixture: a curve for one column, or contours for two.

    The rows of `X` (at most 2,000, evenly spaced) are added as dots. `range` is (low, high), or one such
    pair for each column; a `KNNDensity` needs either it or `X`. Other options, such as ``label``, go to
    Matplotlib.
    """
    from sklearn.utils.validation import check_is_fitted

    check_is_fitted(fit)
    if (n_axes := fit.n_features_in_) not in _GRID_POINTS:
        raise ModelError(f"plot.density draws one or two columns, but this estimator was fitted to {n_axes}")
    names, points = getattr(fit, "feature_names_in_", None), None
    if X is not None:
        from pgmfast.data.numeric import as_points

        points = as_points(X, allow_nan=True, columns=None if names is None else list(names)).points().values
        if points.shape[1] != n_axes:
            raise DataError(f"X has {points.shape[1]} columns, but the estimator was fitted to {n_axes}")
    axes, heights = _on_grid(fit, points, range)
    ax = axes_or_new(ax)
    dots = None if points is None else points[:: 1 + len(points) // _MOST_DOTS].T
    if n_axes == 1:
        ax.plot(axes[0], heights, **style)
        if dots is not None:
            ax.scatter(dots[0], np.zeros_like(dots[0]), marker="|", color="black", alpha=0.3, linewidths=0.6)
        ax.set_ylabel("density")
    else:
        style.setdefault("levels", 10)
        style.setdefault("cmap", "Blues")
        filled = ax.contourf(*axes, heights.T, **style)
        ax.figure.colorbar(filled, ax=ax, label="density")
        if dots is not None:
            ax.scatter(dots[0], dots[1], s=4, color="black", alpha=0.5, linewidths=0)
    for axis, name in zip((ax.xaxis, ax.yaxis), () if names is None else names):
        axis.set_label_text(caption(name), **LITERAL)
    return ax


def _on_grid(fit: Any, points: np.ndarray | None, limits: Any) -> tuple[list[np.ndarray], np.ndarray]:
    n_axes = fit.n_features_in_
    if hasattr(fit, "grid"):
        return fit.grid(_GRID_POINTS[n_axes], range=limits)
    if limits is None:
        if points is None and not hasattr(fit, "sample"):
            raise ModelError(f"to draw a {type(fit).__name__}, pass X or range")
        cloud = fit.sample(4000, rng=0).reshape(-1, n_axes) if points is None else points
        low, high = np.nanmin(cloud, axis=0), np.nanmax(cloud, axis=0)
        margin = np.where(high > low, (high - low) / 10, 1)
        limits = np.column_stack([low - margin, high + margin])
    axes = [
        np.linspace(low, high, _GRID_POINTS[n_axes]) for low, high in np.broadcast_to(limits, (n_axes, 2))
    ]
    grid = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
    return axes, np.exp(fit.score_samples(grid.reshape(-1, n_axes))).reshape(grid.shape[:-1])
