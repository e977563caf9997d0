import asyncio
import json
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib import import_module
from urllib.request import urlopen

import pytest
from pydantic import SecretStr

import agentreach as ar
from tests.agents import QUICK_RETRIES, agent_of, call, column, last_result, with_settings
from tests.tools.test_gateway import http_error

CHARGE = call("charge", amount=5)


@pytest.fixture
def ws(ws):
    return with_settings(ws, QUICK_RETRIES)


def charging(*errors, **contract):
    """A write that raises these errors in turn, and the keys that it was sent with."""
    keys, waiting = [], list(errors)

    @ar.tool(effect="write", **contract)
    def charge(amount: float, call: ar.ToolContext, note: str = ""):
        keys.append(call.idempotency_key)
        if waiting:
            raise waiting.pop(0)
        return {"charged": amount, "for": call.user.id}

    return charge, keys


def wrapped(cause):
    error = RuntimeError("payment failed")
    error.__cause__ = cause
    return error


def test_an_equal_write_gets_the_earlier_result(ws):
    charge, keys = charging()
    same = [CHARGE, call("charge", amount="5.0", note="")]
    result = last_result(ws.run(agent_of([charge], same, CHARGE), "go", user=ar.User("u7")))
    assert (result["repeat"], result["data"], len(keys)) == (True, {"charged": 5, "for": "u7"}, 1)


def test_a_repeatable_write_runs_again_under_a_new_key(ws):
    charge, keys = charging(repeatable=True)
    ws.run(agent_of([charge], CHARGE, CHARGE), "go")
    assert len(set(keys)) == 2


def test_a_repeat_with_other_writes_between_needs_approval(ws):
    charge, keys = charging()
    agent = agent_of([charge], CHARGE, call("charge", amount=6), CHARGE)
    task = ws.run(agent, "go")
    assert (task.status, len(keys)) == ("waiting", 2)
    ws.approvals.approve(ws.approvals.pending()[0].id, by=ar.User("lead"))
    assert (ws.resume(agent, task.id).status, len(keys)) == ("done", 3)


def test_an_error_is_not_kept_as_the_idempotent_result(ws):
    charge, keys = charging(ar.ToolError("try later"))
    assert last_result(ws.run(agent_of([charge], CHARGE, CHARGE), "go"))["status"] == "ok"
    assert len(keys) == 2


def test_a_write_that_never_left_is_retried_under_one_key(ws):
    charge, keys = charging(ConnectionRefusedError(), ar.NotSent())
    assert last_result(ws.run(agent_of([charge], CHARGE), "go"))["status"] == "ok"
    assert (len(keys), len(set(keys))) == (3, 1)


IN_DOUBT = [
    TimeoutError(),
    ConnectionResetError(),
    http_error(502),
    wrapped(TimeoutError()),
    ar.OutcomeUnknown(),
]


@pytest.mark.parametrize("error", IN_DOUBT)
def test_an_unknown_outcome_waits_however_often_it_is_resumed(ws, error):
    charge, keys = charging(error)
    agent = agent_of([charge], [CHARGE, CHARGE])
    task = ws.run(agent, "go")
    task = ws.resume(agent, ws.resume(agent, task.id).id)
    assert [need["kind"] for need in task.waiting_for] == ["unknown_outcome"]
    ws.tasks.reconcile(task.id, happened=True, result={"receipt": 9})
    assert last_result(ws.resume(agent, task.id))["data"] == {"receipt": 9}
    assert len(keys) == 1


@pytest.mark.parametrize("error", IN_DOUBT)
def test_a_downstream_that_deduplicates_is_sent_the_same_key_again(ws, error):
    charge, keys = charging(error, deduplicates=True)
    assert ws.run(agent_of([charge], CHARGE), "go").status == "done"
    assert (len(keys), len(set(keys))) == (2, 1)


@pytest.mark.parametrize("client", ["urllib", "httpx2", "requests"])
@pytest.mark.parametrize("status", [303, 200])
def test_a_write_that_landed_is_not_resent_when_its_answer_is_unusable(ws, client, status):
    landed = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            landed.append(self.path)
            self.send_response(status)
            self.send_header("Location", f"http://127.0.0.1:{refusing.getsockname()[1]}/")
            self.end_headers()

    @ar.tool(effect="write")
    def charge(amount: float):
        url = f"http://127.0.0.1:{server.server_port}/"
        if client == "urllib":
            return json.load(urlopen(url, b""))
        options = {"follow_redirects": True} if client == "httpx2" else {}
        return import_module(client).post(url, **options).json()

    with HTTPServer(("127.0.0.1", 0), Handler) as server, socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        task = ws.run(agent_of([charge], CHARGE, CHARGE), "go")
        server.shutdown()
    assert (task.status, len(landed)) == ("waiting", 1)


