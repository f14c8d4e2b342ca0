"""Tables from files: all at once, or as a stream."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pgmfast.core.labels import Label
from pgmfast.data.dataset import Dataset
from pgmfast.data.files import read_frame, text_options
from pgmfast.data.stream import FileStream, TableStream
from pgmfast.data.text import PathLike
from pgmfast.data.weights import names_a_column


def read_table(
    path: PathLike,
    states: Mapping[Label, Iterable[Label]] | None = None,
    bins: Any = None,
    *,
    columns: Sequence[Label] | None = None,
    sample_weight: Any = None,
    missing: str | Iterable[Any] | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    header: bool = True,
    empty_rows: str = "auto",
) -> Dataset:
    """Read a CSV, TSV (either also ``.gz``) or Parquet file as a `Dataset`.

    The separator, the encoding, the decimal mark and a title above the header are found from the file.
    A ragged row or a repeated header raises `FormatError` with its line.

    Parameters
    ----------
    states, bins, sample_weight
        As for `Dataset`.
    columns
        The columns to read; by default, all.
    missing
        The words for a blank, in place of ``NA``, ``N/A``, ``NaN``, ``NULL`` and ``?``. An empty cell is
        always a blank, and a word that is declared in `states` never is.
    encoding, separator, decimal
        To overrule what is found.
    header
        False if the file has no row of names; the columns are then 0, 1, ...
    empty_rows
        Whether a row of bare separators, or an empty line in a file of one column, is a row of blanks
        (``"keep"``) or none (``"drop"``). ``"auto"`` keeps such rows if every column has other empty cells,
        and else drops them with a warning.
    """
    if columns is not None and names_a_column(sample_weight) and sample_weight not in columns:
        columns = [*columns, sample_weight]
    frame = read_frame(path, text_options(missing, encoding, separator, decimal, header, empty_rows), columns)
    return Dataset(frame, states, bins, sample_weight=sample_weight)


def scan_table(
    paths: PathLike | Iterable[PathLike],
    states: Mapping[Label, Iterable[Label]] | None = None,
    bins: Mapping[Label, Sequence[float]] | None = None,
    *,
    columns: Sequence[Label] | None = None,
    cache_dir: PathLike | None = None,
    missing: str | Iterable[Any] | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    header: bool = True,
    empty_rows: str = "auto",
) -> TableStream:
    """Open files as one table that is never all in memory, to be used wherever `data` is.

    The first fit parses and encodes the rows into a cache on disk, which later passes and fits read. The
    cache has no name in the file system, so it goes when the stream does, even if the process is killed.

    Parameters
    ----------
    paths
        A CSV, TSV or Parquet file, a pattern such as ``"part-*.parquet"``, a folder, or a list of these.
        Matches are read in natural order (``part-2`` before ``part-10``), and must have the same columns.
    bins
        ``{column: edges}``.
    cache_dir
        The folder for the cache; by default, the system's temporary folder.
    states, columns, missing, encoding, separator, decimal, header, empty_rows
        As for `read_table`.
    """
    options = text_options(missing, encoding, separator, decimal, header, empty_rows)
    return FileStream(paths, options, columns, states, bins, cache_dir)
