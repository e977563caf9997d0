"""Run a graph's nodes, each as soon as those that it needs have ended."""

import asyncio
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from agentreach.protocol.errors import ErrorCode
from agentreach.protocol.stops import Stop, TaskFailed, Waiting
from agentreach.runtime.actions import together
from agentreach.runtime.graphs import work
from agentreach.runtime.graphs.graph import Graph
from agentreach.runtime.graphs.nodes import (
    EachNode,
    EventNode,
    FunctionNode,
    ModelNode,
    Node,
    ToolNode,
)
from agentreach.runtime.graphs.references import Reference, fill
from agentreach.runtime.graphs.wiring import Level
from agentreach.runtime.graphs.work import SKIPPED, Outcome
from agentreach.runtime.run import Run, step_id


class _Blocked(Stop):
    """The node cannot end in this pass. The reason is on record with its execution."""


@dataclass(slots=True)
class _Scope:
    """The top of the graph, or one item of a fan-out."""

    level: Level
    thread: str
    given: dict[str, Any]
    outer: _Scope | None = None
    guarded: bool = False
    """An enclosing fan-out has an error branch, so a failure here does not end the task."""
    outcomes: dict[str, Outcome] = field(default_factory=dict)

    def find(self, name: str) -> Outcome | None:
        """None for a slot that is not settled."""
        if name in self.outcomes:
            return self.outcomes[name]
        if name in self.given:
            return Outcome("ok", self.given[name])
        return self.outer.find(name) if self.outer else None

    def value(self, name: str, handled: str | None = None) -> Any:
        found = self.find(name)
        return found.value if found and (found.status == "ok" or name == handled) else None

    def failure(self) -> dict[str, Any] | None:
        """The first error here that no branch handles."""
        for node in self.level.nodes:
            outcome = self.outcomes.get(node.id)
            if outcome and outcome.status == "error" and not self._may_handle(node.id):
                return {"node": f"{self.thread}/{node.id}"} | dict(outcome.value)
        return None

    def _may_handle(self, id: str) -> bool:
        """A branch that is skipped, say by its condition, has handled nothing."""
        return any(self.outcomes.get(h) is not SKIPPED for h in self.level.handlers.get(id, ()))


