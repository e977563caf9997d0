"""The tool calls of an observed task that have no step yet, and how a result finds its own."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count

from agentreach.protocol.messages import ToolCall
from agentreach.tracing.context_tree import ContextTree, Node
lazy from agentreach.tracing.observed import ToolRun

type _Run = ToolRun


@dataclass(slots=True, eq=False)
class Pending:
    call: ToolCall
    redacted: ToolCall
    thread: ContextTree
    decision: Node | None = None
    run: _Run | None = None


class PendingCalls:
    """Indexed, since a task may leave thousands unanswered. Dictionaries serve as ordered sets."""

    def __init__(self) -> None:
        self._numbers = count()
        self._all: dict[Pending, int] = {}
        self._not_run: dict[Pending, None] = {}
        self._by_id: defaultdict[str | None, dict[Pending, None]] = defaultdict(dict)
        self._ran: defaultdict[ContextTree, set[Pending]] = defaultdict(set)

    def __iter__(self) -> Iterator[Pending]:
        return iter(self._all)

    def add(self, pending: Pending) -> Pending:
        self._all[pending] = next(self._numbers)
        self._not_run[pending] = self._by_id[pending.call.id][pending] = None
        return pending

    def find_not_run(self, call: ToolCall) -> Pending | None:
        same_id = [pending for pending in self._with_id(call) if pending.run is None]
        return _best(same_id, call) or _best(self._not_run, call)

    def set_run(self, pending: Pending, run: ToolRun) -> None:
        pending.run = run
        del self._not_run[pending]
        self._ran[pending.thread].add(pending)

    def take(self, call: ToolCall, *, whole: bool) -> Pending | None:
        """The entry for `call`, whose arguments can be trusted if it is `whole`."""
        if pending := _best(self._with_id(call), call, whole) or _best(self._all, call, whole):
            self._remove(pending)
        return pending

    def take_finished(self, thread: ContextTree) -> list[Pending]:
        """Those of a thread that have run, in the order that they were asked for."""
        finished = sorted(self._ran[thread], key=self._all.__getitem__)
        for pending in finished:
            self._remove(pending)
        return finished

    def _with_id(self, call: ToolCall) -> Iterable[Pending]:
        return self._by_id[call.id] if call.id else ()

    def _remove(self, pending: Pending) -> None:
        del self._all[pending], self._by_id[pending.call.id][pending]
        self._not_run.pop(pending, None)
        self._ran[pending.thread].discard(pending)


def _best(entries: Iterable[Pending], call: ToolCall, whole: bool = False) -> Pending | None:
    """Ids may repeat, be empty or be left out, so they only help.

    Among equals, the latest decision's first call wins.
    """
    best, best_rank = None, (False, False, -1)
    for entry in entries:
        other = entry.call
        same_id = bool(call.id) and call.id == other.id
        other_id = bool(call.id and other.id) and not same_id
        same_name = call.name == other.name
        same_call = same_name and (call.args, call.broken_args) == (other.args, other.broken_args)
        if whole and other.args:
            fits = (same_call and not other_id) or (same_id and same_name)
        else:
            fits = same_id or (same_call and not whole)
            fits = fits or (not other_id and (same_name or not call.name))
        rank = (same_id, same_call, entry.decision.step["position"] if entry.decision else 0)
        if fits and rank > best_rank:
            best, best_rank = entry, rank
    return best
