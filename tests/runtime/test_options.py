import pytest

import agentreach as ar
from agentreach import Graph, Node
from agentreach.testing import ScriptedModel
from tests.agents import agent_of, call

PAID = Node.event("paid")
AGENT = ar.Agent("a", ScriptedModel("hi"))
GRAPH = Graph("g", [PAID], description="Payments.")
FLOW = ar.Workflow("w", [AGENT])


@pytest.mark.parametrize(
    ("declare", "option"),
    [
        (lambda: Graph("g", PAID), "nodes"),
        (lambda: Graph("g", [PAID], slots="order"), "slots"),
        (lambda: Graph("g", [PAID], slots={"order": "Which?"}), "slots"),
        (lambda: Node.event("a", timeout="1h"), "timeout"),
        (lambda: Node.event("a", after=PAID), "after"),
        (lambda: Node.event("a", after=[PAID]), "after"),
        (lambda: Node.event("a", on_error=PAID), "on_error"),
        (lambda: Node.model("a", ["Hello"]), "prompt"),
        (lambda: Node.function("a", dict, tools=print), "tools"),
        (lambda: ar.Slot("count", int), "question"),
        (lambda: ar.Templates("t", GRAPH, AGENT), "graphs"),
        (lambda: ar.Templates("t", [GRAPH], AGENT, min_confidence="70%"), "min_confidence"),
        (lambda: ar.Router("r", AGENT, {"a": "b"}, agents=[AGENT]), "agents"),
        (lambda: ar.Budget(request_tokens="16k"), "request_tokens"),
        (lambda: ar.Shadow(AGENT, sample="5%"), "sample"),
        (lambda: FLOW.but(previous=FLOW), "previous"),
    ],
)
def test_an_option_of_the_wrong_type_is_named_where_it_is_declared(declare, option):
    with pytest.raises(ar.BadInput, match=f"`{option}` of .* must be"):
        declare()


def test_an_operators_slip_is_named_and_changes_nothing(ws):
    def charge():
        raise TimeoutError

    agent = agent_of([ar.tool(effect="write")(charge)], call("charge"))
    task = ws.run(agent, "go")
    for slip, problem in [
        (lambda: ws.tasks.cancel(task.id, by="lead"), "`by` must be an ar.User"),
        (lambda: ws.tasks.reconcile(task.id, happened=True, by="lead"), "`by` must be an ar.User"),
        (lambda: ws.tasks.reconcile(task.id, happened="no"), "True or False"),
        (lambda: ws.tasks.overview(limit=-1), "below 0"),
    ]:
        with pytest.raises(ar.BadInput, match=problem):
            slip()
    assert ws.resume(agent, task.id).waiting_for[0]["kind"] == "unknown_outcome"


@pytest.mark.parametrize(
    ("option", "value"), [("--sample", "2.5"), ("--sample", "inf"), ("--stub", "")]
)
def test_a_replays_option_that_makes_no_sense_is_named(ws, cli, option, value):
    done = cli(ws.path, "replay", "agent:support", "cases", "--batch", "b", option, value)
    assert (done.code, f"{option} takes" in done.err) == (2, True), done.err
