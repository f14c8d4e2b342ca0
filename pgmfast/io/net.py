"""Hugin's NET language, which SamIam, UnBBayes and bnlearn also write."""

from collections.abc import Iterator

import numpy as np

from pgmfast._kernels.number_text import format_rows
from pgmfast._kernels.scanner import Scanner, TextError
from pgmfast.io.assembly import Draft, Table
from pgmfast.io.fields import FieldReaders, bins, label_list, number_list, read_fields
from pgmfast.io.placing import node_places
from pgmfast.io.spelling import IDENTIFIER, Rule, Spelling
from pgmfast.models.bayesian_network import BayesianNetwork

_NODE_FIELDS: FieldReaders = {"states": label_list, "state_values": label_list, "subtype": Scanner.label}
_OTHER_KINDS = ("continuous", "decision", "utility", "function", "temporal", "instance")
_KEYWORDS = ("net", "class", "node", "discrete", "potential", "data", *_OTHER_KINDS)
_NAME = Rule(IDENTIFIER, _KEYWORDS)
# Other programs find comments and the end of a list without regard to quotes.
_TEXT = Rule(r'(?!.*(/[/*]|node |potential))[^"\\%(){};]+')


def read_net(text: str) -> BayesianNetwork:
    scanner, draft = Scanner(text, "{}()|,;=", "%"), Draft(text)
    if in_class := scanner.accept("class"):
        scanner.label()
        scanner.expect("{")
    while scanner.peek() != ("}" if in_class else ""):
        line = scanner.line
        scanner.accept("discrete")
        if scanner.accept("node"):
            _node(scanner, draft, line)
        elif scanner.accept("potential"):
            _potential(scanner, draft, line)
        elif scanner.peek() in _OTHER_KINDS:
            declaration = " ".join(scanner.labels()[:3])
            raise TextError(f"{declaration!r} cannot be read: only discrete chance nodes can", line)
        elif scanner.accept("net"):
            read_fields(scanner, {})
        elif in_class and scanner.peek():
            scanner.label()
            scanner.expect("=")
            scanner.skip_statement()
        else:
            raise scanner.unexpected("'node' or 'potential'")
    if scanner.accept("}") and scanner.peek():
        raise scanner.unexpected("the end of the file after its one class")
    return draft.network()


def _node(scanner: Scanner, draft: Draft, line: int) -> None:
    name, fields = scanner.label(), read_fields(scanner, _NODE_FIELDS)
    labels, values = fields.get("states", []), fields.get("state_values", [])
    if len({label.strip() for label in labels}) == len(labels):  # some editors pad them to one width
        labels = [label.strip() for label in labels]
    edges: list[float] = []
    if fields.get("subtype") == "interval":
        values, edges = bins(values, line)
    elif fields.get("subtype") == "boolean":
        values = ["false", "true"]
    if not any(labels):
        labels = values or [str(code) for code in range(len(labels))]
    draft.add_variable(name, labels, line, edges)


def _potential(scanner: Scanner, draft: Draft, line: int) -> None:
    scanner.expect("(")
    name = scanner.label()
    parents = scanner.labels(2**31) if scanner.accept("|") else []
    scanner.expect(")")
    fields = read_fields(scanner, {"data": number_list})
    if "data" not in fields:
        raise TextError(f"the potential of {name!r} has no data; expressions cannot be read", line)
    draft.add_table(name, Table(parents, fields["data"], line))


def write_net(network: BayesianNetwork) -> Iterator[str]:
    spelling = Spelling(network, _NAME, _TEXT)
    yield "net\n{\n  node_size = (100 40);\n}\n"
    titles = _TEXT.spell(network.variables, "v")
    places = node_places(network)
    bottom = max((y for _, y in places), default=0)  # Hugin's y grows upwards
    for (variable, name), title, (x, y) in zip(spelling.names.items(), titles, places):
        states = " ".join(f'"{state}"' for state in spelling.states[variable])
        yield f'node {name}\n{{\n  label = "{title}";\n  position = ({x} {bottom - y});\n'
        yield f"  states = ( {states} );\n}}\n"
    for cpt in network.cpts:
        parents = "".join(f" {spelling.names[parent]}" for parent in cpt.parents)
        family = spelling.names[cpt.variable] + (f" |{parents}" if parents else "")
        yield f"potential ( {family} )\n{{\n  data = {_nested(cpt.values)};\n}}\n"
    yield from spelling.notes("%")


def _nested(table: np.ndarray) -> str:
    """The table with a pair of parentheses for each axis, and a line for each row."""
    groups = [f"({row})" for row in format_rows(table.ravel(), table.shape[-1], " ")]
    for size in reversed(table.shape[:-1]):
        groups = ["(" + "\n    ".join(groups[i : i + size]) + ")" for i in range(0, len(groups), size)]
    return groups[0]
