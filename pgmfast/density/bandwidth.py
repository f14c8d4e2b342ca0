"""Choosing a bandwidth. Every rule gives one width for each column, in that column's own scale."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.polynomial.hermite_e import HermiteE

from pgmfast._kernels import bin_counts
from pgmfast.core.config import check_memory
from pgmfast.core.errors import DataError, ModelError, listing
from pgmfast.core.progress import Progress
from pgmfast.core.rows import Points
from pgmfast.data.blocks import MemoryBlocks
from pgmfast.density import summaries

RULES = ("scott", "silverman", "sheather_jones", "loo")

_MOST_HALVINGS = 60
_PILOT_STEPS = 16  # lattice points in a pilot bandwidth, at least
_PILOT_REACH = 9  # pilot bandwidths, beyond which a pair of points counts for nothing


def as_matrix(bandwidth: Any, n_axes: int) -> np.ndarray:
    """A number, one number per column or a matrix, as a checked (d, d) matrix."""
    try:
        given = np.array(bandwidth, dtype=float)
    except (TypeError, ValueError):
        given = np.empty(0)
    if given.shape not in ((), (n_axes,), (n_axes, n_axes)) or isinstance(bandwidth, bool | str):
        raise ModelError(
            f"bandwidth must be a number, one for each column, a {n_axes} x {n_axes} matrix or one of "
            f"{listing(RULES)}, not {bandwidth!r}"
        )
    if given.ndim < 2 or n_axes == 1:
        if not ((given >= 1e-300) & (given < np.inf)).all():
            raise ModelError(f"bandwidth must be positive (at least 1e-300) and finite, not {bandwidth!r}")
        return np.diag(np.broadcast_to(given.ravel(), n_axes))
    row_sizes = np.abs(given).max(axis=1, keepdims=True)  # the columns of X may be in very different units
    usable = ((row_sizes >= 1e-300) & (row_sizes < np.inf)).all()
    if not usable or np.linalg.matrix_rank(given / row_sizes) < n_axes:
        raise ModelError(f"a bandwidth matrix must be finite and invertible, not {bandwidth!r}")
    return given


def gaussian_widths(
    rule: str, points: Points, ends: summaries.Extent, name: Callable[[int], str]
) -> np.ndarray:
    """The rule's standard deviation for each column; for "loo", where its search starts."""
    n_rows, n_axes = points.values.shape
    summaries.check_weight_for_rule(points.total_weight, n_rows, f"the bandwidth rule {rule!r}")
    if (flat := np.flatnonzero(ends.low == ends.high)).size:
        raise DataError(
            f"{name(flat[0])} has no spread (every value is {ends.low[flat[0]]}), so the rule {rule!r} "
            "cannot choose a bandwidth; give a number instead"
        )
    weight, deviations, _ = summaries.moments(MemoryBlocks([points]), ends)
    deviations = deviations * math.sqrt(weight / (weight - 1))
    exponent = -1 / (n_axes + 4)
    if rule == "silverman":
        return deviations * (weight * (n_axes + 2) / 4) ** exponent
    if rule == "sheather_jones":  # found for each column alone, then given the rate that suits d dimensions
        widths = [_sheather_jones(points, axis, ends, deviations[axis]) for axis in range(n_axes)]
        return np.array(widths) * weight ** (exponent + 1 / 5)
    return deviations * weight**exponent


def _sheather_jones(points: Points, axis: int, ends: summaries.Extent, deviation: float) -> float:
    """The solve-the-equation bandwidth of Sheather and Jones (1991), with the constants of R's ``bw.SJ``."""
    from scipy.optimize import brentq

    n = points.total_weight
    lower, upper = summaries.quantiles(MemoryBlocks([points]), axis, ends, n, (0.25, 0.75))
    scale = min(deviation, (upper - lower) / 1.349) or deviation
    roughness = _roughness(points.values[:, axis], points.weights, scale)
    ratio = 1.357 * (roughness(4, 1.24 * n ** (-1 / 7)) / roughness(6, 1.23 * n ** (-1 / 9))) ** (1 / 7)

    @cache
    def excess(log_width: float) -> float:
        curvature = roughness(4, ratio * math.exp(log_width * 5 / 7))
        return log_width + math.log(2 * math.sqrt(math.pi) * n * curvature) / 5

    # The excess is positive for large widths and negative for small ones: step from the normal-scale width.
    log_width = math.log(1.144 * n ** (-1 / 5))
    step = -0.7 if excess(log_width) > 0 else 0.7
    while excess(log_width) * excess(log_width + step) > 0:
        log_width += step
    return scale * math.exp(brentq(excess, log_width, log_width + step, xtol=1e-9))


def _roughness(values: np.ndarray, weights: np.ndarray | None, scale: float) -> Callable[[int, float], float]:
    """(r, g) -> the integral of the squared (r/2)-th derivative of the scaled density, with pilot g."""
    from scipy import fft

    if weights is None:
        n, values = float(len(values)), np.sort(values)
    else:
        order = values.argsort()
        n, values, weights = weights.sum(), values[order], weights[order]
    gaps = np.diff(values, prepend=values[0]) / scale
    n_lags = 4 * _PILOT_STEPS * _PILOT_REACH

    @cache
    def pair_weights(step: float) -> np.ndarray:
        """The share of the pairs at each lag on a lattice. Wide gaps are closed up, to keep it short."""
        places = np.minimum(gaps, (n_lags + 4) * step).cumsum()
        size = fft.next_fast_len(int(places[-1] / step) + n_lags + 8, real=True)
        check_memory(32 * size, "The Sheather-Jones rule", "use another rule")
        lattice = bin_counts.spread(places[:, None], weights, np.zeros(1), np.array([step]), [size])
        pairs = fft.irfft(np.abs(fft.rfft(lattice / n)) ** 2, size)[:n_lags] * (n / (n - 1))
        return np.append(pairs[0], 2 * pairs[1:])

    def roughness(derivative: int, pilot: float) -> float:
        step = 4.0 ** math.floor(math.log(pilot / _PILOT_STEPS, 4))
        lags = np.arange(n_lags) * (step / pilot)
        kernel = HermiteE.basis(derivative)(lags) * np.exp(-(lags**2) / 2) / math.sqrt(2 * math.pi)
        return abs(pair_weights(step) @ kernel) / pilot ** (derivative + 1)

    return roughness


def best_multiple(likelihood: Callable[[float], float], largest: float) -> float:
    """The factor up to `largest` with the best likelihood: by doubling or halving, then Brent's method."""

    from scipy.optimize import minimize_scalar

    likelihood = cache(likelihood)

    @cache
    def loss(doublings: float) -> float:
        progress.advance()
        # A compact kernel that strands a point scores -inf. Keep that finite, and sloping towards wider ones.
        return min(-likelihood(min(2.0**doublings, largest)), 1e100 * (2 * _MOST_HALVINGS - doublings))

    with Progress("Choosing a bandwidth", unit="trial") as progress:
        best, step = 0, -1 if loss(-1) < loss(0) else 1
        while loss(best + step) < loss(best):
            best += step
            if abs(best) > _MOST_HALVINGS:
                raise DataError(
                    "the leave-one-out likelihood has no maximum, as happens when every row has a "
                    "duplicate or a weight above 1; choose another bandwidth rule"
                )
        found = minimize_scalar(loss, bounds=(best - 1, best + 1), method="bounded", options={"xatol": 2e-3})
        return min(2.0 ** min(found.x, best, key=loss), largest)
