import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

import agentreach as ar
from tests.agents import agent_of, call, column
from tests.conftest import ROOT
from tests.fixtures import stored_agent

resource = pytest.importorskip("resource", reason="needs limits on files, and fork")

FULL_DISK = """
import resource, signal, sys
import agentreach as ar
from tests.agents import agent_of, call

@ar.tool(effect="write")
def pay(n: int):
    print("paid", n, flush=True)
    return "x" * 4000

ws, agent = ar.Workspace(sys.argv[1]), agent_of([pay], *(call("pay", n=n) for n in range(12)), "ok")
ws.engine
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[2]), resource.RLIM_INFINITY))
try:
    print(ws.run(agent, "go", task_id="t").status)
except ar.AgentreachError as error:
    print("refused:", error)
"""

READ_ONLY = """
import os, sys
import agentreach as ar, agentreach.tracing.store, agentreach.analysis.summary
ar.Workspace(sys.argv[2]).summary("live").to_json()
if os.geteuid() == 0:
    os.setuid(65534)
print(ar.Workspace(sys.argv[1]).summary("live").to_json()["tasks"])
"""


def python(program, *arguments):
    command = [sys.executable, "-c", program, *map(str, arguments)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, "Traceback" in done.stderr) == (0, False), done.stderr
    return done.stdout.splitlines()


@pytest.mark.parametrize("stored", sorted((ROOT / "tests/fixtures").glob("workspace-*.zip")))
def test_a_workspace_stored_by_an_earlier_version_opens_whole(stored, tmp_path):
    shutil.unpack_archive(stored, tmp_path)
    ws, agent = ar.Workspace(tmp_path), stored_agent.agent
    assert column(ws, "select status from tasks order by task_id") == ["done", "done", "waiting"]
    assert ws.cost("replayed").to_json()["cost_usd"] == pytest.approx(0.00126)
    stored_agent.refunds.clear()
    ws.approvals.approve(ws.approvals.pending()[0].id, by=ar.User("lead"))
    assert ws.resume(agent, "waiting").output == "Refunded."
    assert stored_agent.refunds == [(500, "13812345678")]
    assert ws.replay(agent, "live", batch="again").passed == 1
    assert ws.diff("replayed", "again").to_json()["contexts_in_common"] == 3


@pytest.mark.filterwarnings("ignore:a line of")
@pytest.mark.parametrize("most_bytes", [150_000, 300_000])
def test_a_full_disk_stops_the_task_and_costs_no_second_write(ws, most_bytes):
    *first, refusal = python(FULL_DISK, ws.path, most_bytes)
    assert first
    assert refusal.startswith("refused: cannot")
    *second, status = python(FULL_DISK, ws.path, resource.RLIM_INFINITY)
    if status == "waiting":
        ws.tasks.reconcile("t", happened=True)
        *second, status = python(FULL_DISK, ws.path, resource.RLIM_INFINITY)
    assert (first + second, status) == ([f"paid {n}" for n in range(12)], "done")
    assert column(ws, "select tool_calls from tasks") == [12]


def test_a_read_only_workspace_can_be_read_inbox_and_all(ws):
    ws.run(agent_of([], "ok"), "loaded")
    ws.traces.load()
    ws.run(agent_of([], "ok"), "in the inbox")
    # Not under pytest's own folder, which only its owner may enter.
    copy = shutil.copytree(ws.path, Path(tempfile.mkdtemp()), dirs_exist_ok=True)
    paths = [copy, *copy.rglob("*")]
    try:
        for path in paths:
            path.chmod(0o555)
        assert python(READ_ONLY, copy, ws.path) == ["2"]
    finally:
        for path in paths:
            path.chmod(0o755)
        shutil.rmtree(copy)


def test_an_agent_is_found_by_its_path_from_another_folder(ws, cli, tmp_path):
    cli(tmp_path, "init", "--workspace", other := tmp_path / "my 代理 v1.2")
    for path in (other / "agent.py", f"../{other.name}/agent.py"):
        done = cli(ws.path, "run", f"{path}:support", "order 1042", "--json")
        assert done.json["output"] == "Your order is shipped."


def test_state_from_a_newer_version_is_refused(ws):
    ws.run(agent_of([], "ok"), "go")
    with closing(sqlite3.connect(ws.private / "state.sqlite")) as db:
        db.execute("pragma user_version = 99")
    with pytest.raises(ar.AgentreachError, match="newer agentreach"):
        ar.Workspace(ws.path).run(agent_of([], "ok"), "go")


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_runs_reads_and_replays_beside_its_parent(ws):
    agent = agent_of([ar.tool(effect="write", name="pay")(lambda: 1)], call("pay"), "ok")
    ws.run(agent, "before")
    ws.summary("live")
    if (pid := os.fork()) == 0:
        try:
            ws.run(agent, "child")
            os._exit(ws.replay(agent, ws.promote("live"), batch="again").passed != 2)
        finally:
            os._exit(2)
    assert os.waitpid(pid, 0)[1] == 0
    ws.run(agent, "after")
    assert column(ws, "select status from tasks") == ["done"] * 5
