import json

import pytest

import agentreach as ar
from tests.agents import DOLLAR_A_THOUSAND, agent_of, call, column, priced, with_settings
from tests.runtime.workflows.flows import LEAD, REVIEW, confident, giving, notes, path, saying


def test_a_plain_sequence_takes_one_line(ws):
    class Slides:
        async def execute(self, state_data):
            return {"slides": [state_data["writer"]]}

    flow = ar.Workflow("report", [saying({"growth": 0}), saying("Flat.", name="writer"), Slides()])
    task = ws.run(flow, "the north")
    assert (task.status, task.state) == ("done", "DONE")
    assert task.output == {
        "request": "the north",
        "growth": 0,
        "writer": "Flat.",
        "slides": ["Flat."],
    }
    assert column(ws, "SELECT DISTINCT thread FROM steps ORDER BY 1") == [
        "Slides/1",
        "speaker/1",
        "writer/1",
    ]


def test_each_hand_off_carries_its_envelope_which_never_joins_the_data(ws):
    seen = []

    def echo(state_data):
        seen.append(state_data["handoff"])
        if len(seen) == 1:
            state_data["priority"].append("lost")
            raise RuntimeError("not yet")
        return state_data

    request = {"priority": ["the ticket's own"], "handoff": {"priority": "high", "trace_id": "t1"}}
    task = ws.run(ar.Workflow("w", [ar.State("A", echo, retries=1)]), request)
    envelope = {"task_id": task.id, "trace_id": "t1", "priority": "high", "state": "A"}
    assert seen == [envelope | {"retry_count": 0}, envelope | {"retry_count": 1}]
    assert task.output == {"priority": ["the ticket's own"]}
    assert [note["retry_count"] for note in notes(ws, "handoff")] == [0, 1]


def test_the_trace_shows_each_condition_that_held_or_failed(ws):
    then = {"DONE": confident, "B": {"has_rows": lambda data: data["rows"]}}
    flow = ar.Workflow("w", [ar.State("A", then=then), ar.State("B")])
    task = ws.run(flow, {"confidence": 0.2, "rows": [1, 2]})
    assert ws.task_path(task.id).moves[1]["reason"] == "confident failed; has_rows held"
    assert notes(ws, "handoff")[0]["conditions"] == [
        {"name": "confident", "held": False},
        {"name": "has_rows", "held": True},
    ]


def test_a_state_with_no_way_out_waits_for_a_person_who_moves_it_on_the_record(ws):
    states = [
        ar.State("A", giving(confidence=0.2), then={"B": confident}),
        ar.State("B", giving(b=1)),
    ]
    flow = ar.Workflow("w", states)
    task = ws.run(flow, "go")
    assert (task.status, task.state, task.error_code) == ("waiting", REVIEW, None)
    assert ws.resume(flow, task.id).state == REVIEW
    assert "confident failed" in ws.workflows.reviews()[0]["reason"]
    ws.tasks.move(task.id, "B", by=LEAD, reason="checked", data={"checked": False})
    assert ws.tasks.sweep()["due"] == [task.id]
    assert ws.resume(flow, task.id).output == {
        "request": "go",
        "confidence": 0.2,
        "checked": False,
        "b": 1,
    }
    (audit,) = notes(ws, "moved")
    assert audit.items() >= {"by": "lead", "from": REVIEW, "to": "B", "reason": "checked"}.items()
    with pytest.raises(ar.BadInput, match="already ended"):
        ws.tasks.move(task.id, "A", by=LEAD, reason="again")


def test_reviews_are_listed_by_priority(ws):
    flow = ar.Workflow("w", [ar.State("A", then={})])
    for priority in ("low", "high", "normal"):
        ws.run(flow, {"handoff": {"priority": priority}})
    assert [row["priority"] for row in ws.workflows.reviews()] == ["high", "normal", "low"]


