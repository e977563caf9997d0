"""What only a state store on a server has to deal with."""

import json
import re
import shutil
import subprocess
import sys
import threading
from collections import Counter
from dataclasses import replace

import pytest
from redis import Redis

import agentreach as ar
from agentreach.process import faults
from agentreach.protocol.errors import StoreError
from agentreach.state.holders import Holders
from agentreach.state.opening import open_server
from agentreach.state.store import TaskRecord
from benchmarks import servers
from benchmarks.servers import PASSWORD
from tests.agents import agent_of, call, column
from tests.clock import clock_off_by
from tests.servers import Relay, eventually

URL, KEY = "AGENTREACH_STATE_URL", "AGENTREACH_PSEUDONYM_KEY"


def payer(effects, **contract):
    def pay(order: str) -> str:
        effects[order] += 1
        return "paid"

    tool = ar.tool(effect="write", **contract)(pay)
    return agent_of([tool], call("pay", order="a"), call("pay", order="b"), "done")


@pytest.mark.parametrize(
    "point", ["task_claimed", "write_announced", "write_returned", "end_traced"]
)
def test_a_task_runs_on_through_a_crash_of_the_server(server, point, monkeypatch, ws):
    monkeypatch.setenv(URL, server.new_url())
    effects, restart = Counter(), threading.Thread(target=server.start)

    def crash(at):
        if at == point and restart.ident is None:
            server.kill()
            restart.start()

    monkeypatch.setattr(faults, "traps", [crash])
    task = ws.run(payer(effects), "pay")
    restart.join()
    assert (task.status, effects) == ("done", {"a": 1, "b": 1})
    assert sum(key.startswith("step:") for key in ws.engine.store.entries(task.id)) == 5


def test_losing_the_reply_to_every_change_neither_repeats_nor_fences(server, monkeypatch, ws):
    with Relay(server.port) as relay:
        monkeypatch.setenv(URL, relay.reroute(server.new_url()))
        effects, seen = Counter(), set()
        agent = payer(effects, needs_approval=lambda call: call.args["order"] == "b")
        ws.run(payer(Counter()), "so that the server knows every statement")

        def first_time(request):
            receipts = set(re.findall(rb"[\x10\n]([0-9a-f]{16})", request)) - seen
            seen.update(receipts)
            return b"the-task" in request and bool(receipts)

        relay.loses_reply = first_time
        assert ws.run(agent, "pay", task_id="the-task").status == "waiting"
        ws.approvals.approve(ws.approvals.pending()[0].id, by=ar.User("lead"))
        assert ws.resume(agent, "the-task").status == "done"
        assert effects == {"a": 1, "b": 1} and relay.lost >= 16


def test_a_swap_whose_reply_was_lost_is_known_even_after_another_claim(server):
    url = server.new_url()
    direct, record = open_server(url), TaskRecord("the-task", {})
    direct.create(record)
    direct.swap(record, 1)
    with Relay(server.port) as relay:
        store = open_server(relay.reroute(url))

        def lose_then_claim(request):
            if relay.lost:
                direct.swap(replace(record, fence=3), 2)
            return b"the-task" in request and not relay.lost

        relay.loses_reply = lose_then_claim
        assert store.swap(replace(record, fence=2), 1)
    assert (relay.lost, direct.fence("the-task")) == (1, 3)


def test_a_long_outage_is_an_error_and_the_store_works_again_after_it(server):
    with Relay(server.port) as relay:
        store = open_server(relay.reroute(server.new_url()), patience=0.1)
        relay.cut()
        with pytest.raises(StoreError, match=f"cannot use .*127.0.0.1:{relay.port}"):
            store.get("t")
        relay.is_cut = False
        assert store.get("t") is None


def test_in_redis_a_task_is_a_hash(redis, monkeypatch, ws):
    monkeypatch.setenv(URL, url := redis.new_url())
    ws.run(agent_of([], "hi"), "hello", task_id="t1")
    with Redis.from_url(url) as client:
        state, data, context = client.hmget("task:t1", "state", "data", "context")
    assert (state, json.loads(data)) == (b"done", {"output": "hi"})
    assert json.loads(context)["agent"] == "tester"


@pytest.mark.parametrize(
    ("unsafe", "change"),
    [
        ({"appendonly": "no"}, "appendonly yes"),
        ({"appendfsync": "everysec"}, "appendfsync always"),
        ({"no-appendfsync-on-rewrite": "yes"}, "no-appendfsync-on-rewrite no"),
        ({"maxmemory": "1gb", "maxmemory-policy": "allkeys-lru"}, "maxmemory-policy noeviction"),
    ],
)
def test_a_redis_that_could_lose_an_intent_runs_no_write(redis, unsafe, change, monkeypatch, ws):
    monkeypatch.setenv(URL, url := redis.new_url())
    effects = Counter()
    ws.run(payer(Counter()), "while it is safe")
    with Redis.from_url(url) as client:
        safe = client.config_get(*unsafe)
        client.config_set(*(word for pair in unsafe.items() for word in pair))
        try:
            assert ws.run(agent_of([], "hi"), "only read").status == "done"
            with pytest.raises(StoreError, match=change):
                ws.run(payer(effects), "pay", task_id="t")
            assert not effects and change in str(ws.doctor()) and not ws.doctor().ok
        finally:
            client.config_set(*(word for pair in safe.items() for word in pair))
    assert (ws.resume(payer(effects), "t").status, effects) == ("done", {"a": 1, "b": 1})


