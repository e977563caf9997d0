"""The trace explorer: a list of tasks, one task in full, and what can be done with it."""

import json
import secrets
from typing import Any, cast

import traitlets
lazy import pandas as pd

from agentreach.analysis import wording as say
from agentreach.analysis.summary import NO_BATCHES
from agentreach.analysis.trace.search import NO_MATCH, ORDERS, OUTCOMES, Filters, Found
from agentreach.analysis.trace.task import Trace
from agentreach.protocol.errors import BadInput
from agentreach.tracing.store import Row
from agentreach.views import trace as view
from agentreach.views.diff import case_title
from agentreach.views.explorers.widget import Actions, Explorer, field, item, menu, pager
from agentreach.views.html import Content, Markup, notice, prose, remark, tag
from agentreach.views.side_by_side import both
from agentreach.views.steps import asking, one_line
from agentreach.views.summary import stand_in


class TraceExplorer(Explorer):
    look = "traces"

    task_id = traitlets.Unicode(None, allow_none=True)
    """The selected task. Set it to show another, or `observe` it to follow the clicks."""
    tasks: Found
    """All that match the filters."""

    def __init__(
        self,
        actions: Actions,
        choices: dict[str, list[str]],
        batch: str | None,
        filters: Filters,
        task: str | None,
        forks: dict[str, Any],
    ) -> None:
        """`forks` are the `agent` and the options with which a step is forked."""
        super().__init__(actions)
        self._forks = forks
        self._rows: list[Row] = []
        self._nothing = NO_MATCH if choices["batch"] else NO_BATCHES
        self._show("head", _filter_form(choices, batch, filters))
        self._find(batch, filters, task)

    @property
    def selected(self) -> Trace | None:
        return self._trace(self.task_id) if self.task_id else None

    def to_frame(self) -> pd.DataFrame:
        return self.tasks.to_frame()

    def _still(self) -> Found:
        return self.tasks

    def _find(self, batch: str | None, filters: Filters, task: str | None = None) -> None:
        self.tasks = self._actions.search(batch, **filters)
        self._page, self._rows = 0, self.tasks.page()
        ids = [row["task_id"] for row in self._rows]
        self._on_select(task or (self.task_id if self.task_id in ids else next(iter(ids), None)))

    def _draw_list(self) -> None:
        if not self._rows:
            self._show("list", remark(prose(self._nothing)))
            return
        items = (_item(row, row["task_id"] == self.task_id) for row in self._rows)
        paging = pager(self._page, len(self.tasks.ids), self.tasks.total)
        self._show("list", paging, tag("div", items, **{"data-key": self._rows[0]["task_id"]}))

    @traitlets.validate("task_id")
    def _read_task(self, proposal: dict[str, Any]) -> str | None:
        id: str | None = proposal["value"]
        self._traces = {id: self._actions.trace(id)} if id else {}
        return id

    @traitlets.observe("task_id")
    def _draw(self, _: object = None) -> None:
        self.decision = None
        self._show("main", _page(self.selected, self.tasks.words) if self.selected else None)
        self._draw_list()

    def _on_filter(self, batch: str = "", **filters: str) -> None:
        self._find(batch or None, cast(Filters, filters))

    def _on_page(self, number: int) -> None:
        self._page, self._rows = number, self.tasks.page(number)
        self._draw_list()

    def _on_select(self, task: str | None) -> None:
        unchanged = task == self.task_id
        self.task_id = task
        if unchanged:
            self._draw()

    def _on_middle(self, task: str) -> Content:
        return view.timeline(self._trace(task), live=True, middle=True, words=self.tasks.words)

    def _on_compare(self, task: str, other: str) -> None:
        pair = self._actions.diff_tasks(other, task)
        self._traces[other] = pair.a
        back = tag("button", "‹ Back", **asking("select", task=task))
        title = tag("h3", back, " ", case_title(pair.case), **{"data-key": f"{other} {task}"})
        self._show("main", title, both(pair, live=True))

    def _on_label(self, task: str, verdict: str, note: str = "") -> None:
        self._actions.label(task, verdict == "pass", note=note)
        self._rows = self.tasks.page(self._page)
        self._on_select(task)

    def _on_promote(self, task: str, name: str = "") -> Content:
        batch = self._trace(task).task["batch"]
        cases = self._actions.promote(batch, name=name.strip() or None, task_ids=[task])
        held = f"{cases.path.name} holds {say.counted(len(cases), 'case')}."
        return notice(" ".join([held, *cases.remarks]), tone="good")

    def _on_step(self, task: str, thread: str, position: int) -> Content:
        entry = self._trace(task).entry(position, thread)
        form = _fork_form(task, position, entry.kind, self._forks)
        return [super()._on_step(task, thread, position), None if thread else form]

    def _on_fork(
        self, task: str, position: int, agent: str = "", edit: str = "", cases: str = ""
    ) -> Content:
        typed = {"agent": agent.strip(), "cases": cases.strip()}
        options = self._forks | {name: text for name, text in typed.items() if text}
        if "agent" not in options:
            raise BadInput("name the agent that goes on from here, as `module:attribute`")
        if edit:
            is_result = self._trace(task).entry(position).kind == "tool"
            options["edit"] = _json_or_text(edit) if is_result else edit
        # A batch of its own, since an earlier fork of this step may have had another case.
        options["batch"] = f"fork-{secrets.token_hex(4)}"
        fork = self._actions.fork(task_id=task, step=position, progress=False, **options)
        if not (made := self._actions.search(fork.batch, order="newest").ids):
            raise BadInput(str(fork))
        self._on_select(made[0])
        hint = "" if "cases" in options else " To have a fork scored, name a case set."
        return notice(f"This is the fork from step {position}, in the batch {fork.batch}.{hint}")


