"""`with ws.task()`: a task that the program carries out itself."""

import atexit
import time
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from agentreach.pricing import PriceList
from agentreach.privacy.redactor import Redactor
from agentreach.process.threads import after_fork
from agentreach.protocol.errors import BadInput, ErrorCode
from agentreach.protocol.failures import classify
from agentreach.protocol.scores import Score, as_score, read_outcome
from agentreach.protocol.users import User, name_set
from agentreach.runtime.assignment import Assignment, check_name
from agentreach.runtime.capture.direct import Watcher
from agentreach.runtime.capture.exchange import Exchange
from agentreach.runtime.capture.guard import harmless
from agentreach.runtime.capture.observer import Observer
from agentreach.runtime.capture.returns import as_text
from agentreach.runtime.capture.scope import current_place, inside
from agentreach.tools.declaration import direct_calls
from agentreach.tracing.inbox import InboxWriter
from agentreach.tracing.observed import ObservedTask, ToolRun

SOURCE = "capture"
REQUEST_GIVEN = "request_given"
"""An attribute: the request is what the program was asked, which it may reword for its model."""

_unfinished: set[CapturedTask] = set()


@dataclass(frozen=True)
class Destination:
    """What a workspace lends to captured tasks."""

    recorder: InboxWriter
    redactor: Redactor
    prices: PriceList


def task_fields(
    request: Any,
    case_id: Any,
    user: Any,
    agent: Any,
    tags: Iterable[Any],
    attributes: Mapping[str, Any] | None,
) -> dict[str, Any]:
    """The fields of the task's start. A host's ids are often numbers or UUIDs, so all are taken."""
    roles = {"roles": sorted(user.roles)} if isinstance(user, User) and user.roles else {}
    given = {} if request is None else {REQUEST_GIVEN: True}
    names = {"case_id": case_id, "user_id": getattr(user, "id", user), "agent": agent}
    return {name: str(value) for name, value in names.items() if value is not None} | {
        "request": None if request is None else as_text(request),
        "tags": sorted(map(str, name_set(tags))) or None,
        "attributes": {**(attributes or {}), **roles, **given} or None,
    }


def _read_score(name: str, passed: Any, value: float | None, detail: str) -> Score:
    place = f"the score {name!r}"
    try:
        is_whole = isinstance(passed, Score | tuple)
        score = as_score(passed) if is_whole else read_outcome(str(passed), place)
        value = score.value if value is None else value
        return as_score(Score(score.passed, detail or score.detail, value))
    except (TypeError, ValueError) as error:
        raise BadInput(f"{place}: {error}") from None


class CapturedTask(Observer):
    """Use with `with` or `async with`. It observes, and holds nothing that could be resumed."""

    def __init__(self, destination: Destination, batch: str | None, **fields: Any) -> None:
        if batch is not None:
            check_name("a batch's name", batch)
        super().__init__(Assignment([]).new_id(), destination.redactor.vault())
        self.output: Any = None
        """Set this if the task's answer is not the model's last text."""
        self._destination = destination
        self._batch = batch
        self._fields = fields
        self._time = time.time()
        self._announced = self._joined = False
        self._early_runs: list[ToolRun] = []
        self._scores: dict[str, tuple[bool | None, float | None, str]] = {}
        self._score_round = 0
        self._scope: ExitStack | None = None

    def __repr__(self) -> str:
        return f"<captured task {self.id}>"

    def score(
        self,
        name: str,
        passed: Score | bool | float | str | None,
        *,
        value: float | None = None,
        detail: str = "",
    ) -> None:
        """Record an outcome, during the task or after it. The task passes if all of its do.

        `passed` is what a scorer returns, or what a sheet of outcomes holds.
        """
        given = _read_score(name, passed, value, detail)
        if self._joined:
            return
        with self._recording() as observed:
            self._scores[self.vault.text(name)] = (given.passed, given.value, given.detail or "")
            self._score_round += 1
            for scorer, score in self._scores.items():
                observed.score(scorer, *score, round=self._score_round)

    def __enter__(self) -> Self:
        if self._scope is not None:
            raise BadInput("a task can be entered only once; call ws.task() again for another")
        self._scope, self._time = ExitStack(), time.time()
        outer, _ = current_place.get() or (None, "")
        if outer and outer.joins_inner_tasks:
            self.id, self._joined = outer.id, True
            return self
        if outer and outer.is_open:
            self._fields["parent_task_id"] = outer.id
        _unfinished.add(self)
        self._scope.enter_context(inside((self, ""), Watcher(self, direct_calls.get())))
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._scope is not None:
            self._scope.close()
        if not self._joined and self.is_open:
            left_early = isinstance(error, GeneratorExit) or (
                isinstance(error, SystemExit) and not error.code
            )
            self.finish(None if left_early else error, wait=True)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.__exit__(kind, error, traceback)

    def began(self, exchange: Exchange, thread: str = "") -> None:
        with self._lock:
            _unfinished.add(self)
            self._fields["agent"] = self._fields.get("agent") or exchange.agent
            self._settle_batch(exchange.batch)
            super().began(exchange, thread)

    def ran(self, run: ToolRun) -> None:
        with self._lock:
            if self._batch is None:
                self._early_runs.append(run)
            else:
                super().ran(run)

    def finish(self, error: BaseException | None = None, *, wait: bool = False) -> None:
        with harmless():
            self.close(lambda: self._write_end(error), wait=wait)

    def abandon(self) -> None:
        """Record what has arrived, since the process is ending."""
        if self.is_open:
            self.finish(SystemExit() if self._scope else None)
        for exchange in list(self._open):
            exchange.end()

    def _settle_batch(self, batch: str | None) -> str:
        self._batch = self._batch or batch or "live"
        while self._early_runs:
            super().ran(self._early_runs.pop(0))
        return self._batch

    @cached_property
    def _observed(self) -> ObservedTask:
        self._batch = self._batch or "live"
        return ObservedTask(self.id, self._batch, self.vault, self._destination.prices)

    def _emit(self, events: list[Any]) -> None:
        self._destination.recorder.write(*events)

    def _after_model_call(self, exchange: Exchange) -> None:
        # Not sooner, since the first call gives the request, the model and the versions.
        if not self._announced and not exchange.call.thread:
            self._announce()

    def _announce(self) -> None:
        self._announced = True
        self._observed.start(SOURCE, self._time, **self._fields)

    def _write_end(self, error: BaseException | None) -> None:
        _unfinished.discard(self)
        self._settle_batch(None)
        with self._recording() as observed:
            if not self._announced:
                self._announce()
            output = None if self.output is None else as_text(self.output)
            if failure := self._failure(error, output):
                code, reason = failure
                observed.finish(
                    self._end_time(), status="failed", reason=reason[:2000], error_code=code.name
                )
            else:
                observed.finish(self._end_time(), output=output)

    def _end_time(self) -> float:
        return time.time()

    def _failure(
        self, error: BaseException | None, output: str | None
    ) -> tuple[ErrorCode, str] | None:
        if error is not None and not isinstance(error, Exception):
            return ErrorCode.ERR_CANCELLED, type(error).__name__
        if self._model_error and (error or output is None):
            return ErrorCode.ERR_MODEL_FAILED, self.vault.text(self._model_error)
        if error is None:
            return None
        return ErrorCode.ERR_EXECUTION_FAILED, self.vault.text(classify(error).message)


@atexit.register
def _finish_all() -> None:
    for task in list(_unfinished):
        task.abandon()


after_fork(_unfinished.clear)
