"""pgmfast's own format, which holds every model exactly. docs/files.md describes it.

Any change to what is written needs a new `VERSION`, a reader for the old ones, and stored files in the tests.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from math import prod
from typing import Any

import numpy as np

from pgmfast._kernels.scanner import TextError
from pgmfast.core.errors import TooLargeError, listing
from pgmfast.core.factor import Factor, as_numbers
from pgmfast.core.labels import Label, States
from pgmfast.io.label_values import from_json, states_from_json, states_to_json, to_json
from pgmfast.models.bayesian_network import BayesianNetwork
from pgmfast.models.cpt import CPT, Conditional
from pgmfast.models.ising import Ising
from pgmfast.models.markov_network import MarkovNetwork
from pgmfast.models.noisy import NoisyMax, NoisyOr

VERSION = 1

Record = dict[str, Any]


def read_json(text: str) -> BayesianNetwork | MarkovNetwork | Ising:
    try:
        document = json.loads(text)
        if not isinstance(document, dict) or document.get("format") != "pgmfast":
            raise ValueError('this is not a pgmfast model: it lacks "format": "pgmfast"')
        if document["version"] != VERSION:
            raise ValueError(f"its version is {document['version']!r}, but this pgmfast reads only {VERSION}")
        if document["type"] not in _READERS:
            raise ValueError(f"its type must be one of {listing(_READERS)}, not {document['type']!r}")
        return _READERS[document["type"]](document)
    except json.JSONDecodeError as error:
        raise TextError(f"not valid JSON: {error.msg}", error.lineno) from None
    except RecursionError:
        raise TextError("arrays or objects are nested too deeply", None) from None
    except KeyError as absent:
        raise TextError(f"an object lacks its key {absent}", None) from None
    except (ValueError, TooLargeError) as error:
        raise TextError(str(error), None) from None
    except (TypeError, AttributeError, ArithmeticError) as error:
        raise TextError(f"a value is of the wrong type ({error})", None) from None


def _states(document: Record) -> dict[Any, States]:
    states = {}
    for record in document["variables"]:
        if (name := from_json(record["name"])) in states:
            raise ValueError(f"{name!r} is declared twice")
        states[name] = states_from_json(record, name)
    return states


def _declared(values: list[Any], states: dict[Any, States]) -> list[Label]:
    names = [from_json(value) for value in values]
    if unknown := [name for name in names if name not in states]:
        raise ValueError(f"{listing(unknown)} is used, but not declared")
    return names


def _shaped(numbers: Any, shape: list[int] | tuple[int, ...], owner: Label) -> np.ndarray:
    array = as_numbers(numbers, "the numbers of", owner)
    if array.size != prod(shape):
        raise ValueError(f"{owner!r} has {array.size} numbers, but needs {prod(shape)}")
    return array.reshape(shape)


def _read_bayesian(document: Record) -> BayesianNetwork:
    states = _states(document)
    nodes: list[Conditional] = []
    for (name, own), record in zip(states.items(), document["variables"]):
        parents = _declared(record["parents"], states)
        if "table" in record:
            shape = [len(states[variable]) for variable in (*parents, name)]
            nodes.append(CPT(name, own, _shaped(record["table"], shape, name), parents))
        elif "strengths" in record:
            strengths = dict(zip(parents, record["strengths"], strict=True))
            nodes.append(NoisyOr(name, own, strengths, record["leak"]))
        elif "effects" in record:
            effects = dict(zip(parents, record["effects"], strict=True))
            order = [from_json(label) for label in record["order"]]
            nodes.append(NoisyMax(name, own, effects, record["leak"], order=order))
        else:
            raise ValueError(f"{name!r} has no table")
    return BayesianNetwork(nodes)


def _read_markov(document: Record) -> MarkovNetwork:
    states, factors = _states(document), []
    for record in document["factors"]:
        scope = {name: states[name] for name in _declared(record["variables"], states)}
        shape = [len(own) for own in scope.values()]
        if "logs" in record:
            logs = [-np.inf if log is None else log for log in record["logs"]]
            factors.append(Factor.from_log(scope, _shaped(logs, shape, tuple(scope))))
        else:
            factors.append(Factor(scope, _shaped(record["values"], shape, tuple(scope))))
    return MarkovNetwork(factors, states)


def _read_ising(document: Record) -> Ising:
    if "shape" in document:
        return Ising.lattice(
            document["shape"], document["couplings"], document["field"], document["periodic"]
        )
    from scipy.sparse import coo_array

    n_sites, first, second = len(document["field"]), document["first"], document["second"]
    if not all(type(site) is int for site in first + second):
        raise ValueError("the ends of each bond must be whole numbers")
    upper = coo_array((document["couplings"], (first, second)), shape=(n_sites, n_sites), dtype=float)
    return Ising(upper + upper.T, document["field"])


_READERS: dict[str, Callable[[Record], Any]] = {
    "BayesianNetwork": _read_bayesian,
    "MarkovNetwork": _read_markov,
    "Ising": _read_ising,
}


def write_json(model: BayesianNetwork | MarkovNetwork | Ising) -> Iterator[str]:
    """One line for each variable and factor, so that versions of a file can be compared."""
    if isinstance(model, Ising):
        kind, contents = "Ising", _ising_record(model)
    elif isinstance(model, BayesianNetwork):
        kind, contents = "BayesianNetwork", {"variables": map(_node_record, model.cpts)}
    else:
        variables = (_variable_record(name, own) for name, own in model.states.items())
        factors = (_factor_record(factor, model) for factor in model.factors)
        kind, contents = "MarkovNetwork", {"variables": variables, "factors": factors}
    yield f'{{\n"format": "pgmfast",\n"version": {VERSION},\n"type": "{kind}"'
    for key, value in contents.items():
        if isinstance(value, Iterator):
            yield f',\n"{key}": ['
            yield from (f"{',' if i else ''}\n  {_text(record)}" for i, record in enumerate(value))
            yield "\n]"
        else:
            yield f',\n"{key}": {_text(value)}'
    yield "\n}\n"


_text = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=np.ndarray.tolist).encode


def _variable_record(name: Label, states: States) -> Record:
    return {"name": to_json(name), **states_to_json(states)}


def _node_record(node: Conditional) -> Record:
    record = _variable_record(node.variable, node.states) | {"parents": list(map(to_json, node.parents))}
    if isinstance(node, NoisyOr):
        on = node.states.index(node.order[-1])
        return record | {"strengths": [rows[:, on] for rows in node.effects.values()], "leak": node.leak[on]}
    if isinstance(node, NoisyMax):
        order = list(map(to_json, node.order))
        return record | {"effects": list(node.effects.values()), "leak": node.leak, "order": order}
    return record | {"table": node.values.ravel()}


def _factor_record(factor: Factor, network: MarkovNetwork) -> Record:
    scope = {name: network.states[name] for name in factor.variables}
    cells = factor.aligned(scope, logs=factor.is_log).ravel()
    numbers = (
        {"logs": [None if log == -np.inf else log for log in cells]} if factor.is_log else {"values": cells}
    )
    return {"variables": list(map(to_json, scope))} | numbers


def _ising_record(model: Ising) -> Record:
    field = model.field
    if model.periodic is not None:
        return {
            "shape": model.shape,
            "periodic": model.periodic,
            "couplings": model.axis_couplings,
            "field": field.flat[0] if field.min() == field.max() else field,
        }
    bonds = model.couplings.tocoo()
    upper = bonds.row < bonds.col
    return {
        "field": field,
        "first": bonds.row[upper],
        "second": bonds.col[upper],
        "couplings": bonds.data[upper],
    }
