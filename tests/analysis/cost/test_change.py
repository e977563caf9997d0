import pytest
from pytest import approx

from agentreach.protocol.errors import BadInput

DAY = 86_400


def shop(talk, batch, cases="ab", *, result=300, prompt=1000, output=6, cached=0, **more):
    model, turns = more.pop("model", "mine"), more.pop("turns", 1)
    for case in cases:
        task = talk(batch, case_id=case, instructions="word " * prompt, tools=[], **more)
        for turn in range(turns):
            size = result * (5 if case == "z" else 1)
            task.on(f"turn{turn}").user("Hi")
            task.decide(prompt + 5, 10, 0, calls=["look"], model=model).result()
            task.decide(prompt + 19 + size, output, cached, model=model, text="word " * output)


def moves(change):
    assert sum(move.amount for move in change.waterfall) == approx(change.difference)
    return {move.name: move.amount for move in change.waterfall if move.amount}


@pytest.mark.parametrize(
    ("changed", "cause"),
    [
        ({"cases": "ababab"}, "traffic"),
        ({"cases": "az"}, "task mix"),
        ({"model": "half"}, "price"),
        ({"turns": 2}, "steps"),
        ({"prompt": 2000}, "instructions and schemas"),
        ({"result": 900}, "look results"),
        ({"output": 60}, "output"),
        ({"cached": 1000}, "cache hit rate"),
    ],
)
def test_a_single_change_shows_as_its_own_cause(ws, talk, changed, cause):
    shop(talk, "a")
    shop(talk, "b", **changed)
    change = ws.cost_change("a", "b")
    assert change.difference == approx(ws.cost("b").cost_usd - ws.cost("a").cost_usd)
    assert moves(change) == {cause: approx(change.difference)}


def test_changes_together_still_add_up(ws, talk):
    shop(talk, "a", "abz")
    shop(talk, "b", "aazzc", model="half", result=700, cached=500, output=30, turns=2, prompt=800)
    assert len(moves(ws.cost_change("a", "b"))) >= 8
    assert moves(ws.cost_change("a", "a")) == {}


def test_periods_of_live_traffic_are_matched_by_tags(ws, talk):
    start = 1_767_225_600
    shop(talk, "live", "abc", tags=["simple"], time=start)
    shop(talk, "live", "d", tags=["complex"], result=3000, time=start)
    shop(talk, "live", "e", tags=["simple"], time=start + 31 * DAY)
    shop(talk, "live", "fgh", tags=["complex"], result=3000, time=start + 31 * DAY)
    shop(talk, "trial", mode="replay", time=start)
    for periods in (
        ("2026-01", "2026-02"),
        ("2026-01-01", "2026-02-01.."),
        ((None, "2026-01-15"), ("2026-01-15", None)),
    ):
        assert moves(ws.cost_change(*periods)) == {"task mix": approx(2 * 2700 * 3e-6)}
    with pytest.raises(BadInput, match="no task"):
        ws.cost_change("2026-01", "2026-03")
    with pytest.raises(BadInput, match="no batch 'lve'"):
        ws.cost_change("lve", "live")


def test_with_no_prices_or_usage_the_waterfall_is_in_estimated_tokens(ws, talk):
    for batch, words in (("a", 100), ("b", 1100)):
        talk(batch, case_id="c").user().decide(calls=["<b>look"]).result("word " * words).decide()
    change = ws.cost_change("a", "b")
    assert (change.unit, list(moves(change))) == ("tokens", ["<b>look results"])
    assert "$" not in str(change) and "<b>look" not in change._repr_html_()
    chart = change.tool_chart()
    assert [bars.name for bars in chart.data] == ["a (estimated)", "b (estimated)"]
    assert chart.data[1].x[0] - chart.data[0].x[0] == change.difference == approx(1000, rel=0.15)
    assert chart.layout.yaxis.ticktext == ("&lt;b&gt;look",)
    assert sum(change.chart().data[0].x) == approx(change.after)


def test_a_few_unpriced_calls_do_not_turn_the_waterfall_into_tokens(ws, talk):
    shop(talk, "a", "ab" * 10)
    shop(talk, "b", "ab" * 10, result=900)
    talk("b", case_id="a").user().decide()
    change = ws.cost_change("a", "b")
    assert change.unit == "usd" and "leaves out 1 model call" in str(change)
    assert moves(change)["look results"] == approx(20 * 600 * 3e-6)
