"""Small labelled models, and their answers by enumeration."""

from itertools import product

import numpy as np

import pgmfast as pf
from oracles.enumeration import joint_table, random_factors


def random_model(seed, *, directed=True, n_variables=6, zeros=0.15):
    """A model with variables "v0", "v1", ... and states "s0", "s1", ..., and its unnormalised joint table."""
    rng = np.random.default_rng(seed)
    while True:
        graph, potentials = random_factors(rng, n_variables, directed=directed, zeros=zeros)
        if (joint := joint_table(graph, potentials)).any():
            break
    states = {f"v{v}": [f"s{s}" for s in range(card)] for v, card in enumerate(graph.cards)}
    scopes = [[f"v{v}" for v in graph.scope(factor)] for factor in range(graph.n_factors)]
    tables = zip(scopes, graph.tables(potentials.values))
    if directed:
        return pf.BayesianNetwork([pf.CPT(s[-1], states[s[-1]], table, s[:-1]) for s, table in tables]), joint
    return pf.MarkovNetwork(
        [pf.Factor({v: states[v] for v in s}, table) for s, table in tables], states
    ), joint


def random_evidence(model, joint, seed, *, soft=True):
    """Possible evidence, and the joint table multiplied by it."""
    rng = np.random.default_rng(seed)
    state = np.unravel_index(rng.choice(joint.size, p=joint.ravel() / joint.sum()), joint.shape)
    given = {}
    for name, code, kind in zip(model.variables[1:], state[1:], rng.random(joint.ndim)):
        if kind < 0.3:
            given[name] = model.states[name][code]
        elif kind < 0.45 and soft:
            given[name] = pf.Likelihood(3 * rng.random(len(model.states[name])))
    return given, conditioned(model, joint, given)


def conditioned(model, joint, given):
    """The joint table times the evidence; None observes nothing."""
    for name, seen in given.items():
        states = model.states[name]
        if isinstance(seen, pf.Likelihood):
            weights = seen.over(states, name)
        else:
            weights = np.array([seen is None or state == seen for state in states])
        joint = joint * weights.reshape([-1 if other == name else 1 for other in model.variables])
    return joint


def cell(model, joint, assignment):
    return joint[tuple(model.states[name].index(assignment[name]) for name in model.variables)]


def noisy_max_table(effects, leak):
    """By listing every combination of effects; states run from lowest to highest."""
    table = np.zeros([*(len(rows) for rows in effects), len(leak)])
    for parents in np.ndindex(table.shape[:-1]):
        rows = [leak, *(own[state] for own, state in zip(effects, parents))]
        for drawn in product(range(len(leak)), repeat=len(rows)):
            table[(*parents, max(drawn))] += np.prod([row[effect] for row, effect in zip(rows, drawn)])
    return table


def xor_of_copies():
    """The XOR of two copies of one fair coin, which is never 1."""
    copy, xor = np.eye(2), [[[1, 0], [0, 1]], [[0, 1], [1, 0]]]
    return pf.BayesianNetwork(
        [
            pf.CPT("coin", [0, 1], [0.5, 0.5]),
            pf.CPT("a", [0, 1], copy, ["coin"]),
            pf.CPT("b", [0, 1], copy, ["coin"]),
            pf.CPT("xor", [0, 1], xor, ["a", "b"]),
        ]
    )


def spin_grid(side, coupling, seed=0, field=0.3):
    """A square lattice of two-state variables with random couplings and fields of about these sizes."""
    rng, spins = np.random.default_rng(seed), np.array([-1, 1])
    sites = list(product(range(side), repeat=2))
    bonds = [((i, j), other) for i, j in sites for other in ((i + 1, j), (i, j + 1)) if max(other) < side]
    factors = [pf.Factor.from_log({site: spins}, field * rng.normal() * spins) for site in sites]
    for first, second in bonds:
        logs = coupling * rng.normal() * np.outer(spins, spins)
        factors.append(pf.Factor.from_log({first: spins, second: spins}, logs))
    return pf.MarkovNetwork(factors)
