import json
import logging

import duckdb
import pytest

import agentreach as ar
from agentreach.privacy.redactor import PSEUDONYM
from tests.agents import agent_of, call, column, last_result
from tests.leaks import everything_in

PHONE, TWIN = "13812345678", "13887655678"
TOKEN, EMAIL, STREET = "sk-" + "Zx9" * 10, "planted@example.com", "77 Planted Lane"


def pseudonym_in(messages):
    return PSEUDONYM.search(next(m.text for m in messages if m.role == "user"))[0]


@ar.tool(effect="read")
def lookup(phone: str):
    return {"tier": {PHONE: "gold", TWIN: "silver"}[phone], "email": EMAIL, "address": STREET}


@ar.tool(effect="write", needs_approval=True)
def text_customer(phone: str):
    raise RuntimeError(f"gateway refused {phone} at {STREET} with {TOKEN}")


def asking(tool):
    return lambda messages: call(tool, phone=pseudonym_in(messages))


def test_no_planted_value_is_anywhere_outside_the_private_folder(ws, caplog):
    seen = []

    def answer(messages):
        seen.extend(message.text for message in messages)
        return f"I could not text {pseudonym_in(messages)}."

    agent = agent_of([lookup, text_customer], asking("lookup"), asking("text_customer"), answer)
    with caplog.at_level(logging.INFO, "agentreach"):
        task = ws.run(agent, f"Text me on {PHONE}", user=ar.User(EMAIL), shadow=agent)
        ws.approvals.approve(ws.approvals.pending()[0].id, by=ar.User("lead"), note=PHONE)
        task = ar.Workspace(ws.path).resume(agent, task.id)
        ws.wait_for_shadows()
    assert task.output == f"I could not text {PHONE}."
    ws.replay(agent, ws.promote("live"), batch="again")
    ws.report("live", "again")
    exposed = everything_in(ws.path, skip=".agentreach") + caplog.text + str(seen)
    assert "gateway refused" in exposed
    assert [value for value in (PHONE, TOKEN, EMAIL, STREET) if value in exposed] == []
    assert (ws.path / ".agentreach").stat().st_mode & 0o077 == 0


def test_look_alike_numbers_replay_their_own_results_on_another_machine(ws, tmp_path):
    agent = agent_of([lookup], asking("lookup"))
    for number in (PHONE, TWIN):
        ws.run(agent, f"I am {number}")
    cases = ws.promote("live").path
    elsewhere = ar.Workspace(tmp_path / "elsewhere")
    assert elsewhere.replay(agent, cases, batch="again").passed == 2
    tiers = column(elsewhere, "select result::json ->> '$.data.tier' from tool_calls order by 1")
    assert tiers == ["gold", "silver"]
    hashes = "select history_hash from decisions order by 1"
    assert column(elsewhere, hashes) == column(ws, hashes)


def test_another_tasks_pseudonym_gives_nothing_away(ws):
    stolen, got = ws.redactor.vault().text(PHONE), []
    ws.run(agent_of([], "ok"), PHONE)
    tools = [ar.tool(effect=e, name=e)(lambda to: got.append(to)) for e in ("read", "write")]
    task = ws.run(agent_of(tools, call("read", to=stolen), call("write", to=stolen)), "go")
    assert got == [stolen]
    assert last_result(task)["error"]["name"] == "ERR_DATA_INVALID"


def test_the_key_can_be_shared_through_the_environment(tmp_path, monkeypatch):
    def hidden(name):
        return ar.Workspace(tmp_path / name).redactor.vault().text(PHONE)

    assert hidden("a") != hidden("b")
    monkeypatch.setenv("AGENTREACH_PSEUDONYM_KEY", "shared")
    assert hidden("a") == hidden("b")


def test_forgetting_leaves_no_byte_of_a_user(ws, cli):
    agent = agent_of([lookup], asking("lookup"), "ok")
    ws.run(agent, f"{PHONE} here, about my zeppelin", user=ar.User("gone"), shadow=agent)
    ws.run(agent, f"{TWIN} here, about my bicycle", user=ar.User("stays"))
    ws.wait_for_shadows()
    ws.replay(agent, ws.promote("live"), batch="again")
    # From another process, so that this one's inbox file is still open.
    forgotten = cli(ws.path, "forget", "--user", "gone", "--json").json
    assert (forgotten["tasks"], forgotten["case_files"]) == (3, ["cases/live.yaml"])
    left = everything_in(ws.path, skip="cases")
    assert "bicycle" in left
    assert "zeppelin" not in left
    assert PHONE not in left
    ws.run(agent, f"{TWIN} again", user=ar.User("stays"))
    assert column(ws, "select user_id from tasks") == ["stays"] * 3
    assert column(ws, "select count(*) from definitions") == [2]
    sizes = "select block_size from pragma_database_size() where database_name = 'traces'"
    assert column(ws, sizes) == [16384]


def test_forgetting_a_task_takes_its_replays_too(ws):
    agent = agent_of([], "ok")
    task = ws.run(agent, "zeppelin")
    ws.replay(agent, ws.promote("live"), batch="again")
    with duckdb.connect(ws.traces.path), pytest.raises(ar.AgentreachError, match="close it"):
        ws.forget(task=task.id)
    assert ws.forget(task=task.id)["tasks"] == 2
    assert "zeppelin" not in json.dumps(everything_in(ws.path, skip="cases"))
