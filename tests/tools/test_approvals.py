import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import agentreach as ar
from tests.agents import agent_of, call, column, last_result, with_settings
from tests.clock import clock_off_by
from tests.provider_server import Answer, Provider

LEAD = ar.User("lead")
PHONE = "13812345678"
REFUND = call("refund", amount=500)

DESK = """
import agentreach as ar

def effect(name):
    with open("effects.txt", "a") as file:
        print(name, file=file)

@ar.tool(effect="write")
def email():
    effect("email")

@ar.tool(effect="write", needs_approval=lambda call: call.args["amount"] > 100)
def refund(amount: float):
    print("a tool that prints")
    effect("refund")

def model(messages):
    both = [ar.ToolCall("email", {}), ar.ToolCall("refund", {"amount": 500})]
    return both if messages[-1].role == "user" else "done"

agent = ar.Agent("desk", ar.FunctionModel(model), tools=[email, refund])
"""


def refunding(**contract):
    paid = []

    @ar.tool(effect="write", domain="order", **{"needs_approval": True} | contract)
    def refund(amount: float, phone: str = ""):
        paid.append(amount)

    return refund, paid


def test_approving_from_new_processes_gives_one_email_and_one_refund(ws, cli):
    (ws.path / "desk.py").write_text(DESK)
    task = cli(ws.path, "run", "desk:agent", "go", "--json").json
    (request,) = cli(ws.path, "approvals", "list", "--json").json
    assert (task["status"], request["preview"]) == ("waiting", "refund(amount=500.0)")
    assert cli(ws.path, "approvals", "approve", request["id"], "--by", "lead").code == 0
    for _ in range(2):
        assert cli(ws.path, "tasks", "resume", task["task_id"], "--json").json["status"] == "done"
    assert (ws.path / "effects.txt").read_text().split() == ["email", "refund"]
    assert column(ws, "select facts ->> 'by' from notes where topic = 'approved'") == ["lead"]


@pytest.mark.parametrize(
    ("amount", "status"), [(100, "done"), (101, "waiting"), ("500", "waiting")]
)
def test_the_threshold_sees_validated_arguments(ws, amount, status):
    refund, _ = refunding(needs_approval=lambda call: call.args["amount"] > 100)
    assert ws.run(agent_of([refund], call("refund", amount=amount)), "go").status == status


def test_a_rule_that_fails_asks_for_approval(ws):
    refund, paid = refunding(needs_approval=lambda call: call.args["typo"] > 100)
    assert (ws.run(agent_of([refund], REFUND), "go").status, paid) == ("waiting", [])


def test_a_threshold_can_come_from_the_settings(ws):
    ws = with_settings(ws, "tools:\n  refund: {approve_above: {amount: 100}}")
    refund, paid = refunding(needs_approval=False)
    task = ws.run(agent_of([refund], call("refund", amount=5), REFUND), "go")
    assert (task.status, paid) == ("waiting", [5])


def test_a_rejected_call_never_runs_on_resume_retry_or_fork(ws):
    refund, paid = refunding()
    agent = agent_of([refund], REFUND, REFUND)
    task = ws.run(agent, "go")
    (request,) = ws.approvals.pending()
    ws.approvals.reject(request.id, by=LEAD, note="too much")
    with pytest.raises(ar.BadInput, match="already rejected"):
        ws.approvals.approve(request.id, by=LEAD)
    assert "too much" in last_result(ws.resume(agent, task.id))["error"]["message"]
    ws.fork(agent, task.id, step=1)
    assert column(ws, "select status from tool_calls") == ["rejected"] * 4
    assert paid == []


def test_an_approval_covers_one_call_only(ws):
    refund, paid = refunding()
    agent = agent_of([refund], REFUND, call("refund", amount=501))
    task = ws.run(agent, "go")
    ws.approvals.approve(ws.approvals.pending()[0].id, by=LEAD)
    assert (ws.resume(agent, task.id).status, paid) == ("waiting", [500])


def test_only_an_approver_role_may_decide(ws):
    refund, _ = refunding(approver_roles="finance")
    ws.run(agent_of([refund], REFUND), "go")
    (request,) = ws.approvals.pending()
    with pytest.raises(ar.BadInput, match="needs the role finance"):
        ws.approvals.approve(request.id, by=LEAD)
    ws.approvals.approve(request.id, by=ar.User("lead", "finance"))
    assert ws.approvals.pending() == []


def test_an_expired_request_cannot_be_approved(ws):
    refund, paid = refunding(approval_expires_after=600)
    agent = agent_of([refund], REFUND)
    with clock_off_by(-601):
        task = ws.run(agent, "go")
    assert ws.tasks.sweep()["due"] == [task.id]
    with pytest.raises(ar.BadInput, match="expired"):
        ws.approvals.approve(task.waiting_for[0]["id"], by=LEAD)
    assert last_result(ws.resume(agent, task.id))["error"]["name"] == "ERR_APPROVAL_EXPIRED"
    assert paid == []


def test_permission_is_checked_again_on_resume(ws):
    refund, paid = refunding(roles="support")
    agent = agent_of([refund], REFUND)
    task = ws.run(agent, "go", user=ar.User("u", "support"))
    ws.approvals.approve(ws.approvals.pending()[0].id, by=LEAD)
    result = last_result(ws.resume(agent, task.id, user=ar.User("u")))
    assert (result["error"]["name"], paid) == ("ERR_PERMISSION_DENIED", [])


def test_a_webhook_that_redirects_has_not_had_the_request(ws):
    refund, _ = refunding()
    agent = agent_of([refund], REFUND)
    with Provider() as server:
        server.play(Answer({}, 302, {"location": "/moved"}), {})
        ws = with_settings(ws, f"approvals: {{webhook: '{server.url}'}}")
        task = ws.run(agent, "go")
        assert column(ws, "select facts->>'to' from notes where topic = 'push_failed'") == [
            "webhook"
        ]
        ws.resume(agent, task.id)
    assert [request.body["task_id"] for request in server.requests] == [task.id] * 2


def test_approvers_see_real_values_and_webhooks_pseudonyms(ws):
    posted, hooked = [], []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            posted.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        ws = with_settings(ws, f"approvals: {{webhook: 'http://127.0.0.1:{server.server_port}'}}")
        ws.approvals.on_request(lambda approval: 1 / 0)
        ws.approvals.on_request(hooked.append)
        refund, _ = refunding(preview=lambda call: "/".join(call.args["phone"]))
        agent = agent_of([refund], ["It arrived broken.", call("refund", amount=5, phone=PHONE)])
        ws.resume(agent, ws.run(agent, "go", user=ar.User("u7")).id)
        server.shutdown()
    (request,), (body,) = hooked, posted
    shown = (request.args["phone"], request.requested_by, request.scope, request.reason)
    assert shown == (PHONE, "u7", "write on order", "It arrived broken.")
    assert PHONE not in body.replace("/", "")
    assert json.loads(body)["id"] == request.id
