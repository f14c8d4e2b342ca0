"""A fit does not depend on where its rows live."""

import errno
import gc
import os
import pickle
import signal
import tracemalloc

import numpy as np
import pandas as pd
import pytest

import pgmfast as pf
from pgmfast.data import cache, delimited, parquet
from pgmfast.data.encoding import encode
from pgmfast.data.numeric import as_points

dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")

EDGES = [("a", "b"), ("b", "c")]
PARTS = [slice(0, 500), slice(500, 500), slice(500, 900), slice(900, None)]


def survey(n=1200):
    rng = np.random.default_rng(0)
    a = rng.integers(2, size=n)
    b = np.where(rng.random(n) < 0.8, a, 2)
    c = np.where(rng.random(n) < 0.85, b % 2, 1 - b % 2)
    frame = pd.DataFrame({"a": np.array(["no", "yes"])[a], "b": b * 5.0, "c": np.array(["u", "v"])[c]})
    frame["b"] = frame["b"].mask(rng.random(n) < 0.2)
    frame["c"] = frame["c"].mask(rng.random(n) < 0.2)
    frame.loc[n - 1, "a"] = "late"  # first in order, and last to appear
    return frame


def measurements(n=1200):
    rng = np.random.default_rng(1)
    return pd.DataFrame(rng.normal(size=(n, 2)) + 5 * rng.integers(2, size=(n, 1)), columns=["x", "y"])


@pytest.fixture(scope="module")
def client():
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with (
        distributed.LocalCluster(**options) as cluster,
        distributed.Client(cluster, set_as_default=False) as own,
    ):
        yield own


def as_dask(frame):
    return dd.from_map(lambda part: frame[part], PARTS, meta=frame[:0])


def as_files(frame, folder, suffix):
    folder.mkdir(exist_ok=True)
    for number, part in zip([1, 2, 10, 11], PARTS):
        rows = frame[part][frame.columns[::-1]] if number == 10 else frame[part]
        (rows.to_csv if suffix == "csv" else rows.to_parquet)(folder / f"part-{number}.{suffix}", index=False)
    return folder / f"part-*.{suffix}"


@pytest.fixture(params=["csv", "parquet", "dask"])
def spread(request, tmp_path, monkeypatch):
    """Gives a frame as a table of several blocks."""
    monkeypatch.setattr(delimited, "CHUNK_BYTES", 2000)
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 8000)
    monkeypatch.setattr(parquet, "BLOCK_ROWS", 300)
    if request.param == "dask":
        return as_dask
    return lambda frame: pf.scan_table(as_files(frame, tmp_path / "parts", request.param))


def network(data, edges=EDGES, weights=None, **options):
    estimator = pf.BayesianNetworkEstimator(edges, random_state=0, **options)
    model = estimator.fit(data, sample_weight=weights).model_
    return np.concatenate([model.cpt(name).values.ravel() for name in model.variables])


FITS = {
    "counts": (lambda: survey().dropna(), network),
    "em": (survey, network),
    "weights by name": (
        lambda: survey().assign(w=np.arange(1200) % 3 / 2),
        lambda d: network(d, weights="w"),
    ),
    "weights by array": (survey, lambda data: network(data, weights=np.arange(1200) % 3)),
    "latent": (
        survey,
        lambda d: network(d, [("h", v) for v in "abc"], latent={"h": 2}, tol=0, max_iter=6, n_init=1),
    ),
    "search": (lambda: survey().dropna(), lambda data: network(data, pf.HillClimbing())),
    "search with blanks": (survey, lambda data: network(data, pf.HillClimbing())),
    "latent class": (
        survey,
        lambda d: pf.LatentClass(2, n_init=1, tol=0, max_iter=6, random_state=0).fit(d).log_likelihood_,
    ),
    "tree mixture": (
        survey,
        lambda d: pf.TreeMixture(2, n_init=1, tol=0, max_iter=4, random_state=0).fit(d).log_likelihood_,
    ),
    "gaussian mixture": (
        measurements,
        lambda d: pf.GaussianMixture(2, n_init=1, random_state=0).fit(d).log_likelihood_,
    ),
    "histogram": (
        measurements,
        lambda data: pf.HistogramDensity().fit(data).score_samples(measurements()[:50]),
    ),
    "normal": (
        lambda: measurements()[["x"]],
        lambda data: pf.NormalNormal(0, 1, 1).update(data).log_evidence,
    ),
    "bernoulli": (
        lambda: 1 * (measurements()[["x"]] > 1),
        lambda data: pf.BetaBernoulli(1, 1).update(data).mean,
    ),
}


