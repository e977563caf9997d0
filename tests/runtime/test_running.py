import asyncio
import json
import logging
import subprocess
import sys
import threading
import time

import pytest
from pydantic import BaseModel

import agentreach as ar
from agentreach.state.expiry import HOUR, expire
from agentreach.tracing.reading import read_task
from tests.agents import (
    DOLLAR_A_THOUSAND,
    QUICK_RETRIES,
    agent_of,
    call,
    column,
    last_result,
    priced,
    with_settings,
)


@ar.tool(effect="read")
def query_order(order_id: str, with_logistics: bool = False) -> dict:
    """Look up an order."""
    return {"order_id": order_id, "status": "订单已发货"}


LOOKUP = call("query_order", order_id="1042")


def test_a_task_leaves_all_four_kinds_of_record(ws):
    agent = agent_of([query_order], priced("", LOOKUP), priced("Shipped.", output_tokens=5))
    task = ws.run(agent, "Where is 1042?", user=ar.User("u7", roles={"support"}))
    assert (task.status, task.output) == ("done", "Shipped.")
    trace = read_task(ws.traces, task.id)
    assert [(m["from_state"], m["to_state"]) for m in trace.transitions] == [
        ("new", "planning"),
        ("planning", "executing"),
        ("executing", "planning"),
        ("planning", "done"),
    ]
    assert [(c["args"], c["status"], c["attempts"]) for c in trace.tool_calls] == [
        ({"order_id": "1042"}, "ok", 1)
    ]
    assert (trace.task["input_tokens"], trace.task["output_tokens"]) == (2000, 5)
    assert trace.task["cost_usd"] is None
    assert all(trace.task[f"{part}_version"] for part in ("prompt", "tools", "code"))


def test_the_trace_rebuilds_exactly_what_the_model_saw(ws):
    seen = []

    def model(messages):
        seen.append(messages)
        return [LOOKUP, call("query_order", order_id="7")] if messages[-1].role == "user" else "ok"

    agent = ar.Agent("a", ar.FunctionModel(model), "Be brief.", [query_order])
    task = ws.reply(agent, ws.run(agent, ["one", "two"]).id, "three")
    trace = read_task(ws.traces, task.id)
    contexts = [trace.context(decision) for decision in trace.decisions]
    assert len(seen) == 6
    assert [[m.id for m in c.history] for c in contexts] == [[m.id for m in s[1:]] for s in seen]
    assert {c.instructions for c in contexts} == {seen[0][0].text}


def test_a_prompt_edit_changes_only_the_instructions_part_of_the_hash(ws):
    for batch, call_id in (("a", "x1"), ("b", "y2")):
        asks = ar.ToolCall("query_order", {"order_id": "1"}, call_id)
        ws.run(agent_of([query_order], asks, "ok", instructions=batch), "hi", batch=batch)
    parts = ("history_hash", "tools_hash", "instructions_hash", "context_hash")
    counts = [column(ws, f"select count(distinct {part}) from decisions")[0] for part in parts]
    assert counts == [2, 1, 2, 4]


def test_a_looping_agent_stops_after_20_decisions_a_turn(ws):
    task = ws.run(ar.Agent("a", ar.FunctionModel(lambda _: LOOKUP), tools=[query_order]), "go")
    assert (task.status, task.error_code) == ("failed", "ERR_STEP_LIMIT")
    assert column(ws, "select count(*) from decisions") == [20]
    assert ws.run(agent_of([], "1", "2", "3", max_steps=1), ["a", "b", "c"]).output == "3"


def test_parallel_calls_run_together_and_keep_their_order(ws):
    together = threading.Barrier(3, timeout=20)

    @ar.tool(effect="read")
    def meet(n: int):
        together.wait()
        time.sleep(0.03 * (3 - n))
        return n

    def listed(messages):
        return str([json.loads(m.text)["data"] for m in messages if m.role == "tool"])

    task = ws.run(agent_of([meet], [call("meet", n=n) for n in range(3)], listed), "go")
    assert task.output == "[0, 1, 2]"


def test_both_forms_work_inside_a_running_loop(ws):
    agent = agent_of([query_order], LOOKUP, "ok")

    async def both():
        return ws.run(agent, "hi").output, (await ws.arun(agent, "hi")).output

    assert asyncio.run(both()) == ("ok", "ok")


