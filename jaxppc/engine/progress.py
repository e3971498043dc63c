"""A progress bar that appears only on long runs, and only on a terminal."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

QUIET_SECONDS = 1.0


@contextlib.contextmanager
def progress_bar(total: int | None, activity: str = "Simulating") -> Iterator[Callable[[int], None]]:
    """Yield a function to call with each number of newly finished replicates."""
    if sys.stderr is None or not sys.stderr.isatty():
        yield lambda finished: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False, redirect_stderr=False)
    task = bar.add_task(activity, total=total)
    show_from = time.monotonic() + QUIET_SECONDS

    def advance(finished: int) -> None:
        bar.advance(task, finished)
        if time.monotonic() >= show_from:
            bar.start()

    try:
        yield advance
    finally:
        if bar.live.is_started:
            bar.stop()
