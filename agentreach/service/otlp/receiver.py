"""Take in requests, and keep the importers running."""

import asyncio
import logging
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from agentreach.protocol.errors import StoreError
from agentreach.service.options import MB, Options
from agentreach.service.otlp import wire
from agentreach.service.refusals import overloaded
from agentreach.state.spool import Spool

CHECK_SECONDS = 15.0

logger = logging.getLogger("agentreach_service")


class Receiver:
    """Importing is heavy on the processor, so it is done where it slows no task."""

    def __init__(
        self, workspace: Path, private: Path, options: Options, *, expects_spans: bool = False
    ) -> None:
        self.spool, self._expects_spans = Spool(private), expects_spans
        self._workspace, self._options = str(workspace), options
        self._importers: dict[int, subprocess.Popen[bytes]] = {}
        self._starting = threading.Lock()

    def receive(self, body: bytes, encoding: wire.Encoding, part: str | None) -> tuple[int, int]:
        """How many spans are now safe on disk, and how many came too late."""
        options = self._options
        if self.spool.backlog()[1] >= options.max_spool_mb * MB:
            raise overloaded("too many spans wait to be imported")
        if not (pieces := wire.split(body, encoding)):
            return 0, 0
        batch = f"{options.otlp_batch}-{part}" if part else options.otlp_batch
        late = self.spool.add(batch, pieces, options.settle_seconds)
        if not self._importers:
            self._start_importers()
        return sum(len(piece.span_ids) for piece in pieces) - late, late

    async def keep_importing(self) -> None:
        while True:
            try:
                await asyncio.to_thread(self._check)
            except (StoreError, OSError) as error:
                logger.error("%s", error)
            await asyncio.sleep(CHECK_SECONDS)

    def _check(self) -> None:
        self.spool.expire(time.time(), self._options.max_spool_mb * MB)
        if self._expects_spans or self.spool.backlog()[0]:
            self._start_importers()

    def _start_importers(self) -> None:
        # -P: a file in the current folder must not stand in for a library.
        command = [sys.executable, "-P", "-m", "agentreach.service.otlp.importer", self._workspace]
        with self._starting:
            for number in range(self._options.importers):
                if number not in self._importers or self._importers[number].poll() is not None:
                    self._importers[number] = subprocess.Popen(
                        [*command, str(number)],
                        stdin=subprocess.PIPE,
                        stdout=2,
                    )

    def close(self, seconds: float) -> None:
        """Let the importers finish what is ready. The rest stays in the spool."""
        until = time.monotonic() + seconds
        for importer in self._importers.values():
            if importer.stdin:
                importer.stdin.close()
        for importer in self._importers.values():
            with suppress(subprocess.TimeoutExpired):
                importer.wait(max(0, until - time.monotonic()))
            importer.kill()
