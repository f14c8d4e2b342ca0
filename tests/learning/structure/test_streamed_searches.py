import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pgmfast as pf
from oracles.structure import blanked, random_table
from pgmfast.learning.structure import counter

SEARCHES = [pf.HillClimbing(tabu=3), pf.OrderSearch(), pf.ExactSearch(), pf.ChowLiu(), pf.PC()]


@pytest.fixture(scope="module")
def data():
    columns, _ = random_table(np.random.default_rng(0), 8, 3000, max_parents=3)
    return {f"v{name}": codes for name, codes in columns.items()}


def scan(data, folder):
    for part in range(3):
        pq.write_table(pa.table(data).slice(1000 * part, 1000), folder / f"{part}.parquet")
    return pf.scan_table(str(folder / "*.parquet"))


def test_a_stream_gives_the_same_graphs(data, tmp_path, monkeypatch):
    monkeypatch.setattr(counter, "_CELLS_PER_CHUNK", 500)
    monkeypatch.setattr(counter, "_CELLS_PER_PASS", 2000)
    stream = scan(data, tmp_path)
    for search in SEARCHES:
        assert search.fit(stream).edges_ == (edges := search.fit(data).edges_)
        assert pf.structure_score(edges, stream) == pytest.approx(pf.structure_score(edges, data), rel=1e-13)


def test_a_stream_with_blanks_and_its_bootstrap(data, tmp_path):
    rng = np.random.default_rng(1)
    data = blanked(rng, data, 0.1) | {"weight": 2 * rng.random(3000)}
    stream = scan(data, tmp_path)
    fits = [pf.BayesianNetworkEstimator().fit(table, sample_weight="weight") for table in (data, stream)]
    assert fits[0].model_.edges == fits[1].model_.edges
    assert fits[0].history_[0] == pytest.approx(fits[1].history_[0], rel=1e-12)
    assert pf.edge_strengths(stream, pf.PC(), 3, sample_weight="weight", rng=0)[0].strength == 1


def test_dask_gives_the_same_graph(data):
    frame = pytest.importorskip("dask.dataframe").from_dict(data, npartitions=3)
    assert pf.OrderSearch().fit(frame).edges_ == pf.OrderSearch().fit(data).edges_
