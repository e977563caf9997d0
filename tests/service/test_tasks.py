"""Tasks, approvals and tokens through a real service."""

import gzip
import json
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest

import agentreach as ar
from agentreach.service.tokens import Tokens
from tests.servers import eventually
from tests.service.running import Served, effects, headers, new_workspace, reached


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """It sweeps only as it starts, so whatever wakes a task here is the request itself."""
    ws = new_workspace(tmp_path_factory.mktemp("订单 desk"))
    with Served(ws, "desk:clerk", "desk:survey", "--sweep-seconds", 3600) as served:
        yield served
        assert served.log.count("\n") == 1, served.log


@pytest.fixture
def token(served, request):
    made = iter(range(99))
    name = request.node.originalname[:90]
    return lambda **scope: Tokens(served.ws.private).create(f"{name}-{next(made)}", **scope)


def waiting(served, request, **who):
    task = served.submit(request, **who).json()
    assert task["status"] == "waiting"
    return task["id"], task["waiting_for"][0].get("id")


def test_a_task_is_answered_in_real_values_and_traced_in_pseudonyms(served):
    response = served.submit("mail zoe@example.com 订单")
    assert (response.status_code, response.json()["output"]) == (
        200,
        "turn 1: mail zoe@example.com 订单",
    )
    assert served.get(response.headers["Location"]).json() == response.json()
    (row,) = served.ws.traces.rows("FROM tasks WHERE task_id = ?", [response.json()["id"]])
    assert "zoe@" not in row["request"] and "订单" in row["request"]


def test_a_submission_that_is_sent_many_times_at_once_runs_once(served):
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda _: served.submit("nap=0.1 pay=once", key="k"), range(16)))
    assert {(r.status_code, r.json()["id"]) for r in replies} == {(200, replies[0].json()["id"])}
    assert effects(served.ws).count("once") == 1
    other = served.submit("pay=other", key="k")
    said = "that Idempotency-Key was used for another request"
    assert (other.status_code, other.json()["error"]) == (409, said)
    assert served.submit("nap=0.1 pay=once", key="k", agent="survey").status_code == 409
    assert served.submit("pay=bobs", key="k", user="bob").json()["status"] == "done"


def test_a_submission_that_is_sent_again_after_forget_does_not_write_again(served):
    task = served.submit("pay=erased", key="k", user="eve").json()
    assert ar.Workspace(served.ws.path).forget(user="eve")["tasks"] == 1
    again = served.submit("pay=erased", key="k", user="eve")
    assert again.status_code == 409 and "forgotten" in again.json()["error"]
    assert served.get(f"/v1/tasks/{task['id']}", user="eve").status_code == 404
    assert effects(served.ws).count("erased") == 1


def test_a_running_task_is_202_and_can_be_cancelled(served):
    response = served.submit("hold=cancel pay=never", wait=0)
    assert (response.status_code, response.json()["status"]) == (202, "running")
    path = response.headers["Location"]
    assert served.post(f"{path}/reply", {"message": "hurry"}, key="r").status_code == 409
    assert served.post(f"{path}/cancel").json()["error_code"] == "ERR_CANCELLED"
    (served.ws.path / "cancel").touch()
    eventually(lambda: served.metrics()("agentreach_tasks_in_flight") == 0)
    assert "never" not in effects(served.ws)
    assert served.post(f"{path}/cancel").status_code == 409


def test_a_reply_that_is_sent_again_is_one_turn(served):
    path = served.submit("hello").headers["Location"] + "/reply?wait=60"
    said = [served.post(path, {"message": "yes"}, key=key).json()["output"] for key in "aab"]
    assert said == ["turn 2: yes", "turn 2: yes", "turn 3: yes"]
    assert served.post(path, {"message": "no"}, key="a").status_code == 409


def test_a_task_whose_model_was_down_can_be_resumed(served):
    task = served.submit("pay=before outage=back").json()
    assert task["error_code"] == "ERR_MODEL_FAILED"
    (served.ws.path / "back").touch()
    assert served.post(f"/v1/tasks/{task['id']}/resume?wait=60").json()["status"] == "done"
    assert effects(served.ws).count("before") == 1


def test_a_question_is_answered_and_only_a_signalling_token_delivers_an_event(served, token):
    task = served.submit("survey me", agent="survey").json()
    assert task["waiting_for"][0]["question"] == "Which city?"
    path = f"/v1/tasks/{task['id']}"
    task = served.post(f"{path}/reply?wait=60", {"message": "Oslo"}, key="a").json()
    assert task["waiting_for"][0]["kind"] == "event"
    event = {"name": "payment", "data": "received"}
    assert served.post(f"{path}/events", event, token=token(users="ann")).status_code == 403
    bobs = token(may="signal", users="bob")
    assert served.post(f"{path}/events", event, token=bobs).status_code == 404
    sent = served.post(f"{path}/events", event, token=token(may="signal"), user=None)
    assert sent.json() == {"task_id": task["id"], "delivered": "payment"}
    assert served.task(task["id"])["output"] == "Oslo received"


