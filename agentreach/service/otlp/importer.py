"""A process that turns the spool's traces into tasks, until its standard input closes."""

import gc
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import duckdb
from filelock import FileLock, Timeout

from agentreach.process.presence import is_present
from agentreach.protocol.errors import BadInput
from agentreach.service.otlp.rounds import PASSING, Round
from agentreach.state.spool import QUIET_SECONDS, Claimed, Spool
from agentreach.tracing import access
from agentreach.workspace import Workspace

PORTION_BYTES = 2 * 2**20
"""Claimed at a time, so that the importers share a burst evenly."""
LARGEST_ROUND_BYTES = 64 * 2**20
POLL_SECONDS = 0.05
ROUND_SECONDS = 1.0
"""Storing has a fixed cost, so traces are gathered for this long, be they many or a trickle."""

_PASSING = (*PASSING, BadInput, duckdb.IOException, duckdb.OutOfMemoryException)
"""Bad input that reaches this far is in the settings."""

logger = logging.getLogger("agentreach_service")


class Importer:
    def __init__(self, ws: Workspace, number: int) -> None:
        self._ws, self._number = ws, number
        self._spool = Spool(ws.private)
        self._storing = ws.private / "importer-storing.lock"

    def _seat(self, number: int) -> FileLock:
        """Copies of the service share the seats, and whoever holds one owns its claims."""
        return FileLock(self._ws.private / f"importer-{number}.lock", timeout=0)

    def run(self, ending: threading.Event) -> None:
        with suppress(*_PASSING):
            access.create_if_missing(self._ws.traces.path)
        while not ending.is_set():
            started = time.monotonic()
            period = ROUND_SECONDS if self._try_round() else POLL_SECONDS
            ending.wait(started + period - time.monotonic())
        time.sleep(QUIET_SECONDS)
        while self._try_round():
            pass

    def _try_round(self) -> bool:
        try:
            if self._spool.is_ready():
                with self._seat(self._number):
                    return self.round()
        except Timeout:
            pass
        except _PASSING as error:
            logger.error("spans wait to be imported: %s", error)
            time.sleep(ROUND_SECONDS)
        return False

    def round(self) -> bool:
        """Import a share of the traces that are ready. False if there was none."""
        for number in self._spool.importers():
            with suppress(Timeout):
                self._release(number)
        rounds = self._gather()
        for round in rounds:
            with FileLock(self._storing, poll_interval=access.POLL_SECONDS):
                round.store()
            self._spool.finish(round.traces, round.unreadable)
        return bool(rounds)

    def _gather(self) -> list[Round]:
        rounds: dict[str, Round] = {}
        size = 0
        for portion in self._portions():
            for trace in portion:
                if trace.batch not in rounds:
                    rounds[trace.batch] = Round(self._ws, trace.batch)
                rounds[trace.batch].add(trace)
                size += trace.size
            if size >= LARGEST_ROUND_BYTES:
                break
        return list(rounds.values())

    def _portions(self) -> Iterator[list[Claimed]]:
        """Rather than wait while another importer stores its round, take on more."""
        work_until, wait_until = time.process_time() + ROUND_SECONDS, time.time() + ROUND_SECONDS
        while time.process_time() < work_until or is_present(self._storing):
            if portion := self._spool.claim(self._number, PORTION_BYTES):
                yield portion
            elif time.time() < wait_until and self._spool.has_more_soon():
                time.sleep(POLL_SECONDS)
            else:
                return

    def _release(self, number: int) -> None:
        if number == self._number:
            self._spool.release(number)
        else:
            with self._seat(number):
                self._spool.release(number)


def _wait_for_the_service(lifeline: int, ending: threading.Event) -> None:
    os.read(lifeline, 1)
    ending.set()


def main(workspace: str, number: str) -> None:
    # A signal for the whole group is the service's to act on.
    for name in ("SIGINT", "SIGTERM", "SIGBREAK"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_IGN)
    # Progress bars are for a terminal that waits for them.
    sys.stderr.isatty = lambda: False  # type: ignore[method-assign]
    # On Windows, no library can be loaded while a thread reads standard input itself.
    lifeline, ending = os.dup(0), threading.Event()
    with Path(os.devnull).open() as nothing:
        os.dup2(nothing.fileno(), 0)
    threading.Thread(target=_wait_for_the_service, args=[lifeline, ending], daemon=True).start()
    # An import makes many objects and few cycles.
    gc.set_threshold(200_000)
    Importer(Workspace(Path(workspace)), int(number)).run(ending)


if __name__ == "__main__":
    main(*sys.argv[1:])
