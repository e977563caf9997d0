"""What a new version of a workflow changes, and moving unfinished tasks to it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

from agentreach.protocol.shown import Ruling, Tabular
from agentreach.protocol.stops import Fenced
from agentreach.protocol.users import User
from agentreach.runtime.engine import Engine, outline_note
from agentreach.runtime.options import require_user
from agentreach.runtime.run import PLACE, Run
from agentreach.runtime.workflows.contracts import catalogue_of
from agentreach.runtime.workflows.handoffs import Terms
from agentreach.runtime.workflows.place import REVIEW, SHAPE, Place, open_writes
from agentreach.runtime.workflows.steering import save_move, shape_of
from agentreach.runtime.workflows.workflow import Workflow
from agentreach.state.store import TaskRecord
from agentreach.tools.approvals import requests_of
from agentreach.tools.intents import intents_of

RECENT_TASKS = 500
"""The versions of this many finished tasks are compared too."""

Shape = dict[str, Any]
Action = Literal["migrated", "review", "skipped"]


@dataclass(frozen=True)
class Difference:
    """Between one earlier version and the new one."""

    version: str
    removed_states: list[str]
    added_states: list[str]
    changed_transitions: list[str]
    changed_settings: list[str]
    unfinished_tasks: int
    tasks_in_removed_states: int

    def __str__(self) -> str:
        lines = [f"Since version {self.version} ({self.unfinished_tasks:,} unfinished):"]
        lines += [f"  removed state {name}" for name in self.removed_states]
        lines += [f"  added state {name}" for name in self.added_states]
        lines += [f"  {change}" for change in (*self.changed_transitions, *self.changed_settings)]
        if self.tasks_in_removed_states:
            count = self.tasks_in_removed_states
            lines.append(f"  {count:,} in a removed state would go to human review")
        return "\n".join(lines if len(lines) > 1 else [*lines, "  the machine is the same"])


@dataclass(frozen=True, repr=False)
class WorkflowCheck(Ruling):
    workflow: str
    version: str
    differences: list[Difference]

    @property
    def exit_code(self) -> int:
        return int(any(difference.tasks_in_removed_states for difference in self.differences))

    def _records(self) -> list[dict[str, Any]]:
        return [asdict(difference) for difference in self.differences]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        found = list(map(str, self.differences)) or ["No other version of it is known here."]
        return "\n".join([f"{self.workflow}, version {self.version}", *found])


def check(engine: Engine, new: Workflow, against: Sequence[Workflow]) -> WorkflowCheck:
    Terms(new.shape, catalogue_of(engine.parts.folder))
    shapes = {old.pin["key"]: old.shape for old in (*new.previous, *against)}
    waiting: dict[str, Counter[str]] = {}
    unfinished = _unfinished(engine, new)
    for record in [*unfinished, *_of_other_versions(engine.store.find(limit=RECENT_TASKS), new)]:
        key = record.context["workflow"]["key"]
        if key not in shapes and (shape := shape_of(Run(engine.parts, record))):
            shapes[key] = shape
    for record in unfinished:
        waiting.setdefault(record.context["workflow"]["key"], Counter())[record.state] += 1
    differences = [
        _difference(shape["version"] or key[:8], shape, new.shape, waiting.get(key, Counter()))
        for key, shape in shapes.items()
    ]
    return WorkflowCheck(new.name, new.pin["version"], differences)


def _difference(version: str, old: Shape, new: Shape, waiting: Counter[str]) -> Difference:
    before, after = old["states"], new["states"]
    removed = [name for name in before if name not in after]
    transitions = list(_changed_transitions(before, after))
    if old["initial"] != new["initial"]:
        transitions.insert(0, f"begins in {new['initial']}, not {old['initial']}")
    settings = [
        f"{name}: {setting} {_shown(before[name].get(setting))} -> {_shown(value)}"
        for name, state in after.items()
        for setting, value in (state.items() if name in before else ())
        if setting != "then" and before[name].get(setting) != value
    ]
    added, stranded = [n for n in after if n not in before], sum(waiting[n] for n in removed)
    return Difference(version, removed, added, transitions, settings, waiting.total(), stranded)


def _changed_transitions(before: Shape, after: Shape) -> Iterator[str]:
    for name in before | after:
        old, new = (dict(states.get(name, {}).get("then", ())) for states in (before, after))
        for target in old | new:
            way = f"transition {name} -> {target}"
            if target not in new:
                yield f"removed {way}"
            elif target not in old:
                yield f"added {way}" + (f" when {_shown(new[target])}" if new[target] else "")
            elif old[target] != new[target]:
                yield f"changed {way}: conditions {_shown(old[target])} -> {_shown(new[target])}"
        if [target for target in old if target in new] != [t for t in new if t in old]:
            yield f"reordered the transitions of {name}: {', '.join(new)}"


def _shown(value: Any) -> str:
    text = ", ".join(value) if isinstance(value, list) else value
    return "none" if text in (None, "") else str(text)


def _unfinished(engine: Engine, new: Workflow) -> list[TaskRecord]:
    found = {task.id: task for s in ("running", "waiting") for task in engine.store.find(s)}
    return _of_other_versions(list(found.values()), new)


def _of_other_versions(records: list[TaskRecord], new: Workflow) -> list[TaskRecord]:
    own = [task for task in records if PLACE in task.data and task.context["agent"] == new.name]
    live = [task for task in own if task.context["mode"] == "live"]
    return [task for task in live if task.context["workflow"]["key"] != new.pin["key"]]


@dataclass(frozen=True)
class Migrated:
    task_id: str
    version: str
    state: str
    action: Action
    reason: str = ""


@dataclass(frozen=True, repr=False)
class Migration(Tabular):
    workflow: str
    version: str
    dry_run: bool
    tasks: list[Migrated]

    def _records(self) -> list[dict[str, Any]]:
        return [asdict(task) for task in self.tasks]

    def to_json(self) -> dict[str, Any]:
        counts = Counter(task.action for task in self.tasks)
        return asdict(self) | {name: counts[name] for name in ("migrated", "review", "skipped")}

    def __str__(self) -> str:
        counts = self.to_json()
        moved = counts["migrated"] + counts["review"]
        heading = (
            f"{'Would move' if self.dry_run else 'Moved'} {moved:,} "
            f"to version {self.version} of {self.workflow}, {counts['review']:,} of them into "
            f"human review; {counts['skipped']:,} skipped."
        )
        lines = [
            f"  {task.task_id}  {task.version}  {task.state}  {task.action}  {task.reason}".rstrip()
            for task in self.tasks
        ]
        return "\n".join([heading, *lines])


def migrate(
    engine: Engine, new: Workflow, by: User, dry_run: bool, reference: str | None
) -> Migration:
    require_user("by", by)
    Terms(new.shape, catalogue_of(engine.parts.folder))
    tasks = []
    for record in _unfinished(engine, new):
        run = Run(engine.parts, record)
        task = _plan(engine, run, new)
        if not dry_run and task.action != "skipped":
            try:
                _carry_over(run, new, task, by, reference)
            except Fenced:
                task = replace(task, action="skipped", reason="a worker has just taken it")
        tasks.append(task)
    return Migration(new.name, new.pin["version"], dry_run, tasks)


def _plan(engine: Engine, run: Run, new: Workflow) -> Migrated:
    task = Migrated(run.task_id, run.record.context["workflow"]["version"], run.state, "migrated")
    if engine.is_held(run.record):
        return replace(task, action="skipped", reason="a worker is running it")
    if needs := open_writes(run.journal):
        return replace(task, action="skipped", reason=needs[0]["reason"])
    if run.state not in new.by_name:
        reason = f"version {new.pin['version']} has no state {run.state}"
        return replace(task, action="review", reason=reason)
    old, now = (shape_of(run) or new.shape)["states"][run.state], new.shape["states"][run.state]
    changed = [key for key in ("agent", "fallback", "retries", "takes") if old[key] != now[key]]
    if changed and _is_halfway(run):
        reason = f"it is halfway through {run.state}, whose {changed[0]} has changed"
        return replace(task, action="skipped", reason=reason)
    return task


def _is_halfway(run: Run) -> bool:
    place = Place.of(run.record)
    written = [intent.step for intent in intents_of(run.journal)]
    asked = [request.step for request in requests_of(run.journal)]
    steps = [*run.journal.starting("step:"), *written, *asked]
    return any(place.is_of_attempt(step, run.state) for step in steps)


def _carry_over(run: Run, new: Workflow, task: Migrated, by: User, reference: str | None) -> None:
    run.journal.offer(SHAPE + new.pin["key"], new.shape)
    context = run.record.context
    context["workflow"] |= new.pin
    context["agent_reference"] = reference or context["agent_reference"]
    versions = {"from_version": task.version, "to_version": new.pin["version"]}
    facts = {"by": run.vault.text(by.id), **versions, "state": task.state, "action": task.action}
    notes = [run.note_event("migrated", facts), outline_note(new, run, None)]
    if task.action == "review":
        save_move(run, Place.of(run.record), REVIEW, {"reason": task.reason}, *notes)
    else:
        run.checkpoint(replace(run.record, holder=None, data=dict(run.record.data)), *notes)
