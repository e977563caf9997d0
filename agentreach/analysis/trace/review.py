"""A few failed tasks to read, drawn so that every kind of failure gets its turn."""

from dataclasses import dataclass
from itertools import chain, zip_longest

from agentreach.analysis import wording as say
from agentreach.analysis.failures import find_failures
from agentreach.analysis.result import Result
from agentreach.analysis.trace.task import Trace, read_trace
from agentreach.protocol.canonical import digest
from agentreach.protocol.errors import BadInput
from agentreach.tracing.store import Row, TraceStore


@dataclass(frozen=True, repr=False)
class Review(Result):
    html_view = "trace.review"

    batch: str
    failed: int
    unscored: int
    traces: list[Trace]

    @property
    def overview(self) -> str:
        if self.traces:
            return f"{len(self.traces):,} of {say.counted(self.failed, 'failed task')}."
        advice = " are unscored: label them in `ws.explore()`, or run `agentreach rescore`."
        return "No task failed." + (f" {self.unscored:,}{advice}" if self.unscored else "")

    def _records(self) -> list[Row]:
        return [trace.failure._asdict() for trace in self.traces if trace.failure]

    def to_json(self) -> list[Row]:
        return self._records()

    def __str__(self) -> str:
        lines = (f"  {trace.id}: {trace.headline}" for trace in self.traces)
        return "\n".join([f"{self.batch}: {self.overview}", *lines])


def sample_failures(store: TraceStore, batch: str, count: int, seed: int) -> Review:
    if count < 1:
        raise BadInput(f"count must be above 0, not {count!r}")
    with store.connect():
        found = find_failures(store, batch)
        shuffled = [
            sorted((failure.task_id for failure in cause), key=lambda id: digest(f"{seed}/{id}"))
            for cause in found.causes
        ]
        by_turns = list(filter(None, chain.from_iterable(zip_longest(*shuffled))))
        traces = [read_trace(store, id) for id in by_turns[:count]]
    return Review(batch, len(found.failures), found.unscored, traces)
