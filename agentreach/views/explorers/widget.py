"""What the explorers share. Python draws all of their HTML, so text is escaped in one place.

The browser only puts that HTML into panes, and sends back what was clicked (see widget.js).
"""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import anywidget
import traitlets

from agentreach.analysis.trace.decision import Decision, seen
from agentreach.analysis.trace.search import PAGE, Found
from agentreach.analysis.trace.task import Trace
from agentreach.protocol.errors import AgentreachError, BadInput
from agentreach.views import steps
from agentreach.views.decision import context
from agentreach.views.html import Content, Markup, asset, joined, notice, prose, tag


@dataclass(frozen=True)
class Actions:
    """What a workspace lends to an explorer. Each is its method of that name."""

    trace: Callable[[str], Trace]
    search: Callable[..., Found]
    diff_tasks: Callable[[str, str], Any]
    label: Callable[..., Trace]
    promote: Callable[..., Any]
    fork: Callable[..., Any]


class Explorer(anywidget.AnyWidget):
    """A request named `x` goes to the method `_on_x`, whose HTML the asking element shows."""

    _esm = str(asset("explorers/widget.js"))
    _css = "\n".join(map(asset, ("results.css", "trace.css", "explorers/widget.css")))
    look: ClassVar[str]

    _look = traitlets.Unicode().tag(sync=True)
    _head = traitlets.Unicode().tag(sync=True)
    _groups = traitlets.Unicode().tag(sync=True)
    _list = traitlets.Unicode().tag(sync=True)
    _main = traitlets.Unicode().tag(sync=True)

    def __init__(self, actions: Actions) -> None:
        super().__init__(_look=self.look)
        self._actions = actions
        self._traces: dict[str, Trace] = {}
        """The tasks in view, so that opening a step needs no query."""
        self.decision: Decision | None = None
        """The decision that was opened last."""
        self.on_msg(self._answer)

    def _answer(self, _: object, message: dict[str, Any], buffers: object) -> None:
        try:
            content = self.ask(**message["request"])
        except AgentreachError as error:
            content = notice(prose(str(error)), tone="bad")
        except Exception as error:
            # Jupyter would put this in a log that nobody has open.
            content = notice(f"{type(error).__name__}: {error}", tone="bad")
        self.send({"id": message["id"], "html": str(joined(content))})

    def ask(self, action: str, **arguments: Any) -> Content:
        """Do what a click in the browser does."""
        if not (handler := getattr(self, f"_on_{action}", None)):
            raise BadInput(f"this explorer cannot {action!r}")
        with self.hold_sync():
            content: Content = handler(**arguments)
        return content

    def _show(self, pane: str, *content: Content) -> None:
        setattr(self, f"_{pane}", str(joined(content)))

    def _trace(self, task_id: str) -> Trace:
        return self._traces.get(task_id) or self._actions.trace(task_id)

    def _on_step(self, task: str, thread: str, position: int) -> Content:
        trace = self._trace(task)
        entry = trace.entry(position, thread)
        if entry.kind != "decision":
            return steps.whole(entry)
        self.decision = Decision(trace.recorded, entry)
        saw = [tag("h4", "What the model saw"), context(self.decision, live=True)]
        return [steps.whole(entry), saw]

    def _on_earlier(self, task: str, thread: str, position: int) -> Content:
        trace = self._trace(task)
        decision = Decision(trace.recorded, trace.entry(position, thread))
        return context(decision, live=True, earlier=True)

    def _on_message(self, task: str, thread: str, position: int) -> Content:
        return steps.block(seen(self._trace(task).entry(position, thread).step).content)

    def _still(self) -> Any:
        """The result that stands for the explorer where no widget can run, as in a report."""
        raise NotImplementedError

    def _repr_mimebundle_(self, **options: Any) -> Any:
        data, metadata = super()._repr_mimebundle_(**options) or ({}, {})
        still = self._still()
        return data | {"text/html": still._repr_html_(), "text/plain": str(still)}, metadata


def item(selected: bool, request: dict[str, str], *content: Content) -> Markup:
    return tag("button.item", content, **request, **{"aria-current": json.dumps(selected)})


def pager(page: int, count: int, total: int) -> Markup:
    """`count` of the `total` can be paged through."""
    first, last = page * PAGE + 1, min((page + 1) * PAGE, count)

    def turn(sign: str, name: str, to: int) -> Markup:
        off = None if 0 <= to * PAGE < count else ""
        return tag("button", sign, title=name, disabled=off, **steps.asking("page", number=to))

    return tag(
        "div.pager",
        turn("‹", "Previous page", page - 1),
        tag("span.quiet", f"{first:,}–{last:,} of {total:,}"),
        turn("›", "Next page", page + 1),
    )


def field(name: str, label: str, value: str = "", kind: str = "text") -> Markup:
    text = '<input type="{}" name="{}" value="{}" placeholder="{label}" aria-label="{label}">'
    return Markup(text).format(kind, name, value, label=label)


def menu(name: str, everything: str | None, values: Iterable[str], chosen: str | None) -> Markup:
    """`everything` names the choice that filters nothing."""
    options: Sequence[tuple[str, str]] = [
        *([("", everything)] if everything else []),
        *((value, value) for value in dict.fromkeys([*values, *filter(None, [chosen])])),
    ]
    return tag(
        "select",
        (tag("option", text, value=v, selected="" if v == chosen else None) for v, text in options),
        **{"name": name, "aria-label": name},
    )
