import asyncio
import itertools
import json
import threading
from typing import Literal

import pytest

import agentreach as ar
from agentreach import Graph, Node, Slot
from agentreach.testing import ScriptedModel, failure
from tests.agents import DOLLAR_A_THOUSAND, column, priced, with_settings
from tests.clock import clock_off_by

PHONE = "13812345678"


@ar.tool(effect="read")
def echo(value):
    return value


@ar.tool(effect="read", retry=False)
def broken():
    raise ar.ToolError("no stock")


def give(id, value, **placing):
    return Node.tool(id, echo, {"value": value}, **placing)


def mailer(**contract):
    sent = []

    @ar.tool(effect="write", **contract)
    def send(to):
        sent.append(to)
        return {"id": f"sent to {to}"}

    return send, sent


def outcomes(ws, batch="live"):
    notes = ws.traces.rows("FROM notes WHERE topic = 'node' AND batch = ?", [batch])
    return {note["thread"]: json.loads(note["facts"])["outcome"] for note in notes}


def replays_alike(ws, graph):
    """Promote the live task and replay it, which must pass and give the same output."""
    replayed = ws.replay(graph, ws.promote("live"), batch="again", progress=False)
    assert (replayed.passed, replayed.tasks) == (1, 1), replayed
    assert len(set(column(ws, "SELECT output FROM tasks"))) == 1
    assert outcomes(ws, "again") == outcomes(ws)


@pytest.mark.parametrize(
    ("nodes", "problem"),
    [
        (lambda: [give("a", "{b}"), give("b", "{a}")], "cycle: . -> . -> ."),
        (lambda: [give("a", 1, after="a")], "cycle"),
        (lambda: [give("a", "{e}"), Node.each("e", "{request}", give("b", "{a}"))], "cycle"),
        (lambda: [give("order", 1), give("b", "{ordr.id}")], "did you mean 'order'"),
        (lambda: [give("a", 1, when="b.ok")], "refers to 'b'"),
        (lambda: [give("a", 1, on_error="b")], "refers to 'b'"),
        (lambda: [Node.function("f", lambda nothing: 1)], "refers to 'nothing'"),
        (lambda: [Node.each("e", "{request}", give("b", 1)), give("c", "{b}")], "refers to 'b'"),
        (lambda: [give("a", 1), give("a", 2)], "more than one"),
        (lambda: [Node.tool("a", echo, {"valu": 1})], "did you mean 'value'"),
        (lambda: [Node.tool("a", echo)], "also needs value"),
        (lambda: [give("a", 1, when="len(request) > 1")], "not a condition"),
        (lambda: [give("a", 1, when=lambda: True)], "`when` of node a must be text"),
        (lambda: [Node.model("a", "Hello")], "needs a model"),
        (lambda: [Node.each("e", "request", give("b", 1))], "name its list"),
        (lambda: [], "at least one node"),
    ],
)
def test_a_graph_that_could_not_run_is_refused_when_it_is_built(nodes, problem):
    with pytest.raises(ar.BadInput, match=problem):
        Graph("g", nodes())


def test_references_keep_their_type_and_data_is_never_read_as_a_template(ws):
    nodes = [
        give("b", ["{a.n}", "n={a.n} {a.flags}", "{a.flags.1}", "{a.none?}", "{{a}}", "{request}"]),
        give("a", {"n": 0, "flags": [True, False]}),
    ]
    task = ws.run(Graph("g", nodes, output="{b}"), "say {a}")
    assert task.output == [0, "n=0 [true,false]", False, None, "{a}", "say {a}"]


def test_a_missing_field_fails_the_node_and_names_what_is_there(ws):
    task = ws.run(Graph("g", [give("a", {"id": 1}), give("b", "{a.idd}")]), "go")
    assert task.error_code == "ERR_DATA_INVALID"
    assert task.error == "g/b: {a.idd} is not there: looked for 'idd' in fields id"


