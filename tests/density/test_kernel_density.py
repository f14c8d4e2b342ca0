"""KernelDensity as users meet it: normalisation, rules, bounds, draws, grids and refusals."""

import itertools

import numpy as np
import pytest
from scipy import stats
from scipy.integrate import quad

import pgmfast as pf
from oracles.densities import KERNELS, cloud, log_density, loo_weights, sheather_jones

RULES = ["scott", "silverman", "sheather_jones", "loo"]


def width(X, rule, **fit):
    return np.diag(pf.KernelDensity(rule).fit(X, **fit).bandwidth_)


@pytest.mark.parametrize("kernel", KERNELS)
def test_kernel_integrates_to_one_in_the_plane(kernel):
    kde = pf.KernelDensity(2.0, kernel).fit([[0, 0]])
    if kernel == "parzen":
        np.testing.assert_allclose(np.exp(kde.score_samples([[1, -1], [1.001, 0]])), [1 / 4, 0])
        return
    end = 80 if kernel in ("gaussian", "exponential") else 2
    assert quad(lambda r: 2 * np.pi * r * np.exp(kde.score_samples([[r, 0]])[0]), 0, end)[0] == pytest.approx(
        1
    )


@pytest.mark.parametrize("kernel", KERNELS)
def test_draws_follow_the_estimate_and_rules_match_the_gaussians_spread(kernel):
    kde = pf.KernelDensity(1.5, kernel, bounds=(0, 4)).fit([0.2, 3.0], sample_weight=[3, 1])
    (axis,), density = kde.grid(4001)
    cumulative = (density.cumsum() - density / 2) * (axis[1] - axis[0])
    assert cumulative[-1] == pytest.approx(1, abs=2e-3)
    assert stats.kstest(kde.sample(5000, rng=0)[:, 0], lambda x: np.interp(x, axis, cumulative)).pvalue > 1e-3

    X = cloud("normal", 50, 3)
    H = pf.KernelDensity(kernel=kernel).fit(X).bandwidth_
    draws = pf.KernelDensity(H, kernel).fit(np.zeros((1, 3))).sample(20_000, rng=0)
    np.testing.assert_allclose(draws.std(axis=0), width(X, "scott"), rtol=0.03)


def test_draws_have_the_covariance_of_a_full_matrix():
    H = np.array([[1, 0], [2, 0.5]])
    draws = pf.KernelDensity(H).fit([[0, 0]]).sample(40_000, rng=0)
    np.testing.assert_allclose(np.cov(draws.T), H @ H.T, rtol=0.03)


def test_a_weight_is_a_frequency():
    assert pf.KernelDensity(1).fit([0, 1], sample_weight=[3, 1]).score([0]) == pytest.approx(-1.02248662)
    X, weights = cloud("normal", 60, 2), np.random.default_rng(0).choice([0, 1, 1, 1, 3], 60)
    for rule in RULES:
        weighted = pf.KernelDensity(rule).fit(X, sample_weight=weights)
        repeated = pf.KernelDensity(rule).fit(X.repeat(weights, axis=0))
        np.testing.assert_allclose(weighted.bandwidth_, repeated.bandwidth_, rtol=1e-6)
        np.testing.assert_allclose(weighted.loo_scores().repeat(weights), repeated.loo_scores(), rtol=1e-5)


def test_normal_reference_rules():
    assert width([0, 1, 2, 3], "scott") == pytest.approx([0.9783908])
    X = cloud("clustered", 300, 3)
    for rule in ("scott", "silverman"):
        np.testing.assert_allclose(width(X, rule) ** 2, np.diag(stats.gaussian_kde(X.T, rule).covariance))


@pytest.mark.parametrize("rule", RULES)
def test_rules_follow_each_columns_scale_and_ignore_its_offset(rule):
    X, scales = cloud("clustered", 200, 3), np.array([1e-200, 1e3, 1e200])
    np.testing.assert_allclose(width(X * scales + [0, 1e9, 0], rule), width(X, rule) * scales, rtol=1e-6)


@pytest.mark.parametrize("kind", ["normal", "clustered", "heavy"])
def test_sheather_jones_against_all_pairs(kind):
    x = cloud(kind, 200, 1)[:, 0]
    assert width(x, "sheather_jones") == pytest.approx([sheather_jones(x)], rel=1e-4)


def test_sheather_jones_on_old_faithful(public_data):
    eruptions = np.genfromtxt(public_data / "tables" / "faithful.csv", delimiter=",", names=True)["eruptions"]
    assert width(eruptions, "sheather_jones") == pytest.approx([0.14], abs=1e-3)  # R's bw.SJ


@pytest.mark.parametrize("kernel", ["gaussian", "biweight"])
def test_cross_validation_finds_the_best_likelihood(kernel):
    X = cloud("normal", 150, 2)
    H, others = pf.KernelDensity("loo", kernel).fit(X).bandwidth_, loo_weights(np.ones(150), np.arange(150))
    scores = [log_density(X, X, factor * H, kernel, others).mean() for factor in (1, 0.5, 0.97, 1.03, 2)]
    assert np.argmax(scores) == 0


