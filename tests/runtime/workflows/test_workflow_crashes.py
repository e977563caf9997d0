import pytest

import agentreach as ar
from agentreach.process.faults import FAULT_POINTS
from benchmarks import crashes
from benchmarks.workflow_crashes import PATH

pytestmark = pytest.mark.filterwarnings("ignore:a line of")

SCENARIO = "benchmarks.workflow_crashes:WORKFLOW"


def paths(ws):
    ids = [row["task_id"] for row in ws.traces.rows("SELECT task_id FROM tasks")]
    return {tuple(move["to"] for move in ws.task_path(id).moves) for id in ids}


def test_killed_workers_repeat_no_effect_and_lose_no_step_or_transition(tmp_path):
    found = crashes.crash(tmp_path, kills=12, seed=1, scenario=SCENARIO)
    assert crashes.faults_in(found) == {}
    assert set(found["kills_by_place"]) >= set(FAULT_POINTS)
    assert paths(ar.Workspace(tmp_path)) == {tuple(PATH)}


# A resume saves one checkpoint of its own, so each of these workers gets one step further.
@pytest.mark.parametrize("kill", [("step_produced", 3), ("step_saved", 2)])
def test_a_task_that_is_killed_again_and_again_still_takes_each_transition_once(tmp_path, kill):
    with crashes.Downstream() as downstream:
        harness = crashes.Harness(tmp_path, downstream.server_port, SCENARIO, 0)
        trial = harness.new_trial()
        for _ in range(60):
            crashes.spawn(trial, kill).join()
            if (status := harness.ws.tasks.get(trial.task_id).status) == "done":
                break
            if status == "waiting":
                crashes.attend(harness.ws, trial)
        scenario = crashes.load_object(SCENARIO, tmp_path)
        assert crashes.faults_in(harness.findings(scenario, downstream.effects)) == {}
        assert paths(harness.ws) == {tuple(PATH)}
