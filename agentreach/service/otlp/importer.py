"""A process that turns the spool's traces into tasks, until its standard input closes."""

import logging
import os
import signal
import sys
import threading
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from agentreach.protocol.errors import BadInput, StoreError
from agentreach.service.monitoring.totals import Totals
from agentreach.service.otlp.spool import QUIET_SECONDS, Claimed, Spool
from agentreach.tracing.erasing import delete_tasks
from agentreach.workspace import Workspace

ROUND_BYTES = 32 * 2**20
POLL_SECONDS = 0.1
ROUND_SECONDS = 1.0
"""A round has a fixed cost, so a trickle of traces is gathered for this long."""

# Only a task that is made of no more spans than the spool has may give way to them.
_SUPERSEDED = """
    SELECT task_id FROM tasks JOIN (
        SELECT unnest($traces::VARCHAR[]) AS trace_id, unnest($spans::BIGINT[]) AS spans
    ) AS held ON held.trace_id = (attributes ->> 'trace_id')
    WHERE batch = $batch AND coalesce(TRY_CAST(attributes ->> 'spans' AS BIGINT), 0) < held.spans"""

logger = logging.getLogger("agentreach_service")


class Importer:
    def __init__(self, ws: Workspace, number: int) -> None:
        self._ws, self._number = ws, number
        self._spool = Spool(ws.private / "spans.sqlite")

    def _seat(self, number: int) -> FileLock:
        """Copies of the service share the seats, and whoever holds one owns its claims."""
        return FileLock(self._ws.private / f"importer-{number}.lock", timeout=0)

    def run(self, ending: threading.Event) -> None:
        while not ending.is_set():
            started = time.monotonic()
            pause = ROUND_SECONDS if self._try_round() else POLL_SECONDS
            ending.wait(started + pause - time.monotonic())
        time.sleep(QUIET_SECONDS)
        while self._try_round():
            pass

    def _try_round(self) -> bool:
        try:
            if self._spool.backlog()[0]:
                with self._seat(self._number):
                    return self.round()
        except Timeout:
            pass
        except (StoreError, OSError) as error:
            logger.error("spans wait to be imported: %s", error)
            time.sleep(ROUND_SECONDS)
        return False

    def round(self) -> bool:
        """Import some traces that are ready. False if there were none."""
        for number in self._spool.importers():
            with suppress(Timeout):
                self._release(number)
        batches = defaultdict(list)
        for trace in self._spool.claim(self._number, ROUND_BYTES):
            batches[trace.batch].append(trace)
        for batch, traces in batches.items():
            self._remove_superseded(batch, [trace for trace in traces if trace.tries > 1])
            self._spool.finish(traces, self._import(batch, traces))
        return bool(batches)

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
        except (StoreError, OSError):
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


def main(workspace: str, number: str) -> None:
    # A signal for the whole group is the service's to act on.
    for name in (signal.SIGINT, signal.SIGTERM):
        signal.signal(name, signal.SIG_IGN)
    # Progress bars are for a terminal that waits for them.
    sys.stderr.isatty = lambda: False  # type: ignore[method-assign]
    ending = threading.Event()
    threading.Thread(target=_wait_for_the_service, args=[ending], daemon=True).start()
    Importer(Workspace(Path(workspace)), int(number)).run(ending)


if __name__ == "__main__":
    main(*sys.argv[1:])