def test_conditions_pick_a_branch_and_optional_references_join_them(ws):
    nodes = [
        give("order", {"total": 120, "phone": PHONE}),
        give("big", "review", when="order.total > 100"),
        give("small", "approve", when="not order.total > 100"),
        give("after_small", "{small}"),
        give("known", True, when=f"order.phone in ['{PHONE}']"),
        give("joined", "{big?}{small?}!"),
    ]
    graph = Graph("g", nodes)
    assert list(ws.run(graph, "go").output) == ["order", "big", "known", "joined"]
    assert outcomes(ws)["g/after_small"] == "skipped"
    replays_alike(ws, graph)
    edges = graph.outline()["edges"]
    assert {"from": "order", "to": "big", "label": "order.total > 100"} in edges


def test_an_error_takes_its_branch_and_skips_what_needed_the_result(ws):
    nodes = [
        Node.tool("stock", broken),
        give("ship", "{stock}"),
        give("sorry", "{stock.code}: {stock.message}", on_error="stock"),
        give("unneeded", 1, on_error="sorry"),
        give("last", "{stock?}", after="ship?"),
    ]
    graph = Graph("g", nodes)
    assert ws.run(graph, "go").output == {"sorry": "ERR_REFUSED: no stock", "last": None}
    replays_alike(ws, graph)


def test_an_error_whose_branch_does_not_run_still_fails_the_task(ws):
    branch = give("late", 1, on_error="stock", when="stock.code == 'ERR_TOOL_TIMEOUT'")
    task = ws.run(Graph("g", [Node.tool("stock", broken), branch]), "go")
    assert (task.error_code, task.error) == ("ERR_REFUSED", "g/stock: no stock")


def test_a_partial_result_is_never_taken_for_a_whole_one_unasked(ws):
    some = ar.tool(effect="read", name="some")(lambda: ar.Partial([1], "page 2"))
    assert "lacking page 2" in ws.run(Graph("g", [Node.tool("a", some)]), "go").error
    assert ws.run(Graph("g", [Node.tool("a", some, allow_partial=True)]), "go").output == {"a": [1]}


@pytest.mark.parametrize(("options", "most"), [({}, 4), ({"concurrency": 2}, 2)])
def test_independent_nodes_and_items_share_one_limit(ws, options, most):
    running, peaks = set(), []

    @ar.tool(effect="read", concurrency=50)
    async def slow(n):
        running.add(n)
        peaks.append(len(running))
        while max(peaks) < most:
            await asyncio.sleep(0.001)
        await asyncio.sleep(0.02 if n % 2 else 0.005)
        running.remove(n)
        return n

    nodes = [Node.tool(f"n{n}", slow, {"n": n}) for n in range(100, 105)]
    nodes += [
        give("all", list(range(9))),
        Node.each("e", "{all}", Node.tool("s", slow, {"n": "{item}"})),
    ]
    assert ws.run(Graph("g", nodes, **options), "go").output["e"] == list(range(9))
    assert max(peaks) == most


def test_fan_outs_nest_and_take_empty_lists(ws):
    inner = Node.each("cells", "{row}", give("cell", "{prefix}{n}"), item="n")
    nodes = [
        give("rows", [[1, 2], [], [3]]),
        Node.each("table", "{rows}", inner, item="row"),
        give("prefix", "#"),
    ]
    graph = Graph("g", nodes, concurrency=1, output="{table}")
    assert ws.run(graph, "go").output == [["#1", "#2"], [], ["#3"]]


def test_after_a_failure_no_further_item_starts_unless_a_branch_handles_it(ws):
    seen = []

    @ar.tool(effect="read")
    def check(n):
        seen.append(n)
        return 1 / n

    each = Node.each("e", "{all}", Node.tool("c", check, {"n": "{item}"}))
    nodes = [give("all", [1, 0, 2, 4]), each]
    task = ws.run(Graph("g", nodes, concurrency=1), "go")
    assert (task.error.startswith("g/e/1/c: ZeroDivisionError"), seen) == (True, [1, 0])
    handled = Graph("g", [*nodes, give("h", "{e.node}", on_error="e")], concurrency=1)
    assert (ws.run(handled, "go").output["h"], seen[2:]) == ("g/e/1/c", [1, 0, 2, 4])


