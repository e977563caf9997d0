"""An executed notebook as one HTML file that shows no code and needs no network."""

import json
import re
from collections.abc import Iterator
from typing import Any

from markdown_it import MarkdownIt

from agentreach.views.html import Content, Markup, asset, joined, stylesheet, tag
from agentreach.views.summary import stand_in

PLOTLY = "application/vnd.plotly.v1+json"
_WIDGET = "application/vnd.jupyter.widget-view+json"
LEFT_OUT = {"remove-cell", "remove-output"}
_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data: blob:"
)
_markdown = MarkdownIt().enable("table")


def page(notebook: Any, title: str, subtitle: str) -> str:
    cells = [cell for cell in notebook.cells if not LEFT_OUT & set(cell.metadata.get("tags", ()))]
    body = joined(map(_cell, cells))
    # Each result brings the sheet and the notice along, and a page needs them once.
    body = Markup(str(body).replace(stylesheet(), ""))
    before, synthetic, after = str(body).partition(str(stand_in(True)))
    body = Markup(before + synthetic + after.replace(synthetic, ""))
    has_charts = any(PLOTLY in o.get("data", ()) for c in cells for o in c.get("outputs", ()))
    head = [
        Markup('<meta charset="utf-8">'),
        Markup('<meta http-equiv="Content-Security-Policy" content="{}">').format(_POLICY),
        Markup('<meta name="viewport" content="width=device-width, initial-scale=1">'),
        Markup('<link rel="icon" href="data:,">'),
        tag("title", f"{title}: {subtitle}"),
        tag("style", asset("page.css")),
        stylesheet(),
    ]
    scripts = [tag("script", asset("page.js"))]
    if has_charts:
        # `forget` skips this script by its id.
        scripts.insert(0, tag("script", asset("package_data/plotly.min.js", "plotly"), id="plotly"))
    header = tag("header", tag("h1", title), tag("p", subtitle))
    document = tag(
        "html", tag("head", head), tag("body", header, tag("main", body), scripts), lang="en"
    )
    return f"<!doctype html>\n{document}\n"


def _cell(cell: Any) -> Iterator[Content]:
    if cell.cell_type == "markdown":
        yield tag("div.text", Markup(_markdown.render(cell.source)))
    for output in cell.get("outputs", ()):
        if "data" in output:
            yield _output(output.data)
        elif output.get("name") == "stdout":
            yield _plain(output.text)


def _output(data: dict[str, Any]) -> Content:
    if PLOTLY in data:
        # No `<` is left, so nothing in a label can end the script element.
        spec = json.dumps(data[PLOTLY], separators=(",", ":")).replace("<", "\\u003c")
        return tag("div.chart", tag("script", Markup(spec), type="application/json"))
    for kind in ("text/html", "image/svg+xml"):
        if kind in data:
            return tag("div.output", Markup(data[kind]))
    for kind in ("image/png", "image/jpeg"):
        if kind in data:
            return Markup('<img alt="" src="data:{};base64,{}">').format(kind, data[kind])
    if "text/markdown" in data:
        return tag("div.text", Markup(_markdown.render(data["text/markdown"])))
    # All that a progress bar or another widget leaves behind is its class's name.
    return None if _WIDGET in data else _plain(data.get("text/plain", ""))


def _plain(text: str) -> Content:
    return tag("pre", re.sub(r"\x1b\[[\d;]*m", "", text)) if text.strip() else None