def test_a_bad_move_changes_nothing(ws):
    task = ws.run(ar.Workflow("w", [ar.State("ANALYSE", then={})]), "go")
    with pytest.raises(ar.BadInput, match="did you mean 'ANALYSE'"):
        ws.tasks.move(task.id, "analyze", by=LEAD, reason="why")
    with pytest.raises(ar.BadInput, match="needs a reason"):
        ws.tasks.move(task.id, "DONE", by=LEAD, reason=" ")
    with pytest.raises(ar.BadInput, match="does not belong to a workflow"):
        ws.tasks.move(ws.run(saying("hi"), "hi").id, "DONE", by=LEAD, reason="why")
    assert ws.tasks.get(task.id) == task


def test_retries_come_first_then_each_fallback_once_then_the_failure_state(ws):
    tried = []

    def failing(name):
        def fail(state_data):
            tried.append(name)
            raise KeyError(name)

        return fail

    state = ar.State("A", failing("own"), retries=2, fallback=[failing("1st"), failing("2nd")])
    task = ws.run(ar.Workflow("w", [state]), "go")
    assert tried == ["own", "own", "own", "1st", "2nd"]
    assert (task.state, task.error_code) == (REVIEW, "ERR_EXECUTION_FAILED")
    task = ws.run(ar.Workflow("w", [state.but(on_failure="FAILED")]), "go")
    assert (task.status, task.error_code, task.error) == (
        "failed",
        "ERR_EXECUTION_FAILED",
        "KeyError: '2nd'",
    )


def test_an_agents_own_limits_hold_for_each_attempt_and_all_attempts_are_costed(ws):
    ws = with_settings(ws, DOLLAR_A_THOUSAND)
    look = ar.tool(effect="read", name="look")(lambda: 1)
    endless = ar.FunctionModel(lambda messages: priced("", call("look")))
    agent = ar.Agent("spender", endless, tools=[look], max_cost_usd=2)
    task = ws.run(ar.Workflow("w", [ar.State("A", agent, retries=1)]), "go")
    assert task.error_code == "ERR_COST_LIMIT"
    assert column(ws, "SELECT cost_usd FROM tasks") == [4.0]


def test_a_loop_ends_by_its_condition_or_at_the_limit(ws):
    def count(state_data):
        return {"n": state_data["n"] + 1}

    then = {"DONE": {"enough": lambda data: data["n"] == 3}, "count": None}
    flow = ar.Workflow("w", [ar.State("count", count, then=then)], max_transitions=5)
    assert path(ws, ws.run(flow, {"n": 0})) == ["count"] * 3 + ["DONE"]
    endless = ws.run(flow, {"n": 10})
    assert (endless.state, endless.error_code) == (REVIEW, "ERR_STEP_LIMIT")
    ws.tasks.move(endless.id, "count", by=LEAD, reason="once more", data={"n": -1})
    assert ws.resume(flow, endless.id).status == "done"


def test_a_condition_that_raises_asks_a_person(ws):
    task = ws.run(ar.Workflow("w", [ar.State("A", then={"DONE": confident})]), "go")
    assert (task.state, task.error_code) == (REVIEW, "ERR_EXECUTION_FAILED")
    assert "the condition confident raised KeyError" in task.error


def hooked(fired, **options):
    def hook(name):
        return lambda state_data: fired.append((name, state_data["handoff"]["state"]))

    hooks = {"on_enter": hook("enter"), "on_exit": hook("exit")}
    states = [ar.State("A", **hooks, **options), ar.State("B", **hooks)]
    return ar.Workflow("w", [*states, ar.State(REVIEW, **hooks)])


def test_hooks_fire_once_and_in_order_whatever_the_retries_and_resumes(ws):
    fired = []
    flow = hooked(fired, agent=saying("", {"confidence": 0}), retries=1, then={"B": confident})
    task = ws.run(flow, "go")
    ws.resume(flow, task.id)
    ws.tasks.move(task.id, "A", by=LEAD, reason="a slip")
    ws.tasks.move(task.id, "B", by=LEAD, reason="fine")
    assert ws.resume(flow, task.id).status == "done"
    assert fired == [
        (moment, state) for state in ("A", REVIEW, "B") for moment in ("enter", "exit")
    ]


def test_a_hook_that_fails_sends_the_task_to_review_before_the_state_runs(ws):
    def audit(state_data):
        raise OSError("disk full")

    agent = saying("hi")
    task = ws.run(ar.Workflow("w", [ar.State("A", agent, on_enter=audit)]), "go")
    assert (task.state, task.error) == (REVIEW, "the hook audit failed: OSError: disk full")
    assert agent.model.asked == []


