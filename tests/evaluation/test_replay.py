import asyncio
import itertools
import json

import pytest

import agentreach as ar
from agentreach.protocol.messages import hash_history
from agentreach.tracing.reading import read_batch
from tests.agents import DOLLAR_A_THOUSAND, agent_of, call, column, priced, script, with_settings

LOOK, REFUND = call("look", order="1"), call("refund", amount=50)


@pytest.fixture
def shop():
    """Tools, and the calls that really reached them."""
    ran, tickets = [], iter("ABCDEFG")

    @ar.tool(effect="read")
    def look(order: str, deep: bool = False):
        ran.append("look")
        return {"status": "shipped", "items": [{"name": "lamp", "blurb": "long"}]}

    @ar.tool(effect="read")
    def next_ticket():
        return next(tickets)

    @ar.tool(effect="write")
    def refund(amount: float):
        ran.append("refund")
        return {"refunded": amount}

    return [look, next_ticket, refund], ran


@pytest.fixture
def recorded(ws, shop):
    tools, ran = shop
    task = ws.run(agent_of(tools, LOOK, REFUND, "Refunded."), "Refund order 1")
    ws.promote("live")
    ran.clear()
    return task


def cases(count):
    return [{"id": n, "request": f"case {n}", "expect": {"contains": "yes"}} for n in range(count)]


def test_a_replay_runs_no_tool_and_sees_the_same_contexts(ws, shop, recorded):
    tools, ran = shop
    outcome = ws.replay(agent_of(tools, LOOK, REFUND, "Done."), "live", batch="b")
    assert (outcome.passed, outcome.coverage, ran) == (1, 1, [])
    assert column(ws, "select count(distinct history_hash) from decisions") == [3]


def test_giving_a_default_is_the_same_call(ws, shop, recorded):
    agent = agent_of(shop[0], call("look", order="1", deep=False), REFUND, "Done.")
    assert ws.replay(agent, "live", batch="b").passed == 1


def test_a_call_that_the_recording_lacks_diverges_and_never_goes_live(ws, shop, recorded):
    tools, ran = shop
    outcome = ws.replay(agent_of(tools, LOOK, call("refund", amount=500)), "live", batch="b")
    assert (outcome.diverged, outcome.failed, outcome.coverage, ran) == (1, 0, 0.5, [])
    assert 'it has refund({"amount":50})' in column(ws, "select max(reason) from tasks")[0]


def test_skipping_the_write_fails_a_promoted_case(ws, shop, recorded):
    assert ws.replay(agent_of(shop[0], LOOK, "No."), "live", batch="b").failed == 1


def test_equal_calls_replay_in_order_and_one_more_is_a_miss(ws, shop):
    ws.run(agent_of(shop[0], *[call("next_ticket")] * 3, "ok"), "go")
    ws.replay(agent_of(shop[0], *[call("next_ticket")] * 4), ws.promote("live"), batch="b")
    (trace,) = read_batch(ws.traces, "b")
    assert [json.loads(step["text"])["data"] for step in trace.tool_calls] == ["A", "B", "C", None]
    assert "more often than the 3" in trace.task["reason"]


def test_stubs_and_live_reads_fill_gaps_but_a_write_can_never_run(ws, shop, recorded):
    tools, ran = shop
    agent = agent_of(tools, call("look", order="2"), call("refund", amount=9), "ok")
    stubs = {"refund": lambda call: call.args}
    assert ws.replay(agent, "live", batch="b", live_reads="look", stubs=stubs).diverged == 0
    assert ran == ["look"]
    with pytest.raises(ar.BadInput, match="can never run"):
        ws.replay(agent, "live", batch="c", live_reads=["refund"])


def test_a_live_read_cannot_reach_a_write_by_the_back_door(ws, shop):
    (_, _, refund), ran = shop
    direct = ar.tool(effect="read", name="direct")(lambda: refund(5))
    nested = ar.tool(effect="read", name="nested")(lambda: ws.run(agent_of([refund], REFUND), "x"))
    agent = agent_of([direct, nested], [call("direct"), call("nested")], "yes")
    ws.replay(agent, cases(1), batch="b", live_reads=["direct", "nested"])
    assert (ran, column(ws, "select status from tool_calls")) == ([], ["error", "error"])


