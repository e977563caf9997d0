import json
from collections import deque

from hypothesis import given
from hypothesis import strategies as st

from agentreach.pricing import PriceList
from agentreach.privacy.redactor import Redactor
from agentreach.protocol.messages import (
    Message,
    Reply,
    ToolCall,
    ToolDefinition,
    Usage,
    hash_history,
)
from agentreach.tracing.observed import ModelCall, ObservedTask, ToolRun
from agentreach.tracing.reading import TaskTrace

PHONE = "+1 415 555 2671"
ASK = Message("user", "Where is my order?")
DONE = Reply(Message("assistant", "Done."))


def observed(**options):
    return ObservedTask("t", "b", Redactor(b"key").vault(), PriceList(), **options)


def calling(*calls):
    return Message("assistant", "", [ToolCall(name, args, id) for name, args, id in calls])


def result(text, id=None):
    return Message("tool", text, tool_call_id=id)


def traced(task):
    task.finish()
    events = task.take()
    definitions = {event["hash"]: event["text"] for event in events if "hash" in event}
    return TaskTrace(
        {}, [event for event in events if "position" in event], [], [], [], definitions
    )


def calls_of(trace):
    return [(step["tool"], step["args"], step["text"], step["status"]) for step in trace.tool_calls]


def test_a_growing_conversation_is_stored_once_and_its_results_are_recovered():
    task, history = observed(), [Message("system", "Be brief."), ASK]
    for page in range(20):
        asked = calling(("search", {"page": page}, f"c{page}"))
        task.model_call(ModelCall(list(history), Reply(asked)))
        history += [asked, result(f"page {page}", f"c{page}")]
    task.model_call(ModelCall(history, DONE))
    trace = traced(task)
    assert len(trace.steps) == 1 + 21 + 20
    assert calls_of(trace)[7] == ("search", {"page": 7}, "page 7", "ok")
    assert trace.context(trace.decisions[-1]).instructions == "Be brief."


def test_results_find_their_calls_when_ids_repeat_or_are_empty():
    for id in ("same", None):
        task, asked = observed(), calling(("a", {"n": 1}, id), ("a", {"n": 2}, id))
        history = [ASK, asked, result("one", id), result("two", id)]
        task.model_call(ModelCall([ASK], Reply(asked)))
        task.model_call(ModelCall(history, Reply(again := calling(("a", {"n": 1}, id)))))
        task.model_call(ModelCall([*history, again, result("three", id)], DONE))
        assert [(args["n"], text) for _, args, text, _ in calls_of(traced(task))] == [
            (1, "one"),
            (2, "two"),
            (1, "three"),
        ]


def test_results_in_another_order_are_paired_by_id():
    task, asked = observed(), calling(("a", {}, "1"), ("b", {}, "2"))
    task.model_call(ModelCall([ASK], Reply(asked)))
    task.model_call(ModelCall([ASK, asked, result("B", "2"), result("A", "1")], DONE))
    assert calls_of(traced(task)) == [("b", {}, "B", "ok"), ("a", {}, "A", "ok")]


def test_a_trimmed_context_branches_and_counts_no_call_twice():
    task, poll = observed(), calling(("poll", {}, "same"))
    task.model_call(ModelCall([ASK], Reply(poll)))
    task.model_call(ModelCall([ASK, poll, result("wait", "same")], Reply(poll)))
    task.model_call(ModelCall([poll, result("wait", "same"), poll, result("ready", "same")], DONE))
    trace = traced(task)
    assert [text for _, _, text, _ in calls_of(trace)] == ["wait", "ready"]
    assert [step.get("copied") for step in trace.history(trace.decisions[-1])] == [True] * 3 + [
        None
    ]


def test_a_call_with_no_result_is_unknown_and_not_a_success():
    task = observed()
    task.model_call(ModelCall([ASK], Reply(calling(("refund", {}, "1")))))
    assert calls_of(traced(task)) == [("refund", {}, "", "unknown")]


