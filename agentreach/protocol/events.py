"""The events of a trace. Tables, JSON Schemas and the table reference are generated from these.

Events are plain dictionaries because one is built for every step. A field that is left out is
unknown. Times are seconds since 1970 here, and UTC timestamps in the tables.
"""

from typing import Annotated, Any, Literal, Required, TypedDict

from agentreach.protocol.messages import Role, StopReason

EVENT_VERSION = 1

Time = Annotated[float, "time"]
LongText = Annotated[str, "long text"]

Mode = Literal["live", "shadow", "replay"]
TaskStatus = Literal["running", "waiting", "done", "failed", "diverged"]
CallStatus = Literal["ok", "error", "timeout", "denied", "rejected", "missing", "unknown"]
CallSource = Literal["tool", "gateway", "repeat", "recording", "live", "stub", "reconciled", "edit"]
Purpose = Literal["agent", "judge", "summariser", "router"]


class TaskEvent(TypedDict, total=False):
    task_id: Required[str]
    """The task's id, unique in the workspace."""
    batch: Required[str]
    """The batch that the task belongs to."""
    time: Time
    """When it happened or began."""


class TaskStarted(TaskEvent, total=False):
    """A task began."""

    kind: Required[Literal["task"]]
    case_id: Required[str]
    """Pairs tasks across batches. A task that ran from no case has the hash of its request."""
    mode: Required[Mode]
    """`live`, `shadow` or `replay`. Imported tasks are `live`."""
    source: Required[str]
    """`agentreach`, or the format that the task was imported from."""
    agent: str
    """The agent's name."""
    user_id: str
    """The end user."""
    request: LongText
    """The user's first turn."""
    tags: list[str]
    """Labels of the task or of its case. `critical` marks a case that must not break."""
    parent_task_id: str
    """The task that this one shadows, forks or asks again."""
    model: str
    """The model that was asked for."""
    prompt_version: str
    """The hash of the instructions."""
    tools_version: str
    """The hash of the tool definitions."""
    code_version: str
    """The agent's declared version, or else the hash of its tools' source files."""
    attributes: dict[str, Any]
    """Anything else, as JSON: `roles`, `trial`, `synthetic` (a stand-in model answered)."""


class Step(TaskEvent, total=False):
    thread: Required[str]
    """The conversation within the task. The main one is empty; a sub-agent or node has a path."""
    position: Required[int]
    """The step's place in its thread, from 0. It never depends on scheduling."""
    parent: Required[int]
    """The position of the message before it in the model's context, or -1 at the start."""
    role: Required[Role]
    """`user`, `assistant`, `tool`, or `system` for a system message in mid-conversation."""
    message_id: Required[str]
    """The hash of the message."""
    text: Required[LongText]
    """The message's text, exactly as the model sees it."""
    tool_calls: list[dict[str, Any]]
    """The calls that an assistant message makes, as JSON: `name`, `args`, `id`."""
    tool: str
    """The tool whose result this is."""
    call_id: str
    """The id that ties a result to its call."""
    images: list[str]
    """The URLs of the message's images."""
    provider_data: dict[str, Any]
    """What the provider wants back unchanged, as JSON."""
    clock: float
    """Seconds from the task's start until a result or a turn arrived, by which results go stale.
    A replay repeats the recorded figure. Kept only when a tool declares `fresh_for`."""


class MessageAdded(Step, total=False):
    """A message that no decision or tool call of this task made, such as a user's turn."""

    kind: Required[Literal["message"]]
    copied: bool
    """It repeats or shortens an earlier message, because the context was rebuilt."""


class Work(Step, total=False):
    latency_ms: float
    """How long it took, retries included and waiting for people left out."""
    attempts: int
    """How many times it was sent."""
    error: str
    """Why it failed."""
    error_code: str
    """The stable name of the failure, such as `ERR_TOOL_TIMEOUT`."""


