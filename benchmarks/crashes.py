"""Kill real workers with SIGKILL, at every fault point and at random, and check what is left.

    python -m benchmarks.crashes --kills 1000

The downstream is an HTTP server that applies every request it gets, so any repeat shows.
"""

import argparse
import json
import multiprocessing
import os
import random
import secrets
import signal
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

import agentreach as ar
from agentreach.process import faults
from agentreach.process.loading import load_object

# Workers are forked from a process that has the imports done, so a kill costs milliseconds.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["benchmarks.warm_worker"])
KILLS_A_TASK = 4
OPERATOR = ar.User("operator")


class Downstream(HTTPServer):
    """POST applies an effect and GET counts it. One request at a time, in order of arrival."""

    request_queue_size = 64

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.effects: Counter[str] = Counter()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A killed worker hangs up in mid-request."""

    def __exit__(self, *error: object) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.server.effects[self.path] += 1
        time.sleep(0.001)
        self.do_GET()

    def do_GET(self) -> None:
        self.send_response(200)
        self.end_headers()
        self.wfile.write(str(self.server.effects[self.path]).encode())

    def log_message(self, *arguments: Any) -> None:
        pass


def send(port: int, method: str, task_id: str, effect: str) -> int:
    connection = HTTPConnection("127.0.0.1", port, timeout=30)
    connection.request(method, f"/{task_id}/{effect}")
    return int(connection.getresponse().read())


def write_tool(port: int, name: str, **contract: Any) -> ar.Tool:
    """A write whose effect downstream is called `name`."""

    def apply(call: ar.ToolContext, phone: str = "") -> str:
        send(port, "POST", call.task_id, name)
        return "applied"

    return ar.tool(effect="write", name=name, **contract)(apply)


@dataclass(frozen=True)
class Scenario:
    build: Callable[[int], Any]
    """Makes the agent, given the downstream's port."""
    effects: tuple[str, ...]
    """Each must happen exactly once in every task."""
    steps: int
    """Decisions and tool calls in a whole task."""
    request: Any = "Sort out my order; I am on 13812345678"


def _support_agent(port: int) -> ar.Agent:
    def reconcile(call: ar.ToolContext) -> Any:
        return "applied" if send(port, "GET", call.task_id, "ship") else False

    # Results and replies differ on every call, so a step that ran twice cannot hide.
    look = ar.tool(effect="read", name="look")(lambda: secrets.token_urlsafe(4))
    tools = [
        look,
        write_tool(port, "charge"),
        write_tool(port, "email"),
        write_tool(port, "refund", needs_approval=True),
        write_tool(port, "ship", reconcile=reconcile),
    ]
    turns = (["look", "look"], ["charge"], ["charge"], ["email", "refund"], ["ship", "look"], [])

    def model(messages: list[ar.Message]) -> list[Any]:
        turn = turns[sum(message.role == "assistant" for message in messages)]
        return [secrets.token_urlsafe(4), *(ar.ToolCall(name, {}) for name in turn)]

    return ar.Agent("support", ar.FunctionModel(model), tools=tools)


AGENT = Scenario(_support_agent, ("charge", "email", "refund", "ship"), steps=14)


@dataclass(frozen=True)
class Trial:
    folder: Path
    port: int
    scenario: str
    """As `module:attribute`."""
    task_id: str
    environment: dict[str, str]


def work(trial: Trial, kill: tuple[str, int] | float | None, start: Any = None) -> None:
    """One worker's life. `kill` is the nth pass of a fault point, or seconds from the start."""
    # The fork server keeps the environment it was started in, which may name another store.
    os.environ.clear()
    os.environ.update(trial.environment)
    scenario = load_object(trial.scenario, Path.cwd())
    ws, agent = ar.Workspace(trial.folder), scenario.build(trial.port)
    for tool in getattr(agent, "tools", ()):
        _ = tool.definition
    passes: Counter[str] = Counter()

    def die() -> None:
        os.kill(os.getpid(), signal.SIGKILL)

    def trap(point: str) -> None:
        passes[point] += 1
        if kill == (point, passes[point]):
            die()

    faults.traps.append(trap)
    _ = ws.engine
    if isinstance(kill, float):
        timer = threading.Timer(kill, die)
        timer.daemon = True
        timer.start()
    if start:
        start.wait()
    try:
        ws.run(agent, scenario.request, task_id=trial.task_id)
    except ar.TaskBusy:
        if not start:
            raise


def spawn(trial: Trial, *arguments: Any) -> Any:
    process = PROCESSES.Process(target=work, args=(trial, *arguments))
    process.start()
    return process


def attend(ws: ar.Workspace, trial: Trial) -> int:
    """Do what a person would for a waiting task. Returns how many outcomes they looked up."""
    looked_up = 0
    for need in ws.tasks.get(trial.task_id).waiting_for:
        if need["kind"] == "unknown_outcome":
            happened = send(trial.port, "GET", trial.task_id, need["tool"]) > 0
            ws.tasks.reconcile(trial.task_id, happened=happened, step=need["step"], by=OPERATOR)
            looked_up += 1
    for approval in ws.approvals.pending():
        ws.approvals.approve(approval.id, by=OPERATOR)
    return looked_up


