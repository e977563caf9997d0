"""A newcomer's slips get an answer that says what to do."""

import pytest

import agentreach as ar
from tests.agents import agent_of, call

refund = ar.tool(effect="write", name="refund", needs_approval=True)(lambda amount: "ok")
AGENT = agent_of([refund], call("refund", amount=5), "Done.")
LEAD = ar.User("lead")


@pytest.mark.parametrize(
    "slip",
    [
        lambda ws, task: ws.approvals.approve(ws.approvals.pending()[0], by=LEAD),
        lambda ws, task: ws.resume(AGENT, task),
        lambda ws, task: ws.reply(AGENT, task, "And now?"),
        lambda ws, task: ws.tasks.cancel(task),
        lambda ws, task: ws.trace(task),
        lambda ws, task: ws.label(task, True),
        lambda ws, task: ws.diff_tasks(task, task),
        lambda ws, task: ws.fork(AGENT, task, step=0),
        lambda ws, task: ws.forget(task=task),
        lambda ws, task: ws.cost(task=task),
    ],
)
def test_an_object_in_place_of_its_id(ws, slip):
    with pytest.raises(ar.BadInput, match=r"pass its `\.id`"):
        slip(ws, ws.run(AGENT, "Refund."))


@pytest.mark.parametrize(
    "slip",
    [
        lambda ws, replay: ws.gate(replay, "b"),
        lambda ws, replay: ws.diff("b", replay),
        lambda ws, replay: ws.summary(replay),
        lambda ws, replay: ws.cost(replay),
        lambda ws, replay: ws.cost_change(replay, replay),
        lambda ws, replay: ws.promote(replay),
        lambda ws, replay: ws.report(replay, replay),
        lambda ws, replay: ws.export(replay, ws.path / "b.jsonl"),
    ],
)
def test_a_replay_in_place_of_its_batch(ws, slip):
    with pytest.raises(ar.BadInput, match=r"pass its `\.batch`"):
        slip(ws, ws.replay(AGENT, [{"id": "c", "request": "go"}], batch="b"))


def test_a_bare_function_as_a_model():
    with pytest.raises(ar.BadInput, match="FunctionModel"):
        ar.Agent("a", lambda messages: "Hi")


def test_a_fault_in_a_function_model_has_its_file_and_line(ws):
    def model(messages):
        return messages[9]

    task = ws.run(ar.Agent("a", ar.FunctionModel(model)), "Hi")
    assert task.error.endswith(f"(test_slips.py, line {model.__code__.co_firstlineno + 1})")


def test_an_approved_task_is_listed_as_ready_to_resume(ws):
    ws.run(AGENT, "Refund.")
    assert "needs approval" in ws.tasks.overview()[0]["note"]
    ws.approvals.approve(ws.approvals.pending()[0].id, by=LEAD)
    assert "resume it" in ws.tasks.overview()[0]["note"]


def test_forget_says_what_is_left_to_do(ws):
    agent = agent_of([], "Hi")
    ws.run(agent, "Hello", user=ar.User("ann"), task_id="t1")
    ws.promote("live")
    for batch in "ab":
        ws.run(agent, "Other", batch=batch)
    ws.report("a", "b")
    assert "none was erased" in str(ws.forget(user="anne"))
    # plotly's script in the report has a variable `t1`.
    assert str(ws.forget(user="ann")).endswith("delete them yourself:\n  cases/live.yaml")
