"""One progress bar for terminals and notebooks. It never writes to standard output."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress(
    title: str, total: float | None, *, show: bool = True
) -> Iterator[Callable[..., None]]:
    """Yield `advance(amount=1)`. Nothing is drawn into a pipe or a log."""
    if not (show and (sys.stderr.isatty() or "ipykernel" in sys.modules)):
        yield lambda amount=1: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        job = bar.add_task(title.replace("[", r"\["), total=total)
        yield lambda amount=1: bar.advance(job, amount)
