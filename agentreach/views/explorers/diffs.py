"""The diff explorer: from the verdict to a group of changes, to a case, to its two tasks."""

from collections.abc import Callable, Iterator
from itertools import groupby
from typing import Any

import traitlets
lazy import pandas as pd

from agentreach.analysis import wording as say
from agentreach.analysis.diff.cases import CaseDiff
from agentreach.analysis.diff.comparison import Diff
from agentreach.analysis.diff.groups import Group
from agentreach.analysis.diff.reader import Cases
from agentreach.analysis.trace.pair import SideBySide
from agentreach.analysis.trace.search import PAGE
from agentreach.analysis.verdict import Verdict
from agentreach.views.diff import MOST_GROUPS, case_title, outcome_of
from agentreach.views.explorers.widget import Actions, Explorer, item, pager
from agentreach.views.html import Content, Markup, badge, details, prose, remark, tag
from agentreach.views.side_by_side import both
from agentreach.views.steps import asking, one_line
from agentreach.views.summary import stand_in
from agentreach.views.verdict import banner

GROUPS_IN_VIEW = 3


class DiffExplorer(Explorer):
    look = "diffs"

    case_id = traitlets.Unicode(None, allow_none=True)
    """The selected case. Set it to show another, or `observe` it to follow the clicks."""

    def __init__(
        self,
        actions: Actions,
        verdict: Verdict,
        diff: Diff,
        show_case: Callable[[CaseDiff], SideBySide],
    ) -> None:
        super().__init__(actions)
        self.verdict, self.diff, self._show_case = verdict, diff, show_case
        self.group: Group | None = None
        self.selected: SideBySide | None = None
        self._page = 0
        self._shown: list[CaseDiff] = []
        self._all = [(title, group) for title, groups in _sections(diff) for group in groups]
        self._show(
            "head",
            banner(verdict.verdict, verdict.headline, verdict.reasons),
            stand_in(diff.pairing.synthetic),
        )
        if self._all:
            self._on_group(0)
        else:
            self._show("groups", remark(diff.overview))

    def to_frame(self) -> pd.DataFrame:
        """The cases of the selected group."""
        return (self.group or self.diff).to_frame()

    def _still(self) -> Diff:
        return self.diff

    def _on_group(self, number: int) -> None:
        self.group = self._all[number][1]
        self._show("groups", self._group_items())
        self._on_page(0)
        self.case_id = self._shown[0].case_id

    def _on_page(self, number: int) -> None:
        self._page = number
        self._shown = self.group.cases[number * PAGE : (number + 1) * PAGE] if self.group else []
        self._draw_list()

    def _on_select(self, case: str) -> None:
        self.case_id = case

    @traitlets.validate("case_id")
    def _read_case(self, proposal: dict[str, Any]) -> str | None:
        id: str | None = proposal["value"]
        case = next((case for case in self._shown if case.case_id == id), None)
        self.selected = pair = None if id is None else self._show_case(case or self.diff.case(id))
        self._traces = {trace.id: trace for trace in (pair.a, pair.b)} if pair else {}
        return id

    @traitlets.observe("case_id")
    def _draw(self, _: object) -> None:
        self.decision = None
        self._show("main", _page(self.selected) if self.selected else None)
        self._draw_list()

    def _group_items(self) -> Iterator[Content]:
        """The first few of each section, so that all the sections are within reach."""
        for title, section in groupby(enumerate(self._all), lambda entry: entry[1][0]):
            groups = [(number, group) for number, (_, group) in section]
            items = [
                item(g is self.group, asking("group", number=n), _counted(g)) for n, g in groups
            ]
            yield tag("div.heading", title)
            yield items[:GROUPS_IN_VIEW]
            if rest := items[GROUPS_IN_VIEW:]:
                chosen = any(group is self.group for _, group in groups[GROUPS_IN_VIEW:])
                yield details(f"{len(rest):,} more", rest, open=chosen)

    def _draw_list(self) -> None:
        count = len(self.group.cases) if self.group else 0
        items = (
            item(
                case.case_id == self.case_id,
                asking("select", case=case.case_id),
                tag("div.cut", outcome_of(case), " ", case_title(case)),
                tag("div.quiet.cut", one_line(case.request, 120)),
            )
            for case in self._shown
        )
        key = {"data-key": f"{id(self.group)} {self._page}"}
        self._show("list", pager(self._page, count, count), tag("div", items, **key))


def _sections(diff: Diff) -> Iterator[tuple[str, list[Group]]]:
    in_order = groupby(diff.cases.briefs, lambda case: case.outcome)
    outcomes: dict[str, Cases] = {name: diff.cases.only(cases) for name, cases in in_order}
    flips = [Group(name, outcomes.pop(name)) for name in ("broken", "fixed") if name in outcomes]
    yield "Flipped", flips
    yield "Where cases first split", diff.groups[:MOST_GROUPS]
    yield "By the last tool call", diff.last_calls[:MOST_GROUPS]
    yield "Over the whole task", diff.habits[:MOST_GROUPS]
    yield "Not flipped", [Group(name, cases) for name, cases in outcomes.items()]


def _counted(group: Group) -> Markup:
    figures = [
        badge(f"{group.broken:,} broken", "bad") if group.broken else None,
        badge(f"{group.fixed:,} fixed", "good") if group.fixed else None,
        tag("span.quiet", say.counted(len(group.cases), "case")),
    ]
    return tag("div.group", tag("div", prose(group.what)), figures)


def _page(pair: SideBySide) -> Content:
    case = pair.case
    return [
        tag("h3", outcome_of(case), " ", case_title(case), **{"data-key": case.case_id}),
        both(pair, live=True),
    ]
