"""The HTML of traced tasks: why one failed, its timeline, and lists of them."""

from collections.abc import Iterator, Sequence

from agentreach.analysis import wording as say
from agentreach.analysis.tasks import LABEL
from agentreach.analysis.trace.contrast import MOST_NAMED, Contrast, Edit
from agentreach.analysis.trace.review import Review
from agentreach.analysis.trace.search import Found
from agentreach.analysis.trace.task import Trace, verdict_of
from agentreach.analysis.trace.timeline import Entry
from agentreach.tracing.store import Row
from agentreach.views import steps
from agentreach.views.html import (
    Content,
    Markup,
    Tone,
    badge,
    card,
    details,
    notice,
    prose,
    remark,
    table,
    tag,
)
from agentreach.views.summary import stand_in

TONES: dict[str, Tone] = {
    "passed": "good",
    "done": "good",
    "failed": "bad",
    "diverged": "warn",
    "waiting": "warn",
}
MOST_DETAIL = 300
LINES_IN_VIEW = 40
MOST_STATIC_LINES = 400
MOST_LIVE_LINES = 1200


def outcome_badge(outcome: str) -> Markup:
    return badge(outcome, TONES.get(outcome, "plain"))


def trace(result: Trace) -> Markup:
    lines = timeline(result, live=False)
    count = len(result.timeline)
    return steps.trace_card(
        title(result),
        head(result, live=False),
        lines if count <= LINES_IN_VIEW else details(f"The timeline ({count:,} lines)", lines),
        stand_in(bool(result.task["attributes"].get("synthetic"))),
    )


def title(result: Trace) -> Content:
    request = steps.one_line(result.task["request"] or f"Task {result.id}", 140)
    return [outcome_badge(result.outcome), " ", request]


def head(result: Trace, live: bool) -> Content:
    """Which task it is, what it took, and why it ended as it did."""
    task = result.task
    names = [f"batch {task['batch']}", f"case {task['case_id']}", f"task {result.id}"]
    facts = [task["model"], *result.figures(), *(f"#{name}" for name in task["tags"])]
    why = [
        tag("b", prose(result.headline)) if result.headline else None,
        tag("div", result.evidence) if result.evidence else None,
        failed_checks(result),
        _contrast(result, result.contrast, live) if result.contrast else None,
    ]
    more = any(
        score not in result.checks or score["passed"] or len(score["detail"] or "") > MOST_DETAIL
        for score in result.scores
    )
    return [
        tag("div.quiet", " · ".join(names)),
        tag("div.quiet", " · ".join(filter(None, facts))),
        notice(why, tone=TONES.get(result.outcome, "plain")) if any(why) else None,
        details(f"All scores ({len(result.scores):,})", _scores(result)) if more else None,
    ]


def failed_checks(result: Trace) -> list[Markup]:
    """And a label, whose note is worth reading either way."""
    checks = (*result.checks, *result.confirmed_checks)
    return [_check(s) for s in checks if not s["passed"] or s["scorer"] == LABEL]


def _check(score: Row) -> Markup:
    detail = f": {say.shortened(score['detail'], MOST_DETAIL)}" if score["detail"] else None
    return tag("div", outcome_badge(verdict_of(score)), " ", tag("code", score["scorer"]), detail)


def _scores(result: Trace) -> Markup:
    rows = (
        (
            outcome_badge(verdict_of(score)),
            score["scorer"],
            say.shortened(score["detail"] or "", 20 * MOST_DETAIL),
            "counts" if score in result.checks else "superseded",
            "" if score["value"] is None else say.number(score["value"]),
        )
        for score in result.scores
    )
    return table(("Result", "Check", "Evidence", "Round", "Value"), rows, text_columns=4)


def _contrast(result: Trace, contrast: Contrast, live: bool) -> Content:
    same = " with the same calls" * (not any(contrast.lines()))
    compare = steps.asking("compare", task=result.id, other=contrast.task_id)
    return [
        tag(
            "p",
            "A task of ",
            tag("b", contrast.batch),
            f" passed this case{same}. ",
            tag("button", "Side by side", **compare) if live else None,
        ),
        lone_calls("Only this task called", contrast.extra, links=live),
        lone_calls("There → here", contrast.edited, links=live),
        lone_calls("Only that one called", contrast.lacking, links=False),
    ]


