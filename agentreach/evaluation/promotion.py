"""Make cases from traces."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from agentreach.evaluation.batches import Options
from agentreach.evaluation.case_sets import CaseSet, add_cases
from agentreach.evaluation.cases import Case
from agentreach.process.progress import progress
from agentreach.protocol.canonical import canonical_json, dump_json
from agentreach.protocol.documents import MAX_FILE_BYTES
from agentreach.protocol.errors import BadInput, ErrorCode
from agentreach.runtime.capture.returns import RETURNED
from agentreach.runtime.capture.task import REQUEST_GIVEN
from agentreach.tools.declaration import READ_PAGE
from agentreach.tools.recording import is_replayable
from agentreach.tools.results import FOUND_NOTHING, Result
from agentreach.tracing.reading import STOPS_REPLAY, TaskTrace, read_task, read_tasks
from agentreach.tracing.store import Row, TraceStore

NEEDS_EXPECTATION = "needs-expectation"
MOST_BYTES = MAX_FILE_BYTES // 4
"""As JSON. The file, which has to be read again, is larger, and so are the cases in memory."""


def choose_tasks(
    store: TraceStore, batch: str, task_ids: Sequence[str] | None, options: Options
) -> Iterable[TaskTrace]:
    """A sample is one of cases, so that each still comes from its best task."""
    if task_ids:
        return options.pick([read_task(store, id) for id in task_ids], lambda trace: trace.id)
    with store.connect() as db:
        store.require_batch(batch)
        tasks = db.execute(
            "SELECT case_id, task_id FROM tasks WHERE batch = ? ORDER BY started_at, 1, 2", [batch]
        ).fetchall()
    picked = set(options.pick(list(dict(tasks)), str))
    return read_tasks(store, [task_id for case_id, task_id in tasks if case_id in picked])


@progress("Making cases")
def promote_to_file(traces: Iterable[TaskTrace], path: Path, lock: Path) -> CaseSet:
    cases, remarks = promote(traces)
    if not cases:
        raise BadInput(f"no task can become a case. {' '.join(remarks)}")
    in_file, added = add_cases(path, cases, lock)
    if added < len(in_file):
        remarks.insert(0, f"{added:,} are new; the others were there already and are unchanged.")
    return CaseSet(in_file, path, remarks)


def promote(traces: Iterable[TaskTrace]) -> tuple[list[Case], list[str]]:
    """One case for each case id, from its best task; and remarks on what that leaves out."""
    best: dict[str, tuple[int, Case]] = {}
    unfinished = without_request = repeats = incomplete = size = 0
    for trace in traces:
        if trace.task["status"] in ("running", "waiting"):
            unfinished += 1
        elif STOPS_REPLAY.intersection(trace.task["attributes"].get("lacks", ())):
            incomplete += 1
        elif (case := case_of(trace)) is None:
            without_request += 1
        else:
            rank = _is_good(trace) + (trace.task["passed"] is True)
            repeats += case.id in best
            size += 0 if case.id in best else len(dump_json(case.to_json()).encode())
            if size > MOST_BYTES:
                raise BadInput(
                    f"the cases of the first {len(best):,} tasks fill {MOST_BYTES >> 20} MB, the "
                    "most that is promoted at once; take fewer with --sample (sample=)"
                )
            if case.id not in best or rank > best[case.id][0]:
                best[case.id] = rank, case
    cases = [case for _, case in best.values()]
    counts = {
        f"from a failed task, with no expectation yet: see the tag {NEEDS_EXPECTATION}": sum(
            NEEDS_EXPECTATION in c.tags for c in cases
        ),
        "left out for repeating another task's case": repeats,
        "left out for not having ended": unfinished,
        "left out because the import lacks messages or results": incomplete,
        "left out for holding no request from a user": without_request,
    }
    return cases, [f"{count:,} {remark}." for remark, count in counts.items() if count]


def case_of(trace: TaskTrace) -> Case | None:
    turns = user_turns([step for step in trace.steps if step["thread"] == ""])
    unspoken = not turns and trace.task["source"] == "agentreach"
    if trace.task["request"] and (unspoken or trace.task["attributes"].get(REQUEST_GIVEN)):
        turns = [{"text": trace.task["request"]}]
    if not turns or not (turns[-1]["text"].strip() or turns[-1].get("images")):
        return None
    task, good = trace.task, _is_good(trace)
    tags = [tag for tag in task["tags"] if tag != NEEDS_EXPECTATION]
    return Case.model_validate(
        {
            "id": task["case_id"],
            "request": turns,
            "user": user_of(trace),
            "tags": tags if good else [*tags, NEEDS_EXPECTATION],
            "recorded": recorded_calls(trace),
            # What a failed task did must never become what is expected.
            "expect": _same_calls(trace) if good else None,
            "source_task": trace.id,
        }
    )


def user_of(trace: TaskTrace) -> dict[str, Any] | None:
    id, roles = trace.task["user_id"], trace.task["attributes"].get("roles")
    return None if id in (None, "", "anonymous") and not roles else {"id": id, "roles": roles}


def user_turns(steps: Sequence[Row]) -> list[dict[str, Any]]:
    """What the agent was told, up to the last turn that it answered."""
    turns: list[dict[str, Any]] = []
    answered = 0
    for step in steps:
        if step["kind"] == "decision":
            answered = len(turns)
        elif step["role"] != "tool" and not (step.get("copied") or step.get("tool_calls")):
            said = ("text", "role", "images", "clock")
            turns.append({name: step[name] for name in said if name in step})
    turns = turns[:answered] if any(step["kind"] == "decision" for step in steps) else turns
    while turns and turns[-1]["role"] != "user":
        turns.pop()
    return turns


def recorded_calls(trace: TaskTrace) -> list[dict[str, Any]]:
    return [_recorded(step) for step in trace.steps if is_replayable(step) and step.get("tool")]


def _recorded(step: Row) -> dict[str, Any]:
    entry, result = {"tool": step["tool"], "args": step["args"]}, Result.of_step(step)
    entry |= {"thread": result.thread, "clock": result.clock}
    if step["status"] != "ok":
        code = result.code or ErrorCode.ERR_EXECUTION_FAILED
        entry["error"] = {"code": code.name, "message": result.error or step.get("error", "")}
    if returned := (step.get("provider_data") or {}).get(RETURNED):
        return entry | returned  # type: ignore[no-any-return]
    if result.verbatim is not None or result.note not in (None, FOUND_NOTHING):
        return entry | {"text": result.text}
    return entry | {"result": result.data, "missing": result.missing}


def _is_good(trace: TaskTrace) -> bool:
    return trace.task["status"] == "done" and trace.task["passed"] is not False


def _same_calls(trace: TaskTrace) -> dict[str, Any]:
    """The calls that succeeded, in any order, and no further write."""
    calls = {
        canonical_json([step["tool"], step["args"]]): {
            "tool": step["tool"],
            "args": {name: _literally(value) for name, value in step["args"].items()},
        }
        for step in trace.tool_calls
        if step["status"] == "ok" and step.get("tool") not in (None, "", READ_PAGE)
    }
    if not trace.tool_calls:
        return {"paths": [[]]}
    return {"calls": list(calls.values()), "no_other_writes": True}


def _literally(value: Any) -> Any:
    """An argument's own `$` keys must not be taken for matchers."""
    return (
        {"$eq": value}
        if isinstance(value, dict | list) and '"$' in canonical_json(value)
        else value
    )
