import os
import shutil
import sqlite3
import subprocess
import sys
from collections import Counter
from contextlib import closing

import pytest

import agentreach as ar
from tests.agents import agent_of, column
from tests.conftest import ROOT


@pytest.fixture
def demo(demo_folder, tmp_path):
    return ar.Workspace(shutil.copytree(demo_folder, tmp_path / "demo"))


def test_the_candidate_fixes_some_cases_breaks_others_and_takes_more_steps(demo):
    kinds = Counter(case.tags[0] for case in demo.cases("support"))
    assert kinds == {"everyday": 200, "edge": 100}
    diff = demo.diff("baseline", "candidate").to_json()
    assert (diff["only_b_passes"], diff["only_a_passes"], diff["both_fail"]) == (40, 12, 15)
    before, after = (demo.summary(batch).to_json() for batch in ("baseline", "candidate"))
    assert after["model_calls"] > before["model_calls"]
    assert column(demo, "select distinct status from tasks") == ["done"]
    (report,) = (demo.path / "reports").glob("*regression*.html")
    assert "stand-in" in report.read_text(encoding="utf-8")


def test_only_live_tasks_wrote_to_the_shop(demo):
    with closing(sqlite3.connect(demo.private / "demo-shop.sqlite")) as db:
        counts = [
            db.execute(f"select count(*) from {t}").fetchone()[0]
            for t in ("refunds", "notifications")
        ]
    live = (
        "select count(*) from tool_calls where batch = 'live' and tool = 'refund' and status = 'ok'"
    )
    assert counts == [column(demo, live)[0], 0]
    assert counts[0] > 0


def test_restoring_the_lost_sentence_lets_the_candidate_ship(demo, cli):
    agents = demo.path / "support_desk.py"
    restored = "Never refund an order that has not been delivered.\nCopy order ids"
    agents.write_text(agents.read_text().replace("Copy order ids", restored))
    assert cli(demo.path, "gate", "baseline", "candidate").code == 1
    cli(demo.path, "replay", "support_desk:candidate", "support", "--batch", "mine")
    assert cli(demo.path, "gate", "baseline", "mine").code == 0


def test_the_demo_leaves_a_users_own_batches_alone(ws, cli):
    ws.run(agent_of([], "hi"), "go")
    done = cli(ws.path, "demo")
    assert (done.code, "empty folder" in done.err) == (2, True)
    assert column(ws, "select count(*) from tasks") == [1]


def test_a_handful_of_cases_run_again_on_a_real_model(demo, cli, local_model_url):
    agents = demo.path / "support_desk.py"
    agents.write_text(agents.read_text().replace("shop.tools()", "shop.tools(), max_steps=3"))
    options = ["--model", "openai:smol", "--sample", 3, "--json"]
    done = cli(demo.path, "demo", *options, env={"OPENAI_BASE_URL": f"{local_model_url}/v1"})
    assert (done.code, done.json["verdict"] != "ship") == (0, True), done.err
    assert column(demo, "select count(*) from tasks where input_tokens > 0") == [6]


def test_the_wheel_holds_all_that_init_and_the_report_need(tmp_path):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    shutil.unpack_archive(next(tmp_path.glob("*.whl")), tmp_path / "site", "zip")
    (empty := tmp_path / "empty").mkdir()

    def run(*arguments):
        environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
        command = [sys.executable, *arguments]
        return subprocess.check_output(command, cwd=empty, env=environment, text=True)

    assert str(tmp_path) in run("-c", "import agentreach; print(agentreach.__file__)")
    run("-m", "agentreach", "init")
    assert {p.name for p in (empty / "notebooks").iterdir()} == {
        p.name for p in (ROOT / "notebooks").glob("*.ipynb")
    }
    for batch in ("a", "b"):
        assert "3 passed" in run(
            "-m", "agentreach", "replay", "agent:support", "examples", "--batch", batch
        )
    assert ".html" in run("-m", "agentreach", "report", "a", "b")
