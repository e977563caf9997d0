"""State operations a second across worker processes, and Redis beside its bare client.

    python -m benchmarks.state_stores --workers 8 --seconds 5

Each worker repeats a task's life: create, eight entries, a read of the fence, and a swap. The bare
client sends one HSET or HGET for each, with the same values, no fence and no index.
"""

import argparse
import json
import multiprocessing
import secrets
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from agentreach.state.opening import open_server
from agentreach.state.sqlite import SqliteStore
from agentreach.state.store import TaskRecord
from benchmarks.servers import Postgres, Redis

STEPS = 8
OPERATIONS_A_TASK = STEPS + 3
CONTEXT = {"agent": "support", "turns": ["x" * 400]}
STEP = json.dumps({"text": "x" * 500})


def through_the_store(place: str) -> Callable[[str], None]:
    store = open_server(place) if "://" in place else SqliteStore(Path(place))

    def live(id: str) -> None:
        assert store.create(record := TaskRecord(id, CONTEXT, updated_at=time.time()))
        for step in range(STEPS):
            assert store.add(id, f"step:#{step}", STEP, 1)
        assert store.fence(id) == 1
        assert store.swap(replace(record, status="done", fence=2, due_at=time.time()), 1)

    return live


def through_the_bare_client(url: str) -> Callable[[str], None]:
    from redis import Redis as Client

    client = Client.from_url(url)

    def live(id: str) -> None:
        fields = {"context": json.dumps(CONTEXT), "state": "new", "data": "{}", "fence": 1}
        client.hset(f"task:{id}", mapping=fields)
        for step in range(STEPS):
            client.hset(f"journal:{id}", f"step:#{step}", STEP)
        client.hget(f"task:{id}", "fence")
        client.hset(f"task:{id}", mapping=fields | {"state": "done", "fence": 2})

    return live


def work(way: Any, place: str, seconds: float, start: Any, results: Any) -> None:
    live, operations = way(place), 0
    start.wait()
    began, cpu = time.monotonic(), time.process_time()
    while time.monotonic() - began < seconds:
        live(secrets.token_hex(10))
        operations += OPERATIONS_A_TASK
    results.put((operations, time.monotonic() - began, time.process_time() - cpu))


def measure(way: Any, place: str, workers: int, seconds: float) -> dict[str, float]:
    start, results = multiprocessing.Barrier(workers), multiprocessing.Queue()
    for _ in range(workers):
        multiprocessing.Process(target=work, args=(way, place, seconds, start, results)).start()
    reports = [results.get(timeout=seconds + 300) for _ in range(workers)]
    operations, spans, cpu = zip(*reports, strict=True)
    return {
        "operations_a_second": round(sum(operations) / max(spans)),
        "client_cpu_us_an_operation": round(1e6 * sum(cpu) / sum(operations), 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=8)
    parser.add_argument("--seconds", type=float, default=5)
    found: dict[str, Any] = vars(parser.parse_args())
    load = found["workers"], found["seconds"]
    # Only `always` is accepted for writes. The other shows how much of the time is the disk's.
    for sync in ("always", "everysec"):
        with Redis("--appendfsync", sync) as redis:
            ours = measure(through_the_store, redis.new_url(), *load)
            bare = measure(through_the_bare_client, redis.new_url(), *load)
        ratio = round(ours["operations_a_second"] / bare["operations_a_second"], 2)
        found[f"redis_appendfsync_{sync}"] = ours | {"bare_client": bare, "ratio": ratio}
    with Postgres() as postgres:
        found["postgresql"] = measure(through_the_store, postgres.new_url(), *load)
    with tempfile.TemporaryDirectory() as folder:
        found["sqlite"] = measure(through_the_store, f"{folder}/state.sqlite", *load)
    print(json.dumps(found, indent=2))


if __name__ == "__main__":
    main()