def test_every_route_but_health_needs_a_token(served):
    routes = served.get("/openapi.json").json()["paths"]
    assert len(routes) >= 10
    for path, methods in [*routes.items(), ("/openapi.json", ["get"])]:
        for method in methods:
            for given in ({}, headers("wrong"), {"Authorization": "Basic b3duZXI="}):
                assert served.http.request(method, path, headers=given).status_code == 401
    assert served.get("/healthz", token=None).json() == {"status": "ok"}


def test_another_users_task_looks_like_none_at_all(served, token):
    path = served.submit("mine").headers["Location"]
    nothing = served.get("/v1/tasks/nothing").json()
    for who in ({"user": "bob"}, {"token": token(users="bob"), "user": None}):
        assert served.get(path, **who).json() == nothing
        for action, body in (("reply", {"message": "hi"}), ("cancel", None), ("resume", None)):
            assert served.post(f"{path}/{action}", body, key="k", **who).json() == nothing
    assert served.get(path, token=token(users="bob"), user="ann").status_code == 403
    assert served.get(path, token=token(users="ann", agents="survey")).json() == nothing
    assert served.get(path, user=None).status_code == 400
    twice = [*headers().items(), ("Agentreach-User", "bob")]
    assert served.http.get(path, headers=twice).status_code == 400
    assert served.get(path, token=token(users="ann"), user=None).status_code == 200


def test_a_users_id_may_be_in_any_script(served, token):
    path = served.submit("hi", user="%E5%BC%A0%E4%B8%89").headers["Location"]
    assert served.get(path, token=token(users="张三"), user=None).status_code == 200


def test_the_token_bounds_the_roles(served, token):
    def peeks(**who):
        return "peeked" in served.submit("peek=1", **who).json()["output"]

    backend, personal = token(users="*", roles="staff"), token(users="ann", roles="staff")
    assert peeks(token=personal) and peeks(token=backend, roles="staff")
    assert not peeks(token=backend) and not peeks(token=personal, roles="")
    assert served.submit("peek=1", token=token(users="ann"), roles="staff").status_code == 403
    assert served.submit("peek=1", token=backend, roles="staff,finance").status_code == 403


def test_each_permission_opens_its_own_routes_alone(served, token):
    for may in ("run", "approve", "traces", "metrics"):
        secret = token(may=may, users="ann")
        codes = {
            "run": served.submit("hi", token=secret).status_code,
            "approve": served.get("/v1/approvals", token=secret).status_code,
            "traces": served.send_spans(b"", token=secret).status_code,
            "metrics": served.get("/metrics", token=secret).status_code,
        }
        assert codes == dict.fromkeys(codes, 403) | {may: 200}


def test_an_approval_wakes_its_task_and_is_recorded_under_the_tokens_user(served, token):
    task_id, approval = waiting(served, "wire=approved")
    lead = {"token": token(may="approve", users="lead", roles="finance"), "user": None}
    clerk = {"token": token(may="approve", users="clerk"), "user": None}
    assert approval in [a["id"] for a in served.get("/v1/approvals", **lead).json()]
    assert approval not in [a["id"] for a in served.get("/v1/approvals", **clerk).json()]
    path = f"/v1/approvals/{approval}"
    assert served.post(f"{path}/approve", **clerk).status_code == 403
    assert [served.post(f"{path}/approve", **lead).status_code for _ in "12"] == [200, 200]
    assert served.post(f"{path}/reject", **lead).status_code == 409
    assert served.task(task_id)["status"] == "done"
    assert effects(served.ws).count("approved") == 1
    assert served.ws.tasks.details(task_id)["approvals"][0]["verdict"]["by"] == "lead"
    assert served.post(f"/v1/approvals/{task_id}:0/approve", **lead).status_code == 404


def test_deciding_ones_own_request_and_anothers_are_separate_permissions(served, token):
    task_id, approval = waiting(served, "pay=big-own")
    path = f"/v1/approvals/{approval}"
    assert (
        served.post(f"{path}/approve", token=token(may="approve", users="ann")).status_code == 403
    )
    bobs = {"token": token(may="confirm", users="bob"), "user": None}
    assert served.get("/v1/approvals", **bobs).json() == []
    assert served.post(f"{path}/approve", **bobs).status_code == 403
    own = token(may="confirm", users="ann")
    assert served.post(f"{path}/reject", {"note": "changed my mind"}, token=own).status_code == 200
    assert "changed my mind" in served.task(task_id)["output"]
    assert "big-own" not in effects(served.ws)


def test_a_revoked_token_stops_at_once_and_no_secret_is_stored(served, cli):
    secret = cli(served.ws.path, "tokens", "create", "brief", "--user", "ann").out.strip()
    assert served.submit("hi", token=secret).status_code == 200
    assert secret not in (served.ws.private / "tokens.jsonl").read_text()
    Tokens(served.ws.private).revoke("brief")
    assert served.submit("hi", token=secret).status_code == 401


