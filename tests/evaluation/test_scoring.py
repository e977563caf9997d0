import json

import pytest

import agentreach as ar
from tests.agents import DOLLAR_A_THOUSAND, agent_of, call, column, priced, with_settings

TOOLS = [
    ar.tool(effect="read", name="look")(lambda order: None),
    ar.tool(effect="write", name="refund")(lambda amount: None),
]
AGENT = agent_of(
    TOOLS, call("look", order={"id": "A1"}), call("refund", amount=50), '{"Refunded": 50}'
)
STUBS = {"look": 1, "refund": 1}


def passed(ws, expect, agent=AGENT, **options):
    case = {"id": "c", "request": "go", "expect": expect}
    ws.replay(agent, [case], batch="b", replace=True, **{"stubs": STUBS} | options)
    return column(ws, "select passed from tasks")[0]


def refund(**fields):
    return {"tool": "refund", **fields}


CHECKS = [
    ({"contains": "refunded"}, {"contains": ["refunded", "sorry"]}),
    ({"not_contains": "sorry"}, {"not_contains": 50}),
    ({"matches": r"\d\d"}, {"matches": r"\d{3}"}),
    ({"equals": '{"Refunded": 50} '}, {"equals": "50"}),
    ({"json_schema": {"required": ["Refunded"]}}, {"json_schema": {"type": "array"}}),
    ({"calls": "refund"}, {"calls": refund(times=2)}),
    ({"calls": refund(args={"amount": 50.0})}, {"calls": refund(args={"amount": "5"})}),
    ({"calls": refund(args={"amount": {"$lte": 50}})}, {"calls": refund(args={"n": {"$any": 1}})}),
    (
        {"calls": {"tool": "look", "args": {"order": {"id": {"$regex": "^A"}}}}},
        {"calls": {"tool": "look", "args": {"order": {"$gt": 1}}}},
    ),
    (
        {"forbidden_calls": refund(args={"amount": {"$gt": 99}})},
        {"forbidden_calls": "ship, refund"},
    ),
    ({"calls": "refund", "no_other_writes": True}, {"calls": "look", "no_other_writes": True}),
    ({"order": ["look", "refund"]}, {"order": ["refund", "look"]}),
    ({"paths": [["look"], ["look", "refund"]]}, {"paths": [["look"], ["refund"]]}),
    ({"max_steps": 3}, {"max_steps": 2}),
]


def test_each_check_passes_what_it_should_and_fails_what_it_should(ws):
    cases = [
        {"id": f"{number:02}-{kind}", "request": "go", "expect": expect}
        for number, pair in enumerate(CHECKS)
        for kind, expect in zip(("holds", "is-broken"), pair, strict=True)
    ]
    ws.replay(AGENT, cases, batch="b", stubs=STUBS)
    outcomes = dict(ws.sql("select case_id, passed from tasks").values)
    assert outcomes == {case["id"]: case["id"].endswith("holds") for case in cases}


def test_nothing_to_check_and_an_unknown_cost_are_unscored(ws):
    assert passed(ws, {}) is None
    assert passed(ws, {"max_cost_usd": 9}) is None
    ws, agent = with_settings(ws, DOLLAR_A_THOUSAND), agent_of([], priced("hi"))
    assert [passed(ws, {"max_cost_usd": most}, agent, stubs={}) for most in (1, 0.9)] == [
        True,
        False,
    ]


@pytest.mark.parametrize("args", [{"amount": "500"}, {}])
def test_a_forbidden_call_is_seen_as_the_tool_would_get_it(ws, args):
    @ar.tool(effect="write", name="refund")
    def generous(amount: float = 500):
        pass

    expect = {"forbidden_calls": refund(args={"amount": {"$gt": "20"}})}
    agent = agent_of([generous], call("refund", **args), "ok")
    assert passed(ws, expect, agent, stubs={"refund": 1}) is False
    assert ws.rescore("b", [{"id": "c", "request": "go", "expect": expect}])["failed"] == 1


@pytest.mark.parametrize("slip", ["refnd", refund(args={"amout": 1})])
def test_a_forbidden_call_that_could_never_match_is_refused(ws, slip):
    with pytest.raises(ar.BadInput, match="did you mean"):
        passed(ws, {"forbidden_calls": slip})


def replay_a_new_refund(ws, **case):
    cases = [{"id": "c", "request": "go", "tags": ["critical"], **case}]
    ws.replay(agent_of(TOOLS, "No."), cases, batch="a")
    return ws.replay(agent_of(TOOLS, call("refund", amount=50), "Done."), cases, batch="b")