class Execution:
    """One request's way through a graph. It takes another pass for each slot asked for late."""

    def __init__(self, graph: Graph, run: Run, thread: str, slots: dict[str, Any]) -> None:
        """The caller adds to `slots` between passes."""
        self._graph, self._run = graph, run
        self._top = _Scope(graph.level, thread, slots)
        self._turns = asyncio.Semaphore(graph.concurrency)
        self._ended: dict[str, Outcome] = {}
        self._stops: dict[str, BaseException] = {}
        self._failures: list[BaseException] = []
        self.wanted: set[str] = set()
        """The slots that nodes lacked in the latest pass."""

    @property
    def waits(self) -> list[dict[str, Any]]:
        stops = [self._stops[thread] for thread in sorted(self._stops)]
        needs = [need for stop in stops if isinstance(stop, Waiting) for need in stop.needs]
        return list({str(need): need for need in needs}.values())

    async def advance(self) -> bool:
        """Run every node that can. True if all have ended. Raises what ends the task."""
        self.wanted = set()
        done = await self._run_level(self._top)
        if not self._failures:
            return done
        # Losing the task or its store comes before any failure of a node.
        first = min(self._failures, key=lambda stop: isinstance(stop, TaskFailed))
        # A task must not end while nobody knows whether one of its writes took effect.
        doubtful = [need for need in self.waits if need["kind"] == "unknown_outcome"]
        raise Waiting(*doubtful) if doubtful and isinstance(first, TaskFailed) else first

    def output(self) -> Any:
        return self._output_of(self._top)

    async def _run_level(self, scope: _Scope) -> bool:
        nodes = scope.level.nodes
        if len(nodes) == 1:
            await self._settle(nodes[0], scope)
            return nodes[0].id in scope.outcomes
        ended = {node.id: asyncio.Event() for node in nodes}

        async def when_ready(node: Node) -> None:
            try:
                for id in scope.level.needs[node.id]:
                    await ended[id].wait()
                    if id not in scope.outcomes:
                        return
                await self._settle(node, scope)
            finally:
                ended[node.id].set()

        await together([when_ready(node) for node in nodes])
        return len(scope.outcomes) == len(nodes)

    async def _settle(self, node: Node, scope: _Scope) -> None:
        thread = f"{scope.thread}/{node.id}"
        if thread not in self._ended and thread not in self._stops:
            try:
                self._ended[thread] = await self._outcome(node, scope, thread)
                self._note(node, thread, self._ended[thread])
            except _Blocked:
                pass
            except (Stop, Exception) as stop:
                self._stops[thread] = stop
                if not isinstance(stop, Waiting):
                    self._failures.append(stop)
        if outcome := self._ended.get(thread):
            scope.outcomes[node.id] = outcome
            may_end_task = not scope.guarded and (outcome.status == "error" or node.on_error)
            if may_end_task and (error := scope.failure()):
                reason = f"{error['node']}: {error['message']}"
                self._failures.append(TaskFailed(ErrorCode[error["code"]], reason))

    async def _outcome(self, node: Node, scope: _Scope, thread: str) -> Outcome:
        def read(reference: Reference) -> Any:
            return reference.read(lambda name: scope.value(name, node.on_error))

        try:
            if not self._is_to_run(node, scope):
                return SKIPPED
            for reference in node.inputs:
                read(reference)
        except (LookupError, TypeError) as error:
            return Outcome.error(ErrorCode.ERR_DATA_INVALID, str(error))
        is_guarded = scope.guarded or node.id in scope.level.handlers
        if isinstance(node, EachNode):
            return await self._fan_out(node, scope, thread, read(node.inputs[0]), is_guarded)
        async with self._turns:
            if self._failures and not self._has_begun(thread):
                raise _Blocked
            return await self._work(node, thread, read, is_guarded)

    def _is_to_run(self, node: Node, scope: _Scope) -> bool:
        for reference in [*node.gates, *node.inputs]:
            found = scope.find(reference.name)
            wanted = "error" if reference.name == node.on_error else "ok"
            if found and found.status != wanted and (wanted == "error" or not reference.optional):
                return False
        # The condition comes first, so that nobody is asked for what a skipped node would need.
        self._require_slots(node.gates, scope)
        if node.condition and not node.condition.holds(
            lambda name: scope.value(name, node.on_error), self._run.vault
        ):
            return False
        self._require_slots(node.inputs, scope)
        return True

    def _require_slots(self, references: Collection[Reference], scope: _Scope) -> None:
        if lacking := {r.name for r in references if not (r.optional or scope.find(r.name))}:
            self.wanted |= lacking
            raise _Blocked

    def _has_begun(self, thread: str) -> bool:
        """After a failure nothing new starts, but what an earlier run began is seen through."""
        run, first = self._run, step_id(thread, 0)
        keys = [f"step:{first}", f"step:{step_id(thread, 1)}", f"called:{first}"]
        keys += [f"returned:{thread}", f"gave up:{thread}"]
        return any(key in run.journal.entries for key in keys) or run.gateway.has_sent(first)

    async def _work(self, node: Node, thread: str, read: work.Read, is_guarded: bool) -> Outcome:
        if isinstance(node, ToolNode):
            return await work.use_tool(self._run, node, thread, read)
        if isinstance(node, FunctionNode):
            return await work.call_function(self._run, node, thread, read)
        if isinstance(node, EventNode):
            return await work.wait_for_event(self._run, node, thread, read)
        assert isinstance(node, ModelNode)
        ask = work.ask_model_or_give_up if is_guarded else work.ask_model
        return await ask(self._run, node, thread, read, self._graph.model_of(node))

    async def _fan_out(
        self, node: EachNode, scope: _Scope, thread: str, items: Any, guarded: bool
    ) -> Outcome:
        if not isinstance(items, list | None):
            problem = f"{node.over} is a {type(items).__name__}, not a list"
            return Outcome.error(ErrorCode.ERR_DATA_INVALID, problem)
        level = scope.level.inner[node.id]
        scopes = [
            _Scope(level, f"{thread}/{index}", {node.item: item}, scope, guarded)
            for index, item in enumerate(items or ())
        ]
        waiting = iter(scopes)
        workers = min(self._graph.concurrency, len(scopes))
        if not all(await together([self._work_through(waiting) for _ in range(workers)])):
            raise _Blocked
        inner = [outcome for each in scopes for outcome in each.outcomes.values()]
        began = min((outcome.began for outcome in inner if outcome.began), default=None)
        ended = max((outcome.ended for outcome in inner if outcome.ended), default=None)
        if error := next(filter(None, (each.failure() for each in scopes)), None):
            return Outcome("error", error, began, ended)
        return Outcome("ok", [self._output_of(each) for each in scopes], began, ended)

    async def _work_through(self, scopes: Iterator[_Scope]) -> bool:
        return all([await self._run_level(scope) for scope in scopes])

    def _output_of(self, scope: _Scope) -> Any:
        """The merge: no node writes to shared state, so their order never shows."""
        if (template := scope.level.output) is not None:
            return fill(template, lambda reference: _if_there(reference, scope))
        ran = [node.id for node in scope.level.nodes if scope.outcomes[node.id].status == "ok"]
        results = {id: _if_there(Reference(id), scope) for id in ran}
        is_lone_item = scope.outer and len(scope.level.nodes) == 1
        return next(iter(results.values()), None) if is_lone_item else results

    def _note(self, node: Node, thread: str, outcome: Outcome) -> None:
        facts = {"node": node.id, "outcome": outcome.status, "latency_ms": outcome.latency_ms}
        if outcome.status == "error":
            facts |= {"error_code": outcome.value["code"], "error": outcome.value["message"]}
        step, graph = step_id(thread, 0), self._graph.name
        self._run.queue_note("node", step, note_id=f"node:{thread}", graph=graph, **facts)


def _if_there(reference: Reference, scope: _Scope) -> Any:
    """The work is done by now, so what is not there is None and no failure."""
    return replace(reference, optional=True).read(scope.value)
