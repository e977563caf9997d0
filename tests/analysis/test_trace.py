import pytest

import agentreach as ar
from agentreach.protocol.messages import Message
from benchmarks.scripted import MONDAY_NOON, call, record, task
from tests import agents
from tests.leaks import everything_in

PHONE = "+1 415 555 2671"
LOOK = call("look", {"order": 7}, {"status": "已发货"})


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    down = call("pay", {"n": 1}, "no answer", status="timeout", error="no answer in 5 s")
    refund = call("refund", {"order": 7}, effect="write")
    return record(
        ar.Workspace(tmp_path_factory.mktemp("shop")),
        task("old", "refund", LOOK, call("escalate"), "No.", task_id="good", cost=0.01),
        task("new", "refund", LOOK, refund, LOOK, "Done.", task_id="bad", passed=False, cost=0.02),
        task("new", "pay", down, "Sorry.", task_id="down", passed=False, tags=["money"]),
        task("new", "open", "100% sure.", task_id="open", passed=None),
        task("new", "lost", task_id="lost", status="diverged", passed=True),
        task("other", "pay", "Paid.", attributes={"suite": "retail"}),
    )


def test_a_failed_task_names_the_calls_that_a_passing_run_did_not_make(shop):
    found = shop.trace("bad").to_json()
    assert (found["outcome"], found["failure"]["party"]) == ("failed", "model")
    assert found["contrast"] == {
        "task_id": "good",
        "batch": "old",
        "extra": [{"tool": "refund", "args": {"order": 7}}],
        "lacking": [{"tool": "escalate", "args": {}}],
        "edited": [],
    }


def test_a_call_with_other_arguments_shows_only_those_and_groups_its_case(ws):
    def book(flight):
        return call("book", {"user": "u" * 400, "legs": [{"flight": flight}], "bags": 1})

    record(
        ws, task("a", "c", book("HAT1")), task("b", "c", book("HAT2"), task_id="t", passed=False)
    )
    (line,) = ws.trace("t").contrast.lines()
    assert line == 'there → here: book: legs[0].flight: "HAT1" → "HAT2"'
    (group,) = ws.diff("a", "b").last_calls
    assert (group.what, group.broken) == ("ends on `book` with other arguments", 1)
    assert ws.diff("a", "b", ignore_fields=["flight"]).last_calls == []


def test_a_tools_fault_is_named_and_another_suites_case_is_no_peer(shop):
    trace = shop.trace("down")
    assert trace.headline == "Put down to the tool: `pay` timed out."
    assert "no answer in 5 s" in trace.evidence
    assert trace.contrast is None


def test_the_timeline_holds_retries_waits_and_states_in_order(ws):
    ws = agents.with_settings(ws, agents.QUICK_RETRIES)
    failures = [ConnectionError("down")]

    @ar.tool(effect="read")
    def look() -> str:
        if failures:
            raise failures.pop()
        return "there"

    pay = ar.tool(effect="write", name="pay", needs_approval=True)(lambda: "paid")
    agent = agents.agent_of([look, pay], agents.call("look"), agents.call("pay"), "Done.")
    id = ws.run(agent, "go").id
    assert ws.trace(id).headline.startswith("Waiting: ")
    ws.approvals.approve(ws.approvals.pending()[0].id, by=ar.User("lead"))
    ws.resume(agent, id)
    frame = ws.trace(id).to_frame()
    assert list(frame.kind) == [
        *("user", "decision", "tool", "retry", "decision"),
        *("note", "wait", "note", "state", "tool", "decision", "state"),
    ]
    assert list(frame.title[frame.kind == "note"]) == ["approval requested", "approved"]
    assert frame.duration_ms[frame.kind == "wait"].item() > 0


def test_a_decision_shows_its_context_with_what_is_new_and_tokens_that_add_up(shop):
    trace = shop.trace("bad")
    frame = trace.decision(3).to_frame()
    assert frame.tokens.sum() == 100
    frame = frame[frame.role != "not recorded"]
    assert list(frame.role) == ["instructions", "user", "assistant", "tool", "assistant", "tool"]
    assert list(frame.new) == [False, False, False, False, True, True]
    assert all(part.new for part in trace.decision(1).context[:2])
    assert trace.decision(-1).reply.text == "Done."


def test_the_context_is_what_the_model_was_really_sent(ws):
    sent = []

    def decide(messages):
        sent.append([message.text for message in messages])
        return "Done." if len(sent) == 3 else ar.ToolCall("look", {"n": len(sent)})

    look = ar.tool(effect="read", name="look")(lambda n: f"Call {PHONE} about {n}")
    agent = ar.Agent("a", ar.FunctionModel(decide), instructions="Be brief.", tools=[look])
    trace = ws.trace(ws.run(agent, "go").id)
    for number, texts in enumerate(sent, start=1):
        context = trace.decision(number).context
        assert [part.text for part in context if part.role != "tool definitions"] == texts
    assert "(estimated)" in trace.decision(1).overview


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda ws: ws.trace("nope"), "no task 'nope'"),
        (lambda ws: ws.trace("bad").decision(0), "has 4 decisions"),
        (lambda ws: ws.trace("bad").decision(5), "has 4 decisions"),
        (lambda ws: ws.search("nwe"), "no batch 'nwe'"),
        (lambda ws: ws.search(outcome="faild"), "failed"),
        (lambda ws: ws.search(order="1; drop table tasks"), "no order"),
        (lambda ws: ws.search(tol="pay"), "no filter 'tol'"),
        (lambda ws: ws.label("lost", True), "is diverged"),
        (lambda ws: ws.label("bad", "fail"), "True or False"),
        (lambda ws: ws.review("new", 0), "above 0"),
    ],
)
def test_mistakes_are_named(shop, ask, message):
    with pytest.raises(ar.BadInput, match=message):
        ask(shop)


