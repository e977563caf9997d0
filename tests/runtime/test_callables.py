import asyncio
import contextlib
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import openai
import pydantic
import pytest

import agentreach as ar
from agentreach.runtime.callables import FunctionAgent
from tests.provider_server import Answer, Provider, completion

ORDER = {"status": "shipped", "phone": "+1 415 555 2671"}
REFUND = {"tool": "refund", "args": {"order": "A1"}, "result": "refunded"}
effects = []


class Order(pydantic.BaseModel):
    status: str
    phone: str


class NoSuchOrder(Exception):
    pass


@ar.tool(effect="read")
def find(order: str) -> Order:
    effects.append(f"find {order}")
    if order == "A0":
        raise NoSuchOrder(order)
    return Order(**ORDER)


@ar.tool(effect="write")
def refund(order: str) -> str:
    effects.append(f"refund {order}")
    return "refunded"


@ar.tool(effect="write", name="refund")
async def refund_async(order: str) -> str:
    return refund.function(order)


@ar.tool(effect="write", needs_approval=True)
def close(order: str) -> str:
    effects.append(f"close {order}")
    return "closed"


def desk(body):
    """A synthetic model: the request is a tool and an order, and the answer is the result."""
    last = body["messages"][-1]
    if last["role"] == "tool":
        return completion(last["content"])
    tool, order = last["content"].split()
    return completion(None, (tool, {"order": order}, "call_0"))


@pytest.fixture(scope="module")
def server():
    with Provider() as provider:
        provider.always = desk
        yield provider


@pytest.fixture(autouse=True)
def _afresh(server):
    effects.clear()
    server.play()


@pytest.fixture
def client(ws, server):
    return ws.wrap(openai.OpenAI(base_url=server.url, api_key="k", max_retries=0))


@pytest.fixture
def support(ws, client):
    def support(request):
        messages = [{"role": "user", "content": request}]
        with ws.task(case_id=request):
            while True:
                reply = client.chat.completions.create(model="gpt-4.1", messages=messages)
                if not (said := reply.choices[0].message).tool_calls:
                    return said.content
                call = said.tool_calls[0]
                try:
                    tool = {"find": find, "refund": refund}[call.function.name]
                    result = tool(**json.loads(call.function.arguments))
                    text = result if isinstance(result, str) else result.model_dump_json()
                except NoSuchOrder as error:
                    text = f"No order {error}"
                messages += [said, {"role": "tool", "tool_call_id": call.id, "content": text}]

    return support


def replay(ws, function, cases=None, *, agent=None, **options):
    cases = cases or [ar.Case(id="c", request="refund A1", recorded=[REFUND])]
    runnable = FunctionAgent(function, side_effect_free=True, **agent or {})
    return ws.replay(runnable, cases, batch="again", progress=False, **options)


def rows(ws, query):
    return [tuple(row.values()) for row in ws.traces.rows(query)]


def test_a_hand_written_loop_is_captured_promoted_and_replayed_without_effects(ws, support):
    for request in ("find A1", "find A0", "refund A1"):
        support(request)
    assert effects == ["find A1", "find A0", "refund A1"]
    effects.clear()
    replay(ws, support, ws.promote("live"))
    assert effects == []
    tasks = rows(
        ws, "SELECT mode, status, model_calls, tool_calls FROM tasks WHERE batch = 'again'"
    )
    assert tasks == [("replay", "done", 2, 1)] * 3
    assert rows(ws, "SELECT count(*), bool_and(passed) FROM tasks") == [(6, True)]
    seen = "SELECT list(context_hash ORDER BY context_hash) FROM decisions GROUP BY batch"
    live, again = rows(ws, seen)
    assert live == again
    sources = "SELECT DISTINCT answered_by FROM tool_calls WHERE batch = 'again'"
    assert rows(ws, sources) == [("recording",)]


def test_a_value_that_the_model_was_shown_in_other_words_is_kept(ws, server, client):
    with ws.task():
        asked = [{"role": "user", "content": "find A1"}]
        said = client.chat.completions.create(model="m", messages=asked).choices[0].message
        shown = {"role": "tool", "tool_call_id": "call_0", "content": f"It is {find('A1').status}"}
        client.chat.completions.create(model="m", messages=[*asked, said, shown])
    ((text, kept),) = rows(ws, "SELECT text, provider_data FROM steps WHERE kind = 'tool_call'")
    assert text == "It is shipped"
    assert json.loads(kept)["returned"]["result"]["status"] == "shipped"
    assert ORDER["phone"] not in kept


