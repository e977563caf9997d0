"""Listen, serve, and on a signal drain."""

import asyncio
import ipaddress
import signal
import socket
import sys
import time
from collections.abc import Sequence
from types import FrameType
from typing import Any

import uvicorn

from agentreach.process.threads import block_on
from agentreach.protocol.errors import BadInput
from agentreach.service.app import Service, build_app
from agentreach.service.options import Options
from agentreach.workspace import Workspace

# Longer than load balancers keep an idle connection, so that they close it and not we.
KEEP_ALIVE_SECONDS = 75


class _Server(uvicorn.Server):
    def __init__(self, service: Service) -> None:
        self._service = service
        config = uvicorn.Config(
            build_app(service),
            http="h11",  # httptools takes headers of any size, and from anyone
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=int(service.options.drain_seconds) + 3,
        )
        super().__init__(config)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Ctrl-C gives no notice, and a second signal cuts the drain short."""
        options, runner = self._service.options, self._service.runner
        if self.should_exit:
            self.force_exit, runner.stop_by = True, time.monotonic()
            return
        self.config.timeout_lame_duck = 0 if sig == signal.SIGINT else options.notice_seconds
        runner.stop_by = time.monotonic() + self.config.timeout_lame_duck + options.drain_seconds
        self.should_exit = True

    async def serve_and_drain(self, listener: socket.socket) -> None:
        service = self._service
        rounds = [
            asyncio.create_task(service.sweeper.run(service.options.sweep_seconds)),
            asyncio.create_task(service.receiver.keep_importing()),
        ]
        # The server alone would restore the default handlers before the tasks have drained.
        with self.capture_signals():
            try:
                await self.serve([listener])
            finally:
                for task in rounds:
                    task.cancel()
                await service.runner.do(service.runner.drain(), patience=None)
                left = max(0, (service.runner.stop_by or 0) - time.monotonic())
                await asyncio.gather(
                    asyncio.to_thread(service.receiver.close, left),
                    asyncio.to_thread(service.ws.wait_for_shadows, left),
                )


def run_server(ws: Workspace, agents: Sequence[Any], options: Options) -> None:
    service = Service(ws, agents, options)
    first_token = service.tokens.create_first()
    with _listen(options) as listener:
        host, port = listener.getsockname()[:2]
        if first_token:
            _say(f"A token that may do everything is in {first_token}")
        if not ipaddress.ip_address(host).is_loopback:
            _say("Tokens and tasks travel unencrypted: put a proxy with TLS in front.")
        names = ", ".join(service.runner.agents) or "traces and metrics"
        _say(f"Serving {names} on http://{f'[{host}]' if ':' in host else host}:{port}")
        block_on(_Server(service).serve_and_drain(listener))
    _say("Drained.")


def _listen(options: Options) -> socket.socket:
    family = socket.AF_INET6 if ":" in options.host else socket.AF_INET
    try:
        listener = socket.create_server((options.host, options.port), family=family, backlog=2048)
    except OSError as error:
        raise BadInput(f"cannot listen on {options.host}:{options.port}: {error}") from None
    # asyncio sets this only on sockets that name their protocol. Without it a reply waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
