import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import agentreach as ar
from agentreach.analysis.fields import field_changes, parsed
from agentreach.protocol.canonical import canonical_json
from agentreach.protocol.messages import Message, ToolDefinition
from benchmarks.scripted import call, record, task

LOOK, REFUND, NOTIFY = (
    call("query_order", {"id": 1}),
    call("refund", {"amount": 50}),
    call("notify"),
)


def look(**result):
    return call("query_order", {"id": 1}, {"status": "ok", "data": result, "error": None})


def tools(description):
    return [ToolDefinition("refund", description, {})]


# By case: the turns and options of the baseline, then those of the candidate.
PAIRS = {
    "noise": ([LOOK, REFUND], {}, [LOOK, NOTIFY], {}),
    "model": ([REFUND], {}, [NOTIFY], {"model": "other"}),
    "prompt": ([REFUND], {"instructions": "A.\nRefund."}, [NOTIFY], {"instructions": "A.\nAsk."}),
    "tools": ([REFUND], {"tools": tools("Pay back.")}, [NOTIFY], {"tools": tools("Never use.")}),
    "data": ([look(state="lost"), REFUND], {}, [look(state="sent"), NOTIFY], {}),
    "clock": (
        [look(state="lost", fetched_at="2026-01-05T10:00:00Z"), REFUND],
        {},
        [look(state="lost", fetched_at="2026-01-06T11:30:00Z"), NOTIFY],
        {},
    ),
    "clock and data": (
        [look(state="lost", fetched_at="2026-01-05T10:00:00Z"), REFUND],
        {},
        [look(state="sent", fetched_at="2026-01-06T11:30:00Z"), NOTIFY],
        {},
    ),
    "clock and prompt": (
        [look(fetched_at="2026-01-05T10:00:00Z"), REFUND],
        {},
        [look(fetched_at="2026-01-06T11:30:00Z"), NOTIFY],
        {"instructions": "Be brief."},
    ),
    "one late parcel": (
        [look(arrives="2026-01-05T10:00:00Z"), NOTIFY],
        {},
        [look(arrives="2026-03-01T10:00:00Z"), REFUND],
        {},
    ),
    "user": (
        ["Which?", Message("user", "1"), REFUND],
        {},
        ["Which?", Message("user", "2"), LOOK],
        {},
    ),
    "worded": (
        ["Which?", Message("user", "1"), REFUND],
        {},
        ["Why?", Message("user", "2"), LOOK],
        {},
    ),
    "stopped": ([LOOK, "Done."], {}, [LOOK], {"status": "failed", "error_code": "ERR_STEP_LIMIT"}),
    "reply": ([LOOK, "It is sent."], {}, [LOOK, "It is lost."], {"passed": False}),
    "scoring": ([LOOK, "Sent."], {}, [LOOK, "Sent."], {"passed": False}),
    "reworded": ([LOOK, "Sent."], {}, [LOOK, "On its way."], {}),
    "amount": ([REFUND], {}, [call("refund", {"amount": 500})], {}),
    "spelling": ([call("f", {"a": 1, "b": 2})], {}, [call("f", {"b": 2.0, "a": 1})], {}),
    "order": ([LOOK, REFUND, NOTIFY], {}, [REFUND, LOOK, NOTIFY], {}),
    "skip": ([LOOK, REFUND], {}, [REFUND], {}),
    "add": ([REFUND], {}, [LOOK, REFUND], {}),
    "serial": ([LOOK + REFUND], {}, [LOOK, REFUND], {}),
    "gives up": ([LOOK, "Done."], {}, ["Sorry."], {}),
}


@pytest.fixture(scope="module")
def diff(tmp_path_factory):
    ws = ar.Workspace(tmp_path_factory.mktemp("diff"))
    for case, (turns_a, options_a, turns_b, options_b) in PAIRS.items():
        record(ws, task("a", case, *turns_a, **options_a), task("b", case, *turns_b, **options_b))
    return ws.diff("a", "b")


