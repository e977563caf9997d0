"""The HTML of two tasks side by side, with their first split and its cause marked."""

from agentreach.analysis.diff.cases import NO_SPLIT
from agentreach.analysis.trace.contrast import Contrast
from agentreach.analysis.trace.pair import Line, SideBySide
from agentreach.analysis.trace.task import Trace
from agentreach.analysis.trace.timeline import Entry
from agentreach.views import steps
from agentreach.views.diff import case_title, cause
from agentreach.views.html import Content, Markup, notice, prose, remark, tag
from agentreach.views.trace import failed_checks, lone_calls, outcome_badge

BEFORE_SPLIT = 3
MOST_STATIC_LINES = 200
MOST_LIVE_LINES = 700


def side_by_side(result: SideBySide) -> Markup:
    return steps.trace_card(case_title(result.case), both(result, live=False))


def both(result: SideBySide, live: bool) -> Content:
    lines, most = result.lines, MOST_LIVE_LINES if live else MOST_STATIC_LINES
    at = next((i for i, line in enumerate(lines) if line.is_split), 0)
    start = at - BEFORE_SPLIT if at > BEFORE_SPLIT + 1 else 0
    earlier = [
        _pair(result, line, live) for line in lines[max(start - MOST_STATIC_LINES, 0) : start]
    ]
    left_out = len(lines) - len(earlier) - len(lines[start : start + most])
    fold = tag("summary", f"{len(earlier):,} earlier steps")
    calls = Contrast.of(result.b.timeline, result.a.recorded)
    return [
        tag(
            "div.sides",
            _column(result.a, calls.lacking, live),
            _column(result.b, calls.extra, live),
        ),
        lone_calls("Left → right", calls.edited, links=live),
        None if result.case.first_split else remark(NO_SPLIT),
        tag("details.fold", fold, earlier) if earlier else None,
        (_pair(result, line, live) for line in lines[start : start + most]),
        remark(prose(f"{left_out:,} more steps are in `to_frame()`.")) if left_out else None,
    ]


def _column(own: Trace, alone: list[Entry], live: bool) -> Markup:
    return tag(
        "div",
        tag("div", outcome_badge(own.outcome), " ", tag("b", own.task["batch"])),
        tag("div.quiet", " · ".join([f"task {own.id}", *own.figures()])),
        failed_checks(own),
        lone_calls("Only here", alone, links=live),
    )


def _pair(result: SideBySide, line: Line, live: bool) -> Markup:
    cells = [
        steps.line(task.id, entry, live) if entry else tag("div.absent")
        for task, entry in ((result.a, line.a), (result.b, line.b))
    ]
    if not (line.is_split and (split := result.case.first_split)):
        return tag("div.sides.pair.same" if line.same else "div.sides.pair", cells)
    return tag(
        "div.split",
        notice(
            tag("b", "First split: ", prose(split.what)),
            tag("div.sides.pair", cells),
            cause(split),
        ),
    )
