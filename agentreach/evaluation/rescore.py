"""Score a stored batch against cases, without running the agent again."""

import time
from dataclasses import replace
from itertools import islice
from typing import Any

from agentreach.evaluation.batches import for_each
from agentreach.evaluation.case_sets import CaseSet
from agentreach.evaluation.cases import Case
from agentreach.evaluation.outcome import describe_batch
from agentreach.evaluation.scoring import Ending, Scoring
from agentreach.process.progress import progress
from agentreach.protocol.canonical import dump_json, plain
from agentreach.protocol.errors import BadInput
from agentreach.runtime.run import Parts, Run
from agentreach.state.store import FINISHED, TaskRecord
from agentreach.tracing.reading import TASKS_AT_A_TIME, TaskTrace, read_tasks
from agentreach.tracing.store import TraceStore

_WANTED = """
SELECT task_id FROM tasks
WHERE batch = ? AND case_id IN (SELECT unnest(?::JSON::VARCHAR[]))
    AND list_contains(?::JSON::VARCHAR[], status)
ORDER BY first_load, started_at, task_id"""


async def rescore(
    parts: Parts, traces: TraceStore, batch: str, cases: CaseSet, scoring: Scoring, concurrency: int
) -> dict[str, Any]:
    """Earlier scores stay in `scores`, but only the latest round of a task counts."""
    by_id = {case.id: case for case in cases}
    round_name = f"judge-{time.time_ns() // 1000}"

    async def score(trace: TaskTrace) -> None:
        await _score(parts, trace, by_id[trace.task["case_id"]], scoring, round_name)
        advance()

    wanted = traces.rows(_WANTED, [batch, dump_json(list(by_id)), dump_json(list(FINISHED))])
    if not wanted:
        traces.require_batch(batch)
        raise BadInput(f"no finished task of {batch!r} has the id of one of these cases")
    found, scored = read_tasks(traces, [task["task_id"] for task in wanted]), 0
    with progress(f"Scoring {batch}", len(wanted)) as advance:
        while page := list(islice(found, TASKS_AT_A_TIME)):
            await for_each(page, score, concurrency, f"Scoring {batch}", True)
            scored += len(page)
    figures = describe_batch(traces, batch)
    shown = ("tasks", "passed", "failed", "diverged", "unscored")
    return {"batch": batch, "rescored": scored} | {name: figures[name] for name in shown}


async def _score(parts: Parts, trace: TaskTrace, case: Case, scoring: Scoring, thread: str) -> None:
    task = trace.task
    context = {"batch": task["batch"], "mode": "replay", "user": {"id": "scorer"}}
    run = _Scoring(parts, TaskRecord(trace.id, context), new=True)
    # Redacting the case teaches the vault the real values that it holds.
    run.vault.value(plain([case.request, case.recorded]))
    steps = [step for step in trace.steps if not step["thread"].startswith("judge")]
    ending = Ending(task["status"], task["output"], task["error_code"], task["reason"], steps)
    offered = {decision.get("tools_hash"): decision for decision in trace.decisions}.values()
    schemas = {t.name: t.parameters for decision in offered for t in trace.tools_of(decision) or ()}
    await replace(scoring, schemas=schemas).score(case, run, ending, thread)
    run.flush()


class _Scoring(Run):
    """Adds to the trace of a task that may have no state, such as an imported one."""

    def save(self, key: str, value: Any) -> str:
        return dump_json(value)
