"""Recording, replaying, exporting and upkeep."""

import asyncio
import secrets
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import agentreach as ar
from agentreach.service.app import Service
from agentreach.service.options import Options
from agentreach.tracing.reading import read_task
from benchmarks.scale import Operation, command, run_command
from benchmarks.scale.workspaces import TAU2
from benchmarks.scripted import call, record, task

Work = Callable[[], Any]
SMALL = "small_baseline"
DESK = "support_desk:baseline"
"""The demo's agent, which the smallest workspace has."""


@ar.tool(effect="read")
def look_up(order: int) -> dict[str, Any]:
    """Look up an order. Use when asked where it is."""
    return {"order": order, "status": "shipped"}


@ar.tool(effect="write", needs_approval=True)
def refund(order: int) -> str:
    """Refund an order. Use when asked for the money back."""
    return "refunded"


def _using(tool: str) -> ar.FunctionModel:
    return ar.FunctionModel(
        lambda messages: ar.ToolCall(tool, {"order": 1}) if messages[-1].role == "user" else "Done."
    )


BRIEF = ar.Agent("brief", model=ar.FunctionModel(lambda messages: "Done."), instructions="Help.")
LOOKING = BRIEF.but(model=_using("look_up"), tools=[look_up])
REFUNDING = BRIEF.but(model=_using("refund"), tools=[refund])


def _new_task() -> Any:
    return task("new", "new", call("look_up"), "Done.", task_id=secrets.token_hex(10))


def _first_task(ws: ar.Workspace, batch: str = SMALL) -> str:
    sql = "SELECT min(task_id) AS id FROM tasks WHERE batch = ?"
    return str(ws.traces.rows(sql, [batch])[0]["id"])


def _load_files(files: int, tasks: int, ws: ar.Workspace) -> Work:
    ws.traces.load()
    for _ in range(files):
        record(ws, *(_new_task() for _ in range(tasks)))
    return ws.traces.load


def _load_old_task(ws: ar.Workspace) -> Work:
    place = {"task_id": _first_task(ws, "small_candidate"), "batch": "small_candidate"}
    note: Any = {"kind": "note", **place, "note_id": secrets.token_hex(6), "topic": "seen"}
    ws.recorder.write(note)
    return ws.traces.load


def _run_and_query(ws: ar.Workspace) -> Work:
    def both() -> None:
        read_task(ws.traces, ws.run(LOOKING, "Where is it?", batch="new").id)

    both()
    return both


def _run_many(ws: ar.Workspace) -> None:
    for _ in range(1000):
        ws.run(LOOKING, "Where is it?", batch="new")


def _waiting(ws: ar.Workspace, tasks: int) -> list[str]:
    return [ws.run(REFUNDING, "Refund it.", batch="new").id for _ in range(tasks)]


def _list_approvals(ws: ar.Workspace) -> Work:
    _waiting(ws, 200)
    return ws.approvals.pending


def _resume(ws: ar.Workspace) -> Work:
    (id,) = _waiting(ws, 1)
    (approval,) = (each for each in ws.approvals.pending() if each.task_id == id)
    ws.approvals.approve(approval.id, by=ar.User("lead"))
    return lambda: ws.resume(REFUNDING, id)


def _reply(ws: ar.Workspace) -> Work:
    return partial(ws.reply, LOOKING, ws.run(LOOKING, "Where is it?", batch="new").id, "And now?")


def _export(batch: str, name: str, ws: ar.Workspace, format: str | None = None) -> None:
    with tempfile.TemporaryDirectory(dir=ws.path.parent) as folder:
        ws.export(batch, Path(folder, name), format=format)


def _promote(batch: str, ws: ar.Workspace, sample: int | None = None) -> Any:
    return ws.promote(batch, name=f"{batch}-{secrets.token_hex(4)}", sample=sample)


def _replay(batch: str, ws: ar.Workspace) -> Work:
    return partial(ws.replay, BRIEF, _promote(batch, ws), batch=secrets.token_hex(4))