def test_each_repeat_asks_the_model_afresh(ws):
    answers = itertools.cycle(["yes", "no"])
    agent = ar.Agent("a", ar.FunctionModel(lambda messages: next(answers)))
    ws.replay(agent, cases(1), batch="b", repeats=4)
    summary = ws.summary("b").to_json()
    assert (summary["model_calls"], summary["pass_rate"], summary["pass_hat_k"]["4"]) == (4, 0.5, 0)


def test_a_sample_is_stable_and_a_dry_run_sends_nothing(ws):
    ws = with_settings(ws, DOLLAR_A_THOUSAND)
    agent = agent_of([], "yes")
    estimate = ws.replay(agent, cases(20), batch="a", sample=0.25, dry_run=True).estimate
    assert (estimate.model_calls, column(ws, "select count(*) from tasks")) == (5, [0])
    assert estimate.cost_usd == pytest.approx(estimate.input_tokens / 1000)
    for batch in "ab":
        ws.replay(agent, cases(20), batch=batch, sample=5)
    assert column(ws, "select count(distinct case_id) from tasks") == [5]


def test_the_cap_holds_and_a_higher_one_goes_on_without_paying_twice(ws, shop):
    ws, asked = with_settings(ws, DOLLAR_A_THOUSAND), []

    async def model(messages):
        asked.append(messages)
        await asyncio.sleep(0.001)
        return priced("", LOOK) if messages[-1].role == "user" else priced("yes")

    agent = ar.Agent("a", ar.FunctionModel(model), tools=shop[0][:1])
    options = {"batch": "b", "stubs": {"look": 1}}
    for _ in range(2):
        outcome = ws.replay(agent, cases(10), max_cost_usd=7.5, **options)
        assert (outcome.cost_usd, "cap" in outcome.stopped) == (7, True)
    outcome = ws.replay(agent, cases(10), max_cost_usd=100, **options)
    assert (outcome.passed, outcome.cost_usd, len(asked)) == (10, 20, 20)


def test_an_interrupted_replay_goes_on_where_it_was(ws):
    asked = []

    async def model(messages):
        asked.append(messages[-1].text)
        if len(asked) == 6:
            raise KeyboardInterrupt
        return "yes"

    agent = ar.Agent("a", ar.FunctionModel(model))
    with pytest.raises(KeyboardInterrupt):
        ws.replay(agent, cases(10), batch="b", concurrency=1)
    outcome = ws.replay(agent, cases(10), batch="b")
    assert (outcome.already_done, outcome.passed, len(asked)) == (5, 10, 11)


def test_a_batch_never_mixes_agents_or_swallows_live_tasks(ws):
    assert ws.replay(agent_of([], "yes"), cases(2), batch="b").passed == 2
    for other in (agent_of([], "no"), agent_of([], "yes", instructions="new")):
        with pytest.raises(ar.BadInput, match="another agent"):
            ws.replay(other, cases(2), batch="b")
    outcome = ws.replay(agent_of([], "no"), cases(2), batch="b", replace=True)
    assert (outcome.tasks, outcome.failed) == (2, 2)
    ws.run(agent_of([], "yes"), "go")
    with pytest.raises(ar.BadInput, match="not replays"):
        ws.replay(agent_of([], "yes"), cases(2), batch="live", replace=True)


def test_an_outage_leaves_cases_unscored_and_stops_the_batch(ws):
    outcome = ws.replay(agent_of([], lambda messages: 1 / 0), cases(100), batch="b", concurrency=1)
    assert (outcome.unscored, outcome.failed) == (20, 0)
    assert "ZeroDivisionError" in str(outcome)