def test_a_used_id_resumes_and_refuses_another_request_or_user(ws):
    agent = agent_of([query_order], LOOKUP, "ok")
    assert ws.run(agent, "hi", task_id="t") == ws.run(agent, "hi", task_id="t")
    assert column(ws, "select count(*) from decisions") == [2]
    with pytest.raises(ar.BadInput, match="another request"):
        ws.run(agent, "bye", task_id="t")
    with pytest.raises(ar.BadInput, match="another user"):
        ws.run(agent, "hi", task_id="t", user=ar.User("other"))


def test_odd_characters_and_nan_are_saved_and_replayed(ws):
    class Reading(BaseModel):
        low: float = float("nan")
        high: float = float("inf")

    @ar.tool(effect="read")
    def odd():
        return {"text": "a\0b\ud83d", "reading": Reading(), "big": 2**70}

    agent = agent_of([odd], call("odd"))
    expected = {"text": "a\0b\ufffd", "reading": {"low": "NaN", "high": "Infinity"}, "big": 2**70}
    assert last_result(ws.run(agent, "go \udc00\0"))["data"] == expected
    ws.promote("live")
    assert ws.replay(agent, "live", batch="again").passed == 1
    assert column(ws, "select count(distinct history_hash) from decisions") == [2]


def test_half_a_surrogate_pair_in_signed_reasoning_does_not_fail_the_task(ws):
    signed = {"thinking": [{"thinking": "a\ud83d", "signature": "s"}], "k\ud83d": 1}
    reply = ar.Reply(ar.Message("assistant", "Hello", provider_data=signed))
    assert ws.run(ar.Agent("a", ar.FunctionModel(lambda _: reply)), "Hi").output == "Hello"
    (stored,) = column(ws, "select provider_data from steps where kind = 'decision'")
    assert json.loads(stored)["thinking"] == [{"thinking": "a\ufffd", "signature": "s"}]


def test_storage_grows_in_line_with_turns(tmp_path):
    @ar.tool(effect="read")
    def page(n: int):
        return f"{n} " + "x" * 2000

    def stored(turns):
        ws = ar.Workspace(tmp_path / str(turns))
        moves = [call("page", n=n) for n in range(turns)]
        ws.run(agent_of([page], *moves, "ok", max_steps=turns + 1, budget=None), "go")
        return sum(path.stat().st_size for path in (ws.path / "traces/inbox").iterdir())

    assert stored(200) / stored(100) == pytest.approx(2, abs=0.05)


def test_no_call_runs_from_a_reply_that_was_cut_off(ws):
    cut = ar.Reply(ar.Message("assistant", "", [LOOKUP]), stop_reason="length")
    task = ws.run(agent_of([query_order], cut), "go")
    assert last_result(task)["error"]["name"] == "ERR_REPLY_CUT_OFF"
    half = ar.Reply(ar.Message("assistant", "It is"), stop_reason="length")
    assert ws.run(agent_of([], half), "go").status == "failed"


def test_a_filtered_answer_is_not_done(ws):
    half = ar.Reply(ar.Message("assistant", "It is"), stop_reason="refusal")
    assert ws.run(agent_of([], half), "go").status == "failed"


def test_streamed_text_has_real_values_however_it_is_cut(ws):
    class LetterByLetter:
        name = "echo"

        async def chat(self, messages, tools=(), *, on_text):
            for letter in messages[-1].text:
                on_text(letter)
            return ar.Reply(ar.Message("assistant", messages[-1].text))

    pieces, request = [], "Call 13812345678 [now"
    ws.run(ar.Agent("a", LetterByLetter()), request, on_text=pieces.append)
    assert ("".join(pieces), pieces[0]) == (request, "C")


def test_a_model_outage_is_retried_and_can_be_resumed(ws):
    ws, failures = with_settings(ws, QUICK_RETRIES), iter(range(6))

    def flaky(messages):
        if next(failures, None) is not None:
            raise ConnectionResetError
        return "back"

    agent = agent_of([query_order], LOOKUP, flaky)
    task = ws.run(agent, "go")
    assert (task.status, task.error_code) == ("failed", "ERR_MODEL_FAILED")
    assert ws.resume(agent, task.id).output == "back"
    assert column(ws, "select attempts from decisions order by position") == [1, 3]
    assert column(ws, "select status from tasks") == ["done"]


