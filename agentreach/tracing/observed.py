"""Turn a task that was seen from outside into redacted, priced events.

Such a task is a series of model calls, each with all of its input messages. What the calls share
is stored once, and a context that is not an extension of the last one branches off where it parts.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Any, Literal

from agentreach.pricing import PriceList
from agentreach.privacy.redactor import Vault
from agentreach.protocol.canonical import digest, plain
from agentreach.protocol.events import CallStatus, Event, Purpose, StepEvent, TaskStatus
from agentreach.protocol.messages import Message, Reply, ToolCall, ToolDefinition
from agentreach.tracing.transcript import Preamble, Transcript, add_cost

_EMPTY_RESULTS = frozenset({"", "[]", "{}", "null", "None"})

Counted = Literal["asked", "answered", "run"]
"""What makes a tool call: a decision asks for it, a message answers it, or its run is seen."""

_Key = tuple[Any, ...]


@dataclass(slots=True)
class ModelCall:
    """One request to a model, with real values. None means unknown."""

    messages: Sequence[Message] | None
    """The whole input; leading system messages join the instructions. None: the thread so far."""
    reply: Reply | None
    """None when the call failed."""
    instructions: str | None = None
    tools: Sequence[ToolDefinition] | None = None
    model: str | None = None
    """The model that was asked for."""
    time: float | None = None
    latency_ms: float | None = None
    error: str | None = None
    purpose: Purpose = "agent"
    thread: str = ""
    recorded: bool = True
    """False when the source kept no content, so that this context equals no other."""
    fields: dict[str, Any] | None = None
    """More of the step's fields, stored as they are: figures and names, never free text."""


@dataclass(slots=True)
class ToolRun:
    """A tool's execution that was seen directly. A later message may show the model's version."""

    call: ToolCall
    result: str | None = None
    """None when it was not recorded."""
    error: str | None = None
    time: float | None = None
    latency_ms: float | None = None
    thread: str = ""
    """Where it goes if no decision asked for it."""
    fields: dict[str, Any] | None = None
    """As for a model call."""


@dataclass(slots=True, eq=False)
class _Node:
    """A message, and so the context that ends with it."""

    parent: "_Node | None" = None
    depth: int = 0
    step: Any = None
    message: Any = None
    unanswered: Sequence[ToolCall] = ()
    children: "dict[_Key, _Node]" = field(default_factory=dict)


class _Thread:
    """A tree of contexts, with a transcript that follows one path of it."""

    def __init__(self, transcript: Transcript) -> None:
        self.transcript = transcript
        self.path = [_Node()]
        self.originals: Counter[_Key] = Counter()

    def move_to(self, node: _Node) -> None:
        branch = []
        while node.depth >= len(self.path) or self.path[node.depth] is not node:
            branch.append(node)
            node = node.parent or self.path[0]
        position = self.transcript.next_position
        self.transcript.rewind(node.depth)
        self.path[node.depth + 1 :] = reversed(branch)
        for node in reversed(branch):
            self.transcript.add(node.step, node.message)
        self.transcript.next_position = position

    def append(self, real: Message, step: StepEvent, redacted: Message) -> _Node:
        last, key = self.path[-1], _key(real)
        node = _Node(last, last.depth + 1, step, redacted, _answer(last.unanswered, real)[1])
        last.children[key] = node
        self.path.append(node)
        self.transcript.add(step, redacted)
        self.originals[key] += not step.get("copied")
        return node


@dataclass(slots=True, eq=False)
class _Pending:
    """A tool call that has no step yet."""

    call: ToolCall
    thread: _Thread
    decision: _Node | None = None
    run: ToolRun | None = None


