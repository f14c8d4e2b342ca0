"""Mixtures and binary sources by enumeration and by the textbook's formulas, one row at a time."""

from itertools import combinations, product

import numpy as np
from scipy.special import logsumexp
from scipy.stats import multivariate_normal


def completions(row, cards):
    """Every complete row that agrees with `row`, in which -1 is a blank."""
    return list(product(*(range(card) if code < 0 else [code] for code, card in zip(row, cards))))


def network_joint(network):
    """The whole joint table of a small network, with its axes in the order of its variables."""
    axes = {name: axis for axis, name in enumerate(network.variables)}
    operands = [
        part for cpt in network.cpts for part in (cpt.values, [axes[v] for v in (*cpt.parents, cpt.variable)])
    ]
    return np.einsum(*operands, list(axes.values()))


def expected_joint_counts(joints, codes, weights):
    """The rows' log-likelihoods, and the expected count of each cell of (class, *columns)."""
    counts, logs = np.zeros_like(joints), []
    for row, weight in zip(codes, weights):
        cells = (slice(None), *np.transpose(completions(row, joints.shape[1:])))
        logs.append(np.log(joints[cells].sum()))
        counts[cells] += weight * joints[cells] / joints[cells].sum()
    return np.array(logs), counts


def best_tree_joint(counts):
    """The likeliest tree-shaped distribution for a table of counts, by trying every tree."""
    joint, n = counts / counts.sum(), counts.ndim

    def margin(*kept):
        return joint.sum(axis=tuple(set(range(n)) - set(kept)), keepdims=True)

    def is_tree(edges):
        incidence = np.array([np.eye(n)[u] - np.eye(n)[v] for u, v in edges])
        return np.linalg.matrix_rank(incidence) == n - 1

    def projected(edges):
        result = np.ones_like(joint)
        for factor in [*map(margin, range(n)), *(margin(u, v) / margin(u) / margin(v) for u, v in edges)]:
            result = result * factor
        return result

    trees = map(projected, filter(is_tree, combinations(combinations(range(n), 2), n - 1)))
    return max(trees, key=lambda tree: (joint * np.log(tree)).sum())


def gaussian_row(row, weights, means, covariances):
    """A row's log-likelihood and posterior, and each class's conditional mean and covariance of the row."""
    seen, logs, fills, spreads = ~np.isnan(row), [], [], []
    for weight, mean, covariance in zip(weights, means, covariances):
        observed = covariance[np.ix_(seen, seen)]
        logs.append(
            np.log(weight)
            + (multivariate_normal(mean[seen], observed).logpdf(row[seen]) if seen.any() else 0)
        )
        gain = covariance[:, seen] @ np.linalg.inv(observed)
        fills.append(mean + gain @ (row[seen] - mean[seen]))
        spreads.append(covariance - gain @ covariance[seen])
    return logsumexp(logs), np.exp(logs - logsumexp(logs)), np.array(fills), np.array(spreads)


def gaussian_em_step(X, row_weights, weights, means, covariances):
    """New weights, means and full covariances."""
    _, posteriors, fills, spreads = map(
        np.array, zip(*(gaussian_row(x, weights, means, covariances) for x in X))
    )
    shares = posteriors * row_weights[:, None]
    totals = shares.sum(axis=0)
    means = np.einsum("nk,nki->ki", shares, fills) / totals[:, None]
    seconds = spreads + np.einsum("nki,nkj->nkij", fills - means, fills - means)
    return totals / totals.sum(), means, np.einsum("nk,nkij->kij", shares, seconds) / totals[:, None, None]


def source_posteriors(X, chances, vectors, offset, variance):
    """Every combination of sources, each row's log-likelihood, and its posterior over the combinations."""
    codes = np.array(list(product([0, 1], repeat=len(chances))))
    priors = np.log(np.where(codes, chances, 1 - chances)).sum(axis=1)
    errors = X[:, None, :] - (codes @ vectors + offset)
    logs = priors - np.nansum(errors**2 / variance + np.log(2 * np.pi * variance), axis=2) / 2
    totals = logsumexp(logs, axis=1)
    return codes, totals, np.exp(logs - totals[:, None])


def blanked(values, share, rng):
    return np.where(rng.random(values.shape) < share, np.nan, values)


def class_rows(n_rows, cards, n_classes, rng):
    """Codes drawn from a random latent class model, and each row's class."""
    classes = rng.integers(n_classes, size=n_rows)
    bounds = [rng.dirichlet(np.ones(card), n_classes).cumsum(axis=1)[classes, :-1] for card in cards]
    return np.column_stack([(rng.random((n_rows, 1)) > own).sum(axis=1) for own in bounds]), classes


def clustered_points(n_rows, n_columns, n_classes, rng, distance=4.0):
    """Points drawn from a random mixture of correlated Gaussians, and each one's class."""
    classes, points = rng.integers(n_classes, size=n_rows), rng.standard_normal((n_rows, n_columns))
    for k in range(n_classes):
        mixing = np.eye(n_columns) + rng.standard_normal((n_columns, n_columns)) / (2 * n_columns**0.5)
        points[classes == k] = points[classes == k] @ mixing + distance * rng.standard_normal(n_columns)
    return points, classes


def planted_sources(n_rows, n_columns, n_sources, rng, noise=0.3):
    """Rows that are sums of random vectors, which sources were on in each, and the vectors."""
    on = rng.random((n_rows, n_sources)) < rng.uniform(0.15, 0.7, n_sources)
    vectors = rng.standard_normal((n_sources, n_columns))
    return rng.normal(on @ vectors, noise), on, vectors
