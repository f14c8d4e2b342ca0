import io
from itertools import combinations

import numpy as np
import pytest
from scipy.stats import norm

import pgmfast as pf
from oracles.files import random_network

plt = pytest.importorskip("matplotlib.pyplot")

FORMULAS = ["$x^{$", "$5 to $10", '<b>"a"&</b>', "=1+1"]
RAIN = pf.BayesianNetwork(
    [
        pf.CPT("rain", ["no", "yes"], [0.8, 0.2]),
        pf.CPT("wet", ["dry", "damp"], [[0.9, 0.1], [0.2, 0.8]], parents=["rain"]),
    ]
)


@pytest.fixture(autouse=True)
def without_a_screen():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def shapes(ax, name):
    return next(collection for collection in ax.collections if collection.get_gid() == name).get_paths()


def test_bars_show_the_posterior():
    _, given_axes = plt.subplots()
    ax = pf.plot.network(RAIN, given={"wet": "damp"}, ax=given_axes)
    assert ax is given_axes
    texts = [text.get_text() for text in ax.texts]
    assert texts == ["rain", "no", "33.3%", "yes", "66.7%", "wet", "dry", "0%", "damp", "100%"]
    widths = np.array([path.get_extents().width for path in shapes(ax, "fills")])
    np.testing.assert_allclose(widths[[2, 3, 6, 7]] / widths[0], [1 / 3, 2 / 3, 0, 1])


def test_soft_evidence_and_approximate_methods():
    ax = pf.plot.network(RAIN, {"rain": pf.Likelihood({"no": 1, "yes": 4})}, method="loopy")
    assert ax.texts[2].get_text() == "50.0%"


@pytest.mark.parametrize("undirected", [False, True])
def test_nothing_overlaps_and_edges_run_down(undirected):
    model = random_network(np.random.default_rng(0), 20)
    model = model.to_markov_network() if undirected else model
    ax = pf.plot.network(model)
    boxes = [path.get_extents() for path in shapes(ax, "boxes")]
    assert len(boxes) == 20
    assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))
    edges = shapes(ax, "edges")
    assert len(edges) == len(model.edges)
    for edge in edges:
        assert (np.diff(edge.vertices[:, 1]) >= -1e-9).all()
        assert not any(edge.intersects_bbox(box.padded(-0.5), filled=False) for box in boxes)


def test_alarm_is_legible(public_data):
    ax = pf.plot.network(pf.read_model(public_data / "networks/alarm.bif.gz"), {"BP": "LOW"})
    ax.figure.canvas.draw()
    assert min(text.get_fontsize() for text in ax.texts) > 8
    assert max(ax.figure.get_size_inches()) < 16
    extents = [text.get_window_extent().padded(-1) for text in ax.texts]
    assert not any(first.overlaps(second) for first, second in combinations(extents, 2))


def test_many_states_share_a_bar():
    model = pf.BayesianNetwork([pf.CPT("x", range(100), [0.01] * 100)])
    assert [text.get_text() for text in pf.plot.network(model).texts[-2:]] == ["(93 more)", "93.0%"]


def test_labels_are_drawn_as_they_are_spelt():
    name, other = FORMULAS[:2]
    model = pf.BayesianNetwork(
        [pf.CPT(name, FORMULAS, [0.25] * 4), pf.CPT(other, FORMULAS, np.eye(4), [name])]
    )
    classes = pf.LatentClass(1).fit({name: FORMULAS})
    pictures = [
        pf.plot.network(model),
        pf.plot.table(model.cpt(other)),
        pf.plot.profiles(classes),
        pf.plot.history(classes, label=name),
        pf.plot.density(pf.KernelDensity().fit({name: [0.0, 1.0]})),
    ]
    for ax in pictures:
        with plt.rc_context({"svg.fonttype": "none"}):
            ax.figure.savefig(svg := io.StringIO(), format="svg")  # as a formula, the name would raise
        assert name in svg.getvalue()
        assert "<b>" not in svg.getvalue()


def test_a_table_has_a_row_for_each_parent_state():
    ax = pf.plot.table(RAIN.cpt("wet"))
    assert ax.images[0].get_array().tolist() == [[0.9, 0.1], [0.2, 0.8]]
    assert [label.get_text() for label in ax.get_yticklabels()] == ["no", "yes"]
    assert [text.get_text() for text in pf.plot.table(RAIN.query("wet")).texts] == ["0.76", "0.24"]


def test_history_and_profiles():
    fit = pf.LatentClass(2, random_state=0).fit({item: ["no"] * 30 + ["yes"] * 10 for item in "abc"})
    np.testing.assert_array_equal(pf.plot.history(fit).lines[0].get_ydata(), fit.history_)
    lines = pf.plot.profiles(fit).lines
    np.testing.assert_allclose([line.get_ydata() for line in lines], [[0, 0, 0], [1, 1, 1]], atol=1e-4)


@pytest.mark.parametrize("estimator", [pf.KernelDensity(1.0), pf.GaussianMixture(1)])
def test_a_curve_is_the_density(estimator):
    x, y = pf.plot.density(estimator.fit([-1.0, 1.0])).lines[0].get_data()
    expected = (
        norm.pdf(x) if isinstance(estimator, pf.GaussianMixture) else (norm.pdf(x, -1) + norm.pdf(x, 1)) / 2
    )
    np.testing.assert_allclose(y, expected, atol=1e-3)


@pytest.mark.parametrize("estimator", [pf.KernelDensity(), pf.HistogramDensity(3), pf.KNNDensity(40)])
def test_contours_peak_where_the_points_are(estimator):
    points = np.random.default_rng(0).normal([10, -5], [1, 2], size=(300, 2))
    ax = pf.plot.density(estimator.fit(points), points, range=[(0, 15), (-15, 15)])
    highest = ax.collections[0].get_paths()[-1].vertices
    np.testing.assert_allclose(highest.mean(axis=0), [10, -5], atol=2)


def test_a_lattice_keeps_its_scale():
    image = pf.plot.lattice(np.array([[1, -1, 1]], dtype=np.int8)).images[0]
    assert (image.get_array().tolist(), image.get_clim()) == ([[1, -1, 1]], (-1, 1))
    assert pf.plot.lattice(np.full((2, 2), 0.6)).images[0].get_clim() == (0, 1)


@pytest.mark.parametrize(
    ("draw", "cause"),
    [
        (lambda: pf.plot.network(RAIN, {"snow": "yes"}), "unknown variable"),
        (lambda: pf.plot.table(RAIN), "cpt"),
        (lambda: pf.plot.history(RAIN), "history_"),
        (lambda: pf.plot.lattice(np.ones((2, 2, 2))), "slice"),
        (lambda: pf.plot.density(pf.KernelDensity(1.0).fit(np.eye(3))), "one or two columns"),
        (lambda: pf.plot.density(pf.KNNDensity(1).fit([0.0, 1.0])), "X or range"),
    ],
)
def test_a_refusal_opens_no_figure(draw, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        draw()
    assert not plt.get_fignums()
