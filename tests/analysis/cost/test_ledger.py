import json
import random
from collections import Counter

import duckdb
import pytest
from pytest import approx

from agentreach.analysis.cost.contexts import context_tokens
from agentreach.protocol.errors import BadInput
from agentreach.protocol.messages import Message, Reply
from agentreach.tracing.reading import read_batch, read_task


def lookup(talk, **start):
    """The result adds 300 tokens, and the reply before it 10 and a frame of 4."""
    return talk(**start).user().decide(1000, 10, calls=["look"]).result().decide(1314, 5)


def test_growth_measures_a_result_and_each_later_turn_pays_for_it_again(talk, sources):
    lookup(talk).user("Thanks").decide(1330, 5).user("Bye").decide(1345, 5)
    results = sources()["look results"]
    assert (results.input_tokens, results.first_sent_tokens, results.resent_tokens) == (
        900,
        300,
        600,
    )
    assert results.cost_usd == approx(900 * 3e-6)
    assert not results.estimated


def test_what_the_trace_does_not_show_is_unattributed(talk, sources):
    lookup(talk)
    assert "instructions" not in sources()
    assert sources()["unattributed"].input_tokens + sources()["user text"].input_tokens == 2000
    assert sources()["user text"].input_tokens < 30


def test_known_instructions_and_schemas_share_the_first_input(talk, sources):
    lookup(talk, instructions="Be kind to everyone. " * 150, tools=["look", "refund"])
    found = sources()
    assert "unattributed" not in found
    assert found["instructions"].input_tokens > 3 * found["look schema"].input_tokens > 0
    assert found["refund schema"].first_sent_tokens == approx(
        found["refund schema"].resent_tokens, abs=1
    )


def test_parallel_results_share_the_growth_by_size(talk, sources):
    task = talk().user().decide(100, 30, calls=["big", "small"])
    task.result("word " * 900).result("word " * 100).decide(1134, 5)
    assert sources()["big results"].input_tokens == approx(900, abs=10)
    assert sources()["big results"].input_tokens + sources()["small results"].input_tokens == 1000


def test_the_earliest_content_gets_the_cached_price(talk, sources):
    task = talk().user().decide(1000, 10, 0, calls=["look"]).result()
    task.decide(1314, 5, 1114, 150)
    results = sources()["look results"]
    assert results.cached_input_tokens == 100
    assert results.cost_usd == approx((100 * 0.3 + 150 * 3.75 + 50 * 3) / 1e6)


def test_cached_tokens_are_counted_once(ws, talk):
    talk().user().decide(130_213, 0, 128_955, 1253)
    cost = ws.cost("b")
    assert (cost.input_tokens, cost.cost_usd) == (130_213, approx(0.04340025))
    assert sum(entry.cost_usd for entry in cost.sources) == approx(0.04340025)


def test_trimmed_content_stops_being_charged_and_copies_count_as_resent(talk, sources):
    task = lookup(talk).user("More").decide(1330, 10, calls=["other"]).result().decide(1544, 5)
    task.keep(0, 5, 6, 7).user("Bye").decide(1230, 5)
    assert sources()["look results"].input_tokens == 3 * 300
    other = sources()["other results"]
    assert (other.input_tokens, other.first_sent_tokens) == (400, 200)


def test_a_context_that_shrinks_unannounced_loses_its_oldest_messages(ws, talk):
    task = lookup(talk).user("More").decide(1010, 5)
    trace = read_task(ws.traces, task.id)
    first, _, last = (context_tokens(trace, decision) for decision in trace.decisions)
    assert sum(part.tokens for part in last) == 1010
    assert last[0].tokens == first[0].tokens > 900
    assert sum(part.tokens for part in last if part.source == "tool_result") < 10


@pytest.mark.parametrize("sent_back", [0, 500])
@pytest.mark.parametrize("reported", [500, None])
def test_reasoning_is_never_charged_to_the_result_after_it(talk, sources, sent_back, reported):
    task = talk().user().decide(1000, 510, None, None, reported, calls=["look"]).result()
    task.decide(1214 + sent_back, 5).user("Thanks").decide(1229, 5)
    found = sources()
    assert found["look results"].input_tokens == approx(400, abs=4)
    assert found["assistant text"].input_tokens == approx(9 + sent_back, abs=4)
    assert found["assistant text"].reasoning_tokens == (reported or 0)
    assert found["unattributed"].output_tokens == approx(0 if reported else 500, abs=2)


def test_output_is_split_between_text_reasoning_and_each_tools_calls(talk, sources):
    talk().user().decide(
        50, 100, 0, 0, 60, text="Let me see.", calls=["a", ("b", {"q": "x " * 30})]
    )
    found = sources()
    assert sum(entry.output_tokens for entry in found.values()) == 100
    assert found["b calls"].output_tokens > found["a calls"].output_tokens > 0
    assert found["assistant text"].output_tokens > found["assistant text"].reasoning_tokens == 60


