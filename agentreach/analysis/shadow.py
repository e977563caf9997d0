"""Compare a shadow with the live tasks that it ran beside."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from typing import Any, NamedTuple

lazy from plotly.graph_objects import Figure

from agentreach.analysis import wording as say
from agentreach.analysis.diff.steps import written
from agentreach.analysis.fields import FieldChange, Rules, parsed, shown
from agentreach.analysis.red_lines import effects_are_known
from agentreach.analysis.result import Result
from agentreach.analysis.scope import Scope
from agentreach.analysis.settings import DiffSettings
from agentreach.analysis.statistics import share_interval
from agentreach.analysis.tasks import Effort, TaskRow, by_case, ratio, read_rows
from agentreach.analysis.verdict import Figures, effort_figures
from agentreach.process.progress import waiting
from agentreach.protocol.messages import ToolCall
from agentreach.tracing.store import Row, TraceStore

PAIRS_AT_A_TIME = 2000

_TEXTS = "SELECT task_id, left(request, 300), output FROM tasks"
_EFFORT = f"SELECT {Effort.columns()} FROM tasks"
# A write counts when it was meant to run: the agent chose no refusal and no gap in a recording.
_CALLS = """
    SELECT
        task_id, coalesce(tool, ''), args,
        coalesce(effect = 'write' AND coalesce(answered_by, '') <> 'repeat'
            AND (status IN ('rejected', 'missing') OR coalesce(answered_by, '') <> 'gateway'),
            false),
        status
    FROM tool_calls ORDER BY thread, position"""

ASPECTS = {"agrees": "Everything", "writes": "Writes", "calls": "Tool calls", "output": "Output"}


class WriteDifference(NamedTuple):
    tool: str
    live: dict[str, Any] | None
    """Live's arguments, or None if it made no such write."""
    shadow: dict[str, Any] | None
    fields: list[FieldChange]
    live_status: str | None

    @property
    def kind(self) -> str:
        if self.live is None:
            return "only the shadow"
        return "only live" if self.shadow is None else "other arguments"

    def __str__(self) -> str:
        outcome = "" if self.live_status in (None, "ok") else f" ({self.live_status})"
        if self.live is not None and self.shadow is not None:
            ours = ", ".join(f"{change.field}={shown(change.b)}" for change in self.fields)
            theirs = ", ".join(f"{change.field}={shown(change.a)}" for change in self.fields)
            return (
                f"would have called {say.named(self.tool)} with {say.named(ours)}; "
                f"live called it with {say.named(theirs)}{outcome}"
            )
        call = say.named(written(ToolCall(self.tool, self.shadow or self.live or {})))
        if self.live is None:
            return f"would have called {call}; live did not"
        return f"would not have called {call}; live did{outcome}"


@dataclass(frozen=True)
class ShadowPair:
    live: TaskRow
    shadow: TaskRow
    request: str
    same_calls: bool
    writes: list[WriteDifference]
    output: list[FieldChange]
    """The fields that differ. An output that is not JSON is one field without a name."""

    def agrees_in(self, aspect: str) -> bool:
        if self.live.status != self.shadow.status:
            return False
        same = {"writes": not self.writes, "calls": self.same_calls, "output": not self.output}
        return same.get(aspect, all(same.values()))

    def record(self) -> Row:
        return {
            "live_task": self.live.task_id,
            "shadow_task": self.shadow.task_id,
            "request": self.request,
            "live_status": self.live.status,
            "shadow_status": self.shadow.status,
            "agrees": self.agrees_in("agrees"),
            "same_calls": self.same_calls,
            "writes": [str(write) for write in self.writes],
            "output": [change._asdict() for change in self.output],
        }