@pytest.mark.parametrize("name", FITS)
def test_fits_equal_those_in_memory(spread, name):
    make, fit = FITS[name]
    np.testing.assert_allclose(fit(spread(make())), fit(make()), rtol=1e-8, atol=1e-8)


def test_batch_calls_keep_the_row_order_and_are_lazy_for_dask(spread):
    frame = survey()
    model = pf.BayesianNetworkEstimator(EDGES).fit(frame).model_
    data = spread(frame)
    for call in model.logpmf, lambda table: model.predict_proba(table, "b"):
        assert hasattr(call(data), "dask") == (spread is as_dask)
        np.testing.assert_allclose(np.asarray(call(data)), call(frame))
    assert np.asarray(model.predict(data, "c")).tolist() == model.predict(frame, "c").tolist()
    result, wanted = pf.Dataset(model.impute(data)), pf.Dataset(model.impute(frame))
    assert all(result[name].tolist() == wanted[name].tolist() for name in "abc")


def test_categorical_and_numeric_columns_stay_in_step(spread):
    frame = survey().join(measurements())
    data = spread(frame)
    blocks = encode(data, skip=["x", "y"]).blocks.zip(as_points(data, columns=["x"]).blocks)
    total = blocks.sum(lambda pair: (pair[0].columns[0] == 2) @ pair[1].values[:, 0])
    assert total == pytest.approx(frame["x"][frame["a"] == "yes"].sum())
    assert len(spread(frame)) == len(frame)


def test_errors_name_the_row_of_the_whole_table(spread):
    with pytest.raises(pf.DataError, match=r"no state 'late' \(row 1199\)"):
        pf.Dataset(spread(survey()), states={"a": ["no", "yes"]})
    with pytest.raises(pf.DataError, match="row 1000 of column 'y'"):
        pf.HistogramDensity().fit(
            spread(measurements().assign(y=np.where(np.arange(1200) == 1000, np.inf, 1)))
        )


def test_an_error_in_a_lazy_call_names_its_partition():
    model = pf.BayesianNetworkEstimator(EDGES).fit(survey()[:-1]).model_
    for lazy in model.logpmf(as_dask(survey())), model.impute(as_dask(survey())):
        with pytest.raises(pf.DataError, match=r"in partition 3.*no state 'late' \(row 299\)"):
            lazy.compute()


def test_lazy_imputation_declares_the_categories_that_it_may_add():
    model = pf.BayesianNetwork([pf.CPT("x", ["low", "high"], [0.1, 0.9])])
    frame = pd.DataFrame({"x": pd.Categorical(["low", "low", None, "low"], ordered=True)})
    lazy = model.impute(dd.from_pandas(frame, npartitions=2))
    assert list(lazy["x"].cat.categories) == ["low", "high"]
    pd.testing.assert_frame_equal(lazy.compute(), model.impute(frame))


def test_identifiers_are_refused_and_edges_cut(spread):
    with pytest.raises(pf.DataError, match="'id' looks like an identifier"):
        encode(spread(survey().assign(id=range(1200))))
    bins = {"x": [-np.inf, 0, 3, np.inf], "y": [-10, 2, 20]}
    assert (
        pf.Dataset(spread(measurements()), bins=bins)
        .to_pandas()
        .equals(pf.Dataset(measurements(), bins=bins).to_pandas())
    )


@pytest.mark.parametrize("source", ["csv", "parquet"])
@pytest.mark.parametrize("target", ["out.csv", "out.parquet"])
def test_imputing_streams_to_a_file_with_every_column(tmp_path, source, target):
    frame = survey().assign(id=[f"p{i}" for i in range(1200)])
    model = pf.BayesianNetworkEstimator(EDGES).fit(survey()).model_
    pf.write_table(model.impute(pf.scan_table(as_files(frame, tmp_path, source))), tmp_path / target)
    written = (pd.read_csv if target.endswith("csv") else pd.read_parquet)(tmp_path / target)
    assert written.to_dict("list") == model.impute(frame).to_dict("list")