def _rescore(batch: str, ws: ar.Workspace) -> Work:
    ids = ws.traces.rows("SELECT DISTINCT case_id FROM tasks WHERE batch = ?", [batch])
    cases = [{"id": row["case_id"], "request": "?", "expect": {"contains": "e"}} for row in ids]
    return partial(ws.rescore, batch, ws.cases(cases))


def _replay_decisions(source: str, ws: ar.Workspace, sample: int | None = 20) -> Any:
    return ws.replay_decisions(source, batch=secrets.token_hex(4), agent=BRIEF, sample=sample)


def _fork(ws: ar.Workspace, id: str | None = None, step: int = 0) -> Work:
    return partial(ws.fork, BRIEF, id or _first_task(ws), step=step)


def _scrape(ws: ar.Workspace) -> Work:
    metrics = Service(ws, [LOOKING], Options()).metrics
    return lambda: asyncio.run(metrics.text(None)).decode()


def _scrape_again(ws: ar.Workspace) -> Work:
    (scrape := _scrape(ws))()
    ws.run(LOOKING, "Where is it?")
    return scrape


def _saved(ws: ar.Workspace) -> Path:
    return ws.path / "saved"


def _restore(ws: ar.Workspace) -> None:
    with tempfile.TemporaryDirectory(dir=ws.path.parent) as folder:
        ar.Workspace(folder).restore(_saved(ws))


def _back_up(ws: ar.Workspace) -> Work:
    shutil.rmtree(_saved(ws), ignore_errors=True)
    return partial(ws.backup, _saved(ws))


def _in_new_folder(ws: ar.Workspace, name: str) -> str:
    with tempfile.TemporaryDirectory(dir=ws.path.parent) as folder:
        return run_command(ar.Workspace(folder), name)


def _with_task(ws: ar.Workspace, *arguments: str) -> Work:
    return partial(run_command, ws, *arguments, _first_task(ws))


_changing = partial(Operation, changes=True)
_steady = partial(Operation, changes=True, steady=True)
_changing_command = partial(command, changes=True)
_RUNS = TAU2 / "airline50_gpt-4o.json.gz"

