import json
import re
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import agentreach as ar
from agentreach.protocol.canonical import canonical_json
from agentreach.protocol.tokens import estimate_tokens
from agentreach.runtime.context.budget import surely_under
from agentreach.runtime.context.cutting import pages_of, tokens_of
from agentreach.testing import ScriptedModel, failure
from agentreach.tracing.reading import read_task
from tests.agents import DOLLAR_A_THOUSAND, agent_of, call, column, last_result, with_settings

PAGER = "read_result_page"


def orders(count):
    return [{"id": n, "buyer": {"tier": "gold", "bio": "word " * 40}} for n in range(count)]


def finder(data, **contract):
    return ar.tool(effect="read", name="find", **contract)(lambda: data)


def shown(ws, data, budget=None, **contract):
    agent = agent_of([finder(data, **contract)], call("find"), budget=budget or ar.Budget())
    return last_result(ws.run(agent, "go"))


def follow_up(text):
    """The call that a shortened result suggests first."""
    found = re.search(r'result=\\"([\w-]+)\\", page=(\d+)', text)
    return found and call(PAGER, result=found[1], page=int(found[2]))


def reader(messages):
    """Reads every page of what `find` returns, and answers with their data."""
    results = [message.text for message in messages if message.role == "tool"]
    if not results:
        return call("find")
    more = "Next:" in results[-1] and follow_up(results[-1])
    return more or json.dumps([json.loads(text)["data"] for text in results])


def assert_replay_sees_the_same(ws, agent):
    assert ws.replay(agent, ws.promote("live"), batch="again", progress=False).passed == 1
    contexts = "SELECT list(context_hash ORDER BY thread, position) FROM decisions GROUP BY batch"
    live, again = column(ws, contexts)
    assert live == again


@pytest.mark.parametrize(("count", "contract"), [(5, {"fields": ["id"]}), (25, {})])
def test_a_small_result_stays_whole_as_does_a_middling_one_with_no_fields(ws, count, contract):
    assert shown(ws, orders(count), **contract) == {
        "status": "ok",
        "data": orders(count),
        "error": None,
    }


def test_a_middling_result_is_cut_to_its_fields_and_says_so(ws):
    result = shown(ws, orders(25), fields=["id", "buyer.tier"], most_items=3)
    assert result["data"] == [{"id": n, "buyer": {"tier": "gold"}} for n in range(25)]
    assert (result["complete"], result["missing"]) == (False, ["the fields buyer.bio"])
    assert PAGER in result["note"]
    (row,) = ws.traces.rows("SELECT result, shown, shortened FROM tool_calls")
    assert (json.loads(row["result"])["data"], row["shortened"]) == (orders(25), True)
    assert json.loads(row["shown"]) == result


def test_fields_that_match_nothing_cut_nothing(ws):
    assert shown(ws, orders(25), fields=["order_id"])["data"] == orders(25)


def test_a_large_result_is_reduced_by_its_rule_from_settings_too(ws):
    ws = with_settings(ws, "tools: {find: {fields: [orders.id, total], most_items: 2}}")
    summariser = ScriptedModel("unused")
    result = shown(ws, {"orders": orders(900), "total": 900}, ar.Budget(summariser=summariser))
    assert result["data"] == {"orders": [{"id": 0}, {"id": 1}], "total": 900}
    assert result["missing"][1] == "the last 898 of the 900 items of data.orders"
    assert summariser.requests == []


def test_only_the_named_model_summarises_and_its_cost_survives_a_resume(ws):
    ws = with_settings(ws, DOLLAR_A_THOUSAND)
    summary = ar.Reply(ar.Message("assistant", "200 gold buyers"), ar.Usage(1000, 0))
    budget = ar.Budget(summariser=ScriptedModel(summary, name="function"))
    result = shown(ws, orders(200), budget, fields=["buyer"])
    assert (result["data"], "summary" in result["missing"][0]) == ("200 gold buyers", True)
    assert column(ws, "SELECT cost_usd FROM decisions WHERE purpose = 'summariser'") == [1]
    gate = ar.tool(effect="write", name="gate", needs_approval=True)(lambda: 1)
    tools = [finder(orders(200), fields=["buyer"]), gate]
    agent = agent_of(tools, [call("find"), call("gate")], budget=budget, max_cost_usd=1)
    task = ws.run(agent, "go")
    ws.approvals.approve(ws.approvals.pending()[0].id, by=ar.User("lead"))
    assert ws.resume(agent, task.id).error_code == "ERR_COST_LIMIT"


@pytest.mark.parametrize("summariser", [None, ScriptedModel(failure("empty_reply"))])
def test_with_no_summary_the_declared_fields_are_paged(ws, summariser):
    tools, budget = [finder(orders(900), fields=["id"])], ar.Budget(summariser=summariser)
    pages = json.loads(
        ws.run(ar.Agent("a", ar.FunctionModel(reader), "", tools, budget=budget), "go").output
    )
    assert len(pages) > 1
    assert [item for page in pages for item in page] == [{"id": n} for n in range(900)]


