"""Models to write and read back, and a comparison that is strict about labels' types and numbers' bits."""

import numpy as np

import pgmfast as pf

NETWORK_FORMATS = ["bif", "xmlbif", "net", "xdsl", "dsc", "json"]

AWKWARD_LABELS = [
    *["very low", "a,b", "<5", "65+", "50%", "(0.5, 1]", "[0, 1)", "a|b", "{x}", "a;b", "=1+1", "$x_1$"],
    *['say "hi"', "it's", "back\\slash", "<b>&amp;</b>", "]]>", "-->", "a--b", "// no", "/* no */", "# no"],
    *["", " ", " padded ", "two\nlines", "tab\t", "nul\0", "\u2028", "\ud800", "naïve", "日本語", "🙂"],
    *["table", "default", "node", "data", "variable", "probability", "a node b", "very_low", "Very Low"],
    *["7", "1e5", "1.5", "-3", "nan", "None", 7, -3, 2.5, float("inf"), True, ("a", 1), b"\xff"],
]


def random_network(rng, n_variables=5, labels=None):
    """A network in no particular order, with tiny and zero entries, and labels drawn from `labels`."""
    pool = labels or [f"x{i}" for i in range(40)]

    def draw(count):
        return [pool[i] for i in rng.permutation(len(pool))[:count]]

    names = draw(n_variables)
    states = [draw(rng.integers(1 if labels else 2, 5)) for _ in names]
    cpts = []
    for child, name in enumerate(names):
        parents = rng.permutation(child)[: rng.integers(4)]
        table = rng.random([len(states[i]) for i in (*parents, child)]) ** rng.choice([1, 30])
        table[..., 1:] *= rng.random(table[..., 1:].shape) > 0.2
        cpts.append(
            pf.CPT(name, states[child], table / table.sum(-1, keepdims=True), [names[i] for i in parents])
        )
    return pf.BayesianNetwork([cpts[i] for i in rng.permutation(n_variables)])


def assert_same_model(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, pf.Ising):
        assert (actual.shape, actual.periodic) == (expected.shape, expected.periodic)
        np.testing.assert_array_equal(actual.field, expected.field)
        np.testing.assert_array_equal(actual.couplings.toarray(), expected.couplings.toarray())
        return
    assert repr(dict(actual.states)) == repr(dict(expected.states))
    assert [own.edges for own in actual.states.values()] == [own.edges for own in expected.states.values()]
    if isinstance(expected, pf.MarkovNetwork):
        for ours, theirs in zip(actual.factors, expected.factors, strict=True):
            assert ours == theirs
            np.testing.assert_array_equal(ours.values, theirs.values)
        return
    for ours, theirs in zip(actual.cpts, expected.cpts, strict=True):
        assert ours.parents == theirs.parents
        np.testing.assert_array_equal(ours.values, theirs.values)


def joint_table(network):
    """The whole distribution, with the axes in the order of the variables."""
    axis = {name: i for i, name in enumerate(network.variables)}
    operands = [(cpt.values, [axis[v] for v in (*cpt.parents, cpt.variable)]) for cpt in network.cpts]
    return np.einsum(*(part for operand in operands for part in operand), list(axis.values()))