def test_equal_calls_of_different_items_each_replay_their_own_result(ws):
    numbers = itertools.count()
    ticket = ar.tool(effect="read", name="ticket")(lambda: next(numbers))
    steps = [Node.tool("t", ticket), give("use", "{item}:{t}")]
    graph = Graph("g", [give("all", list(range(12))), Node.each("e", "{all}", steps)])
    ws.run(graph, "go")
    replays_alike(ws, graph)


def test_an_approval_holds_only_its_own_branch_and_nothing_runs_twice(ws):
    (ask_first, asked), (send, sent) = mailer(needs_approval=True, name="refund"), mailer()
    nodes = [
        Node.tool("refund", ask_first, {"to": "a"}),
        Node.tool("mail", send, {"to": "b"}),
        give("done", "{refund.id}"),
    ]
    graph = Graph("g", nodes, output="{done}")
    task = ws.run(graph, "go")
    assert (task.status, asked, sent) == ("waiting", [], ["b"])
    ws.approvals.approve(ws.approvals.pending()[0].id, by=ar.User("lead"))
    assert (ws.resume(graph, task.id).output, asked, sent) == ("sent to a", ["a"], ["b"])
    assert column(ws, "SELECT count(*) FROM notes WHERE topic = 'node'") == [3]
    replays_alike(ws, graph)
    assert (asked, sent) == (["a"], ["b"])


def test_a_failure_does_not_bury_a_write_whose_outcome_is_unknown(ws):
    @ar.tool(effect="write")
    def charge():
        raise ar.OutcomeUnknown("the line dropped")

    graph = Graph("g", [Node.tool("charge", charge), Node.tool("stock", broken)])
    task = ws.run(graph, "go")
    assert [need["kind"] for need in task.waiting_for] == ["unknown_outcome"]
    ws.tasks.reconcile(task.id, happened=True)
    assert ws.resume(graph, task.id).error_code == "ERR_REFUSED"
    assert column(ws, "SELECT status FROM tool_calls WHERE tool = 'charge'") == ["ok"]


SCHEMA = {
    "type": "object",
    "properties": {"n": {"type": "number", "minimum": 0}},
    "required": ["n"],
}


def test_a_models_bad_json_is_sent_back_once_and_then_fails(ws):
    def run(*moves):
        node = Node.model("m", "{request}", output_schema=SCHEMA)
        return ws.run(Graph("g", [node], model=ScriptedModel(*moves)), "go")

    assert run(failure("broken_json"), '```json\n{"n": 1}\n```').output == {"m": {"n": 1}}
    assert run(' ```JSON\n{"n": 1}```').output == {"m": {"n": 1}}
    assert run('{"n": NaN}').error_code == "ERR_PROTOCOL_VIOLATION"


def test_an_outage_resumes_without_a_branch_and_is_final_with_one(ws):
    ws = with_settings(ws, "retries: {waits: []}")
    model = ScriptedModel(failure("server_error"), "fine")
    graph = Graph("g", [Node.model("m", "Hello")], model=model)
    assert ws.resume(graph, ws.run(graph, "go").id).output == {"m": "fine"}
    model.requests.clear()
    graph = graph.but(nodes=[*graph.nodes, Node.event("person", on_error="m")])
    task = ws.deliver(ws.run(graph, "go").id, "person", "by hand", agent=graph)
    assert (task.output, len(model.requests)) == ({"person": "by hand"}, 1)


def test_a_limit_stops_the_task_whatever_branches_there_are(ws):
    ws = with_settings(ws, DOLLAR_A_THOUSAND)
    nodes = [Node.model("a", "1"), Node.model("b", "{a}"), give("h", 1, on_error="b")]
    graph = Graph("g", nodes, model=ar.FunctionModel(lambda _: priced("ok")), max_cost_usd=1)
    assert ws.run(graph, "go").error_code == "ERR_COST_LIMIT"
    assert column(ws, "SELECT cost_usd FROM tasks") == [1]


