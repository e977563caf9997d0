"""What one copy of the service counts of itself."""

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector


class OwnMetrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, help: str, label: str, *known: str) -> Counter:
            metric = Counter(f"agentreach_{name}", help, [label], registry=registry)
            for value in known:
                metric.labels(value)
            return metric

        def gauge(name: str, help: str, *labels: str) -> Gauge:
            return Gauge(f"agentreach_{name}", help, labels, registry=registry)

        self.requests = Counter(
            "agentreach_http_requests", "Requests answered.", ["route", "code"], registry=registry
        )
        self.refusals = counter(
            "refusals", "Requests refused.", "reason", "overloaded", "rate_limited", "unavailable"
        )
        self.taken_up = counter(
            "tasks_taken_up", "Tasks that a sweep went on with.", "status", "running", "waiting"
        )
        self.spans = counter("otlp_spans", "Spans received.", "outcome", "accepted", "late")
        self.last_sweep = gauge("last_sweep_timestamp_seconds", "When a sweep last succeeded.")
        self.in_flight = gauge("tasks_in_flight", "Tasks at work in this copy.")
        self.capacity = gauge("tasks_capacity", "How many tasks this copy takes at once.")
        self.part_up = gauge("metrics_up", "0 if a part could not be read.", "part")
