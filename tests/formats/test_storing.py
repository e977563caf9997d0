import duckdb

from agentreach.formats.storing import _load_frugally


def test_a_frugal_load_stores_the_inbox_and_leaves_a_users_settings_alone(ws):
    ws.sql("FROM tasks")
    start = {"task_id": "t", "batch": "b", "case_id": "c", "mode": "live", "source": "test"}
    ws.recorder.write({"kind": "task", **start})
    with duckdb.connect(ws.traces.path) as own:
        own.execute("SET memory_limit = '2GiB'")
        _load_frugally(ws.traces)
        query = "SELECT task_id, current_setting('memory_limit') FROM tasks"
        assert own.execute(query).fetchall() == [("t", "2.0 GiB")]
