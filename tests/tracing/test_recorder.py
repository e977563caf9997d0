"""A process that records for long has its inbox loaded as it goes."""

import json
import subprocess
import sys

import pytest

import agentreach as ar
from agentreach.tracing import inbox, recorder
from benchmarks.scripted import record, task

RECORDING = """
import json, os, sys
import agentreach as ar
from agentreach.tracing import inbox, recorder

sys.frozen = sys.argv[2] == "frozen"
ws = ar.Workspace(sys.argv[1])
agent = ar.Agent("brief", ar.FunctionModel(lambda messages: "Done."))
for _ in range(20):
    ws.run(agent, "Go.")
inbox.FULL_BYTES = 0
ws.recorder.define("0" * 16, "This fills the file.")
for job in recorder._loads.values():
    job.join(120)
print(json.dumps("duckdb" in sys.modules), flush=True)
os._exit(0)  # Leaves out the load at exit.
"""


@pytest.mark.parametrize(("program", "loads_itself"), [("plain", False), ("frozen", True)])
def test_a_full_inbox_is_loaded_by_another_process_if_python_can_be_started(
    tmp_path, program, loads_itself
):
    folder = tmp_path / "我的 shop"
    (tmp_path / "duckdb.py").write_text("raise SystemExit('a stand-in was imported')")
    command = [sys.executable, "-P", "-W", "error::UserWarning", "-c", RECORDING, folder, program]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert (json.loads(done.stdout), done.stderr) == (loads_itself, "")
    assert inbox.list_files(folder / "traces/inbox") == {}
    assert ar.Workspace(folder).traces.rows("SELECT count(*) AS n FROM tasks") == [{"n": 20}]


def test_a_load_that_fails_in_the_other_process_warns_and_keeps_the_events(tmp_path):
    ws = record(ar.Workspace(tmp_path), task("live", "one", "Hello."))
    ws.traces.path.write_text("not a database")
    with pytest.warns(UserWarning, match="the traces were not loaded: cannot open"):
        recorder._load_in_another_process(ws.traces.folder)
    ws.traces.path.unlink()
    assert ws.traces.rows("SELECT case_id FROM tasks") == [{"case_id": "one"}]