class Decided(Work, total=False):
    """One model call."""

    kind: Required[Literal["decision"]]
    purpose: Required[Purpose]
    """`agent`, or the job of a helper model: `judge`, `summariser`, `router`."""
    context_hash: Required[str]
    """The hash of the three parts below."""
    instructions_hash: str
    """The hash of the instructions; their text is in `definitions`."""
    tools_hash: str
    """The hash of the tool definitions; their JSON is in `definitions`."""
    history_hash: Required[str]
    """The hash of the messages before this one."""
    action_hash: Required[str]
    """The hash of the calls chosen. All text-only replies share one."""
    context_messages: Required[int]
    """How many messages the history held."""
    context_chars: Required[int]
    """How many characters the instructions, tool definitions and history held."""
    model: str
    """The model that answered."""
    stop_reason: StopReason
    """Why the model stopped."""
    input_tokens: int
    """As reported, cached tokens included."""
    cached_input_tokens: int
    """The part of the input that was read from a cache."""
    cache_write_tokens: int
    """The part of the input that was written to a cache."""
    output_tokens: int
    """As reported, reasoning included."""
    reasoning_tokens: int
    """The part of the output that was reasoning."""
    cache_write_1h_tokens: int
    """The part of the cache writes that is kept for an hour."""
    service_tier: str
    """The tier that was billed, such as `priority`, `flex` or `batch`, unless it is standard."""
    cost_usd: float
    """What the call cost. A cost that the source recorded wins over a computed one."""
    price_version: str
    """Where the cost came from: `recorded`, `agentreach.yaml` or a genai-prices version."""
    input_price: float
    """Dollars a million fresh input tokens, at the time of the call."""
    cached_input_price: float
    """Dollars a million tokens read from a cache."""
    cache_write_price: float
    """Dollars a million tokens written to a cache, averaged over its lifetimes."""
    output_price: float
    """Dollars a million output tokens."""
    reused: bool
    """The answer was taken from an earlier task, so its cost is notional and was not spent."""
    span_name: str
    """The name of the span that the call was imported from."""


class ToolCalled(Work, total=False):
    """One tool call and its result."""

    kind: Required[Literal["tool_call"]]
    args: Required[dict[str, Any]]
    """The arguments, as JSON."""
    status: Required[CallStatus]
    """`ok`, `error`, `timeout`, `denied`, `rejected`, `missing` (from the recording) or
    `unknown` (no result was seen)."""
    effect: Literal["read", "write"]
    """What the tool declares."""
    answered_by: CallSource
    """`tool`, `gateway` (it never ran), `repeat`, `recording`, `live` (a shadow reused it),
    `stub`, `reconciled` or `edit` (in a fork)."""
    complete: bool
    """False when the tool said that something is missing."""
    empty: bool
    """True when the call succeeded and found nothing."""
    idempotency_key: str
    """The key that a write was given."""
    whole: LongText
    """The whole result, when the context budget showed the model only part of it."""


class Transitioned(TaskEvent, total=False):
    """A state changed."""

    kind: Required[Literal["transition"]]
    number: Required[int]
    """Orders a task's transitions. It jumps at each resume."""
    from_state: Required[str]
    """The state left."""
    to_state: Required[str]
    """The state entered."""
    reason: Required[str]
    """Why."""
    status: Required[TaskStatus]
    """The task's status afterwards."""
    output: LongText
    """The answer, when the task is done."""
    error_code: str
    """The stable name of the failure, when the task failed or diverged."""


class Scored(TaskEvent, total=False):
    """One check of one task."""

    kind: Required[Literal["score"]]
    round: Required[int]
    """Scores that were given together share a round. Only a task's highest round counts."""
    scorer: Required[str]
    """What was checked. Unique within a round."""
    passed: bool
    """Unknown when the scorer could not tell."""
    value: float
    """A numeric score, where there is one."""
    detail: str
    """The evidence, or the scorer's error."""


class Noted(TaskEvent, total=False):
    """Something else that happened to a task: a retry, an approval, an operator's action."""

    kind: Required[Literal["note"]]
    note_id: Required[str]
    """Unique within the task."""
    topic: Required[str]
    """What kind of thing happened, such as `retry`, `approval_requested` or `reconciled`."""
    thread: str
    """The thread of the step that it concerns."""
    position: int
    """The position of the step that it concerns."""
    facts: dict[str, Any]
    """The particulars, as JSON."""


class Defined(TypedDict):
    """Text that many tasks share, stored once."""

    kind: Literal["definition"]
    hash: str
    """What `instructions_hash` or `tools_hash` refers to."""
    text: LongText
    """The instructions, or the tool definitions as JSON."""


StepEvent = MessageAdded | Decided | ToolCalled
Event = TaskStarted | StepEvent | Transitioned | Scored | Noted | Defined
