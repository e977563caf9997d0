"""The HTML of a shadow's comparison with live."""

from agentreach.analysis import wording as say
from agentreach.analysis.diff.evidence import excerpt
from agentreach.analysis.fields import FieldChange, shown
from agentreach.analysis.shadow import ShadowDiff, ShadowPair
from agentreach.views.diff import BYTES_IN_FULL, fitting, marked, with_rest_folded
from agentreach.views.html import (
    Content,
    Markup,
    badge,
    bar,
    card,
    details,
    notice,
    prose,
    remark,
    table,
    tag,
    tiles,
)
from agentreach.views.summary import stand_in

MOST_FIELDS = 15


def shadow(result: ShadowDiff) -> Markup:
    title = f"{result.shadow} beside {result.live}"
    if not result.pairs:
        return card(title, notice(result.overview))
    header, *rows = result.lines()
    differing = result.disagreements
    entries = fitting(differing, _pair, BYTES_IN_FULL)
    left = len(differing) - len(entries)
    return card(
        title,
        tiles(*result.agreement_lines()),
        remark(result.overview),
        stand_in(result.synthetic),
        table(header, rows),
        _writes(result),
        _fields(result),
        tag("h4", f"Disagreements ({len(differing):,})") if differing else None,
        with_rest_folded(entries),
        remark(prose(f"{left:,} more are left out for size: see `to_frame()`.")) if left else None,
    )


def _writes(result: ShadowDiff) -> Content:
    rows = [(tag("code", tool), kind, f"{count:,}") for tool, kind, count in result.write_counts]
    listing = table(("Tool", "Called by, or with", "Writes"), rows, text_columns=2)
    return [tag("h4", "Where writes differ"), listing] if rows else None


def _fields(result: ShadowDiff) -> Content:
    rows = [
        (tag("code", name), f"{count:,}", bar(count / len(result.pairs)))
        for name, count in list(result.output_fields.items())[:MOST_FIELDS]
    ]
    return rows and [tag("h4", "Where outputs differ"), table(("Field", "Tasks", "Share"), rows)]


def _pair(pair: ShadowPair) -> Markup:
    request = say.shortened(pair.request, 100)
    if pair.writes:
        title = [badge("write", "bad"), " The shadow ", prose(str(pair.writes[0]))]
    elif pair.live.status != pair.shadow.status:
        ending = " ".join(filter(None, (pair.shadow.status, pair.shadow.error_code)))
        title = [badge(ending, "warn"), " ", request]
    else:
        title = [badge("output" if pair.same_calls else "calls"), " ", request]
    rows = [_output_row(change) for change in pair.output[:MOST_FIELDS]]
    return details(
        title,
        tag("p", tag("q", pair.request)),
        (tag("p", "It also ", prose(str(write))) for write in pair.writes[1:10]),
        table(("Output", "Live", "Shadow"), rows, text_columns=3) if rows else None,
        remark(f"Tasks {pair.live.task_id} and {pair.shadow.task_id}"),
    )


def _output_row(change: FieldChange) -> tuple[Content, ...]:
    texts = (side if isinstance(side, str) else shown(side, 400) for side in (change.a, change.b))
    return change.field or "text", *marked(*excerpt(*texts))
