"""Results, charts, commands, notebooks and widgets. Each result is shown in all of its forms."""

import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import agentreach as ar
from agentreach.views.html import joined
from agentreach.views.notebooks import execute, packaged_notebooks
from benchmarks.scale import Operation, Where, command, run_command

BOTH = ("baseline", "candidate")
SMALL = ("small_baseline", "small_candidate")
Work = Callable[[ar.Workspace], Any]

NOT_TIMED = {
    "agentreach lab": "starts JupyterLab, which runs until it is stopped",
    "check_what_if": "is `replay_decisions` with the what-if's changes",
    "draw": "writes the picture that `traffic` shows",
    "evaluate": "is timed as a command: it is `replay`, `gate` and `report`",
    "for_notebook": "is the first cell of each notebook",
    "pins": "reads one small file",
    **dict.fromkeys(("engine", "redactor", "traces"), "is a part that the methods use"),
    **dict.fromkeys(
        ("agentreach tasks", "agentreach approvals", "agentreach tokens"),
        "apart from listing, which is timed, these attend to single records and read no traces",
    ),
}


def shown(result: Any, *charts: str) -> str:
    """The page of a result, after its text, its JSON and the charts named."""
    str(result)
    json.dumps(result.to_json(), default=str)
    for chart in charts:
        getattr(result, chart)().to_json()
    return str(result._repr_html_())


def some_tasks(ws: ar.Workspace) -> tuple[str, str]:
    """The two tasks of a case that the candidate failed, from the middle of the store."""
    query = """
        SELECT a.task_id AS a, b.task_id AS b FROM tasks a JOIN tasks b USING (case_id)
        WHERE a.batch = 'small_baseline' AND b.batch = 'small_candidate' AND NOT b.passed
        ORDER BY case_id LIMIT 1"""
    (row,) = ws.traces.rows(query)
    return row["a"], row["b"]


def on_tasks(work: Callable[[ar.Workspace, str, str], Any], **marks: Any) -> Operation:
    def prepare(ws: ar.Workspace) -> Callable[[], Any]:
        ids = some_tasks(ws)
        return lambda: work(ws, *ids)

    return Operation(prepare, **{"steady": True} | marks)


def _analyses(a: str, b: str) -> dict[str, Work]:
    return {
        "summary": lambda ws: shown(ws.summary(b)),
        "gate": lambda ws: shown(ws.gate(a, b), "chart"),
        "diff": lambda ws: shown(ws.diff(a, b), "pass_rate_chart", "steps_chart"),
        "failures": lambda ws: shown(ws.failures(b), "chart"),
        "health": lambda ws: shown(ws.health(b), "chart", "tool_chart"),
        "cost": lambda ws: shown(ws.cost(b), "chart"),
        "cost_change": lambda ws: shown(ws.cost_change(a, b), "chart", "tool_chart"),
    }


def _each(works: dict[str, Work], words: str = "", **marks: Any) -> dict[str, Operation]:
    return {name + words: Operation(work, **marks) for name, work in works.items()}


def _breakdowns(ws: ar.Workspace) -> str:
    cost = ws.cost("candidate")
    return "".join(shown(cost.by(name)) for name in ("tool", "task", "user", "tag", "day", "model"))


def _advice(ws: ar.Workspace) -> str:
    cost = ws.cost("candidate")
    return shown(cost.advice) + shown(cost.by("field")) + shown(cost.what_if())


def _shadow(live: str, shadow: str) -> Work:
    return lambda ws: shown(ws.shadow_diff(live, shadow), "latency_chart", "cost_chart")


def _report(ws: ar.Workspace, *batches: str) -> None:
    report = ws.report(*batches)  # type: ignore[arg-type]
    report.html.unlink()
    report.notebook.unlink()


