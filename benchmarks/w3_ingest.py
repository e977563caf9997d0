"""W3: 20,004 synthetic spans over OTLP/HTTP, from the first request until they can be queried.

The workload, the sender and the stopping rule are the peers': a server that has answered its
health check gets requests that were encoded beforehand, one at a time, and then its database is
asked ten times a second until it holds every span. `db_bytes` counts every file of the workspace,
with the received spans that are kept so that a late one can join them.
"""

import importlib
import secrets
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import agentreach as ar
from agentreach.state.spool import Spool
from agentreach.tracing import access, connections

sys.path.insert(0, str(Path(__file__).parents[2] / "shared" / "peers"))
spans: Any = importlib.import_module("spans")
common, requests = spans.common, spans.requests

STORED_SPANS = "SELECT coalesce(sum(1 + model_calls + tool_calls), 0) FROM tasks"
TOKENS_BY_NAME = """
    SELECT span_name AS name, sum(input_tokens + output_tokens) AS tokens
    FROM decisions WHERE batch = 'otlp' GROUP BY name"""


@contextmanager
def as_it_is(ws: ar.Workspace) -> Iterator[Any]:
    """A read-only connection that loads nothing from the inbox."""
    db = access.open_to_read(ws.traces.path)
    yield db
    connections.release(db)


def stored_spans(ws: ar.Workspace, spool: Spool) -> int:
    """A reader loads what waits in the inbox, so this one leaves that to the busy server."""
    is_busy = spool.backlog()[0] and ws.traces.path.exists()
    with as_it_is(ws) if is_busy else ws.traces.connect() as db:
        return int(db.execute(STORED_SPANS).fetchall()[0][0])


def ingest(ws: ar.Workspace, url: str, token: str, pid: int, traces: int) -> dict[str, Any]:
    bodies, count = spans.otlp_bodies(traces), traces * spans.SPANS_PER_TRACE
    headers = {"authorization": f"Bearer {token}", "content-type": "application/x-protobuf"}
    cpu, deadline = spans.session_cpu(pid), time.monotonic() + 600
    with requests.Session() as http, closing(Spool(ws.private)) as spool, common.timed() as spent:
        for body in bodies:
            http.post(f"{url}/v1/traces", body, headers=headers, timeout=300).raise_for_status()
        while (stored := stored_spans(ws, spool)) < count:
            common.check(time.monotonic() < deadline, f"{stored} of {count} spans stored")
            time.sleep(0.1)
    return {
        "workload": "W3",
        "spans": count,
        "ingest_s": round(spent.wall, 2),
        "spans_per_s": round(count / spent.wall, 1),
        "cpu_ms_per_span": round(1000 * (spans.session_cpu(pid) - cpu) / count, 3),
        "db_bytes": common.tree_bytes(ws.path),
        "trace_bytes": common.tree_bytes(ws.traces.folder),
        "journal_mode": "wal",
        "otlp_bytes": sum(map(len, bodies)),
    }


def by_raw_sql(ws: ar.Workspace) -> Any:
    with as_it_is(ws) as db:
        return db.execute(TOKENS_BY_NAME).df()


def main() -> None:
    args = spans.w3_parser(__doc__).parse_args()
    port, token = spans.free_port(), secrets.token_hex(16)
    url = f"http://127.0.0.1:{port}"
    command = [sys.executable, "-m", "agentreach", "serve", f"--port={port}"]
    with (
        common.scratch() as folder,
        spans.server(command, {"AGENTREACH_TOKEN": token}, folder, f"{url}/healthz") as pid,
    ):
        ws = ar.Workspace(folder)
        figures = ingest(ws, url, token, pid, args.traces)
        queries = {
            "query_api": lambda: ws.sql(TOKENS_BY_NAME),
            "query_raw_sql": lambda: by_raw_sql(ws),
        }
        for name, query in queries.items():
            figures[name] = spans.time_query(query, args.traces, args.query_repeats)
    common.emit("agentreach", ["agentreach"], args, figures)


if __name__ == "__main__":
    main()
