"""One function for each command."""

import os
import sys
from argparse import Namespace
from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np

import pgmfast as pf
from pgmfast.cli import inputs
from pgmfast.cli.arguments import SEARCHES
from pgmfast.cli.printing import print_json, print_record, print_rows
from pgmfast.core.progress import Progress

_SAMPLED_CELLS_AT_ONCE = 2**25


def fit(options: Namespace) -> None:
    from pgmfast.io.files import find_writer

    find_writer(options.output)
    structure = _structure(options)
    data, weight = _training_data(options, structure)
    settings = {name: getattr(options, name) for name in ("estimate", "prior", "n_init", "max_iter", "tol")}
    fitted = pf.BayesianNetworkEstimator(
        structure,
        latent=inputs.numbers_by_name(options.latent, "--latent"),
        random_state=options.seed,
        **{name: value for name, value in settings.items() if value is not None},
    ).fit(data, sample_weight=weight)
    pf.write_model(fitted.model_, options.output)
    results = {
        "log_likelihood": fitted.log_likelihood_,
        "passes": fitted.n_iter_,
        "converged": fitted.converged_,
    }
    print_record({"rows": len(data), **_sizes(fitted.model_), **results}, options.json)


def _training_data(options: Namespace, structure: Any) -> tuple[Any, str | None]:
    """One file in memory, or else a stream; and the column of weights that the fit has yet to apply."""
    weight, reading = options.weight, inputs.reading_options(options)
    if options.columns:
        reading["columns"] = list(dict.fromkeys([*options.columns, weight] if weight else options.columns))
    stream: Any = pf.scan_table(options.data, **reading)
    inputs.check_output(options.output, [*stream.paths, options.structure])
    reading["bins"] = inputs.numbers_by_name(options.bins, "--bins")
    if options.stream or len(stream.paths) > 1:
        return pf.scan_table(stream.paths, **reading), weight
    known = structure.states if isinstance(structure, pf.BayesianNetwork) else {}
    states = {name: own for name, own in known.items() if stream.names.find(name) is not None}
    return pf.read_table(stream.paths[0], states or None, sample_weight=weight, **reading), None


def _structure(options: Namespace) -> Any:
    if options.structure:
        return pf.read_model(options.structure)
    if options.search:
        return getattr(pf, SEARCHES[options.search])()
    return None if options.edges is None else inputs.edges(options.edges)


def query(options: Namespace) -> None:
    model = inputs.labelled_model(options.model)
    given = inputs.evidence(options, model)
    asked = [model.variables[model.variables.position(name)] for name in options.variables]
    method = {"method": options.method, "rng": options.seed}
    if options.mpe:
        result, rows = _explanation(model, asked, given, options.method)
    elif options.joint:
        table = model.query(asked or [name for name in model.variables if name not in given], given, **method)
        result = {"variables": table.variables, "states": [*table.states.values()], "values": table.values}
        cells = zip(product(*table.states.values()), table.values.flat)
        rows = [(*table.variables, "probability"), *((*map(str, labels), p) for labels, p in cells)]
    else:
        if asked and (options.method == "exact" or not given.keys().isdisjoint(asked)):
            factors = {name: model.query(name, given, **method) for name in asked}
        else:
            factors = model.marginals(given, **method)
        result = {name: dict(factors[name].items()) for name in asked or factors}
        rows = [("variable", "state", "probability")]
        rows += [(str(name), str(state), p) for name, own in result.items() for state, p in own.items()]
    print_json(result) if options.json else print_rows(rows)


def _explanation(model: Any, asked: list[Any], given: dict[Any, Any], method: str) -> tuple[Any, list[Any]]:
    if asked and method != "exact":
        raise ValueError("--mpe over only some variables is always exact, so it takes no --method")
    best = model.marginal_map(asked, given) if asked else model.mpe(given, method=method)
    rows = [("variable", "state"), *((str(name), str(state)) for name, state in best.assignment.items())]
    return {"assignment": best.assignment, "log_score": best.log_score}, [
        *rows,
        ("(log score)", best.log_score),
    ]


def impute(options: Namespace) -> None:
    model, stream = _model_and_stream(options)
    pf.write_table(model.impute(stream), options.output or sys.stdout.buffer)


