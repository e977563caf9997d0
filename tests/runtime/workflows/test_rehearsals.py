import json

import agentreach as ar
from tests.agents import DOLLAR_A_THOUSAND, agent_of, call, column, priced, with_settings
from tests.runtime.workflows.flows import REVIEW, confident, giving, saying, write_schema


def shop(happened):
    @ar.tool(effect="read")
    def stock(item: str) -> int:
        """How many are left."""
        happened.append("read")
        return 3

    def ship(state_data):
        happened.append("ship")
        return {"parcel": "P1"}

    def count(state_data):
        return {"left": stock("tea"), "confidence": 0.9}

    states = [
        ar.State("ASK", agent_of([stock], call("stock", item="cups"), "plenty")),
        ar.State("COUNT", count, side_effect_free=True, then={"SHIP": confident}),
        ar.State("SHIP", ship, on_enter=lambda data: happened.append("hook")),
    ]
    return ar.Workflow("shop", states)


def test_a_promoted_workflow_replays_with_no_hook_read_or_side_effect(ws):
    happened = []
    live = ws.run(shop(happened), {"email": "mei.chen@example.org"})
    assert happened == ["read", "read", "hook", "ship"]
    outcome = ws.replay(shop(happened), ws.promote("live"), batch="again")
    assert (outcome.passed, outcome.coverage, len(happened)) == (1, 1.0, 4)
    assert len(set(column(ws, "SELECT output FROM tasks"))) == 1
    assert live.output["parcel"] == "P1"
    assert ws.diff("live", "again").to_json()["contexts_in_common"] == 2


def test_a_function_with_side_effects_that_is_handed_other_data_diverges_and_never_runs(ws):
    happened = []
    ws.run(shop(happened), "go")
    changed = shop(happened).with_state("COUNT", agent=giving(left=0, confidence=1))
    assert ws.replay(changed, ws.promote("live"), batch="changed").diverged == 1
    assert happened.count("ship") == 1


def test_a_replay_that_would_need_a_person_fails_its_case(ws):
    ws.run(shop([]), "go")
    unsure = shop([]).with_state("COUNT", agent=giving(confidence=0.1))
    assert ws.replay(unsure, ws.promote("live"), batch="unsure").failed == 1
    assert column(ws, "SELECT state FROM tasks WHERE batch = 'unsure'") == [REVIEW]
    assert ws.workflows.reviews() == []


def test_a_pseudonym_passes_for_the_value_that_fitted_its_contract(ws):
    write_schema(ws, "customer.v1", {"email": {"type": "string", "pattern": "@"}})
    flow = ar.Workflow("w", [ar.State("A", saying("hello"), takes="customer.v1")])
    ws.run(flow, {"email": "mei.chen@example.org"})
    assert ws.replay(flow, ws.promote("live"), batch="again").passed == 1


def test_a_replay_goes_on_after_an_outage_and_is_scored_on_all_its_steps(ws):
    down = []

    def answer(messages):
        if down:
            raise RuntimeError(down.pop())
        return "bye"

    flow = shop([])
    flow = flow.but(states=[*flow.states, ar.Agent("closer", ar.FunctionModel(answer))])
    ws.run(flow, "go")
    cases = ws.promote("live")
    down.append("outage")
    assert ws.replay(flow, cases, batch="again").unscored == 1
    assert ws.replay(flow, cases, batch="again").passed == 1


def test_a_function_in_a_replay_cannot_start_a_live_task(ws):
    def delegate(state_data):
        return {"said": ws.run(saying("hi"), "inner", batch="inner").output}

    flow = ar.Workflow("w", [ar.State("A", delegate, side_effect_free=True)])
    assert ws.replay(flow, [{"id": "a", "request": "go"}], batch="again").failed == 1
    assert column(ws, "SELECT batch FROM tasks") == ["again"]


def test_a_whole_workflow_can_be_a_shadow(ws):
    happened = []
    ws.run(shop(happened), "go", shadow=shop(happened))
    ws.run(
        shop(happened), "go", shadow=shop(happened).with_state("COUNT", agent=giving(confidence=1))
    )
    ws.wait_for_shadows()
    assert [pair.agrees_in("agrees") for pair in ws.shadow_diff().pairs] == [False, True]
    assert (happened.count("ship"), happened.count("hook")) == (2, 2)


def test_one_states_agent_can_have_a_shadow(ws):
    ws = with_settings(ws, DOLLAR_A_THOUSAND)
    happened = []

    def analyst(unsure_of):
        def answer(messages):
            unsure = json.loads(messages[-1].text)["request"] == unsure_of
            return priced(json.dumps({"confidence": 0.1 if unsure else 0.9}))

        return ar.Agent("analyst", ar.FunctionModel(answer))

    flow = shop(happened).with_state("COUNT", agent=analyst(None), shadow=analyst("hard"))
    flow = flow.with_state(
        "ASK", agent=ar.Agent("greeter", ar.FunctionModel(lambda m: priced("hi")))
    )
    assert [ws.run(flow, asked).output["confidence"] for asked in ("easy", "hard")] == [0.9, 0.9]
    ws.wait_for_shadows()
    diff = ws.shadow_diff("live", "shadow-COUNT")
    assert diff.agreement == 0.5
    assert diff.output_fields == {"confidence": 1, "would_go_to": 1}
    assert happened == ["hook", "ship"] * 2
    spent = "SELECT sum(cost_usd) FROM decisions WHERE batch = 'shadow-COUNT' AND NOT reused"
    assert column(ws, spent) == [2.0]


def test_a_state_that_never_gave_an_output_gets_no_shadow(ws):
    state = ar.State("A", saying(""), shadow=saying("fine"), on_failure="DONE")
    assert ws.run(ar.Workflow("w", [state]), "go").status == "done"
    ws.wait_for_shadows()
    assert column(ws, "SELECT batch FROM tasks") == ["live"]


def test_a_replay_can_stub_a_function_by_its_states_name(ws):
    flow = ar.Workflow("w", [ar.State("SHIP", lambda data: 1 / 0)])
    case = {"id": "a", "request": "go", "expect": {"contains": "P2"}}
    assert ws.replay(flow, [case], batch="stubbed", stubs={"SHIP": {"parcel": "P2"}}).passed == 1