@dataclass(frozen=True, repr=False)
class ShadowDiff(Result):
    """How often a shadow agreed with live, and what it would have done otherwise."""

    html_view = "shadow.shadow"

    live: str
    shadow: str
    live_tasks: int
    unpaired: int
    """Shadow tasks whose live task is not in the live batch, or has not ended."""
    pairs: list[ShadowPair]
    """Those with other writes first. A shadow that crashed or never ended disagrees in all."""
    effects_known: bool
    """False for imported traces that do not say which tools write."""
    efforts: list[Effort]
    """Of live and of the shadow, over the pairs whose shadow ended."""

    @cached_property
    def agreeing(self) -> dict[str, int]:
        known = [aspect for aspect in ASPECTS if aspect != "writes" or self.effects_known]
        return {aspect: sum(pair.agrees_in(aspect) for pair in self.pairs) for aspect in known}

    @property
    def agreement(self) -> float | None:
        return ratio(self.agreeing["agrees"], len(self.pairs))

    @cached_property
    def disagreements(self) -> list[ShadowPair]:
        return [pair for pair in self.pairs if not pair.agrees_in("agrees")]

    @cached_property
    def output_fields(self) -> dict[str, int]:
        """In how many tasks each field of the output differs."""
        names = (change.field or "(the whole text)" for p in self.pairs for change in p.output)
        return dict(Counter(names).most_common())

    @cached_property
    def write_counts(self) -> list[tuple[str, str, int]]:
        """How many writes differ, by tool and by the way in which they do."""
        counts = Counter((write.tool, write.kind) for p in self.pairs for write in p.writes)
        return [(tool, kind, count) for (tool, kind), count in counts.most_common()]

    @cached_property
    def figures(self) -> dict[str, Figures]:
        figures = effort_figures(*self.efforts)
        del figures["cost_per_passed_task_usd"]
        return figures

    @property
    def synthetic(self) -> bool:
        return any(pair.live.synthetic or pair.shadow.synthetic for pair in self.pairs)

    @property
    def overview(self) -> str:
        if not self.pairs:
            return f"No task of {self.shadow} ran beside an ended task of {self.live}."
        lost = sum(p.live.status == "done" and p.shadow.status != "done" for p in self.pairs)
        text = f"{say.counted(len(self.pairs), 'pair')}, from {self.live_tasks:,} live tasks."
        text += f" The shadow failed or never ended in {lost:,} that live finished." if lost else ""
        text += "" if self.effects_known else " The traces do not say which tools write."
        return text + (f" {self.unpaired:,} have no ended live task." if self.unpaired else "")

    def agreement_lines(self) -> list[tuple[str, str, str]]:
        lines = []
        for aspect, same in self.agreeing.items() if self.pairs else ():
            interval = share_interval({1: same, 0: len(self.pairs) - same})
            remark = "95% interval " + " to ".join(map(say.percent, interval))
            lines.append(
                (f"{ASPECTS[aspect]} the same", say.percent(same / len(self.pairs)), remark)
            )
        return lines

    def lines(self) -> list[tuple[str, ...]]:
        return [("", self.live, self.shadow, "Change"), *(f.cells() for f in self.figures.values())]

    def __str__(self) -> str:
        writes = [(pair.live.task_id, write) for pair in self.pairs for write in pair.writes]
        parts = [f"{self.shadow} beside {self.live}: {self.overview}"]
        if self.pairs:
            parts += [say.aligned(self.agreement_lines()), say.aligned(self.lines())]
        if writes:
            first = (f"  {task}: {write}" for task, write in writes[:15])
            parts.append("\n".join([f"Writes that differ ({len(writes):,}):", *first]))
        return "\n\n".join([*parts, *[say.SYNTHETIC] * self.synthetic])

    def to_json(self) -> dict[str, Any]:
        return {
            "pairs": len(self.pairs),
            "unpaired": self.unpaired,
            "agreement": self.agreement,
            **{f"same_{a}": self.agreeing.get(a) for a in ("writes", "calls", "output")},
            "writes": [{"tool": t, "kind": k, "count": n} for t, k, n in self.write_counts],
            "output_fields": self.output_fields,
            "live": {"batch": self.live} | {name: f.a for name, f in self.figures.items()},
            "shadow": {"batch": self.shadow} | {name: f.b for name, f in self.figures.items()},
            "disagreements": [pair.record() for pair in self.disagreements],
        }

    def _records(self) -> list[Row]:
        return [pair.record() for pair in self.pairs]

    def latency_chart(self) -> Figure:
        return self._draw("charts.shadow_spread", figure_name="latency_ms")

    def cost_chart(self) -> Figure:
        return self._draw("charts.shadow_spread", figure_name="cost_usd")


_Couple = tuple[TaskRow, TaskRow]


class _Call(NamedTuple):
    tool: str
    args: dict[str, Any]
    is_write: bool
    status: str