@pytest.mark.parametrize("rule", RULES)
def test_rules_refuse_what_they_cannot_judge(rule):
    with pytest.raises(pf.DataError, match="column 'flat' has no spread"):
        pf.KernelDensity(rule).fit({"fine": np.arange(7.0), "flat": [0.1] * 7})
    with pytest.raises(pf.DataError, match="rescale"):
        pf.KernelDensity(rule).fit(np.arange(10), sample_weight=np.full(10, 0.1))


def test_no_spread_is_fine_with_a_number():
    assert np.exp(pf.KernelDensity(1).fit([0.1] * 7).score([0.1])) == pytest.approx(0.3989423)


def test_cross_validation_refuses_data_that_are_all_duplicates():
    with pytest.raises(pf.DataError, match="duplicate"):
        pf.KernelDensity("loo").fit([1, 1, 2, 2, 5, 5])


@pytest.mark.parametrize("kernel", ["gaussian", "exponential", "parzen", "epanechnikov"])
@pytest.mark.parametrize("h", [0.05, 1.2])
def test_reflection_equals_mirrored_data(kernel, h):
    X = np.random.default_rng(0).random((30, 2))
    mirrors = list(itertools.product(range(-40, 41, 2), (1, -1), (1, -1)))
    images = np.concatenate([X * [across, up] + [shift, 0] for shift, across, up in mirrors])
    kde = pf.KernelDensity(h, kernel, bounds=[(0, 1), (0, None)]).fit(X)
    Q = np.array([[0, 0], [1, 0.01], [0.4, 0.5], [0.9, 1.5]])
    want = log_density(images, Q, h * np.eye(2), kernel) + np.log(len(mirrors))
    np.testing.assert_allclose(kde.score_samples(Q), want, atol=1e-12)
    others = np.tile(loo_weights(np.ones(30), np.arange(30)), len(mirrors))
    want = log_density(images, X, h * np.eye(2), kernel, others) + np.log(len(mirrors))
    np.testing.assert_allclose(kde.loo_scores(), want, atol=1e-12)
    assert np.isneginf(kde.score_samples([[1.01, 0.5], [0.5, -0.01]])).all()


@pytest.mark.kernel
@pytest.mark.parametrize(
    ("kind", "d", "size", "options", "grid"),
    [
        ("clustered", 1, 500, {}, {}),
        ("offset", 1, 500, {}, {"rtol": 1e-8}),
        ("duplicated", 2, (80, 90), {}, {}),
        ("normal", 3, 24, {"bandwidth": 1.5}, {}),
        ("heavy", 2, 30, {"bandwidth": 0.1}, {"range": (-2, 2)}),
        ("duplicated", 2, 60, {"bandwidth": 2, "bounds": [(-5, 5), (-4.5, None)]}, {}),
        ("clustered", 2, 40, {"kernel": "epanechnikov"}, {}),
        ("clustered", 2, 40, {"bandwidth": [[1, 0.5], [0, 1]]}, {}),
    ],
)
def test_grid_is_within_its_tolerance_of_the_peak(kind, d, size, options, grid):
    weights = np.random.default_rng(0).random(2000)
    kde = pf.KernelDensity(**options).fit(cloud(kind, 2000, d), sample_weight=weights)
    axes, density = kde.grid(size, **grid)
    nodes = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
    want = np.exp(kde.score_samples(nodes.reshape(-1, d))).reshape(nodes.shape[:-1])
    assert density.min() >= 0
    np.testing.assert_allclose(density, want, rtol=0, atol=grid.get("rtol", 1e-3) * want.max())


@pytest.mark.parametrize(
    "options",
    [
        *(
            {"bandwidth": bad}
            for bad in (0, -1, np.nan, np.inf, "best", "1", None, [1, 2, 3], [[1, 2], [2, 4]])
        ),
        *({"bounds": bad} for bad in ((1, 0), 3, [(0, 1)] * 3)),
        {"kernel": "box"},
        {"rtol": -1},
        {"bandwidth": [[1, 0.5], [0, 1]], "bounds": (-9, 9)},
    ],
)
def test_bad_options(options):
    with pytest.raises(pf.ModelError):
        pf.KernelDensity(**options).fit(cloud("normal", 10, 2))


def test_other_refusals():
    with pytest.raises(pf.DataError, match="row 2 .* outside the bounds"):
        pf.KernelDensity(bounds=(0, None)).fit([1, 2, -1])
    with pytest.raises(pf.DataError, match="more than 1 sample"):
        pf.KernelDensity(1).fit([1]).loo_scores()
    with pytest.raises(pf.TooLargeError):
        pf.KernelDensity().fit(cloud("normal", 10, 6)).grid(1024)


def test_a_bandwidth_far_wider_than_the_bounds():
    x = np.linspace(0, 2, 50)
    for h in (1e9, "loo"):
        np.testing.assert_allclose(
            np.exp(pf.KernelDensity(h, bounds=(0, 2)).fit(x).score_samples(x)), 0.5, rtol=1e-2
        )
    with pytest.raises(pf.ModelError, match="between the bounds"):
        pf.KernelDensity(1e9, "tophat", bounds=(0, 2)).fit(x)
