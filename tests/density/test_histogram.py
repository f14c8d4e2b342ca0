"""HistogramDensity against NumPy's histograms, from memory, files and Dask."""

import numpy as np
import pytest
from scipy import stats

import pgmfast as pf
from oracles.densities import CLOUDS, cloud
from pgmfast.core.rows import Points
from pgmfast.data.blocks import MemoryBlocks
from pgmfast.density import summaries

RULES = ["auto", "fd", "scott", "sturges", "doane", "rice", "sqrt"]


@pytest.mark.kernel
@pytest.mark.parametrize("kind", CLOUDS)
@pytest.mark.parametrize("d", [1, 3])
def test_counts_equal_numpys(kind, d):
    X, weights = np.round(cloud(kind, 3000, d), 1), np.random.default_rng(0).random(3000)
    uneven = [np.unique(np.quantile(column, np.linspace(0, 1, 12))) for column in X.T]
    for bins, w in [(10, None), (30, weights), (uneven, None), ([4, 7, 5][:d], weights)]:
        fitted, (counts, edges) = (
            pf.HistogramDensity(bins).fit(X, sample_weight=w),
            np.histogramdd(X, bins, weights=w),
        )
        np.testing.assert_allclose(fitted.counts_, counts)
        density = np.histogramdd(X, bins, weights=w, density=True)[0]
        np.testing.assert_allclose(fitted.density_, density)
        cells = tuple(np.digitize(column, axis[1:-1]) for column, axis in zip(X.T, edges))
        np.testing.assert_allclose(np.exp(fitted.score_samples(X)), density[cells])
        np.testing.assert_allclose(np.exp(fitted.score_samples(X[:2])), density[cells][:2])


@pytest.mark.kernel
def test_values_on_and_beside_every_edge():
    edges = np.linspace(-0.3, 0.7, 101)
    x = np.concatenate([edges, np.nextafter(edges[1:], -1), np.nextafter(edges[:-1], 1)])
    np.testing.assert_array_equal(pf.HistogramDensity(100).fit(x).counts_, np.histogram(x, edges)[0])


@pytest.mark.parametrize("rule", RULES)
def test_rules_are_numpys_and_count_weights_as_rows(rule):
    x, weights = cloud("clustered", 777, 1)[:, 0], np.random.default_rng(0).integers(0, 4, 777)
    fitted = pf.HistogramDensity(rule).fit(x, sample_weight=weights)
    np.testing.assert_allclose(fitted.edges_[0], np.histogram_bin_edges(x.repeat(weights), rule))


@pytest.mark.parametrize("kind", CLOUDS)
def test_quantiles_of_blocks_are_exact(kind):
    x = np.append(cloud(kind, 150_000, 1), 1e12)[:, None]
    blocks = MemoryBlocks([Points(part) for part in np.split(x, [0, 1000, 70_000])])
    found = summaries.quantiles(blocks, 0, summaries.extent(blocks), len(x), (0, 0.25, 0.613, 1))
    np.testing.assert_allclose(found, np.quantile(x, (0, 0.25, 0.613, 1)), rtol=1e-15)


@pytest.mark.parametrize("outliers", [[1e12], [-1e300, 1e12]])
def test_an_outlier_does_not_swallow_the_bins(outliers):
    fitted = pf.HistogramDensity().fit(np.append(cloud("normal", 1000, 1), outliers))
    assert len(fitted.edges_[0]) < 1200
    assert np.exp(fitted.score_samples([-1, 0, 1])) == pytest.approx(stats.norm.pdf([-1, 0, 1]), abs=0.08)
    assert np.isfinite(fitted.score_samples(outliers)).all()
    assert fitted.density_ @ np.diff(fitted.edges_[0]) == pytest.approx(1)


def test_rows_outside_the_range_are_reported():
    with pytest.warns(pf.DataWarning, match="1 of 4 rows"):
        fitted = pf.HistogramDensity(2, range=(0, 4)).fit([0, 1, 4, 9])
    np.testing.assert_allclose(np.exp(fitted.score_samples([-0.1, 0, 4, 4.1])), [0, 1 / 3, 1 / 6, 0])


def test_more_cells_than_memory_could_hold():
    X = np.tile(cloud("normal", 100, 12), (2, 1))
    fitted = pf.HistogramDensity(1000).fit(X)
    np.testing.assert_allclose(
        fitted.score_samples(X), np.log(1 / 100) - np.log(np.ptp(X, axis=0) / 1000).sum()
    )
    assert np.isneginf(fitted.score_samples(np.zeros((1, 12))))
    assert np.isfinite(fitted.score_samples(fitted.sample(50, rng=0))).all()
    with pytest.raises(pf.TooLargeError):
        _ = fitted.counts_


