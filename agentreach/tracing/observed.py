"""Turn a task that was seen from outside into redacted, priced events.

Such a task is a series of model calls, each with all of its input messages. What the calls share
is stored once, and a context that is not an extension of the last one branches off where it parts.
"""

from collections import Counter, deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, Literal

from agentreach.pricing import PriceList
from agentreach.privacy.redactor import Vault
from agentreach.protocol.canonical import digest, plain
from agentreach.protocol.events import CallStatus, Event, Purpose, TaskStatus
from agentreach.protocol.messages import Message, Reply, ToolCall, ToolDefinition
from agentreach.tracing.context_tree import ContextTree, Key, answer
from agentreach.tracing.pending_calls import Pending, PendingCalls
from agentreach.tracing.transcript import Preamble, Transcript, add_cost

_EMPTY_RESULTS = frozenset({"", "[]", "{}", "null", "None"})

Counted = Literal["asked", "answered", "run"]
"""What makes a tool call: a decision asks for it, a message answers it, or its run is seen."""

SeenPreambles = deque[tuple[Any, Preamble]]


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
    span_name: str | None = None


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


class ObservedTask:
    """Tell it what happened, in order, and `take` the events whenever you like.

    `start` may come at any point: what it is not told, it takes from the first model call.
    Tasks that share `clean` need not each search the same instructions for personal data.
    """

    def __init__(
        self,
        task_id: str,
        batch: str,
        vault: Vault,
        prices: PriceList,
        *,
        counted: Counted = "asked",
        clean: SeenPreambles | None = None,
    ) -> None:
        self.id = task_id
        self._place = {"task_id": task_id, "batch": batch}
        self._vault = vault
        self._prices = prices
        self._counted = counted
        self._events: list[Event] = []
        self._threads: dict[str, ContextTree] = {}
        self._pending = PendingCalls()
        self._preambles: SeenPreambles = deque(maxlen=8)
        self._clean = clean
        self._first: dict[str, Any] = {}
        self._output: str | None = None
        self._notes = 0

    def take(self) -> list[Event]:
        """The events since the last `take`."""
        events, self._events = self._events, []
        return events

    def start(self, source: str, time: float | None = None, **fields: Any) -> None:
        """`fields` are those of `TaskStarted`. Without a `case_id`, the request pairs the task."""
        given = _known(fields)
        for name in given.keys() & {"request", "case_id", "user_id", "agent", "tags", "attributes"}:
            given[name] = self._vault.value(plain(given[name]))
        known = {"mode": "live", **self._first, **given}
        known.setdefault("case_id", digest(known.get("request") or self.id))
        self._emit("task", source=source, time=time, **known)
        self._move(0, "planning", "executing", "running", "started", time=time)

    def message(self, message: Message, time: float | None = None, thread: str = "") -> None:
        """Add a message to the end of a thread: a user's turn, say, or a tool's result."""
        tree = self._thread(thread)
        ((call, pending),) = self._claim(tree.head.unanswered, [message])
        self._add(tree, message, call, pending, time)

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
        if call.purpose == "agent" and "model" not in self._first:
            self._first["model"] = call.model or (call.reply.model if call.reply else None)
            self._first["prompt_version"] = preamble.instructions_hash
            self._first["tools_version"] = preamble.tools_hash
        if call.reply is None:
            self.note("model_failed", {"model": call.model, "error": call.error}, call.time)
        else:
            self._decide(thread, call, call.reply, preamble)

    def tool_run(self, run: ToolRun) -> None:
        """Report an execution once it has ended."""
        if not (pending := self._pending.find_not_run(run.call)):
            hidden = self._vault.call(run.call)
            pending = self._pending.add(Pending(run.call, hidden, self._thread(run.thread)))
        self._pending.set_run(pending, run)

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
            pending.thread.move_to(pending.decision or pending.thread.head)
            self._record_call(pending.thread, pending, None, None)
        output = self._output if output is None else self._vault.text(output)
        ending = {"time": time, "output": output, "error_code": error_code}
        state = "done" if status == "done" else "failed"
        self._move(1, "executing", state, status, self._vault.text(reason), **ending)

    def _thread(self, name: str) -> ContextTree:
        if name not in self._threads:
            self._threads[name] = ContextTree(
                Transcript(self.id, self._place["batch"], self._vault.text(name))
            )
        return self._threads[name]

    def _emit(self, kind: str, **fields: Any) -> None:
        event: Any = {"kind": kind, **self._place, **_known(fields)}
        self._events.append(event)

    def _move(self, number: int, old: str, new: str, status: str, reason: str, **more: Any) -> None:
        states = {"from_state": old, "to_state": new, "status": status}
        self._emit("transition", number=number, reason=reason, **states, **more)

    def _preamble(self, text: str | None, tools: Sequence[ToolDefinition] | None) -> Preamble:
        real = (text, None if tools is None else list(tools))
        if preamble := _recall(self._preambles, real):
            return preamble
        # Once the vault follows a value, it may find more in the same text than another would.
        if not (preamble := None if self._vault.unsaved else _recall(self._clean or (), real)):
            hidden = tools and [ToolDefinition(**self._vault.schema(t.to_json())) for t in tools]
            preamble = Preamble.of(text and self._vault.text(text), hidden)
            if self._clean is not None and not self._vault.unsaved:
                self._clean.append((real, preamble))
        self._preambles.append((real, preamble))
        for hash, defined in (
            (preamble.instructions_hash, preamble.instructions),
            (preamble.tools_hash, preamble.tools_json),
        ):
            if hash:
                self._events.append({"kind": "definition", "hash": hash, "text": defined})
        return preamble

    def _redact(self, message: Message) -> Message:
        vault, data = self._vault, message.provider_data
        hidden = Message(
            message.role,
            message.text and vault.text(message.text),
            [vault.call(call) for call in message.tool_calls],
            message.tool_call_id,
            message.tool,
            [url if url.startswith("data:") else vault.text(url) for url in message.images],
            data and vault.value(plain(data)),
        )
        # Anthropic signs thinking together with its history, so a pseudonym in either voids it.
        if data and "anthropic" in data and vault.real_values:
            hidden.provider_data = None
        return hidden

    def _reach(self, thread: ContextTree, messages: Sequence[Message], time: float | None) -> None:
        """Make `messages` the thread's history, adding only those that are new at their place."""
        keys = thread.keys(messages)
        node = thread.longest_prefix(keys)
        new = messages[node.depth :]
        answers = self._claim(node.unanswered, new)
        self._settle(thread)
        thread.move_to(node)
        copies = _copies(keys, node.depth, thread.originals)
        for message, (call, pending), copied in zip(new, answers, copies, strict=True):
            self._add(thread, message, call, pending, time, copied)

    def _add(
        self,
        thread: ContextTree,
        message: Message,
        call: ToolCall | None,
        pending: Pending | None,
        time: float | None,
        copied: bool = False,
    ) -> None:
        if pending and (pending.run or self._counted != "run"):
            self._record_call(thread, pending, message, time)
            return
        hidden = self._redact(message)
        hidden.tool = (name := call.name if call else message.tool) and self._vault.text(name)
        step = thread.transcript.message(hidden, time)
        if copied:
            step["copied"] = True
        elif message.role == "user" and not thread.transcript.thread:
            self._first.setdefault("request", hidden.text)
        thread.append(message, step, hidden)
        self._events.append(step)

    def _claim(
        self, unanswered: Sequence[ToolCall], messages: Sequence[Message]
    ) -> list[tuple[ToolCall | None, Pending | None]]:
        """For each message: the call that it answers, and that call's entry if it still waits."""
        calls = []
        for message in messages:
            call, unanswered = answer(unanswered, message)
            calls.append(call)
        answers = []
        # From the end, since earlier results may be copies, and ids may repeat.
        for message, call in zip(reversed(messages), reversed(calls), strict=True):
            pending = None
            if message.role == "tool":
                sought = call or ToolCall(message.tool or "", {}, message.tool_call_id)
                pending = self._pending.take(sought, whole=call is not None)
            answers.append((call, pending))
        return answers[::-1]

    def _settle(self, thread: ContextTree) -> None:
        """Record the thread's finished runs that no message has shown."""
        for pending in self._pending.take_finished(thread):
            self._record_call(thread, pending, None, None)

    def _record_call(
        self, thread: ContextTree, pending: Pending, shown: Message | None, time: float | None
    ) -> None:
        run, call = pending.run, pending.redacted
        real = shown or Message("tool", (run and run.result) or "", (), call.id, pending.call.name)
        hidden = self._redact(real)
        status: CallStatus = "ok" if run or shown else "unknown"
        step: Any = thread.transcript.tool_call(
            ToolCall(call.name, call.args, real.tool_call_id or call.id),
            hidden.text,
            status,
            run.time if run else time,
        )
        if hidden.images:
            step |= {"images": hidden.images, "message_id": hidden.id}
        if run and run.latency_ms is not None:
            step["latency_ms"] = run.latency_ms
        if run and run.error is not None:
            error = self._vault.text(run.error)
            step |= {"status": "error", "error": error, "error_code": "ERR_EXECUTION_FAILED"}
        elif run and run.result is None and not shown:
            step["complete"] = False
        elif status == "ok" and hidden.text.strip() in _EMPTY_RESULTS:
            step["empty"] = True
        step |= (run and run.fields) or {}
        thread.append(real, step, hidden)
        self._events.append(step)

    def _decide(
        self, thread: ContextTree, call: ModelCall, reply: Reply, preamble: Preamble
    ) -> None:
        model, message = reply.model or call.model, self._redact(reply.message)
        hidden = Reply(message, reply.usage, reply.stop_reason, model, reply.cost_usd)
        step = thread.transcript.decision(hidden, preamble, call.time, call.purpose)
        add_cost(step, hidden, self._prices, call.model)
        if call.latency_ms is not None:
            step["latency_ms"] = call.latency_ms
        if call.error:
            step["error"] = self._vault.text(call.error)
        if call.span_name:
            step["span_name"] = self._vault.text(call.span_name)
        if not call.recorded:
            unique = digest(f"{self.id}/{call.thread}/{step['position']}")
            step["history_hash"] = step["context_hash"] = unique
        step.update(call.fields or {})  # type: ignore[typeddict-item]
        node = thread.append(reply.message, step, hidden.message)
        self._events.append(step)
        if call.purpose != "judge":
            for real, redacted in zip(reply.message.tool_calls, message.tool_calls, strict=True):
                self._pending.add(Pending(real, redacted, thread, node))
        if call.purpose == "agent" and hidden.message.text:
            self._output = hidden.message.text


def _copies(keys: list[Key], start: int, originals: Mapping[Key, int]) -> list[bool]:
    """For each message from `start` on, whether it only repeats one that was said before."""
    if originals.keys().isdisjoint(keys[start:]):
        return [False] * (len(keys) - start)
    said, copies = Counter(keys[:start]), []
    for key in keys[start:]:
        said[key] += 1
        copies.append(said[key] <= originals.get(key, 0))
    return copies


def _recall(seen: Iterable[tuple[Any, Preamble]], real: Any) -> Preamble | None:
    for other, preamble in seen:
        if other == real:
            return preamble
    return None


def _known(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}