def test_files_are_parsed_once_and_the_cache_goes_with_the_stream(tmp_path):
    def n_caches():
        return sum(
            str(tmp_path / "cache") in os.path.realpath(f"/proc/self/fd/{fd}")
            for fd in os.listdir("/proc/self/fd")
        )

    if not os.path.isdir("/proc/self/fd"):
        pytest.skip("needs the list of open files")
    stream = pf.scan_table(as_files(survey(), tmp_path / "parts", "csv").parent, cache_dir=tmp_path / "cache")
    first = network(stream)
    assert len(pickle.loads(pickle.dumps(stream))) == len(stream) == 1200
    for path in stream.paths:
        os.remove(path)
    np.testing.assert_array_equal(network(stream), first)
    assert (n_caches(), os.listdir(tmp_path / "cache")) == (1, [])
    del stream
    gc.collect()
    assert n_caches() == 0


def test_a_stream_notices_that_its_file_has_changed(tmp_path):
    (path := tmp_path / "t.csv").write_text("x\na\n")
    stream = pf.scan_table(path)
    assert (len(stream), stream.states) == (1, {"x": ("a",)})
    path.write_text("x\na\nb\n")
    assert (len(stream), stream.states) == (2, {"x": ("a", "b")})


def test_a_full_disk_is_a_clear_error(tmp_path, monkeypatch):
    def no_space(self, part):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(cache._CacheFile, "_write", no_space)
    with pytest.raises(OSError, match="disk is full.*cache_dir"):
        network(pf.scan_table(as_files(survey(), tmp_path, "csv")))


def test_memory_does_not_grow_with_the_rows(tmp_path):
    pd.concat([survey()] * 40).to_csv(tmp_path / "t.csv", index=False)
    peaks = []
    for copies in 3, 3, 30:
        tracemalloc.start()
        encode(pf.scan_table([tmp_path / "t.csv"] * copies)).blocks.sum(lambda rows: rows.n_rows)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.1 * peaks[1]


def test_files_must_exist_and_agree(tmp_path):
    with pytest.raises(FileNotFoundError):
        pf.scan_table(tmp_path / "part-*.csv")
    pattern = as_files(survey(), tmp_path, "csv")
    (tmp_path / "part-99.csv").write_text("a,b\nno,0\n")
    with pytest.raises(pf.FormatError, match=r"part-99.csv: its columns are 'a', 'b', but"):
        encode(pf.scan_table(pattern))


def test_a_cluster_keeps_the_blocks_and_gives_each_task_one_thread(client):
    with client.as_current(), distributed.client.temp_default_client(client):
        table = encode(as_dask(survey()))
        places = set(table.blocks.results(lambda rows: (os.getpid(), pf.get_config().n_threads)))
        assert places <= {(pid, 1) for pid in client.run(os.getpid).values()}
        assert len(table.blocks.parts) == 3 and all(
            distributed.futures_of(part) for part in table.blocks.parts
        )


def test_lazy_results_are_computed_on_a_cluster(client):
    model = pf.BayesianNetworkEstimator(EDGES).fit(survey()).model_
    scores = client.compute(model.logpmf(as_dask(survey())), sync=True)
    table = client.compute(model.impute(as_dask(survey())), sync=True)
    np.testing.assert_allclose(scores, model.logpmf(survey()))
    pd.testing.assert_frame_equal(table, model.impute(survey()), check_dtype=False)


def test_killing_a_worker_in_the_middle_of_a_fit_changes_nothing(client):
    killed = []

    def kill_once(*arguments):
        if not killed:
            busiest = max(client.has_what().items(), key=lambda entry: len(entry[1]))[0]
            killed.append(client.run(os.getpid)[busiest])
            os.kill(killed[0], signal.SIGKILL)

    with client.as_current(), distributed.client.temp_default_client(client):
        disturbed = network(as_dask(survey()), callback=kill_once)
    assert killed
    np.testing.assert_array_equal(disturbed, network(as_dask(survey())))
