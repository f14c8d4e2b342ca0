"""Encoding a table for a fit: with latent variables, against a network, or as a later batch."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from numbers import Integral
from typing import Any

from pgmfast.core.config import check_memory
from pgmfast.core.errors import DataError, ModelError, listing, warn
from pgmfast.core.labels import Label, Labels, States, as_states
from pgmfast.data.encoding import encode, encode_for
from pgmfast.data.frames import match_names
from pgmfast.data.sources import open_table, weight_position
from pgmfast.data.states import Notes, Seen
from pgmfast.data.table import EncodedTable


def read_first(
    data: Any, sample_weight: Any, latent: Any, states: Mapping[Label, States] | None
) -> EncodedTable:
    """The table in the network's variables: those of `states` if given, or else the columns and `latent`."""
    source, hidden = open_table(data), _latent_states(latent)
    named = [name for name, j in zip(hidden, match_names(list(hidden), source.names)) if j is not None]
    for name in named:
        _refuse_values(source, name)
    if states is None:
        table = encode(source, sample_weight=sample_weight, skip=named)
        return table.select([*table.variables, *hidden], hidden) if hidden else table
    variables = Labels(states)
    for name, labels in hidden.items():
        if (n_states := len(states[variables[variables.position(name)]])) != len(labels):
            raise ModelError(
                f"latent gives {name!r} {len(labels)} states, but the network gives it {n_states}"
            )
    return _read_against(source, sample_weight, states)


def read_batch(data: Any, sample_weight: Any, states: Mapping[Label, States], *, fixed: bool) -> EncodedTable:
    """A later batch in the same variables. Unless their `states` are `fixed`, new labels join them."""
    source = open_table(data)
    if fixed:
        return _read_against(source, sample_weight, states)
    if extra := _extra_columns(source.names, sample_weight, states):
        raise DataError(f"the column {listing(extra)} was not in the first batch")
    with suppress(DataError):
        return encode_for(source, states, sample_weight=sample_weight)
    grown = {name: own if own.edges else _with_new_labels(source, name, own) for name, own in states.items()}
    return encode_for(source, grown, sample_weight=sample_weight)


def _latent_states(latent: Any) -> dict[Label, States]:
    if latent is not None and not isinstance(latent, Mapping):
        raise ModelError(
            f"latent must map each name to a number of states or to their labels, not {latent!r}"
        )
    hidden = {}
    for name, labels in (latent or {}).items():
        if isinstance(labels, Integral):
            check_memory(100 * int(labels), f"Listing the states of {name!r}")
            labels = range(int(labels))
        hidden[name] = as_states(labels, name)
    return hidden


def _refuse_values(source: Any, name: Label) -> None:
    """A latent variable may have a column only if it is all blank, and so can be read with no states."""
    try:
        encode_for(source, {name: States([])}, skip=_extra_columns(source.names, None, [name]))
    except DataError:
        raise ModelError(
            f"{name!r} is latent but has values in the table; a column that is only partly filled needs no "
            "latent=, and one that should be hidden must be dropped"
        ) from None


def _read_against(source: Any, sample_weight: Any, states: Mapping[Label, States]) -> EncodedTable:
    if extra := _extra_columns(source.names, sample_weight, states):
        warn(f"the network has no variable for the column {listing(extra)}, which is left out")
    return encode_for(source, states, sample_weight=sample_weight, skip=extra)


def _extra_columns(names: Labels, sample_weight: Any, variables: Iterable[Label]) -> list[Label]:
    used = {weight_position(names, sample_weight), *match_names(list(variables), names)}
    return [name for position, name in enumerate(names) if position not in used]


def _with_new_labels(source: Any, name: Label, states: States) -> States:
    """The states in the order that one table of all the batches would give them."""
    others = _extra_columns(source.names, None, [name])
    with suppress(DataError):
        encode_for(source, {name: states}, skip=others)
        return states
    (shown,) = encode(source, skip=others).states.values()
    new = [label for label in shown if states.find(label) is None]
    return Seen({}, [list(states), new], categorical=True, spelling=None).states(name, Notes())