def compare_shadow(store: TraceStore, live: str, shadow: str, settings: DiffSettings) -> ShadowDiff:
    with store.connect():
        live_tasks, shadows = (read_rows(Scope.of_batches(store, name)) for name in (live, shadow))
        couples = [(a, b) for a, b in _couples(live_tasks, shadows) if a.finished]
        known = effects_are_known(Scope.of_tasks(store, [task for two in couples for task in two]))
        ended = [couple for couple in couples if couple[1].finished]
        sides = (Scope.of_tasks(store, [couple[side] for couple in ended]) for side in (0, 1))
        efforts = [Effort.of(side.rows(_EFFORT)[0]) for side in sides]
        compared = _compare_all(store, couples, Rules(settings))
    pairs = [compared[task.task_id] for _, task in couples]
    _sort_for_reading(pairs)
    unpaired = len(shadows) - len(pairs)
    return ShadowDiff(live, shadow, len(live_tasks), unpaired, pairs, known, efforts)


def _compare_all(store: TraceStore, couples: list[_Couple], rules: Rules) -> dict[str, ShadowPair]:
    """By the shadow's task. A few are read at a time, in the order that they are stored."""
    stored = sorted(couples, key=lambda couple: couple[1].first_load)
    pairs: dict[str, ShadowPair] = {}
    with waiting("Comparing the pairs", len(stored)) as advance:
        for start in range(0, len(stored), PAIRS_AT_A_TIME):
            some = stored[start : start + PAIRS_AT_A_TIME]
            pairs |= {pair.shadow.task_id: pair for pair in _compare(store, some, rules)}
            advance(len(some))
    return pairs


def _compare(store: TraceStore, couples: list[_Couple], rules: Rules) -> Iterator[ShadowPair]:
    scope = Scope.of_tasks(store, [task for couple in couples for task in couple])
    texts = {task: rest for task, *rest in scope.read(_TEXTS)}
    calls = defaultdict(list)
    for task, tool, args, is_write, status in scope.read(_CALLS):
        calls[task].append(_Call(tool, json.loads(args), is_write, status))
    for a, b in couples:
        (request, output_a), (_, output_b) = texts[a.task_id], texts[b.task_id]
        differences = list(_unmatched(calls[a.task_id], calls[b.task_id], rules))
        writes = [difference for is_write, difference in differences if is_write]
        output = rules.changes(_output(output_a), _output(output_b), "output")
        yield ShadowPair(a, b, request or "", not differences, writes, output)


def _sort_for_reading(pairs: list[ShadowPair]) -> None:
    """Other writes first, and of those the rarest, which a common one would bury."""
    counts = Counter((write.tool, write.kind) for pair in pairs for write in pair.writes)

    def rank(pair: ShadowPair) -> tuple[float, bool, bool]:
        rarest = min((counts[w.tool, w.kind] for w in pair.writes), default=math.inf)
        return rarest, pair.live.status == pair.shadow.status, pair.same_calls

    pairs.sort(key=rank)


def _couples(live: Sequence[TaskRow], shadows: Sequence[TaskRow]) -> Iterator[_Couple]:
    """A shadow names its live task. Tasks of any other kind pair up by case, in turn."""
    by_id, cases = {task.task_id: task for task in live}, by_case(live)
    for case, tasks in by_case(shadows).items():
        unclaimed = iter(cases.get(case, ()))
        for task in tasks:
            own = task.mode == "shadow" and task.parent_task_id
            if partner := by_id.get(own) if own else next(unclaimed, None):
                yield partner, task


def _output(text: str | None) -> Any:
    value = parsed((text or "").strip().removeprefix("```json").removesuffix("```"))
    return " ".join((text or "").split()) if isinstance(value, str) else value


def _unmatched(
    live: Sequence[_Call], shadow: Sequence[_Call], rules: Rules
) -> Iterator[tuple[bool, WriteDifference]]:
    """The calls that have no equal on the other side, in whatever order they came."""
    for tool, is_write in dict.fromkeys((call.tool, call.is_write) for call in (*live, *shadow)):
        ours, theirs = (
            [call for call in side if (call.tool, call.is_write) == (tool, is_write)]
            for side in (shadow, live)
        )
        for call in list(ours):
            if twin := next((c for c in theirs if rules.agree(c.args, call.args, tool)), None):
                theirs.remove(twin)
                ours.remove(call)
        for a, b in zip_longest(theirs, ours):
            fields = rules.changes(a.args, b.args, tool) if a and b and is_write else []
            yield (
                is_write,
                WriteDifference(tool, a and a.args, b and b.args, fields, a and a.status),
            )
