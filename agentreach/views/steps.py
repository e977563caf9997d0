"""The HTML of single steps: a line that opens into the whole of it.

In an explorer (`live`) a line is empty until it is opened, and then asks Python for its content.
"""

import json
from typing import Any

from agentreach.analysis import wording as say
from agentreach.analysis.fields import parsed, shown, tool_result
from agentreach.analysis.trace.timeline import Entry, place_name
from agentreach.views.html import Content, Markup, badge, card, stylesheet, tag

PREVIEW = 320
MOST_STATIC_CHARACTERS = 3000
MOST_LIVE_CHARACTERS = 200_000
_FACTS = (
    *("status", "error_code", "error", "effect", "answered_by", "attempts", "idempotency_key"),
    *("model", "stop_reason", "reused", "copied"),
)


def trace_card(title: Content, *content: Content) -> Markup:
    return stylesheet("trace.css") + card(title, *content)


def asking(action: str, **arguments: Any) -> dict[str, str]:
    """The attribute that makes an element ask its explorer for something."""
    return {"data-ask": json.dumps({"action": action, **arguments}, separators=(",", ":"))}


def step_request(task_id: str, entry: Entry) -> str:
    """What opening a step asks for. It also identifies the step's line."""
    place = {name: entry.step[name] for name in ("thread", "position")}
    return asking("step", task=task_id, **place)["data-ask"]


def one_line(text: str, most: int = PREVIEW) -> str:
    return say.shortened(" ".join(text[: 4 * most].split()), most)


def block(text: str, most: int | None = None) -> Content:
    """A text as it is. A long one is cut, and says so: sooner on a static page, given `most`."""
    if len(text) <= (shown := most or MOST_LIVE_CHARACTERS):
        return tag("pre", text) if text else None
    where = "to_frame() and in the explorer" if most else "ws.trace(task_id).to_frame()"
    left_out = f"{len(text) - shown:,} more characters are in {where}."
    return [tag("pre", text[:shown]), tag("div.quiet", left_out)]


def indented(text: str) -> str:
    """JSON laid out for reading. Other text stays as it is, and so does what no page holds."""
    value = parsed(text) if len(text) <= MOST_LIVE_CHARACTERS else text
    return text if value is text else json.dumps(value, indent=2, ensure_ascii=False)


def gist(entry: Entry) -> Content:
    """What happened, in a line or a few."""
    if not entry.step:
        return [tag("b", entry.title), " ", tag("span.quiet", one_line(entry.text))]
    if entry.kind != "tool":
        title = tag("span.deed", one_line(entry.title)) if entry.title else None
        return [one_line(entry.text), " " if title and entry.text else None, title]
    result = entry.step.get("error") or tool_result(entry.text[:20_000])
    status = [badge(entry.step.get("status", "error"), "bad"), " "] if entry.went_wrong else None
    answer = one_line(result if isinstance(result, str) else shown(result, 200), 200)
    return [status, tag("code", entry.title), tag("div.quiet.cut", "→ ", answer)]


def whole(entry: Entry, most: int | None = None) -> Content:
    step = entry.step
    calls = [(step.get("tool", ""), step["args"])] if "args" in step else []
    calls += [(call.name, call.broken_args or call.args) for call in entry.calls]
    written = [
        block(f"{name}({json.dumps(args, indent=2, ensure_ascii=False)})", most)
        for name, args in calls
    ]
    text = block(indented(entry.text) if entry.kind == "tool" else entry.text, most)
    facts = [f"{name}: {step[name]}" for name in _FACTS if name in step]
    facts += [f"image: {say.shortened(url, 120)}" for url in step.get("images", ())]
    facts += [f"{entry.time:%Y-%m-%d %H:%M:%S} UTC"] if entry.time else []
    return [
        [written, text] if entry.kind == "tool" else [text, written],
        tag("div.quiet", " · ".join(facts)),
    ]


def line(task_id: str, entry: Entry, live: bool, *extra: Content, mark: str = "") -> Markup:
    """`extra` are the cells after the gist, and `mark` is one more class."""
    thread, position = entry.place or ("", None)
    within = tag("div.quiet.cut", thread, title=thread) if thread else None
    summary = tag(
        "summary",
        tag("span.quiet.place", position, title=place_name(entry.place) or None),
        tag("span.kind", entry.name),
        tag("div.gist", within, gist(entry)),
        extra,
    )
    name = ".".join(filter(None, ("details.step", f"is-{entry.kind}", mark)))
    if live and entry.step:
        return tag(name, summary, **{"data-ask": step_request(task_id, entry)})
    return tag(name, summary, tag("div.whole", whole(entry, MOST_STATIC_CHARACTERS)))