def lone_calls(caption: str, calls: Sequence[Entry | Edit], links: bool) -> Content:
    """With `links`, a click on a call opens its line."""
    if not calls:
        return None
    named = []
    for call in calls[:MOST_NAMED]:
        entry = call.call if isinstance(call, Edit) else call
        link = {"data-step": steps.step_request(entry.step["task_id"], entry) if links else None}
        named.append(tag("div.cut", tag("code", call.title, **link), title=call.title))
    rest = len(calls) - MOST_NAMED
    more = tag("div.quiet", f"and {rest:,} more") if rest > 0 else None
    return tag("div.lone", tag("div.quiet", caption), tag("div", named, more))


def timeline(result: Trace, live: bool, middle: bool = False, words: Sequence[str] = ()) -> Markup:
    """A very long one shows its start and its end, or else the `middle` that lies between.

    The lines that hold any of the `words` are marked.
    """
    entries, half = result.timeline, (MOST_LIVE_LINES if live else MOST_STATIC_LINES) // 2
    rows = list(zip(entries, _spans(result), strict=True))

    def lines(some: Sequence[tuple[Entry, Markup]]) -> Content:
        return [_line(result, entry, span, live, words) for entry, span in some]

    if middle or len(rows) <= 2 * half:
        return tag("div.timeline", lines(rows[half:-half] if middle else rows))
    more = f"{len(rows) - 2 * half:,} more lines"
    gap = (
        tag("details.fold", tag("summary", more), **steps.asking("middle", task=result.id))
        if live
        else remark(prose(f"{more} are in `to_frame()` and in `ws.explore()`."))
    )
    return tag("div.timeline", lines(rows[:half]), gap, lines(rows[-half:]))


def _line(result: Trace, entry: Entry, span: Markup, live: bool, words: Sequence[str]) -> Markup:
    tokens = entry.step.get("input_tokens")
    figures = [
        None if entry.duration_ms is None else tag("div", say.duration(entry.duration_ms)),
        None if tokens is None else tag("div", f"{tokens:,} in"),
    ]
    failure = result.failure
    blamed = failure and entry.kind == "tool" and entry.step["position"] == failure.position
    mark = "blamed" if entry.went_wrong and blamed else "found" * any(map(entry.holds, words))
    return steps.line(result.id, entry, live, tag("span.quiet.n", figures), span, mark=mark)


def _spans(result: Trace) -> Iterator[Markup]:
    """Each entry's bar on the task's clock, which stands still while the task waits."""
    began, waited = result.task["started_at"], 0.0
    spans: list[tuple[float, float] | None] = []
    for entry in result.timeline:
        if entry.kind == "wait":
            waited += entry.duration_ms or 0
        if entry.kind == "wait" or not (began and entry.time) or entry.duration_ms is None:
            spans.append(None)
        else:
            start = 1000 * (entry.time - began).total_seconds() - waited
            # A fork's first steps were copied, with the times that they had.
            spans.append((start, entry.duration_ms) if entry.time >= began else None)
    total = max((sum(span) for span in spans if span), default=0) or 1
    for span in spans:
        left, width = (min(max(100 * part / total, 0), 100) for part in span or (0, 0))
        style = f"margin-left:{min(left, 97):.1f}%;width:{width:.1f}%"
        yield tag("span.span", tag("span", style=style) if span else None)


def found(result: Found) -> Markup:
    header, *rows = result.lines()
    body = ((*row[:3], outcome_badge(row[3]), row[4]) for row in rows)
    return card(
        None, remark(result.overview), table(header, body, text_columns=5) if rows else None
    )


def review(result: Review) -> Markup:
    def entry(task: Trace) -> Markup:
        cause = tag("div.quiet", prose(task.failure.cause)) if task.failure else None
        return details([title(task), cause], head(task, live=False), timeline(task, live=False))

    return steps.trace_card(
        f"Failures of {result.batch} to review",
        remark(prose(result.overview)),
        map(entry, result.traces),
    )
