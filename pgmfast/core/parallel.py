"""The one thread pool, on which kernels run without the GIL.

Work is cut by its size alone and results are combined in order, so no result depends on the number of
threads.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from functools import cache
from typing import Any, Generic, TypeVar

from pgmfast._kernels.cpu import current_core, leave_core
from pgmfast.core.config import get_config

T = TypeVar("T")
R = TypeVar("R")

_SHORTEST_CHUNK_NS = 4e5  # below this, handing work to a thread costs more than it saves
_LONGEST_CHUNK_NS = 5e7  # keeps Ctrl-C prompt
_USUAL_CHUNKS = 64

_in_parallel: ContextVar[bool] = ContextVar("pgmfast_in_parallel", default=False)


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max_workers=1024, thread_name_prefix="pgmfast")  # threads start on demand


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def split(n: int, ns_per_item: float, *, multiple: int = 1, ns_per_chunk: float = 0) -> list[tuple[int, int]]:
    """Cut ``range(n)`` into (start, stop) chunks, given rough costs in nanoseconds. Never empty.

    Chunks start at multiples of `multiple`. `ns_per_chunk` is a chunk's fixed cost, such as clearing and
    adding up its own table of counts; chunks grow until that is a small part of their time.
    """
    total = n * ns_per_item
    shortest = max(_SHORTEST_CHUNK_NS, 20 * ns_per_chunk)
    count = int(total / max(shortest, min(total / _USUAL_CHUNKS, _LONGEST_CHUNK_NS)))
    if count < 2:
        return [(0, n)]
    size = -(-n // (count + count % 2))
    size += -size % multiple
    return [(start, min(start + size, n)) for start in range(0, n, size)]


def available_threads() -> int:
    """The threads that a parallel call would use from here: one, inside another parallel call."""
    return 1 if _in_parallel.get() else get_config().n_threads


def parallel_map(
    function: Callable[[T], R], items: Sequence[T], *, max_threads: int | None = None
) -> list[R]:
    """``[function(item) for item in items]``, on the pool. Calls nested inside it run inline."""
    results: list[R] = []
    _run(function, items, results.append, max_threads)
    return results


def parallel_sum(function: Callable[[T], R], items: Sequence[T], *, max_threads: int | None = None) -> R:
    """The sum of ``function(item)``, added in order as results arrive, so that few are held at once."""
    total: list[R] = []

    def gather(result: R) -> None:
        total[:] = [add(total[0], result) if total else result]

    _run(function, items, gather, max_threads)
    return total[0]


def add(left: Any, right: Any) -> Any:
    """Add statistics: numbers, arrays, objects with ``+``, or tuples of these, part by part."""
    if not isinstance(left, tuple):
        return left + right
    parts = map(add, left, right)
    return type(left)(*parts) if hasattr(left, "_fields") else tuple(parts)


def _run(
    function: Callable[[T], R], items: Sequence[T], gather: Callable[[R], None], max_threads: int | None
) -> None:
    n_threads = (
        len(items) if len(items) < 2 else min(len(items), available_threads(), max_threads or len(items))
    )
    if n_threads < 2:
        for item in items:
            gather(function(item))
        return
    job = _Job(function, items, gather)
    helpers: list[Future[None]] = []
    try:
        helpers.extend(_pool().submit(copy_context().run, job.help) for _ in range(n_threads - 1))
        copy_context().run(job.work)  # the caller works too, and sees Ctrl-C between items
    finally:
        job.stopped = True
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    if job.errors:
        raise job.errors[min(job.errors)]


class _Job(Generic[T, R]):
    """Items that threads take in turn, and results that they hand over in order."""

    def __init__(self, function: Callable[[T], R], items: Sequence[T], gather: Callable[[R], None]):
        self.function, self.gather = function, gather
        self.queue: Iterator[tuple[int, T]] = enumerate(items)
        self.waiting: dict[int, R] = {}
        self.n_gathered = 0
        self.errors: dict[int, Exception] = {}
        self.stopped = False
        self.lock = threading.Lock()
        self.callers_core = current_core()

    def help(self) -> None:
        # Linux often wakes a thread on its waker's core, and takes many milliseconds to move it.
        leave_core(self.callers_core)
        self.work()

    def work(self) -> None:
        _in_parallel.set(True)
        while not self.stopped and (entry := next(self.queue, None)):
            index, item = entry
            try:
                self.waiting[index] = self.function(item)
            except Exception as error:
                self.errors[index], self.stopped = error, True
                return
            with self.lock:
                while self.n_gathered in self.waiting:
                    self.gather(self.waiting.pop(self.n_gathered))
                    self.n_gathered += 1
