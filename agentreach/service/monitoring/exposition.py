"""The text of `/metrics`."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate

import duckdb
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily, Metric

from agentreach.protocol.errors import StoreError
from agentreach.service.monitoring.families import FAMILIES, SECONDS, Family
from agentreach.service.monitoring.gauges import Gauges, gauge
from agentreach.service.monitoring.labels import Labels
from agentreach.service.monitoring.own import OwnMetrics
from agentreach.service.monitoring.totals import Tally, Totals
from agentreach.service.options import Options
from agentreach.service.otlp.receiver import Receiver
from agentreach.service.runner import Runner
from agentreach.state.store import TaskRecord
from agentreach.workspace import Workspace

_BOUNDS = [*(str(float(bound)) for bound in SECONDS), "+Inf"]

logger = logging.getLogger("agentreach_service")


class Metrics:
    def __init__(self, ws: Workspace, options: Options, runner: Runner, receiver: Receiver) -> None:
        batches = list(dict.fromkeys([options.batch, options.otlp_batch, *options.also_measure]))
        self._ws, self._spool = ws, receiver.spool
        self._totals = {batch: Totals(ws, batch) for batch in batches}
        self._gauges = Gauges(ws, batches)
        names = Labels(ws.redactor)
        self._expected = {options.otlp_batch: ["(imported)"]}
        self._expected[options.batch] = [names.value("agent", name) for name in runner.agents]
        self._scrape: asyncio.Task[bytes] | None = None
        self._part = "state"
        self.own = OwnMetrics()
        self.own.capacity.set(options.max_tasks)
        self.own.in_flight.set_function(lambda: len(runner.at_work))

    async def text(self, seconds: float | None) -> bytes:
        """Scrapes that overlap share one reading. One that runs out of time says what held it."""
        if self._scrape is None or self._scrape.done():
            self._scrape = asyncio.create_task(asyncio.to_thread(self._text))
        done, _ = await asyncio.wait([self._scrape], timeout=seconds)
        if done:
            return done.pop().result()
        self.own.part_up.labels(self._part).set(0)
        return generate_latest(self.own.registry)

    def _text(self) -> bytes:
        return generate_latest(self) + generate_latest(self.own.registry)

    def collect(self) -> list[Metric]:
        """A part that cannot be read takes none of the others with it."""
        found: list[Metric] = []
        records: list[TaskRecord] = []
        tallies: dict[str, Tally] = {}
        with self._reading("state"):
            records = self._gauges.open_tasks()
            found += self._gauges.from_the_store(records)
        with self._reading("traces"), self._ws.traces.connect() as db:
            tallies = {batch: totals.current(db) for batch, totals in self._totals.items()}
            sources = {batch: tally.id for batch, tally in tallies.items()}
            found.append(self._gauges.at_work(db, records, sources))
            found += self._gauges.of_single_tasks(db, records)
        with self._reading("spool"):
            found += self._of_the_spool()
        return found + [self._family(*item, tallies) for item in FAMILIES.items()]

    @contextmanager
    def _reading(self, part: str) -> Iterator[None]:
        self._part = part
        try:
            yield
        except (StoreError, OSError, duckdb.Error) as error:
            logger.error("metrics lack the %s: %s", part, error)
            self.own.part_up.labels(part).set(0)
        else:
            self.own.part_up.labels(part).set(1)

    def _of_the_spool(self) -> Iterator[Metric]:
        traces, _ = self._spool.backlog()
        yield gauge("agentreach_otlp_waiting_traces", "Not yet imported.", (), {(): traces})
        help = "Received traces that could not be imported."
        yield CounterMetricFamily(
            "agentreach_otlp_unreadable_traces", help, self._spool.unreadable()
        )

    def _family(self, name: str, family: Family, tallies: dict[str, Tally]) -> Metric:
        labels = ("source", "batch", "agent", *family.labels)
        kind = HistogramMetricFamily if family.is_histogram else CounterMetricFamily
        metric = kind(name, family.help, labels=labels)
        for batch, tally in tallies.items():
            agents = [*self._expected.get(batch, ()), *tally.seen.get("agent", ())]
            zeros = {f"{agent}\n{value}": [0.0] for agent in agents for value in family.from_zero}
            for key, amounts in (zeros | tally.counted.get(name, {})).items():
                values = [tally.id, batch, *key.split("\n")]
                if isinstance(metric, HistogramMetricFamily):
                    buckets = list(zip(_BOUNDS, accumulate(amounts[:-1]), strict=True))
                    metric.add_metric(values, buckets, amounts[-1])
                else:
                    metric.add_metric(values, amounts[0])
        return metric
