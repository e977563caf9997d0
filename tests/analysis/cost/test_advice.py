import json

import pytest
from pytest import approx

import agentreach as ar
from agentreach.analysis.cost import contexts
from agentreach.analysis.cost.echoes import echoes_of, last_said
from agentreach.protocol.errors import BadInput
from agentreach.protocol.tokens import estimate_tokens

ORDER = {
    "state": "已发货",
    "total": 1200.5,
    "gift": True,
    "items": [{"sku": "AB-1042", "blurb": "lorem ipsum dolor sit amet " * 30}] * 3,
    "parcels": {"P1001": {"route": "north depot"}, "P1002": {"route": "south depot"}},
}


def order(talk, batch="b", data=ORDER, wrapped=False):
    text = json.dumps({"status": "ok", "data": data, "error": None} if wrapped else data)
    task = talk(batch, instructions="Help. " * 50, tools=["look", "idle"]).user()
    task.decide(300, 10, calls=["look"]).result(text)
    sent = 318 + estimate_tokens(text)
    task.decide(sent, 20, text="您的订单已发货。It was $1,200.50.").user("Return it")
    return task.decide(sent + 30, 15, calls=[("return", {"sku": "AB-1042"})])


def tips(ws, kind):
    return [tip for tip in ws.cost("b").advice if tip.kind == kind]


@pytest.mark.parametrize("wrapped", [False, True])
def test_fields_are_weighed_and_traced_into_later_replies_and_calls(ws, talk, wrapped):
    order(talk, wrapped=wrapped)
    fields = ws.cost("b").fields
    assert [field.path for field in fields[:2]] == ["items", "items.blurb"]
    assert {field.path: field.used for field in fields} == {
        **dict.fromkeys(["state", "total", "items", "items.sku"], True),
        **dict.fromkeys(["items.blurb", "parcels", "parcels.*", "parcels.*.route"], False),
        "gift": None,
    }
    assert tips(ws, "unused_fields")[0].fields == ["items.blurb", "parcels"]


@pytest.mark.parametrize(
    ("value", "reply", "used"),
    [
        ("18:30:00", "It leaves at 6:30 PM.", True),
        ("2026-05-07T09:00:00", "You booked it on May 7th.", True),
        ("2026-05-07", "5月7日送达", True),
        ("basic_economy", "It is Basic Economy.", True),
        ("Zürich", "It flies to ZÜRICH.", True),
        ("18:30:00", "It leaves at 7:30 PM.", False),
        (1042, "Order 10420.", False),
        (2, "Nothing.", None),
    ],
)
def test_a_value_is_recognised_as_people_write_it(value, reply, used):
    said = last_said({1: {"role": "assistant", "text": reply}})
    echoes = echoes_of(str(value))
    assert (any(phrase in said for phrase in echoes) if echoes else None) is used


def test_advice_is_ranked_by_money_and_names_tools_never_called(ws, talk, sources):
    order(talk)
    advice = ws.cost("b").advice
    assert [(tip.kind, tip.tool) for tip in advice] == [
        ("unused_fields", "look"),
        ("unused_tool", "idle"),
    ]
    assert advice[0].cost_usd > advice[1].cost_usd == sources()["idle schema"].cost_usd


def test_dropping_a_field_saves_what_a_run_without_it_saves(ws, talk):
    order(talk)
    order(talk, "lean", ORDER | {"items": [{"sku": "AB-1042"}] * 3})
    real = -ws.cost_change("b", "lean").difference
    forecast = ws.cost("b").what_if(drop_fields={"look": ["items.blurb"]})
    assert forecast.saved_usd == approx(real, rel=0.08)
    assert ws.cost("b").what_if().drop_fields == {"look": ["items.blurb", "parcels"]}
    nested = ws.cost("b").what_if(drop_fields={"look": ["items", "items.blurb"]})
    assert nested.saved_usd == ws.cost("b").what_if(drop_fields={"look": "items"}).saved_usd


def test_another_model_is_priced_on_the_same_tokens(ws, talk):
    order(talk)
    cost = ws.cost("b")
    assert cost.what_if(model="half").new_cost_usd == approx(cost.cost_usd / 2)
    less = {"drop_fields": {"look": ["items"]}, "drop_tools": ["idle"]}
    both = cost.what_if(model="half", **less)
    assert both.new_cost_usd == approx(cost.what_if(**less).new_cost_usd / 2, rel=1e-3)


def test_decision_replay_tells_a_field_that_can_go_from_one_that_is_needed(ws):
    @ar.tool(effect="read", domain="order")
    def look(order_id: str) -> dict:
        """Look up an order."""
        return ORDER

    def policy(messages):
        if messages[-1].role == "user":
            return ar.ToolCall("look", {"order_id": "1"})
        return "Sent." if "gift" in messages[-1].text else ar.ToolCall("look", {"order_id": "2"})

    agent = ar.Agent("support", model=ar.FunctionModel(policy), instructions="Help.", tools=[look])
    ws.run(agent, "Where is order 1?", batch="b")
    for path, changed in (("parcels.*.route", 0), ("gift", 1)):
        forecast = ws.cost("b").what_if(drop_fields={"look": [path]})
        checked = ws.check_what_if(forecast, batch=f"without-{changed}", agent=agent)
        assert checked.to_json()["replay"]["changed_decisions"] == changed
        assert f"{changed} of 2 decisions changed" in str(checked)
        saved = forecast.input_tokens - ws.cost(f"without-{changed}").input_tokens
        assert forecast.saved_input_tokens == approx(saved, abs=4)


