"""Boxes and arrows as SVG and as Mermaid. The SVG needs no script, font or stylesheet."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from unicodedata import east_asian_width

from markupsafe import Markup

from agentreach.analysis.wording import shortened
from agentreach.views.html import Content, tag
from agentreach.views.layout import Route, Size, Slot, lay_out

TITLE_SIZE, TEXT_SIZE, LINE = 13, 11.5, 15
MOST_CHARACTERS = 48
MOST_ARROWS_TO_AN_END = 4
GREY, BLUE = "#8a8a8a", "#0072B2"

# XML allows no control character, and Mermaid reads a line break as the end of a statement.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ufffe\uffff]")


@dataclass
class Box:
    id: str
    title: str
    lines: list[str] = field(default_factory=list)
    hover: list[str] = field(default_factory=list)
    colour: str = GREY
    is_round: bool = False
    is_faded: bool = False
    heat: float = 0.0
    """From 0 to 1: how strongly it is filled."""


@dataclass
class Arrow:
    source: str
    target: str
    label: str = ""
    figure: str = ""
    """Shown under the label, in bold."""
    weight: float | None = None
    """From 0 to 1 when traffic is shown, and 0 if none went this way."""
    is_dashed: bool = False

    @property
    def lines(self) -> list[str]:
        words = textwrap.wrap(_clean(self.label), 30, max_lines=4, placeholder="…")
        return [*words, self.figure] if self.figure else words


def svg(name: str, boxes: Sequence[Box], arrows: Sequence[Arrow]) -> Markup:
    copies = _copies_of_busy_ends(boxes, arrows)
    boxes = [*boxes, *copies.values()]
    edges = [
        (a.source, copies[n].id if n in copies else a.target, _label_size(a.lines))
        for n, a in enumerate(arrows)
    ]
    layout = lay_out({box.id: _box_size(box) for box in boxes}, edges)
    routed = list(zip(arrows, layout.routes, strict=True))
    width, height = f"{layout.width:.0f}", f"{layout.height:.0f}"
    return _element(
        "svg",
        tag("desc", _clean(name)),
        (_arrow(arrow, route) for arrow, route in routed),
        (_box(box, layout.boxes[box.id]) for box in boxes),
        xmlns="http://www.w3.org/2000/svg",
        viewBox=f"0 0 {width} {height}",
        width=width,
        height=height,
        role="img",
        aria_label=_clean(name),
        fill="currentColor",
        font_family="system-ui, sans-serif",
        font_size=TEXT_SIZE,
        text_anchor="middle",
    )


def _copies_of_busy_ends(boxes: Sequence[Box], arrows: Sequence[Arrow]) -> dict[int, Box]:
    """By arrow. An end that many lead to is repeated beside each, and its figures stay with one."""
    copies = {}
    for end in (box for box in boxes if box.is_round):
        leading = [number for number, arrow in enumerate(arrows) if arrow.target == end.id]
        for number in leading[:-1] if len(leading) > MOST_ARROWS_TO_AN_END else ():
            unused = arrows[number].weight == 0
            copies[number] = replace(end, id=f"{end.id}\n{number}", lines=[], is_faded=unused)
    return copies


def _element(name: str, *content: Content, **attributes: str | float | None) -> Markup:
    written = {
        key.replace("_", "-"): f"{value:.6g}" if isinstance(value, int | float) else value
        for key, value in attributes.items()
    }
    return tag(name, *content, **written)


def _clean(text: str) -> str:
    return _UNPRINTABLE.sub(" ", text)


def _shown(text: str) -> str:
    return shortened(_clean(text), MOST_CHARACTERS)


def _width(text: str, size: float) -> float:
    """On the wide side, since the reader's font is not known."""
    wide = (east_asian_width(c) in "WF" or c in "MW@" for c in text)
    pairs = zip(text, wide, strict=True)
    return size * sum(1.02 if is_wide else 0.74 if c.isupper() else 0.6 for c, is_wide in pairs)


def _label_size(lines: list[str]) -> Size:
    return max((_width(line, TEXT_SIZE) + 8 for line in lines), default=0), LINE * len(lines)


def _box_size(box: Box) -> Size:
    widths = [_width(_shown(box.title), 1.08 * TITLE_SIZE)]
    widths += [_width(_shown(line), TEXT_SIZE) for line in box.lines]
    return max(*widths, 50) + 28, 34 + LINE * len(box.lines)


