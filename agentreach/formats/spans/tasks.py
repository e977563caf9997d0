"""The one path from a trace's spans to a run."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Any

from agentreach.dialects import openai_chat, parts
from agentreach.formats import shapes
from agentreach.formats.runs import Happening, Run, Said, amount, flattened, milliseconds
from agentreach.formats.shapes import first, parsed
from agentreach.formats.spans import conventions
from agentreach.formats.spans.content import Content, Entries, read_tool_run
from agentreach.formats.spans.conventions import error_of, metadata_of, text
from agentreach.formats.spans.platforms import TOTAL_COST, WHOLE_TRACE
from agentreach.formats.spans.span import Span
from agentreach.protocol.errors import BadInput
from agentreach.protocol.messages import Message, Reply
from agentreach.tracing.observed import ModelCall, ToolRun

MAX_SPAN_DEPTH = 1000

_REQUEST_KEYS = ("question", "query", "input", "prompt", "message", "request", "task")


class _Tree:
    def __init__(self, spans: list[Span]) -> None:
        self.spans = sorted(spans, key=lambda span: (span.start or 0, span.end or 0))
        self.kinds = {span: conventions.kind_of(span) for span in spans}
        self._by_id: dict[str | None, Span] = {span.id: span for span in spans}
        self.roots = [span for span in self.spans if span.parent not in self._by_id]

    def of_kind(self, kind: str) -> list[Span]:
        return [span for span in self.spans if self.kinds[span] == kind]

    def ancestors(self, span: Span) -> Iterator[Span]:
        """The model, tool and agent spans around a span, from the inside out."""
        for _ in range(MAX_SPAN_DEPTH):
            if span.parent not in self._by_id:
                return
            if self.kinds[span := self._by_id[span.parent]] != "other":
                yield span
        raise BadInput(f"spans are nested over {MAX_SPAN_DEPTH} deep, or are their own ancestors")

    def model_calls(self) -> dict[Span, list[Span]]:
        """Each innermost model span, with the layers of instrumentation that record just it.

        The outer layers repeat its usage, but may have content that it lacks.
        """
        around = {
            span: list(takewhile(lambda outer: self.kinds[outer] == "model", self.ancestors(span)))
            for span in self.of_kind("model")
        }
        wrappers = {outer for outers in around.values() for outer in outers}
        calls = {span: outers for span, outers in around.items() if span not in wrappers}
        inside: defaultdict[Span, int] = defaultdict(int)
        for outer in (outer for outers in calls.values() for outer in outers):
            inside[outer] += 1
        return {
            span: [span, *(outer for outer in outers if inside[outer] == 1)]
            for span, outers in calls.items()
        }

    def owner(self, span: Span) -> str:
        """The agent that a span works for, or the tool that it runs within."""
        for outer in self.ancestors(span):
            if self.kinds[outer] != "model":
                return text(outer, "gen_ai.agent.name", "agent_name") or outer.name
        return ""


@dataclass
class _Conversation:
    """What one thread's last model call leaves for the next."""

    name: str
    last: ModelCall | None = None
    history: Sequence[Message] = ()
    entries: Entries = field(default_factory=list)
    messages: list[Message] = field(default_factory=list)

    def read(self, entries: Entries) -> list[Message] | None:
        """Most inputs extend the one before, whose messages need not be read again."""
        done = len(self.entries) if entries[: len(self.entries)] == self.entries else 0
        if (new := shapes.read_messages(entries[done:])) is None:
            return None
        self.entries, self.messages = entries, [*self.messages, *new] if done else new
        return self.messages


def read_trace(spans: list[Span]) -> Run | None:
    """None for a trace with no model call and no tool in it."""
    tree = _Tree(spans)
    happenings = list(_in_causal_order(list(_happenings(tree))))
    if not happenings:
        return None
    source, trace_id = spans[0].source, spans[0].trace_id
    run = Run(source, trace_id, happenings, labels=lambda: _labels(tree))
    # Langfuse's types decide what is a tool call. Elsewhere, tools may simply not be traced.
    run.counted = "run" if tree.of_kind("tool") or source == "langfuse" else "answered"
    run.started = min((span.start for span in spans if span.start), default=None)
    run.ended = max((span.end for span in spans if span.end), default=None)
    roots = [span for span in tree.roots if span.id != WHOLE_TRACE]
    if roots and (error := error_of(roots[-1])):
        run.status, run.reason = "failed", error
        is_model = tree.kinds[roots[-1]] == "model"
        run.error_code = "ERR_MODEL_FAILED" if is_model else None
    _describe(run, tree)
    return run