def refunding(done):
    @ar.tool(effect="write", needs_approval=True)
    def refund(amount: int) -> dict:
        """Refund."""
        done.append(amount)
        return {"refunded": amount}

    return refund


def test_a_state_waits_for_approval_and_earlier_states_do_not_run_again(ws):
    done, first = [], saying({"amount": 5})
    flow = ar.Workflow("w", [first, agent_of([refunding(done)], call("refund", amount=5))])
    task = ws.run(flow, "go")
    assert (task.status, task.state) == ("waiting", "tester")
    ws.approvals.approve(ws.approvals.pending()[0].id, by=LEAD)
    assert ar.Workspace(ws.path).resume(flow, task.id).status == "done"
    assert (done, len(first.model.asked)) == ([5], 1)


def test_no_fallback_gets_round_a_rejection(ws):
    done = []
    state = ar.State("PAY", refunding(done), retries=2, fallback=lambda data: done.append("anyway"))
    flow = ar.Workflow("w", [state])
    task = ws.run(flow, {"amount": 5, "other": 1})
    ws.approvals.reject(ws.approvals.pending()[0].id, by=LEAD)
    assert (ws.resume(flow, task.id).error_code, done) == ("ERR_APPROVAL_REJECTED", [])


def test_a_move_voids_the_approval_that_the_task_waited_for(ws):
    flow = ar.Workflow("w", [refunding([])])
    task = ws.run(flow, {"amount": 5})
    ws.tasks.move(task.id, "refund", by=LEAD, reason="less", data={"amount": 3})
    ws.resume(flow, task.id)
    assert [approval.args for approval in ws.approvals.pending()] == [{"amount": 3}]


def test_a_tool_that_a_function_calls_passes_the_gateway(ws):
    done = []
    refund = refunding(done)

    def pay(state_data):
        try:
            return refund(7)
        except BaseException:
            return {"swallowed": True}

    flow = ar.Workflow("w", [ar.State("PAY", pay, side_effect_free=True)])
    task = ws.run(flow, "go")
    assert (task.status, done) == ("waiting", [])
    ws.approvals.approve(ws.approvals.pending()[0].id, by=LEAD)
    assert (ws.resume(flow, task.id).output["refunded"], done) == (7, [7])


@pytest.mark.parametrize(
    ("guard", "problem"),
    [({"needs_approval": True}, "may need approval"), ({"roles": {"boss"}}, "may not use pay")],
)
def test_no_function_hook_or_condition_gets_round_the_guards_of_a_tool(ws, guard, problem):
    paid = []
    pay = ar.tool(effect="write", name="pay", **guard)(lambda: paid.append(1))

    def paying(state_data):
        return pay()

    async def paying_later(state_data):
        return pay()

    for state in (
        ar.State("A", paying, retries=1, fallback=lambda data: paid.append("anyway")),
        ar.State("A", paying_later),
        ar.State("A", on_enter=paying),
        ar.State("A", then={"DONE": paying}),
    ):
        task = ws.run(ar.Workflow("w", [state]), "go")
        assert (task.state, paid) == (REVIEW, [])
        assert problem in task.error


def test_an_undeclared_function_may_call_what_its_user_may_but_not_what_the_settings_guard(ws):
    pay = ar.tool(effect="write", name="pay", roles={"boss"})(lambda: {"paid": True})
    flow, boss = ar.Workflow("w", [ar.State("A", lambda data: pay())]), ar.User("b", "boss")
    assert ws.run(flow, "go", user=boss).output["paid"]
    ws = with_settings(ws, "tools: {pay: {needs_approval: true}}")
    assert ws.run(flow, "go", user=boss).error_code == "ERR_PERMISSION_DENIED"


def test_a_function_that_changes_its_write_after_a_resume_is_stopped(ws):
    sent, amounts = [], iter([1, 2, 3])
    charge = ar.tool(effect="write", name="charge")(lambda amount=0: sent.append(amount))
    refund = refunding([])

    def pay(state_data):
        charge(next(amounts))
        return refund(1)

    flow = ar.Workflow("w", [ar.State("PAY", pay, side_effect_free=True, retries=1)])
    assert (ws.resume(flow, ws.run(flow, "go").id).state, sent) == (REVIEW, [1])


