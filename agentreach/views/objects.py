"""The HTML of what running and replaying return. They are read by their public attributes."""

from collections import Counter
from typing import Any

lazy import pandas as pd

from agentreach.analysis import wording as say
from agentreach.views.html import Markup, badge, card, notice, prose, remark, table, tag, tiles
from agentreach.views.steps import one_line
from agentreach.views.trace import TONES, outcome_badge

CASES_SHOWN = 10
TAGS_SHOWN = 12


def task(result: Any) -> Markup:
    _, _, body = str(result).partition("\n")
    where = tag("span.quiet", f" {result.agent}, batch {result.batch}, state {result.state}")
    return card(
        [outcome_badge(result.status), f" Task {result.id}", where],
        notice(
            tag("div", body, style="white-space:pre-wrap"), tone=TONES.get(result.status, "plain")
        )
        if body
        else None,
        remark(tag("code", f"ws.trace({result.id!r})"), " shows every step."),
    )


def one_row(result: Any) -> pd.DataFrame:
    return pd.json_normalize([result.to_json()], max_level=0)


def case_set(cases: Any) -> Markup:
    tags = Counter(name for case in cases for name in case.tags).most_common(TAGS_SHOWN)
    rows = [
        (id, one_line(request, 140), ", ".join(own), ", ".join(checks) or "none", recorded)
        for id, request, own, recorded, checks in cases[:CASES_SHOWN].to_frame().to_numpy()
    ]
    header = ("Case", "Request", "Tags", "Checks", "Recorded calls")
    rest = len(cases) - len(rows)
    return card(
        [say.counted(len(cases), "case"), cases.path and tag("span.quiet", f" {cases.path.name}")],
        notice(tag("div", text) for text in cases.remarks) if cases.remarks else None,
        tag("p", ([badge(f"{name} {count:,}"), " "] for name, count in tags)) if tags else None,
        table(header, rows, text_columns=4) if rows else None,
        remark(prose(f"{rest:,} more are in `to_frame()`.")) if rest else None,
    )


def replayed(result: Any) -> Markup:
    if result.dry_run:
        return card(None, notice(result.headline, tone="plain"))
    if result.changed_decisions is None:
        names = ("passed", "failed", "diverged", "unscored")
        figures = [(name.capitalize(), f"{getattr(result, name):,}", "") for name in names]
    else:
        of = f"of {result.decisions:,}"
        figures = [("Decisions changed", f"{result.changed_decisions:,}", of)]
    if result.coverage is not None:
        figures.append(("Recorded", say.percent(result.coverage), "of the tool calls"))
    return card(
        result.headline,
        tiles(*figures, ("Spent", say.dollars(result.cost_usd), "")),
        map(notice, result.warnings),
    )
