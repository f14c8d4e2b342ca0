"""Hugin's NET language, which SamIam, UnBBayes and bnlearn also write."""

from collections.abc import Iterator

from pgmfast._kernels.number_text import format_rows
from pgmfast._kernels.scanner import Scanner, TextError
from pgmfast.io.assembly import Draft, Table
from pgmfast.io.fields import FieldReaders, bins, number_list
from pgmfast.io.placing import node_places
from pgmfast.io.spelling import IDENTIFIER, Rule, Spelling
from pgmfast.models.bayesian_network import BayesianNetwork

_NODE_FIELDS: FieldReaders = {
    "states": Scanner.label_list,
    "state_values": Scanner.label_list,
    "subtype": Scanner.label,
}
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
            scanner.fields({})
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
    name, fields = scanner.label(), scanner.fields(_NODE_FIELDS)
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
    fields = scanner.fields({"data": number_list})
    if "data" not in fields:
        raise TextError(f"the potential of {name!r} has no data; expressions cannot be read", line)
    draft.add_table(name, Table(parents, fields["data"], line))


def write_net(network: BayesianNetwork) -> Iterator[str]:
    spelling = Spelling(network, _NAME, _TEXT)
    yield "net\n{\n  node_size = (100 40);\n}\n"
    titles = _TEXT.spell(network.variables, "v")
    places = node_places(spelling.parents)
    bottom = max((y for _, y in places), default=0)  # Hugin's y grows upwards
    for name, states, title, (x, y) in zip(spelling.names, spelling.states, titles, places):
        listed = '" "'.join(states)
        yield (
            f'node {name}\n{{\n  label = "{title}";\n  position = ({x} {bottom - y});\n'
            f'  states = ( "{listed}" );\n}}\n'
        )
    for node, (name, states) in enumerate(zip(spelling.names, spelling.states)):
        family = " ".join([name, "|", *parents]) if (parents := spelling.parent_names(node)) else name
        data = _nested(format_rows(spelling.cells(node), len(states), " "), spelling.parent_cards(node))
        yield f"potential ( {family} )\n{{\n  data = ({data});\n}}\n"
    yield from spelling.notes("%")


def _nested(rows: list[str], parent_cards: list[int]) -> str:
    """The rows on lines of their own, with a pair of parentheses for each parent."""
    for depth, size in enumerate(reversed(parent_cards), 1):
        between = ")" * depth + "\n    " + "(" * depth
        rows = list(map(between.join, zip(*[iter(rows)] * size)))
    return "(" * len(parent_cards) + rows[0] + ")" * len(parent_cards)
