"""XMLBIF 0.3, the format of JavaBayes, Weka and AIspace."""

from collections.abc import Iterator
from html import escape

from pgmfast._kernels.number_text import format_rows
from pgmfast._kernels.scanner import TextError
from pgmfast.io.assembly import Draft, Table
from pgmfast.io.placing import node_places
from pgmfast.io.spelling import Rule, Spelling
from pgmfast.io.xml_tree import Document, read_xml, text_of
from pgmfast.models.bayesian_network import BayesianNetwork

_TEXT = Rule(".+")


def read_xmlbif(text: str) -> BayesianNetwork:
    return read_xml(text, "BIF", lambda document: _network(document, Draft(text)))


def _network(document: Document, draft: Draft) -> BayesianNetwork:
    for element in document.one(document.root, "NETWORK"):
        line = document.line(element)
        if element.tag == "VARIABLE":
            name, kind = text_of(document.one(element, "NAME")), element.get("TYPE", "nature")
            if kind.lower() not in ("nature", "chance", "discrete"):
                raise TextError(f"{name!r} is a {kind} node; only nature nodes can be read", line)
            draft.add_variable(name, list(map(text_of, element.findall("OUTCOME"))), line)
        elif element.tag == "DEFINITION":
            table = Table(
                list(map(text_of, element.findall("GIVEN"))), document.numbers(element, "TABLE"), line
            )
            draft.add_table(text_of(document.one(element, "FOR")), table)
        elif element.tag not in ("NAME", "PROPERTY"):
            raise TextError(f"<{element.tag}> is not part of XMLBIF 0.3", line)
    return draft.network()


def write_xmlbif(network: BayesianNetwork) -> Iterator[str]:
    spelling = Spelling(network, _TEXT, _TEXT)
    names = [escape(name, quote=False) for name in spelling.names]
    yield '<?xml version="1.0" encoding="UTF-8"?>\n<BIF VERSION="0.3">\n<NETWORK>\n<NAME>unknown</NAME>\n'
    for name, states, (x, y) in zip(names, spelling.states, node_places(spelling.parents)):
        # A legal label has no line end, so all of them are escaped at once.
        outcomes = escape("\n".join(states), quote=False).replace("\n", "</OUTCOME>\n  <OUTCOME>")
        yield (
            f'<VARIABLE TYPE="nature">\n  <NAME>{name}</NAME>\n  <OUTCOME>{outcomes}</OUTCOME>\n'
            f"  <PROPERTY>position = ({x}, {y})</PROPERTY>\n</VARIABLE>\n"
        )
    for node, (name, states, parents) in enumerate(zip(names, spelling.states, spelling.parents)):
        given = "".join([f"  <GIVEN>{names[parent]}</GIVEN>\n" for parent in parents])
        rows = "\n    ".join(format_rows(spelling.cells(node), len(states), " "))
        yield f"<DEFINITION>\n  <FOR>{name}</FOR>\n{given}  <TABLE>\n    {rows}\n  </TABLE>\n</DEFINITION>\n"
    yield "</NETWORK>\n</BIF>\n"
    yield from spelling.notes("<!--", " -->")
