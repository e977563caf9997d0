"""The HTML of summaries and of the list of batches."""

from agentreach.analysis import wording as say
from agentreach.analysis.summary import NO_BATCHES, Batches, Summary
from agentreach.views.html import Markup, card, notice, prose, remark, table, tag, tiles


def stand_in(synthetic: bool) -> Markup | None:
    return notice(say.SYNTHETIC, tone="plain") if synthetic else None


def summary(result: Summary) -> Markup:
    models = tag("span.quiet", " ", ", ".join(result.models[:3]))
    return card([result.batch, models], tiles(*result.lines()), stand_in(result.synthetic))


def batches(result: Batches) -> Markup:
    header, *rows = result.lines()
    return card(
        "Batches", table(header, rows, text_columns=4) if rows else remark(prose(NO_BATCHES))
    )
