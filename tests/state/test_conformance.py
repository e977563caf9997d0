"""What every state store does, on the real thing."""

import multiprocessing
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import agentreach as ar
from agentreach.protocol.errors import StoreError
from agentreach.state.expiry import HOUR, StateSettings, expire
from agentreach.state.opening import open_store
from agentreach.state.sqlite import SqliteStore
from agentreach.state.store import TaskRecord
from benchmarks import crashes
from tests.agents import agent_of, call, last_result

pytestmark = pytest.mark.filterwarnings("ignore:a line of")


@pytest.fixture
def store(new_store, tmp_path):
    return open_store(tmp_path)


def task(id="t", **fields):
    return TaskRecord(id, {"z": 1, "a": [None, 2**70, 0.1]}, **fields)


def ids(records):
    return [record.id for record in records]


def test_a_record_comes_back_as_it_was_given(store):
    full = task(data={"k": "v"}, holder="h", fence=7, updated_at=1.7e9 + 1e-6, due_at=0.0)
    assert store.create(full) and store.create(task("bare"))
    assert (store.get("t"), store.get("bare"), store.fence("t")) == (full, task("bare"), 7)
    assert list(store.get("t").context) == ["z", "a"]
    assert store.get("T") is None and store.fence("T") is None


def test_a_taken_id_is_refused_even_for_an_equal_record(store):
    assert store.create(task(), {"a": "1"})
    assert not store.create(task()) and not store.create(task(), {"b": "2"})
    assert store.entries("t") == {"a": "1"}


def test_a_swap_needs_the_current_fence(store):
    assert not store.swap(task(), 1)
    store.create(task(holder="h", due_at=5.0))
    assert store.swap(task(fence=2), 1) and not store.swap(task(fence=2), 1)
    assert store.get("t") == task(fence=2)


def test_an_entry_is_written_once_and_only_by_the_holder_or_as_an_offer(store):
    assert not store.add("t", "k", "v", None)
    store.create(task(fence=2))
    assert not store.add("t", "k", "v", 1) and not store.add("t", "k", "v", 0)
    assert store.add("t", "k", "v", 2, flush=True) and store.add("t", "empty", "", None)
    assert not store.add("t", "k", "v", 2) and not store.add("t", "k", "w", None)
    assert list(store.entries("t").items()) == [("empty", ""), ("k", "v")]
    assert (store.entry("t", "empty"), store.entry("t", "none")) == ("", None)


def test_tasks_are_found_by_status_and_deadline_latest_first(store):
    store.create(task("a", status="waiting", updated_at=1, due_at=20))
    store.create(task("b", status="waiting", updated_at=3, due_at=10))
    store.create(task("c", status="done", updated_at=2, due_at=10))
    store.create(task("d", updated_at=4))
    assert ids(store.find()) == list("dbca") and ids(store.find(limit=2)) == list("db")
    assert ids(store.find("waiting", due_by=20)) == list("ba")
    assert ids(store.find(due_by=10)) == list("bc") and len(store.find(due_by=99, limit=1)) == 1
    store.swap(task("b", status="done", updated_at=5), 1)
    assert ids(store.find("waiting")) == ["a"] and ids(store.find("done", due_by=99)) == ["c"]


def test_dropping_and_deleting_touch_nothing_else(store):
    for id in ("t", "t2", "u"):
        store.create(task(id), {"w%:1": "1", "wx:1": "2", "a w%:": "3"})
    store.drop_entries("t", "w%:")
    store.drop_entries("u")
    assert (store.entries("t"), store.entries("u")) == ({"w%:1": "1"}, {})
    store.delete([])
    store.delete(["t", "u", "never"])
    store.scrub()
    assert ids(store.find()) == ["t2"] and len(store.entries("t2")) == 3
    assert store.create(task()) and store.entries("t") == {}


def test_a_lease_runs_out_or_is_ended(store):
    store.renew("live", 1000)
    store.renew("silent", -1)
    store.renew("ended", 1000)
    store.end_lease("ended")
    assert 900 < store.lease_left("live") <= 1000 and store.lease_left("silent") < 0
    assert store.lease_left("ended") is None
    assert store.now() == pytest.approx(time.time(), abs=60) and store.risk() is None


def test_the_first_setting_stands_unless_overruled(store):
    assert store.setting("s") is None
    assert [store.agree("s", "a"), store.agree("s", "b")] == ["a", "a"]
    assert store.agree("s", "c", overrule=True) == store.setting("s") == "c"


def test_letters_keep_their_order_until_they_are_discarded(store):
    texts = [f"{number % 3} \0 订单\n" for number in range(12)]
    for text in texts:
        store.post("box", text)
    store.post("other", "x")
    first = store.letters("box", 5)
    store.discard("box", [*first, *store.letters("other")])
    store.discard("box", [])
    assert [*first.values(), *store.letters("box").values()] == texts
    assert list(store.letters("other").values()) == ["x"]


def test_any_text_is_kept_exactly(store):
    text = st.text() | st.sampled_from(["a\0b", "\\x00", "'%_*{}", "😀" * 3000, "\r\n"])

    @settings(max_examples=40)
    @given(st.text(st.characters(exclude_categories=["C"]), min_size=1), text, text)
    def check(id, key, value):
        record = TaskRecord(id, {key: value}, state=key, data={value: key})
        assert store.create(record) and store.add(id, key, value, 1)
        assert (store.get(id), store.entries(id)) == (record, {key: value})
        assert store.get(f"{id}\0") is None and store.entry(id, f"{key}\0") is None
        store.delete([id])

    check()


