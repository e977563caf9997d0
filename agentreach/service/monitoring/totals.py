"""A batch's running totals, kept in a file that all copies on the workspace share.

Each load of the traces is added once. So the totals never fall: not at a restart, nor when old
traces are pruned.
"""

import json
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import asdict, dataclass, field
from pathlib import Path

from duckdb import DuckDBPyConnection as Connection
from filelock import FileLock

from agentreach.process.files import write_text
from agentreach.protocol.canonical import digest
from agentreach.service.monitoring.families import FAMILIES, SECONDS, count
from agentreach.service.monitoring.labels import OTHER, Labels
from agentreach.workspace import Workspace

TOTALS_VERSION = 1
MOST_SERIES = 1000
"""For each metric of a batch. A histogram's buckets count as one."""
_ALL_LOADS = 2**62

Series = dict[str, list[float]]
"""By the labels' values, one to a line: a counter's value, or a histogram's buckets and sum."""


@dataclass
class Tally:
    version: int = TOTALS_VERSION
    id: str = field(default_factory=lambda: secrets.token_hex(4))
    """The label `source`. Copies that share it report the same events."""
    load: int = 0
    seen: dict[str, list[str]] = field(default_factory=dict)
    counted: dict[str, Series] = field(default_factory=dict)
    credit: dict[str, Series] = field(default_factory=dict)
    """What was counted of tasks that have given way to fuller ones, and is not to count twice."""


class Totals:
    def __init__(self, ws: Workspace, batch: str) -> None:
        self._ws, self._batch = ws, batch
        self._path: Path = ws.private / "metrics" / f"{digest(batch)}.json"

    def stored(self) -> Tally:
        """A file that cannot be used is counted again from the traces, under a new id."""
        with suppress(OSError, ValueError, TypeError):
            tally = Tally(**json.loads(self._path.read_bytes()))
            if tally.version == TOTALS_VERSION:
                return tally
        return Tally()

    def current(self, db: Connection) -> Tally:
        with self._lock():
            tally = self._caught_up(db)
        # While someone holds the traces open, new events are only laid over them.
        ahead = deepcopy(tally)
        self._add(db, ahead, (tally.load, _ALL_LOADS))
        return ahead

    @contextmanager
    def replacing(self, task_ids: list[str]) -> Iterator[None]:
        """The block deletes tasks that will be written again with more in them."""
        if not self._path.exists():
            yield
            return
        earlier = Tally()
        with self._ws.traces.changing() as db, self._lock():
            earlier.seen = self._caught_up(db).seen
            self._add(db, earlier, (0, _ALL_LOADS), json.dumps(task_ids))
        yield
        with self._lock():
            tally = self.stored()
            for name, series in earlier.counted.items():
                for key, amounts in series.items():
                    credit = tally.credit.setdefault(name, {}).get(key, [0] * len(amounts))
                    tally.credit[name][key] = [a + b for a, b in zip(credit, amounts, strict=True)]
            self._save(tally)

    def _lock(self) -> FileLock:
        self._path.parent.mkdir(exist_ok=True)
        return FileLock(self._path.with_suffix(".lock"))

    def _save(self, tally: Tally) -> None:
        write_text(self._path, json.dumps(asdict(tally)))

    def _caught_up(self, db: Connection) -> Tally:
        ((loads,),) = db.execute("SELECT loads FROM store").fetchall()
        tally = self.stored()
        if loads < tally.load:
            # The traces were restored from a backup, or started afresh.
            tally = Tally()
        if loads > tally.load or not tally.load:
            self._add(db, tally, (tally.load, loads))
            tally.load = loads
            self._save(tally)
        return tally

    def _add(
        self, db: Connection, tally: Tally, loads: tuple[int, int], ids: str | None = None
    ) -> None:
        labels, red_lines = Labels(self._ws.redactor, tally.seen), self._ws.settings.red_lines
        for name, values, bucket, rows, total in count(db, self._batch, loads, red_lines, ids):
            series = tally.counted.setdefault(name, {})
            key = "\n".join(labels.values(("agent", *FAMILIES[name].labels), values))
            if key not in series and len(series) >= MOST_SERIES:
                key = "\n".join([OTHER] * len(values))
            amounts = [total]
            if bucket is not None:
                amounts = [*(rows * (n == bucket) for n in range(len(SECONDS) + 1)), total]
            counted = series.setdefault(key, [0.0] * len(amounts))
            credit = tally.credit.get(name, {}).get(key, [0.0] * len(amounts))
            for place, amount in enumerate(amounts):
                covered = min(amount, credit[place])
                credit[place] -= covered
                counted[place] += amount - covered