def test_decision_replay_asks_each_recorded_context_with_no_tool_code(ws, recorded):
    seen = []

    def other_model(messages):
        seen.append(messages)
        return LOOK if len(messages) == 2 else "I give up."

    model = ar.FunctionModel(other_model)
    outcome = ws.replay_decisions("live", batch="b", model=model, instructions="Be terse.")
    assert (outcome.decisions, outcome.changed_decisions) == (3, 1)
    assert [len(messages) for messages in seen] == [2, 4, 6]
    assert seen[0][0].text.startswith("Be terse.")
    diff = ws.diff("live", "b").to_json()
    assert (diff["contexts_in_common"], diff["changed_decisions"]) == (3, 1)


def test_asking_again_with_nothing_swapped_keeps_the_whole_context(ws, recorded):
    ws.replay_decisions("live", batch="b", model=script(LOOK, REFUND, "x"), repeats=2)
    assert column(ws, "select count(*) from decisions group by context_hash") == [3, 3, 3]


def test_decision_replay_can_drop_fields_and_reword_tools(ws, recorded):
    swaps = {"drop_fields": {"look": ["items.blurb"]}, "tool_descriptions": {"look": "Peek."}}
    ws.replay_decisions("live", batch="b", model=script(), **swaps)
    (trace,) = read_batch(ws.traces, "b")
    context = trace.context(trace.decisions[1])
    assert json.loads(context.history[-1].text)["data"]["items"] == [{"name": "lamp"}]
    assert context.tools[0].description == "Peek."


def test_a_batch_cannot_be_replayed_into_itself(ws):
    ws.replay(agent_of([], "yes"), cases(1), batch="b")
    with pytest.raises(ar.BadInput, match="record into another"):
        ws.replay_decisions("b", batch="b", model=script(), replace=True)
    assert column(ws, "select count(*) from tasks") == [1]


def test_a_fork_goes_on_from_an_edited_result(ws, shop, recorded):
    tools, ran = shop
    agent = agent_of(tools, "never asked", lambda messages: messages[-1].text)
    outcome = ws.fork(agent, recorded.id, step=2, edit={"status": "lost"}, cases="live")
    (trace,) = read_batch(ws.traces, outcome.batch)
    assert json.loads(trace.task["output"])["data"] == {"status": "lost"}
    assert [decision.get("reused", False) for decision in trace.decisions] == [True, False]
    assert (trace.task["parent_task_id"], outcome.failed, ran) == (recorded.id, 1, [])


def test_a_fork_keeps_the_users_later_turns(ws):
    task = ws.run(agent_of([], "1", "2", "3"), ["a", "b", "c"])
    (trace,) = read_batch(ws.traces, ws.fork(agent_of([]), task.id, step=2, edit="B").batch)
    assert [step["text"] for step in trace.steps] == ["a", "1", "B", "B", "c", "c"]


def test_a_reused_answer_is_not_billed_again(ws, shop):
    ws = with_settings(ws, DOLLAR_A_THOUSAND)
    agent = agent_of(shop[0], priced("", LOOK, input_tokens=20), priced("ok", input_tokens=0))
    ws.fork(agent, ws.run(agent, "go").id, step=3, repeats=10)
    spent = column(ws, "select sum(cost_usd) from decisions group by reused order by reused")
    assert spent == pytest.approx([0.02, 0.2])


def test_imported_tasks_replay_without_tool_code(ws, shared):
    ws.import_traces([shared / "data/tau2-bench/airline_default_gpt-4.1.json.gz"], batch="tau")
    moves = {
        step["history_hash"]: ar.Reply(trace.context(later).history[-1])
        for trace in read_batch(ws.traces, "tau")
        for step in trace.decisions
        for later in [{"thread": "", "parent": step["position"]}]
    }
    parrot = ar.FunctionModel(lambda messages: moves[hash_history(messages)])
    outcome = ws.replay(ar.Agent("parrot", parrot, max_steps=50), ws.promote("tau"), batch="again")
    assert (outcome.passed, outcome.unscored, outcome.coverage) == (10, 10, 1)
    parrot = ar.FunctionModel(lambda messages: moves[hash_history(messages[1:])])
    outcome = ws.replay_decisions("tau", batch="asked", model=parrot)
    assert (outcome.decisions, outcome.changed_decisions) == (206, 0)