OPERATIONS: dict[str, Operation] = {
    "agentreach --help": command("--help"),
    "agentreach init": Operation(partial(_in_new_folder, name="init"), "smallest"),
    "agentreach demo": Operation(partial(_in_new_folder, name="demo"), "smallest"),
    # Exporting leaves a receipt in the workspace, and the rest of these use its state store.
    "export, small batch": _steady(partial(_export, SMALL, "spans.jsonl")),
    "export, parquet": _changing(partial(_export, "live", "tables", format="parquet")),
    "export, csv": _changing(partial(_export, "live", "tables", format="csv")),
    "export, otlp json": _changing(partial(_export, "live", "spans.json"), "smaller"),
    "export, otlp protobuf": _changing(partial(_export, "live", "spans.pb"), "smaller"),
    "export, odd": _changing(partial(_export, "baseline", "spans.jsonl"), "odd"),
    "doctor": _steady(lambda ws: ws.doctor()),
    "agentreach serve, first scrape": _changing(_scrape),
    "agentreach serve, later scrape": _steady(_scrape_again),
    "run, loading one task": _steady(partial(_load_files, 1, 1)),
    "run, loading a note on an old task": _steady(_load_old_task),
    "run, loading 5,000 tasks": _steady(partial(_load_files, 1, 5000)),
    "run, loading 2,000 inbox files": _steady(partial(_load_files, 2000, 1)),
    "run, then opening the task": _steady(_run_and_query),
    "run, 1,000 times": _changing(_run_many, "smallest"),
    "tasks": _steady(lambda ws: ws.tasks.overview(), "smallest"),
    "approvals": _changing(_list_approvals, "smallest"),
    "resume": _changing(_resume, "smallest"),
    "reply": _changing(_reply, "smallest"),
    "lint": _changing(lambda ws: ws.lint(LOOKING)),
    "import_traces": _steady(lambda ws: ws.import_traces(_RUNS, "imported")),
    "promote, small batch": _steady(partial(_promote, SMALL)),
    "promote, 1,000 of a large batch": _changing(partial(_promote, "baseline", sample=1000)),
    "promote, odd": _changing(partial(_promote, "baseline"), "odd"),
    "cases": _changing(lambda ws: ws.cases("support"), "smallest"),
    "replay": _steady(partial(_replay, SMALL)),
    "replay, odd": _changing(partial(_replay, "baseline"), "odd"),
    "replay_decisions, 20 of a small batch": _steady(partial(_replay_decisions, SMALL)),
    "replay_decisions, 20 of a large batch": _changing(partial(_replay_decisions, "baseline")),
    "replay_decisions, odd": _changing(partial(_replay_decisions, "baseline"), "odd"),
    "fork": _steady(_fork),
    "fork, odd": _changing(partial(_fork, id="baseline-long", step=1990), "odd"),
    "rescore, small batch": _steady(partial(_rescore, SMALL)),
    "rescore": _changing(partial(_rescore, "live"), "smaller"),
    "rescore, odd": _changing(partial(_rescore, "baseline"), "odd"),
    "agentreach run": _changing_command("run", DESK, "Where is order 1001?"),
    "agentreach lint": _changing_command("lint", DESK),
    "agentreach tasks list": _changing_command("tasks", "list"),
    "agentreach approvals list": _changing_command("approvals", "list"),
    "agentreach import": _changing_command("import", str(_RUNS), "--batch", "by_command"),
    "agentreach export": _changing_command("export", "live", "live.parquet"),
    "agentreach promote": _changing_command("promote", SMALL),
    "agentreach replay": _changing_command("replay", DESK, "support", "--batch", "again"),
    "agentreach replay-decisions": _changing_command(
        "replay-decisions", SMALL, "--agent", DESK, "--batch", "asked_again"
    ),
    "agentreach fork": _changing(
        lambda ws: _with_task(ws, "fork", "--step", "0", DESK), "smallest"
    ),
    "agentreach rescore": _changing_command("rescore", SMALL, "support"),
    "agentreach watch": _changing(lambda ws: _with_task(ws, "watch"), "smallest"),
    "agentreach tokens list": _changing_command("tokens", "list"),
    "agentreach doctor": _changing_command("doctor"),
    "backup": _changing(_back_up),
    "restore, into a new workspace": _changing(_restore),
    "forget": _changing(lambda ws: partial(ws.forget, task=_first_task(ws))),
    "restore, the forgotten task": _changing(lambda ws: ws.restore(_saved(ws))),
    "prune": _changing(lambda ws: ws.prune(batch=["baseline", "candidate"])),
    "agentreach backup": _changing_command("backup", "saved_again"),
    "agentreach restore": _changing_command("restore", "saved"),
    "agentreach forget": _changing(lambda ws: _with_task(ws, "forget", "--task"), "smallest"),
    "agentreach prune": _changing_command("prune", "--batch", "shadow"),
}

_WORKERS = "needs Temporal, and is timed by benchmarks.workers"
NOT_TIMED = {
    **dict.fromkeys(("submit", "wait", "await_task", "work", "collect"), _WORKERS),
    **dict.fromkeys(("agentreach submit", "agentreach worker", "agentreach collect"), _WORKERS),
    **dict.fromkeys(("replay_on_workers", "agentreach replay-on-workers"), _WORKERS),
    **dict.fromkeys(("wrap", "task"), "reads no traces, and is timed by benchmarks.capture"),
    **dict.fromkeys(("deliver", "workflows", "agentreach workflow"), "see benchmarks.workflow"),
    **dict.fromkeys(("schemas", "agentreach schemas"), "reads only the files in schemas/"),
    **dict.fromkeys(("load_agent", "wait_for_shadows"), "takes as long as the user's own code"),
    "import_otlp": "is timed by benchmarks.w3_ingest",
}
