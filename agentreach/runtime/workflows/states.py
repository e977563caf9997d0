"""One state of a workflow, as its author declares it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any

from agentreach.protocol.errors import BadInput
from agentreach.runtime.options import about, require
from agentreach.runtime.shadow import Shadow
from agentreach.runtime.workflows.machine import Conditions, Way, named_conditions
from agentreach.runtime.workflows.place import REVIEW, STOPS
from agentreach.runtime.workflows.workers import Worker, hook_of, worker_of

Hook = Callable[..., Any]

MAX_NAME_LENGTH = 100


@dataclass(frozen=True, eq=False)
class State:
    """One state of a workflow: its agent, its contracts and its ways out."""

    name: str
    agent: Any = None
    """An `Agent`, a tool, a function of the data, or anything with `execute(state_data)`."""
    _: KW_ONLY
    then: str | Mapping[str, Conditions] | None = None
    """The next state, or states with their conditions, tried in order. By default, the next one."""
    takes: str | None = None
    """The contract of its input, such as `analysis.v1`."""
    gives: str | None = None
    """The contract of its output."""
    retries: int = 0
    retry_wait: float = 0.0
    """Seconds before the first retry. Each later one waits twice as long."""
    fallback: Any = field(default=(), repr=False)
    """One agent or several, each tried once when the retries are used up."""
    on_failure: str = REVIEW
    """Where the task goes when every attempt has failed."""
    heartbeat: float | None = None
    """Seconds without a sign of life before a person is asked. By default, the workflow's."""
    on_enter: Hook | Sequence[Hook] = field(default=(), repr=False)
    on_exit: Hook | Sequence[Hook] = field(default=(), repr=False)
    shadow: Any = field(default=None, repr=False)
    """A candidate for `agent`, or a `Shadow` of one."""
    side_effect_free: bool = False
    """Its functions change nothing outside, except through `@tool` functions."""

    def __post_init__(self) -> None:
        name = self.name
        if not (isinstance(name, str) and name.isprintable() and 0 < len(name) <= MAX_NAME_LENGTH):
            raise BadInput(f"a state's name is 1 to {MAX_NAME_LENGTH} characters, not {name!r}")
        require("a number", f"the state {name}", retry_wait=self.retry_wait)
        require("text", f"the state {name}", on_failure=self.on_failure)
        with about(f"the state {name}"):
            self._check()

    def _check(self) -> None:
        if "/" in self.name:
            raise BadInput("its name cannot hold a slash")
        if self.name in STOPS and (self.agent or self.then or self.takes or self.gives):
            raise BadInput("it is built in, and can only be given hooks")
        if self.agent is None and (self.fallback or self.shadow or self.gives or self.retries):
            raise BadInput("retries, fallback, shadow and gives need an agent")
        if not (isinstance(self.retries, int) and self.retries >= 0 and self.retry_wait >= 0):
            raise BadInput("retries is a whole number, and neither it nor retry_wait is below 0")
        if not all(isinstance(name, str | None) for name in (self.takes, self.gives)):
            raise BadInput("takes and gives name a schema in schemas/, such as analysis.v1")
        if not isinstance(self.then, str | Mapping | None):
            raise BadInput("then is a state's name, or a dict of names and conditions")
        if self.candidate and not self.candidate.runs_in_a_rehearsal:
            raise BadInput("its shadow must be an ar.Agent, or be declared side_effect_free")
        check_heartbeat(self.heartbeat)
        _ = self.workers, self.hooks, self.ways("")

    def but(self, **changes: Any) -> State:
        return replace(self, **changes)

    @cached_property
    def workers(self) -> list[Worker]:
        """The agent, then its fallbacks."""
        agents = [] if self.agent is None else [self.agent, *_listed(self.fallback)]
        names = [self.name, *(f"{self.name}_fallback_{n}" for n in range(1, len(agents)))]
        return [worker_of(a, n, self.side_effect_free) for a, n in zip(agents, names, strict=False)]

    def worker_after(self, failures: int) -> Worker | None:
        index = max(0, failures - self.retries)
        return self.workers[index] if index < len(self.workers) else None

    @cached_property
    def hooks(self) -> dict[str, list[Any]]:
        given = {"enter": self.on_enter, "exit": self.on_exit}
        return {moment: list(map(hook_of, _listed(hooks))) for moment, hooks in given.items()}

    @cached_property
    def shadowing(self) -> Shadow | None:
        if self.shadow is None or isinstance(self.shadow, Shadow):
            return self.shadow
        return Shadow(self.shadow, f"shadow-{self.name}")

    @cached_property
    def candidate(self) -> Worker | None:
        shadow = self.shadowing
        return worker_of(shadow.agent, self.name, self.side_effect_free) if shadow else None

    def ways(self, following: str) -> list[Way]:
        then = following if self.then is None else self.then
        targets = {then: None} if isinstance(then, str) else then
        ways = [Way(self.name, to, named_conditions(tests)) for to, tests in targets.items()]
        if always := next((way for way in ways[:-1] if not way.conditions), None):
            raise BadInput(f"{always.target} has no condition, so it must come last in `then`")
        return ways

    def shape(self) -> dict[str, Any]:
        names = [worker.name for worker in self.workers]
        hooks = {f"on_{when}": [hook.name for hook in some] for when, some in self.hooks.items()}
        own = ("takes", "gives", "retries", "on_failure")
        agents = {"agent": names[0] if names else None, "fallback": names[1:]}
        return agents | {name: getattr(self, name) for name in own} | hooks


def check_heartbeat(seconds: float | None) -> None:
    if seconds is not None and not (isinstance(seconds, int | float) and 0 < seconds < 1e9):
        raise BadInput(f"heartbeat is a number of seconds above 0, not {seconds!r}")


def _listed(one_or_more: Any) -> list[Any]:
    if one_or_more is None:
        return []
    return list(one_or_more) if isinstance(one_or_more, list | tuple) else [one_or_more]
