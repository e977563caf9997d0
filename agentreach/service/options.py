"""What a service can be told as it starts."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from agentreach.protocol.documents import Document

MB = 2**20
Batch = Annotated[str, Field(pattern=r"^\w[\w. -]{0,99}$")]


class Options(Document):
    host: Annotated[str, Field(min_length=1)] = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535)] = 8000
    batch: Batch = "live"
    """Submitted tasks join it, and its tasks are the ones that the service looks after."""
    otlp_batch: Batch = "otlp"
    also_measure: list[Batch] = []
    """Further batches for `/metrics`."""
    max_tasks: PositiveInt = 100
    """Tasks at work in this process."""
    max_requests: PositiveInt = 1000
    """Requests open at once."""
    rate: PositiveFloat = 100
    """Requests a second for each token, with bursts of twice as many."""
    max_body_mb: PositiveFloat = 1
    max_otlp_mb: PositiveFloat = 16
    max_spool_mb: PositiveFloat = 1024
    """Received spans that have yet to become tasks."""
    settle_seconds: NonNegativeFloat = 60
    """How long a silent trace waits for its root span."""
    importers: Annotated[int, Field(ge=1, le=64)] = 2
    sweep_seconds: PositiveFloat = 10
    notice_seconds: NonNegativeInt = 5
    """After SIGTERM, how long requests are still served while `/healthz` fails."""
    drain_seconds: NonNegativeFloat = 20
    """How long tasks may then go on before they are left to another copy."""
