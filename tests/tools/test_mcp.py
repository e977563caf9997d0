import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

import agentreach as ar
from agentreach.tools.mcp import mcp_tools
from agentreach.tools.mcp_connection import _is_refusal
from agentreach.tools.parameters import InvalidArguments
from agentreach.tools.schemas import SchemaParameters
from benchmarks.servers import free_port
from tests.provider_server import Provider

COMMAND = [sys.executable, Path(__file__).with_name("mcp_shop.py")]
READS = {"orders.find", "search", "label", "pid"}
REFUND = ar.ToolCall("refund", {"order": "A1", "amount": 5})


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return tmp_path_factory.mktemp("shop") / "log"


@pytest.fixture(autouse=True)
def effects(log):
    log.write_text("")
    return lambda: log.read_text("utf-8").splitlines()


@contextmanager
def http_shop(log):
    port = free_port()
    process = subprocess.Popen([*COMMAND, str(port)], env=os.environ | {"SHOP_LOG": str(log)})
    try:
        while process.poll() is None:
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(0.05)
        yield f"http://127.0.0.1:{port}/mcp"
    finally:
        process.kill()
        process.wait()


@pytest.fixture(scope="module")
def url(log):
    with http_shop(log) as address:
        yield address


@pytest.fixture(scope="module")
def stdio(log):
    with mcp_tools(COMMAND, env={"SHOP_LOG": str(log)}, reads=READS) as tools:
        yield tools


@pytest.fixture(scope="module")
def http(url):
    with mcp_tools(url, reads=READS) as tools:
        yield tools


@pytest.fixture(params=["stdio", "http"])
def tools(request):
    return request.getfixturevalue(request.param)


def agent(tools, *calls):
    """Makes the calls in turn, and answers with the last result."""

    def model(messages):
        done = sum(message.role == "tool" for message in messages)
        return calls[done] if done < len(calls) else messages[-1].text

    return ar.Agent("shop", ar.FunctionModel(model), tools=tools)


def result(ws, tools, *calls, **options):
    return json.loads(ws.run(agent(tools, *calls), "Go", **options).output)


def test_tools_are_writes_unless_the_user_says_otherwise(tools):
    declared = {tool.name: (tool.contract.effect, tool.description) for tool in tools}
    assert declared["orders_find"] == ("read", "Look up an order.")
    assert declared["refund"][0] == "write"


def test_results_come_in_the_gateways_shape_and_are_redacted(ws, tools):
    found = result(ws, tools, ar.ToolCall("orders_find", {"order": "A1"}))
    assert found["data"] == {"status": "已发货", "phone": "+1 415 555 2671"}
    assert "555 2671" not in str(ws.traces.rows("FROM steps"))
    assert "found nothing" in result(ws, tools, ar.ToolCall("search", {"text": "x"}))["note"]
    assert "image" in result(ws, tools, ar.ToolCall("label"))["missing"][0]
    error = result(ws, tools, ar.ToolCall("orders_find", {"order": "A0"}))["error"]
    assert "no such order" in error["message"]


@pytest.mark.parametrize("amount", [0, "5", True, float("nan")])
def test_invalid_arguments_never_reach_the_server(ws, stdio, effects, amount):
    error = result(ws, stdio, ar.ToolCall("refund", {"order": "A1", "amount": amount}))["error"]
    assert error["name"] == "ERR_DATA_INVALID"
    assert "amount" in error["message"]
    assert effects() == []


def test_a_write_runs_once_with_its_key_and_never_in_a_replay(ws, tools, effects):
    repeat = result(ws, tools, REFUND, REFUND)
    (row,) = ws.traces.rows("SELECT idempotency_key FROM tool_calls WHERE answered_by = 'tool'")
    assert (repeat["repeat"], repeat["data"]["user"]) == (True, None)
    assert repeat["data"]["key"] == row["idempotency_key"]
    ws.replay(agent(tools, REFUND), ws.promote("live"), batch="again", progress=False)
    assert ws.traces.rows("SELECT passed FROM tasks WHERE batch = 'again'") == [{"passed": True}]
    assert effects() == ["refund A1"]


def test_a_write_that_crashes_in_the_server_is_in_doubt_and_not_run_again(ws, tools, effects):
    call = ar.ToolCall("refund", {"order": "bug", "amount": 5})
    assert ws.run(agent(tools, call, call), "Go").status == "waiting"
    assert effects() == ["refund bug"]


def test_a_write_that_the_server_refuses_on_purpose_goes_to_the_model(ws, tools):
    error = result(ws, tools, ar.ToolCall("refund", {"order": "A0", "amount": 5}))["error"]
    assert (error["name"], "no such order" in error["message"]) == ("ERR_REFUSED", True)


