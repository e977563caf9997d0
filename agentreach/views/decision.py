"""The HTML of a decision: its context, with what is new highlighted, and its choice."""

from collections.abc import Sequence

from agentreach.analysis import wording as say
from agentreach.analysis.trace.decision import Decision, Seen
from agentreach.views.html import Content, Markup, badge, bar, prose, remark, tag
from agentreach.views.steps import asking, block, one_line, trace_card

MOST_STATIC_CHARACTERS = 20_000
STATIC_BUDGET = 1_000_000
MOST_OPEN_CHARACTERS = 1500
OLD_IN_VIEW = 8
MOST_FOLDED = 300


def decision(result: Decision) -> Markup:
    return trace_card(
        result.title,
        context(result, live=False),
        tag("h4", "What it chose"),
        block(result.reply.content, MOST_STATIC_CHARACTERS),
    )


def context(result: Decision, live: bool, earlier: bool = False) -> Content:
    """Old messages are folded. If many, an explorer asks for these `earlier` ones later."""
    parts = result.context
    heaviest = max((part.tokens for part in parts), default=0) or 1
    most = None if live else min(MOST_STATIC_CHARACTERS, STATIC_BUDGET // (len(parts) or 1))
    brief = sum(len(part.content) for part in parts if part.new) <= MOST_OPEN_CHARACTERS

    def lines(some: Sequence[Seen]) -> list[Markup]:
        return [_part(result, part, heaviest, most, brief) for part in some]

    first, last = _foldable(parts)
    folded = parts[first:last]
    if earlier:
        return lines(folded)
    tokens = sum(part.tokens for part in folded)
    words = tag("summary", f"{say.counted(len(folded), 'earlier message')}, {tokens:,} tokens")
    if live and len(folded) > MOST_FOLDED:
        place = {name: result.entry.step[name] for name in ("thread", "position")}
        fold = tag("details.fold", words, **asking("earlier", task=result.trace.id, **place))
    else:
        rest = f"{len(folded) - MOST_FOLDED:,} more are in `to_frame()` and in `ws.explore()`."
        more = remark(prose(rest)) if folded[MOST_FOLDED:] else None
        fold = tag("details.fold", words, lines(folded[:MOST_FOLDED]), more)
    return [
        remark(result.overview, " Each part's share is estimated from its size."),
        tag("div.context", lines(parts[:first]), fold if folded else None, lines(parts[last:])),
    ]


def _foldable(parts: Sequence[Seen]) -> tuple[int, int]:
    old = [i for i, part in enumerate(parts) if part.position is not None and not part.new]
    if len(old) <= 2 * OLD_IN_VIEW or any(p.new for p in parts[old[0] : old[-OLD_IN_VIEW]]):
        return 0, 0
    return old[0], old[-OLD_IN_VIEW]


def _part(result: Decision, part: Seen, heaviest: int, most: int | None, brief: bool) -> Markup:
    """With no `most`, an explorer is there to give an old message's text when it is opened."""
    content = part.content
    summary = tag(
        "summary",
        tag("span.quiet.place", part.position),
        tag("span.kind", part.role),
        tag(
            "div.gist.cut",
            [badge("new", "warn"), " "] if part.new else None,
            [tag("code", part.tool), " "] if part.tool else None,
            one_line(content, 120),
        ),
        tag("span.quiet.n", f"{part.tokens:,} tokens"),
        bar(part.tokens / heaviest),
    )
    if most is None and part.position is not None and not part.new:
        place = {"thread": result.entry.step["thread"], "position": part.position}
        return tag("details.step", summary, **asking("message", task=result.trace.id, **place))
    opened = part.new and brief and len(content) > 60
    return tag(
        "details.step.new" if part.new else "details.step",
        summary,
        tag("div.whole", block(content, most)),
        open="" if opened else None,
    )
