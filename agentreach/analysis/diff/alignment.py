"""Line up the decisions of two runs of a thread."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import NamedTuple

from agentreach.analysis.diff.steps import Step


class Pair(NamedTuple):
    a: Step | None
    b: Step | None
    comparable: bool
    """The same actions led to both. After a split they are only lined up by their tools."""

    @property
    def changed(self) -> bool:
        return self.a is None or self.b is None or self.a.action != self.b.action

    @property
    def splits(self) -> bool:
        """Whether all that follows is a knock-on."""
        return self.changed and not any(step and step.aside for step in (self.a, self.b))


def align(a: Sequence[Step], b: Sequence[Step]) -> list[Pair]:
    """First by history, then in step while the actions agree, and then by tool sequence."""
    pairs = _by_history(a, b)
    if len(pairs) == len(a) == len(b):
        return pairs
    taken = {step for pair in pairs for step in (pair.a, pair.b)}
    a, b = ([step for step in side if step not in taken] for side in (a, b))
    split = any(pair.splits for pair in pairs)
    done = 0
    for first, second in zip_longest(a, b):
        if split:
            break
        pairs.append(Pair(first, second, True))
        split, done = pairs[-1].splits, done + 1
    return pairs + list(_by_tools(a[done:], b[done:]))


def _by_history(a: Sequence[Step], b: Sequence[Step]) -> list[Pair]:
    waiting: defaultdict[str, deque[Step]] = defaultdict(deque)
    for step in a:
        waiting[step.history].append(step)
    return [Pair(waiting[s.history].popleft(), s, True) for s in b if waiting.get(s.history)]


def _by_tools(a: Sequence[Step], b: Sequence[Step]) -> Iterator[Pair]:
    blocks = [("", 0, len(a), 0, len(b))]
    if min(len(a), len(b)) and max(len(a), len(b)) > 1:
        tools_a, tools_b = ([tuple(s.called or ()) for s in side] for side in (a, b))
        blocks = list(SequenceMatcher(None, tools_a, tools_b).get_opcodes())
    for _, start_a, end_a, start_b, end_b in blocks:
        for first, second in zip_longest(a[start_a:end_a], b[start_b:end_b]):
            yield Pair(first, second, False)
