"""Small tables of results, which need no data-frame library."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from pgmfast.core.display import Displayed, View


class Report(Displayed, Mapping[Any, list[Any]]):
    """A table as a mapping from each column's name to its cells."""

    def __init__(self, title: str, columns: Mapping[Any, list[Any]]):
        self._title, self._columns = title, dict(columns)

    def __getitem__(self, name: Any) -> list[Any]:
        return self._columns[name]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)

    def to_pandas(self) -> Any:
        """The table as a DataFrame."""
        import pandas as pd

        return pd.DataFrame(self._columns)

    def _view(self) -> View:
        return View(self._title, list(self._columns), zip(*self._columns.values()))
