import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

import agentreach as ar
from agentreach.process import faults
from agentreach.runtime.workflows.steering import enforce_deadlines
from tests.agents import column
from tests.clock import clock_off_by
from tests.runtime.workflows.flows import LEAD, REVIEW, giving, notes


class Killed(BaseException):
    pass


class Held:
    """A state that stays at work until it is let go."""

    side_effect_free = True

    def __init__(self):
        self.began, self.beat, self.beaten, self.go = (threading.Event() for _ in range(4))

    def execute(self, state_data):
        self.began.set()
        while not self.go.wait(0.005):
            if self.beat.is_set():
                ar.heartbeat()
                self.beaten.set()
        return {"late": True}


@pytest.fixture
def at_work(ws):
    held = Held()
    flow = ar.Workflow("w", [ar.State("SLOW", held, heartbeat=600), ar.State("NEXT", giving())])
    with ThreadPoolExecutor() as pool:
        running = pool.submit(ws.run, flow, "go", task_id="t")
        assert held.began.wait(60)
        yield flow, held, running
        held.go.set()


def test_sweep_sends_a_dead_workers_task_to_review_and_its_hook_fires_at_the_resume(ws, cli):
    def die(state_data):
        raise Killed

    paged = []
    states = [
        ar.State("FIRST", giving(first=1)),
        ar.State("A", die, heartbeat=600, side_effect_free=True),
        ar.State(REVIEW, on_enter=lambda data: paged.append(data["first"])),
    ]
    flow = ar.Workflow("w", states)
    with pytest.raises(Killed), clock_off_by(-601):
        ws.run(flow, "go", task_id="t")
    swept = cli(ws.path, "tasks", "sweep", "--json").json
    assert (swept["sent_to_review"], swept["due"]) == (["t"], ["t"])
    task = ws.resume(flow, "t")
    assert (task.state, task.error_code, paged) == (REVIEW, "ERR_TIME_LIMIT", [1])
    assert ws.tasks.sweep() == {"expired": 0, "sent_to_review": [], "due": []}
    assert notes(ws, "deadline_passed") == [{"state": "A", "seconds": 600}]


def test_a_worker_gives_up_on_its_own_silent_state(ws):
    async def hang(state_data):
        await asyncio.sleep(600)

    task = ws.run(ar.Workflow("w", [hang], heartbeat=0.05), "go")
    assert (task.state, task.error_code) == (REVIEW, "ERR_TIME_LIMIT")
    assert [need["kind"] for need in task.waiting_for] == ["review", "unknown_outcome"]


def test_a_heartbeat_puts_the_deadline_off_and_a_swept_worker_saves_nothing(ws, at_work):
    _, held, running = at_work
    deadline = ws.engine.record("t").due_at
    assert enforce_deadlines(ws.engine, deadline - 1) == []
    held.beat.set()
    assert held.beaten.wait(60)
    assert enforce_deadlines(ws.engine, deadline + 1) == []
    assert enforce_deadlines(ws.engine, deadline + 1200) == ["t"]
    held.go.set()
    assert running.result().state == REVIEW
    assert ws.tasks.details("t")["data"] == {"request": "go"}
    assert column(ws, "SELECT state FROM tasks") == [REVIEW]


def test_a_move_takes_the_task_from_its_worker(ws, at_work):
    flow, held, running = at_work
    with pytest.raises(ar.TaskBusy):
        ws.resume(flow, "t")
    ws.tasks.move("t", "NEXT", by=LEAD, reason="too slow")
    assert ws.resume(flow, "t").output == {"request": "go"}
    held.go.set()
    assert running.result().output == {"request": "go"}


def test_migrate_skips_a_task_in_flight(ws, at_work):
    flow, held, running = at_work
    (task,) = ws.workflows.migrate(flow.but(version="2")).tasks
    assert (task.action, task.reason) == ("skipped", "a worker is running it")
    held.go.set()
    assert running.result().status == "done"


def test_a_record_that_was_read_before_a_transition_cannot_be_saved_after_it(ws):
    read = []

    def first(state_data):
        read.append(ws.engine.record("t"))
        return {}

    def second(state_data):
        return {"saved": ws.engine.store.swap(replace(read[0], state=REVIEW), read[0].fence)}

    assert ws.run(ar.Workflow("w", [first, second]), "go", task_id="t").output["saved"] is False


def test_a_task_whose_worker_died_before_its_first_checkpoint_has_a_deadline_too(ws):
    def die(point):
        raise Killed

    flow = ar.Workflow("w", [giving()], heartbeat=600)
    faults.traps.append(die)
    try:
        for _ in ("started", "resumed"):
            with pytest.raises(Killed):
                ws.run(flow, "go", task_id="t")
    finally:
        faults.traps.remove(die)
    assert enforce_deadlines(ws.engine, time.time() + 601) == ["t"]


def test_every_store_keeps_deadlines_moves_and_migrations(new_store, tmp_path):
    def die(state_data):
        raise Killed

    ws = ar.Workspace(tmp_path)
    states = [ar.State("A", giving(a=0)), ar.State("B", die, side_effect_free=True)]
    with pytest.raises(Killed):
        ws.run(ar.Workflow("w", states, heartbeat=600), "go", task_id="t")
    assert enforce_deadlines(ws.engine, time.time() + 300) == []
    assert enforce_deadlines(ws.engine, time.time() + 601) == ["t"]
    mended = ar.Workflow("w", [states[0], ar.State("B", giving(b=False))])
    assert [task.action for task in ws.workflows.migrate(mended).tasks] == ["migrated"]
    ws.tasks.move("t", "B", by=LEAD, reason="mended")
    assert ws.resume(mended, "t").output == {"request": "go", "a": 0, "b": False}