@pytest.mark.parametrize(
    "body",
    [
        b"{",
        b"[]",
        b"[" * 100_000,
        b'{"request": ""}',
        b'{"request": "\xff"}',
        b'{"request": 5, "agent": "clerk"}',
        b'{"request": "hi"}',
        b'{"request": "hi", "agent": "os:system"}',
        b'{"request": "hi", "agent": "clerk", "user": "bob"}',
    ],
    ids=lambda body: repr(body[:50]),
)
def test_a_bad_body_is_400_with_its_cause(served, body):
    given = headers(key="bad") | {"Content-Type": "application/json"}
    response = served.http.post("/v1/tasks", content=body, headers=given)
    assert (response.status_code, response.json()["reason"]) == (400, "bad_input")


def test_a_submission_needs_a_key_and_json(served):
    assert "Idempotency-Key" in served.submit("hi", key=None).json()["error"]
    response = served.http.post("/v1/tasks", data={"request": "hi"}, headers=headers(key="k"))
    assert response.status_code == 415


def test_odd_characters_do_not_break_a_task(served):
    body = b'\xef\xbb\xbf{"agent": "clerk", "request": "a\\u0000b\\ud83d"}'
    given = headers(key="odd") | {"Content-Type": "application/json"}
    task = served.http.post("/v1/tasks?wait=60", content=body, headers=given).json()
    assert task["status"] == "done"
    assert served.get("/v1/tasks/a%00b").status_code == 404


def test_a_body_is_limited_however_it_comes(served):
    def send(content, encoding="identity"):
        given = headers(key=encoding) | {"Content-Type": "application/json"}
        given["Content-Encoding"] = encoding
        return served.http.post("/v1/tasks?wait=60", content=content, headers=given).status_code

    small = json.dumps({"request": "hi", "agent": "clerk"}).encode()
    large = small + b" " * 2**20
    assert (send(gzip.compress(small), "gzip"), send(zlib.compress(small), "deflate")) == (200, 200)
    assert send(large) == send(iter([small, large])) == send(gzip.compress(large), "gzip") == 413
    assert send(gzip.compress(small)[:-9], "gzip") == send(small, "gzip") == 400
    assert send(small, "br") == 415


def test_overload_is_refused_and_what_was_accepted_is_finished(tmp_path):
    ws = new_workspace(tmp_path)
    with Served(ws, "desk:clerk", "--max-tasks", 2, "--max-requests", 3) as served:
        task_id, approval = waiting(served, "pay=big-late")
        replies = [served.submit(f"hold=full pay={n}", wait=0, key=str(n)) for n in range(3)]
        assert [reply.status_code for reply in replies] == [202, 202, 503]
        assert replies[2].headers["Retry-After"] and len(ws.tasks.overview()) == 3
        assert served.submit("hold=full pay=0", wait=0, key="0").status_code == 202
        assert served.post(f"/v1/approvals/{approval}/approve", user="lead").status_code == 200
        reached(ws, "full")
        with ThreadPoolExecutor(3) as pool:
            for _ in range(3):
                pool.submit(eventually, lambda: served.task(replies[0].json()["id"]).get("output"))
            eventually(lambda: served.get("/v1/approvals").status_code == 503)
            assert served.get("/healthz").status_code == 200
            (tmp_path / "full").touch()
        eventually(lambda: served.task(task_id)["status"] == "done")
        assert served.submit("hold=full pay=2", key="2").json()["status"] == "done"
        assert sorted(effects(ws)) == ["0", "1", "2", "big-late"]


def test_by_default_it_is_on_loopback_with_a_private_token_and_each_token_has_its_rate(tmp_path):
    ws = new_workspace(tmp_path)
    with Served(ws, "desk:clerk", "--rate", 0.01, env={}) as served:
        path = ws.private / "owner.token"
        secret = path.read_text()
        assert served.url.startswith("http://127.0.0.1:") and secret not in served.log
        assert path.stat().st_mode & 0o077 == 0
        first, second = (served.submit("hi", token=secret) for _ in "12")
        assert (first.status_code, second.status_code) == (200, 429)
        assert int(second.headers["Retry-After"]) > 1
        other = Tokens(ws.private).create("other", users="ann")
        assert served.submit("hi", token=other).status_code == 200


def test_tokens_that_make_no_sense_are_refused(ws, monkeypatch):
    tokens = Tokens(ws.private)
    tokens.create("first", users="ann")
    for name, scope in [("first", {"users": "bob"}), ("a", {}), ("b", {"may": "fly"})]:
        with pytest.raises(ar.BadInput):
            tokens.create(name, **scope)
    monkeypatch.setenv("AGENTREACH_TOKEN", "short")
    with pytest.raises(ar.BadInput, match="at least 24"):
        tokens.create_first()


def test_the_command_says_what_is_wrong_before_it_listens(served, cli, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['fastapi'] = None")
    lacking = cli(served.ws.path, "serve", env={"PYTHONPATH": str(tmp_path)})
    assert (lacking.code, "agentreach[service]" in lacking.err) == (2, True)
    taken = cli(served.ws.path, "serve", "--port", served.url.rpartition(":")[2])
    assert (taken.code, "cannot listen" in taken.err) == (2, True)