def _happenings(tree: _Tree) -> Iterator[ModelCall | ToolRun]:
    calls = tree.model_calls()
    # A tool that holds model calls has its result only after them.
    hosts = {outer for span in calls for outer in tree.ancestors(span)} - calls.keys()
    steps = [span for span in tree.spans if span in calls or tree.kinds[span] == "tool"]
    steps.sort(key=lambda span: (span.end if span in hosts else span.start) or 0)
    threads: dict[tuple[str, str], _Conversation] = {}
    latest: dict[str, str] = {}
    for span in steps:
        owner = tree.owner(span)
        if span in calls:
            key = (owner, str(metadata_of(span).get("langgraph_node") or ""))
            if key not in threads:
                threads[key] = _Conversation(_thread_name(key, next(iter(threads), None)))
            latest[owner] = threads[key].name
            yield _model_call(calls[span], threads[key])
        elif not _repeats_its_parent(tree, span):
            run = read_tool_run(span)
            run.thread = latest.get(owner, "")
            yield run


def _thread_name(key: tuple[str, str], main: tuple[str, str] | None) -> str:
    """The first agent's first node has the main thread, and the others are named from there."""
    owner, node = key
    if main is None:
        return ""
    return "/".join(filter(None, ["" if owner == main[0] else owner, node])) or "outside"


def _in_causal_order(happenings: list[ModelCall | ToolRun]) -> Iterator[Happening]:
    """Clocks differ, so a run may seem to start after the model call that was shown its result."""
    runs: defaultdict[str | None, deque[ToolRun]] = defaultdict(deque)
    for run in happenings:
        if isinstance(run, ToolRun):
            runs[run.call.id].append(run)
    awaited: set[str | None] = set()
    for step in happenings:
        if isinstance(step, ToolRun):
            if (queue := runs[step.call.id]) and queue[0] is step:
                awaited.discard(step.call.id)
                yield queue.popleft()
            continue
        for message in (step.messages or ()) if awaited else ():
            if message.tool_call_id in awaited and runs[message.tool_call_id]:
                awaited.remove(message.tool_call_id)
                yield runs[message.tool_call_id].popleft()
        yield step
        if step.reply:
            awaited.update(call.id for call in step.reply.message.tool_calls if call.id)


def _repeats_its_parent(tree: _Tree, span: Span) -> bool:
    """A tool is traced twice when both its framework and its server are instrumented."""
    if span.name == "execute_tool (merged)":
        return True
    outer = next(tree.ancestors(span), None)
    if not outer or tree.kinds[outer] != "tool":
        return False
    return read_tool_run(outer).call.signature == read_tool_run(span).call.signature


def _found(values: Iterator[Any]) -> Any:
    for value in values:
        if value is not None:
            return value
    return None


def _model_call(layers: list[Span], thread: _Conversation) -> ModelCall:
    span, contents = layers[0], [Content(layer) for layer in layers]
    messages = _found(thread.read(entries) for content in contents for entries in content.inputs())
    messages = messages or _found(map(Content.prompt, contents))
    said = _found(map(Content.reply, contents)) or _found(map(Content.answer, contents))
    call = ModelCall(
        messages,
        _reply(said, layers, contents[0]),
        _found(map(Content.instructions, contents)),
        _found(map(Content.tools, contents)),
        _found(map(conventions.asked_model, layers)),
        span.start,
        milliseconds(span.start, span.end),
        error_of(span),
        thread=thread.name,
        recorded=bool(messages and said),
        span_name=span.name,
    )
    if call.error and not said and not (call.reply and call.reply.usage.input_tokens):
        call.reply, call.recorded = None, True
    _fill_in(call, thread, contents, said is not None)
    if call.reply:
        thread.last = call
        thread.history = [*call.messages, call.reply.message] if call.messages else ()
    return call


