"""Results as aligned text for people, or as JSON for programs."""

import json
import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np


def print_rows(rows: Iterable[Sequence[object]]) -> None:
    """Print columns in line. A label cannot send control codes to the terminal."""
    lines = [[_cell(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*lines)]
    for line in lines:
        text = "  ".join(map(str.ljust, line, widths)).rstrip()
        print(text.encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding))


def print_record(record: Mapping[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(record)
    else:
        print_rows((name.replace("_", " "), value) for name, value in record.items())


def print_json(result: Any) -> None:
    print(json.dumps(_strict(result), indent=2))


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.6g}" if abs(value) < 1000 else f"{value:.2f}"
    text = str(value)
    return text if text.isprintable() else repr(text)


def _strict(value: Any) -> Any:
    """A value that any JSON parser accepts: keys are text, and what is not finite is null."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, str | int) else str(value)
