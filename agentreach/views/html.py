"""Build the HTML of results. A plain string is always text; only `Markup` is markup."""

from collections.abc import Iterable, Sequence
from functools import cache
from importlib.resources import files
from typing import Literal

from markupsafe import Markup as Markup
from markupsafe import escape

Tone = Literal["good", "bad", "warn", "plain"]
type Content = str | int | Iterable[Content] | None


def joined(content: Content) -> Markup:
    """Text, markup and any nesting of them as one piece of markup. None is left out."""
    if isinstance(content, str | int):
        return escape(content)
    return Markup("".join(map(joined, content or ())))


def tag(name: str, /, *content: Content, **attributes: str | None) -> Markup:
    """`tag("td.number", value)` is a cell with the class `number`."""
    name, *classes = name.split(".")
    attributes["class"] = " ".join(classes) or None
    written = "".join(
        f' {key}="{escape(value)}"' for key, value in attributes.items() if value is not None
    )
    return Markup(f"<{name}{written}>{joined(content)}</{name}>")


def prose(sentence: str) -> Markup:
    """A sentence from the analysis, with what is between backticks as code."""
    parts = sentence.split("`")
    return joined(tag("code", part) if i % 2 else part for i, part in enumerate(parts))


def asset(name: str, package: str = "agentreach.views") -> Markup:
    """A script or a style sheet that comes with a package."""
    return Markup((files(package) / name).read_text(encoding="utf-8"))


@cache
def stylesheet(name: str = "results.css") -> Markup:
    return Markup(f"<style>{' '.join(asset(name).split())}</style>")


def card(title: Content, *content: Content) -> Markup:
    """A whole result. The last two classes keep MathJax away from the dollar signs in it."""
    heading = tag("h3", title) if title else None
    return stylesheet() + tag("div.ar.tex2jax_ignore.mathjax_ignore", heading, content)


def table(
    header: Sequence[Content], rows: Iterable[Sequence[Content]], *, text_columns: int = 1
) -> Markup:
    """The columns after the first `text_columns` hold figures and are aligned to the right."""

    def line(cell: str, values: Sequence[Content]) -> Markup:
        cells = (tag(cell if i < text_columns else f"{cell}.n", v) for i, v in enumerate(values))
        return tag("tr", cells)

    body = tag("tbody", (line("td", row) for row in rows))
    return tag("div.scroll", tag("table", tag("thead", line("th", header)), body))


def tiles(*figures: tuple[str, str, Content]) -> Markup:
    """Headline figures, each as its label, its value and a remark."""
    return tag(
        "div.tiles",
        (
            tag("div", tag("div.quiet", label), tag("div.figure", value), tag("div.quiet", remark))
            for label, value, remark in figures
        ),
    )


def badge(text: str, tone: Tone = "plain") -> Markup:
    return tag(f"span.badge.{tone}", text)


def notice(*content: Content, tone: Tone = "warn") -> Markup:
    return tag(f"div.notice.{tone}", content)


def remark(*content: Content) -> Markup:
    return tag("p.quiet", content)


def details(summary: Content, *content: Content, open: bool = False) -> Markup:
    return tag("details", tag("summary", summary), content, open="" if open else None)


def bar(share: float) -> Markup:
    """A small bar for a table cell."""
    return tag("span.bar", tag("span", style=f"width:{100 * min(max(share, 0), 1):.0f}%"))