@pytest.mark.parametrize(
    ("limit", "code"),
    [
        ({"max_steps": 3}, "ERR_STEP_LIMIT"),
        ({"max_tokens": 3000}, "ERR_TOKEN_LIMIT"),
        ({"max_cost_usd": 3}, "ERR_COST_LIMIT"),
    ],
)
def test_limits_hold_across_resumes(ws, limit, code):
    @ar.tool(effect="write", needs_approval=True)
    def pay(n: int):
        return n

    ws = with_settings(ws, DOLLAR_A_THOUSAND)
    agent = agent_of([pay], *(priced("", call("pay", n=n)) for n in range(9)), **limit)
    task = ws.run(agent, "go")
    while task.status == "waiting":
        ws = ar.Workspace(ws.path)
        ws.approvals.approve(ws.approvals.pending()[0].id, by=ar.User("lead"))
        task = ws.resume(agent, task.id)
    assert task.error_code == code
    assert column(ws, "select count(*) from decisions") == [3]


def test_a_time_limit_stops_a_stuck_model(ws):
    async def stuck(messages):
        await asyncio.sleep(600)

    task = ws.run(ar.Agent("a", ar.FunctionModel(stuck), max_seconds=0.05), "go")
    assert task.error_code == "ERR_TIME_LIMIT"


def test_a_cost_limit_on_an_unpriced_model_refuses_to_start(ws):
    with pytest.raises(ar.BadInput, match="no known price"):
        ws.run(agent_of([], "hi", max_cost_usd=1), "go")
    assert ws.tasks.overview() == []


def test_finished_state_expires_in_stages_and_waiting_state_never(ws):
    @ar.tool(effect="write", needs_approval=lambda call: call.args["n"] > 1)
    def pay(n: int):
        return n

    small, large = (agent_of([pay], call("pay", n=n)) for n in (1, 2))
    done, waiting = ws.run(small, "go"), ws.run(large, "go")
    ws.run(small, "go", task_id="named")
    store = ws.engine.store

    def after(hours):
        expire(store, ws.settings.state, time.time() + hours * HOUR)
        return {key.partition(":")[0] for key in store.entries(done.id)}

    assert after(71) == {"step", "write"}
    assert after(73) == {"write"}
    assert after(169) == set()
    assert store.get(done.id) is None
    assert ws.resume(large, waiting.id).status == "waiting"
    with pytest.raises(ar.BadInput, match="expired"):
        ws.run(small, "go", task_id="named")


def test_a_cancelled_task_starts_no_further_write(ws):
    paid = []

    @ar.tool(effect="write")
    def pay(n: int):
        paid.append(n)
        ws.tasks.cancel("t", reason="wrong customer")

    task = ws.run(agent_of([pay], call("pay", n=1), call("pay", n=2)), "go", task_id="t")
    assert (task.status, task.error_code, paid) == ("failed", "ERR_CANCELLED", [1])
    assert column(ws, "select status from tasks") == ["failed"]
    assert column(ws, "select count(*) from tool_calls") == [1]


def test_an_interrupted_task_resumes_without_repeating_a_step(ws):
    interrupts = [KeyboardInterrupt()]

    async def model(messages):
        if messages[-1].role == "tool" and interrupts:
            raise interrupts.pop()
        return LOOKUP if messages[-1].role == "user" else "ok"

    agent = ar.Agent("a", ar.FunctionModel(model), tools=[query_order])
    with pytest.raises(KeyboardInterrupt):
        ws.run(agent, "go", task_id="t")
    assert "resume it" in ws.tasks.overview("running")[0]["note"]
    assert ws.resume(agent, "t").output == "ok"
    assert column(ws, "select count(*) from messages") == [4]


def test_logs_are_json_with_task_step_and_node(ws, caplog):
    with caplog.at_level(logging.INFO, "agentreach"):
        task = ws.run(agent_of([query_order], LOOKUP), "go")
    (line,) = [
        json.loads(text) for text in caplog.messages if '"tool_call"' in text and task.id in text
    ]
    assert (line["task_id"], line["step"], line["node"]) == (task.id, 2, "main")


def test_an_agent_process_loads_no_analysis_library(tmp_path):
    program = """
import atexit, sys
heavy = {"pandas", "plotly", "deepdiff", "papermill", "scipy"}
atexit.register(lambda: print(sorted(heavy & set(sys.modules))))
import agentreach as ar
ar.Workspace(".").run(ar.Agent("a", ar.FunctionModel(lambda messages: "hi")), "go")
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True)
    assert (done.stdout.strip(), done.stderr) == (b"[]", b"")
    assert not list((tmp_path / "traces/inbox").iterdir())