def test_a_function_that_is_not_declared_harmless_runs_only_live(ws):
    agent = FunctionAgent(effects.append)
    with pytest.raises(ar.BadInput, match="side_effect_free=True"):
        ws.replay(agent, [ar.Case(id="c", request="Hi")], batch="again", progress=False)
    assert effects == []
    assert ws.run(agent, "Hi").status == "done"
    assert effects == ["Hi"]


def on_a_pool(request):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(refund, "A1").result()


def on_a_thread(request):
    results = []
    (thread := threading.Thread(target=lambda: results.append(refund("A1")))).start()
    thread.join()
    return results[0]


async def blocking_the_loop(request):
    return refund(order="A1")


async def in_an_executor(request):
    return await asyncio.get_running_loop().run_in_executor(None, refund, "A1")


async def awaiting(request):
    return await refund_async("A1")


def on_its_own_loop(request):
    return asyncio.run(refund_async("A1"))


def streaming(request):
    yield from refund("A1")


@pytest.mark.parametrize(
    "function",
    [
        on_a_pool,
        on_a_thread,
        blocking_the_loop,
        in_an_executor,
        awaiting,
        on_its_own_loop,
        streaming,
    ],
)
def test_a_write_obeys_the_mode_from_wherever_it_is_called(ws, function):
    replay(ws, function)
    assert effects == []
    assert rows(ws, "SELECT status, output, tool_calls FROM tasks") == [("done", "refunded", 1)]
    assert ws.run(FunctionAgent(function), "Go").output == "refunded"
    assert effects == ["refund A1"]


def test_a_shared_pool_serves_live_callers_after_a_replay(ws):
    with ThreadPoolExecutor(1) as pool:
        replay(ws, lambda request: pool.submit(refund, "A1").result())
        assert effects == []
        assert pool.submit(refund, "A2").result() == "refunded"
    assert effects == ["refund A2"]


def test_a_missing_call_diverges_even_if_the_function_swallows_everything(ws):
    def stubborn(request):
        for order in ("A2", "A1"):
            with contextlib.suppress(BaseException):
                refund(order)
        return "Done"

    replay(ws, stubborn)
    assert effects == []
    assert rows(ws, "SELECT status, passed FROM tasks") == [("diverged", None)]
    assert rows(ws, "SELECT args, status FROM tool_calls") == [('{"order":"A2"}', "missing")]


def test_a_function_that_outlasts_its_time_can_no_longer_write(ws):
    go, ended = threading.Event(), threading.Event()

    def slow(request):
        try:
            go.wait(30)
            refund("A1")
        finally:
            ended.set()

    assert ws.run(FunctionAgent(slow, max_seconds=0.05), "Go").error_code == "ERR_TIME_LIMIT"
    go.set()
    assert ended.wait(30)
    assert effects == []


def test_an_endless_loop_is_stopped(ws, server, support):
    server.play(*[completion(None, ("find", {"order": "A1"}, "a"))] * 9)
    task = ws.run(FunctionAgent(support, max_steps=3), "find A1")
    assert (task.error_code, len(server.requests)) == ("ERR_STEP_LIMIT", 3)


def test_an_outage_leaves_the_case_unscored_until_it_is_replayed_again(ws, server, support):
    server.play(desk, Answer({}, 503))
    cases = [
        ar.Case(id="c", request="refund A1", recorded=[REFUND], expect={"contains": "refunded"})
    ]
    replay(ws, support, cases)
    assert rows(ws, "SELECT error_code, passed FROM tasks") == [("ERR_MODEL_FAILED", None)]
    replay(ws, support, cases)
    assert rows(ws, "SELECT status, passed, model_calls FROM tasks") == [("done", True, 3)]


def test_a_spending_cap_holds(ws, server, support):
    cases = [ar.Case(id=str(n), request="refund A1", recorded=[REFUND]) for n in range(10)]
    replay(ws, support, cases, agent={"model": "openai:gpt-4.1"}, max_cost_usd=0.002)
    ((spent,),) = rows(ws, "SELECT sum(cost_usd) FROM decisions")
    assert 0.001 < spent <= 0.002


