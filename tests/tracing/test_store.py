import os
import signal
import subprocess
import sys
import threading
import time

import duckdb
import pytest

import agentreach as ar
from agentreach.protocol.errors import StoreError
from agentreach.protocol.messages import Message, Reply, ToolCall, Usage
from agentreach.tracing import inbox
from agentreach.tracing.reading import read_task
from agentreach.tracing.transcript import Preamble, Transcript

WRITER = """
import sys, agentreach as ar
ws = ar.Workspace(sys.argv[1])
for n in range(int(sys.argv[3])):
    ws.recorder.write({"kind": "task", "task_id": f"{sys.argv[2]}-{n}", "batch": "b",
                       "case_id": "c", "mode": "live", "source": "test", "request": "x" * 200})
    if n % int(sys.argv[4]) == 0:
        ws.traces.rows("select count(*) from tasks")
"""


def start(task_id, batch="b"):
    return {
        "kind": "task",
        "task_id": task_id,
        "batch": batch,
        "case_id": "c",
        "mode": "live",
        "source": "test",
        "time": 1e9,
    }


def conversation(task_id, result="订单已发货"):
    thread, preamble = Transcript(task_id, "b"), Preamble.of("Be brief.", [])
    call = ToolCall("look", {"id": 1}, "c1")
    events = [
        start(task_id),
        {"kind": "definition", "hash": preamble.instructions_hash, "text": "Be brief."},
    ]
    for build in (
        lambda: thread.message(Message("user", "Where?")),
        lambda: thread.decision(Reply(Message("assistant", "", [call]), Usage(10, 2)), preamble, 1),
        lambda: thread.tool_call(call, result, "ok", 2),
        lambda: thread.decision(Reply(Message("assistant", "Sent"), Usage(20, 3)), preamble, 3),
    ):
        events.append(build())
        thread.add(events[-1])
    return events


def count(ws, table="tasks"):
    return ws.traces.rows(f"select count(*) as n from {table}")[0]["n"]


def test_every_context_can_be_rebuilt(ws):
    ws.recorder.write(*conversation("t"))
    trace = read_task(ws.traces, "t")
    context = trace.context(trace.decisions[-1])
    assert context.instructions == "Be brief."
    assert [m.text for m in context.history] == ["Where?", "", "订单已发货"]
    assert context.history[1].tool_calls == [ToolCall("look", {"id": 1}, "c1")]
    assert (trace.task["input_tokens"], trace.task["cached_input_tokens"]) == (30, None)


def test_chinese_is_stored_readable(ws):
    ws.recorder.write(*conversation("t"))
    assert "订单已发货" in next(ws.traces.inbox.glob("*.jsonl")).read_text(encoding="utf-8")
    assert len(ws.sql("from tool_calls where result like '%发货%'")) == 1


def test_loading_an_event_twice_adds_nothing(ws):
    for _ in range(3):
        ws.recorder.write(*conversation("t"), *conversation("t"))
        assert (count(ws), count(ws, "messages"), count(ws, "definitions")) == (1, 4, 1)


def test_a_task_spread_over_loads_in_any_order_is_whole(ws):
    for number, event in enumerate(reversed(conversation("t"))):
        ws.recorder.write(event, start(f"other-{number}"))
        count(ws)
    ws.recorder.write(*conversation("t"))
    assert count(ws, "messages") == 4
    assert read_task(ws.traces, "t").task["model_calls"] == 2


def test_a_held_read_only_connection_hides_no_new_task(ws):
    first = conversation("old")
    ws.recorder.write(*first[:4])
    count(ws)
    with duckdb.connect(ws.traces.path, read_only=True) as held:
        ws.recorder.write(*first[4:], *conversation("new"))
        assert list(ws.sql("select model_calls from tasks").model_calls) == [2, 2]
        assert count(ws, "decisions") == 4
        assert held.execute("select count(*) from tasks").fetchall() == [(1,)]
    assert count(ws, "decisions") == 4


def test_a_users_own_read_write_connection_coexists(ws):
    count(ws)
    with duckdb.connect(ws.traces.path):
        ws.recorder.write(start("t"))
        assert count(ws) == 1
        with pytest.raises(ar.BadInput):
            ws.sql("delete from tasks")
    assert count(ws) == 1