def test_the_model_pages_through_the_rest_live_and_in_a_replay(ws):
    model = ScriptedModel(lambda request: reader(request.messages))
    agent = ar.Agent("a", model, tools=[finder({"orders": orders(100), "total": 100})])
    pages = json.loads(ws.run(agent, "go").output)
    assert [order for page in pages for order in page["orders"]] == orders(100)
    assert max(estimate_tokens(m.text) for m in model.requests[-1].messages) <= 2000
    offered = [[tool.name for tool in request.tools] for request in model.requests[:2]]
    assert offered == [["find"], ["find", PAGER]]
    assert_replay_sees_the_same(ws, agent)


def test_a_page_that_is_not_there_is_an_error_that_the_model_can_mend(ws):
    def too_far(messages):
        return call(PAGER, result=follow_up(messages[-1].text).args["result"], page=99)

    result = last_result(ws.run(agent_of([finder(orders(100))], call("find"), too_far), "go"))
    assert "has pages 1 to" in result["error"]["message"]


def test_with_the_budget_off_nothing_is_cut(ws):
    agent = agent_of([finder(orders(900), fields=["id"])], call("find"), budget=None)
    assert last_result(ws.run(agent, "go"))["data"] == orders(900)


VALUES = st.recursive(
    st.integers() | st.text(max_size=300),
    lambda inner: (
        st.lists(inner, max_size=9) | st.dictionaries(st.text(max_size=5), inner, max_size=5)
    ),
)


@settings(max_examples=40)
@given(st.lists(VALUES, min_size=1, max_size=8))
def test_pages_fit_and_lose_nothing(data):
    pages = pages_of(data, 150)
    assert max(map(tokens_of, pages)) <= 150
    if isinstance(pages[0], str):
        assert "".join(pages) == canonical_json(data)
    else:
        assert [item for page in pages for item in page] == data


@given(st.text("a0 .\n订😀", min_size=10) | st.text(min_size=10))
def test_the_shortcut_never_takes_a_text_for_smaller_than_its_estimate(text):
    assert not surely_under(len(text), estimate_tokens(text) - 1)


def worker(steps, words=200, chatter=0, write_at=None, **options):
    """Reads `steps` documents, two at a time. It counts in its own words, which may be trimmed."""
    read = ar.tool(effect="read", name="read")(lambda n: f"document {n} " + "word " * words)
    gate = ar.tool(effect="write", name="gate", needs_approval=True)(lambda: "done")

    def decide(request):
        said = [m.text for m in request.messages if m.role == "assistant"]
        n = int(said[-1].split()[0]) + 1 if said else 0
        calls = [
            call("read", n=2 * n),
            call("gate") if n == write_at else call("read", n=2 * n + 1),
        ]
        message = ar.Message("assistant", f"{n} " + "blah " * chatter, calls if n < steps else [])
        message.provider_data = {"signed": n}
        sent = sum(estimate_tokens(m.text + m.action) + 4 for m in request.messages)
        return ar.Reply(message, ar.Usage(sent + 150, 20 + chatter))

    model = ScriptedModel(decide)
    return ar.Agent("a", model, "Be brief.", [read, gate], steps + 1, **options), model.requests


def compactions(ws):
    sql = "SELECT facts FROM notes WHERE topic = 'compacted' AND batch = 'live' ORDER BY position"
    return [json.loads(facts) for facts in column(ws, sql)]


def assert_well_formed(requests, limit):
    for request in requests:
        messages = request.messages
        assert messages[0].text.startswith("Be brief.")
        assert "The request" in [message.text for message in messages]
        asked = [call.id for message in messages for call in message.tool_calls]
        assert asked == [message.tool_call_id for message in messages if message.role == "tool"]
        assert sum(estimate_tokens(message.text) for message in messages) <= limit


def test_old_results_go_first_rarely_and_can_still_be_read(ws):
    agent, requests = worker(30, words=400, budget=ar.Budget(12_000))
    task = ws.run(agent, "The request")
    assert_well_formed(requests, 12_000)
    assert 1 <= len(compactions(ws)) <= 3
    assert {facts["summarised_messages"] for facts in compactions(ws)} == {0}
    trace = read_task(ws.traces, task.id)
    for decision, request in zip(trace.decisions, requests, strict=True):
        assert trace.context(decision).history == request.messages[1:]
    rewritten = next(r.messages for r in requests if "removed to save room" in str(r.messages))
    assert not any(message.provider_data for message in rewritten[3:])
    assert_replay_sees_the_same(ws, agent)
    again = ScriptedModel(follow_up(rewritten[3].text), lambda request: request.messages[-1].text)
    ws.fork(agent.but(model=again), task.id, step=trace.decisions[-1]["position"], progress=False)
    assert "document 0 word" in again.requests[-1].messages[-1].text


