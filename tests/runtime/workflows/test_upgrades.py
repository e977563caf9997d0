import pytest

import agentreach as ar
from tests.agents import agent_of, call
from tests.runtime.workflows.flows import LEAD, REVIEW, confident, giving, notes

sign = ar.tool(effect="write", name="sign", needs_approval=True)(lambda: {"signed": True})
GATE = {"SIGN": {"needs_signing": lambda data: data["stop_at"] == "SIGN"}, "LEGAL": None}

V1 = ar.Workflow(
    "deal",
    [
        ar.State("START", then=GATE),
        ar.State("LEGAL", sign),
        ar.State("SIGN", sign),
        ar.State("END", giving(by="v1")),
    ],
    version="1",
)
V2 = ar.Workflow(
    "deal",
    [
        ar.State("START", then={"SIGN": confident}),
        ar.State("SIGN", sign),
        ar.State("END", giving(by="v2"), retries=1),
    ],
    version="2",
)


def approve_all(ws):
    for approval in ws.approvals.pending():
        ws.approvals.approve(approval.id, by=LEAD)


@pytest.fixture
def waiting(ws):
    for state in ("SIGN", "LEGAL"):
        ws.run(V1, {"stop_at": state}, task_id=state)
    return ws


def test_old_and_new_versions_run_side_by_side(waiting):
    waiting.run(V2, {"confidence": 1}, task_id="new")
    approve_all(waiting)
    assert [waiting.resume(V2, id).output["by"] for id in ("SIGN", "new")] == ["v1", "v2"]


def test_a_process_that_lacks_the_pinned_version_refuses_the_task(waiting):
    fresh, before = ar.Workspace(waiting.path), waiting.tasks.get("SIGN")
    with pytest.raises(ar.BadInput, match="pinned to version 1 of deal, and this is 2"):
        fresh.resume(V2, "SIGN")
    with pytest.raises(ar.BadInput, match="its definition has changed since"):
        fresh.resume(V2.but(version="1"), "SIGN")
    with pytest.raises(ar.BadInput, match="belongs to a workflow"):
        fresh.resume(agent_of([]).but(name="deal"), "SIGN")
    assert fresh.tasks.get("SIGN") == before
    approve_all(fresh)
    assert fresh.resume(V2.but(previous=[V1]), "SIGN").output["by"] == "v1"


def test_check_reports_removed_states_and_changed_transitions_without_the_old_code(waiting):
    check = ar.Workspace(waiting.path).workflows.check(V2)
    (old,) = check.differences
    assert (old.removed_states, old.unfinished_tasks, check.exit_code) == (["LEGAL"], 2, 1)
    assert old.changed_transitions == [
        "changed transition START -> SIGN: conditions needs_signing -> confident",
        "removed transition START -> LEGAL",
        "removed transition LEGAL -> SIGN",
    ]
    assert old.changed_settings == ["END: retries 0 -> 1"]
    assert waiting.workflows.check(V1).differences == []


def test_migrate_moves_tasks_sends_the_stranded_to_review_and_audits(waiting):
    before = [waiting.engine.record(id) for id in ("SIGN", "LEGAL")]
    planned = waiting.workflows.migrate(V2, dry_run=True)
    assert {t.task_id: t.action for t in planned.tasks} == {"SIGN": "migrated", "LEGAL": "review"}
    assert [waiting.engine.record(id) for id in ("SIGN", "LEGAL")] == before
    assert waiting.workflows.migrate(V2, by=LEAD).tasks == planned.tasks
    assert waiting.workflows.migrate(V2).tasks == []
    audits = {
        (n["by"], n["from_version"], n["to_version"], n["state"])
        for n in notes(waiting, "migrated")
    }
    assert audits == {("lead", "1", "2", "SIGN"), ("lead", "1", "2", "LEGAL")}
    fresh = ar.Workspace(waiting.path)
    assert [approval.task_id for approval in fresh.approvals.pending()] == ["SIGN"]
    approve_all(fresh)
    assert fresh.resume(V2, "SIGN").output["by"] == "v2"
    assert fresh.resume(V2, "LEGAL").state == REVIEW
    fresh.tasks.move("LEGAL", "END", by=LEAD, reason="cleared")
    assert fresh.resume(V2, "LEGAL").output["by"] == "v2"


def test_migrate_skips_a_task_halfway_through_a_state_whose_agent_changed(waiting):
    new = V1.with_state("SIGN", agent=agent_of([sign], call("sign")))
    actions = {task.task_id: task.action for task in waiting.workflows.migrate(new).tasks}
    assert actions == {"SIGN": "skipped", "LEGAL": "migrated"}


SOURCE = """
import agentreach as ar

MARK = "{0}"
flow = ar.Workflow(
    "hot", [ar.State("A", then={{}}), ar.State("B", lambda data: {{"by": MARK}})], version="{0}"
)
"""


def test_a_worker_loads_a_new_definition_without_a_restart(ws, cli):
    file = ws.path / "hot_flow.py"

    def finished_by(task_id):
        ws.tasks.move(task_id, "B", by=LEAD, reason="go on")
        return ws.resume("hot_flow:flow", task_id).output["by"]

    file.write_text(SOURCE.format(1))
    ws.run("hot_flow:flow", "go", task_id="old")
    file.write_text("broken(")
    with pytest.raises(ar.BadInput, match="SyntaxError"):
        ws.workflows.load("hot_flow:flow")
    ws.run("hot_flow:flow", "go", task_id="meanwhile")
    file.write_text(SOURCE.format(2))
    assert ws.workflows.load("hot_flow:flow") is ws.workflows.load("hot_flow:flow")
    ws.run("hot_flow:flow", "go", task_id="new")
    file.write_text(SOURCE.format(3))
    assert cli(ws.path, "run", "hot_flow:flow", "go", "--task-id", "elsewhere").code == 0
    assert [finished_by(id) for id in ("old", "new", "elsewhere")] == ["1", "2", "3"]
    migrated = cli(ws.path, "workflow", "migrate", "hot_flow:flow", "--json").json
    assert [task["task_id"] for task in migrated["tasks"]] == ["meanwhile"]
    assert finished_by("meanwhile") == "3"
