"""The HTML of the paths that free planning took."""

from agentreach.analysis.fallbacks import MOST_SHOWN, Fallbacks
from agentreach.views.html import Markup, card, prose, remark, table, tag


def fallbacks(result: Fallbacks) -> Markup:
    header, *rows = result.lines()
    return card(
        f"Free planning in {result.batch}",
        tag("p", result.overview),
        table(header, rows, text_columns=3) if rows else None,
        remark(prose("Rarer paths are in `to_frame()`.")) if result.paths[MOST_SHOWN:] else None,
    )