def score(options: Namespace) -> None:
    model, stream = _model_and_stream(options)
    totals = {"rows": 0, "impossible_rows": 0, "log_likelihood": 0.0}

    def scored_blocks() -> Iterator[Any]:
        for block in stream.blocks():
            scores = model.logpmf(block)
            totals["rows"] += len(scores)
            totals["impossible_rows"] += int(np.isneginf(scores).sum())
            totals["log_likelihood"] += float(scores.sum())
            yield block.with_column("log_likelihood", scores) if options.output else None

    if options.output:
        pf.write_table(scored_blocks(), options.output)
    else:
        for _ in scored_blocks():
            pass
    mean = totals["log_likelihood"] / totals["rows"] if totals["rows"] else np.nan
    print_record(totals | {"mean_log_likelihood": mean}, options.json)


def _model_and_stream(options: Namespace) -> tuple[Any, Any]:
    stream: Any = pf.scan_table(options.data, **inputs.reading_options(options))
    inputs.check_output(options.output, [*stream.paths, options.model])
    return inputs.labelled_model(options.model), stream


def sample(options: Namespace) -> None:
    inputs.check_output(options.output, [options.model, options.evidence])
    model, rng = inputs.labelled_model(options.model), np.random.default_rng(options.seed)
    given, step = inputs.evidence(options, model), 1 + _SAMPLED_CELLS_AT_ONCE // max(len(model.variables), 1)

    def blocks() -> Iterator[Any]:
        with Progress("Sampling", options.rows, "row") as progress:
            for start in range(0, max(options.rows, 1), step):
                yield model.sample(n_rows := min(step, options.rows - start), given, rng)
                progress.advance(n_rows)

    pf.write_table(blocks(), options.output or sys.stdout.buffer)


def convert(options: Namespace) -> None:
    target = options.output or options.target
    inputs.check_output(target, [options.model])
    pf.write_model(pf.read_model(options.model, encoding=options.encoding), target)


def show(options: Namespace) -> None:
    inputs.check_output(options.output, [options.model, options.evidence])
    model = inputs.labelled_model(options.model)
    if options.output:
        _draw(model, inputs.evidence(options, model), options.output)
    elif options.given or options.evidence:
        raise ValueError("evidence only changes a picture: add -o, or use the query command")
    if options.variables:
        _print_tables(model, options.variables, options.json)
    elif options.json or not options.output:
        _describe(model, options.json)


def _sizes(model: Any) -> dict[str, int]:
    return {"variables": len(model.variables), "edges": len(model.edges), "parameters": model.n_parameters}


def _describe(model: Any, as_json: bool) -> None:
    kind = type(model).__name__
    if as_json:
        record = {"variables": model.variables, "states": model.states, "edges": model.edges}
        return print_json({"type": kind, **record, "parameters": model.n_parameters})
    directed = isinstance(model, pf.BayesianNetwork)
    linked = model.parents if directed else model.markov_blanket
    print(f"{kind}: " + ", ".join(f"{count} {what}" for what, count in _sizes(model).items()))
    rows = [
        (str(name), ", ".join(map(str, own)), ", ".join(map(str, linked(name))))
        for name, own in model.states.items()
    ]
    return print_rows([("variable", "states", "parents" if directed else "neighbours"), *rows])


def _print_tables(model: Any, names: list[str], as_json: bool) -> None:
    if not isinstance(model, pf.BayesianNetwork):
        raise ValueError("only a Bayesian network has a table for each variable")
    cpts = [model.cpt(name) for name in names]
    if as_json:
        return print_json(
            {c.variable: {"parents": c.parents, "states": c.states, "values": c.values} for c in cpts}
        )
    for i, cpt in enumerate(cpts):
        header = (*map(str, cpt.parents), *(f"{cpt.variable}={state}" for state in cpt.states))
        rows = zip(product(*cpt.parent_states), cpt.values.reshape(-1, len(cpt.states)).tolist())
        print(end="\n" if i else "")
        print_rows([header, *((*map(str, key), *row) for key, row in rows)])
    return None


def _draw(model: Any, given: dict[Any, Any], path: str) -> None:
    from pgmfast.data.atomic import replacing

    draw = pf.plot.network  # names the extra to install, if Matplotlib is absent
    import matplotlib.pyplot as plt

    plt.switch_backend("agg")
    figure: Any = draw(model, given).figure
    with replacing(path) as file:
        figure.savefig(file, format=os.path.splitext(path)[1][1:].lower(), dpi=120)
    plt.close(figure)
