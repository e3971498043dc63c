"""Host threads, which keep every core busy: NumPy and compiled JAX calls both release the interpreter lock."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def available_cores() -> int:
    """The cores that this process may use, which a cluster scheduler can set below the machine's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_threads(function: Callable[[Item], Result], items: Sequence[Item], workers: int) -> Iterator[Result]:
    """`function` of each item, in order. An error or an interrupt cancels the items not yet started."""
    if min(workers, len(items)) <= 1:
        yield from map(function, items)
        return
    executor = ThreadPoolExecutor(workers)
    try:
        yield from executor.map(function, items)
    finally:
        executor.shutdown(cancel_futures=True)
