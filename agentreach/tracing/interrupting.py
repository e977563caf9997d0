"""Make Ctrl-C stop a query. Left alone, DuckDB's threads first finish what they have begun."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from weakref import WeakSet

import duckdb
from duckdb import DuckDBPyConnection as Connection

_watched: WeakSet[Connection] = WeakSet()


def _gets_signals() -> bool:
    return threading.current_thread() is threading.main_thread()


def watch(db: Connection) -> None:
    if _gets_signals():
        _watched.add(db)


def _interrupt(*_: object) -> None:
    for db in list(_watched):
        with suppress(duckdb.ConnectionException):
            db.interrupt()
    raise KeyboardInterrupt


@contextmanager
def on_ctrl_c() -> Iterator[None]:
    """A program that handles the signal in its own way is left to it."""
    is_ours = _gets_signals() and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    try:
        if is_ours:
            signal.signal(signal.SIGINT, _interrupt)
        yield
    except RuntimeError as error:
        # How DuckDB passes KeyboardInterrupt on.
        if error.args == ("Query interrupted",):
            raise KeyboardInterrupt from None
        raise
    finally:
        if is_ours:
            signal.signal(signal.SIGINT, signal.default_int_handler)
