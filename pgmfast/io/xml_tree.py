"""XML files as trees whose faults name their lines.

The compiled parser of the standard library is several times faster than one that notes lines, so a file is
parsed with lines only after it has proved faulty.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar
from xml.etree.ElementTree import Element, ParseError, TreeBuilder, XMLParser
from xml.parsers.expat import ErrorString, ExpatError

import numpy as np

from pgmfast._kernels.scanner import Scanner, TextError
from pgmfast.io.limits import MAX_DEPTH

T = TypeVar("T")

_PIECE = 2**14


class Document:
    """A tree, and the line of each element where that is known."""

    def __init__(self, root: Element, lines: dict[Element, int]):
        self.root, self._lines = root, lines

    def line(self, element: Element) -> int:
        return self._lines.get(element, 1)

    def error(self, message: str, element: Element) -> TextError:
        return TextError(message, self.line(element))

    def one(self, parent: Element, tag: str) -> Element:
        found = parent.findall(tag)
        if len(found) != 1:
            raise self.error(f"<{parent.tag}> needs one <{tag}>, but has {len(found)}", parent)
        return found[0]

    def attribute(self, element: Element, name: str) -> str:
        if (value := element.get(name)) is None:
            raise self.error(f"<{element.tag}> has no {name}", element)
        return value

    def numbers(self, parent: Element, tag: str) -> np.ndarray:
        element = self.one(parent, tag)
        scanner = Scanner(element.text or "", "", "", self.line(element))
        cells = scanner.numbers()
        if scanner.peek() or len(element):
            raise scanner.unexpected("a number")
        return cells


def text_of(element: Element) -> str:
    return (element.text or "").strip()


def read_xml(text: str, root_tag: str, read: Callable[[Document], T]) -> T:
    """What `read` makes of the file. Tags lose their namespace, and take the letter case of `root_tag`."""
    if text[:1].isspace() and (body := text.lstrip()).startswith("<?xml "):
        # Blank lines above the declaration would be an error; inside it they keep the lines in step.
        text = f"<?xml{text[: -len(body)]}{body[5:]}"
    if "<!ENTITY" not in text:
        with suppress(ParseError, TextError):
            if (root := _parse_quickly(text)).tag == root_tag:
                return read(Document(root, {}))
    document = _parse_with_lines(text, str.upper if root_tag.isupper() else str.lower)
    if document.root.tag != root_tag:
        raise document.error(
            f"the root element must be <{root_tag}>, not <{document.root.tag}>", document.root
        )
    return read(document)


def _parse_quickly(text: str) -> Element:
    """Parse piece by piece, so that endless nesting is noticed before it fills the memory."""
    builder = TreeBuilder()
    top, parser = builder.start("top", {}), XMLParser(target=builder)
    for start in range(0, len(text), _PIECE):
        parser.feed(text[start : start + _PIECE])
        latest, depth = top, 0
        while len(latest):
            latest, depth = latest[-1], depth + 1
        if depth > MAX_DEPTH:
            raise ParseError
    parser.close()
    return top[0]


def _parse_with_lines(text: str, fold: Callable[[str], str]) -> Document:
    """Entities and references to other files are refused."""
    from defusedxml import DefusedXmlException
    from defusedxml.ElementTree import DefusedXMLParser

    parser, builder = DefusedXMLParser().parser, TreeBuilder()
    lines: dict[Element, int] = {}
    open_tags: list[str] = []

    def start(tag: str, listed: list[str]) -> None:
        if len(open_tags) == MAX_DEPTH:
            raise TextError(f"elements are nested more than {MAX_DEPTH} deep", parser.CurrentLineNumber)
        open_tags.append(fold(tag.rpartition("}")[2]))
        attributes = dict(zip(map(fold, listed[::2]), listed[1::2]))
        lines[builder.start(open_tags[-1], attributes)] = parser.CurrentLineNumber

    parser.StartElementHandler, parser.CharacterDataHandler = start, builder.data
    parser.EndElementHandler = lambda _: builder.end(open_tags.pop())
    parser.CommentHandler = lambda comment: builder.data("\n" * comment.count("\n"))
    parser.DefaultHandlerExpand = parser.ProcessingInstructionHandler = None
    try:
        parser.Parse(text, True)
    except ExpatError as error:
        cause = f"{ErrorString(error.code)} in column {error.offset + 1}"
        raise TextError(f"this is not valid XML: {cause}", error.lineno) from None
    except DefusedXmlException:
        raise TextError("XML that declares entities is refused", parser.CurrentLineNumber) from None
    return Document(builder.close(), lines)
