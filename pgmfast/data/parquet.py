"""Parquet files, in blocks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from pgmfast.core.errors import FormatError
from pgmfast.core.labels import Labels
from pgmfast.core.parallel import available_threads
from pgmfast.data.factorize import Factorized, Owner, Piece, factorize
from pgmfast.data.frames import Frame, map_threaded, named_columns
from pgmfast.data.states import own_codes
from pgmfast.data.text import PathLike

BLOCK_CELLS = 2**24
BLOCK_ROWS = 2**19


class ParquetFile:
    def __init__(self, path: PathLike):
        self.path = path
        with self._open() as file:
            self.schema, metadata = file.schema_arrow, file.metadata
        self.n_rows = metadata.num_rows
        names = [name for name in self.schema.names if not name.startswith("__index_level_")]  # pandas' index
        self.names = named_columns(names, (), 0).names
        # Text that the file stores compactly repeats, and is best read as the dictionary that it is there.
        group = metadata.row_group(0) if metadata.num_row_groups else None
        chunks = [group.column(j) for j in range(group.num_columns)] if group else []
        self.repetitive = {
            chunk.path_in_schema
            for chunk in chunks
            if chunk.total_uncompressed_size < 3 * chunk.num_values and self._is_text(chunk.path_in_schema)
        }

    def read(self, positions: Sequence[int]) -> Frame:
        """Some columns at a time, since Arrow takes four bytes a cell until they are narrowed."""
        names, n_rows = Labels(self.names[j] for j in positions), self.n_rows
        step = max(2, 4 * BLOCK_CELLS // max(1, n_rows))
        columns: list[Any] = []
        with self._open(read_dictionary=list(self.repetitive)) as file:
            for start in range(0, len(names), step):
                some = Labels(names[start : start + step])
                columns += self._frame(
                    some, file.read(list(some), use_threads=available_threads() > 1)
                ).columns
        return Frame(names, columns, n_rows)

    def frames(self, positions: Sequence[int]) -> Iterator[Frame]:
        """At least one block of these columns. Where the blocks end does not depend on the columns."""
        names = Labels(self.names[j] for j in positions)
        size = max(1, min(BLOCK_ROWS, BLOCK_CELLS // max(1, len(self.names))))
        with self._open(read_dictionary=list(self.repetitive)) as file:
            if not self.n_rows:
                yield self._frame(names, self.schema.empty_table())
            for groups in _runs_of_groups(file.metadata, size):
                options = {"columns": list(names), "use_threads": available_threads() > 1}
                if len(groups) > 1:
                    yield self._frame(names, file.read_row_groups(groups, **options))
                else:
                    for batch in file.iter_batches(size, groups, **options):
                        yield self._frame(names, batch)

    def _is_text(self, name: str) -> bool:
        return name in self.names and self.schema.field(name).type in (pa.string(), pa.large_string())

    def _column(self, table: Any, name: str) -> Any:
        """A dictionary that only the file's storage made declares no categories."""
        if name not in self.repetitive:
            return table[name]
        codes, labels = own_codes(Factorized(factorize(table[name], name).pieces), name)
        return Factorized([Piece(codes, range(len(labels)), labels, Owner.TABLE)])

    def _frame(self, names: Labels, table: Any) -> Frame:
        return Frame(names, map_threaded(partial(self._column, table), names, len(table)), len(table))

    @contextmanager
    def _open(self, **options: Any) -> Iterator[Any]:
        with pa.OSFile(str(self.path)) as source:
            try:
                yield pq.ParquetFile(source, buffer_size=2**18, pre_buffer=False, **options)
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError) as error:
                raise FormatError(f"it cannot be read as Parquet ({error})", self.path) from None


def _runs_of_groups(metadata: Any, size: int) -> Iterator[list[int]]:
    """Consecutive row groups, together of at most `size` rows unless one alone is larger."""
    run: list[int] = []
    n_rows = 0
    for group in range(metadata.num_row_groups):
        added = metadata.row_group(group).num_rows
        if run and n_rows + added > size:
            yield run
            run, n_rows = [], 0
        if added:
            run.append(group)
            n_rows += added
    if run:
        yield run
