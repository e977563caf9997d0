import secrets
import time
from datetime import timedelta

import pytest

import agentreach as ar
from agentreach.service.otlp.importer import Importer
from agentreach.state.spool import Spool
from tests.agents import agent_of, call, column
from tests.servers import Relay
from tests.service.test_otlp import holds, pieces_of, spooled, trace_of

PAY = ar.tool(effect="write", name="pay", needs_approval=True)(lambda: "paid")


def run_days_ago(days, ws, monkeypatch, agent=None, **options):
    now = time.time
    with monkeypatch.context() as past:
        past.setattr(time, "time", lambda: now() - days * 86400)
        ws.run(agent or agent_of([]), "hello", **options)


def left(ws):
    return column(ws, "SELECT task_id FROM tasks ORDER BY 1")


def test_pruning_by_age_keeps_what_is_new_unfinished_or_pinned(ws, monkeypatch):
    run_days_ago(40, ws, monkeypatch, task_id="old")
    run_days_ago(40, ws, monkeypatch, task_id="elsewhere", batch="other")
    run_days_ago(40, ws, monkeypatch, task_id="pinned", batch="golden")
    run_days_ago(40, ws, monkeypatch, agent_of([PAY], call("pay")), task_id="waiting")
    run_days_ago(20, ws, monkeypatch, task_id="new")
    ws.pin("golden", "production")
    planned = ws.prune(older_than=timedelta(days=30), dry_run=True)
    assert (planned.batches, planned.kept_unfinished, planned.kept_pinned, len(left(ws))) == (
        {"live": 1, "other": 1},
        1,
        1,
        5,
    )
    assert ws.prune(older_than="30d", batch="live").tasks == 1
    assert left(ws) == ["elsewhere", "new", "pinned", "waiting"]


def test_pruning_a_batch_gives_its_space_back(ws, cli):
    letters = str.maketrans("0123456789", "ghijklmnop")
    for _ in range(20):
        ws.run(
            agent_of([], "ok"),
            " ".join(
                secrets.token_hex(
                    50_000,
                ).translate(letters)
            ),
            batch="big",
        )
    ws.run(agent_of([]), "hello", task_id="small")
    pruned = cli(ws.path, "prune", "--batch", "big", "--json").json
    assert pruned["bytes_before"] - pruned["bytes_after"] > 10**6
    assert (pruned["bytes_after"], left(ws)) == (ws.traces.path.stat().st_size, ["small"])


@pytest.mark.parametrize(
    "options",
    [{}, {"older_than": "30"}, {"older_than": "-1d"}, {"older_than": ""}, {"batch": "liv"}],
)
def test_an_unclear_prune_drops_nothing(ws, options):
    ws.run(agent_of([]), "hello")
    with pytest.raises(ar.BadInput):
        ws.prune(**options)
    assert len(left(ws)) == 1


def failures(diagnosis):
    return {check.name: check.detail for check in diagnosis.checks if check.status == "failed"}


def test_a_sound_workspace_passes_on_every_store(new_store, ws):
    ws.run(agent_of([PAY], call("pay")), "pay")
    found = ws.doctor()
    assert found.ok and "1 waiting" in str(found) and len(found.to_frame()) == len(found.checks)


def test_each_fault_is_named_and_none_hides_another(ws):
    ws.private.chmod(0o755)
    ws.traces.path.write_bytes(b"not a database" * 1000)
    (ws.path / "cases/broken.yaml").write_text("id: [")
    (ws.private / "state.sqlite").write_bytes(b"not a database" * 1000)
    found = failures(ws.doctor())
    assert set(found) == {"folders", "traces", "cases", "state"} and "broken.yaml" in found["cases"]


def test_a_server_that_does_not_answer_fails(server, ws, monkeypatch):
    with Relay(server.port) as relay:
        relay.cut()
        monkeypatch.setenv("AGENTREACH_STATE_URL", relay.reroute(server.url()))
        assert list(failures(ws.doctor())) == ["state"]


def test_the_command_reports_broken_settings_as_a_failed_check(ws, cli):
    (ws.path / "agentreach.yaml").write_text("stat: {}")
    done = cli(ws.path, "doctor", "--json")
    assert (done.code, done.json["ok"]) == (1, False) and "agentreach.yaml" in done.out


def test_pruning_drops_the_received_spans_of_its_tasks_and_no_others(ws):
    spooled(ws, pruned := trace_of("zoe"))
    Spool(ws.private).add("kept", pieces_of(kept := trace_of("bob")), 0)
    Importer(ws, 0).round()
    assert ws.prune(batch="otlp", dry_run=True).tasks == 1 and holds(ws, pruned)
    ws.prune(batch="otlp")
    assert holds(ws, kept) and not holds(ws, pruned)