def test_each_turn_is_a_call_with_the_history(ws):
    def chat(request, history, user):
        effects.append(request)
        return f"{user.id}: {[message.text for message in history]} {request}"

    agent = FunctionAgent(chat)
    task = ws.run(agent, "a", user=ar.User("u7"))
    assert ws.reply(agent, task.id, "b").output == "u7: ['a', 'u7: [] a'] b"
    assert effects == ["a", "b"]
    with pytest.raises(ar.BadInput, match="history"):
        ws.run(FunctionAgent(lambda request: request), ["a", "b"])


def test_an_approval_parks_the_function_and_its_resume_repeats_no_write(ws):
    agent = FunctionAgent(lambda request: [refund("A1"), close("A1")], side_effect_free=True)
    task = ws.run(agent, "Go")
    assert (task.status, effects) == ("waiting", ["refund A1"])
    ws.approvals.approve(ws.approvals.pending()[0].id, by=ar.User("lead"))
    assert ws.resume(agent, task.id).output == ["refunded", "closed"]
    assert effects == ["refund A1", "close A1"]
    calls = rows(ws, "SELECT tool, answered_by FROM tool_calls ORDER BY position")
    assert calls == [("refund", "tool"), ("refund", "repeat"), ("close", "tool")]


@pytest.mark.parametrize("declared", [True, False])
def test_a_resume_that_goes_another_way_sends_nothing_new(ws, declared):
    def fickle(request):
        return [refund(str(time.time_ns())), close("A1")]

    agent = FunctionAgent(fickle, side_effect_free=declared)
    task = ws.run(agent, "Go")
    ws.approvals.approve(ws.approvals.pending()[0].id, by=ar.User("lead"))
    assert ws.resume(agent, task.id).status == "failed"
    assert len(effects) == 1


def test_permissions_hold_inside_the_function(ws):
    guarded = ar.tool(effect="write", roles="lead")(refund.function)
    task = ws.run(FunctionAgent(lambda request: guarded("A1")), "Go", user=ar.User("u7"))
    assert "may not use refund" in task.error
    assert effects == []


def test_a_function_can_shadow_an_agent(ws, support):
    live = ar.Agent("live", ar.FunctionModel(lambda messages: "No refund"))
    ws.run(live, "refund A1", shadow=FunctionAgent(support, side_effect_free=True))
    assert ws.wait_for_shadows(60)
    assert effects == []
    assert rows(ws, "SELECT batch, tool, answered_by FROM tool_calls") == [
        ("shadow", "refund", "stub")
    ]


def test_a_loop_that_rewords_its_request_and_its_results_is_replayed_exactly(ws, client):
    def wordy(request):
        asked = [{"role": "user", "content": f"find {request}"}]
        said = client.chat.completions.create(model="m", messages=asked).choices[0].message
        text = f"It is {find(request).status}"
        asked += [said, {"role": "tool", "tool_call_id": "call_0", "content": text}]
        return client.chat.completions.create(model="m", messages=asked).choices[0].message.content

    with ws.task("A1"):
        wordy("A1")
    replay(ws, wordy, ws.promote("live"))
    assert effects == ["find A1"]
    assert rows(ws, "SELECT output FROM tasks") == [("It is shipped",)] * 2


@pytest.mark.parametrize("where", ["directly", "on a pool", "in a captured task"])
def test_a_replayed_function_cannot_start_a_live_task(ws, where):
    model = ar.FunctionModel(lambda messages: ar.ToolCall("refund", {"order": "A1"}))

    def start(request):
        return ws.run(ar.Agent("inner", model, tools=[refund]), request).output

    def function(request):
        with ThreadPoolExecutor(1) as pool, contextlib.ExitStack() as stack:
            if where == "in a captured task":
                stack.enter_context(ws.task(request))
            return pool.submit(start, request).result() if where == "on a pool" else start(request)

    replay(ws, function)
    assert effects == []
    assert "cannot start" in rows(ws, "SELECT reason FROM tasks WHERE mode = 'replay'")[0][0]
    assert ws.run(lambda request: "live work goes on", "Go").status == "done"


def test_a_plain_function_is_an_agent(ws):
    assert ws.run(lambda request: request.upper(), "hi").output == "HI"
