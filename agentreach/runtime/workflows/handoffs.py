"""Check what a state is handed and what it hands on."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from agentreach.protocol.errors import ErrorCode
from agentreach.protocol.stops import TaskFailed
from agentreach.runtime.options import about
from agentreach.runtime.run import Run
from agentreach.runtime.workflows.contracts import Catalogue, Contract, catalogue_of
from agentreach.runtime.workflows.place import HANDOFF
from agentreach.runtime.workflows.renames import NO_RENAMES, Renames
from agentreach.runtime.workflows.states import State
from agentreach.runtime.workflows.workers import STUBBED, Attempt, ToolWorker, Worker
lazy from agentreach.runtime.workflows.workflow import Workflow


class BreachAfterWrite(TaskFailed):
    """The write took effect, so a retry or a fallback would make it a second time."""

    def __init__(self, breach: TaskFailed) -> None:
        why = "It ran to its end and is not side_effect_free, so nothing is tried again"
        super().__init__(breach.code, f"{breach}. {why}")


class Terms:
    """The contracts that a workflow's states name."""

    def __init__(self, shape: dict[str, Any], catalogue: Catalogue | None) -> None:
        self._contracts: dict[str | None, Contract] = {}
        self.renames: Renames = NO_RENAMES
        """Of all of them, for data that has no contract of its own."""
        if catalogue:
            self._contracts = {name: catalogue.get(name) for name in contracts_in(shape)}
            self.renames = catalogue.renames(c.name for c in self._contracts.values())

    def handed_to(self, state: State, data: dict[str, Any], run: Run) -> dict[str, Any]:
        if takes := self._contracts.get(state.takes):
            data = takes.share_of(data)
            _require_fit(takes, data, f"the input of {state.name}", run)
        return data

    async def output_of(self, state: State, worker: Worker, attempt: Attempt) -> dict[str, Any]:
        attempt.gives = self._contracts.get(state.gives)
        output = await worker.work(attempt)
        try:
            return {} if output is STUBBED else self._checked(output, worker, attempt)
        except TaskFailed as breach:
            if isinstance(worker, ToolWorker) and worker.writes:
                raise BreachAfterWrite(breach) from None
            raise

    def _checked(self, output: Any, worker: Worker, attempt: Attempt) -> dict[str, Any]:
        gives = attempt.gives
        if not isinstance(output, dict):
            found = "nothing that JSON can hold" if output is None else type(output).__name__
            reason = f"{worker.name} must return a dict, and returned {found}"
            raise TaskFailed(ErrorCode.ERR_PROTOCOL_VIOLATION, reason)
        output.pop(HANDOFF, None)
        renames = gives.renames if gives else self.renames
        written: dict[str, Any] = renames.under_all_names(output, attempt.data)
        if gives:
            _require_fit(gives, written, f"the output of {worker.name}", attempt.run)
        return written


def _require_fit(contract: Contract, value: dict[str, Any], what: str, run: Run) -> None:
    if breaches := contract.breaches(value, pseudonyms_fit=run.mode == "replay"):
        reason = f"{what} breaks {contract.label}: {'; '.join(breaches)}"
        raise TaskFailed(ErrorCode.ERR_PROTOCOL_VIOLATION, reason)


def contracts_in(shape: dict[str, Any]) -> Iterable[str]:
    named = (state[side] for state in shape["states"].values() for side in ("takes", "gives"))
    return dict.fromkeys(filter(None, named))


def terms_of(workflow: Workflow, run: Run) -> Terms:
    return _terms(workflow, catalogue_of(run.parts.folder) if _has_any(workflow) else None)


@lru_cache(maxsize=256)
def _has_any(workflow: Workflow) -> bool:
    return bool(contracts_in(workflow.shape))


@lru_cache(maxsize=256)
def _terms(workflow: Workflow, catalogue: Catalogue | None) -> Terms:
    with about(f"the workflow {workflow.name}"):
        return Terms(workflow.shape, catalogue)