def test_of_racing_threads_one_wins_each_claim_and_entry(store):
    def race(_):
        return store.create(task()), store.add("t", "k", "v", None), store.swap(task(fence=2), 1)

    with ThreadPoolExecutor(24) as pool:
        assert [sum(wins) for wins in zip(*pool.map(race, range(24)), strict=True)] == [1, 1, 1]


def test_a_new_holder_sees_every_entry_that_the_old_one_was_told_is_saved(store):
    def write(id):
        saved = 0
        while store.add(id, str(saved), "v", 1):
            saved += 1
        return saved

    with ThreadPoolExecutor(1) as pool:
        for id in map(str, range(30)):
            store.create(task(id))
            writing = pool.submit(write, id)
            while not store.entry(id, "0"):
                time.sleep(0)
            store.swap(task(id, fence=2), 1)
            assert len(store.entries(id)) == writing.result()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_uses_connections_of_its_own(store):
    def use(id):
        store.create(task(id))
        for number in range(100):
            assert store.add(id, str(number), id, 1) and store.entry(id, str(number)) == id

    store.find()
    child = multiprocessing.get_context("fork").Process(target=use, args=("child",))
    child.start()
    use("parent")
    child.join()
    assert child.exitcode == 0 and len(store.entries("child")) == 100


def test_a_store_from_a_newer_version_is_refused(store, tmp_path):
    if isinstance(store, SqliteStore):
        store._run("PRAGMA user_version = 99")
    else:
        store.agree("version", "99", overrule=True)
    with pytest.raises(StoreError, match="newer agentreach"):
        open_store(tmp_path)


def test_a_result_with_nul_and_half_a_surrogate_pair_is_saved_and_replayed(new_store, ws):
    odd = ar.tool(effect="write", name="odd")(lambda: "a\0b\ud800 订单")
    agent = agent_of([odd], call("odd"))
    done = ws.run(agent, "go\0\udc00", task_id="订单 {1}:*")
    assert last_result(done)["data"] == "a\0b\ufffd 订单" and ws.tasks.get(done.id) == done
    replayed = ws.replay(agent, ws.promote("live"), batch="again")
    assert (replayed.tasks, replayed.diverged, replayed.coverage) == (1, 0, 1)


def test_finished_state_expires_and_a_waiting_task_stays(new_store, ws):
    pay = ar.tool(effect="write", name="pay", needs_approval=True)(lambda: "paid")
    ws.run(agent_of([]), "hello")
    waiting = ws.run(agent_of([pay], call("pay")), "pay")
    assert expire(ws.engine.store, StateSettings(), time.time() + 1000 * HOUR) == 1
    assert ids(ws.engine.store.find()) == [waiting.id]


def test_forget_erases_one_user(new_store, ws):
    gone = ws.run(agent_of([]), "call 13812345678", user=ar.User("u1"))
    stays = ws.run(agent_of([]), "hello", user=ar.User("u2"))
    assert ws.forget(user="u1")["tasks"] == 1
    assert ids(ws.engine.store.find()) == [stays.id] and ws.engine.store.entries(gone.id) == {}


def test_a_forgotten_task_that_wrote_keeps_only_its_id_and_never_writes_again(new_store, ws):
    paid, store, user = [], ws.engine.store, ar.User("zoe")
    pay = ar.tool(effect="write", name="pay")(lambda: paid.append(1))
    ws.run(agent_of([pay], call("pay")), "zeppelin", user=user, task_id="wrote")
    ws.run(agent_of([]), "zeppelin", user=user, task_id="read")
    assert ws.forget(user="zoe")["tasks"] == 2
    (left,) = store.find()
    assert (left.id, left.data, store.entries("wrote")) == ("wrote", {}, {})
    assert "zoe" not in repr(left) and "zeppelin" not in repr(left)
    assert ws.forget(user="zoe")["tasks"] == 0 and len(ws.tasks.overview()) == 1
    for _ in range(2):
        with pytest.raises(ar.BadInput, match="needs a new id"):
            ws.run(agent_of([pay], call("pay")), "zeppelin", user=user, task_id="wrote")
        ws.tasks.sweep()
    assert paid == [1] and store.get("wrote").due_at is None


def test_a_stale_record_cannot_replace_a_cancelled_task(new_store, ws):
    pay = ar.tool(effect="write", name="pay", needs_approval=True)(lambda: "paid")
    stale = ws.engine.record(ws.run(agent_of([pay], call("pay")), "pay").id)
    ws.tasks.cancel(stale.id)
    assert not ws.engine.store.swap(replace(stale, status="running"), stale.fence)


def test_killed_workers_repeat_no_effect_and_lose_no_step(server, monkeypatch, tmp_path):
    monkeypatch.setenv("AGENTREACH_STATE_URL", server.new_url())
    found = crashes.crash(tmp_path, kills=20, seed=2)
    assert crashes.faults_in(found) == {}
    assert not (tmp_path / ".agentreach/state.sqlite").exists()


def test_eight_racing_processes_produce_one_effect(server, monkeypatch, tmp_path):
    monkeypatch.setenv("AGENTREACH_STATE_URL", server.new_url())
    found = crashes.race(tmp_path, tasks=1)
    assert crashes.faults_in(found) == {}
