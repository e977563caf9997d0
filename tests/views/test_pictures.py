import json
from itertools import combinations
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

import agentreach as ar
from agentreach.demo import graph, workflow, workflow_reports
from agentreach.views.layout import lay_out
from agentreach.views.notebooks import execute, packaged_notebooks
from tests.agents import column
from tests.runtime.workflows.flows import LEAD, REVIEW, confident, giving, saying

SVG = "{http://www.w3.org/2000/svg}"


def texts(svg, element="text"):
    return [found.text for found in ElementTree.fromstring(svg).iter(SVG + element)]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    ws = ar.Workspace(tmp_path_factory.mktemp("demo"))
    workflow.run_demo(ws)
    return ws, workflow.run_demo(ws)


def test_the_demo_has_a_retry_a_fallback_and_a_review_and_can_run_twice(demo):
    ws, shown = demo
    assert [task.state for task in shown.tasks] == ["DONE"] * 5 + [REVIEW]
    for reason in ("retry 1 of 2", "fallback PlainReport", "confident failed"):
        assert reason in str(shown)
    assert column(ws, "SELECT count(*) FROM tasks GROUP BY batch ORDER BY batch") == [6, 5]
    assert "5×" in texts(shown.picture.read_text(encoding="utf-8"))


def test_a_machine_shows_conditions_on_its_edges_and_hooks_on_hover():
    svg = workflow_reports.flow.to_svg()
    assert {"WAITING_FOR_ANALYSIS", "analyst", "confident", "otherwise"} <= set(texts(svg))
    assert f"{REVIEW}\non_enter: tell_a_reviewer" in texts(svg, "title")
    assert svg in workflow_reports.flow._repr_html_()
    assert 'n0 -->|"confident"| n1' in workflow_reports.flow.to_mermaid()


def test_the_picture_of_a_long_machine_grows_in_step_with_it():
    def size(states):
        chain = [ar.State(f"S{n}", then={f"S{n + 1}": confident}) for n in range(states)]
        return len(ar.Workflow("w", [*chain, ar.State(f"S{states}")]).to_svg())

    assert size(80) < 2.2 * size(40)


def test_names_stay_text():
    name = '等待 <script>"]; %% `x`'
    flow = ar.Workflow("<b>", [ar.State(name, then={name: {"a\x00|\n<i>": confident}})])
    assert name in texts(flow.to_svg())
    assert "<script>" not in flow._repr_html_()
    assert 'n0["等待 #60;script#62;#34;#93;; #37;#37; #96;x#96;"]' in flow.to_mermaid()


def test_traffic_counts_each_way_and_each_failed_attempt(demo):
    traffic = demo[0].traffic("workflow-candidate")
    assert traffic.edges["GENERATING_REPORT", "DONE"] == 1
    assert traffic.edges["GENERATING_REPORT", "CREATING_SLIDES"] == 4
    rows = demo[0].traffic("workflow").to_frame().set_index("node")
    assert rows["failed_attempts"].tolist() == [1, 2, 0, 0, 0]
    assert rows["here_now"][REVIEW] == 1


def test_a_dwell_covers_the_retries_and_a_stay_that_has_not_ended_is_unknown(ws):
    state = ar.State("A", saying("", "fine"), retries=1, retry_wait=0.05, then={})
    task = ws.run(flow := ar.Workflow("w", [state]), "go")
    visits = ws.traffic("live").nodes
    assert (visits["A"].times, visits[REVIEW].dwell_ms(0.5)) == (1, None)
    assert visits["A"].dwell_ms(0.5) >= 50
    ws.tasks.move(task.id, "DONE", by=LEAD, reason="fine")
    ws.resume(flow, task.id)
    traffic = ws.traffic("live")
    assert traffic.nodes[REVIEW].dwell_ms(0.5) > 0
    assert '-.->|"1×"|' in traffic.to_mermaid()


def test_a_state_that_leads_to_itself_is_visited_each_time(ws):
    flow = ar.Workflow("w", [ar.State("A", giving(), then="A")], max_transitions=3)
    ws.run(flow, "go")
    ws.run(flow.but(name="other"), "go")
    assert ws.traffic("live", "w").edges == {("A", "A"): 3, ("A", REVIEW): 1}
    with pytest.raises(ar.BadInput, match="did you mean 'other'"):
        ws.traffic("live", "others")


def test_a_graphs_traffic_counts_each_item_of_a_fan_out(ws):
    graph.run_demo(ws)
    (batch,) = column(ws, "SELECT DISTINCT batch FROM notes WHERE topic = 'node'")
    traffic = ws.traffic(batch)
    items = traffic.nodes["customer"].times
    assert traffic.edges["customer", "decide"] == items > traffic.tasks
    assert f"{items}×" in texts(traffic.to_svg())
    assert "Outcome" in str(ws.task_path(batch=batch))


def test_the_commands_write_pictures(demo, cli, tmp_path):
    done = cli(
        demo[0].path, "workflow", "path", "sales-east", "--out", tmp_path / "a.svg", "--json"
    )
    assert done.json["moves"][-1]["to"] == "DONE"
    assert "2 failed attempts" in texts((tmp_path / "a.svg").read_text(encoding="utf-8"))
    with pytest.raises(ar.BadInput, match=r"ends in \.svg"):
        demo[0].draw(workflow.FLOW, tmp_path / "a.png")


@given(st.sets(st.tuples(st.sampled_from("abcdefg"), st.sampled_from("abcdefg")), max_size=14))
def test_no_box_or_label_overlaps_another_and_each_edge_joins_its_boxes(pairs):
    edges = [(a, b, (70.0, 15.0)) for a, b in sorted(pairs)]
    layout = lay_out({name: (40.0 + 20 * n, 34.0) for n, name in enumerate("abcdefg")}, edges)
    slots = [*layout.boxes.values(), *(route.label for route in layout.routes)]
    for one, other in combinations(slots, 2):
        apart = abs(one.x - other.x) >= (one.width + other.width) / 2
        assert apart or abs(one.y - other.y) >= (one.height + other.height) / 2
    assert all(slot.width / 2 <= slot.x <= layout.width - slot.width / 2 for slot in slots)
    for (source, target, _), route in zip(edges, layout.routes, strict=True):
        for name, (x, y) in ((source, route.points[0]), (target, route.points[-1])):
            box = layout.boxes[name]
            assert abs(x - box.x) <= box.width / 2 + 0.01
            assert abs(y - box.y) <= box.height / 2 + 0.01


def test_the_notebook_draws_what_is_there_and_explains_what_is_not(demo, tmp_path):
    ws, source = demo[0], packaged_notebooks() / "workflow.ipynb"
    ws.run(saying("hi"), "hi", batch="plain")
    assert "No workflow or task graph ran in plain" in ws.traffic("plain")._repr_html_()
    parameters = {"workspace": str(ws.path), "candidate": "absent", "definition": workflow.FLOW}
    ran = execute(source, tmp_path / "out.ipynb", parameters, ws.path)
    shown = json.dumps([cell.get("outputs") for cell in ran.cells])
    assert shown.count("<svg") == 3
    assert "has no batch" in shown
    assert not any(cell.get("outputs") for cell in json.loads(source.read_text())["cells"])