def _box(box: Box, slot: Slot) -> Markup:
    top = slot.y - slot.height / 2
    frame = _element(
        "rect",
        x=slot.x - slot.width / 2,
        y=top,
        width=slot.width,
        height=slot.height,
        rx=17 if box.is_round else 6,
        fill=box.colour,
        fill_opacity=0.1 + 0.3 * box.heat,
        stroke=box.colour,
        stroke_width=1.5,
    )
    heading = _element(
        "text", _shown(box.title), x=slot.x, y=top + 21.5, font_size=TITLE_SIZE, font_weight=600
    )
    lines = (
        _element("text", _shown(line), x=slot.x, y=top + 37 + LINE * number, opacity=0.85)
        for number, line in enumerate(box.lines)
    )
    hover = tag("title", "\n".join(map(_clean, [box.title, *box.hover])))
    return _element("g", hover, frame, heading, lines, opacity=0.4 if box.is_faded else None)


def _arrow(arrow: Arrow, route: Route) -> Markup:
    colour, thickness = (BLUE, 1.5 + 3 * arrow.weight) if arrow.weight else (GREY, 1.3)
    *_, (_, before), (x, y) = route.points
    size = 6 + thickness
    if route.is_loop:
        path = f"M{x:.1f} {before:.1f}C{x + 36:.1f} {before - 12:.1f} {x + 36:.1f} {y:.1f} "
        path += f"{x + size:.1f} {y:.1f}"
        head = f"M{x:.1f} {y:.1f}l{size:.1f} {-size / 2:.1f}v{size:.1f}z"
    else:
        back = -size if y > before else size
        path = _curve([*route.points[:-1], (x, y + back)], route.label if arrow.lines else None)
        head = f"M{x:.1f} {y:.1f}l{-size / 2:.1f} {back:.1f}h{size:.1f}z"
    dashes = "5 4" if arrow.is_dashed else None
    top = route.label.y - route.label.height / 2 + 11.5
    return _element(
        "g",
        tag("title", _clean(f"{arrow.source} → {arrow.target}: {arrow.label}".removesuffix(": "))),
        _element(
            "path",
            d=path,
            fill="none",
            stroke=colour,
            stroke_width=thickness,
            stroke_dasharray=dashes,
        ),
        _element("path", d=head, fill=colour),
        (
            _element(
                "text",
                line,
                x=route.label.x,
                y=top + LINE * number,
                font_weight=700 if line is arrow.figure else None,
            )
            for number, line in enumerate(arrow.lines)
        ),
        opacity=0.4 if arrow.weight == 0 else None,
    )


def _curve(points: list[tuple[float, float]], label: Slot | None) -> str:
    """It breaks off behind its label, since the colour of the page is not known."""
    path = "M{:.1f} {:.1f}".format(*points[0])
    for (x0, y0), (x1, y1) in pairwise(points):
        middle = (y0 + y1) / 2
        if label and x0 == x1 == label.x and abs(middle - label.y) < 0.01:
            path += f"M{x1:.1f} {y1:.1f}"
        else:
            path += f"C{x0:.1f} {middle:.1f} {x1:.1f} {middle:.1f} {x1:.1f} {y1:.1f}"
    return path


def mermaid(boxes: Sequence[Box], arrows: Sequence[Arrow]) -> str:
    ids = {box.id: f"n{number}" for number, box in enumerate(boxes)}
    lines = ["flowchart TD"]
    for box in boxes:
        text = _quoted([box.title, *box.lines])
        lines.append(f"{ids[box.id]}([{text}])" if box.is_round else f"{ids[box.id]}[{text}]")
    for arrow in arrows:
        line = "-.->" if arrow.is_dashed else "==>" if arrow.weight else "-->"
        words = list(filter(None, [arrow.label, arrow.figure]))
        label = f"|{_quoted(words)}|" if words else ""
        lines.append(f"{ids[arrow.source]} {line}{label} {ids[arrow.target]}")
    for box in boxes:
        if box.hover:
            lines.append(f'click {ids[box.id]} href "#" {_quoted(["; ".join(box.hover)])}')
        faded = ",opacity:0.4" if box.is_faded else ""
        lines.append(f"style {ids[box.id]} stroke:{box.colour}{faded}")
    return "\n    ".join(lines) + "\n"


def _quoted(lines: list[str]) -> str:
    """Every sign that Mermaid could act on is written as a character code."""
    safe = (re.sub(r"[\"#$%&<>\\`|*{}\[\]]", lambda c: f"#{ord(c[0])};", _clean(t)) for t in lines)
    return f'"{"<br>".join(safe)}"'