def _fill_in(call: ModelCall, thread: _Conversation, contents: list[Content], said: bool) -> None:
    """Complete a call that was logged with only a part of its input, or none."""
    messages, last = call.messages, thread.last
    if not messages:
        if last:
            system = "".join(m.text for m in thread.history[:1] if m.role == "system")
            call.instructions = call.instructions or last.instructions or system or None
            call.tools = call.tools or last.tools
            unreadable = any(content.has_input for content in contents)
            call.recorded = said and last.recorded and not unreadable
        return
    opening = next((m for m in messages if m.role == "tool" or m.tool_calls), None)
    if opening and opening.role == "tool":
        if (
            last
            and thread.history
            and all(m.role == "system" for m in messages[: messages.index(opening)])
        ):
            # The provider keeps the conversation, and is sent only what is new.
            call.messages = [*thread.history, *messages[messages.index(opening) :]]
            call.instructions = call.instructions or last.instructions
        else:
            call.recorded = False


def _reply(said: Reply | None, layers: list[Span], content: Content) -> Reply:
    said = said or Reply(Message("assistant"))
    stop = said.stop_reason or openai_chat.read_stop(content.finish_reason())
    usage = _found(map(conventions.usage_of, layers)) or said.usage
    tier = parts.service_tier(*map(conventions.tier_of, layers), said.usage.service_tier)
    for_an_hour = said.usage.cache_write_1h_tokens
    if (usage.cache_write_1h_tokens, usage.service_tier) != (for_an_hour, tier):
        usage = replace(usage, cache_write_1h_tokens=for_an_hour, service_tier=tier)
    return Reply(
        said.message,
        usage,
        parts.settle_stop(stop, said.message),
        _found(map(conventions.answering_model, layers)) or said.model,
        _found(map(conventions.cost_of, layers)) or said.cost_usd,
    )


def _describe(run: Run, tree: _Tree) -> None:
    agents = tree.of_kind("agent")
    outer = [*tree.roots, *agents[:1], *tree.of_kind("model")[:1]]

    def stated(*names: str) -> str | None:
        return next(filter(None, (text(span, *names) for span in outer)), None)

    tags = _found(parsed(span.attributes.get("tag.tags")) for span in tree.roots)
    total = _found(span.attributes.get(TOTAL_COST) for span in tree.roots)
    run.fields = {
        "request": _request(run, tree.roots),
        "agent": stated("gen_ai.agent.name") or next((s.name for s in outer if s.name), None),
        "user_id": stated("user.id", "enduser.id"),
        "case_id": stated("case_id", "case.id", "reference_example_id"),
        "tags": [str(tag) for tag in tags] if isinstance(tags, list) else None,
    }
    run.attributes = {
        "trace_id": run.key,
        "session_id": stated("session.id", "gen_ai.conversation.id"),
        "recorded_cost_usd": amount(total, "the total cost"),
        "spans": sum(span.id != WHOLE_TRACE for span in tree.spans),
    }


def _request(run: Run, roots: list[Span]) -> str | None:
    """What the application was asked, which unlike a prompt survives a change of template."""
    call = next((h for h in run.happenings if isinstance(h, ModelCall)), None)
    history = (call and call.messages) or ()
    turns = [message.text for message in history if message.role == "user"]
    if len(turns) > 1 and any(message.role == "assistant" for message in history):
        run.turns = turns
    for root in roots:
        given = None if conventions.kind_of(root) == "model" else root.attributes
        request = given and parsed(first(given, *conventions.INPUTS))
        if isinstance(request, dict):
            request = first(request, *_REQUEST_KEYS)
        if isinstance(request, str) and request.strip()[:1] not in ("", "{", "["):
            if not history:
                run.happenings.insert(0, Said(Message("user", request), root.start))
            return request
    return turns[-1] if turns else None


def _labels(tree: _Tree) -> dict[str, Any]:
    labels: dict[str, Any] = {}
    for span in [*tree.roots, *tree.spans]:
        own = {**span.resource, **span.attributes, "metadata": metadata_of(span)}
        for name, value in flattened(own).items():
            labels.setdefault(name, value)
    return labels
