"""Put the service's routes behind its admission."""

import asyncio
from typing import Annotated, Any

from fastapi import FastAPI, Header, Request, Response
from fastapi.exceptions import RequestValidationError
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

import agentreach
from agentreach.protocol.documents import describe
from agentreach.protocol.errors import StoreError
from agentreach.service.admission import Admission, json_response
from agentreach.service.monitoring.exposition import Metrics
from agentreach.service.options import Options
from agentreach.service.otlp import wire
from agentreach.service.otlp.receiver import Receiver
from agentreach.service.refusals import Refused
from agentreach.service.routes import approval_routes, task_routes
from agentreach.service.runner import Runner
from agentreach.service.sweeper import Sweeper
from agentreach.service.tokens import Tokens
from agentreach.workspace import Workspace

HEALTH_SECONDS = 3.0
ScrapeTimeout = Annotated[
    float | None, Header(alias="X-Prometheus-Scrape-Timeout-Seconds", gt=0, le=3600)
]


class Service:
    def __init__(self, ws: Workspace, agents: Any, options: Options) -> None:
        self.ws, self.options = ws, options
        self.tokens = Tokens(ws.private)
        self.runner = Runner(ws, agents, options)
        self.receiver = Receiver(ws.path, ws.private, options, expects_spans=not self.runner.agents)
        self.metrics = Metrics(ws, options, self.runner, self.receiver)
        self.sweeper = Sweeper(ws, self.runner, self.metrics.own)
        self._probe: asyncio.Task[bool] | None = None

    async def health(self) -> str:
        if self.runner.stop_by is not None:
            return "draining"
        # One probe at a time, since anyone may ask.
        if self._probe is None or self._probe.done():
            self._probe = asyncio.create_task(self.runner.do(self._store_answers(), patience=None))
        done, _ = await asyncio.wait([self._probe], timeout=HEALTH_SECONDS)
        return "ok" if done and done.pop().result() else "unavailable"

    async def _store_answers(self) -> bool:
        try:
            await asyncio.to_thread(self.ws.engine.store.fence, "")
        except StoreError:
            return False
        return True


def build_app(service: Service) -> ASGIApp:
    # The pages of /docs would load scripts from elsewhere, and spans of this service's own
    # requests could be sent back to it without end.
    app = FastAPI(
        title="agentreach",
        version=agentreach.__version__,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        telemetry={"tracing": False, "metrics": False, "logs": False},
        exception_handlers={RequestValidationError: _invalid, HTTPException: _unroutable},
    )
    app.include_router(task_routes(service.ws, service.runner))
    app.include_router(approval_routes(service.ws, service.runner))

    @app.post(wire.PATH)
    async def traces(
        request: Request,
        part: Annotated[
            str | None, Header(alias="Agentreach-Batch", pattern=r"^[\w.-]{1,64}$")
        ] = None,
    ) -> Response:
        """Receive spans by OTLP, as protobuf or JSON."""
        encoding, body = wire.encoding_of(request.headers), await request.body()
        taken, late = await asyncio.to_thread(service.receiver.receive, body, encoding, part)
        service.metrics.own.spans.labels("accepted").inc(taken)
        service.metrics.own.spans.labels("late").inc(late)
        return wire.success(encoding, late)

    @app.get("/metrics")
    async def metrics(request: Request, timeout: ScrapeTimeout = None) -> Response:
        """For Prometheus."""
        request.state.token.require("metrics")
        text = await service.metrics.text(timeout and 0.8 * timeout)
        return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @app.api_route("/healthz", methods=["GET", "HEAD"], include_in_schema=False)
    async def healthz() -> Response:
        status = await service.health()
        return json_response({"status": status}, 200 if status == "ok" else 503)

    app.add_middleware(Admission, service.tokens, service.options, service.metrics.own)
    return app


async def _invalid(request: Request, error: Any) -> Response:
    if isinstance(error.body, bytes):
        raise Refused(415, "unsupported", "send JSON, with `Content-Type: application/json`")
    raise Refused(400, "bad_input", describe(error))


async def _unroutable(request: Request, error: Any) -> Response:
    if request.scope["path"] == "/healthz":
        return json_response({"error": error.detail, "reason": "bad_input"}, error.status_code)
    reason = "not_found" if error.status_code == 404 else "bad_input"
    raise Refused(error.status_code, reason, error.detail)
