import pytest

import agentreach as ar
from agentreach.demo.graph import run_demo
from agentreach.demo.graph_desk import desk


def test_the_graph_does_the_same_work_as_free_planning_and_can_be_run_again(ws):
    run_demo(ws)
    demo = run_demo(ws)
    assert demo.same_writes
    assert [(way.done, way.model_calls, way.tool_calls) for way in demo.ways] == [
        (3, 3 + 21, 3 + 3 * 21),
        (3, 3 + 3 + 3 * 21, 3 + 3 * 21),
        (3, 3 * 5, 3 + 3 * 21),
    ]
    assert demo.ways[0].cost_usd < demo.ways[1].cost_usd
    assert [path.deserves_template for path in demo.fallbacks.paths] == [True]
    assert ws.replay(desk, ws.promote("tickets-graph"), batch="again", progress=False).passed == 3


def test_the_demo_deletes_no_batch_of_the_users(ws):
    ws.run(desk, "Work through billing", batch="tickets-graph")
    with pytest.raises(ar.BadInput, match="a batch 'tickets-graph' of its own"):
        run_demo(ws)