def test_a_function_whose_answer_was_lost_is_neither_retried_nor_moved_past(ws):
    runs = []

    def send(state_data):
        runs.append(1)
        raise ConnectionResetError

    flow = ar.Workflow("w", [ar.State("SEND", send, retries=3)])
    task = ws.run(flow, "go")
    assert [need["kind"] for need in task.waiting_for] == ["unknown_outcome"]
    ws.tasks.move(task.id, "DONE", by=LEAD, reason="enough")
    assert ws.resume(flow, task.id).status == "waiting"
    ws.tasks.reconcile(task.id, happened=True)
    assert (ws.resume(flow, task.id).status, runs) == ("done", [1])


def test_functions_get_real_values_with_their_types_and_the_trace_gets_none(ws):
    customer = {"phone": 13812345678, "email": "mei.chen@example.org"}
    seen = []

    def look_up(state_data):
        return customer

    def crash(state_data):
        seen.append({name: state_data[name] for name in customer})
        raise ValueError(f"cannot reach {state_data['email']}")

    model = saying({"ok": True})
    task = ws.run(ar.Workflow("w", [look_up, model, crash]), "go")
    ws.tasks.move(
        task.id, "DONE", by=LEAD, reason="rang 13812345678", data={"cc": customer["email"]}
    )
    assert seen == [customer]
    traced = json.dumps(
        [ws.traces.rows(f"FROM {t}") for t in ("steps", "notes", "transitions")], default=str
    )
    for value in customer.values():
        assert str(value) not in traced + str(model.model.asked)


def test_a_cancelled_task_stays_where_it_was(ws):
    flow = ar.Workflow("w", [ar.State("A", then={})])
    task = ws.tasks.cancel(ws.run(flow, "go").id)
    assert (task.status, task.state) == ("failed", REVIEW)
    assert ws.workflows.reviews() == []
    assert column(ws, "SELECT status FROM tasks") == ["failed"]


@pytest.mark.parametrize(
    ("declare", "problem"),
    [
        (lambda: [], "needs a state"),
        (lambda: [ar.State("A"), ar.State("A")], "two states are named A"),
        (lambda: [ar.State("A", then="DOEN")], "did you mean 'DONE'"),
        (lambda: [ar.State("A", on_failure="B")], "'B', which is no state"),
        (lambda: [ar.State("A", then={"DONE": lambda data: True})], "needs a name"),
        (lambda: [ar.State("A", then={"DONE": None, "A": confident})], "must come last"),
        (lambda: [ar.State("A", "a string")], "has no `execute`"),
        (lambda: [ar.State("A", dict)], "give an instance"),
        (lambda: [ar.State("A", lambda: {})], "must take one argument"),
        (lambda: [ar.State("A", heartbeat=0)], "above 0"),
        (lambda: [ar.State("A", retry_wait="1s")], "must be a number"),
        (lambda: [ar.State("A", on_failure=["A"])], "must be text"),
        (lambda: [ar.State("DONE", giving())], "built in"),
        (lambda: [ar.State("A", giving(), shadow=lambda data: {})], "side_effect_free"),
        (lambda: [ar.Workflow("inner", [giving()])], "cannot be a state's agent"),
    ],
)
def test_a_mistake_is_refused_where_it_is_declared(declare, problem):
    with pytest.raises(ar.BadInput, match=problem):
        ar.Workflow("w", declare())


@pytest.mark.parametrize(
    ("asked", "problem"),
    [
        ('{"region": north}', "not JSON"),
        (["one", "two"], "one request"),
        ({"handoff": {"priority": "urgent"}}, "high, normal or low"),
        ({"handoff": {"task_id": "mine"}}, "may hold only"),
    ],
)
def test_a_bad_request_starts_no_task(ws, asked, problem):
    with pytest.raises(ar.BadInput, match=problem):
        ws.run(ar.Workflow("w", [giving()]), asked)
    assert ws.tasks.overview() == []