def test_a_seen_run_gives_the_timing_and_the_message_gives_the_text():
    task, asked = observed(counted="run"), calling(("a", {}, "1"), ("untraced", {}, "2"))
    task.model_call(ModelCall([ASK], Reply(asked)))
    task.tool_run(ToolRun(ToolCall("a"), "raw", "timed out", latency_ms=30))
    task.model_call(ModelCall([ASK, asked, result("as shown", "1"), result("x", "2")], DONE))
    trace = traced(task)
    assert calls_of(trace) == [("a", {}, "as shown", "error")]
    assert trace.tool_calls[0]["latency_ms"] == 30


def test_contexts_that_were_not_recorded_equal_no_other():
    task = observed()
    for thread in "ab":
        task.model_call(ModelCall(None, DONE, thread=thread, recorded=False))
    assert len({step["history_hash"] for step in traced(task).decisions}) == 2


def test_a_failed_call_is_a_note_so_that_the_totals_stay_known():
    task = observed()
    task.model_call(ModelCall([ASK], None, error="429"))
    task.model_call(
        ModelCall([ASK], Reply(DONE.message, Usage(1000, 0)), model="gpt-4o", time=1.75e9)
    )
    events = task.take()
    assert [event["kind"] for event in events] == ["message", "note", "decision"]
    assert events[-1]["cost_usd"] == 0.0025


def test_no_field_keeps_personal_data():
    task, call = observed(), ToolCall("dial", {"number": PHONE}, "1")
    said = Message("assistant", PHONE, [call], provider_data={"x": [{"thinking": PHONE}]})
    tool = ToolDefinition("dial", f"Like {PHONE}", {"properties": {"address": {"type": "string"}}})
    asking = Message("user", PHONE, images=["https://example.com/a.png?token=abcdef123456"])
    task.model_call(ModelCall([asking], Reply(said), PHONE, [tool], error=PHONE, thread=PHONE))
    task.tool_run(ToolRun(call, PHONE, PHONE))
    task.note("seen", {"text": PHONE})
    task.score("check", True, detail=PHONE)
    task.start("test", request=PHONE, user_id=PHONE, tags=[PHONE], attributes={"a": PHONE})
    task.finish(reason=PHONE, output=PHONE)
    stored = json.dumps(task.take())
    assert "2671" not in stored and "abcdef123456" not in stored
    assert r"{\"address\":{\"type\":\"string\"}}" in stored


def test_instructions_known_to_be_clean_are_searched_again_for_a_value_that_a_task_learned():
    clean, instructions = deque(), "Deliver to 12 Elm Grove."
    observed(clean=clean).model_call(ModelCall([ASK], DONE, instructions))
    task = observed(clean=clean)
    task.message(Message("user", '{"address": "12 Elm Grove"}'))
    task.model_call(ModelCall(None, DONE, instructions))
    assert clean and "Elm" not in json.dumps(task.take())


messages = st.one_of(
    st.builds(Message, st.sampled_from(["user", "assistant"]), st.sampled_from("ab")),
    st.builds(result, st.sampled_from("xy"), st.sampled_from([None, "1", "2"])),
    st.sampled_from([None, "1", "2"]).map(lambda id: calling(("f", {}, id))),
)
replies = messages.filter(lambda message: message.role == "assistant")


@given(st.lists(st.tuples(st.integers(0, 8), st.lists(messages, max_size=3), replies), max_size=6))
def test_every_context_can_be_rebuilt_and_every_call_has_one_step(edits):
    task, history, contexts = observed(), [], []
    for keep, more, reply in edits:
        contexts.append(history[:keep] + more)
        task.model_call(ModelCall(contexts[-1], Reply(reply)))
        history = [*contexts[-1], reply]
    trace = traced(task)
    assert [step["position"] for step in trace.steps] == list(range(len(trace.steps)))
    assert len(trace.tool_calls) == sum(len(reply.tool_calls) for *_, reply in edits)
    for decision, context in zip(trace.decisions, contexts, strict=True):
        assert decision["history_hash"] == hash_history(context)
        assert hash_history(trace.context(decision).history) == hash_history(context)
