"""Two ledgers side by side, and the waterfall between them."""

from dataclasses import asdict, dataclass
from typing import Any

from agentreach.analysis.cost.report import Cost, read_cost
from agentreach.analysis.cost.selection import Selection
from agentreach.analysis.cost.waterfall import Move, explain_difference
from agentreach.analysis.result import Result
from agentreach.analysis.wording import aligned, counted, dollars, percent
from agentreach.pricing import PriceList
from agentreach.protocol.errors import BadInput
from agentreach.tracing.store import Row, TraceStore

MOST_TOOLS_NAMED = 6
MOST_UNPRICED = 0.05
"""With more of a side's model calls unpriced than this, the waterfall is in tokens."""


@dataclass(frozen=True, repr=False)
class CostChange(Result):
    html_view = "cost.change_html"

    baseline: Cost
    candidate: Cost
    unit: str
    """`usd`, or `tokens` (input and output) when a side's cost is unknown."""
    before: float
    after: float
    waterfall: list[Move]
    """Adds up to `difference`."""
    matched_by: str
    """What made tasks alike when the task mix was told from the other causes."""

    @property
    def difference(self) -> float:
        return self.after - self.before

    @property
    def estimated(self) -> bool:
        return self.baseline.estimated or self.candidate.estimated

    @property
    def tools(self) -> list[Row]:
        """The input tokens that each tool's results carried on each side, heaviest first."""
        a, b = (
            {e.tool: e.input_tokens for e in side.sources if e.source == "tool_result"}
            for side in (self.baseline, self.candidate)
        )
        names = sorted(a | b, key=lambda tool: (-max(a.get(tool, 0), b.get(tool, 0)), tool or ""))
        return [{"tool": n, "baseline": a.get(n, 0), "candidate": b.get(n, 0)} for n in names]

    def chart(self) -> Any:
        """The waterfall, as a plotly figure."""
        return self._draw("cost_charts.waterfall_chart")

    def tool_chart(self) -> Any:
        """Tokens carried by each tool's results on both sides, as a plotly figure."""
        return self._draw("cost_charts.tool_chart")

    def worded(self, amount: float, signed: bool = False) -> str:
        text = dollars(abs(amount)) if self.unit == "usd" else f"{abs(amount):,.0f}"
        return ("-" if amount < 0 else "+" if signed and amount else "") + text

    @property
    def unit_name(self) -> str:
        if self.unit == "usd":
            return "US dollars"
        return "estimated tokens" if self.estimated else "tokens"

    @property
    def causes(self) -> list[tuple[str, float]]:
        """The waterfall by name, with the tools that moved least taken together."""
        moves = [move for move in self.waterfall if move.amount or move.cause != "tool_result"]
        minor = [move for move in moves if move.cause == "tool_result"][MOST_TOOLS_NAMED:]
        causes = [(move.name, move.amount) for move in moves]
        if len(minor) > 1:
            first = moves.index(minor[0])
            others = (f"{len(minor)} other tools' results", sum(move.amount for move in minor))
            causes[first : first + len(minor)] = [others]
        return causes

    @property
    def title(self) -> str:
        return f"Why the bill moved: {self.baseline.selection} → {self.candidate.selection}"

    @property
    def headline(self) -> str:
        unit = "" if self.unit == "usd" else f" {self.unit_name}"
        share = f", {percent(self.difference / self.before, signed=True)}" if self.before else ""
        text = f"{self.worded(self.before)} → {self.worded(self.after)}{unit}"
        text += f" ({self.worded(self.difference, signed=True)}{share})."
        largest = max(self.waterfall, key=lambda move: abs(move.amount))
        cause = f" The largest cause is {largest.name}: {self.worded(largest.amount, signed=True)}."
        return text + (cause if largest.amount else "")

    @property
    def cells(self) -> list[list[str]]:
        lines = [*self.causes, ("difference", self.difference)]
        return [[name, self.worded(amount, signed=True)] for name, amount in lines]

    @property
    def notes(self) -> list[str]:
        unpriced = counted(
            self.baseline.unpriced_calls + self.candidate.unpriced_calls, "model call"
        )
        notes = []
        if self.unit == "tokens":
            notes.append(f"In input and output tokens, since the cost of {unpriced} is unknown.")
        elif self.baseline.cost_usd is None or self.candidate.cost_usd is None:
            notes.append(f"This leaves out {unpriced} of unknown cost.")
        if self.estimated:
            notes.append("Where no usage was reported, tokens are estimated from the trace's text.")
        if self.baseline.synthetic or self.candidate.synthetic:
            notes.append("A synthetic stand-in answered, not a real model.")
        if self.matched_by == "nothing":
            return [
                *notes,
                "No tasks are alike by case, agent or tags, so the mix is not measured.",
            ]
        return [*notes, f"Tasks are compared with their like by {self.matched_by}."]

    def to_json(self) -> dict[str, Any]:
        names = (
            "unit",
            "before",
            "after",
            "difference",
            "estimated",
            "matched_by",
            "notes",
            "tools",
        )
        return {
            **{name: getattr(self, name) for name in names},
            "waterfall": [asdict(move) for move in self.waterfall],
            "baseline": self.baseline.to_json(),
            "candidate": self.candidate.to_json(),
        }

    def _records(self) -> list[Row]:
        return [asdict(move) | {"unit": self.unit} for move in self.waterfall]

    def __str__(self) -> str:
        return "\n".join([self.title, self.headline, "", aligned(self.cells, 1), "", *self.notes])


def read_change(store: TraceStore, prices: PriceList, a: Selection, b: Selection) -> CostChange:
    with store.connect():
        sides = read_cost(store, prices, a), read_cost(store, prices, b)
        for side in sides:
            if not side.tasks:
                raise BadInput(f"no task in {store.folder} matches: {side.selection}")
        usd = all(
            side.known_cost_usd is not None
            and side.unpriced_calls <= MOST_UNPRICED * side.model_calls
            for side in sides
        )
        before, after = (
            (side.known_cost_usd or 0.0) if usd else side.input_tokens + side.output_tokens
            for side in sides
        )
        moves, basis = explain_difference(store, (a, b), (before, after), usd)
    return CostChange(*sides, "usd" if usd else "tokens", before, after, moves, basis)
