"""XML as a tree of elements that know their lines."""

from __future__ import annotations

from xml.parsers.expat import ErrorString, ExpatError

import numpy as np
from defusedxml import DefusedXmlException
from defusedxml.ElementTree import DefusedXMLParser

from pgmfast._kernels.scanner import Scanner, TextError
from pgmfast.io.limits import MAX_DEPTH


class Element:
    """An element. Its tag and its attributes' names are in lower case and have no namespace."""

    __slots__ = ("attributes", "children", "line", "pieces", "tag")

    def __init__(self, tag: str, attributes: dict[str, str], line: int):
        self.tag, self.attributes, self.line = tag, attributes, line
        self.children: list[Element] = []
        self.pieces: list[str] = []  # of the text directly inside it

    @property
    def text(self) -> str:
        return "".join(self.pieces).strip()

    def all(self, *tags: str) -> list[Element]:
        return [child for child in self.children if child.tag in tags]

    def one(self, *tags: str) -> Element:
        found = self.all(*tags)
        if len(found) != 1:
            raise TextError(f"<{self.tag}> needs one <{tags[0]}>, but has {len(found)}", self.line)
        return found[0]

    def attribute(self, name: str) -> str:
        if name not in self.attributes:
            raise TextError(f"<{self.tag}> has no {name}", self.line)
        return self.attributes[name]

    def numbers(self) -> np.ndarray:
        scanner = Scanner("".join(self.pieces), line=self.line)
        cells = scanner.numbers()
        if scanner.peek():
            raise scanner.unexpected("a number")
        return cells


def parse_xml(text: str) -> Element:
    """The root element. Entities and references to other files are refused."""
    parser = DefusedXMLParser().parser
    open_elements = [Element("", {}, 1)]

    def start(tag: str, listed: list[str]) -> None:
        if len(open_elements) > MAX_DEPTH:
            raise TextError(f"elements are nested more than {MAX_DEPTH} deep", parser.CurrentLineNumber)
        attributes = dict(zip(map(str.lower, listed[::2]), listed[1::2])) if listed else {}
        element = Element(tag.rpartition("}")[2].lower(), attributes, parser.CurrentLineNumber)
        open_elements[-1].children.append(element)
        open_elements.append(element)

    parser.StartElementHandler = start
    parser.EndElementHandler = lambda _: open_elements.pop()
    parser.CharacterDataHandler = lambda piece: open_elements[-1].pieces.append(piece)
    parser.CommentHandler = lambda comment: open_elements[-1].pieces.append("\n" * comment.count("\n"))
    parser.DefaultHandlerExpand = parser.ProcessingInstructionHandler = None
    # Blank lines above the XML declaration would be an error; inside it they keep the lines in step.
    body = text.lstrip()
    try:
        parser.Parse(f"<?xml{text[: -len(body)]}{body[5:]}" if body.startswith("<?xml ") else text, True)
    except ExpatError as error:
        cause = f"{ErrorString(error.code)} in column {error.offset + 1}"
        raise TextError(f"this is not valid XML: {cause}", error.lineno) from None
    except DefusedXmlException:
        raise TextError("XML that declares entities is refused", parser.CurrentLineNumber) from None
    return open_elements[0].children[0]
