"""Where results come from when a task is not live."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from agentreach.protocol.events import CallSource
from agentreach.protocol.messages import ToolCall
from agentreach.tools.results import Result


@dataclass
class Recording:
    """Earlier calls with their results, and what to do about a call that is not among them."""

    calls: Iterable[tuple[ToolCall, Result]] = ()
    answered_by: CallSource = "recording"
    live_reads: frozenset[str] | None = frozenset()
    """The read tools that may really run. None means all of them."""
    stubs: Mapping[str, Any] = field(default_factory=dict)
    """By tool: a result, or a function of the call that makes one."""
    stub_writes: bool = False
    """Any other write is answered with an empty stub, as in a shadow."""


def is_replayable(step: Mapping[str, Any]) -> bool:
    """Whether a step is a result worth keeping. The gateway works out its own answers again."""
    if step["kind"] != "tool_call" or step["status"] in ("missing", "unknown"):
        return False
    return step["status"] == "rejected" or step.get("answered_by") not in ("gateway", "stub")


class Playback:
    """One task's way through a recording. Equal calls get their results in the recorded order."""

    def __init__(self, recorded: Iterable[tuple[str, Result]]) -> None:
        self._results: defaultdict[str, list[Result]] = defaultdict(list)
        self._used: Counter[str] = Counter()
        for signature, result in recorded:
            self._results[signature].append(result)

    def take(self, signature: str) -> Result | None:
        results, used = self._results.get(signature, ()), self._used[signature]
        self._used[signature] += 1
        return results[used] if used < len(results) else None

    def times_recorded(self, signature: str) -> int:
        return len(self._results.get(signature, ()))
