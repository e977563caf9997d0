"""The service: tasks a second over HTTP, and the time of a scrape as the workspace grows.

The agent is the starter's, whose model is a stand-in, and the growth is synthetic.
"""

import argparse
import json
import os
import re
import secrets
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path

import agentreach as ar


@dataclass
class Served:
    pid: int
    port: int
    token: str

    def connect(self) -> HTTPConnection:
        return HTTPConnection("127.0.0.1", self.port, timeout=600)

    def ask(self, http: HTTPConnection, path: str, body: bytes | None, **headers: str) -> bytes:
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        named["Authorization"] = f"Bearer {self.token}"
        http.request("GET" if body is None else "POST", path, body, named)
        response = http.getresponse()
        if response.status != 200:
            raise RuntimeError(f"{path}: {response.status} {response.read()!r}")
        return response.read()


@contextmanager
def serving(folder: Path, *arguments: str) -> Iterator[Served]:
    """The real command, in a session of its own."""
    token = secrets.token_hex(16)
    command = [sys.executable, "-m", "agentreach", "serve", "--port=0", "--notice-seconds=0"]
    with subprocess.Popen(
        [*command, *arguments],
        cwd=folder,
        env=os.environ | {"AGENTREACH_TOKEN": token},
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            said = process.stderr.readline()
            if not (port := re.search(r":(\d+)$", said)):
                raise RuntimeError(f"the service did not start: {said}")
            yield Served(process.pid, int(port[1]), token)
        finally:
            process.terminate()
            process.communicate()


def submit(served: Served, tasks: int) -> list[float]:
    body, seconds = b'{"request": "Where is order 1042?"}', []
    with closing(served.connect()) as http:
        for _ in range(tasks):
            headers = {"Agentreach_User": "u7", "Idempotency_Key": secrets.token_hex(8)}
            start = time.perf_counter()
            task = served.ask(
                http, "/v1/tasks?wait=60", body, Content_Type="application/json", **headers
            )
            seconds.append(time.perf_counter() - start)
            if json.loads(task)["status"] != "done":
                raise RuntimeError(task)
    return seconds


def scrape(served: Served, tasks: int) -> float:
    start = time.perf_counter()
    with closing(served.connect()) as http:
        text = served.ask(http, "/metrics", None).decode()
    seconds = time.perf_counter() - start
    counted = sum(
        map(float, re.findall(r"^agent_tasks_finished_total.* (\S+)$", text, re.MULTILINE))
    )
    if counted != tasks:
        raise RuntimeError(f"{counted} tasks were counted, not {tasks}")
    return round(seconds, 3)


def multiply(ws: ar.Workspace, times: int) -> None:
    """Copy every traced task, as one more load."""
    with ws.traces.changing() as db:
        db.execute("UPDATE store SET loads = loads + 1")
        ((load,),) = db.execute("SELECT loads FROM store").fetchall()
        for table in ("task_starts", "steps", "transitions", "tasks"):
            loads = f"{load} AS load"
            if table == "tasks":
                loads = f"{load} AS first_load, {load} AS last_load, [{load}] AS loads"
            db.execute(
                f"""INSERT INTO {table}
                SELECT * EXCLUDE (n) REPLACE (task_id || n AS task_id, {loads})
                FROM {table}, range(?) AS copies(n)""",
                [times - 1],
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--times", type=int, default=100, help="how often to copy 1,000 tasks")
    times = parser.parse_args().times
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(
            [sys.executable, "-m", "agentreach", "init"], cwd=folder, capture_output=True
        )
        with serving(Path(folder), "agent:support", "--rate=100000") as served:
            alone = submit(served, 200)
            start = time.perf_counter()
            with ThreadPoolExecutor(20) as pool:
                list(pool.map(submit, [served] * 20, [40] * 20))
            figures = {
                "median_ms_a_task_alone": round(1000 * statistics.median(alone), 2),
                "tasks_per_s_20_clients": round(800 / (time.perf_counter() - start)),
                "first_scrape_s": scrape(served, 1000),
                "idle_scrape_s": scrape(served, 1000),
            }
            multiply(ar.Workspace(folder), times)
            grown = {"tasks": 1000 * times, "first_scrape_s": scrape(served, 1000 * times)}
            submit(served, 100)
            grown["scrape_of_100_more_s"] = scrape(served, 1000 * times + 100)
    print(json.dumps(figures | {"grown": grown}))


if __name__ == "__main__":
    main()
