"""What agentreach wrote itself may come back damaged, and so may a request."""

import json
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import agentreach as ar
from agentreach.upkeep.backup import read_manifest
from tests.agents import agent_of, call, column
from tests.damage import damaged
from tests.service.running import Served, headers, new_workspace

SPAN = {
    "traceId": "ab" * 16,
    "spanId": "cd" * 8,
    "name": "chat",
    "startTimeUnixNano": "1700000000000000000",
    "attributes": [{"key": "gen_ai.operation.name", "value": {"stringValue": "chat"}}],
}
BODIES = {
    "/v1/tasks?wait=30": {"request": ["Hi"], "agent": "clerk", "tags": ["a"]},
    "/v1/tasks/{id}/reply?wait=30": {"message": "Hi"},
    "/v1/tasks/{id}/cancel": {"note": "No"},
    "/v1/tasks/{id}/events": {"name": "paid", "data": {"amount": 1}},
    "/v1/approvals/{id}:1/approve": {"note": "Yes"},
    "/v1/traces": {"resourceSpans": [{"scopeSpans": [{"spans": [SPAN]}]}]},
}


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """The events of one task, and a backup."""
    ws = ar.Workspace(tmp_path_factory.mktemp("recorded"))
    look = ar.tool(effect="read", name="look")(lambda n: {"n": n})
    ws.run(agent_of([look], call("look", n=1), "ok"), "go", task_id="TASK", tags=["a"])
    (file,) = ws.traces.inbox.glob("*.jsonl")
    events = list(map(json.loads, file.read_bytes().splitlines()))
    ws.backup(ws.path / "saved")
    return events, ws.path / "saved"


@pytest.mark.filterwarnings("ignore:a line of")
@settings(max_examples=3)
@given(data=st.data())
def test_damaged_events_hold_up_no_sound_task(tmp_path_factory, recorded, data):
    ws, (events, _) = ar.Workspace(tmp_path_factory.mktemp("inbox")), recorded
    random = data.draw(st.randoms(use_true_random=True))
    tasks = [events]
    for _ in range(60):
        place = random.randrange(len(events))
        tasks.append([*events[:place], data.draw(damaged(events[place])), *events[place + 1 :]])
    for number, task in enumerate(tasks):
        lines = "".join(f"{json.dumps(event)}\n" for event in task)
        ws.recorder.write_lines(lines.replace('"TASK"', f'"{number}"'))
    ws.recorder.close()
    assert column(ws, "select output from tasks where task_id = '0'") == ["ok"]
    assert ws.summary("live").to_json()["tasks"] > 1


@given(data=st.data())
def test_a_damaged_manifest_is_read_or_refused(tmp_path, recorded, data):
    if not (folder := tmp_path / "saved").exists():
        shutil.copytree(recorded[1], folder)
    manifest = data.draw(damaged(json.loads((recorded[1] / "backup.json").read_bytes())))
    (folder / "backup.json").write_text(json.dumps(manifest))
    try:
        assert read_manifest(folder).pseudonym_key.keys() == {"check", "key"}
    except ar.AgentreachError as error:
        assert "saved" in str(error)


@pytest.fixture(scope="module")
def send(tmp_path_factory):
    with Served(new_workspace(tmp_path_factory.mktemp("served")), "desk:clerk") as served:
        task_id = served.submit("Hi").json()["task_id"]

        def send(route, body):
            given = headers(key=str(hash(body))) | {"Content-Type": "application/json"}
            return served.http.post(route.format(id=task_id), content=body, headers=given)

        yield send
        assert "Traceback" not in served.log


@pytest.mark.parametrize("route", BODIES)
@settings(max_examples=40)
@given(data=st.data())
def test_no_body_is_the_services_own_error(send, route, data):
    assert send(route, json.dumps(data.draw(damaged(BODIES[route])))).status_code < 500


@pytest.mark.parametrize("route", BODIES)
def test_a_body_past_the_limits_is_refused(send, route):
    for value in (b"[" * 100_000, b"[" * 500 + b"]" * 500, b"9" * 100_000, b'"\xff"'):
        body = b'{"name": "paid", "data": %b, "resourceSpans": %b}' % (value, value)
        assert send(route, body).status_code == 400
        assert 400 <= send(route, b'{"name": "a", "data": %b' % value).status_code < 500
