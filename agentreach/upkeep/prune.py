"""Drop old or unwanted traces, and give their space back."""

import re
import time
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import timedelta

from agentreach.process.progress import progress
from agentreach.protocol.errors import BadInput
from agentreach.state.spool import Spool
from agentreach.state.store import StateStore
from agentreach.tracing.erasing import erase_tasks
from agentreach.tracing.store import TraceStore
from agentreach.upkeep.outcome import Outcome, count

_SECONDS = {"h": 3600, "d": 86400, "w": 7 * 86400}

# A task with no known time is not old.
_CHOSEN = """
SELECT task_id, batch, attributes ->> 'trace_id' FROM tasks
WHERE (len($batches::VARCHAR[]) = 0 OR list_contains($batches::VARCHAR[], batch))
    AND ($before::DOUBLE IS NULL OR epoch(coalesce(ended_at, started_at)) < $before::DOUBLE)"""


@dataclass(frozen=True, repr=False)
class Pruned(Outcome):
    tasks: int
    batches: dict[str, int]
    kept_unfinished: int
    kept_pinned: int
    bytes_before: int
    bytes_after: int
    dry_run: bool

    def __str__(self) -> str:
        verb = "Would drop" if self.dry_run else "Dropped"
        lines = [f"{verb} the traces of {count(self.tasks, 'task')}."]
        lines += [f"  {batch}: {tasks:,}" for batch, tasks in self.batches.items()]
        if self.kept_unfinished:
            lines.append(f"Kept {self.kept_unfinished:,} that have not finished.")
        if self.kept_pinned:
            lines.append(f"Kept {self.kept_pinned:,} in pinned batches; unpin those to drop them.")
        if self.tasks and not self.dry_run:
            sizes = f"{self.bytes_before / 1e6:,.1f} MB to {self.bytes_after / 1e6:,.1f} MB"
            lines.append(f"The trace store went from {sizes}.")
        return "\n".join(lines)


@progress("Pruning")
def prune(
    store: StateStore,
    traces: TraceStore,
    older_than: str | timedelta | None,
    batches: Sequence[str],
    pinned: Collection[str],
    dry_run: bool,
    spool: Spool,
) -> Pruned:
    """Given both an age and batches, only the old tasks of those batches go."""
    if older_than is None and not batches:
        raise BadInput("say what to prune: an age such as --older-than 30d, a --batch, or both")
    before = None if older_than is None else time.time() - _seconds(older_than)
    for batch in batches:
        traces.require_batch(batch)
    with traces.connect() as db:
        rows = db.execute(_CHOSEN, {"batches": list(batches), "before": before}).fetchall()
    unfinished = {record.id for record in [*store.find("running"), *store.find("waiting")]}
    loose = [row for row in rows if row[1] not in pinned]
    doomed = {id: batch for id, batch, _ in loose if id not in unfinished}
    size = traces.path.stat().st_size
    if doomed and not dry_run:
        # The spans first: they are only known by their tasks, and would bring them back.
        if received := [trace for id, _, trace in loose if trace and id in doomed]:
            spool.erase(received)
            spool.scrub()
        erase_tasks(traces, doomed)
    by_batch = dict(sorted(Counter(doomed.values()).items()))
    kept = len(loose) - len(doomed), len(rows) - len(loose)
    return Pruned(len(doomed), by_batch, *kept, size, traces.path.stat().st_size, dry_run)


def _seconds(age: str | timedelta) -> float:
    if isinstance(age, timedelta) and age >= timedelta(0):
        return age.total_seconds()
    if found := re.fullmatch(r"(\d+(?:\.\d+)?) ?([hdw])", str(age).strip().lower()):
        return float(found[1]) * _SECONDS[found[2]]
    raise BadInput(f"an age is a number of hours, days or weeks (12h, 30d, 8w), not {age!r}")
