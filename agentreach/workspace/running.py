"""Run, resume and operate tasks."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypedDict, Unpack

from agentreach.process.loading import load_object
from agentreach.process.threads import block_on
from agentreach.protocol.errors import BadInput
from agentreach.protocol.messages import Message
from agentreach.protocol.users import ANONYMOUS, User, name_set
from agentreach.runtime.approvals import Approvals
from agentreach.runtime.assignment import Assignment, Request, check_name, turns_of
from agentreach.runtime.engine import Engine
from agentreach.runtime.operations import Tasks
from agentreach.runtime.rollout import Rollout, Route
from agentreach.runtime.run import Parts, Runnable, Setup
from agentreach.runtime.shadow import Shadow, follow, wait_for_shadows
from agentreach.runtime.task import Task
from agentreach.state.holders import Holders
from agentreach.state.opening import open_store
from agentreach.tools.policy import Policy
from agentreach.workspace.base import WorkspaceBase
lazy from agentreach.runtime.callables import FunctionAgent
lazy from agentreach.runtime.lint import Findings, lint

AgentLike = Runnable | Rollout | str
ShadowLike = Shadow | Runnable | str | None
OnText = Callable[[str], object] | None

_opening = threading.Lock()


class TaskOptions(TypedDict, total=False):
    user: User | None
    batch: str
    task_id: str | None
    case_id: str | None
    tags: str | Iterable[str]


class RunOptions(TaskOptions, total=False):
    shadow: ShadowLike
    on_text: OnText


class ResumeOptions(TypedDict, total=False):
    user: User | None
    shadow: ShadowLike
    on_text: OnText


@dataclass(frozen=True)
class _Runtime:
    engine: Engine
    approvals: Approvals


class Running(WorkspaceBase):
    _runtime: _Runtime | None = None

    def _open_runtime(self) -> _Runtime:
        """On first use, so that a workspace that is only read needs no state store."""
        with _opening:
            if self._runtime is None:
                settings, store = self.settings, open_store(self.private)
                holders = Holders(store, self.private, settings.state.lease_seconds)
                policy = Policy(settings.tools, settings.domains, settings.retries)
                parts = Parts(store, holders, self.recorder, self.redactor, self.prices, policy)
                engine = Engine(parts, settings.state)
                self._runtime = _Runtime(engine, Approvals(engine, settings.approvals, self._wake))
            return self._runtime

    @property
    def engine(self) -> Engine:
        return (self._runtime or self._open_runtime()).engine

    @property
    def approvals(self) -> Approvals:
        return (self._runtime or self._open_runtime()).approvals

    @property
    def tasks(self) -> Tasks:
        return Tasks(self.engine)

    def load_agent(self, agent: Any) -> Runnable:
        """An agent, or the one that `module:attribute` names."""
        found = load_object(agent, self.path) if isinstance(agent, str) else agent
        if callable(found) and not hasattr(found, "execute"):
            return FunctionAgent(found)
        if not (hasattr(found, "execute") and hasattr(found, "describe")):
            raise BadInput(f"{agent!r} is not an agent")
        return found  # type: ignore[no-any-return]

    def run(self, agent: AgentLike, request: Request, **options: Unpack[RunOptions]) -> Task:
        """Carry out a request, or a list of turns, until the task ends or has to wait.

        It runs as `user`, and is traced in `batch` (by default `live`) with `case_id` and `tags`.
        Giving a used `task_id` again resumes that task. `shadow` names a candidate that is given
        the same request afterwards, in the background, with its writes intercepted. `on_text`
        is given the model's words as they are written.
        """
        return block_on(self.arun(agent, request, **options))

    async def arun(
        self,
        agent: AgentLike,
        request: Request,
        *,
        shadow: ShadowLike = None,
        on_text: OnText = None,
        **options: Unpack[TaskOptions],
    ) -> Task:
        """The async form of `run`."""
        given, route = self._assign(agent, request, shadow, **options)
        task = await self.engine.start(route.agent, given, Setup(on_text=on_text))
        return self._shadowed(task, route)

    def resume(self, agent: AgentLike, task_id: str, **options: Unpack[ResumeOptions]) -> Task:
        """Go on with a task that waits or was interrupted. `user` gives the user's roles today."""
        return block_on(self.aresume(agent, task_id, **options))

    async def aresume(
        self, agent: AgentLike, task_id: str, **options: Unpack[ResumeOptions]
    ) -> Task:
        """The async form of `resume`."""
        return await self._go_on(agent, task_id, None, **options)

    def reply(
        self,
        agent: AgentLike,
        task_id: str,
        message: str | Message,
        **options: Unpack[ResumeOptions],
    ) -> Task:
        """Give a task that is done, or has asked a question, the user's next turn."""
        return block_on(self.areply(agent, task_id, message, **options))

    async def areply(
        self,
        agent: AgentLike,
        task_id: str,
        message: str | Message,
        **options: Unpack[ResumeOptions],
    ) -> Task:
        """The async form of `reply`."""
        return await self._go_on(agent, task_id, turns_of([message])[0], **options)

    def wait_for_shadows(self, timeout: float | None = None) -> bool:
        """Wait until this process's shadows have ended. False if the time ran out first."""
        return wait_for_shadows(timeout)

    def lint(self, *agents: Runnable | str) -> Findings:
        """Flag what makes tools hard for a model to use, in their declarations and their traces."""
        return lint(
            [self.load_agent(agent) for agent in agents], self.engine.parts.policy, self.traces
        )

    def _assign(
        self,
        agent: AgentLike,
        request: Request,
        shadow: ShadowLike,
        user: User | None = None,
        batch: str = "live",
        task_id: str | None = None,
        case_id: str | None = None,
        tags: str | Iterable[str] = (),
    ) -> tuple[Assignment, Route]:
        """A new task and the agent that gets it, whether it runs here or on a worker."""
        given = Assignment(turns_of(request), user or ANONYMOUS, batch, task_id, case_id=case_id)
        given.tags = sorted(name_set(tags))
        given.agent_reference = agent if isinstance(agent, str) else None
        route = self._route(agent, given.user, task_id, shadow)
        given.attributes = route.attributes or {}
        return given, route

    async def _go_on(
        self,
        agent: AgentLike,
        id: str,
        turn: Message | None,
        user: User | None = None,
        shadow: ShadowLike = None,
        on_text: OnText = None,
    ) -> Task:
        check_name("a task's id", id)
        route = self._route(agent, ANONYMOUS, id, shadow)
        setup = Setup(on_text=on_text)
        task = await self.engine.resume(route.agent, id, user=user, turn=turn, setup=setup)
        return self._shadowed(task, route)

    def _wake(self, task_id: str) -> None:
        """What a task waited for has come. One that runs here goes on when it is resumed."""

    def _route(self, agent: Any, user: User, task_id: str | None, shadow: ShadowLike) -> Route:
        agent = load_object(agent, self.path) if isinstance(agent, str) else agent
        if isinstance(agent, Rollout):
            begun = self.engine.store.get(task_id) if task_id else None
            if begun and "start" in begun.context:
                return agent.route_as(begun.context["start"].get("attributes", {}))
            plan = self.settings.rollout
            return agent.route(user, plan.name, plan.stage, plan.share, plan.internal_users)
        if shadow is not None and not isinstance(shadow, Shadow):
            shadow = Shadow(self.load_agent(shadow))
        return Route(self.load_agent(agent), shadow)

    def _shadowed(self, task: Task, route: Route) -> Task:
        if route.shadow:
            follow(self.engine, route.shadow, task.id)
        return task
