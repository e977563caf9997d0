"""A process that turns the spool's traces into tasks, until its standard input closes."""

import gc
import logging
import os
import signal
import sys
import threading
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import duckdb
from filelock import FileLock, Timeout

from agentreach.protocol.errors import BadInput, StoreError
from agentreach.service.monitoring.totals import Totals
from agentreach.state.spool import QUIET_SECONDS, Claimed, Spool
from agentreach.tracing.erasing import delete_tasks
from agentreach.workspace import Workspace

SMALL_ROUND_BYTES, LARGEST_ROUND_BYTES = 16 * 2**20, 32 * 2**20
POLL_SECONDS = 0.1
ROUND_SECONDS = 1.0
"""A round has a fixed cost, so a trickle of traces is gathered for this long."""

_PASSING = (StoreError, OSError, MemoryError, duckdb.IOException, duckdb.OutOfMemoryException)
"""No fault of a trace's, which therefore stays in the spool."""

# Only a task that is made of no more spans than the spool has may give way to them.
_SUPERSEDED = """
    SELECT task_id FROM tasks JOIN (
        SELECT unnest($traces::VARCHAR[]) AS trace_id, unnest($spans::BIGINT[]) AS spans
    ) AS held ON held.trace_id = (attributes ->> 'trace_id')
    WHERE batch = $batch AND coalesce(TRY_CAST(attributes ->> 'spans' AS BIGINT), 0) < held.spans"""

logger = logging.getLogger("agentreach_service")


class Importer:
    def __init__(self, ws: Workspace, number: int, importers: int = 1) -> None:
        self._ws, self._number, self._importers = ws, number, importers
        self._spool = Spool(ws.private)

    def _seat(self, number: int) -> FileLock:
        """Copies of the service share the seats, and whoever holds one owns its claims."""
        return FileLock(self._ws.private / f"importer-{number}.lock", timeout=0)

    def run(self, ending: threading.Event) -> None:
        while not ending.is_set():
            started = time.monotonic()
            if not (size := self._try_round()):
                ending.wait(POLL_SECONDS)
            elif size < SMALL_ROUND_BYTES:
                ending.wait(started + ROUND_SECONDS - time.monotonic())
        time.sleep(QUIET_SECONDS)
        while self._try_round():
            pass

    def _try_round(self) -> int:
        try:
            if self._spool.backlog()[0]:
                with self._seat(self._number):
                    return self.round()
        except Timeout:
            pass
        except _PASSING as error:
            logger.error("spans wait to be imported: %s", error)
            time.sleep(ROUND_SECONDS)
        return 0

    def round(self) -> int:
        """Import a share of the traces that are ready, and return their bytes."""
        for number in self._spool.importers():
            with suppress(Timeout):
                self._release(number)
        batches = defaultdict(list)
        share = max(SMALL_ROUND_BYTES, self._spool.backlog()[1] // self._importers)
        claimed = self._spool.claim(self._number, min(share, LARGEST_ROUND_BYTES))
        for trace in claimed:
            batches[trace.batch].append(trace)
        for batch, traces in batches.items():
            self._remove_superseded(batch, [trace for trace in traces if trace.tries > 1])
            self._spool.finish(traces, self._import(batch, traces))
        return sum(len(body) for trace in claimed for body in trace.pieces.values())

    def _release(self, number: int) -> None:
        if number == self._number:
            self._spool.release(number)
        else:
            with self._seat(number):
                self._spool.release(number)

    def _remove_superseded(self, batch: str, traces: list[Claimed]) -> None:
        if traces:
            held = {"traces": [t.trace_id for t in traces], "spans": [t.spans for t in traces]}
            rows = self._ws.traces.rows(_SUPERSEDED, held | {"batch": batch})
            if task_ids := [row["task_id"] for row in rows]:
                with Totals(self._ws, batch).replacing(task_ids):
                    delete_tasks(self._ws.traces, task_ids)

    def _import(self, batch: str, traces: list[Claimed]) -> int:
        """Returns how many could not be read. They hold up none of the others."""
        try:
            self._ws.import_otlp([body for t in traces for body in t.pieces.values()], batch)
        except _PASSING:
            raise
        except Exception as error:
            if half := len(traces) // 2:
                return self._import(batch, traces[:half]) + self._import(batch, traces[half:])
            self._give_up(batch, traces[0], error)
            return 1
        return 0

    def _give_up(self, batch: str, trace: Claimed, error: Exception) -> None:
        why = self._ws.redactor.vault().text(f"trace {trace.trace_id!r} cannot be read: {error}")
        logger.error("%s", why[:500])
        if earlier := [body for id, body in trace.pieces.items() if id <= trace.imported_to]:
            with suppress(BadInput):
                self._ws.import_otlp(earlier, batch)


def _wait_for_the_service(ending: threading.Event) -> None:
    os.read(sys.stdin.fileno(), 1)
    ending.set()


def main(workspace: str, number: str, importers: str) -> None:
    # A signal for the whole group is the service's to act on.
    for name in (signal.SIGINT, signal.SIGTERM):
        signal.signal(name, signal.SIG_IGN)
    # Progress bars are for a terminal that waits for them.
    sys.stderr.isatty = lambda: False  # type: ignore[method-assign]
    ending = threading.Event()
    threading.Thread(target=_wait_for_the_service, args=[ending], daemon=True).start()
    # An import makes many objects and few cycles.
    gc.set_threshold(200_000)
    Importer(Workspace(Path(workspace)), int(number), int(importers)).run(ending)


if __name__ == "__main__":
    main(*sys.argv[1:])
