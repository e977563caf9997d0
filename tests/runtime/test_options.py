import pytest

import agentreach as ar
from agentreach import Graph, Node
from agentreach.testing import ScriptedModel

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
        (lambda: FLOW.but(previous=FLOW), "previous"),
    ],
)
def test_an_option_of_the_wrong_type_is_named_where_it_is_declared(declare, option):
    with pytest.raises(ar.BadInput, match=f"`{option}` of .* must be"):
        declare()
