"""Workflows and task graphs as pictures, with a task's path or a batch's traffic laid over them."""

import os
from pathlib import Path
from typing import Any

from markupsafe import Markup

from agentreach.analysis import wording as say
from agentreach.analysis.traffic import Traffic, Visits, dwell
from agentreach.process.files import write_text
from agentreach.protocol.errors import BadInput
from agentreach.protocol.shown import Outlined
from agentreach.views.diagram import BLUE, GREY, Arrow, Box, mermaid, svg
from agentreach.views.html import card, notice, prose, remark, table, tag

Picture = tuple[list[Box], list[Arrow]]

GREEN, ORANGE, RED = "#009E73", "#E69F00", "#D55E00"
_COLOURS = {"done": GREEN, "review": ORANGE, "failed": RED, "event": ORANGE, "model": "#CC79A7"}
_STOPS = {"DONE": "done", "FAILED": "failed", "AWAITING_HUMAN_REVIEW": "review"}
_HOW_TO_GET_ONE = "`agentreach demo workflow` and `agentreach demo graph` each run one."


def outlined_svg(outlined: Outlined) -> Markup:
    outline = outlined.outline()
    return svg(outline["name"], *_picture(outline))


def outlined_mermaid(outlined: Outlined) -> str:
    return mermaid(*_picture(outlined.outline()))


def outlined_html(outlined: Outlined) -> Markup:
    return card(outlined.outline()["name"], tag("div.scroll", outlined_svg(outlined)))


def traffic_svg(traffic: Traffic) -> Markup:
    return svg(traffic.title, *_overlaid(traffic))


def traffic_mermaid(traffic: Traffic) -> str:
    return mermaid(*_overlaid(traffic))


def traffic_html(traffic: Traffic) -> Markup:
    if traffic.outline is None:
        return card(None, notice(traffic.title, " ", prose(_HOW_TO_GET_ONE)))
    if traffic.moves is None:
        key = "Arrows count the times they were taken. Boxes are darker where tasks stay longer."
    else:
        key = "What the task did not reach is faded."
    return card(
        traffic.title,
        tag("div.scroll", traffic_svg(traffic)),
        remark(key, " Hover over a box for its hooks and settings."),
        table(*traffic.table(), text_columns=1 if traffic.moves is None else 3),
        (remark(prose(text)) for text in traffic.remarks),
    )


def write_picture(what: Any, file: str | os.PathLike[str] | None) -> str:
    if not hasattr(what, "to_svg"):
        raise BadInput(f"a {type(what).__name__} cannot be drawn; a workflow or a task graph can")
    if file is None:
        return str(what.to_mermaid())
    draw = {".svg": what.to_svg, ".mmd": what.to_mermaid}.get(Path(file).suffix.lower())
    if draw is None:
        raise BadInput(f"{file}: a picture's name ends in .svg, or in .mmd for Mermaid")
    write_text(Path(file), draw())
    return str(file)


def text_html(found: Any) -> Markup:
    return card(None, tag("pre", str(found)))


def _box(node: dict[str, Any]) -> Box:
    kind, title = node["kind"], node["label"] or node["id"]
    is_stop = kind in _STOPS.values()
    under = None if is_stop else node.get("agent") if kind == "state" else kind
    lines = [under] if under and under != title else []
    hover = [*node["hooks"], *node.get("details", ())]
    return Box(node["id"], title, lines, hover, _COLOURS.get(kind, BLUE), is_stop)


def _picture(outline: dict[str, Any]) -> Picture:
    arrows: dict[tuple[str, str], Arrow] = {}
    for edge in outline["edges"]:
        arrow = arrows.setdefault((edge["from"], edge["to"]), Arrow(edge["from"], edge["to"]))
        arrow.label = " or ".join(filter(None, [arrow.label, edge["label"]]))
    return [_box(node) for node in outline["nodes"]], list(arrows.values())


def _overlaid(traffic: Traffic) -> Picture:
    if traffic.outline is None:
        raise BadInput(traffic.title)
    boxes, arrows = _picture(traffic.outline)
    # A failure, a deadline, a person or another version can lead where the definition does not.
    drawn = {box.id for box in boxes}
    for name in dict.fromkeys([*traffic.nodes, *(end for edge in traffic.edges for end in edge)]):
        if name not in drawn:
            node = {"id": name, "kind": _STOPS.get(name, "not in this version"), "label": name}
            boxes.append(_box(node | {"hooks": []}))
    declared = {(arrow.source, arrow.target) for arrow in arrows}
    arrows += [Arrow(*edge, is_dashed=True) for edge in sorted(traffic.edges.keys() - declared)]
    busiest, is_one = max(traffic.edges.values(), default=1), traffic.moves is not None
    for arrow in arrows:
        times = traffic.edges[arrow.source, arrow.target]
        arrow.weight = times / busiest / (2 if is_one else 1)
        arrow.figure = f"{times:,}×" if times > is_one else ""
    longest = max((visits.dwell_ms(0.5) or 0 for visits in traffic.nodes.values()), default=0)
    for box in boxes:
        _lay_over(box, traffic.nodes.get(box.id), longest, is_one)
    return boxes, arrows


def _lay_over(box: Box, visits: Visits | None, longest: float, is_one: bool) -> None:
    if not (visits and visits.times):
        box.is_faded, box.colour = True, GREY
        return
    median = visits.dwell_ms(0.5)
    figures = [] if is_one else [say.counted(len(visits.tasks), "task")]
    if median is not None:
        box.heat = median / longest if longest else 0
        figures.append(dwell(sum(visits.dwells_ms) if is_one else median))
    troubles = [f"{say.counted(visits.failures, 'failed attempt')}"] if visits.failures else []
    if visits.here_now:
        troubles.append("here now" if is_one else f"{visits.here_now:,} here now")
    box.lines += [" · ".join(parts) for parts in (figures, troubles) if parts]