def test_a_function_gets_real_values_and_its_tools_pass_the_gateway(ws):
    send, sent = mailer(needs_approval=True)
    runs = []

    def tell_all(customer, greeting="Hi"):
        runs.append(echo(customer["phone"]))
        return [greeting, send(customer["phone"])["id"]]

    nodes = [
        give("customer", {"phone": PHONE}),
        give("greeting", "Hello", when="customer.vip?"),
        Node.function("told", tell_all, side_effect_free=True),
        Node.event("end", after="told"),
    ]
    graph = Graph("g", nodes, output="{told}")
    task = ws.run(graph, "go")
    ws.approvals.approve(ws.approvals.pending()[0].id, by=ar.User("lead"))
    ws.resume(graph, task.id)
    assert ws.deliver(task.id, "end", agent=graph).output == ["Hi", f"sent to {PHONE}"]
    assert (runs, sent) == ([PHONE, PHONE], [PHONE])
    replays_alike(ws, graph)
    assert sent == [PHONE]
    assert PHONE not in str(ws.traces.rows("FROM steps") + ws.traces.rows("FROM notes"))


def test_an_async_function_may_call_plain_and_async_tools(ws):
    @ar.tool(effect="read")
    async def double(n: int):
        return echo(2 * n)

    async def total():
        return sum(await asyncio.gather(double(1), double(2))) + echo(1)

    assert ws.run(Graph("g", [Node.function("f", total)]), "go").output == {"f": 7}
    assert column(ws, "SELECT tool FROM tool_calls ORDER BY position") == ["double"] * 2 + ["echo"]


def test_an_undeclared_function_runs_at_most_once_and_only_live(ws):
    send, _ = mailer(needs_approval=True)
    runs = []
    graph = Graph("g", [Node.function("f", lambda: runs.append(1) or send("a"))])
    assert "not side_effect_free" in ws.resume(graph, ws.run(graph, "go").id).error
    with pytest.raises(ar.BadInput, match="side_effect_free=True"):
        ws.replay(graph, [{"id": "c", "request": "go"}], batch="b", progress=False)
    assert runs == [1]


def test_a_function_that_changes_its_calls_after_a_resume_is_stopped(ws):
    (send, sent), numbers = mailer(), itertools.count()
    gate, _ = mailer(needs_approval=True, name="gate")

    def unsteady():
        try:
            return send(next(numbers)), gate("x")
        except BaseException:
            return "swallowed"

    nodes = [Node.function("f", unsteady, side_effect_free=True), give("h", 1, on_error="f")]
    graph = Graph("g", nodes)
    task = ws.run(graph, "go")
    assert task.status == "waiting"
    assert (ws.resume(graph, task.id).error_code, sent) == ("ERR_PROTOCOL_VIOLATION", [0])


def test_required_slots_are_asked_for_first_and_optional_ones_when_needed(ws):
    send, sent = mailer()
    slots = [
        Slot("count", "How many?", type=int),
        Slot("size", type=Literal["S", "L"], default="S"),
        Slot("phone", "Your number?", required=False),
        Slot("never", required=False),
    ]
    nodes = [
        Node.tool("order", send, {"to": "{count}{size}"}),
        Node.tool("call", send, {"to": "{phone}"}, after="order"),
        give("unused", "{never}", when="count > 5"),
    ]
    graph = Graph("g", nodes, slots=slots, output="{call.id}{never?}")
    task = ws.run(graph, "Some shirts")
    assert (task.waiting_for[0]["question"], sent) == ("How many?", [])
    assert "valid integer" in ws.reply(graph, task.id, "lots").waiting_for[0]["question"]
    assert (ws.reply(graph, task.id, "3").waiting_for[0]["slot"], sent) == ("phone", ["3S"])
    assert (ws.reply(graph, task.id, PHONE).output, sent) == (f"sent to {PHONE}", ["3S", PHONE])
    replays_alike(ws, graph)


def test_slots_come_from_json_with_no_model_and_a_wrong_one_never_becomes_the_default(ws):
    graph = Graph("g", [give("a", "{n}")], slots=[Slot("n", type=int, default=7)], output="{a}")
    assert [ws.run(graph, text).output for text in ('{"n": 0}', "{}")] == [0, 7]
    assert "no slot 'nn'" in ws.run(graph, '{"nn": 1}').error
    assert ws.run(graph, '{"n": "many"}').status == "waiting"
    assert ws.run(graph, ['{"n": "a"}', "b", "c", "d"]).error_code == "ERR_DATA_INVALID"


