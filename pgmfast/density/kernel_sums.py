"""Sums of a kernel over weighted points, by whichever way suits the dimension and the number of queries."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any

import numpy as np

from pgmfast._kernels import compact_sums, gaussian_sums
from pgmfast._kernels.leaf_tiles import TileReader
from pgmfast._kernels.point_tree import Walker
from pgmfast._kernels.proxy_points import ProxyTable
from pgmfast.core.errors import DataError
from pgmfast.density.kernels import Kernel, Polynomial
from pgmfast.density.tree import PointTree, Tiles

_MOST_PROXY_AXES = 3
_FARTHEST = 1e150  # in bandwidths from the origin; squared distances must not overflow


class KernelSum:
    """ln of the sum over points x of w K(inv(H) (q - x)) / det(H), within `rtol`. Weights are positive.

    The tree and its summaries are built when first needed, and are not pickled.
    """

    def __init__(
        self, rows: np.ndarray, weights: np.ndarray | None, bandwidth: np.ndarray, kernel: Kernel, rtol: float
    ):
        self.rows, self.weights = rows, weights
        self.bandwidth, self.kernel, self.rtol = bandwidth, kernel, rtol
        self.n_axes = rows.shape[1]
        self.widths = np.abs(np.diag(bandwidth))
        self.is_diagonal = np.count_nonzero(bandwidth) == np.count_nonzero(self.widths)
        log_determinant = (
            math.fsum(np.log(self.widths)) if self.is_diagonal else np.linalg.slogdet(bandwidth)[1]
        )
        self.log_volume = log_determinant + kernel.log_integral(self.n_axes)
        # The rest of rtol is for rounding; below an ulp, a tolerance buys nothing.
        self.tolerance = min(max(rtol, 1e-16), 1) / 2

    def __reduce__(self) -> tuple[Any, ...]:
        return KernelSum, (self.rows, self.weights, self.bandwidth, self.kernel, self.rtol)

    def log_sums(self, queries: np.ndarray, left_out: np.ndarray | None = None) -> np.ndarray:
        """The sum at each query, less one unit of the weight of its row in `left_out` (-1 for none)."""
        own = None if left_out is None else np.where(left_out < 0, -1, self._tree.positions[left_out])
        evaluate = self._unbounded if self.kernel.radius == math.inf else self._compact
        out = evaluate(queries, own, self._proxies if len(queries) >= self._queries_worth_proxies else None)
        out -= self.log_volume
        return out

    def _unbounded(
        self, queries: np.ndarray, own: np.ndarray | None, proxies: ProxyTable | None
    ) -> np.ndarray:
        exponential = self.kernel.name == "exponential"
        tiles = self._tiles if self.n_axes > 2 and len(queries) >= 16 else None
        out = np.empty(len(queries))

        def visit(walker: Walker) -> None:
            reader = tiles and TileReader(*tiles)
            gaussian_sums.log_sums(walker, reader, proxies, exponential, self.tolerance, own, out)

        self._tree.walk(queries, visit, self._ns_per_query(proxies))
        return out

    def _compact(self, queries: np.ndarray, own: np.ndarray | None, proxies: ProxyTable | None) -> np.ndarray:
        radii, out = np.broadcast_to(self._frame[1], len(queries)), np.empty(len(queries))
        tiles = None if self.kernel.name == "parzen" else self._tree.screen(len(queries))

        def visit(walker: Walker) -> None:
            compact_sums.weighted_sums(
                walker, tiles and TileReader(*tiles), proxies, self.kernel.name, radii, own, out
            )

        self._tree.walk(queries, visit, self._ns_per_query(proxies))
        with np.errstate(divide="ignore"):
            return np.log(out, out=out)

    def _ns_per_query(self, proxies: ProxyTable | None) -> float:
        n_terms = len(self.rows) if proxies is None else min(len(self.rows), 300 * 6**self.n_axes)
        return 100 + n_terms * (0.2 + 0.02 * self.n_axes)

    @cached_property
    def _frame(self) -> tuple[np.ndarray, float]:
        """The matrix that takes rows into the tree, and the kernel's radius there."""
        radius, width = self.kernel.radius, self.widths[0]
        if radius < math.inf and self.is_diagonal and (self.widths == width).all():
            # Scaling by a power of two is exact, so a point on the kernel's edge is seen to be on it.
            mantissa, exponent = math.frexp(width)
            return np.full((self.n_axes, 1), math.ldexp(1, -exponent)), radius * mantissa
        # Otherwise rounding blurs the edge: keep such points in a flat kernel and out of a sloping one.
        blur = 2.0**-51 if self.kernel.name in ("parzen", "tophat") else -(2.0**-52)
        inverse = 1 / self.widths[:, None] if self.is_diagonal else np.linalg.inv(self.bandwidth)
        return inverse, radius * (1 + blur)

    @cached_property
    def _tree(self) -> PointTree:
        leaf_size = 128 if self.n_axes <= 2 or self.kernel.radius < math.inf else 512
        tree = PointTree(self.rows, self.weights, self._frame[0], leaf_size)
        if not np.abs(tree.boxes[0]).max() < _FARTHEST:
            raise DataError(
                f"the bandwidth is too small for the data: a point is over {_FARTHEST} bandwidths from 0"
            )
        return tree

    @cached_property
    def _tiles(self) -> Tiles:
        return self._tree.tiles(np.float64, weighted=self.kernel.name == "gaussian")

    @cached_property
    def _proxy_order(self) -> int:
        """Proxy points along each axis, or 0 if they would not help."""
        kernel, n_axes = self.kernel, self.n_axes
        if n_axes > _MOST_PROXY_AXES or kernel.name in ("exponential", "parzen", "tophat"):
            return 0
        if kernel.name == "gaussian":
            digits = -math.log10(self.tolerance)
            return min(4 * round(4 + digits / 3), 32) if n_axes < 3 else 12 if digits < 5 else 16
        if isinstance(kernel, Polynomial):  # reproduced exactly, if it is a polynomial in the coordinates
            order = kernel.inner * kernel.outer + 1 if kernel.inner == 2 or n_axes == 1 else 0
        else:  # the cosine is within rounding of a polynomial of degree 17
            order = 18
        return order if order**n_axes <= compact_sums.MAX_PROXIES else 0

    @property
    def _queries_worth_proxies(self) -> float:
        return 32 + self._proxy_order**self.n_axes / 2 if self._proxy_order else math.inf

    @cached_property
    def _proxies(self) -> ProxyTable | None:
        order, size = self._proxy_order, self._proxy_order**self.n_axes
        if self.kernel.radius < math.inf:
            return self._tree.proxies(order, max(64, 2 * size), 2 * self._frame[1])
        # On wider nodes the bound on the error, about (side / 4)^order / sqrt(order!), is seldom affordable.
        widest = 4 * (100 * self.tolerance * math.sqrt(math.factorial(order))) ** (1 / order)
        return self._tree.proxies(order, max(64, size // 4), widest)
