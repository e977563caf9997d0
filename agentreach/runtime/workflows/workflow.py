"""A workflow: a machine whose states hold agents."""

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any

from agentreach.models import Model
from agentreach.protocol.canonical import fingerprint
from agentreach.protocol.documents import suggest
from agentreach.protocol.errors import BadInput
from agentreach.protocol.shown import Outlined
from agentreach.runtime.assignment import check_name
from agentreach.runtime.decisions import describe_models
from agentreach.runtime.engine import Engine, Staged, deadline_of
from agentreach.runtime.limits import NO_LIMITS
from agentreach.runtime.options import about, require
from agentreach.runtime.run import PLACE, Parts, Run
from agentreach.runtime.versions import code_version
from agentreach.runtime.workflows.handoffs import terms_of
from agentreach.runtime.workflows.machine import Chooser, Way
from agentreach.runtime.workflows.place import (
    DONE,
    REVIEW,
    STOPS,
    Place,
    check_priority,
    opening,
)
from agentreach.runtime.workflows.progress import Progress
from agentreach.runtime.workflows.shadows import follow_states
from agentreach.runtime.workflows.states import State, check_heartbeat
from agentreach.runtime.workflows.versions import pinned_version
from agentreach.runtime.workflows.workers import AgentWorker, Worker, name_of
from agentreach.state.store import TaskRecord
from agentreach.tools.declaration import Tool


