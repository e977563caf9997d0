"""The ledger's results as HTML."""

from collections.abc import Sequence

from markupsafe import Markup

from agentreach.analysis.cost.advice import TIPS_SHOWN, Advice, Tip
from agentreach.analysis.cost.change import CostChange
from agentreach.analysis.cost.report import Cost
from agentreach.analysis.cost.tables import Table, tokens
from agentreach.analysis.cost.what_if import WhatIf
from agentreach.analysis.wording import counted, dollars
from agentreach.views.html import Content, card, details, notice, remark, table, tag, tiles


def _body(rows: Table) -> Content:
    header = list(rows.columns.values())
    return [
        table(header, rows.cells, text_columns=rows.text_columns) if rows else None,
        remark(rows.footnote) if rows.footnote else None,
    ]


def table_html(rows: Table) -> Markup:
    return card(rows.title, _body(rows))


def cost_html(cost: Cost) -> Markup:
    spend = [tag("h4", "By kind of spend"), _body(cost.by("spend"))]
    prices = remark(f"Prices: {', '.join(cost.price_versions)}.")
    return card(
        f"Cost of {cost.selection}",
        tiles(*cost.figures),
        notice(tag("div", note) for note in cost.notes) if cost.notes else None,
        _body(cost.by("source")),
        spend if len(cost.spend) > 1 or not cost.sources else None,
        prices if cost.price_versions else None,
    )


def change_html(change: CostChange) -> Markup:
    *causes, total = change.cells
    header = ["Cause", "Dollars" if change.unit == "usd" else "Tokens"]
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
        return table(["Finding", "Tokens", "At stake"], rows)

    first, rest = advice.tips[:TIPS_SHOWN], advice.tips[TIPS_SHOWN:]
    return card(
        "What to do",
        listing(first) if first else None,
        details(counted(len(rest), "smaller tip"), listing(rest)) if rest else None,
        remark(" ".join(advice.notes)),
    )


def _tip(tip: Tip) -> Content:
    tasks = [[" ", tag("code", task_id)] for task_id in tip.task_ids[:3]]
    return [tip.finding, tag("div.quiet", tip.remedy, [" See", tasks] if tasks else None)]


def what_if_html(what_if: WhatIf) -> Markup:
    return card(what_if.title, tiles(*what_if.figures), map(remark, what_if.notes))