def test_pseudocounts_and_draws():
    fitted = pf.HistogramDensity([0, 1, 2, 4], pseudocount=1).fit([0.5, 0.5, 3])
    np.testing.assert_allclose(fitted.density_, [3 / 6, 1 / 6, 2 / 6 / 2])
    draws = fitted.sample(4000, rng=0)[:, 0]
    assert stats.kstest(draws, lambda x: np.interp(x, [0, 1, 2, 4], [0, 3 / 6, 4 / 6, 1])).pvalue > 1e-3


@pytest.mark.parametrize("value", [0.1, 1e20])
def test_no_spread(value):
    fitted = pf.HistogramDensity().fit([value] * 7)
    assert np.exp(fitted.score([value])) * np.ptp(fitted.edges_[0]) == pytest.approx(1)


@pytest.mark.parametrize("bins", ["auto", "doane", 7])
def test_streams_and_dask_equal_memory(bins, tmp_path):
    pd, dd = pytest.importorskip("pandas"), pytest.importorskip("dask.dataframe")
    frame = pd.DataFrame(cloud("clustered", 3000, 2), columns=["x", "y"]).assign(w=np.arange(3000) % 3)
    for part in range(3):
        frame[1000 * part : 1000 * (part + 1)].to_parquet(tmp_path / f"part-{part}.parquet", index=False)
    want = pf.HistogramDensity(bins).fit(frame, sample_weight="w")
    for source in (pf.scan_table(str(tmp_path / "part-*.parquet")), dd.from_pandas(frame, npartitions=3)):
        fitted = pf.HistogramDensity(bins).fit(source, sample_weight="w")
        np.testing.assert_array_equal(np.concatenate(fitted.edges_), np.concatenate(want.edges_))
        np.testing.assert_array_equal(fitted.counts_, want.counts_)


@pytest.mark.parametrize(
    "options",
    [
        *({"bins": bad} for bad in (0, 2.5, "best", [1, 0], [0, np.inf], None)),
        {"range": (1, 1)},
        {"pseudocount": -1},
    ],
)
def test_bad_options(options):
    with pytest.raises(pf.ModelError):
        pf.HistogramDensity(**options).fit([0.1, 0.5, 0.7])


def test_a_rule_looks_only_inside_the_range():
    x = np.append(cloud("normal", 1000, 1), 1e12)
    with pytest.warns(pf.DataWarning):
        fitted = pf.HistogramDensity("sturges", range=(-5, 5)).fit(x)
    np.testing.assert_allclose(fitted.edges_[0], np.histogram_bin_edges(x, "sturges", (-5, 5)))


@pytest.mark.kernel
@pytest.mark.parametrize(
    "options", [{"bins": 5}, {"bins": "doane"}, {"range": (-9, 9)}, {"bins": [-9, 0, 1, 9]}]
)
@pytest.mark.parametrize("row", [0, 300, 1002])
def test_nan_is_found_whichever_passes_are_made(options, row):
    x = cloud("normal", 1003, 1)
    x[row] = np.nan
    with pytest.raises(pf.DataError, match=f"row {row} "):
        pf.HistogramDensity(**options).fit(x)


def test_score_counts_a_row_of_zero_density_as_one_cauchy_row():
    histogram = pf.HistogramDensity(bins=[0, 1, 2, 4]).fit([0.5, 0.5, 3.0])
    assert histogram.score([0.5, 3]) == pytest.approx(histogram.score_samples([0.5, 3]).mean())
    assert np.isneginf(histogram.score_samples([1.5, 9])).all()
    expected = np.log([2 / 3, *(2 / np.pi / (4 + (x - 2) ** 2) / 4 for x in (1.5, 9))])
    assert histogram.score([0.5, 1.5, 9]) == pytest.approx(expected.mean())


def test_an_outlier_does_not_flatten_a_column_of_mostly_zeros():
    x = np.concatenate([np.zeros(900), cloud("normal", 100, 1)[:, 0]])
    if np.lib.NumpyVersion(np.__version__) >= "2.3.0":  # earlier, its rule fell back on Sturges' here
        assert len(pf.HistogramDensity().fit(x).edges_[0]) == len(np.histogram_bin_edges(x, "auto"))
    at_zero, nearby = pf.HistogramDensity().fit(np.append(x, 1e12)).score_samples([0, x[-1] + 1e-9])
    assert at_zero > 0 and nearby > -8
