import os
import subprocess
import sys

import duckdb
import pytest

import agentreach as ar
from agentreach.protocol.errors import StoreError
from agentreach.tracing.connections import MEMORY_VARIABLE, SPILL
from benchmarks.scripted import record, task
from tests.agents import column

SETTINGS = "SELECT current_setting('memory_limit'), current_setting('threads')"


def another_process_can_write(ws):
    command = [sys.executable, "-c", "import duckdb, sys; duckdb.connect(sys.argv[1])"]
    return subprocess.run([*command, ws.traces.path], capture_output=True).returncode == 0


def test_the_file_is_held_during_a_call_and_free_after_it(ws):
    with ws.traces.connect():
        assert ar.Workspace(ws.path).traces.rows("FROM tasks") == []
        assert not another_process_can_write(ws)
    assert another_process_can_write(ws)


@pytest.mark.parametrize("read_only", [True, False])
def test_a_users_own_connection_keeps_its_lock_and_its_settings(ws, read_only):
    ws.traces.load()
    with duckdb.connect(ws.traces.path, read_only=read_only) as own:
        before = own.execute(SETTINGS).fetchall()
        assert len(record(ws, task("b", "c")).sql("FROM tasks")) == 1
        assert own.execute(SETTINGS).fetchall() == before
        assert not another_process_can_write(ws)


def test_a_users_statement_does_not_reach_into_the_next_call(ws):
    ws.sql("SET GLOBAL default_order = 'DESC'; SELECT 1")
    assert column(ws, "FROM range(2) ORDER BY 1") == [0, 1]


def test_a_large_query_spills_into_a_private_folder_that_is_emptied(ws, monkeypatch):
    monkeypatch.setenv(MEMORY_VARIABLE, "32MB")
    spill = ws.traces.folder / SPILL
    for _ in range(2):
        with ws.traces.connect() as db:
            db.execute("CREATE TEMP TABLE large AS SELECT hash(range) FROM range(8_000_000)")
            assert list(spill.glob("*/*"))
            assert os.name != "posix" or spill.stat().st_mode & 0o077 == 0
        assert not list(spill.glob("*/"))


def test_the_next_load_clears_what_a_killed_process_spilled(ws):
    ws.traces.load()
    (left := ws.traces.folder / SPILL / "killed").mkdir()
    (left / "block").write_text("text of a trace")
    ws.traces.load()
    assert not left.exists()


def test_running_out_of_memory_names_the_setting(ws, monkeypatch):
    monkeypatch.setenv(MEMORY_VARIABLE, "32MB")
    with pytest.raises(StoreError, match=MEMORY_VARIABLE):
        ws.sql("SELECT len(list(range)) FROM range(50_000_000)")
    monkeypatch.setenv(MEMORY_VARIABLE, "plenty")
    with pytest.raises(ar.BadInput, match="such as 4GB, not 'plenty'"):
        ws.sql("SELECT 1")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_can_query_after_its_parent(ws):
    assert len(record(ws, task("b", "c")).sql("FROM tasks")) == 1
    if (pid := os.fork()) == 0:
        try:
            os._exit(len(record(ws, task("b", "d")).traces.rows("FROM tasks")))
        finally:
            os._exit(99)
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 2


def test_a_task_is_found_by_its_index_also_after_an_erasure(ws):
    odd = "a\0订单" * 5000
    record(ws, *(task("b", "c", task_id=id) for id in ("gone", "kept", odd)))
    ws.forget(task="gone")
    assert column(ws, "SELECT task_id FROM tasks ORDER BY 1") == [odd, "kept"]
    plan = ws.traces.rows("EXPLAIN ANALYZE FROM tasks WHERE task_id = 'kept'")
    assert "Index Scan" in str(plan)
