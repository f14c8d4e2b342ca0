"""Kernel and neighbour estimates straight from their definitions, and awkward point clouds to try them on."""

import numpy as np
from scipy.integrate import quad
from scipy.special import gamma, logsumexp

PROFILES = {
    "tophat": lambda r: 1.0 + 0 * r,
    "epanechnikov": lambda r: 1 - r**2,
    "biweight": lambda r: (1 - r**2) ** 2,
    "triweight": lambda r: (1 - r**2) ** 3,
    "triangular": lambda r: 1 - r,
    "tricube": lambda r: (1 - r**3) ** 3,
    "cosine": lambda r: np.sin(np.pi / 2 * (1 - r)),
}
COMPACT = ["parzen", *PROFILES]
KERNELS = ["gaussian", "exponential", *COMPACT]
CLOUDS = ["normal", "clustered", "heavy", "duplicated", "offset"]


def cloud(kind, n, d, seed=0):
    rng = np.random.default_rng(seed)
    noise = rng.standard_normal((n, d))
    centres = np.random.default_rng(d).normal(0, 5, (8, d))[rng.integers(8, size=n)]
    return {
        "normal": noise,
        "clustered": centres + noise * rng.choice([0.05, 1], (n, 1)),
        "heavy": noise / rng.standard_normal((n, 1)) ** 2,
        "duplicated": np.round(noise),
        "offset": 1e9 + centres + noise,
    }[kind]


def log_kernel(name, u):
    """ln K at offsets along the last axis."""
    d, squared = u.shape[-1], (u**2).sum(axis=-1)
    if name == "gaussian":
        return -squared / 2 - d / 2 * np.log(2 * np.pi)
    if name == "parzen":
        return np.where((np.abs(u) <= 0.5).all(axis=-1), 0.0, -np.inf)
    sphere, r = 2 * np.pi ** (d / 2) / gamma(d / 2), np.sqrt(squared)
    if name == "exponential":
        return -r - np.log(sphere * gamma(d))
    profile = PROFILES[name]
    volume = sphere * quad(lambda r: profile(r) * r ** (d - 1), 0, 1, epsabs=0, epsrel=1e-13)[0]
    with np.errstate(divide="ignore"):
        return np.log(np.where(r <= 1, profile(np.minimum(r, 1)), 0) / volume)


def log_density(X, Q, H, kernel="gaussian", weights=None):
    """`weights` may have one row per query."""
    weights = np.broadcast_to(1.0 if weights is None else weights, (len(Q), len(X)))
    steps = Q[:, None] - X
    is_diagonal = np.array_equal(H, np.diag(np.diag(H)))
    terms = log_kernel(kernel, steps / np.diag(H) if is_diagonal else steps @ np.linalg.inv(H).T)
    with np.errstate(divide="ignore"):
        terms = terms + np.log(weights / weights.sum(axis=1, keepdims=True))
    return logsumexp(terms, axis=1) - np.linalg.slogdet(H)[1]


def loo_weights(weights, rows):
    """For each of some rows, the weights with one unit of its own removed."""
    return np.maximum(weights - (np.arange(len(weights)) == rows[:, None]), 0)


def distances(X, Q):
    return np.sqrt(((Q[:, None] - X) ** 2).sum(axis=-1))


def sheather_jones(x):
    """The solve-the-equation bandwidth from sums over all pairs."""
    from scipy.optimize import brentq

    n, steps = len(x), (x[:, None] - x).ravel()

    def roughness(derivative, g):
        u = steps / g
        hermite = u**4 - 6 * u**2 + 3 if derivative == 4 else -(u**6 - 15 * u**4 + 45 * u**2 - 15)
        return (hermite * np.exp(-(u**2) / 2)).sum() / (
            np.sqrt(2 * np.pi) * n * (n - 1) * g ** (derivative + 1)
        )

    scale = min(x.std(ddof=1), np.subtract(*np.percentile(x, [75, 25])) / 1.349)
    ratio = roughness(4, 1.24 * scale * n ** (-1 / 7)) / roughness(6, 1.23 * scale * n ** (-1 / 9))
    pilot = 1.357 * ratio ** (1 / 7)

    def excess(h):
        return (2 * np.sqrt(np.pi) * n * roughness(4, pilot * h ** (5 / 7))) ** -0.2 - h

    return brentq(excess, scale / 1000, scale * 2)