class ObservedTask:
    """Tell it what happened, in order, and `take` the events whenever you like.

    `start` may come at any point: what it is not told, it takes from the first model call.
    """

    def __init__(
        self,
        task_id: str,
        batch: str,
        vault: Vault,
        prices: PriceList,
        *,
        counted: Counted = "asked",
    ) -> None:
        self.id = task_id
        self._place = {"task_id": task_id, "batch": batch}
        self._vault = vault
        self._prices = prices
        self._counted = counted
        self._events: list[Event] = []
        self._threads: dict[str, _Thread] = {}
        self._pending: list[_Pending] = []
        self._preambles: list[tuple[Any, Preamble]] = []
        self._first: dict[str, Any] = {}
        self._output: str | None = None
        self._notes = 0

    def take(self) -> list[Event]:
        """The events since the last `take`."""
        events, self._events = self._events, []
        return events

    def start(self, source: str, time: float | None = None, **fields: Any) -> None:
        """`fields` are those of `TaskStarted`. Without a `case_id`, the request pairs the task."""
        given = {name: value for name, value in fields.items() if value is not None}
        for name in given.keys() & {"request", "case_id", "user_id", "agent", "tags", "attributes"}:
            given[name] = self._vault.value(plain(given[name]))
        known = {"mode": "live", **self._first, **given}
        known.setdefault("case_id", digest(known.get("request") or self.id))
        self._emit("task", source=source, time=time, **known)
        self._move(0, "planning", "executing", "running", "started", time=time)

    def message(self, message: Message, time: float | None = None, thread: str = "") -> None:
        """Add a message to the end of a thread: a user's turn, say, or a tool's result."""
        self._extend(self._thread(thread), self._thread(thread).path[-1], [message], time)

    def model_call(self, call: ModelCall) -> None:
        thread = self._thread(call.thread)
        system = list(takewhile(lambda message: message.role == "system", call.messages or ()))
        texts = [
            text for text in (call.instructions, *(m.text for m in system)) if text is not None
        ]
        instructions = "\n\n".join(filter(None, dict.fromkeys(texts))) if texts else None
        preamble = self._preamble(instructions, call.tools)
        if call.messages is None:
            self._settle(thread)
        else:
            self._reach(thread, call.messages[len(system) :], call.time)
        if call.purpose == "agent" and not self._first.get("model"):
            self._first["model"] = call.model or (call.reply and call.reply.model)
            self._first["prompt_version"] = preamble.instructions_hash
            self._first["tools_version"] = preamble.tools_hash
        if call.reply is None:
            self.note("model_failed", {"model": call.model, "error": call.error}, call.time)
        else:
            self._decide(thread, call, call.reply, preamble)

    def tool_run(self, run: ToolRun) -> None:
        """Report an execution once it has ended."""
        waiting = [pending for pending in self._pending if pending.run is None]
        if pending := _find(waiting, run.call):
            pending.run = run
        else:
            self._pending.append(_Pending(run.call, self._thread(run.thread), run=run))

    def note(self, topic: str, facts: dict[str, Any], time: float | None = None) -> None:
        self._notes += 1
        facts = self._vault.value(plain(facts))
        self._emit("note", note_id=f"{self._notes:06}", topic=topic, facts=facts, time=time)

    def score(
        self,
        scorer: str,
        passed: bool | None,
        value: float | None = None,
        detail: str = "",
        round: int = 1,
    ) -> None:
        redacted = self._vault.text(detail) or None
        self._emit("score", round=round, scorer=scorer, passed=passed, value=value, detail=redacted)

    def finish(
        self,
        time: float | None = None,
        *,
        status: TaskStatus = "done",
        reason: str = "ended",
        output: str | None = None,
        error_code: str | None = None,
    ) -> None:
        """End the task. A call whose result was never seen gets the status `unknown`."""
        for thread in self._threads.values():
            self._settle(thread)
        for pending in self._pending if self._counted == "asked" else []:
            pending.thread.move_to(pending.decision or pending.thread.path[-1])
            self._record_call(pending.thread, pending, None, None)
        output = self._output if output is None else self._vault.text(output)
        ending = {"time": time, "output": output, "error_code": error_code}
        state = "done" if status == "done" else "failed"
        self._move(1, "executing", state, status, self._vault.text(reason), **ending)

    def _thread(self, name: str) -> _Thread:
        if name not in self._threads:
            self._threads[name] = _Thread(Transcript(self.id, self._place["batch"], name))
        return self._threads[name]

    def _emit(self, kind: str, **fields: Any) -> None:
        event: Any = {"kind": kind, **self._place, **_known(fields)}
        self._events.append(event)

    def _move(self, number: int, old: str, new: str, status: str, reason: str, **more: Any) -> None:
        states = {"from_state": old, "to_state": new, "status": status}
        self._emit("transition", number=number, reason=reason, **states, **more)

    def _preamble(self, text: str | None, tools: Sequence[ToolDefinition] | None) -> Preamble:
        real = (text, None if tools is None else list(tools))
        for seen, preamble in self._preambles[-8:]:
            if seen == real:
                return preamble
        hidden = tools and [ToolDefinition(**self._prose(plain(t.to_json()))) for t in tools]
        preamble = Preamble.of(text and self._vault.text(text), hidden)
        self._preambles.append((real, preamble))
        for hash, defined in (
            (preamble.instructions_hash, preamble.instructions),
            (preamble.tools_hash, preamble.tools_json),
        ):
            if hash:
                self._events.append({"kind": "definition", "hash": hash, "text": defined})
        return preamble

    def _prose(self, value: Any) -> Any:
        """Redact by content alone: in a schema, `address` names a parameter and holds none."""
        if isinstance(value, dict):
            return {key: self._prose(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._prose(item) for item in value]
        return self._vault.text(value) if isinstance(value, str) else value

    def _redact(self, message: Message) -> Message:
        hidden = self._vault.message(message)
        hidden.images = [u if u.startswith("data:") else self._vault.text(u) for u in hidden.images]
        if message.provider_data:
            hidden.provider_data = self._vault.value(plain(message.provider_data))
        return hidden

    def _reach(self, thread: _Thread, messages: Sequence[Message], time: float | None) -> None:
        """Make `messages` the thread's history, adding only those that are new at their place."""
        node, keys = thread.path[0], [_key(message) for message in messages]
        while node.depth < len(keys) and (child := node.children.get(keys[node.depth])):
            node = child
        self._extend(thread, node, messages[node.depth :], time, Counter(keys[: node.depth]))

    def _extend(
        self,
        thread: _Thread,
        node: _Node,
        messages: Sequence[Message],
        time: float | None,
        earlier: Counter[_Key] | None = None,
    ) -> None:
        """`earlier` counts the messages up to `node`, when a whole context is being restated."""
        answers = self._claim(node.unanswered, messages)
        if earlier is not None:
            self._settle(thread)
        thread.move_to(node)
        for message, (call, pending) in zip(messages, answers, strict=True):
            copied = False
            if earlier is not None:
                earlier[key := _key(message)] += 1
                copied = earlier[key] <= thread.originals[key]
            if pending and (pending.run or self._counted != "run"):
                self._record_call(thread, pending, message, time)
                continue
            hidden = self._redact(message)
            if call:
                hidden.tool = self._vault.text(call.name)
            step = thread.transcript.message(hidden, time)
            if copied:
                step["copied"] = True
            elif message.role == "user" and not thread.transcript.thread:
                self._first.setdefault("request", hidden.text)
            thread.append(message, step, hidden)
            self._events.append(step)

    def _claim(
        self, unanswered: Sequence[ToolCall], messages: Sequence[Message]
    ) -> list[tuple[ToolCall | None, _Pending | None]]:
        """For each message: the call that it answers, and that call's entry if it still waits."""
        calls = []
        for message in messages:
            call, unanswered = _answer(unanswered, message)
            calls.append(call)
        answers = []
        # From the end, since earlier results may be copies, and ids may repeat.
        for message, call in zip(reversed(messages), reversed(calls), strict=True):
            pending = None
            if message.role == "tool":
                sought = call or ToolCall(message.tool or "", {}, message.tool_call_id)
                if pending := _find(self._pending, sought, exactly=call is not None):
                    self._pending.remove(pending)
            answers.append((call, pending))
        return answers[::-1]

    def _settle(self, thread: _Thread) -> None:
        """Record the thread's finished runs that no message has shown."""
        for pending in [p for p in self._pending if p.run and p.thread is thread]:
            self._pending.remove(pending)
            self._record_call(thread, pending, None, None)

    def _record_call(
        self, thread: _Thread, pending: _Pending, shown: Message | None, time: float | None
    ) -> None:
        run, call = pending.run, self._vault.call(pending.call)
        real = shown or Message("tool", (run and run.result) or "", (), call.id, pending.call.name)
        hidden = replace(
            self._redact(real), tool=call.name, tool_call_id=real.tool_call_id or call.id
        )
        error = run.error if run else None
        status: CallStatus = "unknown" if not (run or shown) else "ok" if error is None else "error"
        step: Any = thread.transcript.tool_call(
            replace(call, id=hidden.tool_call_id), hidden.text, status, run.time if run else time
        )
        step |= _known(
            {
                "message_id": hidden.id if hidden.images else None,
                "images": hidden.images or None,
                "provider_data": hidden.provider_data,
                "latency_ms": run and run.latency_ms,
                "error": error and self._vault.text(error),
                "error_code": None if error is None else "ERR_EXECUTION_FAILED",
                "empty": (shown and status == "ok" and hidden.text.strip() in _EMPTY_RESULTS)
                or None,
            }
        )
        if run and run.result is None and not shown:
            step["complete"] = False
        step |= (run and run.fields) or {}
        thread.append(real, step, hidden)
        self._events.append(step)

    def _decide(self, thread: _Thread, call: ModelCall, reply: Reply, preamble: Preamble) -> None:
        hidden = replace(
            reply, message=self._redact(reply.message), model=reply.model or call.model
        )
        step = thread.transcript.decision(hidden, preamble, call.time, call.purpose)
        add_cost(step, hidden, self._prices, call.model)
        if call.latency_ms is not None:
            step["latency_ms"] = call.latency_ms
        if call.error:
            step["error"] = self._vault.text(call.error)
        if not call.recorded:
            unique = digest(f"{self.id}/{call.thread}/{step['position']}")
            step["history_hash"] = step["context_hash"] = unique
        step.update(call.fields or {})  # type: ignore[typeddict-item]
        node = thread.append(reply.message, step, hidden.message)
        self._events.append(step)
        if call.purpose != "judge":
            self._pending += [_Pending(asked, thread, node) for asked in reply.message.tool_calls]
        if call.purpose == "agent" and hidden.message.text:
            self._output = hidden.message.text


def _known(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _key(message: Message) -> _Key:
    return (
        message.role,
        message.text,
        (message.tool_calls and message.action) or "",
        *message.images,
    )


def _answer(
    unanswered: Sequence[ToolCall], message: Message
) -> tuple[ToolCall | None, Sequence[ToolCall]]:
    """The call that a message answers, and the calls that are unanswered after it."""
    if message.role == "assistant":
        return None, message.tool_calls
    if message.role != "tool" or not unanswered:
        return None, unanswered
    call = max(
        unanswered,
        key=lambda call: (
            bool(call.id) and call.id == message.tool_call_id,
            call.name == message.tool,
        ),
    )
    return call, [other for other in unanswered if other is not call]


def _find(waiting: Sequence[_Pending], call: ToolCall, exactly: bool = False) -> _Pending | None:
    """The entry that `call` is. Ids may repeat, be empty or be left out, so they only help."""
    best, best_rank = None, (False, False, False, -1)
    for pending in waiting:
        other = pending.call
        same_id = bool(call.id) and call.id == other.id
        same_name = call.name == other.name
        same_call = same_name and call.signature == other.signature
        other_id = bool(call.id and other.id) and not same_id
        fits = same_id or (not other_id and (same_name or not call.name))
        if exactly and other.args:
            fits = (same_call and not other_id) or (same_id and same_name)
        elif same_call and not exactly:
            fits = True
        rank = (
            True,
            same_id,
            same_call,
            pending.decision.step["position"] if pending.decision else 0,
        )
        if fits and rank > best_rank:
            best, best_rank = pending, rank
    return best