def test_a_long_request_pays_the_other_models_higher_rate(ws, talk):
    talk().user().decide(1000, 0).user().decide(250_000, 0)
    forecast = ws.cost("b").what_if(model="claude-sonnet-4-5")
    assert forecast.new_cost_usd == approx((1000 * 3 + 250_000 * 6) / 1e6)


def test_a_what_if_that_cannot_be_worked_out_says_why(ws, talk):
    order(talk)
    for change, message in [
        ({"drop_fields": {"look": ["item"]}}, "did you mean 'items'"),
        ({"drop_fields": {"lok": ["items"]}}, "did you mean 'look'"),
        ({"drop_tools": ["look"]}, "was called"),
        ({"model": "unheard-of"}, "no price"),
    ]:
        with pytest.raises(BadInput, match=message):
            ws.cost("b").what_if(**change)


def test_equal_calls_are_repeats_only_if_they_learn_nothing_new(ws, talk):
    task = talk().user()
    for turn, (tool, result) in enumerate(
        [("look", "a"), ("look", "a"), ("poll", "1"), ("poll", "2")]
    ):
        task.decide(100 + 20 * turn, 10, calls=[(tool, {"id": 1})]).result(result)
    (tip,) = tips(ws, "repeated_call")
    assert (tip.tool, tip.tokens, tip.task_ids) == ("look", 120 + 2 * 6, [task.id])


def test_tasks_at_three_times_the_median_are_named(ws, talk):
    for cost in (1.0, 1.0, 1.0, 2.9, 4.0):
        task = talk().user().decide(100, 1, cost=cost)
    (tip,) = tips(ws, "outliers")
    assert (tip.task_ids, tip.cost_usd) == ([task.id], approx(3))


@pytest.mark.parametrize(
    ("spoil", "finding"),
    [
        (lambda task: task.brief("It is 10:01. " + "Help. " * 900, ["a"]), "instructions change"),
        (lambda task: task.brief(task.preamble.instructions, ["b"]), "tools on offer change"),
        (lambda task: task.keep(1), "trimmed or rewritten"),
        (lambda task: setattr(task, "time", task.time + 400), "five minutes"),
        (lambda task: None, "unchanged prefix"),
    ],
)
def test_what_breaks_the_cache_is_named(ws, talk, spoil, finding):
    task = (
        talk(instructions="It is 10:00. " + "Help. " * 900, tools=["a"]).user().decide(2000, 5, 0)
    )
    spoil(task)
    task.user().decide(2020, 5, 0).user().decide(2040, 5, 1920)
    (tip,) = tips(ws, "cache")
    assert finding in tip.finding
    assert tip.cost_usd == approx(2000 * 2.7e-6)


def test_a_time_at_the_top_of_each_tasks_instructions_is_found(ws, talk):
    for minute in range(3):
        talk(instructions=f"It is 10:0{minute}. " + "Help. " * 900, tools=[]).user().decide(
            2000, 5, 0
        )
        talk("last", instructions="Help. " * 900 + f"10:0{minute}", tools=[]).user().decide(
            2000, 5, 0
        )
    (tip,) = tips(ws, "cache")
    assert "task to task" in tip.finding and "character 10" in tip.remedy
    assert not ws.cost("last").advice


def test_a_large_batch_is_sampled_and_says_so(ws, talk, monkeypatch):
    for _ in range(60):
        order(talk)
    exact = ws.cost("b").advice
    monkeypatch.setattr(contexts, "MOST_CALLS_READ", 30)
    sampled = ws.cost("b").advice
    assert "--advice" in str(ws.cost("b").statement())
    assert "Scaled up from 10 of 60 tasks." in sampled.notes
    assert [tip.cost_usd for tip in sampled] == approx([tip.cost_usd for tip in exact])


@pytest.mark.parametrize(
    "text", ["[" * 5000 + "]" * 5000, "null", "{}", '{"":{"":NaN}}', '{"a":"\\ud800"}']
)
def test_odd_results_do_not_stop_the_advice(ws, talk, text):
    talk().user().decide(calls=["look"]).result(text).decide()
    assert all(0 <= field.share <= 1 for field in ws.cost("b").fields)
    assert "What to do" in str(ws.cost("b").advice)


def test_the_commands_give_the_ledger_the_waterfall_and_a_what_if(ws, talk, cli):
    order(talk)
    order(talk, "lean", {"state": "ok"})
    shown = cli(ws.path, "cost", "b", "--by", "tool", "--json").json
    assert shown["cost_usd"] == approx(sum(row["cost_usd"] for row in shown["sources"]))
    assert shown["input_tokens"] == sum(row["input_tokens"] for row in shown["sources"])
    assert (shown["output_tokens"], shown["by_tool"][0]["tool"]) == (45, "look")
    assert {"source": "tool_result", "tool": "look"}.items() <= shown["sources"][0].items()
    assert shown["advice"][0]["fields"] == ["items.blurb", "parcels"]
    assert "largest cause is look results" in cli(ws.path, "cost-change", "b", "lean").out
    forecast = cli(ws.path, "what-if", "b", "--drop-field", "look=items", "--json").json
    assert 0 < forecast["saved_usd"] < shown["sources"][0]["cost_usd"]
    refused = cli(ws.path, "what-if", "b", "--drop-field", "items")
    assert refused.code == 2 and "TOOL=PATH" in refused.err
