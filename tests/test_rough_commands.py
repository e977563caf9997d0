"""Under each hardship, each main command gives the right result, or a clear error and then,
once the hardship is over, the right result."""

import json
import shutil
import signal
import sqlite3
from collections import Counter
from contextlib import closing, contextmanager, nullcontext

import duckdb
import pytest

import agentreach as ar
from tests.agents import column

hardship = pytest.importorskip("tests.hardship", reason="needs fork", exc_type=ImportError)
pytestmark = pytest.mark.filterwarnings("ignore:a line of")

ODD_NAME = "my 'old' \"订单\" [a-z]* {x} 100% #1 $HOME"


def lines(path):
    return len(path.read_text(encoding="utf-8").splitlines())


def rows(path):
    with duckdb.connect() as db:
        return len(db.read_parquet(str(shutil.copy(path, path.parents[1] / "copy.parquet"))).df())


def saved_tasks(folder):
    restored = ar.Workspace(folder.parents[1] / "restored")
    return restored.restore(folder).tasks


# In order: the arguments, the tasks that batches gain or lose, and a check of the folder or output.
STEPS = [
    ("run agent:support 1043 --task-id t --user bo", {"live": 1}, None),
    ("promote live --name mine", {}, lambda ws, _: len(ws.cases("mine")) == 2),
    ("replay agent:support mine --batch c", {"c": 2}, lambda ws, _: ws.summary("c").passed == 2),
    ("export a a.csv", {}, lambda ws, _: lines(ws.path / "a.csv") == 4),
    ("export a a.parquet", {}, lambda ws, _: rows(ws.path / "a.parquet") == 3),
    ("export a tables --format parquet", {}, None),
    ("export a a.jsonl", {}, None),
    ("import a.jsonl --batch d", {"d": 3}, None),
    ("import tables --batch e", {"e": 3}, None),
    ("summary a --json", {}, lambda _, said: '"passed":3' in said),
    ("diff a b --json", {}, lambda _, said: '"contexts_in_common":5' in said),
    (["sql", "select 1000 + count(*) from tasks where batch = 'a'"], {}, lambda _, s: "1003" in s),
    ("backup saved", {}, lambda ws, _: saved_tasks(ws.path / "saved") >= 2),
    ("prune --batch b", {"b": -3}, None),
    ("restore saved", {"b": 3}, None),
    ("forget --task t", {"live": -1, "c": -1}, None),
]
REPORT = ("report a b", {}, lambda ws, _: any((ws.path / "reports").glob("*.html")))


def only(*commands):
    return [step for step in STEPS if words_of(step[0])[0] in commands]


def words_of(line):
    return line.split() if isinstance(line, str) else line


@pytest.fixture(scope="module")
def run():
    with hardship.commands() as run:
        yield run


