"""Every way in, beside the time that the table's own library takes just to encode or read it."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import csv

import pgmfast as pf
from peers import simulate


@pytest.fixture(scope="module")
def alarm(public_data):
    """The network, a million rows as pandas categoricals, and the same as Arrow strings."""
    network, frame = simulate(public_data, "alarm", 1_000_000)
    return network, frame, pa.table(frame).cast(pa.schema([(name, pa.large_string()) for name in frame]))


def codes_of(frame):
    return frame.apply(lambda column: column.cat.codes).astype(np.int64)


def objects_of(frame):
    columns = {name: np.array(cells.cat.categories, object)[cells.cat.codes] for name, cells in frame.items()}
    return pd.DataFrame(columns, dtype=object)


def pandas_encodes(frame):
    return [pd.factorize(column) for _, column in frame.items()]


def arrow_encodes(table):
    return [column.dictionary_encode() for column in table.columns]


def polars_encodes(frame):
    return frame.cast(pl.Categorical)


WAYS = {
    "pandas strings": (lambda frame, text: text.to_pandas(), "pandas factorize", pandas_encodes),
    "pandas objects": (lambda frame, text: objects_of(frame), "pandas factorize", pandas_encodes),
    "pandas integers": (lambda frame, text: codes_of(frame), "pandas factorize", pandas_encodes),
    "Polars strings": (lambda frame, text: pl.from_arrow(text), "Polars cast", polars_encodes),
    "Arrow strings": (lambda frame, text: text, "Arrow dictionary_encode", arrow_encodes),
}


def check_marginal(fit, name, cells):
    """A root's table is its column's shares, whatever its labels are."""
    shares = cells.value_counts(normalize=True)
    np.testing.assert_allclose(np.sort(fit.model_.cpt(name).values), np.sort(shares), atol=1e-5)


@pytest.mark.parametrize("way", WAYS)
def test_fit_from_raw_columns(race, alarm, way):
    network, frame, text = alarm
    make, peer_name, peer = WAYS[way]
    data, estimator = make(frame, text), pf.BayesianNetworkEstimator(network.edges)
    fit, _ = race(
        f"Fit alarm to 1M rows of {way}",
        lambda: estimator.fit(data),
        f"{peer_name}, encoding only",
        lambda: peer(data),
        target=0.67,
    )
    check_marginal(fit, "INTUBATION", frame["INTUBATION"])


@pytest.mark.parametrize(("dtype", "order"), [("int64", "C"), ("float32", "F")])
def test_fit_from_an_array(race, alarm, dtype, order):
    network, frame, _ = alarm
    X, place = np.array(codes_of(frame), dtype, order=order), frame.columns.get_loc
    estimator = pf.BayesianNetworkEstimator([(place(tail), place(head)) for tail, head in network.edges])
    fit, _ = race(
        f"Fit alarm to a 1M-row {dtype} array in {order} order",
        lambda: estimator.fit(X),
        "NumPy unique, encoding only",
        lambda: [np.unique(column, return_inverse=True) for column in X[:100_000].T],
        target=0.67,
        units=len(X),
        peer_units=100_000,
    )
    check_marginal(fit, place("INTUBATION"), frame["INTUBATION"])


@pytest.mark.parametrize("kind", ["CSV", "quoted CSV", "Parquet"])
def test_read_table(race, alarm, tmp_path, kind):
    _, frame, text = alarm
    path = tmp_path / ("alarm.parquet" if kind == "Parquet" else "alarm.csv")
    types = dict.fromkeys(frame, pa.dictionary(pa.int32(), pa.string()))
    if kind == "Parquet":
        pq.write_table(text, path)
    else:
        csv.write_csv(text, path, csv.WriteOptions(quoting_style="none" if kind == "CSV" else "needed"))

    def peer():
        if kind == "Parquet":
            return pq.read_table(path, read_dictionary=list(frame))
        return csv.read_csv(path, convert_options=csv.ConvertOptions(column_types=types))

    for _ in range(6 if kind == "Parquet" else 2):  # Arrow's first reads mostly time the growth of its pool
        peer(), pf.read_table(path)
    ours, theirs = race(
        f"Read 1M rows of alarm from {kind}",
        lambda: pf.read_table(path),
        "pyarrow, as dictionaries",
        peer,
        target=0.83,
    )
    assert ours["BP"].tolist() == theirs["BP"].cast(pa.string()).to_pylist()
