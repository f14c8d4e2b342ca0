"""The kernels' shapes: their normalising constants, spreads and random draws, in any dimension."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np


def log_ball_volume(n_axes: int) -> float:
    """The logarithm of the volume of the unit ball."""
    return n_axes / 2 * math.log(math.pi) - math.lgamma(n_axes / 2 + 1)


@dataclass(frozen=True)
class Kernel(ABC):
    """A kernel K(u) that is proportional to a profile k(|u|), with k(0) = 1."""

    name: str
    radius = 1.0  # beyond which it is 0

    @property
    def reach(self) -> float:
        """The distance beyond which there is too little to see in a plot."""
        return self.radius

    @abstractmethod
    def log_moment(self, power: int) -> float:
        """The logarithm of the integral of k(r) r^(power - 1) over r > 0."""

    @abstractmethod
    def draw(self, generator: np.random.Generator, n: int, n_axes: int) -> np.ndarray:
        """(n, n_axes) draws from the kernel."""

    def log_integral(self, n_axes: int) -> float:
        """The logarithm of the profile's integral over the whole space."""
        return math.log(n_axes) + log_ball_volume(n_axes) + self.log_moment(n_axes)

    def deviation(self, n_axes: int) -> float:
        """The standard deviation along one axis."""
        return math.sqrt(math.exp(self.log_moment(n_axes + 2) - self.log_moment(n_axes)) / n_axes)

    def log_ceiling(self, steps: np.ndarray) -> np.ndarray:
        """For each row of `steps`, a bound on ln k at offsets that are at least as long along each axis."""
        return np.where(np.linalg.norm(steps, axis=1) <= 1 + 1e-9, 0.0, -np.inf)


class Gaussian(Kernel):
    """k(r) = exp(-r^2 / 2)."""

    radius = math.inf
    reach = 4.0

    def log_moment(self, power: int) -> float:
        return (power / 2 - 1) * math.log(2) + math.lgamma(power / 2)

    def log_integral(self, n_axes: int) -> float:
        return n_axes / 2 * math.log(2 * math.pi)

    def deviation(self, n_axes: int) -> float:
        return 1.0

    def log_ceiling(self, steps: np.ndarray) -> np.ndarray:
        return -np.square(steps).sum(axis=1) / 2

    def draw(self, generator: np.random.Generator, n: int, n_axes: int) -> np.ndarray:
        return generator.standard_normal((n, n_axes))


class Exponential(Kernel):
    """k(r) = exp(-r)."""

    radius = math.inf
    reach = 9.0

    def log_moment(self, power: int) -> float:
        return math.lgamma(power)

    def log_ceiling(self, steps: np.ndarray) -> np.ndarray:
        return -np.linalg.norm(steps, axis=1)

    def draw(self, generator: np.random.Generator, n: int, n_axes: int) -> np.ndarray:
        return _at_radii(generator, generator.standard_gamma(n_axes, n), n_axes)


class Parzen(Kernel):
    """1 on the cube of side 1. Here r is the largest offset along any axis."""

    radius = 0.5

    def log_moment(self, power: int) -> float:
        return power * math.log(self.radius) - math.log(power)

    def log_integral(self, n_axes: int) -> float:
        return 0.0

    def deviation(self, n_axes: int) -> float:
        return math.sqrt(1 / 12)

    def log_ceiling(self, steps: np.ndarray) -> np.ndarray:
        return super().log_ceiling(np.abs(steps).max(axis=1, keepdims=True) / self.radius)

    def draw(self, generator: np.random.Generator, n: int, n_axes: int) -> np.ndarray:
        return generator.random((n, n_axes)) - self.radius


@dataclass(frozen=True)
class Polynomial(Kernel):
    """k(r) = (1 - r^inner)^outer, up to r = 1. Then r^inner has a Beta distribution."""

    inner: int
    outer: int

    def log_moment(self, power: int) -> float:
        return -math.log(power) - sum(math.log1p(power / (self.inner * i)) for i in range(1, self.outer + 1))

    def draw(self, generator: np.random.Generator, n: int, n_axes: int) -> np.ndarray:
        radii = generator.beta(n_axes / self.inner, self.outer + 1, n) ** (1 / self.inner)
        return _at_radii(generator, radii, n_axes)


class Cosine(Kernel):
    """k(r) = cos(pi r / 2), up to r = 1."""

    def log_moment(self, power: int) -> float:
        # Expand sin(pi (1 - r) / 2) in powers of 1 - r; each integrates to a Beta function.
        terms = np.cumprod(np.pi / 2 / np.arange(power + 1, power + 32))[::2]
        return math.log((terms[::2].sum() - terms[1::2].sum()) / power)

    def draw(self, generator: np.random.Generator, n: int, n_axes: int) -> np.ndarray:
        # Thin the Epanechnikov kernel's radii: it is never below the cosine, and the ratio is over pi / 4.
        radii = np.empty(0)
        while len(radii) < n:
            squares = generator.beta(n_axes / 2, 2, n)
            kept = generator.random(n) * (1 - squares) <= np.cos(np.pi / 2 * np.sqrt(squares))
            radii = np.append(radii, np.sqrt(squares[kept]))
        return _at_radii(generator, radii[:n], n_axes)


def _at_radii(generator: np.random.Generator, radii: np.ndarray, n_axes: int) -> np.ndarray:
    """Points at these distances from the origin, in uniformly random directions."""
    directions = generator.standard_normal((len(radii), n_axes))
    return directions * (radii / np.linalg.norm(directions, axis=1))[:, None]


KERNELS = {
    kernel.name: kernel
    for kernel in (
        Gaussian("gaussian"),
        Exponential("exponential"),
        Parzen("parzen"),
        Polynomial("tophat", 2, 0),
        Polynomial("epanechnikov", 2, 1),
        Polynomial("biweight", 2, 2),
        Polynomial("triweight", 2, 3),
        Polynomial("triangular", 1, 1),
        Polynomial("tricube", 3, 3),
        Cosine("cosine"),
    )
}