def _json_or_text(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


def _filter_form(choices: dict[str, list[str]], batch: str | None, filters: Filters) -> Markup:
    return tag(
        "form.filters",
        field(
            "text", "Search messages, calls, scores and ids", filters.get("text") or "", "search"
        ),
        menu("batch", "all batches", choices["batch"], batch),
        menu("outcome", "any outcome", OUTCOMES, filters.get("outcome")),
        menu("tool", "any tool", choices["tool"], filters.get("tool")),
        menu("tag", "any tag", choices["tag"], filters.get("tag")),
        menu("order", None, ORDERS, filters.get("order")),
        **asking("filter"),
    )


def _item(row: Row, selected: bool) -> Markup:
    facts = [row["batch"], say.counted(row["steps"], "step")]
    facts += [] if row["cost_usd"] is None else [say.dollars(row["cost_usd"])]
    facts += [] if row["latency_ms"] is None else [say.duration(row["latency_ms"])]
    return item(
        selected,
        asking("select", task=row["task_id"]),
        tag("div.name", view.outcome_badge(row["outcome"]), " ", tag("b", "Case ", row["case_id"])),
        tag("div.cut", one_line(row["request"] or "", 100)),
        tag("div.quiet.cut", " · ".join(facts)),
    )


def _page(trace: Trace, words: list[str]) -> Content:
    parent = trace.task["parent_task_id"]
    compare = asking("compare", task=trace.id, other=parent)
    return [
        tag("h3", view.title(trace), **{"data-key": trace.id}),
        view.head(trace, live=True),
        tag(
            "div.actions",
            tag(
                "form",
                # Enter presses a form's first button, and must not label a task.
                tag("button", hidden="", disabled=""),
                field("note", "Note"),
                _submit("Label pass", verdict="pass"),
                _submit("Label fail", verdict="fail"),
                **asking("label", task=trace.id),
            ),
            tag(
                "form",
                field("name", f"Case set: {trace.task['batch']}"),
                _submit("Promote"),
                **asking("promote", task=trace.id),
            ),
            tag("button", "Compare with its source", **compare) if parent else None,
        ),
        tag("div.quiet", "Open a step to see it whole, what the model saw, or to fork from it."),
        view.timeline(trace, live=True, words=words),
        stand_in(bool(trace.task["attributes"].get("synthetic"))),
    ]


def _submit(text: str, verdict: str | None = None) -> Markup:
    return tag("button", text, **{"name": verdict and "verdict", "value": verdict})


def _fork_form(task: str, position: int, kind: str, given: dict[str, Any]) -> Markup:
    hint = "Another result, as JSON or text" if kind == "tool" else "Other words"
    return tag(
        "div.actions",
        tag(
            "form",
            None if "agent" in given else field("agent", "Agent, as module:attribute"),
            None if "cases" in given else field("cases", "Case set to score it (optional)"),
            None if kind == "decision" else field("edit", f"{hint} (optional)"),
            _submit("Fork from here"),
            **asking("fork", task=task, position=position),
        ),
    )
