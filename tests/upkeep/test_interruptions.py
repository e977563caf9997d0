"""Ctrl-C arrives at each report of progress in turn. Nothing is harmed, and a repeat succeeds."""

import itertools
import os

import pytest

import agentreach as ar
from agentreach.process import progress
from agentreach.tracing import loader
from benchmarks.scripted import record, task
from tests.agents import column

IDS = ["a", "b", "c"]


@pytest.fixture
def ws(ws):
    return record(ws, *(task(id, "case", task_id=id) for id in IDS))


@pytest.fixture
def interruptions(monkeypatch):
    """Yields after each interrupted attempt, and ends when one gets through."""

    def attempts(work, every=1):
        for last in itertools.count(0, every):
            reports = itertools.count()

            def advance(self, amount=1, reports=reports, last=last):
                if next(reports) == last:
                    raise KeyboardInterrupt

            try:
                with monkeypatch.context() as patch:
                    patch.setattr(progress._Work, "advance", advance)
                    work()
            except KeyboardInterrupt:
                yield
            else:
                assert last, "it reported no progress"
                return

    return attempts


def ids(ws):
    return column(ws, "SELECT task_id FROM tasks WHERE task_id IN (SELECT task_id FROM steps)")


def test_a_load_goes_on_where_it_stopped(ws, interruptions, monkeypatch):
    monkeypatch.setattr(loader, "CHUNK_BYTES", 1500)
    for _ in interruptions(ws.traces.load):
        assert list(ws.traces.inbox.glob("*.jsonl"))
    assert sorted(ids(ws)) == IDS and len(ws.sql("FROM steps")) == 6


def test_an_export_leaves_no_file(ws, interruptions, tmp_path):
    ws.traces.load()
    for _ in interruptions(lambda: ws.export("a", tmp_path / "out/spans.json")):
        assert not list(tmp_path.glob("out/*"))
    assert ar.Workspace(tmp_path / "new").import_traces(tmp_path / "out/spans.json", "a").tasks == 1


@pytest.mark.parametrize("erase", [lambda ws: ws.forget(task="a"), lambda ws: ws.prune(batch="a")])
def test_an_erasure_hides_nothing_that_it_has_not_erased(ws, interruptions, erase):
    ws.traces.load()
    for _ in interruptions(lambda: erase(ws), every=4):
        assert sorted(ids(ws)) == IDS
        assert [path.name for path in ws.traces.folder.rglob("*.duckdb*")] == ["traces.duckdb"]
    assert sorted(ids(ws)) == ["b", "c"]


def test_a_backup_and_its_restore_are_whole_or_absent(ws, interruptions, tmp_path):
    ws.traces.load()
    for _ in interruptions(lambda: ws.backup(tmp_path / "out/saved")):
        assert not list(tmp_path.glob("out/*"))
    new = ar.Workspace(tmp_path / "new")
    for _ in interruptions(lambda: new.restore(tmp_path / "out/saved")):
        assert ids(new) == [] and not list(new.traces.folder.glob(".restore*"))
    assert sorted(ids(new)) == IDS


def test_an_erasure_removes_the_copies_that_killed_processes_left(ws):
    ws.traces.load()
    (restore := ws.traces.folder / ".restore-killed").mkdir()
    killed, going_on = (ws.traces.inbox / f".{name}.part" for name in ("killed", "going-on"))
    for path in (restore / "traces.duckdb", killed, going_on):
        path.write_text("text of a trace")
    for path in (restore, killed):
        os.utime(path, (0, 0))
    ws.forget(task="a")
    assert (restore.exists(), killed.exists(), going_on.exists()) == (False, False, True)
