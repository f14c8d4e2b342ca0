"""Textbook EM for a small directed graph, by enumerating the joint table for every row."""

import numpy as np

from oracles.enumeration import joint_table, marginal
from pgmfast.inference.factor_graph import Potentials


def expectation(graph, values, codes, weights):
    """The log-likelihood and flat expected counts of (rows, variables) `codes`, with -1 for a blank."""
    log_likelihood, counts = 0.0, np.zeros(graph.n_cells)
    for row, weight in zip(codes, weights):
        if weight:
            joint = joint_table(graph, Potentials(values), row)
            log_likelihood += weight * np.log(joint.sum())
            for factor, table in enumerate(graph.tables(counts)):
                table += weight * marginal(joint, graph.scope(factor))
    return log_likelihood, counts


def normalised(graph, counts):
    values = np.array(counts, dtype=float)
    for table in graph.tables(values):
        table[table.sum(axis=-1) == 0] = 1
        table /= table.sum(axis=-1, keepdims=True)
    return values


def draw_codes(rng, graph, values, n_rows):
    joint = joint_table(graph, Potentials(values))
    cells = rng.choice(joint.size, n_rows, p=joint.ravel() / joint.sum())
    return np.stack(np.unravel_index(cells, joint.shape), axis=1)


def as_table(codes, names=None):
    """Codes as a mapping of columns, with NaN for a blank."""
    return dict(zip(names or range(codes.shape[1]), np.where(codes < 0, np.nan, codes).T))
