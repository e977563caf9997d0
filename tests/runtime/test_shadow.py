import threading

import pytest

import agentreach as ar
from tests.agents import agent_of, call, column, with_settings


@pytest.fixture
def shop():
    ran = []

    @ar.tool(effect="read", concurrency=1)
    def look(order: str):
        ran.append(f"look {order}")
        return order

    @ar.tool(effect="write", needs_approval=lambda call: call.args["amount"] > 100)
    def refund(amount: float):
        ran.append(f"refund {amount:g}")

    return [look, refund], ran


def test_a_shadow_reuses_live_results_and_only_intends_its_writes(ws, shop):
    tools, ran = shop
    same = [call("look", order="1"), call("refund", amount=50)]
    candidate = agent_of(tools, *same, call("look", order="2"), call("refund", amount=500), "ok")
    ws.approvals.on_request(pytest.fail)
    live = ws.run(agent_of(tools, *same, "ok"), "go", shadow=candidate)
    assert ws.wait_for_shadows(60)
    assert ran == ["look 1", "refund 50", "look 2"]
    sources = "select answered_by from tool_calls where batch = 'shadow' order by position"
    assert column(ws, sources) == ["live", "live", "tool", "stub"]
    assert column(ws, "select parent_task_id from tasks where mode = 'shadow'") == [live.id]
    assert ws.approvals.pending() == []


def test_a_stuck_or_crashing_shadow_never_touches_the_live_answer(ws):
    release = threading.Event()
    stuck = agent_of([], lambda messages: release.wait(60) and 1 / 0)
    assert [ws.run(agent_of([], "hi"), "go", shadow=stuck).output for _ in range(12)] == ["hi"] * 12
    assert not ws.wait_for_shadows(0)
    release.set()
    ws.wait_for_shadows()
    assert column(ws, "select status from tasks where mode = 'shadow'") == ["failed"] * 12


def test_a_shadow_follows_later_turns_and_can_be_sampled(ws):
    live, shadow = agent_of([], "1", "2"), agent_of([])
    ws.reply(live, ws.run(live, "a", shadow=shadow).id, "b", shadow=shadow)
    for n in range(100):
        ws.run(live, "a", task_id=f"t{n}", shadow=ar.Shadow(shadow, "some", sample=0.2))
    ws.wait_for_shadows()
    assert column(ws, "select output from tasks where batch = 'shadow'") == ["b"]
    assert 10 <= column(ws, "select count(*) from tasks where batch = 'some'")[0] <= 30


def test_a_rollout_splits_users_stably_and_intercepts_writes_at_first(ws):
    rollout = ar.Rollout(agent_of([], "live"), agent_of([], "candidate"))
    users = [ar.User(f"u{n}") for n in range(200)]
    served, shadowed = {}, {}
    for stage in ("internal", "shadow", "partial", "all"):
        ws = with_settings(ws, f"rollout: {{stage: {stage}, internal_users: [u0]}}")
        served[stage] = {u.id for u in users if ws.run(rollout, "go", user=u).output == "candidate"}
        ws.wait_for_shadows()
        of_stage = f"mode = 'shadow' and (attributes ->> 'stage') = '{stage}'"
        shadowed[stage] = set(column(ws, f"select user_id from tasks where {of_stage}"))
    assert served["internal"] == served["shadow"] == shadowed["partial"] == set()
    assert {"u0"} == shadowed["internal"] < shadowed["shadow"] < served["partial"] < served["all"]
    assert (len(shadowed["shadow"]) < 20, 25 < len(served["partial"]) < 55) == (True, True)
    assert len(served["all"]) == 200


def test_a_shadow_follows_a_graph_through_its_questions_and_events(ws):
    graph = ar.Graph("g", [ar.Node.event("paid", "paid/{order}")], slots=["order"])
    steps = (
        lambda: ws.run(graph, "go", task_id="t", shadow=graph),
        lambda: ws.reply(graph, "t", "7", shadow=graph),
        lambda: ws.deliver("t", "paid/7", 25, agent=graph, shadow=graph),
    )
    for step in steps:
        step()
        ws.wait_for_shadows()
    assert column(ws, "SELECT output FROM tasks") == ['{"paid":25}'] * 2


def test_a_shadow_gets_the_whole_of_a_result_that_the_live_model_saw_part_of(ws):
    many = ar.tool(effect="read", name="many")(lambda: list(range(5000)))
    live = agent_of([many], call("many"))
    ws.run(live, "go", shadow=live.but(budget=None))
    ws.wait_for_shadows()
    assert "4999" in column(ws, "SELECT shown FROM tool_calls WHERE batch = 'shadow'")[0]
