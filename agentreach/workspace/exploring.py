"""Single tasks, the explorers, and scheduled reports."""

import os
import secrets
from datetime import UTC, datetime
from functools import partial
from typing import Any, Unpack, cast

from agentreach.protocol.errors import BadInput
from agentreach.workspace.reporting import Reporting
lazy from agentreach.analysis.trace.labels import label_event
lazy from agentreach.analysis.trace.pair import SideBySide, compare_tasks, show_case
lazy from agentreach.analysis.trace.review import Review, sample_failures
lazy from agentreach.analysis.trace.search import Filters, Found, choices, search
lazy from agentreach.analysis.trace.task import Trace, read_trace
lazy from agentreach.evaluation.case_sets import Cases
lazy from agentreach.runtime.run import Runnable
lazy from agentreach.views.explorers.diffs import DiffExplorer
lazy from agentreach.views.explorers.traces import TraceExplorer
lazy from agentreach.views.explorers.widget import Actions
lazy from agentreach.views.notebooks import check_notebook
lazy from agentreach.views.report import write_report
lazy from agentreach.views.trend import Evaluation, report_run
lazy from agentreach.workspace import Workspace
lazy from agentreach.workspace.evaluating import ReplayOptions


class Exploring(Reporting):
    def trace(self, task_id: str) -> Trace:
        """A task's timeline, and why it failed. It may be imported, or its state expired."""
        return read_trace(self.traces, task_id)

    def search(self, batch: str | None = None, **filters: Unpack[Filters]) -> Found:
        """The tasks of a batch, or of all, by `text`, `outcome`, `tool` and `tag`, in `order`."""
        batch = self.pins.resolve(batch) if batch else None
        return search(self.traces, batch, filters, lambda text: self.redactor.vault().text(text))

    def diff_tasks(self, a: str, b: str) -> SideBySide:
        """Two tasks side by side, by their ids, with the first split and its cause."""
        return compare_tasks(self.traces, a, b, self.settings.diff)

    def review(self, batch: str, count: int = 10, *, seed: int = 0) -> Review:
        """A sample of a batch's failed tasks, in which the causes take turns."""
        return sample_failures(self.traces, self.pins.resolve(batch), count, seed)

    def label(self, task_id: str, passed: bool, *, note: str = "") -> Trace:
        """Say that a task passed or failed. This overrides its scores, until it is scored again."""
        note = self.redactor.vault().text(note.strip())
        self.recorder.write(label_event(self.trace(task_id), passed, note))
        return self.trace(task_id)

    def explore(
        self,
        batch: str | None = None,
        *,
        task: str | None = None,
        agent: Runnable | str | None = None,
        cases: Cases | None = None,
        **filters: Unpack[Filters],
    ) -> TraceExplorer:
        """Browse tasks in a notebook, starting with the `filters` of `search` and at `task`.

        A fork goes on with `agent`, and is scored by `cases`.
        """
        batch = self.pins.resolve(batch) if batch else None
        forks = {name: v for name, v in (("agent", agent), ("cases", cases)) if v is not None}
        with self.traces.connect():
            return TraceExplorer(self._actions(), choices(self.traces), batch, filters, task, forks)

    def explore_diff(self, a: str, b: str, **options: Any) -> DiffExplorer:
        """Go from the verdict on `b` against `a` to each case's two tasks. `options` as `diff`."""
        verdict, diff = self.gate(a, b), self.diff(a, b, **options)
        return DiffExplorer(self._actions(), verdict, diff, partial(show_case, self.traces))

    def evaluate(
        self,
        agent: Runnable | str,
        cases: Cases,
        *,
        baseline: str,
        batch: str | None = None,
        notebook: str | os.PathLike[str] = "regression",
        parameters: dict[str, Any] | None = None,
        **options: Unpack[ReplayOptions],
    ) -> Evaluation:
        """Replay the cases into a dated batch, judge it, report, and update reports/index.html."""
        ws, now = cast("Workspace", self), datetime.now(UTC)
        # A mistake must show before the replay has spent anything.
        baseline, found = self.pins.resolve(baseline), ws.cases(cases)
        self.traces.require_batch(baseline)
        if batch == baseline:
            raise BadInput(f"the batch {batch!r} would be compared with itself; name another")
        if fixed := sorted({"workspace", "baseline", "candidate"} & set(parameters or ())):
            raise BadInput(f"the run itself sets the notebook's parameter {fixed[0]!r}")
        source = check_notebook(self.path, notebook)
        runnable = ws.load_agent(agent)
        batch = batch or f"{now:%Y-%m-%d-%H%M%S}-{secrets.token_hex(2)}"
        replay = ws.replay(runnable, found, batch=batch, **options)
        series = f"{runnable.name} on {found.path.stem if found.path else 'cases in memory'}"
        write = partial(write_report, self.path, source, baseline, batch, parameters or {})
        return report_run(replay, self.gate(baseline, batch), series, now, write)

    def _actions(self) -> Actions:
        ws = cast("Workspace", self)
        return Actions(ws.trace, ws.search, ws.diff_tasks, ws.label, ws.promote, ws.fork)