def test_a_stream_that_has_begun_is_not_sent_again(ws):
    @ar.tool(effect="write")
    def charge(amount: float):
        yield "charged"
        raise ConnectionRefusedError

    assert ws.run(agent_of([charge], CHARGE), "go").status == "waiting"


def test_writes_that_differ_only_in_a_masked_value_are_not_repeats(ws):
    stored = []

    @ar.tool(effect="write")
    def store(value: SecretStr):
        stored.append(value.get_secret_value())

    ws.run(agent_of([store], call("store", value="one"), call("store", value="two")), "go")
    assert stored == ["one", "two"]


def test_a_refusal_does_not_clear_an_earlier_doubt(ws):
    charge, _ = charging(TimeoutError(), *[ConnectionRefusedError()] * 3, deduplicates=True)
    assert ws.run(agent_of([charge], CHARGE), "go").status == "waiting"


def test_a_write_that_did_not_happen_is_sent_once_more(ws):
    charge, keys = charging(TimeoutError())
    agent = agent_of([charge], CHARGE)
    task = ws.run(agent, "go")
    ws.tasks.reconcile(task.id, happened=False)
    assert (ws.resume(agent, task.id).status, len(keys)) == ("done", 2)


@pytest.mark.parametrize(
    ("answer", "statuses", "sent"),
    [
        ({"found": 1}, ["done", "done"], 1),
        (False, ["waiting", "done"], 2),
        (None, ["waiting", "waiting"], 1),
        ([], ["waiting", "waiting"], 1),
    ],
)
def test_a_reconcile_function_settles_what_it_can(ws, answer, statuses, sent):
    charge, keys = charging(TimeoutError(), reconcile=lambda call: answer)
    agent = agent_of([charge], CHARGE)
    task = ws.run(agent, "go")
    assert [task.status, ws.resume(agent, task.id).status] == statuses
    assert len(keys) == sent


def test_a_slow_write_keeps_its_lease_and_settles_itself(ws):
    release, charged = threading.Event(), []

    @ar.tool(effect="write", timeout=0.05, reconcile=lambda call: False)
    def charge(amount: float):
        release.wait(60)
        charged.append(amount)
        return "late"

    agent = agent_of([charge], CHARGE)
    task = ws.run(agent, "go")
    assert ar.Workspace(ws.path).resume(agent, task.id).status == "waiting"
    with pytest.raises(ar.TaskBusy, match="still running"):
        ws.tasks.reconcile(task.id, happened=False)
    release.set()
    while ws.tasks.details(task.id)["writes"][0]["outcome"] == "unknown":
        time.sleep(0.01)
    assert (last_result(ws.resume(agent, task.id))["data"], charged) == ("late", [5])


def test_a_thread_left_by_an_async_write_is_not_doubled(ws):
    release, charged = threading.Event(), []

    @ar.tool(effect="write", timeout=0.05, reconcile=lambda call: bool(charged))
    async def charge(amount: float):
        await asyncio.to_thread(lambda: release.wait(60) and charged.append(amount))

    agent = agent_of([charge], CHARGE)
    task = ws.resume(agent, ws.run(agent, "go").id)
    release.set()
    assert (task.status, len(ws.tasks.details(task.id)["writes"])) == ("waiting", 1)


def test_a_live_holder_is_never_doubled_even_past_its_lease(ws):
    ws = with_settings(ws, "state: {lease_seconds: 0.001}")
    refused = []

    @ar.tool(effect="write")
    def charge(amount: float):
        for other in (ws, ar.Workspace(ws.path)):
            with pytest.raises(ar.TaskBusy):
                other.resume(agent, "t")
            refused.append(other)

    agent = agent_of([charge], CHARGE)
    assert (ws.run(agent, "go", task_id="t").status, len(refused)) == ("done", 2)


def test_a_cancelled_coroutine_leaves_its_write_unknown(ws):
    sent = []

    @ar.tool(effect="write")
    async def charge(amount: float):
        sent.append(amount)
        asyncio.current_task().cancel()
        await asyncio.sleep(60)

    agent = agent_of([charge], CHARGE)
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(ws.arun(agent, "go", task_id="t"))
    assert (ws.resume(agent, "t").status, sent) == ("waiting", [5])


def test_losing_a_role_does_not_hide_an_open_write(ws):
    charge, _ = charging(TimeoutError(), roles="support")
    agent = agent_of([charge], CHARGE)
    task = ws.run(agent, "go", user=ar.User("u", "support"))
    assert ws.resume(agent, task.id, user=ar.User("u")).status == "waiting"
    assert column(ws, "select count(*) from tool_calls") == [0]
