"""The HTML of failures and of health metrics."""

from agentreach.analysis import wording as say
from agentreach.analysis.failures import Failure, Failures
from agentreach.analysis.health import METRICS, Health
from agentreach.views.html import Markup, badge, card, details, prose, remark, table, tag, tiles

MOST_CAUSES = 20
EXAMPLES = 5
MOST_ROWS = 200


def failures(result: Failures) -> Markup:
    rarer = len(result.causes) - MOST_CAUSES
    return card(
        f"Why tasks of {result.batch} failed",
        tag("p", result.overview),
        map(_cause, result.causes[:MOST_CAUSES]),
        remark(prose(f"{rarer:,} rarer causes are in `to_frame()`.")) if rarer > 0 else None,
    )


def _cause(group: list[Failure]) -> Markup:
    first = group[0]
    rows = (
        (
            [say.shortened(failure.request, 140), tag("div.quiet", "task ", failure.task_id)],
            [failure.evidence, _label(failure)],
        )
        for failure in sorted(group, key=lambda failure: failure.label is None)[:EXAMPLES]
    )
    return details(
        [
            badge(first.party),
            " ",
            tag("b", say.counted(len(group), "task")),
            ": ",
            prose(first.cause),
        ],
        table(("Request", "Evidence"), rows, text_columns=2),
    )


def _label(failure: Failure) -> Markup | None:
    if failure.label is None:
        return None
    return tag("div", badge("labelled as failed", "bad"), " ", failure.label)


def health(result: Health) -> Markup:
    header, _, *rows = result.lines()
    meanings = (
        "ended normally and failed no check",
        f"of {result.overall.tool_calls:,} calls",
        "looped, hit a limit or left a write in doubt",
        "",
        "without waiting for people",
    )
    labels = (label for label, _ in METRICS.values())
    return card(
        f"Health of {result.batch}",
        tiles(*zip(labels, result.overall.shown(), meanings, strict=True)),
        remark(result.overview),
        table(header, rows[:MOST_ROWS]) if rows else None,
        remark(prose("The rest are in `to_frame()`.")) if rows[MOST_ROWS:] else None,
    )