def test_without_usage_tokens_are_marked_estimates_and_the_cost_is_unknown(ws, talk, sources):
    talk().user("订单在哪里").decide(calls=["look"]).result(
        "订单已经发货，预计明天送达。" * 20
    ).decide()
    cost = ws.cost("b")
    assert cost.estimated and cost.cost_usd is None
    assert sources()["look results"].input_tokens == approx(200, rel=0.15)
    assert "~" in str(cost) and "$0" not in str(cost) + cost._repr_html_()
    assert ws.traces.rows("SELECT input_tokens FROM tasks") == [{"input_tokens": None}]


def test_one_call_without_usage_leaves_the_others_exact(ws, talk):
    talk().user().decide(calls=["look"]).result().decide(1314, 5).user().decide(1330, 5)
    exact = ws.traces.rows("SELECT sum(input_tokens) AS n FROM ledger WHERE NOT estimated")
    assert exact == [{"n": 1314 + 1330}]
    cost = ws.cost("b")
    assert (cost.cost_usd, cost.known_cost_usd) == (None, approx((2644 * 3 + 150) / 1e6))
    assert "at least $0.0081" in str(cost)


def test_a_recorded_cost_wins_and_a_recorded_zero_is_unknown(ws, talk, sources):
    talk("recorded").user().decide(10_000, 100, cost=0.0099)
    talk("zero").user().decide(10_000, 100, model="unheard-of", cost=0.0)
    talk("no price").user().decide(10_000, 100, model="unheard-of", cost=0.5)
    recorded = ws.cost("recorded")
    assert (recorded.cost_usd, recorded.cached_input_tokens) == (0.0099, None)
    assert sum(entry.output_cost_usd for entry in recorded.sources) == approx(100 * 15e-6)
    assert sources("recorded")["unattributed"].cached_input_tokens == 8000
    assert ws.cost("zero").cost_usd is None
    assert "agentreach reprice" in str(ws.cost("zero"))
    assert sum(entry.cost_usd for entry in ws.cost("no price").sources) == approx(0.5)


def test_reused_answers_are_not_spent_again(ws, talk):
    talk().user().decide(1000, 10, cost=0.02)
    for _ in range(10):
        talk("again", mode="replay").user().decide(1000, 10, cost=0.02, reused=True)
    assert ws.cost().cost_usd == 0.02
    again = ws.cost("again")
    assert again.cost_usd == 0
    assert [(row["kind"], row["notional_cost_usd"]) for row in again.spend] == [
        ("reused", approx(0.2))
    ]


def test_each_kind_of_spend_stands_apart_from_live_spend(ws, talk):
    task = talk().user().decide(100, 1, cost=1.0, attempts=3)
    task.on("summary").user().decide(100, 1, cost=2.0, purpose="summariser")
    task.on("judge").user().decide(100, 1, cost=4.0, purpose="judge")
    talk("shadow", mode="shadow").user().decide(100, 1, cost=8.0)
    talk("replay", mode="replay").user().decide(100, 1, cost=16.0)
    cost = ws.cost()
    assert {row["kind"]: (row["cost_usd"], row["counted"]) for row in cost.spend} == {
        "live": (1, True),
        "summariser": (2, True),
        "judge": (4, False),
        "shadow": (8, False),
        "replay": (16, False),
        "retry": (None, False),
    }
    assert (cost.spend[-1]["model_calls"], cost.spend[-1]["input_tokens"]) == (2, 200)
    assert (cost.cost_usd, ws.cost("shadow").cost_usd) == (3, 8)


def test_retries_that_never_got_an_answer_are_visible_and_not_free(ws, talk):
    task = talk().user()
    for number, facts in enumerate([{"model": "mine"}, {"model": "mine"}, {"tool": "look"}]):
        note = {"kind": "note", "task_id": task.id, "batch": "b", "note_id": str(number)}
        ws.recorder.write(note | {"topic": "retry", "facts": facts})
    cost = ws.cost("b")
    assert [(row["kind"], row["model_calls"]) for row in cost.spend] == [("retry", 2)]
    assert cost.cost_usd is None and "$0" not in str(cost.statement(["tool", "day"]))


def test_breakdowns_and_filters_agree(ws, talk):
    talk(user_id="ann", tags=["x", "y"]).user().decide(10, 1, cost=1.0)
    late = talk(user_id="bo", tags=["x"], time=1_767_225_600 + 86_400)
    late.user().decide(10, 1, cost=2.0).user().decide(30, 1, cost=4.0, model="half")
    talk().user().decide(10, 1, cost=8.0)
    expected = {
        "user": {"ann": 1, "bo": 6, None: 8},
        "tag": {"x": 7, "y": 1, None: 8},
        "model": {"mine": 11, "half": 4},
        "task": {"t0": 1, "t1": 6, "t2": 8},
        "day": {"2026-01-01": 9, "2026-01-02": 6},
    }
    for name, costs in expected.items():
        assert {row[name]: row["cost_usd"] for row in ws.cost("b").by(name)} == costs
        for value in filter(None, costs if name != "day" else ()):
            narrowed = ws.cost("b", **{name: value})
            assert sum(entry.cost_usd for entry in narrowed.sources) == approx(costs[value])
    assert ws.cost(since="2026-01-02").cost_usd == 6
    assert ws.cost(until="2026-01-02T08:00+08:00").cost_usd == 9


