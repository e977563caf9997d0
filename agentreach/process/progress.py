"""One line of progress for terminals and notebooks. It never writes to standard output.

Work that ends within a second draws nothing, so any function may say what it is doing.
"""

import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from html import escape
from itertools import cycle
from typing import Any

lazy from rich.cells import cell_len, set_cell_size

from agentreach.process.threads import after_fork

QUIET_SECONDS = 1.0
REDRAW_SECONDS = 0.2
BAR_CELLS = 20


@dataclass(eq=False)
class _Work:
    title: str
    total: float | None
    show: bool
    done: float = 0
    began: float = field(default_factory=time.monotonic)

    def advance(self, amount: float = 1) -> None:
        self.done += amount

    def __str__(self) -> str:
        seconds = time.monotonic() - self.began
        if not (self.total and self.done):
            return f"{_clock(seconds)}  {self.title}"
        share = min(self.done / self.total, 1)
        bar = f"{'#' * round(share * BAR_CELLS):-<{BAR_CELLS}}"
        return f"[{bar}] {share:.0%}, {_clock(seconds / share - seconds)} left  {self.title}"


def _clock(seconds: float) -> str:
    return "{}:{:02}".format(*divmod(round(seconds), 60))


class _Terminal:
    def __init__(self) -> None:
        self._stream = sys.stderr
        self._drawn = 0

    def draw(self, line: str) -> None:
        if line or self._drawn:
            room = shutil.get_terminal_size().columns - 1
            cells = min(max(cell_len(line), self._drawn), room)
            # The cursor rests at the start, so that whatever else is printed begins there.
            self._stream.write(f"\r{set_cell_size(line, cells)}\r")
            self._stream.flush()
            self._drawn = cell_len(line)


class _Cell:
    def __init__(self) -> None:
        self._output: Any = None

    def draw(self, line: str) -> None:
        shown = {"text/plain": line, "text/html": line and f"<pre>{escape(line)}</pre>"}
        if self._output:
            self._output.update(shown, raw=True)
        elif line:
            self._output = sys.modules["IPython"].display.display(shown, raw=True, display_id=True)


class _Line(threading.Thread):
    """Follows all the work that is going on, from a thread, since a query gives no turn back."""

    def __init__(self) -> None:
        super().__init__(name="agentreach progress", daemon=True)
        self.works: list[_Work] = []
        self.ended = threading.Event()
        self._screen = _Cell() if _in_notebook() else _Terminal()
        self.start()

    def run(self) -> None:
        if self.ended.wait(QUIET_SECONDS):
            return
        # A terminal that has gone away is no reason to fail.
        with suppress(OSError, ValueError):
            for turn in cycle("|/-\\"):
                text = self._text()
                self._screen.draw(text and f"{turn} {text}")
                if self.ended.wait(REDRAW_SECONDS):
                    break
            self._screen.draw("")

    def _text(self) -> str:
        """Of the outermost work that can be counted, or else of the outermost."""
        works = self.works.copy()
        if not works or not all(work.show for work in works):
            return ""
        text = str(next((work for work in works if work.total), works[0]))
        return "".join(filter(str.isprintable, text))


_line: _Line | None = None
_lock = threading.Lock()


def _in_notebook() -> bool:
    return hasattr(sys.stderr, "pub_thread")


@contextmanager
def progress(
    title: str, total: float | None = None, *, show: bool = True
) -> Iterator[Callable[..., None]]:
    """Yield `advance(amount=1)`. It nests, and serves as a decorator too.

    Nothing is drawn into a pipe or a log, nor while any work is not to be shown.
    """
    global _line
    work = _Work(title, total, show)
    if not (_in_notebook() or (sys.stderr and sys.stderr.isatty())):
        yield work.advance
        return
    with _lock:
        line = _line = _line or _Line()
        line.works.append(work)
    try:
        yield work.advance
    finally:
        with _lock:
            line.works.remove(work)
            if not line.works:
                _line = None
                line.ended.set()
                line.join()


@contextmanager
def waiting(title: str, total: float | None = None) -> Iterator[Callable[..., None]]:
    """`progress` for work that a background thread may do too, where nobody is watching."""
    if threading.current_thread() is threading.main_thread():
        with progress(title, total) as advance:
            yield advance
    else:
        yield lambda amount=1: None


def _forget_parent() -> None:
    global _line, _lock
    _line, _lock = None, threading.Lock()


after_fork(_forget_parent)
