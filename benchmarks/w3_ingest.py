"""W3: 20,004 synthetic spans as OTLP requests, from the first byte until they can be queried.

The workload and the peers' results come from the folder of peer benchmarks. The peers take the
same requests over loopback HTTP in a server that is already running. So does `http`, which flushes
each request to disk before it replies. It has taken one trace before, so that its importers have
started. `api` is the import alone, and `cli` also pays for starting Python and reading files.
"""

import argparse
import importlib
import json
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import Any

import agentreach as ar
from agentreach.state.spool import Spool
from benchmarks.service import serving

PEERS = Path(__file__).parents[2] / "shared" / "peers"
PROTOBUF = "application/x-protobuf"
STORED_SPANS = "SELECT sum(1 + model_calls + tool_calls) AS spans FROM tasks WHERE batch = 'w3'"
TOKENS_BY_TURN = """
    SELECT context_messages, sum(input_tokens + output_tokens) AS tokens
    FROM decisions WHERE batch = 'w3' GROUP BY ALL ORDER BY 1"""


def through_api(folder: Path, workload: Any, bodies: list[bytes], traces: int) -> dict[str, float]:
    ar.Workspace(folder / "warm").import_otlp(workload.otlp_bodies(1), "w3")
    ws = ar.Workspace(folder / "api")
    wall, cpu = time.perf_counter(), time.process_time()
    ws.import_otlp(bodies, "w3")
    (stored,) = ws.traces.rows(STORED_SPANS)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    return checked(ws, workload, traces, stored["spans"], wall, cpu)


def through_http(
    folder: Path, workload: Any, bodies: list[bytes], traces: int, importers: int
) -> dict[str, float]:
    ws = ar.Workspace(folder / "http")
    spool = Spool(ws.private)
    options = ("--otlp-batch=w3", f"--importers={importers}")
    with serving(ws.path, *options) as served, closing(served.connect()) as http:

        def ingest(requests: list[bytes], **headers: str) -> float:
            for body in requests:
                served.ask(http, "/v1/traces", body, Content_Type=PROTOBUF, **headers)
            accepted = time.perf_counter()
            while spool.backlog()[0]:
                time.sleep(0.02)
            return accepted

        ingest(workload.otlp_bodies(1), Agentreach_Batch="warm")
        time.sleep(1)
        wall, cpu = time.perf_counter(), workload.session_cpu(served.pid) + time.process_time()
        accepted = ingest(bodies) - wall
        (stored,) = ws.traces.rows(STORED_SPANS)
        wall = time.perf_counter() - wall
        cpu = workload.session_cpu(served.pid) + time.process_time() - cpu
    return checked(ws, workload, traces, stored["spans"], wall, cpu) | {
        "accepted_spans_per_s": round(stored["spans"] / accepted),
        "spool_bytes_for_an_hour": sum(f.stat().st_size for f in ws.private.glob("spans.*")),
    }


def checked(
    ws: ar.Workspace, workload: Any, traces: int, spans: int, wall: float, cpu: float
) -> dict[str, float]:
    ws.sql("SELECT 1")
    start = time.perf_counter()
    tokens = ws.sql(TOKENS_BY_TURN)["tokens"].tolist()
    query = time.perf_counter() - start
    if spans != traces * workload.SPANS_PER_TRACE:
        raise RuntimeError(f"only {spans} spans were stored")
    if tokens != list(workload.expected_tokens(traces).values()):
        raise RuntimeError(f"wrong tokens: {tokens}")
    return {
        "spans_per_s": round(spans / wall),
        "cpu_ms_per_span": round(1000 * cpu / spans, 3),
        "db_bytes": sum(f.stat().st_size for f in (ws.path / "traces").rglob("*") if f.is_file()),
        "query_s": round(query, 3),
    }


def through_cli(folder: Path, bodies: list[bytes], spans: int) -> dict[str, float]:
    (folder / "in").mkdir()
    for number, body in enumerate(bodies):
        (folder / "in" / f"{number:04}.pb").write_bytes(body)
    command = [sys.executable, "-m", "agentreach", "import", "in", "--batch", "w3", "-w", "cli"]
    start = time.perf_counter()
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return {"spans_per_s": round(spans / (time.perf_counter() - start))}


def peer(folder: Path, label: str, python: str | None, traces: int) -> dict[str, Any]:
    """A peer's figures: measured now if its Python is given, or else the recorded medians."""
    if python:
        command = [python, f"w3_{label.split('-')[1]}.py", "--traces", str(traces)]
        printed = subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True)
        runs = [json.loads(printed.stdout.splitlines()[-1])]
    else:
        runs = [json.loads(line) for line in (folder / "results.jsonl").read_text().splitlines()]
        runs = [run for run in runs if run.get("label") == label]
    names = ("spans", "spans_per_s", "cpu_ms_per_span", "db_bytes")
    figures = {name: statistics.median(run[name] for run in runs) for name in names}
    return figures | {"measured_now": bool(python)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--traces", type=int, default=1667, help="12 spans each")
    parser.add_argument("--importers", type=int, default=2, help="as for `agentreach serve`")
    parser.add_argument("--peers", type=Path, default=PEERS)
    parser.add_argument("--mlflow-python", help="the Python of an environment with MLflow")
    parser.add_argument("--phoenix-python", help="the Python of an environment with Phoenix")
    args = parser.parse_args()
    sys.path.insert(0, str(args.peers))
    workload = importlib.import_module("spans")
    bodies, spans = workload.otlp_bodies(args.traces), args.traces * workload.SPANS_PER_TRACE
    with tempfile.TemporaryDirectory() as folder:
        api = through_api(Path(folder), workload, bodies, args.traces)
        http = through_http(Path(folder), workload, bodies, args.traces, args.importers)
        cli = through_cli(Path(folder), bodies, spans)
    mlflow = peer(args.peers, "w3-mlflow-otlp", args.mlflow_python, args.traces)
    phoenix = peer(args.peers, "w3-phoenix", args.phoenix_python, args.traces)
    share = (http["db_bytes"] / spans) / (phoenix["db_bytes"] / phoenix["spans"])
    figures = {
        "spans": spans,
        "http": http,
        "api": api,
        "cli": cli,
        "mlflow": mlflow,
        "phoenix": phoenix,
        "times_mlflow_rate": round(http["spans_per_s"] / mlflow["spans_per_s"], 2),
        "times_less_cpu_than_mlflow": round(mlflow["cpu_ms_per_span"] / http["cpu_ms_per_span"], 2),
        "share_of_phoenix_bytes": round(share, 3),
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
