import pytest

import agentreach as ar
from agentreach.testing import ScriptedModel, failure
from tests.agents import DOLLAR_A_THOUSAND, call, column, priced, with_settings

DOMAINS = {"order": "Orders", "billing": "Invoices", "account": "Logins"}


def tool(name, domain):
    return ar.tool(effect="read", name=name, domain=domain)(lambda: name)


TOOLS = [*(tool(f"find_{domain}", domain) for domain in DOMAINS), tool("today", None)]


def router(picks, model, **options):
    general = ar.Agent("general", model, tools=TOOLS)
    return ar.Router("desk", general, DOMAINS, model=ScriptedModel(*picks), **options)


def offered(model):
    return [tool.name for tool in model.requests[-1].tools]


@pytest.mark.parametrize(
    ("pick", "tools"),
    [
        ({"domains": ["order"]}, ["find_order", "today"]),
        ({"domains": ["billing", "order"]}, ["find_order", "find_billing", "today"]),
        ({"domains": []}, [tool.name for tool in TOOLS]),
        (failure("broken_json"), [tool.name for tool in TOOLS]),
    ],
)
def test_an_agent_gets_only_the_tools_of_the_domains_picked(ws, pick, tools):
    model = ScriptedModel("Done")
    assert ws.run(router([pick], model), "Help").output == "Done"
    assert offered(model) == tools


def test_a_tool_of_another_domain_cannot_be_called(ws):
    ws.run(router([{"domains": ["order"]}], ScriptedModel(call("find_billing"), "Done")), "Help")
    assert column(ws, "SELECT error_code FROM tool_calls") == ["ERR_TOOL_UNKNOWN"]


def test_a_sub_agents_steps_and_cost_are_its_parents_and_replay(ws):
    ws = with_settings(ws, DOLLAR_A_THOUSAND)

    def decide(messages):
        return priced("Shipped") if messages[-1].role == "tool" else priced("", call("track"))

    orders = ar.Agent("orders", ar.FunctionModel(decide), tools=[tool("track", None)])
    general = ar.Agent("general", ScriptedModel("unused", name="function"), tools=TOOLS)
    picker = ar.FunctionModel(lambda _: priced('{"domains": ["order"]}', input_tokens=500))
    desk = ar.Router("desk", general, DOMAINS, agents={"order": orders}, model=picker)
    ws.run(desk, "Where is it?")
    assert ws.traces.rows("SELECT agent, model_calls, tool_calls, cost_usd FROM tasks") == [
        {"agent": "desk", "model_calls": 3, "tool_calls": 1, "cost_usd": 2.5}
    ]
    by_thread = "SELECT [thread, sum(cost_usd)::VARCHAR] FROM decisions GROUP BY thread ORDER BY 1"
    assert column(ws, by_thread) == [["desk/order", "2.0"], ["desk:route", "0.5"]]
    assert ws.replay(desk, ws.promote("live"), batch="again", progress=False).passed == 1
    capped = ar.Router(
        "desk", general, DOMAINS, agents={"order": orders.but(max_cost_usd=1)}, model=picker
    )
    assert ws.run(capped, "Where is it?").error_code == "ERR_COST_LIMIT"


def test_each_turn_is_routed_anew_and_its_agent_hears_what_it_missed(ws):
    model = ScriptedModel(lambda request: f"re {request.messages[-1].text}")
    desk = router([{"domains": [name]} for name in ("order", "billing", "order")], model)
    task = ws.run(desk, "one")
    ws.reply(desk, task.id, "two")
    assert ws.reply(desk, task.id, "three").output == "re three"
    heard = [message.text for message in model.requests[-1].messages[1:]]
    assert (heard, len(model.requests)) == (["one", "re one", "two", "re two", "three"], 3)
    (case,) = ws.promote("live")
    assert [turn.text for turn in case.request] == ["one", "two", "three"]


@pytest.mark.parametrize(
    ("tools", "problem"),
    [
        ([*TOOLS, tool("x", "ordr")], "did you mean 'order'"),
        (TOOLS[1:], "no tool declares domain='order'"),
        ([*TOOLS, *(tool(f"t{n}", "order") for n in range(7))], "would have 9 tools"),
    ],
)
def test_a_router_that_would_strand_a_tool_or_overload_an_agent_is_refused(tools, problem):
    with pytest.raises(ar.BadInput, match=problem):
        ar.Router("desk", ar.Agent("general", ScriptedModel("x"), tools=tools), DOMAINS)