class Harness:
    def __init__(self, folder: Path, port: int, scenario: str, seed: int) -> None:
        self.ws = ar.Workspace(folder)
        self.kills: Counter[str] = Counter()
        self.looked_up = 0
        self.saved: dict[tuple[str, str, int], set[str]] = {}
        self.task_ids: list[str] = []
        self._place = (folder, port, scenario)
        self._random = random.Random(seed)
        self._prefix = secrets.token_hex(3)

    def new_trial(self) -> Trial:
        self.task_ids.append(f"{self._prefix}-{len(self.task_ids)}")
        return Trial(*self._place, self.task_ids[-1], dict(os.environ))

    def finish(self, trial: Trial, kills: int) -> None:
        """Start workers on one task until it ends, trying to kill the first few."""
        for _ in range(100):
            where, kill = self._choose_kill() if kills else ("", None)
            process = spawn(trial, kill)
            process.join()
            self._remember_saved_steps(trial.task_id)
            if process.exitcode == -signal.SIGKILL:
                self.kills[where] += 1
                kills -= 1
            elif process.exitcode or self.ws.tasks.get(trial.task_id).status != "waiting":
                return
            else:
                self.looked_up += attend(self.ws, trial)

    def _choose_kill(self) -> tuple[str, tuple[str, int] | float]:
        """Half are at random moments; the rest go to the fault points with the fewest kills."""
        if self._random.random() < 0.5:
            return "random", self._random.uniform(0, 0.03)
        fewest = min(self.kills[point] for point in faults.FAULT_POINTS)
        point = self._random.choice([p for p in faults.FAULT_POINTS if self.kills[p] == fewest])
        passes = {"step": 6, "write": 2}.get(point.partition("_")[0], 1)
        return point, (point, self._random.randint(1, passes))

    def _remember_saved_steps(self, task_id: str) -> None:
        for key, text in self.ws.engine.store.entries(task_id).items():
            if key.startswith("step:"):
                step = json.loads(text)
                place = (task_id, step["thread"], step["position"])
                self.saved.setdefault(place, set()).add(step["message_id"])

    def findings(self, scenario: Scenario, effects: Counter[str]) -> dict[str, Any]:
        traces = self.ws.traces
        counts = [effects[f"/{id}/{name}"] for id in self.task_ids for name in scenario.effects]
        traced = {
            (row["task_id"], row["thread"], row["position"]): {row["message_id"]}
            for row in traces.rows("FROM steps WHERE kind != 'message'")
        }
        changed = sum(traced.get(place) != ids for place, ids in self.saved.items())
        (done,) = traces.rows("SELECT count(*) AS n FROM tasks WHERE status = 'done'")
        return {
            "tasks": len(self.task_ids),
            "kills": self.kills.total(),
            "kills_by_place": dict(sorted(self.kills.items())),
            "outcomes_a_person_looked_up": self.looked_up,
            "duplicate_effects": sum(count > 1 for count in counts),
            "missing_effects": counts.count(0),
            "lost_steps": changed + abs(scenario.steps * len(self.task_ids) - len(traced)),
            "unfinished_tasks": len(self.task_ids) - done["n"],
        }


FAULTS = ("duplicate_effects", "missing_effects", "lost_steps", "unfinished_tasks")


def faults_in(found: dict[str, Any]) -> dict[str, int]:
    return {name: found[name] for name in FAULTS if found[name]}


def crash(
    folder: Path, kills: int, seed: int = 0, scenario: str = "benchmarks.crashes:AGENT"
) -> dict[str, Any]:
    """Go on until there have been `kills`, and at least one at every fault point."""
    with Downstream() as downstream:
        harness = Harness(folder, downstream.server_port, scenario, seed)
        while harness.kills.total() < kills or set(faults.FAULT_POINTS) - set(+harness.kills):
            harness.finish(harness.new_trial(), KILLS_A_TASK)
            if len(harness.task_ids) > 100 + kills:
                raise RuntimeError(f"some fault points are never reached: {harness.kills}")
        return harness.findings(load_object(scenario, Path.cwd()), downstream.effects)


def race(folder: Path, tasks: int, scenario: str = "benchmarks.crashes:AGENT") -> dict[str, Any]:
    """Eight workers start each task at the same moment, and again whenever it has waited."""
    with Downstream() as downstream:
        harness = Harness(folder, downstream.server_port, scenario, 0)
        for _ in range(tasks):
            trial, status = harness.new_trial(), "waiting"
            while status == "waiting":
                start = PROCESSES.Barrier(8)
                for process in [spawn(trial, None, start) for _ in range(8)]:
                    process.join()
                status = harness.ws.tasks.get(trial.task_id).status
                attend(harness.ws, trial)
        return harness.findings(load_object(scenario, Path.cwd()), downstream.effects)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scenario", default="benchmarks.crashes:AGENT")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        found = crash(Path(folder), options.kills, options.seed, options.scenario)
    print(json.dumps(found, indent=2))
    raise SystemExit(bool(faults_in(found)))


if __name__ == "__main__":
    # By its full name, so that workers can find what they are sent.
    from benchmarks import crashes

    crashes.main()