def test_a_model_finds_slots_in_the_request_and_in_answers(ws):
    model = ScriptedModel({"order": 1042}, {"reason": "late"})
    graph = Graph("g", [give("a", ["{order}", "{reason}"])], slots=["order", "reason"], model=model)
    task = ws.run(graph, "Refund order 1042")
    assert ws.reply(graph, task.id, "Well, it was late").output == {"a": ["1042", "late"]}
    assert len(model.requests) == 2


def test_answers_replay_to_their_own_questions_when_a_wait_came_between(ws):
    slots = [Slot("first", required=False), Slot("second", required=False)]
    nodes = [Node.event("go"), give("a", "{first}", after="go"), give("b", "{second}")]
    graph = Graph("g", nodes, slots=slots)
    task = ws.deliver(ws.run(graph, "start").id, "go", agent=graph)
    while task.status == "waiting":
        task = ws.reply(graph, task.id, f"my {task.waiting_for[0]['slot']}")
    assert task.output == {"go": None, "a": "my first", "b": "my second"}
    replays_alike(ws, graph)


def test_a_later_turn_is_another_request(ws):
    send, sent = mailer()
    graph = Graph("g", [Node.tool("s", send, {"to": "{request}"})], output="{s.id}")
    assert ws.reply(graph, ws.run(graph, "a").id, "b").output == "sent to b"
    replays_alike(ws, graph)
    assert sent == ["a", "b"]


PAYMENTS = Graph(
    "payments",
    [give("orders", ["a", "b"]), Node.each("paid", "{orders}", Node.event("pay", "paid/{item}"))],
    output="{paid}",
)


def test_events_come_in_any_order_once_each_and_replay(ws):
    task = ws.run(PAYMENTS, "go")
    assert [need["name"] for need in task.waiting_for] == ["paid/a", "paid/b"]
    ws.deliver(task.id, "paid/b", {"phone": PHONE})
    ws.deliver(task.id, "paid/b", {"phone": PHONE})
    with pytest.raises(ar.BadInput, match="with other data"):
        ws.deliver(task.id, "paid/b", 1)
    assert ws.deliver(task.id, "paid/a", 0, agent=PAYMENTS).output == [0, {"phone": PHONE}]
    with pytest.raises(ar.BadInput, match="already ended"):
        ws.deliver(task.id, "paid/c")
    assert PHONE not in str(ws.traces.rows("FROM steps"))
    replays_alike(ws, PAYMENTS)
    unrecorded = ws.replay(PAYMENTS, [{"id": "c", "request": "go"}], batch="b", progress=False)
    assert unrecorded.diverged == 1


def test_a_second_request_waits_for_its_own_event(ws):
    graph = Graph("g", [Node.event("paid")], output="{paid}")
    task = ws.deliver(ws.run(graph, "one").id, "paid", 1, agent=graph)
    assert ws.reply(graph, task.id, "two").status == "waiting"
    assert ws.deliver(task.id, "paid", 2, agent=graph).output == 2
    replays_alike(ws, graph)


def test_an_event_that_comes_while_the_task_runs_is_not_lost(ws):
    started, go_on = threading.Event(), threading.Event()
    hold = ar.tool(effect="read", name="hold")(lambda: started.set() or go_on.wait(30))
    graph = Graph("g", [Node.event("e"), Node.tool("h", hold)], output="{e}")
    worker = threading.Thread(target=ws.run, args=(graph, "go"), kwargs={"task_id": "t"})
    worker.start()
    started.wait(30)
    threading.Timer(0.1, go_on.set).start()
    assert ws.deliver("t", "e", 5, agent=graph).output == 5
    worker.join()


