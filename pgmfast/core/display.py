"""Small tables for reprs: aligned text for a terminal, and escaped HTML for a notebook."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple

_MAX_ROWS = 24
_MAX_COLUMNS = 14


class View(NamedTuple):
    """What to show. Only the first few `rows` are read, so they may be a generator of any length."""

    title: str
    header: Sequence[object]
    rows: Iterable[Sequence[object]]


class Displayed(ABC):
    """Gives a class both reprs from one description of its table."""

    __slots__ = ()

    @abstractmethod
    def _view(self) -> View: ...

    def __repr__(self) -> str:
        view = self._view()
        lines = _cells(view)
        widths = [max(map(len, column)) for column in zip(*lines)]
        rows = ("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
        return "\n".join([view.title, *rows])

    def _repr_html_(self) -> str:
        from html import escape

        view = self._view()
        rows = (
            "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in line) + "</tr>"
            for line, tag in zip(_cells(view), ["th"] + ["td"] * (_MAX_ROWS + 1))
        )
        return f"<table><caption>{escape(view.title)}</caption>{''.join(rows)}</table>"


def joined(labels: Iterable[object], limit: int = 8) -> str:
    """Labels as one short piece of text."""
    shown = [str(label) for label in islice(labels, limit + 1)]
    return ", ".join(shown[:limit] + ["..."] * (len(shown) > limit))


def _cells(view: View) -> list[list[str]]:
    lines = [_line(row) for row in (view.header, *islice(view.rows, _MAX_ROWS + 1))]
    if len(lines) > _MAX_ROWS + 1:
        lines[-1] = ["..."] * len(lines[0])
    return lines


def _line(row: Sequence[object]) -> list[str]:
    if len(row) > _MAX_COLUMNS:
        row = [*row[: _MAX_COLUMNS // 2], "...", *row[1 - _MAX_COLUMNS // 2 :]]
    return [f"{cell:.6g}" if isinstance(cell, float) else str(cell) for cell in row]