@pytest.mark.parametrize(
    ("case", "cause", "text_a", "text_b"),
    [
        ("model", "same_context", "scripted", "other"),
        ("prompt", "instructions", "Refund.", "Ask."),
        ("tools", "tool_definitions", "Pay back.", "Never use."),
        ("data", "tool_data", "lost", "sent"),
        ("clock", "volatile_field", "2026-01-05T10:00:00Z", "2026-01-06T11:30:00Z"),
        ("clock and data", "tool_data", "lost", "sent"),
        ("clock and prompt", "instructions", "Be helpful.", "Be brief."),
        ("one late parcel", "tool_data", "01-05", "03-01"),
        ("user", "user_input", "1", "2"),
        ("worded", "knock_on", "Which?", "Why?"),
        ("stopped", "ended_early", "done", "ERR_STEP_LIMIT"),
    ],
)
def test_a_split_has_its_cause_and_the_text_that_differs(diff, case, cause, text_a, text_b):
    split = diff.case(case).first_split
    a, b = split.evidence[0].excerpts[0]
    assert (split.cause, text_a in a, text_b in b) == (cause, True, True)


def test_the_evidence_names_the_message(diff):
    evidence = diff.case("clock").first_split.evidence[0]
    assert evidence.where == "message 3, the result of `query_order`"


def test_a_clock_does_not_hide_the_data_that_differs_far_below_it(ws):
    for n, (batch, last) in enumerate((("a", REFUND), ("b", NOTIFY))):
        turn = look(at=f"2026-01-05T10:00:0{n}Z", notes="x" * 5000, total=n)
        record(ws, task(batch, "1", turn, last))
    split = ws.diff("a", "b").case("1").first_split
    assert (split.cause, split.evidence[0].excerpts[0]) == ("tool_data", ("total: 0", "total: 1"))


@pytest.mark.parametrize(
    ("swap", "cause"),
    [({"instructions": "New."}, "instructions"), ({"drop_fields": {"look": ["x"]}}, "tool_data")],
)
def test_in_a_decision_replay_every_change_has_its_own_cause(ws, swap, cause):
    for other in ("refund", "notify"):
        record(ws, task("a", "1", call("look", {}, {"x": other}), call(other), "Done."))
    model = ar.FunctionModel(lambda messages: ar.ToolCall("look", {}))
    ws.replay_decisions("a", batch="b", model=model, **swap)
    case = ws.diff("a", "b").case("1")
    assert case.b.parent_task_id == case.a.task_id
    assert [(c.decision_b, c.cause) for c in case.changes[:2]] == [(2, cause), (3, cause)]


def test_an_equal_context_leaves_only_noise(diff):
    split = diff.case("noise").first_split
    assert (split.cause, split.decision_b, split.evidence) == ("same_context", 2, [])


@pytest.mark.parametrize(
    ("case", "what"),
    [
        ("order", "`refund` now comes before `query_order`"),
        ("skip", "skips `query_order` and goes on to `refund`"),
        ("add", "adds `query_order` before `refund`"),
        ("noise", "calls `notify` instead of `refund`"),
        ("amount", "calls `refund` with another `amount`"),
        ("serial", "makes calls one after another that were made at once"),
        ("gives up", "replies instead of calling `query_order`"),
        ("reply", "makes the same calls but words its reply differently"),
    ],
)
def test_a_split_is_put_into_words(diff, case, what):
    assert diff.case(case).first_split.what == what


def test_arguments_are_compared_by_field(diff):
    assert diff.case("amount").first_split.arguments == [("refund.amount", 50, 500)]


@pytest.mark.parametrize("case", ["spelling", "reworded", "scoring"])
def test_key_order_and_wording_are_not_changed_decisions(diff, case):
    assert (diff.case(case).changes, diff.case(case).changed_decisions) == ([], 0)


def test_after_a_split_decisions_are_lined_up_by_tool_and_not_comparable(diff):
    _, *later = diff.case("order").changes
    assert later and all(not c.comparable and c.cause == "knock_on" for c in later)
    assert not any("notify" in f"{change.a}{change.b}" for change in later)


def test_every_form_of_the_result_holds_every_case(diff):
    assert len(diff.to_frame()) == len(PAIRS)
    assert len(diff.changes_frame()) == sum(diff.causes.values())
    assert json.loads(json.dumps(diff.to_json()))["only_a_passes"] == 2


def test_generated_call_ids_do_not_part_contexts(ws):
    for batch in "ab":
        turn = call("query_order")
        turn[0]["call"].id = f"call_{batch}"
        record(ws, task(batch, "1", turn, "Done."))
    assert ws.diff("a", "b").contexts_in_common == 2


