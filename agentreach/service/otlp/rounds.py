"""One batch's share of a round: received traces become events, and are stored together."""

import logging
from typing import Any, NamedTuple

from agentreach.formats.contents import Contents, possible_ids
from agentreach.formats.conversion import Converter, Destination, storing
from agentreach.formats.recognising import read_spans
from agentreach.formats.records import reading
from agentreach.formats.spans.span import merged, require_bounded
from agentreach.protocol.errors import StoreError
from agentreach.service.monitoring.totals import Totals
from agentreach.service.otlp import wire
from agentreach.state.spool import Claimed
from agentreach.tracing.erasing import delete_tasks
from agentreach.workspace import Workspace

PASSING = (StoreError, OSError, MemoryError)
"""No fault of a trace's, which therefore stays in the spool."""

logger = logging.getLogger("agentreach_service")


class _Task(NamedTuple):
    trace: Claimed
    possible_ids: list[str]
    events: list[Any]


class Round:
    """The store is not touched until the end, since another importer may be writing to it."""

    def __init__(self, ws: Workspace, batch: str) -> None:
        self.traces: list[Claimed] = []
        self.unreadable = 0
        self._ws = ws
        self._into = Destination(ws.traces, batch, ws.redactor, ws.prices)
        self._converter = Converter(self._into)
        self._tasks: list[_Task] = []

    def add(self, trace: Claimed) -> None:
        """A trace that cannot be read holds up no other, and leaves its earlier task as it is."""
        try:
            self._convert(trace)
        except PASSING:
            raise
        except Exception as error:
            self.unreadable += 1
            why = f"a trace cannot be read: {error}"
            logger.error("%s", self._ws.redactor.vault().text(why)[:500])
        self.traces.append(trace)

    def _convert(self, trace: Claimed) -> None:
        if not self._tasks:
            self._ws.pins.require_unpinned(trace.batch)
        require_bounded(f"the trace {trace.trace_id}", trace.size)
        spans = merged(span for body in trace.bodies for span in wire.spans_in(body))
        spans[0].place = f"batch {trace.batch!r}"
        if run := read_spans(spans):
            with reading(run.place):
                events = self._converter.convert(run).events
            self._tasks.append(_Task(trace, possible_ids(self._into.task_id(run.key), run), events))

    def store(self) -> None:
        if not self._tasks:
            return
        into, superseded, new = self._into, [], []
        contents = Contents(into.store, into.batch)
        contents.look_up(id for task in self._tasks for id in task.possible_ids)
        for trace, ids, events in self._tasks:
            if not (stored := contents.find(ids)):
                new += events
            # Only a task that the spool made, of fewer spans than it now has, may give way.
            elif trace.tries > 1 and stored.task_id == ids[-1] and stored.spans < trace.spans:
                superseded.append(stored.task_id)
                new += events
        if superseded:
            with Totals(self._ws, into.batch).replacing(superseded):
                delete_tasks(into.store, superseded)
        with storing(into.store) as write:
            write(new)