def test_a_redis_that_hides_its_settings_must_be_vouched_for(start_server):
    url = start_server(servers.Redis("--rename-command", "CONFIG", "")).url()
    assert "durable=yes" in open_server(url).risk()
    assert open_server(f"{url}?durable=yes").risk() is None


def test_forget_leaves_nothing_in_the_servers_data_files(server, monkeypatch, ws):
    def on_disk():
        if isinstance(server, servers.Postgres):
            server.execute("CHECKPOINT")
        files = [f for f in server.folder.rglob("*") if f.is_file() and "pg_wal" not in f.parts]
        return any(b"13987654321" in file.read_bytes() for file in files)

    monkeypatch.setenv(URL, server.new_url())
    ws.run(agent_of([]), "call 13987654321", user=ar.User("u1"))
    assert on_disk()
    ws.forget(user="u1")
    assert not on_disk()


@pytest.mark.parametrize(
    "password", ["wrong-horse", "wrong%2Fhorse", "wrong@horse", "wrong/horse", "wrong#horse%zz"]
)
def test_no_error_shows_the_password(server, password, monkeypatch, ws):
    monkeypatch.setenv(URL, server.url().replace(PASSWORD, password))
    with pytest.raises(ar.AgentreachError) as raised:
        ws.tasks.overview()
    assert "horse" not in f"{raised.value} {ws.doctor()}" and raised.value.__cause__ is None


@pytest.mark.parametrize("url", ["mysql://u:horse@db/x", "u:horse@db", "password=horse"])
def test_another_kind_of_url_is_bad_input(url):
    with pytest.raises(ar.BadInput, match="must start with postgresql://") as raised:
        open_server(url)
    assert "horse" not in str(raised.value)


def test_an_option_that_the_driver_does_not_know_is_bad_input(server):
    with pytest.raises(ar.BadInput, match="options that the driver knows"):
        open_server(f"{server.url()}?colour=red")


@pytest.mark.parametrize(("package", "extra"), [("psycopg", "postgres"), ("redis", "redis")])
def test_a_missing_driver_names_its_extra(package, extra, request):
    code = f"""import sys; sys.modules[{package!r}] = None
from agentreach.state.opening import open_server
open_server({request.getfixturevalue(extra).url()!r})"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert f"pip install 'agentreach[{extra}]'" in done.stderr


def test_a_new_workspace_takes_the_stores_key_and_another_key_is_refused(
    server, monkeypatch, tmp_path
):
    first, second, third = (ar.Workspace(tmp_path / name) for name in "abc")
    third.redactor.code("made before it met the store")
    monkeypatch.setenv(URL, server.new_url())
    for ws in (first, second):
        ws.run(agent_of([]), "call 13812345678")
    assert column(first, "SELECT request FROM tasks") == column(second, "SELECT request FROM tasks")
    with pytest.raises(ar.BadInput, match=KEY):
        third.tasks.overview()


def test_a_key_from_the_environment_stays_out_of_the_store(server, monkeypatch, tmp_path):
    monkeypatch.setenv(URL, server.new_url())
    monkeypatch.setenv(KEY, "the-key")
    assert "the-key" not in ar.Workspace(tmp_path / "a").engine.store.setting("pseudonym_key")
    monkeypatch.delenv(KEY)
    with pytest.raises(ar.BadInput, match=KEY):
        ar.Workspace(tmp_path / "b").tasks.overview()


@pytest.mark.parametrize("skew", [-86400, 86400])
def test_a_wrong_clock_neither_ends_nor_prolongs_a_lease(server, skew, monkeypatch, tmp_path):
    monkeypatch.setenv(URL, server.new_url())
    here, there = (ar.Workspace(tmp_path / name) for name in "ab")
    holders = here.engine.parts.holders
    with clock_off_by(skew):
        holder = there.engine.parts.holders.me
        assert there.engine.parts.holders.is_alive(holders.me)
        assert re.search(r"clock is 86,[34]\d\d s off", str(there.doctor()))
    assert holders.is_alive(holder) and here.engine.store.lease_left(holder) <= 30


def test_a_machine_with_the_same_name_and_path_does_not_take_a_live_holder_for_dead(
    server, tmp_path
):
    store = open_server(server.new_url())
    there = Holders(store, tmp_path)
    holder = there.me
    shutil.rmtree(tmp_path / "holders")
    assert Holders(store, tmp_path).is_alive(holder)
    del there
    eventually(lambda: not Holders(store, tmp_path).is_alive(holder))


def test_a_silent_workers_write_is_not_sent_again_on_a_reconcile_functions_word(
    server, monkeypatch, tmp_path
):
    monkeypatch.setenv(URL, server.new_url())
    slow, other = (ar.Workspace(tmp_path / name) for name in "ab")
    effects, found = Counter(), []
    agent = payer(effects, reconcile=lambda call: "paid" if effects["a"] else False)

    def pause(at):
        if at == "write_announced" and not found:
            found.append(None)
            slow.engine.store.renew(slow.engine.parts.holders.me, -1)
            found.append(other.resume(agent, "t"))

    monkeypatch.setattr(faults, "traps", [pause])
    slow.run(agent, "pay", task_id="t")
    assert found[1].waiting_for[0]["kind"] == "unknown_outcome"
    assert (other.resume(agent, "t").status, effects) == ("done", {"a": 1, "b": 1})