@pytest.fixture(scope="module")
def used(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("used")
    replays = [f"replay agent:support examples --batch {batch}" for batch in "ab"]
    for arguments in ["init", "run agent:support 1042", *replays]:
        assert run(folder, arguments.split())[0] == 0
    return folder


def leave_in_the_inbox(ws, number, tail=""):
    start = {"kind": "task", "task_id": f"late-{number}", "batch": "late", "case_id": "c"}
    event = json.dumps(start | {"mode": "live", "source": "test"})
    ws.traces.inbox.mkdir(exist_ok=True)
    (ws.traces.inbox / f"v1-late{number}.jsonl").write_text(f"{event}\n{tail}")


def go_through(run, used, folder, *, steps=STEPS, state=nullcontext, says=(), tail="", **limits):
    """Returns the commands that did not get through at the first try."""
    ws = ar.Workspace(shutil.copytree(used, folder))
    tasks, stopped = Counter(live=1, a=3, b=3), []
    for number, (line, changes, is_right) in enumerate(steps):
        leave_in_the_inbox(ws, number, tail)
        with state(ws):
            code, said = run(ws.path, arguments := words_of(line), **limits)
        assert "Traceback" not in said, said
        if code:
            stopped.append(arguments[0])
            was_killed = code == -signal.SIGKILL
            assert was_killed or (code in (2, 4) and any(words in said for words in says)), said
            code, said = run(ws.path, arguments)
            # One that was killed as it cleaned up may find that there is nothing left to do.
            assert code == 0 or (was_killed and code == 2), said
        tasks.update({"late": 1, **changes})
        found = ws.traces.rows("select batch, count(*) as n from tasks group by all")
        assert {row["batch"]: row["n"] for row in found} == +tasks, (line, said)
        assert not is_right or is_right(ws, said), (line, said)
    assert column(ws, "select distinct status from tasks where batch != 'late'") == ["done"]
    return set(stopped)


def test_neither_an_odd_path_nor_a_torn_inbox_line_stops_a_command(run, used, tmp_path):
    torn = '{"kind":"task","task_id":"to'
    assert not go_through(run, used, tmp_path / ODD_NAME, steps=[*STEPS, REPORT], tail=torn)


def test_a_path_that_duckdb_cannot_write_in_is_named_and_can_still_be_read(run, used, tmp_path):
    ws = ar.Workspace(shutil.copytree(used, tmp_path / "why?"))
    leave_in_the_inbox(ws, 0)
    assert '"n":8' in run(ws.path, ["sql", "select count(*) as n from tasks", "--json"])[1]
    code, said = run(ws.path, ["prune", "--batch", "a"])
    assert (code, "with ? in its path" in said) == (4, True)


# Commands fail early under the first, and halfway under the second.
@pytest.mark.parametrize("most_bytes", [3000, 60_000])
def test_a_full_disk_loses_nothing(run, used, tmp_path, most_bytes):
    says = ("too large", "I/O error")
    stopped = go_through(run, used, tmp_path / "ws", says=says, most_bytes=most_bytes)
    assert {"backup", "prune", "forget"} <= stopped
    assert not {"summary", "diff", "sql"} & stopped


@contextmanager
def read_only(ws):
    modes = {path: path.stat().st_mode for path in [ws.path, *ws.path.rglob("*")]}
    for path, mode in modes.items():
        path.chmod(mode & ~0o222)
    try:
        yield
    finally:
        for path, mode in modes.items():
            path.chmod(mode)


def test_a_read_only_folder_can_be_read_and_says_why_it_cannot_be_changed(run, used, tmp_path):
    options = {"says": ["Permission denied"], "obey_modes": True}
    stopped = go_through(run, used, tmp_path / "ws", state=read_only, **options)
    assert stopped == {
        *("run", "promote", "replay", "export", "import"),
        *("backup", "prune", "restore", "forget"),
    }


@pytest.mark.parametrize("change", [2, 4])
def test_a_command_that_is_killed_is_finished_by_running_it_again(run, used, tmp_path, change):
    assert go_through(run, used, tmp_path / "ws", killed_at=change)


@contextmanager
def newer_traces(ws):
    def stamp(change):
        with duckdb.connect(ws.traces.path) as db:
            db.execute("update store set version = version + ?", [change])

    stamp(1)
    yield
    stamp(-1)


@contextmanager
def newer_state(ws):
    with closing(sqlite3.connect(ws.private / "state.sqlite")) as db:
        (version,) = db.execute("pragma user_version").fetchone()
        db.execute(f"pragma user_version = {version + 1}")
        yield
        db.execute(f"pragma user_version = {version}")


def newer_file(name, text):
    @contextmanager
    def written(ws):
        (ws.path / name).write_text(text)
        yield
        (ws.path / name).unlink()

    return written


@pytest.mark.parametrize(
    ("newer", "refused"),
    [
        (
            newer_traces,
            {"import", "export", "summary", "diff", "sql", "backup", "prune", "restore"},
        ),
        (newer_state, {"run", "backup", "prune", "restore"}),
        (newer_file("traces/inbox/v99-a.jsonl", "{}\n"), {"summary"}),
        (newer_file("agentreach.yaml", "new_section: 1\nversion: 2"), {"run"}),
        (newer_file("pins.yaml", "new_section: 1\nversion: 2"), {"diff"}),
    ],
    ids=["traces", "state", "inbox", "settings", "pins"],
)
def test_what_a_newer_version_wrote_is_refused_and_kept(run, used, tmp_path, newer, refused):
    options = {"steps": only(*refused), "state": newer, "says": ["newer agentreach"]}
    assert go_through(run, used, tmp_path / "ws", **options) == refused


@pytest.mark.parametrize(
    ("name", "text", "line"),
    [
        ("cases/new.jsonl", '{"version": 2, "ask": 1}', "replay agent:support new --batch n"),
        ("schemas/published.lock", '{"version": 2}', "schemas check"),
        (".agentreach/tokens.jsonl", '{"version": 2}', "tokens list"),
        ("backup.json", '{"version": 99}', "restore ."),
        ("reports/_agentreach.json", '{"agentreach_export": 99}', "import reports --batch n"),
    ],
    ids=["cases", "lock", "tokens", "backup", "export"],
)
def test_a_file_from_a_newer_version_asks_for_an_upgrade(run, used, tmp_path, name, text, line):
    (shutil.copytree(used, folder := tmp_path / "ws") / name).write_text(text)
    code, said = run(folder, line.split())
    assert (code in (2, 4), "newer agentreach" in said) == (True, True), said