def test_mistakes_are_named(ws, talk):
    lookup(talk)
    for ask, message in [
        (lambda: ws.cost("bb"), "no batch 'bb'"),
        (lambda: ws.cost("b").by("tools"), "did you mean 'tool'"),
        (lambda: ws.cost(since="last week"), "not a date"),
        (lambda: ws.cost("b", user="nobody"), "no task"),
        (lambda: ws.cost(since="2026-02-01", until="2026-01-01"), "is empty"),
    ]:
        with pytest.raises(BadInput, match=message):
            ask()


def test_a_task_loaded_in_pieces_or_not_at_all_has_the_same_ledger(ws, talk):
    lookup(talk, batch="whole")
    task = talk().user().decide(1000, 10, calls=["look"])
    ws.traces.load()
    with duckdb.connect(ws.traces.path, read_only=True):
        task.result().decide(1314, 5)
        assert ws.cost("b").sources == ws.cost("whole").sources
    assert ws.cost("b").sources == ws.cost("whole").sources


def test_the_ledger_does_not_grow_with_turns_or_tools_offered(ws, talk):
    task = talk(instructions="Help.", tools=[f"tool{n}" for n in range(50)]).user()
    for turn in range(300):
        task.decide(5000 + 214 * turn, 10, calls=["tool0"]).result()
    assert ws.traces.rows("SELECT count(*) AS n FROM ledger") == [{"n": 5}]
    assert ws.cost("b").by("tool")[0]["result_tokens"] == 200 * 299 * 300 // 2


@pytest.mark.parametrize(
    "odd",
    [
        '"input_tokens":-1,"output_tokens":-1,"cached_input_tokens":-5',
        '"input_tokens":4000000000000000000,"attempts":4000000000',
        '"cost_usd":NaN,"input_tokens":10,"output_tokens":1',
        '"tool_calls":[7,{"args":{}},{"name":"look","args":{"x":1e999}}]',
        '"tool_calls":"look"',
    ],
)
def test_an_impossible_figure_is_unknown_and_stops_no_load(ws, talk, odd):
    task = talk().user()
    step = task.thread.decision(Reply(Message("assistant", "Hi")), task.preamble, None)
    ws.recorder.write_lines(f"{json.dumps(step)[:-1]},{odd}}}\n")
    cost = ws.cost("b")
    assert (cost.model_calls, cost.cost_usd) == (1, None)
    assert 0 < cost.input_tokens < 20


def erratic_task(talk, chance):
    """Branches, rebuilds, changes of preamble and model, and usage that makes little sense."""
    task, sent = talk(), 500
    for _ in range(chance.randrange(1, 15)):
        length = len(task.thread.messages)
        match chance.randrange(10):
            case 0:
                task.thread.rewind(chance.randint(0, length))
            case 1:
                task.keep(*sorted(chance.sample(range(length), length // 2)))
            case 2 | 3:
                instructions = chance.choice([None, "", "Be brief.", "Be kind. " * 90])
                task.brief(instructions, chance.choice([None, [], ["a"], ["a", "b"]]))
            case 4 | 5 | 6:
                task.user("hello " * chance.randrange(50))
        sent = chance.choice([sent, 0, 3, max(sent + chance.randint(-300, 900), 0), sent + 200])
        usage = [sent, chance.randrange(400), *(chance.randint(0, sent) for _ in range(3))]
        task.decide(
            *(None if chance.random() < 0.2 else count for count in usage),
            calls=chance.choices("abc", k=chance.randrange(3)),
            model=chance.choice(["mine", "mine", "half", "unheard-of"]),
            cost=chance.choice([None, None, chance.random() / 100]),
        )
        while task.calls:
            task.result("word " * chance.randrange(200))


def test_the_parts_add_up_exactly_whatever_the_trace(ws, talk):
    for seed in range(300):
        erratic_task(talk, random.Random(seed))
    by_decision, spent = Counter(), 0.0
    for trace in read_batch(ws.traces, "b"):
        for decision in trace.decisions:
            parts = context_tokens(trace, decision)
            total = sum(part.tokens for part in parts)
            assert total == decision.get("input_tokens", total)
            assert all(0 <= part.cached_tokens <= part.tokens for part in parts)
            spent += decision.get("cost_usd", 0)
            for part in parts:
                by_decision[part.source] += part.tokens
    cost, stored = ws.cost("b"), Counter()
    for entry in cost.sources:
        stored[entry.source] += entry.input_tokens
        assert min(entry.first_sent_tokens, entry.resent_tokens, entry.output_tokens) >= 0
    assert stored == by_decision
    assert stored.total() == cost.input_tokens
    assert sum(entry.output_tokens for entry in cost.sources) == cost.output_tokens
    assert sum(entry.known_cost_usd or 0 for entry in cost.sources) == approx(spent)
    assert ws.traces.rows("FROM ledger WHERE input_cost_usd < -1e-12") == []
    assert cost.advice.tips