@pytest.mark.parametrize(
    ("filters", "ids"),
    [
        ({}, ["down", "bad", "lost", "open"]),
        ({"text": "发货"}, ["bad"]),
        ({"text": "NO ANSWER"}, ["down"]),
        ({"text": "%"}, ["open"]),
        ({"text": "' or true --"}, []),
        ({"outcome": "unscored"}, ["open"]),
        ({"outcome": "passed"}, []),
        ({"tool": "refund"}, ["bad"]),
        ({"tag": "money", "outcome": "failed"}, ["down"]),
        ({"order": "dearest", "outcome": "failed"}, ["bad", "down"]),
    ],
)
def test_a_search_filters_and_orders(shop, filters, ids):
    found = shop.search("new", **filters)
    assert found.ids == list(found.to_frame().task_id) == ids


def test_a_real_phone_number_finds_its_pseudonym(ws):
    agent = agents.agent_of([], "Noted.")
    wanted = ws.run(agent, f"Ring {PHONE}").id
    ws.run(agent, "Ring +1 415 555 2672")
    assert ws.search(text=PHONE).ids == [wanted]


def test_pages_do_not_shift_when_tasks_arrive(ws):
    record(ws, *(task("live", f"{n}", time=MONDAY_NOON + n) for n in range(60)))
    found = ws.search(order="newest")
    record(ws, task("live", "late", time=MONDAY_NOON + 99))
    assert [row["case_id"] for row in found.page(1)] == [f"{n}" for n in range(9, -1, -1)]


def test_a_label_decides_the_outcome_keeps_earlier_scores_and_is_redacted(ws):
    ahead = {"kind": "score", "task_id": "t", "batch": "b", "round": 2**53, "scorer": "x"}
    record(ws, task("b", "c", task_id="t", passed=False), [ahead | {"passed": False}])
    trace = ws.label("t", True, note=f"Confirmed on {PHONE}")
    assert (trace.outcome, ws.summary("b").passed) == ("passed", 1)
    assert [score["scorer"] for score in trace.scores] == ["label", "x", "answer"]
    assert trace.checks[0]["detail"].startswith("Confirmed on ")
    assert "555 2671" not in str(everything_in(ws.path, skip=".agentreach"))
    assert ws.label("t", False).outcome == "failed"


def test_a_review_gives_a_rare_cause_its_turn(ws):
    rare = task("b", "rare", call("pay", status="timeout"), passed=False)
    record(ws, rare, *(task("b", f"{n}", passed=False) for n in range(40)))
    first, again, other = (list(ws.review("b", 3, seed=s).to_frame().case_id) for s in (0, 0, 1))
    assert first == again != other
    assert len(first) == 3
    assert "rare" in first


def test_two_tasks_line_up_around_their_first_split(shop):
    pair = shop.diff_tasks("good", "bad")
    (split,) = (line for line in pair.lines if line.is_split)
    assert (split.a.title, split.b.title) == ("calls escalate", "calls refund")
    assert [line.same for line in pair.lines[:4]] == [True, True, True, False]
    for side, trace in enumerate((pair.a, pair.b)):
        steps = [line[side].step for line in pair.lines if line[side]]
        assert steps == trace.recorded.steps


def test_a_task_that_ends_early_has_a_split_with_one_side(ws):
    more = ("Hi.", Message("user", "And?"), "Bye.")
    record(ws, task("b", "c", "Hi.", task_id="short"), task("b", "c", *more, task_id="long"))
    (split,) = (line for line in ws.diff_tasks("short", "long").lines if line.is_split)
    assert (split.a, split.b.text) == (None, "Bye.")


@pytest.mark.parametrize(
    ("days", "last"),
    [(0.01, "2026-01-05 12:14"), (1, "2026-01-06 12:00"), (30, "2026-02-04"), (200, "2026-07")],
)
def test_health_over_time_picks_a_period_that_suits_the_span(ws, days, last):
    record(ws, task("b", "1"), task("b", "2", passed=False, time=MONDAY_NOON + days * 86400))
    completion = ws.health("b", by="time").trend_chart().data[0]
    assert (completion.x[-1], completion.y) == (last, (100, 0))


def test_the_commands_read_search_and_label(ws, cli):
    record(ws, task("b", "c", LOOK, "\x1b[2JDone.", task_id="t", passed=False))
    shown = cli(ws.path, "trace", "t").out
    assert shown.startswith("Task t: failed")
    assert 'look(order=7) {"status"' in shown
    assert "\x1b" not in shown
    assert len(cli(ws.path, "trace", "t", "--decision", 2, "--json").json["context"]) == 4
    assert cli(ws.path, "label", "t", "pass", "--json").json["outcome"] == "passed"
    assert [row["task_id"] for row in cli(ws.path, "search", "done", "--json").json] == ["t"]