@dataclass(frozen=True, eq=False)
class Workflow(Staged, Outlined):
    """A state machine whose states hold agents.

    Give it to `run`, `replay` or `shadow=` in place of an agent. It holds no task's state.
    """

    name: str
    states: Sequence[Any] = field(repr=False)
    """The first is where a task begins. A bare agent is a state of its own name."""
    _: KW_ONLY
    version: str | None = None
    """Other states, transitions or settings make another version even without this."""
    previous: Sequence[Workflow] = field(default=(), repr=False)
    """Earlier versions, which go on serving the tasks that began under them."""
    heartbeat: float | None = 3600.0
    """For the states that have none of their own."""
    max_transitions: int = 100
    """After this many without a person, a task goes to review."""
    priority: str = "normal"

    limits = NO_LIMITS

    def __post_init__(self) -> None:
        check_name("a workflow's name", self.name)
        require("a list", f"the workflow {self.name}", previous=self.previous)
        with about(f"the workflow {self.name}"):
            if not isinstance(self.states, list | tuple):
                raise BadInput("its states are given as a list")
            states = [s if isinstance(s, State) else State(name_of(s), s) for s in self.states]
            object.__setattr__(self, "states", tuple(states))
            self._check()

    def _check(self) -> None:
        names = [state.name for state in self.states]
        if not self._at_work:
            raise BadInput("it needs a state")
        if len(set(names)) < len(names):
            raise BadInput(f"two states are named {max(names, key=names.count)}")
        leads = [(way.source, way.target) for way in self.ways]
        for source, target in [*leads, *((s.name, s.on_failure) for s in self.states)]:
            if target not in self.by_name:
                known = suggest(str(target), list(self.by_name))
                raise BadInput(f"{source} leads to {target!r}, which is no state; {known}")
        batches = [state.shadowing.batch for state in self.states if state.shadowing]
        if len(set(batches)) < len(batches):
            raise BadInput("the shadow of each state needs a batch of its own")
        if not all(isinstance(old, Workflow) and old.name == self.name for old in self.previous):
            raise BadInput("`previous` lists earlier workflows of the same name")
        if not (isinstance(self.max_transitions, int) and self.max_transitions > 0):
            raise BadInput(f"max_transitions must be above 0, not {self.max_transitions!r}")
        check_heartbeat(self.heartbeat)
        check_priority(self.priority)

    def but(self, **changes: Any) -> Workflow:
        """A copy with some fields changed."""
        return replace(self, **changes)

    def with_state(self, name: str, **changes: Any) -> Workflow:
        """A copy with one state changed: `flow.with_state("REPORT", agent=candidate)`."""
        if name not in (names := [state.name for state in self.states]):
            raise BadInput(f"{self.name} has no state {name!r}; {suggest(name, names)}")
        return self.but(states=[s.but(**changes) if s.name == name else s for s in self.states])

    @cached_property
    def _at_work(self) -> list[State]:
        return [state for state in self.states if state.name not in STOPS]

    @property
    def initial(self) -> str:
        return self._at_work[0].name

    @cached_property
    def by_name(self) -> dict[str, State]:
        declared = {state.name: state for state in self.states}
        stops = {name: declared.get(name) or State(name) for name in STOPS}
        return {state.name: state for state in self._at_work} | stops

    @cached_property
    def ways(self) -> list[Way]:
        following = [*(state.name for state in self._at_work[1:]), DONE]
        return [way for s, to in zip(self._at_work, following, strict=True) for way in s.ways(to)]

    @cached_property
    def chooser(self) -> Chooser:
        return Chooser(list(self.by_name), self.ways)

    def heartbeat_of(self, state: str) -> float | None:
        return None if state in STOPS else self.by_name[state].heartbeat or self.heartbeat

    @cached_property
    def shape(self) -> dict[str, Any]:
        """All that makes a version. A task keeps it, so that operators need no code."""
        states: dict[str, Any] = {
            name: state.shape() | {"heartbeat": self.heartbeat_of(name), "then": []}
            for name, state in self.by_name.items()
        }
        for way in self.ways:
            states[way.source]["then"].append([way.target, list(way.conditions)])
        version = None if self.version is None else str(self.version)
        return {"name": self.name, "version": version, "initial": self.initial, "states": states}

    @cached_property
    def pin(self) -> dict[str, str]:
        key = fingerprint(self.shape)
        return {"key": key, "version": self.shape["version"] or key[:8]}

    @cached_property
    def _workers(self) -> list[Worker]:
        return [worker for state in self.states for worker in state.workers]

    @cached_property
    def _models(self) -> list[Model]:
        return [w.agent.chat_model for w in self._workers if isinstance(w, AgentWorker)]

    @property
    def chat_model(self) -> Model | None:
        """For the estimate before a replay."""
        return self._models[0] if self._models else None

    @cached_property
    def tools_by_name(self) -> dict[str, Tool]:
        return {tool.name: tool for worker in self._workers for tool in worker.tools}

    @cached_property
    def fingerprint(self) -> str:
        conditions = code_version(test for way in self.ways for test in way.conditions.values())
        workers = [worker.fingerprint for worker in self._workers]
        return fingerprint([self.pin["key"], conditions, workers, self.max_transitions])

    def outline(self) -> dict[str, Any]:
        edges = list(self._edges())
        shown = {edge["to"] for edge in edges} | {state.name for state in self.states}
        nodes = [_node(state) for name, state in self.by_name.items() if name in shown]
        return {"name": self.name, "nodes": nodes, "edges": edges}

    def _edges(self) -> Iterator[dict[str, str]]:
        for state in self._at_work:
            ways = self.shape["states"][state.name]["then"]
            fallen_through = "otherwise" if len(ways) > 1 else ""
            leads = [(to, " and ".join(tests) or fallen_through) for to, tests in ways]
            if not ways or ways[-1][1]:
                leads.append((REVIEW, "otherwise"))
            if state.on_failure != REVIEW:
                leads.append((state.on_failure, "on failure"))
            yield from ({"from": state.name, "to": to, "label": label} for to, label in leads)

    def describe(self, run: Run) -> dict[str, Any]:
        terms_of(self, run)
        data, handoff = opening(run, self.priority)
        run.parts.definitions[self.pin["key"]] = self
        run.record.context["workflow"] = self.pin | handoff
        place = Place(data, heartbeat=self.heartbeat_of(self.initial))
        run.record.state, run.record.data = self.initial, {PLACE: place.to_json()}
        run.record.due_at = deadline_of(run.record)
        described = describe_models(run, self._models)
        marks = described.get("attributes", {}) | {"workflow_version": self.pin["version"]}
        return described | {"code_version": self.fingerprint[:12], "attributes": marks}

    async def execute(self, run: Run) -> dict[str, Any]:
        return await Progress(self, run).carry_out()

    def version_for(self, record: TaskRecord, parts: Parts) -> Workflow:
        return pinned_version(self, record, parts)

    def after_done(self, engine: Engine, task_id: str) -> None:
        follow_states(self, engine, task_id)


def _node(state: State) -> dict[str, Any]:
    shape = state.shape()
    told = ("on_enter", "on_exit", "takes", "gives", "retries", "fallback")
    listed = {key: shape[key] if isinstance(shape[key], list) else [shape[key]] for key in told}
    lines = [f"{key}: {', '.join(map(str, some))}" for key, some in listed.items() if any(some)]
    lines += [f"shadow: {state.candidate.name}"] if state.candidate else []
    kind = state.name.lower().rpartition("_")[2] if state.name in STOPS else "state"
    node = {"id": state.name, "kind": kind, "label": state.name, "agent": shape["agent"]}
    hooks = [line for line in lines if line.startswith("on_")]
    return node | {"hooks": hooks, "details": [line for line in lines if line not in hooks]}
