"""`@tool`: an author declares what a function does, and the gateway does the rest."""

import inspect
import re
import sys
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property, update_wrapper
from typing import Any, Literal, Never, Self, SupportsIndex

from agentreach.process.signatures import signature_of
from agentreach.protocol.errors import BadInput
from agentreach.protocol.messages import ToolDefinition
from agentreach.protocol.users import User, name_set
lazy from agentreach.process.slots import Slots
lazy from agentreach.tools.parameters import Parameters, SignatureParameters

Effect = Literal["read", "write"]
type _SlotsInUse = dict[tuple[bool, int], Slots]

READ_PAGE = "read_result_page"
"""The context budget's own tool."""

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")


@dataclass(frozen=True, slots=True)
class ToolContext:
    """One call. A tool gets it through a parameter of this type, which the model never sees."""

    name: str
    args: dict[str, Any]
    """Validated, with real values and defaults."""
    user: User
    task_id: str
    idempotency_key: str | None = None
    """For a write: the same on every attempt and after any crash. Pass it downstream."""

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> Never:
        # In a schema, the model would fill it in, and so choose the user and their roles.
        raise BadInput("a ToolContext must be a tool's own parameter, not part of another type")


class Partial:
    """Return this from a tool that found only part of the answer, naming what is `missing`."""

    def __init__(self, data: Any, missing: str | Iterable[str]) -> None:
        self.data = data
        self.missing = [missing] if isinstance(missing, str) else list(missing)


@dataclass(frozen=True, slots=True)
class Contract:
    """See `tool` for what each field means."""

    effect: Effect
    domain: str | None = None
    roles: frozenset[str] | None = None
    timeout: float = 30.0
    expected_duration: float | None = None
    retry: bool = True
    concurrency: int = 3
    fresh_for: float | None = None
    deduplicates: bool = False
    repeatable: bool = False
    reconcile: Callable[[ToolContext], Any] | None = None
    needs_approval: bool | Callable[[ToolContext], Any] = False
    approver_roles: frozenset[str] | None = None
    approval_expires_after: float | None = None
    preview: Callable[[ToolContext], str] | None = None
    fields: frozenset[str] | None = None
    most_items: int | None = None

    def __post_init__(self) -> None:
        if self.effect not in ("read", "write"):
            raise BadInput(f"a tool's effect is 'read' or 'write', not {self.effect!r}")
        for name in ("timeout", "concurrency", "fresh_for", "approval_expires_after", "most_items"):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, int | float) and value > 0):
                raise BadInput(f"a tool's {name} must be a number above 0, not {value!r}")
        for name in ("retry", "deduplicates", "repeatable"):
            if not isinstance(value := getattr(self, name), bool):
                raise BadInput(f"a tool's {name} is True or False, not {value!r}")


direct_calls: ContextVar[Callable[[Tool, tuple[Any, ...], dict[str, Any]], Any] | None] = (
    ContextVar("direct_calls", default=None)
)
"""Set while a task wants a say in tools that Python code calls itself."""
rehearsing: ContextVar[bool] = ContextVar("rehearsing", default=False)
"""True for all the code that a replay or a shadow runs."""


@dataclass(eq=False, repr=False)
class Tool:
    """A function with a contract. Outside a task it can be called like the function itself."""

    function: Callable[..., Any]
    contract: Contract
    name: str
    description: str
    slots: _SlotsInUse = field(default_factory=dict, init=False)
    """The concurrency limits in use, kept apart for live tasks and the rest."""

    def __post_init__(self) -> None:
        if not _NAME.fullmatch(self.name):
            raise BadInput(
                f"{self.name!r} cannot be a tool's name: use up to 64 letters, digits, _ and -"
            )
        update_wrapper(self, self.function, updated=())

    @cached_property
    def parameters(self) -> Parameters:
        # Built on first use: pydantic takes longer to start than all the rest of a declaration.
        return SignatureParameters(self.name, self.function)

    @cached_property
    def definition(self) -> ToolDefinition:
        return ToolDefinition(self.name, self.description, self.parameters.schema)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if route := direct_calls.get():
            return route(self, args, kwargs)
        return self.function(*args, **kwargs)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """By name, as a function is, since it has taken its function's place in the module."""
        name = getattr(self, "__qualname__", "")
        is_named = getattr(sys.modules.get(self.__module__), name, None) is self
        return name if is_named else object.__reduce_ex__(self, protocol)

    def __copy__(self) -> Self:
        """Else `copy` would go by the name too, and give this very tool."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __repr__(self) -> str:
        return f"<{self.contract.effect} tool {self.name}>"


def tool(
    bare: None = None,
    /,
    *,
    effect: Effect | None = None,
    name: str | None = None,
    description: str | None = None,
    domain: str | None = None,
    roles: str | Iterable[str] | None = None,
    timeout: float = 30.0,
    expected_duration: float | None = None,
    retry: bool = True,
    concurrency: int = 3,
    fresh_for: float | None = None,
    deduplicates: bool = False,
    repeatable: bool = False,
    reconcile: Callable[[ToolContext], Any] | None = None,
    needs_approval: bool | Callable[[ToolContext], Any] = False,
    approver_roles: str | Iterable[str] | None = None,
    approval_expires_after: float | None = None,
    preview: Callable[[ToolContext], str] | None = None,
    fields: str | Iterable[str] | None = None,
    most_items: int | None = None,
) -> Callable[[Callable[..., Any]], Tool]:
    """Declare a plain, async or generator function as a tool. Times are in seconds.

    effect: `read`, or `write` if it changes anything outside. Required.
    name, description: what the model is told; by default the function's name and docstring.
    domain: the data domain, which `agentreach.yaml` can restrict.
    roles: the user must have one of these.
    timeout: for each attempt; for a generator, until its first item.
    expected_duration: how long a call usually takes.
    retry: False turns off retries.
    concurrency: calls at a time in this process.
    fresh_for: how long a read's result may be relied on. After that the model must ask again.
    deduplicates: the downstream ignores a second request with the same idempotency key.
    repeatable: an equal write may run again in the same task.
    reconcile: given a write whose outcome is unknown, returns its result if it happened,
        False if it did not, and None if it cannot tell.
    needs_approval: True, or a function of the call.
    approver_roles: an approver must have one of these.
    approval_expires_after: an undecided request is refused after this long.
    preview: words the call for the approver.
    fields: the dotted paths that matter in a result. A long one is cut to these for the model.
    most_items: how many items of each list the model is first shown, in a large result.
    """
    if bare is not None or effect is None:
        raise TypeError('a tool must declare its effect: @tool(effect="read") or effect="write"')
    contract = Contract(
        effect,
        domain,
        None if roles is None else name_set(roles),
        timeout,
        expected_duration,
        retry,
        concurrency,
        fresh_for,
        deduplicates,
        repeatable,
        reconcile,
        needs_approval,
        None if approver_roles is None else name_set(approver_roles),
        approval_expires_after,
        preview,
        None if fields is None else name_set(fields),
        most_items,
    )

    def declare(function: Callable[..., Any]) -> Tool:
        title = name or getattr(function, "__name__", "")
        for parameter in signature_of(function).parameters.values():
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise BadInput(f"{title}: a model can only fill named parameters, not {parameter}")
        return Tool(function, contract, title, description or inspect.getdoc(function) or "")

    return declare
