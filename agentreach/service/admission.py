"""What a request must pass before a route sees it: a token, its rate, room, and a bounded body."""

import asyncio
import logging
import time
import zlib
from collections import Counter

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from agentreach.protocol.canonical import dump_json, plain
from agentreach.protocol.errors import BadInput, StoreError, TaskBusy
from agentreach.service.monitoring.own import OwnMetrics
from agentreach.service.options import MB, Options
from agentreach.service.otlp import wire
from agentreach.service.refusals import Refused, overloaded
from agentreach.service.tokens import Token, Tokens

BODY_SECONDS = 30.0
BODIES_IN_MEMORY = 16
"""All bodies together may be as large as this many of the largest."""
_WINDOW_BITS = {"gzip": 31, "deflate": 15}

logger = logging.getLogger("agentreach_service")


def json_response(value: object, status: int = 200) -> Response:
    headers = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
    return Response(dump_json(plain(value)), status, headers, "application/json")


class Admission:
    def __init__(self, app: ASGIApp, tokens: Tokens, options: Options, own: OwnMetrics) -> None:
        self._app, self._tokens, self._options, self._own = app, tokens, options, own
        self._allowances: dict[str, tuple[float, float]] = {}
        self._open: Counter[str] = Counter()
        self._sizes: dict[int, int] = {}
        """The bytes that each open request holds."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] == "/healthz":
            return await self._app(scope, receive, send)

        async def counted(message: Message) -> None:
            if message["type"] == "http.response.start":
                route = getattr(scope.get("route"), "path", "other")
                self._own.requests.labels(route, message["status"]).inc()
            await send(message)

        try:
            await self._app(scope, await self._admit(Request(scope, receive)), counted)
        except ClientDisconnect:
            pass
        except (Refused, BadInput, TaskBusy, StoreError) as error:
            refused = _as_refusal(error)
            self._own.refusals.labels(refused.reason).inc()
            await _response(refused, scope)(scope, receive, counted)
        finally:
            if self._sizes.pop(id(scope), None) is not None:
                self._open[scope["state"]["token"].sha256] -= 1

    async def _admit(self, request: Request) -> Receive:
        token = request.state.token = self._authenticate(request.headers)
        self._spend(token)
        most = self._options.max_requests
        # A tenth is kept from any one token, so that none can shut out approvers and Prometheus.
        if len(self._sizes) >= most or self._open[token.sha256] >= most - most // 10:
            raise overloaded("too many requests are open")
        self._sizes[id(request.scope)] = 0
        self._open[token.sha256] += 1
        megabytes = self._options.max_body_mb
        if request.scope["path"] == wire.PATH:
            token.require("traces")
            megabytes = self._options.max_otlp_mb
        body = await self._read(request, int(megabytes * MB))
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return unread.pop() if unread else await request.receive()

        return replay

    def _authenticate(self, headers: Headers) -> Token:
        scheme, _, secret = headers.get("authorization", "").partition(" ")
        try:
            token = self._tokens.find(secret.strip()) if scheme.lower() == "bearer" else None
        except BadInput as error:
            raise StoreError(str(error)) from None
        if token is None:
            raise Refused(401, "unauthorized", "send a valid token as `Authorization: Bearer ...`")
        return token

    def _spend(self, token: Token) -> None:
        rate, now = self._options.rate, time.monotonic()
        burst = max(1, 2 * rate)
        left, then = self._allowances.get(token.sha256, (burst, now))
        left = min(burst, left + rate * (now - then))
        if left < 1:
            message = f"a token is limited to {rate:g} requests a second"
            raise Refused(429, "rate_limited", message, retry_after=(1 - left) / rate)
        self._allowances[token.sha256] = (left - 1, now)

    async def _read(self, request: Request, most: int) -> bytes:
        _require_at_most(int(request.headers.get("content-length", 0)), most)
        chunks, size = [], 0
        try:
            async with asyncio.timeout(BODY_SECONDS):
                async for chunk in request.stream():
                    chunks.append(chunk)
                    self._hold(request, size := size + len(chunk), most)
        except TimeoutError:
            message = f"the body did not arrive within {BODY_SECONDS:g} seconds"
            raise Refused(408, "too_slow", message) from None
        body, encoding = b"".join(chunks), request.headers.get("content-encoding", "").lower()
        if body and encoding not in ("", "identity"):
            body = await asyncio.to_thread(_decompress, body, encoding, most)
            self._hold(request, len(body), most)
        return body

    def _hold(self, request: Request, size: int, most: int) -> None:
        _require_at_most(size, most)
        self._sizes[id(request.scope)] = size
        largest = max(self._options.max_body_mb, self._options.max_otlp_mb) * MB
        if size and sum(self._sizes.values()) > BODIES_IN_MEMORY * largest:
            raise overloaded("too many large bodies are being received")


def _require_at_most(size: int, most: int) -> None:
    if size > most:
        message = f"a body is limited to {most:,} bytes, also once decompressed"
        raise Refused(413, "too_large", message)


def _decompress(body: bytes, encoding: str, most: int) -> bytes:
    """Stops just past `most` bytes."""
    if encoding not in _WINDOW_BITS:
        raise Refused(415, "unsupported", "Content-Encoding must be gzip or deflate")
    stream = zlib.decompressobj(_WINDOW_BITS[encoding])
    try:
        data = stream.decompress(body, most + 1)
    except zlib.error:
        raise BadInput(f"the body is not {encoding} data") from None
    if len(data) <= most and (stream.unused_data or not stream.eof):
        raise BadInput(f"the body's {encoding} data is cut off, or is not one stream")
    return data


def _as_refusal(error: Exception) -> Refused:
    if isinstance(error, Refused):
        return error
    if isinstance(error, BadInput):
        return Refused(400, "bad_input", str(error))
    if isinstance(error, TaskBusy):
        return Refused(409, "conflict", str(error), retry_after=1)
    # Its words name paths and hosts, which are the operator's business.
    logger.error("%s", error)
    return Refused(503, "unavailable", "storage cannot be reached; try again", retry_after=5)


def _response(refused: Refused, scope: Scope) -> Response:
    if scope["path"] == wire.PATH:
        response = wire.failure(refused, Headers(scope=scope))
    else:
        response = json_response({"error": str(refused), "reason": refused.reason}, refused.status)
    response.headers.update(refused.headers)
    return response
