"""Task replay: run an agent over cases, with every tool call answered from the recording."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from typing import Any

from agentreach.evaluation.batches import Job
from agentreach.evaluation.cases import Case, RecordedCall
from agentreach.evaluation.scoring import Scoring
from agentreach.protocol.canonical import digest, dump_json, fingerprint, plain
from agentreach.protocol.documents import suggest
from agentreach.protocol.errors import BadInput
from agentreach.protocol.tokens import estimate_tokens
from agentreach.runtime.assignment import Assignment
from agentreach.runtime.context.clock import clocks_of
from agentreach.runtime.run import Runnable, Setup
from agentreach.runtime.versions import code_version
from agentreach.tools.declaration import Tool
from agentreach.tools.recording import Recording


@dataclass(frozen=True)
class Fallbacks:
    """What answers a call that the recording lacks. Without one, the task diverges."""

    live_reads: Sequence[str] = ()
    stubs: Mapping[str, Any] = field(default_factory=dict)

    def check(self, runnable: Runnable) -> None:
        tools: Mapping[str, Tool] | None = getattr(runnable, "tools_by_name", None)
        for name in [*self.live_reads, *self.stubs] if tools is not None else ():
            assert tools is not None
            if name not in tools:
                raise BadInput(
                    f"{runnable.name} has no tool {name!r}; {suggest(name, list(tools))}"
                )
            if name in self.live_reads and tools[name].contract.effect == "write":
                raise BadInput(f"{name} writes, so it can never run in a replay; give it a stub")

    def recording(self, recorded: Iterable[RecordedCall]) -> Recording:
        pairs = [call.to_pair() for call in recorded]
        return Recording(pairs, "recording", frozenset(self.live_reads), self.stubs)


def setting_of(runnable: Runnable, fallbacks: Fallbacks, scoring: Scoring) -> str:
    stubs = {
        name: code_version([stub]) if callable(stub) else stub
        for name, stub in fallbacks.stubs.items()
    }
    scorers = [code_version(scoring.scorers), scoring.judge and scoring.judge.name]
    return fingerprint(plain([runnable.fingerprint, sorted(fallbacks.live_reads), stubs, scorers]))


def model_of(runnable: Runnable) -> str:
    return getattr(getattr(runnable, "chat_model", None), "name", runnable.name)


def preamble_tokens(runnable: Runnable) -> int:
    tools = [tool.definition.to_json() for tool in getattr(runnable, "tools_by_name", {}).values()]
    return estimate_tokens(getattr(runnable, "instructions", "") + dump_json(tools))


def case_jobs(
    runnable: Runnable, cases: Iterable[Case], fallbacks: Fallbacks, scoring: Scoring
) -> list[Job]:
    def prepare(case: Case) -> tuple[Runnable, Assignment, Setup]:
        given = Assignment(case.turns, case.end_user, case_id=case.id, tags=case.tags)
        if case.source_task:
            given.attributes["source_task"] = case.source_task
        given.attributes |= clocks_of(turn.clock for turn in case.request)
        score = partial(scoring.score_as_it_ends, case)
        return runnable, given, Setup(fallbacks.recording(case.recorded), before_end=score)

    model, fixed = model_of(runnable), preamble_tokens(runnable)
    return [
        Job(
            case.id,
            digest(case.model_dump_json(fallback=str)),
            model,
            partial(_context_tokens, case, fixed),
            partial(prepare, case),
        )
        for case in cases
    ]


def _context_tokens(case: Case, fixed: int) -> Iterator[int]:
    """One decision after each turn and each recorded result."""
    added = [estimate_tokens(turn.text) for turn in case.request if turn.role == "user"]
    added += [
        estimate_tokens(f"{call.args}{call.text or call.result}") + 20 for call in case.recorded
    ]
    return (fixed + tokens for tokens in accumulate(added))
