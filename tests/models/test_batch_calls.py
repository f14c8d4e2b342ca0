import numpy as np
import pytest

import pgmfast as pf
from oracles.enumeration import marginal
from oracles.networks import cell, conditioned, random_model


def blanked_rows(model, seed, n=12):
    """A frame with blanks and without the column "v5", and each row as evidence."""
    frame = model.sample(n, rng=seed).to_pandas().drop(columns="v5")
    frame = frame.mask(np.random.default_rng(seed).random(frame.shape) < 0.4)
    return frame, [row.dropna().to_dict() for _, row in frame.iterrows()]


@pytest.mark.parametrize("directed", [True, False])
@pytest.mark.parametrize("seed", range(5))
def test_batch_calls_match_enumeration(seed, directed):
    model, joint = random_model(seed, directed=directed)
    frame, rows = blanked_rows(model, seed)
    tables = [conditioned(model, joint, row) for row in rows]
    assert np.exp(model.logpmf(frame)) == pytest.approx([table.sum() / joint.sum() for table in tables])

    posteriors = [marginal(conditioned(model, joint, row | {"v1": None}), [1]) for row in rows]
    np.testing.assert_allclose(model.predict_proba(frame, "v1"), posteriors, atol=1e-12)
    for label, posterior in zip(model.predict(frame, "v1"), posteriors):
        assert posterior[int(label[1])] == pytest.approx(posterior.max())

    for (_, filled), table in zip(model.impute(frame).iterrows(), tables):
        assert max(cell(model, table, {**filled, "v5": s}) for s in model.states["v5"]) == pytest.approx(
            table.max()
        )

    weights = np.arange(len(rows)) / 2
    counts = model.expected_counts(frame, sample_weight=weights)
    scopes = (
        [[*c.parents, c.variable] for c in model.cpts] if directed else [f.variables for f in model.factors]
    )
    for scope, found in zip(scopes, counts.values() if directed else counts, strict=True):
        expected = sum(
            w * marginal(table, [int(name[1]) for name in scope]) for w, table in zip(weights, tables)
        )
        np.testing.assert_allclose(found, expected, atol=1e-11)


@pytest.mark.parametrize("same_graph", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_lower_bound_is_energy_plus_entropy(seed, same_graph):
    p, p_joint = random_model(seed, zeros=0)
    rng, nodes = np.random.default_rng(seed), []
    for cpt, before in zip(p.cpts, [[], *([name] for name in p.variables)]):
        parents, states = (cpt.parents, cpt.states) if same_graph else (before, cpt.states[::-1])
        shape = [len(p.states[parent]) for parent in parents]
        nodes.append(pf.CPT(cpt.variable, states, rng.dirichlet(np.ones(len(states)), shape), parents))
    q = pf.BayesianNetwork(nodes if same_graph else nodes[::-1])
    q_joint = np.prod(np.broadcast_arrays(*(cpt.to_factor().aligned(p.states) for cpt in q.cpts)), axis=0)
    frame, rows = blanked_rows(p, seed)
    posteriors = [table / table.sum() for table in (conditioned(p, q_joint, row) for row in rows)]
    expected = sum(np.sum(Q[Q > 0] * np.log(p_joint[Q > 0] / Q[Q > 0])) for Q in posteriors)
    assert p.lower_bound(frame, q) == pytest.approx(expected)
    assert expected < p.lower_bound(frame, p) == pytest.approx(p.logpmf(frame).sum())


def test_lower_bound_is_minus_infinity_where_q_allows_what_the_network_does_not():
    certain, fair = (pf.BayesianNetwork([pf.CPT("a", [0, 1], row)]) for row in ([1, 0], [0.5, 0.5]))
    assert certain.lower_bound({"a": [None, 0]}, fair) == -np.inf
    assert fair.lower_bound({"a": [None, 0]}, certain) == pytest.approx(2 * np.log(0.5))
    with pytest.raises(pf.ModelError, match="same variables"):
        fair.lower_bound({"a": [0]}, random_model(0)[0])
