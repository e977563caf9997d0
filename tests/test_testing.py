import pytest

import agentreach as ar
from agentreach.testing import FAILURES, ScriptedModel, failure
from tests.agents import QUICK_RETRIES, column, with_settings

FOR_EVER = {
    "timeout": ("ERR_MODEL_FAILED", "ERR_TOOL_TIMEOUT"),
    "rate_limit": ("ERR_MODEL_FAILED", "ERR_RATE_LIMITED"),
    "server_error": ("ERR_MODEL_FAILED", "ERR_DOWNSTREAM_FAILED"),
    "broken_json": ("ERR_STEP_LIMIT", "ERR_DATA_INVALID"),
    "wrong_schema": ("ERR_STEP_LIMIT", "ERR_DATA_INVALID"),
    "low_confidence": (None, None),
    "empty_reply": ("ERR_PROTOCOL_VIOLATION", None),
    "cut_off": ("ERR_REPLY_CUT_OFF", None),
    "unknown_tool": ("ERR_STEP_LIMIT", "ERR_TOOL_UNKNOWN"),
    "endless_loop": ("ERR_STEP_LIMIT", None),
}
SEEN = """SELECT DISTINCT facts ->> 'error_code' FROM notes WHERE topic = 'retry'
    UNION SELECT error_code FROM tool_calls"""


@ar.tool(effect="read")
def find(order_id: str, count: int):
    return "shipped"


def agent(*moves):
    return ar.Agent("tested", ScriptedModel(*moves), tools=[find], max_steps=3)


@pytest.mark.parametrize("name", FAILURES)
def test_each_failure_is_met_as_the_real_one_would_be(ws, name):
    ws = with_settings(ws, QUICK_RETRIES)
    task = ws.run(agent(failure(name)), "go")
    assert (task.error_code, *(column(ws, SEEN) or [None])) == FOR_EVER[name]


@pytest.mark.parametrize("name", ["timeout", "rate_limit", "server_error", "broken_json"])
def test_a_failure_followed_by_another_move_happens_once(ws, name):
    ws = with_settings(ws, QUICK_RETRIES)
    assert ws.run(agent(failure(name), "Done"), "go").output == "Done"


def test_there_are_ten_and_a_misspelt_one_is_named():
    assert len(FAILURES) == 10
    with pytest.raises(ar.BadInput, match="did you mean 'timeout'"):
        failure("time_out")