def test_a_wait_that_runs_out_takes_the_error_branch(ws):
    nodes = [Node.event("paid", timeout=600), give("remind", "{paid.code}", on_error="paid")]
    graph = Graph("g", [*nodes, Node.event("end", after="remind")], output="{remind}")
    with clock_off_by(-601):
        task = ws.run(graph, "go")
    assert ws.tasks.sweep()["due"] == [task.id]
    ws.resume(graph, task.id)
    with pytest.raises(ar.BadInput, match="came too late"):
        ws.deliver(task.id, "paid")
    assert ws.deliver(task.id, "end", agent=graph).output == "ERR_TOOL_TIMEOUT"
    replays_alike(ws, graph)


def test_an_event_is_delivered_by_command(ws, cli):
    source = "import agentreach as ar\ngraph = ar.Graph('g', [ar.Node.event('paid')])"
    (ws.path / "flow.py").write_text(source, encoding="utf-8")
    id = cli(ws.path, "run", "flow:graph", "go", "--json").json["task_id"]
    done = cli(ws.path, "tasks", "deliver", id, "paid", "--data", '{"n": 5}', "--json")
    assert done.json["output"] == {"paid": {"n": 5}}


def test_a_shadow_sees_the_live_events_and_only_intends_its_own_writes(ws):
    send, sent = mailer()
    live = Graph("g", [Node.event("e"), Node.tool("s", send, {"to": "{e}"})])
    more = [Node.tool("other", send, {"to": "{s.id}"}), give("last", "{other.id}")]
    candidate = live.but(nodes=[*live.nodes, *more])
    ws.deliver(ws.run(live, "go").id, "e", "a", agent=live, shadow=candidate)
    ws.wait_for_shadows()
    assert column(ws, "SELECT status FROM tasks WHERE mode = 'shadow'") == ["done"]
    answered = "SELECT answered_by FROM tool_calls WHERE batch = 'shadow' ORDER BY time"
    assert (column(ws, answered), sent) == (["live", "live", "stub", "tool"], ["a"])


def templates(*matches):
    refund = Graph("refund", [give("a", "{order}")], description="Refund an order", slots=["order"])

    def plan(messages):
        calls = sum(message.role == "tool" for message in messages)
        return ar.ToolCall("echo", {"value": calls}) if calls < len(messages[1].text) else "planned"

    free = ar.Agent("free", ar.FunctionModel(plan), tools=[echo])
    return ar.Templates("desk", [refund], free, model=ScriptedModel(*matches))


MATCH = {"template": "refund", "confidence": 0.9, "slots": {"order": "7"}}


def test_a_matched_request_runs_its_graph_after_one_model_call(ws):
    desk = templates(MATCH)
    assert ws.run(desk, "Refund 7").output == {"a": "7"}
    assert column(ws, "SELECT purpose FROM decisions") == ["router"]
    replays_alike(ws, desk)


@pytest.mark.parametrize(
    ("match", "reason"),
    [
        ({"template": "none", "confidence": 1}, "no match"),
        (failure("low_confidence"), "low confidence"),
        (failure("wrong_schema"), "unreadable match"),
        (failure("cut_off"), "unreadable match"),
    ],
)
def test_any_other_request_is_planned_freely_and_marked(ws, match, reason):
    assert ws.run(templates(match), "a").output == "planned"
    marked = "SELECT facts ->> 'reason' FROM notes WHERE topic = 'free_planning'"
    assert column(ws, marked) == [reason]


def test_common_fallback_paths_are_listed_whatever_their_loops(ws, cli):
    desk = templates(MATCH, {"template": "none", "confidence": 1})
    for request in ("Refund 7", "a", "bb"):
        ws.run(desk, request)
    ws.run(desk, ["ccc", "Thanks"])
    found = ws.fallbacks("live")
    assert (found.matched, found.fell_back) == (1, 4)
    common, rare = found.paths
    assert (common.tools, common.fewest_steps, common.most_steps) == (["echo"], 3, 7)
    assert (common.deserves_template, common.cost_usd) == (True, None)
    assert (rare.examples, rare.deserves_template) == (["Thanks"], False)
    assert "4 of 5 requests" in found._repr_html_()
    assert cli(ws.path, "fallbacks", "live", "--json").json == found.to_json()
