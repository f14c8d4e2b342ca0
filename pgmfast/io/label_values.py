"""Labels as JSON values that keep their types.

Text, booleans and finite numbers stand for themselves. Anything else is ``{"its type": its contents}``.
"""

import datetime
import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any

from pgmfast.core.errors import FormatError
from pgmfast.core.labels import Label, States, as_states, plain


def to_json(label: Any) -> Any:
    label = plain(label)
    if isinstance(label, float):
        return label if math.isfinite(label) else {"float": str(label)}
    if isinstance(label, str | int):
        return label
    if isinstance(label, tuple):
        return {"tuple": [to_json(part) for part in label]}
    if isinstance(label, bytes):
        return {"bytes": label.hex()}
    if isinstance(label, datetime.timedelta):
        return {"timedelta": [label.days, label.seconds, label.microseconds]}
    for kind in (datetime.datetime, datetime.date, datetime.time):
        if isinstance(label, kind):
            return {kind.__name__: label.isoformat()}
    if type(label).__name__ == "Decimal":
        return {"decimal": str(label)}
    if type(label).__name__ == "Interval":
        return {"interval": [to_json(label.left), to_json(label.right), label.closed]}
    raise FormatError(
        f"the label {label!r} is of type {type(label).__name__}, which a file cannot hold; "
        "use text, numbers, booleans, dates or tuples of these"
    )


def from_json(value: Any) -> Label:
    """The inverse of `to_json`. Any other value raises a `ValueError` or a `TypeError`."""
    if isinstance(value, str | int | float):
        return value
    if not isinstance(value, dict) or len(value) != 1 or not value.keys() <= _DECODERS.keys():
        raise ValueError(f"{value!r:.60} is not a label")
    [(kind, contents)] = value.items()
    return _DECODERS[kind](contents)


def states_to_json(states: States) -> dict[str, Any]:
    record = {"states": [to_json(label) for label in states]}
    return record | ({"edges": [to_json(edge) for edge in states.edges]} if states.edges else {})


def states_from_json(record: dict[str, Any], variable: Label) -> States:
    if not isinstance(record["states"], list):
        raise ValueError(f"the states of {variable!r} must be a list")
    states = as_states([from_json(label) for label in record["states"]], variable)
    if "edges" not in record:
        return states
    edges: list[Any] = [from_json(edge) for edge in record["edges"]]
    if len(edges) != len(states) + 1 or not all(low <= high for low, high in pairwise(edges)):
        raise ValueError(f"{variable!r} needs {len(states) + 1} bin edges in rising order")
    return States(states, edges)


def _decimal(text: str) -> Label:
    from decimal import Decimal

    return Decimal(text)


def _interval(parts: list[Any]) -> Label:
    from pandas import Interval

    left, right, closed = parts
    return Interval(from_json(left), from_json(right), closed)


_DECODERS: dict[str, Callable[[Any], Label]] = {
    "float": float,
    "tuple": lambda parts: tuple(map(from_json, parts)),
    "bytes": bytes.fromhex,
    "timedelta": lambda parts: datetime.timedelta(*parts),
    "datetime": datetime.datetime.fromisoformat,
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "decimal": _decimal,
    "interval": _interval,
}
