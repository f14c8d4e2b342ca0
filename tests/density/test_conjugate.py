"""Conjugate families against quadrature of prior times likelihood."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.integrate import simpson

import pgmfast as pf
from pgmfast.density.dirichlet import DirichletRows, log_rising

UNIT, RATES, LINE = np.linspace(0, 1, 20_001), np.linspace(1e-9, 30, 60_001), np.linspace(-15, 15, 60_001)
ONE_PARAMETER = {  # the family, a grid, the prior, the likelihood, and some data
    "bernoulli": (pf.BetaBernoulli(3, 2), UNIT, stats.beta(3, 2), stats.bernoulli.pmf, [0, 1, 1, 1]),
    "binomial": (
        pf.BetaBinomial(2, 5, 6),
        UNIT,
        stats.beta(2, 5),
        lambda x, p: stats.binom.pmf(x, 6, p),
        [0, 6, 2, 3],
    ),
    "poisson": (pf.GammaPoisson(3, 2), RATES, stats.gamma(3, scale=0.5), stats.poisson.pmf, [0, 7, 2, 3]),
    "exponential": (
        pf.GammaExponential(3, 2),
        RATES,
        stats.gamma(3, scale=0.5),
        lambda x, r: r * np.exp(-r * x),
        [0.1, 2.5, 0.0, 0.7],
    ),
    "normal": (
        pf.NormalNormal(1, 4, 9),
        LINE,
        stats.norm(1, 2),
        lambda x, m: stats.norm.pdf(x, m, 3),
        [-1.0, 4.0, 2.5, 0.0],
    ),
}
VECTORS = np.random.default_rng(0).normal(size=(4, 2))
EXAMPLES = [(prior, data) for prior, *_, data in ONE_PARAMETER.values()] + [
    (pf.DirichletCategorical({"a": 1, "b": 2, "c": 3}), ["c", "a", "a", "b"]),
    (pf.DirichletMultinomial([1, 2, 3]), [[1, 0, 2], [0, 0, 0], [5000, 1, 1], [2, 2, 2]]),
    (pf.NormalNormal([0, 1], [[2, 1], [1, 2]], [1, 3]), VECTORS),
    (pf.NormalWishart([0, 1], 2, 5, [[2, 1], [1, 2]]), VECTORS),
]


def test_fever_among_five_patients():
    belief = pf.BetaBernoulli(3, 4).update([False, False, True, True, True])
    assert (belief.mle, belief.map, belief.mean, belief.predictive.pmf(1)) == (0.6, 0.5, 0.5, 0.5)
    assert belief.posterior.args == (6, 6)


@pytest.mark.parametrize("name", ONE_PARAMETER)
def test_one_parameter_families_match_quadrature(name):
    belief, grid, prior, likelihood, data = ONE_PARAMETER[name]
    weights = [1, 2.5, 0.5, 1]
    belief = belief.update(data, sample_weight=weights)
    likelihoods = np.prod([likelihood(x, grid) ** w for x, w in zip(data, weights)], axis=0)
    evidence = simpson(prior.pdf(grid) * likelihoods, x=grid)
    density = prior.pdf(grid) * likelihoods / evidence
    assert belief.log_evidence == pytest.approx(np.log(evidence))
    np.testing.assert_allclose(belief.posterior.pdf(grid), density, atol=1e-8)
    assert belief.mean == pytest.approx(simpson(grid * density, x=grid))
    assert (belief.mle, belief.map) == pytest.approx(grid[[likelihoods.argmax(), density.argmax()]], abs=1e-3)
    predicted = getattr(belief.predictive, "pmf" if hasattr(belief.predictive, "pmf") else "pdf")(1)
    assert predicted == pytest.approx(simpson(likelihood(1, grid) * density, x=grid))
    low, high = belief.interval(0.9)
    assert np.array([density[grid < low].sum(), density[grid > high].sum()]) / density.sum() == pytest.approx(
        0.05, abs=1e-3
    )
    assert stats.kstest(belief.sample(2000, rng=0), belief.posterior.cdf).pvalue > 0.01


def test_normal_wishart_matches_quadrature_in_one_dimension():
    data = np.array([0.5, 2.0, -1.0, 1.2, 0.3])
    belief = pf.NormalWishart(1.0, kappa=2, dof=6, scatter=4).update(data)
    means, variances = np.linspace(-12, 12, 801), np.geomspace(0.02, 200, 601)
    m, v = np.meshgrid(means, variances, indexing="ij")

    def integral(values):
        return simpson(simpson(values, x=variances), x=means)

    joint = stats.invgamma.pdf(v, 3, scale=2) * stats.norm.pdf(m, 1, np.sqrt(v / 2))
    joint *= stats.norm.pdf(data[:, None, None], m, np.sqrt(v)).prod(axis=0)
    density = joint / integral(joint)
    assert belief.log_evidence == pytest.approx(np.log(integral(joint)))
    assert belief.mean == pytest.approx((integral(m * density), integral(v * density)), rel=1e-5)
    assert belief.map == pytest.approx((m.flat[density.argmax()], v.flat[density.argmax()]), abs=0.02)
    assert belief.mle == pytest.approx((data.mean(), data.var()))
    assert belief.predictive.pdf(2) == pytest.approx(integral(stats.norm.pdf(2, m, np.sqrt(v)) * density))
    assert belief.posterior.logpdf(m[420, 250], v[420, 250]) == pytest.approx(
        np.log(density[420, 250]), abs=1e-6
    )


@pytest.mark.parametrize(("prior", "data"), EXAMPLES[-2:])
def test_gaussian_evidence_is_the_product_of_predictions(prior, data):
    predictions = [prior.update(data[:i]).predictive.logpdf(row) for i, row in enumerate(data)]
    assert prior.update(data).log_evidence == pytest.approx(sum(predictions))


def test_a_gaussian_mean_adds_precisions():
    prior, noise = np.array([[2.0, 1], [1, 2]]), np.array([[1, -0.5], [-0.5, 3]])
    posterior = pf.NormalNormal([0, 1], prior, noise).update(VECTORS).posterior
    covariance = np.linalg.inv(np.linalg.inv(prior) + 4 * np.linalg.inv(noise))
    np.testing.assert_allclose(posterior.cov, covariance)
    pull = np.linalg.solve(prior, [0, 1]) + np.linalg.solve(noise, VECTORS.sum(axis=0))
    np.testing.assert_allclose(posterior.mean, covariance @ pull)


def test_normal_wishart_draws_match_its_means_and_intervals():
    belief = pf.NormalWishart([0, 1], 2, 9, [[2, 1], [1, 2]]).update(VECTORS)
    means, covariances = belief.sample(20_000, rng=0)
    np.testing.assert_allclose(covariances.mean(axis=0), belief.mean.covariance, atol=0.01)
    np.testing.assert_allclose(
        np.linalg.inv(covariances).mean(axis=0), belief.posterior.precision.mean(), rtol=0.03
    )
    for bound, level in zip(belief.interval(0.8), (0.1, 0.9)):
        np.testing.assert_allclose(np.quantile(means, level, axis=0), bound.mean, atol=0.02)
        np.testing.assert_allclose(
            np.quantile(covariances.diagonal(0, 1, 2), level, axis=0), bound.covariance, rtol=0.03
        )


def test_dirichlet_families_match_quadrature():
    nodes, weights = np.polynomial.legendre.leggauss(12)  # exact, as the integrands are polynomials
    u, v = np.meshgrid((nodes + 1) / 2, (nodes + 1) / 2)
    points = np.stack([u, (1 - u) * v, (1 - u) * (1 - v)], axis=-1).reshape(-1, 3)
    prior = (np.outer(weights, weights) * (1 - u) / 4).ravel() * stats.dirichlet([1, 2, 3]).pdf(points.T)
    labels = pf.DirichletCategorical([1, 2, 3], states=[5, 3, 1]).update([1, 5, 5.0, 3])
    counts = pf.DirichletMultinomial([1, 2, 3], n_trials=2).update([[2, 0, 1], [0, 1, 0]])
    joint = prior * (points ** [2, 1, 1]).prod(axis=1)
    assert (labels.log_evidence, counts.log_evidence) == pytest.approx(np.log([joint.sum(), 3 * joint.sum()]))
    np.testing.assert_allclose(labels.predictive.pmf([5, 3, 1]), joint @ points / joint.sum())
    assert counts.predictive.pmf([1, 1, 0]) == pytest.approx(
        2 * joint @ (points[:, 0] * points[:, 1]) / joint.sum()
    )
    np.testing.assert_allclose([labels.mle, labels.map], [[0.5, 0.25, 0.25], np.array([2, 2, 3]) / 7])
    np.testing.assert_allclose(
        np.quantile(labels.sample(20_000, rng=0), [0.1, 0.9], axis=0), labels.interval(0.8), atol=0.01
    )


@pytest.mark.parametrize(("prior", "data"), EXAMPLES)
def test_chains_weights_tables_and_streams_agree(prior, data, tmp_path):
    weights = np.array([2, 0, 1, 3])
    expected = prior.update(np.repeat(data, weights, axis=0))
    table = pd.DataFrame(data).rename(columns=str).assign(w=weights)
    for i in 0, 2:
        table[i : i + 2].to_parquet(tmp_path / f"{i}.parquet", index=False)
    chained = prior.update([])
    for row in np.repeat(data, weights, axis=0):
        chained = pickle.loads(pickle.dumps(chained.update(row)))
    stream = pf.scan_table(tmp_path / "*.parquet")
    for belief in (
        chained,
        prior.update(data, sample_weight=weights),
        *(prior.update(t, sample_weight="w") for t in (table, stream)),
    ):
        assert belief.log_evidence == pytest.approx(expected.log_evidence)
        assert belief.n_observations == 6
        np.testing.assert_allclose(belief.interval(0.5)[1], expected.interval(0.5)[1])
    many = prior.update(np.repeat(data, 50_000 * weights, axis=0))
    assert many.log_evidence == pytest.approx(prior.update(data, sample_weight=50_000 * weights).log_evidence)
    assert (prior.n_observations, prior.log_evidence) == (0, 0)


def test_modes_on_the_boundary_and_modes_that_do_not_exist():
    assert pf.BetaBernoulli(0.5, 0.5).update([1, 1]).map == 1
    assert pf.BetaBernoulli(1, 1).update([0]).map == pf.BetaBernoulli(0.5, 1).map == 0
    assert pf.GammaPoisson(0.5, 1).update([0, 0]).map == 0
    np.testing.assert_allclose(pf.DirichletCategorical([0.5, 2, 4]).map, [0, 0.25, 0.75])
    for flat_or_two_peaked in (
        pf.BetaBernoulli(1, 1),
        pf.BetaBernoulli(0.5, 0.7),
        pf.DirichletCategorical([1, 1, 0.5]),
    ):
        with pytest.raises(pf.ModelError, match="no single mode"):
            _ = flat_or_two_peaked.map
    with pytest.raises(pf.DataError, match="without data"):
        _ = pf.GammaPoisson(1, 1).mle


def test_the_reciprocal_rate():
    belief = pf.GammaExponential(2, 3).update([1.5, 0.2])
    assert belief.reciprocal_posterior.cdf(2) == pytest.approx(belief.posterior.sf(1 / 2))


def test_trials_may_differ_between_rows():
    prior = pf.BetaBinomial(2, 3)
    expected = stats.betabinom.logpmf(1, 4, 2, 3) + stats.betabinom.logpmf(5, 9, 3, 6)
    for belief in (
        prior.update([1, 5], [4, 9]),
        prior.update(1, 4).update([5], 9),
        prior.update([[1, 4], [5, 9]]),
    ):
        assert belief.log_evidence == pytest.approx(expected)


def test_offsets_and_narrow_types_lose_nothing():
    assert pf.NormalWishart().update(1e9 + np.array([0.0, 1.0])).update(
        [1e9 + 2]
    ).mle.covariance == pytest.approx(2 / 3)
    assert pf.GammaPoisson().update(np.full(1000, 200, np.uint8)).mle == 200
    assert pf.NormalWishart().update(np.array([200, 0], ">u1")).mle == (100, 10_000)
    assert pf.GammaExponential().update(np.full(100_000, 0.1, np.float32)).mle == pytest.approx(
        1 / float(np.float32(0.1)), rel=1e-12
    )


@pytest.mark.parametrize(
    ("prior", "data"),
    [
        (pf.BetaBernoulli(), [1, 2]),
        (pf.BetaBernoulli(), [1, None]),
        (pf.BetaBinomial(n_trials=3), [3, 4]),
        (pf.GammaPoisson(), [1, 1.5]),
        (pf.GammaPoisson(), [1, -1]),
        (pf.GammaExponential(), [1, -0.5]),
        (pf.GammaExponential(), [1, np.inf]),
        (pf.NormalNormal(), [1, np.nan]),
        (pf.DirichletCategorical([1, 1]), [1, np.nan]),
        (pf.DirichletCategorical([1, 1]), [1, -1]),
    ],
)
def test_a_bad_row_is_named(prior, data):
    with pytest.raises(pf.DataError, match="row 1"):
        prior.update(data)


@pytest.mark.parametrize(
    "build",
    [
        lambda: pf.BetaBernoulli(0, 1),
        lambda: pf.GammaPoisson(1, np.nan),
        lambda: pf.DirichletCategorical([1, 1], states=["a", "b", "c"]),
        lambda: pf.NormalNormal([0, 0], [[1, 2], [2, 1]]),
        lambda: pf.NormalWishart([0, 0, 0], dof=2),
    ],
)
def test_an_improper_prior_is_refused(build):
    with pytest.raises(pf.ModelError):
        build()


def test_dirichlet_draws_survive_tiny_counts():
    draws = DirichletRows([2, 3]).draw(np.array([1e-5, 3e-5, 2, 0, 2]), np.random.default_rng(0), 4000)
    np.testing.assert_allclose(draws.mean(axis=0), [0.25, 0.75, 0.5, 0, 0.5], atol=0.03)


@pytest.mark.parametrize("start", [0.3, 9e3, 2e4, 1e15])
def test_rising_factorials_keep_their_precision(start):
    assert log_rising(start, 50) == pytest.approx(np.log(start + np.arange(50)).sum(), rel=1e-12)


@pytest.mark.parametrize("belief", [pf.BetaBernoulli(), pf.GammaPoisson(), pf.NormalWishart([0, 0])])
def test_sample_sizes_are_checked(belief):
    with pytest.raises(pf.ModelError, match="n must"):
        belief.sample(-1)
    with pytest.raises(pf.TooLargeError):
        belief.sample(10**13)


def test_a_series_of_counts_keeps_its_labels():
    belief = pf.DirichletCategorical(pd.Series({"sun": 2, "rain": 1})).update(["rain"])
    assert belief.states == ("sun", "rain") and belief.mean.tolist() == [0.5, 0.5]