@pytest.mark.parametrize(
    "varying",
    [
        lambda n: {"turns": [look(rows=[{"id": 1, "seen": f"2026-01-0{n} 10:00:00"}])]},
        lambda n: {"turns": [look(request_id=f"r{n}")]},
        lambda n: {"turns": [look(at=1_767_614_400_000 + n)]},
        lambda n: {"turns": [call("query_order", {}, f"Shipped. Checked at 2026-01-0{n}T10:00Z.")]},
        lambda n: {"turns": [LOOK], "instructions": f"It is now 2026-01-0{n} 09:00."},
    ],
)
def test_the_proposed_rule_makes_the_contexts_equal(ws, varying):
    for n, (batch, last) in enumerate((("a", REFUND), ("b", NOTIFY)), start=1):
        options = varying(n)
        record(ws, task(batch, "1", *options.pop("turns"), last, **options))
    before = ws.diff("a", "b")
    (ws.path / "agentreach.yaml").write_text(before.proposed_rules)
    after = ar.Workspace(ws.path).diff("a", "b")
    assert (before.causes, after.causes) == ({"volatile_field": 1}, {"same_context": 1})
    assert (after.contexts_in_common, after.changed_decisions, after.volatile_fields) == (2, 1, [])


def test_an_ignored_argument_is_no_change(ws, cli):
    record(ws, *(task(batch, "1", call("pay", {"nonce": batch}), "Paid.") for batch in "ab"))
    assert ws.diff("a", "b").changed_decisions == 1
    found = cli(ws.path, "diff", "a", "b", "--ignore", "pay.nonce", "--json").json
    assert (found["contexts_in_common"], found["changed_decisions"]) == (2, 0)


def test_a_bad_pattern_names_the_file_and_the_line(ws):
    (ws.path / "agentreach.yaml").write_text("diff:\n  ignore_patterns: ['(']\n")
    with pytest.raises(ar.BadInput, match=r"agentreach.yaml, line 2.*not a regular expression"):
        ar.Workspace(ws.path)


def test_groups_are_ranked_by_harm_and_not_by_size(ws):
    ways = {"harmless": ([NOTIFY], 20, 0), "swap": ([REFUND, LOOK], 9, 3), "skip": ([REFUND], 1, 1)}
    for way, (turns, cases, broken) in ways.items():
        for n in range(cases):
            tags = ["critical"] * (way == "skip")
            record(ws, task("a", f"{way}{n}", LOOK, REFUND, tags=tags))
            record(ws, task("b", f"{way}{n}", *turns, passed=n >= broken))
    groups = ws.diff("a", "b").groups
    assert [len(group.cases) for group in groups] == [1, 9, 20]
    assert str(groups[1]) == "9 cases: `refund` now comes before `query_order`; 3 broke"


def test_with_repeats_a_failing_try_is_explained(ws):
    record(
        ws, *(task("a", "1", LOOK) for _ in range(3)), task("b", "1", LOOK), task("b", "1", LOOK)
    )
    record(ws, task("b", "1", REFUND, passed=False))
    (case,) = ws.diff("a", "b").flipped
    assert (case.outcome, case.b.passed, case.first_split.b) == (
        "broken",
        False,
        "refund(amount=50)",
    )


def test_batches_without_a_common_case_say_so(ws):
    record(ws, task("a", "1"), task("b", "2"))
    diff = ws.diff("a", "b")
    assert (diff.cases_in_common, diff.p_value) == (0, 1)
    assert "no case in common" in str(diff)


values = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 2) | st.sampled_from([1.0, 0.5, "1", "", "a\nb"]),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["a", "__b", "'"]), inner)
    ),
    max_leaves=5,
)


@given(values, values)
def test_fields_differ_exactly_when_hashes_do(a, b):
    assert bool(field_changes(a, b)) == (canonical_json(a) != canonical_json(b))


def test_one_and_true_differ_inside_a_list():
    assert field_changes({"a": [1]}, {"a": [True]})


def test_a_result_that_is_nested_too_deeply_is_compared_as_text():
    text = "[" * 500 + "]" * 500
    assert parsed(text) == text


@pytest.mark.parametrize("field", ["delivery_date", "timestamp"])
@pytest.mark.parametrize(("unmoved", "cause"), [(0, "tool_data"), (1, "volatile_field")])
def test_a_date_far_from_the_run_is_data_unless_it_also_differs_harmlessly(
    ws, field, unmoved, cause
):
    for n in range(3):
        record(
            ws,
            task("a", f"{n}", look(**{field: "2026-01-05T10:00:00Z"}), REFUND),
            task(
                "b",
                f"{n}",
                look(**{field: "2027-05-05T10:00:00Z"}),
                REFUND if n < unmoved else NOTIFY,
            ),
        )
    found = ws.diff("a", "b")
    assert (found.causes, bool(found.proposed_rules)) == ({cause: 3 - unmoved}, bool(unmoved))