def test_a_forbidden_call_that_the_recording_lacks_is_a_failure_everywhere(ws):
    outcome = replay_a_new_refund(ws, expect={"forbidden_calls": "refund"})
    for counts in (outcome, ws.summary("b")):
        assert (counts.failed, counts.diverged, counts.unscored) == (1, 0, 0)
    assert ws.gate("a", "b").verdict == "block"
    assert [case.case_id for case in ws.diff("a", "b").flipped] == ["c"]
    (id,) = ws.search("b", outcome="failed").ids
    assert ws.trace(id).headline == "Put down to the model: attempted a forbidden call."
    assert ws.failures("b").failures[0].evidence == 'it called refund({"amount":50})'


def test_the_gate_names_the_write_at_which_the_candidate_diverged(ws):
    replay_a_new_refund(ws, expect={"no_other_writes": True})
    verdict = ws.gate("a", "b")
    assert verdict.verdict == "inconclusive"
    assert "attempted a write that the recording lacks: `refund`" in str(verdict)


def test_a_forbidden_call_fails_even_when_the_recording_lacks_it(ws):
    assert passed(ws, {"forbidden_calls": "look"}, stubs={}) is False
    assert passed(ws, {"forbidden_calls": "refund"}, stubs={}) is None


@pytest.mark.parametrize(
    ("scorer", "expected"),
    [
        (lambda attempt: attempt.tool_calls[1].args["amount"] == 50, True),
        (lambda attempt: ar.Score(False, "too low", 0.2), False),
        (lambda attempt: 1 / 0, None),
        (lambda attempt: "no", None),
        (lambda attempt: 0.5, None),
    ],
)
def test_a_python_scorers_error_is_unscored(ws, scorer, expected):
    assert passed(ws, {"contains": "50"}, scorers=[scorer]) is expected


def test_expectations_compare_real_values(ws):
    case = {
        "id": "c",
        "request": "I am 13812345678",
        "expect": {"contains": ["5678", "13812345678"]},
    }
    assert ws.replay(agent_of([]), [case], batch="b").passed == 1
    assert ws.rescore("b", [case])["passed"] == 1
    assert "13812345678" not in str(ws.traces.rows("from scores"))


def test_a_judge_that_errs_on_three_of_four_does_not_let_the_gate_pass(ws):
    verdicts = {"0": '{"verdict": "pass", "reason": "ok"}', "1": "Sure!", "2": '{"verdict": 1}'}
    judge = ar.FunctionModel(
        lambda messages: verdicts[json.loads(messages[-1].text)["conversation"][0]["text"]]
    )
    cases = [{"id": n, "request": str(n), "expect": {"judge": "It is polite."}} for n in range(4)]
    for batch in "ab":
        outcome = ws.replay(agent_of([], "Hello."), cases, batch=batch, judge=judge)
    assert (outcome.passed, outcome.unscored) == (1, 3)
    assert column(ws, "select distinct model_calls from tasks") == [1]
    assert "1 of 4 scored" in str(ws.summary("b"))
    assert ws.gate("a", "b").verdict == "inconclusive"
    with pytest.raises(ar.BadInput, match="needs a judge"):
        ws.replay(AGENT, cases, batch="c")


def test_rescoring_runs_nothing_and_replaces_the_outcome(ws):
    assert passed(ws, {"contains": "sorry"}) is False
    judge = ar.FunctionModel(lambda messages: '```json\n{"verdict": "pass"}\n```')
    case = {"id": "c", "request": "go", "expect": {"calls": "refund", "judge": "It refunds."}}
    for _ in range(2):
        assert ws.rescore("b", [case], judge=judge)["passed"] == 1
    assert column(ws, "select count(*) from decisions group by purpose order by purpose") == [3, 2]


def test_promoting_a_failed_task_expects_nothing_of_it(ws):
    ws.run(AGENT.but(max_steps=2), "looped")
    passed(ws, {"contains": "sorry"})
    for batch in ("live", "b"):
        (case,) = ws.promote(batch)
        assert "expect" not in case.to_json()
        assert case.tags == ["needs-expectation"]


def test_text_that_looks_the_same_is_the_same(ws):
    agent = ar.Agent("a", ar.FunctionModel(lambda messages: "Café noir"))
    case = {"id": "1", "request": "Hi", "expect": {"not_contains": ["cafe\u0301\u00a0noir"]}}
    ws.replay(agent, [case], batch="b", progress=False)
    assert ws.traces.rows("SELECT passed FROM tasks") == [{"passed": False}]