@pytest.mark.parametrize("summary", [None, "All went well."])
def test_old_turns_are_summarised_last_and_never_the_request(ws, summary):
    summariser = summary and ScriptedModel(summary)
    budget = ar.Budget(3000, summariser=summariser)
    agent, requests = worker(30, words=2, chatter=150, budget=budget)
    assert ws.run(agent, "The request").status == "done"
    assert_well_formed(requests, 3000)
    assert 2 <= len(compactions(ws)) <= 5
    assert (summary or "of them, shortened") in requests[-1].messages[2].text
    assert_replay_sees_the_same(ws, agent)


def test_a_request_that_alone_is_over_the_limit_is_sent_and_not_compacted_at_every_step(ws):
    agent, requests = worker(8, words=50, budget=ar.Budget(5000))
    assert ws.run(agent, "long " * 9000).status == "done"
    assert requests[-1].messages[1].text == "long " * 9000
    assert len(compactions(ws)) <= 1


@pytest.mark.parametrize("later", [None, ar.Budget(1500)])
def test_a_resume_rebuilds_the_same_history_under_another_budget(ws, later):
    agent, requests = worker(14, write_at=12, budget=ar.Budget(4000))
    task = ws.run(agent, "The request")
    ws.approvals.approve(ws.approvals.pending()[0].id, by=ar.User("lead"))
    assert ws.resume(agent.but(budget=later), task.id).status == "done"
    trace = read_task(ws.traces, task.id)
    assert (len(requests), len(trace.tool_calls)) == (15, 28)
    history = trace.context(trace.decisions[-1]).history
    assert [message.id for message in history] == [m.id for m in requests[-1].messages[1:]]


def test_the_ledger_stops_charging_what_was_trimmed(ws):
    for batch, budget in (("live", ar.Budget(4000)), ("whole", None)):
        ws.run(worker(30, budget=budget)[0], "The request", batch=batch)
    (trace,) = [
        read_task(ws.traces, id)
        for id in column(ws, "SELECT task_id FROM tasks WHERE batch = 'live'")
    ]
    history = [step for decision in trace.decisions for step in trace.history(decision)]
    sent = sum(estimate_tokens(step["text"]) + 4 for step in history if step["role"] == "tool")
    charged, uncut = column(
        ws,
        "SELECT sum(input_tokens) FROM ledger WHERE source = 'tool_result' "
        "GROUP BY batch ORDER BY batch",
    )
    assert charged == pytest.approx(sent, rel=0.1)
    assert charged < uncut / 2


def test_storage_stays_in_line_with_turns_however_often_the_history_is_compacted(tmp_path):
    def stored(steps):
        ws = ar.Workspace(tmp_path / str(steps))
        ws.run(worker(steps, budget=ar.Budget(4000))[0], "The request")
        return sum(path.stat().st_size for path in (ws.path / "traces/inbox").iterdir())

    assert stored(300) / stored(150) == pytest.approx(2, abs=0.05)


def prices(*moves):
    price = ar.tool(effect="read", name="price", fresh_for=0.2)(lambda: 17.5)
    slow = ar.tool(effect="read", name="slow")(lambda: time.sleep(0.25))
    return agent_of([price, slow], *moves)


def first_result(messages):
    return next(message.text for message in messages if message.role == "tool")


def test_a_stale_result_gives_way_to_a_note_and_a_quick_replay_agrees(ws):
    agent = prices(call("price"), call("slow"), first_result)
    result = last_result(ws.run(agent, "go"))
    assert (result["data"], "call price again" in result["missing"][0]) == (None, True)
    assert compactions(ws)[0]["stale_results"] == 1
    assert_replay_sees_the_same(ws, agent)


def test_a_result_is_seen_once_however_stale_and_time_between_turns_counts(ws):
    both = prices([call("price"), call("slow")], first_result)
    assert last_result(ws.run(both, "go", batch="other"))["data"] == 17.5
    agent = prices(call("price"), "17.50", first_result)
    task = ws.run(agent, "Price?")
    time.sleep(0.25)
    assert last_result(ws.reply(agent, task.id, "And now?"))["data"] is None
    ws.replay(agent, ws.promote("live"), batch="again", progress=False)
    assert "out of date" in column(ws, "SELECT output FROM tasks WHERE batch = 'again'")[0]


def test_a_slow_replay_keeps_what_was_fresh_when_it_was_recorded(ws):
    price = ar.tool(effect="read", name="price", fresh_for=5)(lambda: 1)
    recorded = [{"tool": "price", "result": n, "clock": 100 + n} for n in (1, 2)]
    slowly = lambda _: time.sleep(0.05) or call("price")  # noqa: E731
    ws = with_settings(ws, "tools: {price: {fresh_for: 1.01}}")
    agent = agent_of([price], call("price"), slowly, first_result)
    ws.replay(
        agent, [{"id": "c", "request": "go", "recorded": recorded}], batch="b", progress=False
    )
    assert json.loads(column(ws, "SELECT output FROM tasks")[0])["data"] == 1