METHODS = {
    **_each(_analyses(*BOTH)),
    **_each(_analyses(*SMALL), ", of a small batch", steady=True),
    "batches": Operation(lambda ws: shown(ws.batches())),
    "gate, as JUnit and Markdown": Operation(
        lambda ws: [(v := ws.gate(*BOTH)).to_junit(), v.to_markdown()], "smaller"
    ),
    "health, over time": Operation(lambda ws: shown(ws.health("live", "time"), "trend_chart")),
    "review": Operation(lambda ws: shown(ws.review("live"))),
    "shadow_diff": Operation(_shadow("live", "shadow")),
    "rollout_status": Operation(lambda ws: shown(ws.rollout_status())),
    "cost, in six breakdowns": Operation(_breakdowns),
    "cost, advice and what-if": Operation(_advice),
    "search": Operation(lambda ws: ws.search(text="no such words")._repr_html_()),
    "sql": Operation(lambda ws: ws.sql("SELECT tool, count(*) FROM tool_calls GROUP BY tool")),
    "traffic": Operation(lambda ws: shown(ws.traffic("live"))),
    "task_path": on_tasks(lambda ws, a, b: shown(ws.task_path(b))),
    "fallbacks": Operation(lambda ws: shown(ws.fallbacks("live"))),
    "trace": on_tasks(lambda ws, a, b: shown(ws.trace(b))),
    "diff_tasks": on_tasks(lambda ws, a, b: shown(ws.diff_tasks(a, b))),
    "cost, of one task": on_tasks(lambda ws, a, b: shown(ws.cost(task=b))),
    "report": Operation(lambda ws: _report(ws, *BOTH), "smaller"),
    "report, of a small batch": Operation(lambda ws: _report(ws, *SMALL), steady=True),
    "pin": Operation(lambda ws: ws.pin("baseline", "production"), steady=True, changes=True),
    "unpin": Operation(lambda ws: ws.unpin("production"), steady=True, changes=True),
    "label": on_tasks(lambda ws, a, b: shown(ws.label(b, False)), changes=True),
    "reprice, a small batch": Operation(lambda ws: ws.reprice(SMALL[1]), steady=True, changes=True),
    "reprice": Operation(lambda ws: ws.reprice("live"), changes=True),
}


def _sent(explorer: Any, answer: Any = None) -> str:
    """All that the browser holds after an action. Its drawing is not timed."""
    panes = (getattr(explorer, f"_{pane}") for pane in ("head", "groups", "list", "main"))
    return "".join([*panes, joined(answer)])


def click(opening: Work, action: str, arguments: Callable[[Any], Any], **marks: Any) -> Operation:
    def prepare(ws: ar.Workspace) -> Callable[[], str]:
        given = arguments(explorer := opening(ws))
        return lambda: _sent(explorer, explorer.ask(action, **given))

    return Operation(prepare, **marks)


def _last_decision(explorer: Any) -> dict[str, Any]:
    trace = getattr(explorer.selected, "b", explorer.selected)
    position = trace.decision(-1).entry.step["position"]
    return {"task": trace.id, "thread": "", "position": position}


def _traces(ws: ar.Workspace) -> Any:
    return ws.explore("candidate")


def _diffs(ws: ar.Workspace) -> Any:
    return ws.explore_diff(*SMALL)


WIDGETS = {
    "explore": Operation(lambda ws: _sent(ws.explore())),
    "explore, a small batch": Operation(lambda ws: _sent(ws.explore(SMALL[1])), steady=True),
    "explore, filter": click(
        _traces, "filter", lambda e: {"tool": "get_user_details", "order": "dearest"}
    ),
    "explore, search": click(_traces, "filter", lambda e: {"batch": "live", "text": "refund"}),
    "explore, turn a page": click(_traces, "page", lambda e: {"number": 3}, steady=True),
    "explore, open a task": click(
        _traces, "select", lambda e: {"task": e.tasks.ids[7]}, steady=True
    ),
    "explore, open a decision": click(_traces, "step", _last_decision, steady=True),
    "explore_diff": Operation(lambda ws: _sent(ws.explore_diff(*BOTH)), "smallest"),
    "explore_diff, open a group": click(_diffs, "group", lambda e: {"number": 1}, steady=True),
    "explore_diff, open a case": click(
        _diffs, "select", lambda e: {"case": e.diff.cases[9].case_id}, steady=True
    ),
}


