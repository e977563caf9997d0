"""The ledger's results as HTML."""

from collections.abc import Sequence

from markupsafe import Markup

from agentreach.analysis.cost.advice import TIPS_SHOWN, Advice, Tip
from agentreach.analysis.cost.change import CostChange
from agentreach.analysis.cost.report import Cost
from agentreach.analysis.cost.tables import Table, tokens
from agentreach.analysis.cost.what_if import WhatIf
from agentreach.analysis.wording import counted, dollars
from agentreach.views.html import Content, card, details, notice, prose, remark, table, tag, tiles

ROWS_OPEN = 12
ROWS_IN_PAGE = 200


def _body(rows: Table) -> Content:
    def listing(cells: list[list[str]]) -> Markup:
        return table(list(rows.columns.values()), cells, text_columns=rows.text_columns)

    cells = rows.cells(ROWS_IN_PAGE)
    first, rest = cells[:ROWS_OPEN], cells[ROWS_OPEN:]
    footnote = remark(rows.footnote(ROWS_IN_PAGE)) if rows.footnote(ROWS_IN_PAGE) else None
    more = counted(len(rows) - ROWS_OPEN, "more row")
    return [
        listing(first) if first else None,
        details(more, listing(rest), footnote) if rest else footnote,
    ]


def table_html(rows: Table) -> Markup:
    return card(rows.title, _body(rows))


def cost_html(cost: Cost) -> Markup:
    spend = [tag("h4", "By kind of spend"), _body(cost.by("spend"))]
    prices = remark(f"Prices: {', '.join(cost.price_versions)}.")
    return card(
        f"Cost of {cost.selection}",
        tiles(*cost.figures),
        notice(tag("div", prose(note)) for note in cost.notes) if cost.notes else None,
        _body(cost.by("source")),
        spend if len(cost.spend) > 1 or not cost.sources else None,
        prices if cost.price_versions else None,
    )


def change_html(change: CostChange) -> Markup:
    *causes, total = change.cells
    header = ["Cause", f"In {change.unit_name}"]
    return card(
        change.title,
        notice(change.headline, tone="plain"),
        table(header, [*causes, [tag("b", text) for text in total]]),
        remark(" ".join(change.notes)),
    )


def advice_html(advice: Advice) -> Markup:
    def listing(tips: Sequence[Tip]) -> Markup:
        rows = [
            [_tip(tip), tokens(tip.tokens, advice.estimated), dollars(tip.cost_usd)] for tip in tips
        ]
        return table(["Finding", "Tokens", "At\N{NO-BREAK SPACE}stake"], rows)

    first, rest = advice.tips[:TIPS_SHOWN], advice.tips[TIPS_SHOWN:]
    return card(
        "What to do",
        listing(first) if first else None,
        details(counted(len(rest), "smaller tip"), listing(rest)) if rest else None,
        remark(" ".join(advice.notes)),
    )


def _tip(tip: Tip) -> Content:
    tasks = [[" ", tag("code", task_id)] for task_id in tip.task_ids[:3]]
    return [prose(tip.finding), tag("div.quiet", tip.remedy, [" Tasks:", tasks] if tasks else None)]


def what_if_html(what_if: WhatIf) -> Markup:
    changes = tag("ul", (tag("li", prose(change)) for change in what_if.changes))
    return card(what_if.title, changes, tiles(*what_if.figures), map(remark, what_if.notes))
