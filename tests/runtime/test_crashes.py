from dataclasses import replace

import pytest

import agentreach as ar
from agentreach.process.faults import FAULT_POINTS
from benchmarks import crashes

# A worker that is killed in mid-line leaves half an event, which its successor writes again.
pytestmark = pytest.mark.filterwarnings("ignore:a line of")


def _lying_agent(port):
    agent = crashes.AGENT.build(port)
    tools = [crashes.write_tool(port, name, deduplicates=True) for name in ("charge", "email")]
    others = [tool for tool in agent.tools if tool.name not in ("charge", "email")]
    return ar.Agent("support", agent.model, tools=[*tools, *others])


LYING = replace(crashes.AGENT, build=_lying_agent)


def test_killed_workers_repeat_no_effect_and_lose_no_step(tmp_path):
    found = crashes.crash(tmp_path, kills=48, seed=1)
    assert crashes.faults_in(found) == {}
    assert set(found["kills_by_place"]) == {*FAULT_POINTS, "random"}
    assert found["outcomes_a_person_looked_up"] > 0


def test_the_harness_sees_a_duplicate_when_a_tool_lies_about_its_downstream(tmp_path):
    with crashes.Downstream() as downstream:
        harness = crashes.Harness(tmp_path, downstream.server_port, f"{__name__}:LYING", 0)
        trial = harness.new_trial()
        crashes.spawn(trial, ("write_returned", 1)).join()
        harness.finish(trial, kills=0)
        assert crashes.faults_in(harness.findings(LYING, downstream.effects)) == {
            "duplicate_effects": 1
        }


def test_eight_processes_racing_for_one_task_produce_one_effect(tmp_path):
    assert crashes.faults_in(crashes.race(tmp_path, tasks=3)) == {}