@pytest.mark.parametrize(
    ("said", "version"),
    [
        ("Error executing tool pay: division by zero", "2025-11-25"),
        ("Error executing tool pay: Error executing tool log", "2026-07-28"),
        ("Cannot read properties of undefined", "2026-07-28"),
    ],
)
def test_an_error_that_could_be_a_crash_is_no_refusal(said, version):
    assert not _is_refusal(said, "pay", version)


def test_roles_and_approvals_apply(ws, url, effects):
    options = {"refund": {"needs_approval": True}}
    with mcp_tools(url, only="refund", roles="support", options=options, send_user=True) as tools:
        assert result(ws, tools, REFUND)["error"]["name"] == "ERR_PERMISSION_DENIED"
        task = ws.run(desk := agent(tools, REFUND), "Go", user=ar.User("u7", "support"))
        assert (task.status, effects()) == ("waiting", [])
        ws.approvals.approve(ws.approvals.pending()[0].id, by=ar.User("lead"))
        user = json.loads(ws.resume(desk, task.id).output)["data"]["user"]
    assert (user, effects()) == ({"id": "u7", "roles": ["support"]}, ["refund A1"])


def test_concurrent_tasks_share_the_connection(ws, tools, effects):
    async def many():
        agents = [agent(tools, ar.ToolCall("orders_find", {"order": f"B{n}"})) for n in range(10)]
        return await asyncio.gather(*(ws.arun(each, "Go") for each in agents))

    assert {task.status for task in asyncio.run(many())} == {"done"}
    assert sorted(effects()) == [f"find B{n}" for n in range(10)]


def test_a_server_that_dies_in_a_write_leaves_it_unknown_and_is_started_again(ws, stdio, effects):
    task = ws.run(agent(stdio, ar.ToolCall("refund", {"order": "crash", "amount": 1})), "Go")
    assert [need["kind"] for need in task.waiting_for] == ["unknown_outcome"]
    assert effects() == ["refund crash"]
    os.kill(result(ws, stdio, ar.ToolCall("pid"))["data"], signal.SIGTERM)
    assert result(ws, stdio, REFUND)["status"] == "ok"
    assert effects() == ["refund crash", "refund A1"]


def test_a_write_is_in_doubt_only_if_it_reached_the_http_server(tmp_path, log, effects):
    (tmp_path / "agentreach.yaml").write_text("retries: {waits: [0]}")
    ws = ar.Workspace(tmp_path)
    with http_shop(log) as url:
        tools = mcp_tools(url)
        task = ws.run(agent(tools, ar.ToolCall("refund", {"order": "crash", "amount": 1})), "Go")
    assert task.status == "waiting"
    assert result(ws, tools, REFUND)["error"]["name"] == "ERR_CONNECTION_FAILED"
    assert effects() == ["refund crash"]
    tools.close()


def test_mistakes_are_named(url):
    with pytest.raises(ar.BadInput, match=r"no tool 'orders_find'.*orders\.find"):
        mcp_tools(url, reads="orders_find")
    with pytest.raises(ar.BadInput, match="cannot reach the MCP server no-such-program"):
        mcp_tools("no-such-program --token s3cret")
    with pytest.raises(ar.BadInput, match="cannot reach"):
        mcp_tools([sys.executable, "-c", "print('hello')"])
    with pytest.raises(ar.BadInput, match="No closing quotation"):
        mcp_tools("python 'shop.py")
    with pytest.raises(ar.BadInput, match="no answer in time"):
        mcp_tools([sys.executable, "-c", "import sys; sys.stdin.read()"], connect_timeout=0.2)
    with pytest.raises(ar.BadInput, match="cannot reach") as raised:
        mcp_tools(f"{url}/wrong?token=s3cret")
    assert "s3cret" not in str(raised.value)


def test_a_schema_never_makes_us_fetch_another():
    with Provider() as other:
        other.finish_request = lambda *request: other.requests.append(request)
        parameters = SchemaParameters({"properties": {"a": {"$ref": f"{other.url}/schema"}}})
        with pytest.raises(InvalidArguments, match="schema cannot be used"):
            parameters.validate({"a": 1})
        assert other.requests == []


def test_schemas_from_other_languages_are_taken():
    fields = {"name": {"type": "string", "pattern": r"^\p{L}+$"}, "any": True, "n": {"default": 1}}
    parameters = SchemaParameters({"properties": fields})
    assert parameters.validate({"name": "Åsa"}) == ({"name": "Åsa"}, {"n": 1, "name": "Åsa"})