def test_another_program_holding_the_file_is_named(ws):
    count(ws)
    hold = "import duckdb, sys; db = duckdb.connect(sys.argv[1]); print(flush=True); input()"
    command = [sys.executable, "-c", hold, ws.traces.path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        ws.recorder.write(start("t"))
        with pytest.raises(StoreError, match=f"PID {holder.pid}"):
            count(ws)
        holder.communicate(b"\n")
    assert count(ws) == 1


def test_writers_and_readers_never_lock_each_other_out(ws):
    command = [sys.executable, "-c", WRITER, ws.path]
    writers = [subprocess.Popen([*command, f"w{n}", "1500", "300"]) for n in range(3)]
    seen = []

    def read():
        while any(writer.poll() is None for writer in writers):
            seen.append(count(ar.Workspace(ws.path)))

    readers = [threading.Thread(target=read) for _ in range(2)]
    for reader in readers:
        reader.start()
    for reader in readers:
        reader.join()
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    assert seen
    assert count(ws) == count(ws, "task_starts") == 4500
    assert not list(ws.traces.inbox.glob("*.jsonl"))


def test_a_killed_loader_loses_nothing(ws):
    load = "import sys, agentreach as ar; store = ar.Workspace(sys.argv[1]).traces\n"
    load += "print(flush=True); store.load()"
    for round, delay in enumerate([0.01, 0.05, 0.1, 0.2, 0.3]):
        with inbox.all_or_nothing(ws.traces.inbox) as write:
            for n in range(500):
                write(conversation(f"{round}-{n}"))
        with subprocess.Popen(
            [sys.executable, "-c", load, ws.path], stdout=subprocess.PIPE
        ) as loader:
            loader.stdout.readline()
            time.sleep(delay)
            loader.send_signal(signal.SIGKILL)
    assert (count(ws), count(ws, "messages")) == (2500, 10000)


@pytest.mark.parametrize(
    "line",
    [b'{"kind": "task", "task_id": "to', b"\xff\xfe", b"[1]", b'{"kind": "task"}', b"\0\0\0"],
)
def test_a_bad_line_is_set_aside_and_reported(ws, line):
    ws.recorder.write(start("a"))
    ws.recorder.close()
    with next(ws.traces.inbox.glob("*.jsonl")).open("ab") as file:
        file.write(line)
    ws.recorder.write(start("b"))
    with pytest.warns(UserWarning, match="not an event"):
        assert count(ws) == 2
    assert [path.read_bytes() for path in (ws.path / "traces/rejected").iterdir()] == [line + b"\n"]


def test_a_living_writers_half_line_waits(ws):
    ws.recorder.write_lines('{"kind":"task","task_id":"t","batch":"b",')
    assert count(ws) == 0
    ws.recorder.write_lines('"case_id":"c","mode":"live","source":"test"}\n')
    assert count(ws) == 1


def test_a_failed_block_leaves_the_inbox_as_it_was(ws):
    with pytest.raises(KeyError), inbox.all_or_nothing(ws.traces.inbox) as write:
        write([start("t")])
        raise KeyError
    assert count(ws) == 0


def test_a_store_from_a_newer_version_is_refused(ws):
    with ws.traces.changing() as db:
        db.execute("update store set version = 99")
    with pytest.raises(StoreError, match="newer agentreach"):
        count(ws)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_writes_its_own_file(ws):
    ws.recorder.write(start("before"))
    if (pid := os.fork()) == 0:
        ws.recorder.write(start("child"))
        os._exit(0)
    os.waitpid(pid, 0)
    assert count(ws) == 2
    ws.recorder.write(start("after"))
    assert count(ws) == 3


def test_paths_may_hold_spaces_quotes_and_chinese(tmp_path, cli):
    ws = ar.Workspace(tmp_path / "客服 it's [x]")
    ws.recorder.write(*conversation("t"))
    answer = cli(
        tmp_path, "sql", "select result, 1.5 as x from tool_calls", "-w", ws.path, "--json"
    )
    assert answer.json == [{"result": "订单已发货", "x": 1.5}]


def test_a_wrong_query_is_bad_input(ws, cli):
    answer = cli(ws.path, "sql", "select nothing from tasks")
    assert answer.code == 2
    assert "nothing" in answer.err


def test_an_event_for_a_task_of_long_ago_joins_it(ws):
    events = conversation("old")
    for load in (events[:3], events[3:4], *([start(f"other-{n}")] for n in range(3)), events):
        ws.recorder.write(*load)
        count(ws)
    assert (count(ws), count(ws, "messages"), count(ws, "unstarted")) == (4, 4, 0)
    assert read_task(ws.traces, "old").task["model_calls"] == 2
    assert list(ws.sql("select model_calls from bills").model_calls) == [2]
