"""Large workspaces: a small one is made through the product, and its tasks are multiplied in SQL.

python -m benchmarks.scale.workspaces FOLDER KIND TASKS
"""

import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from duckdb import DuckDBPyConnection as Connection

import agentreach as ar
from agentreach.demo.support import run_demo
from agentreach.tracing import schema
from agentreach.tracing.connections import literal
from benchmarks.scripted import MONDAY_NOON, call, record, task

TAU2 = Path(__file__).parents[3] / "shared" / "data" / "tau2-bench"
SMALL_CASES = 100
SECONDS = 28 * 86_400
STEPS_A_LOAD = 30_000
"""About what one of the loader's chunks holds."""
LOADS_AT_A_TIME = 8

# The baseline runs in the first two weeks and the candidate in the last, beside steady traffic.
_PLAN = """
    CREATE TEMP TABLE plan AS
    WITH batches(batch, side, size, begins, lasts) AS (VALUES
        ('baseline', 'baseline', $paired, 0.0, 0.5), ('candidate', 'candidate', $paired, 0.5, 0.5),
        ('live', $live, $served, 0.0, 1.0), ('shadow', $shadow, $served, 0.0, 1.0),
        ('small_baseline', 'baseline', $small, 0.25, 0.0),
        ('small_candidate', 'candidate', $small, 0.75, 0.0)
    ),
    seeds AS (
        SELECT
            batch AS side, task_id AS seed_id, case_id, started_at,
            row_number() OVER (PARTITION BY batch ORDER BY md5(case_id)) - 1 AS place,
            count(*) OVER (PARTITION BY batch) AS places
        FROM seed.tasks
    ),
    copies AS (
        SELECT *, n % places AS place, begins + lasts * n / size AS moment
        FROM (SELECT *, unnest(range(size)) AS n FROM batches)
        JOIN (SELECT DISTINCT side, places FROM seeds) USING (side)
    )
    SELECT
        seed_id,
        batch,
        left(md5(batch || n), 20) AS task_id,
        case_id || if(n < copies.places, '', '~' || n // copies.places) AS case_id,
        CASE WHEN batch = 'shadow' THEN left(md5('live' || n), 20) END AS parent_task_id,
        to_timestamp($first + $seconds * moment)::TIMESTAMP - started_at AS shift,
        1 + floor(moment * $loads)::BIGINT AS load
    FROM copies JOIN seeds USING (side, place)
    ORDER BY load"""

_FRESH = {
    **{name: f"plan.{name}" for name in ("batch", "task_id", "case_id", "parent_task_id")},
    **dict.fromkeys(("load", "first_load", "last_load"), "plan.load"),
    "loads": "[plan.load]",
    **{name: f"original.{name} + shift" for name in ("time", "started_at", "ended_at")},
    "mode": "if(plan.batch = 'shadow', 'shadow', original.mode)",
}

_ROLL_OUT = """
    UPDATE {} SET attributes = json_merge_patch(coalesce(attributes, '{{}}'), json_object(
        'rollout', 'rollout', 'stage', 'partial', 'arm', if(task_id < '4', 'candidate', 'live')
    )) WHERE batch = 'live'"""


def build(folder: Path, kind: str, tasks: int) -> Path:
    """A `synthetic`, `real` or `odd` workspace. The last has one size."""
    if kind == "odd":
        return _once(folder, _record_odd_tasks)
    sow = {"synthetic": run_demo, "real": _import_runs}[kind]
    seed = _once(folder.with_name(f"{kind}-seed"), sow)
    return _once(folder, lambda ws: _multiply(seed, ws, tasks))


def _once(path: Path, fill: Callable[[ar.Workspace], object]) -> Path:
    if not (path / "ready").exists():
        if (path / "begun").exists():
            shutil.rmtree(path)
        if any(path.glob("*")):
            raise FileExistsError(f"{path} is not empty")
        path.mkdir(parents=True, exist_ok=True)
        (path / "begun").touch()
        ws = ar.Workspace(path)
        fill(ws)
        ws.traces.load()
        (path / "begun").rename(path / "ready")
    return path


def _import_runs(ws: ar.Workspace) -> None:
    ws.import_traces(TAU2 / "airline50_gpt-4o.json.gz", "baseline")
    ws.import_traces(TAU2 / "airline50_gpt-5.4.json.gz", "candidate")


def _record_odd_tasks(ws: ar.Workspace) -> None:
    rows = [{"id": n, "note": f"Row {n} of a long listing of parcels."} for n in range(80_000)]
    for batch, last in (("baseline", "Done."), ("candidate", "All done.")):
        pages = [call("read_page", {"page": n}, {"text": f"Page {n}. " * 20}) for n in range(999)]
        listing = call("list_parcels", {}, rows)
        same = {"cost": 0.001, "passed": batch == "baseline"}
        record(
            ws,
            task(batch, "long", *pages, last, task_id=f"{batch}-long", **same),
            task(batch, "large", listing, last, task_id=f"{batch}-large", **same),
        )


def _multiply(seed: Path, ws: ar.Workspace, tasks: int) -> None:
    shutil.copytree(
        seed, ws.path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("traces", "ready")
    )
    with ws.traces.changing() as db:
        db.execute(f"ATTACH {literal(seed / 'traces' / 'traces.duckdb')} AS seed (READ_ONLY)")
        loads = _plan(db, tasks)
        db.execute("INSERT INTO definitions SELECT hash, text, 1 FROM seed.definitions")
        keys = {table.name: table.key for table in schema.task_tables()}
        for name, key in (keys | dict.fromkeys(schema.DERIVED_TABLES, ("task_id",))).items():
            for first in range(1, loads + 1, LOADS_AT_A_TIME):
                db.execute(_copying(db, name, key), [first, first + LOADS_AT_A_TIME - 1])
        for name in ("task_starts", "tasks"):
            db.execute(_ROLL_OUT.format(name))
        db.execute("UPDATE store SET loads = ?", [loads])
        db.execute("DETACH seed")


def _plan(db: Connection, tasks: int) -> int:
    """Give each new task its original, ids, time and load, and return the number of loads."""
    ((steps_a_task, has_traffic),) = db.execute(
        "SELECT (SELECT count(*) FROM seed.steps) / count(*), bool_or(batch = 'shadow') "
        "FROM seed.tasks"
    ).fetchall()
    loads = max(4, round(tasks * steps_a_task / STEPS_A_LOAD))
    growing = tasks - 2 * SMALL_CASES
    live, shadow = ("live", "shadow") if has_traffic else ("baseline", "candidate")
    sizes = {"paired": growing * 4 // 10, "served": growing // 10, "small": SMALL_CASES}
    times = {"first": MONDAY_NOON, "seconds": SECONDS, "loads": loads}
    db.execute(_PLAN, {"live": live, "shadow": shadow, **sizes, **times})
    return loads


def _copying(db: Connection, table: str, key: tuple[str, ...]) -> str:
    """The statement that fills a table for a range of loads, in the loader's order."""
    columns = [name for name, *_ in db.execute(f"FROM {table} LIMIT 0").description]
    values = ", ".join(_FRESH.get(name, f'original."{name}"') for name in columns)
    order = ", ".join(_FRESH.get(name, f'original."{name}"') for name in ("load", "batch", *key))
    return f"""INSERT INTO {table} SELECT {values}
        FROM plan JOIN seed.{table} AS original ON original.task_id = seed_id
        WHERE plan.load BETWEEN ? AND ? ORDER BY {order}"""


if __name__ == "__main__":
    print(build(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])))