def _odd(case: str, words: str) -> dict[str, Operation]:
    a, b = (f"{batch}-{case}" for batch in BOTH)

    def opened(ws: ar.Workspace) -> Any:
        return ws.explore(task=b)

    third = {"task": b, "thread": "", "position": 2}
    return {
        f"trace, {words}": Operation(lambda ws: shown(ws.trace(b)), "odd"),
        f"trace, the last decision of {words}": Operation(
            lambda ws: shown(ws.trace(b).decision(-1)), "odd"
        ),
        f"diff_tasks, {words}": Operation(lambda ws: shown(ws.diff_tasks(a, b)), "odd"),
        f"explore, {words}": Operation(lambda ws: _sent(opened(ws)), "odd"),
        f"explore, a result of {words}": click(opened, "step", lambda e: third, on="odd"),
        f"explore, a decision of {words}": click(opened, "step", _last_decision, on="odd"),
        f"explore_diff, {words}": click(
            lambda ws: ws.explore_diff(*BOTH), "select", lambda e: {"case": case}, on="odd"
        ),
    }


_WHOLE = {
    "review": lambda ws: shown(ws.review("candidate")),
    "shadow_diff": _shadow(*BOTH),
    "cost, advice": _advice,
    "report": lambda ws: _report(ws, *BOTH),
}
ODD = {
    **_odd("long", "a task of 1,000 turns"),
    **_odd("large", "a task with a 5 MB result"),
    **_each(_analyses(*BOTH) | _WHOLE, ", of both odd tasks", on="odd"),
}


def notebook(name: str, on: Where = "smallest", **parameters: str) -> Operation:
    """A notebook adds only its kernel's start to the methods that it calls."""

    def run(ws: ar.Workspace) -> None:
        with tempfile.TemporaryDirectory() as folder:
            given = {"workspace": str(ws.path), **parameters}
            execute(packaged_notebooks() / name, Path(folder, name), given, ws.path)

    return Operation(run, on)


NOTEBOOKS = {
    **{f"{name}.ipynb": notebook(f"{name}.ipynb") for name in ("regression", "replay", "explore")},
    **{f"{name}.ipynb": notebook(f"{name}.ipynb") for name in ("quickstart", "shadow")},
    **{f"{name}.ipynb": notebook(f"{name}.ipynb", "smaller") for name in ("cost", "health")},
    "workflow.ipynb": notebook("workflow.ipynb", baseline="baseline", candidate="candidate"),
}

_EVALUATE = ("support_desk:candidate", "support", "--baseline", "small_baseline")
COMMANDS = {
    **{f"agentreach {name}": command(name, *BOTH) for name in ("diff", "gate", "cost-change")},
    **{
        f"agentreach {name}": command(name, "candidate")
        for name in ("summary", "failures", "health", "cost", "what-if", "fallbacks")
    },
    "agentreach batches": command("batches", on="every size"),
    "agentreach shadow-diff": command("shadow-diff"),
    "agentreach rollout status": command("rollout", "status"),
    "agentreach search": command("search", "refund"),
    "agentreach sql": command("sql", "SELECT count(*) FROM steps"),
    "agentreach workflow traffic": command("workflow", "traffic", "live"),
    "agentreach workflow path": on_tasks(
        lambda ws, a, b: run_command(ws, "workflow", "path", b), on="smallest"
    ),
    "agentreach trace": on_tasks(lambda ws, a, b: run_command(ws, "trace", b)),
    "agentreach report": command("report", *BOTH, changes=True),
    "agentreach pin": command("pin", "baseline", "production", changes=True),
    "agentreach unpin": command("unpin", "production", changes=True),
    "agentreach label": on_tasks(
        lambda ws, a, b: run_command(ws, "label", b, "fail"), on="smallest", changes=True
    ),
    "agentreach reprice": command("reprice", changes=True),
    "agentreach evaluate": command("evaluate", *_EVALUATE, changes=True),
}

OPERATIONS = METHODS | WIDGETS | ODD | NOTEBOOKS | COMMANDS
