"""Lists of ledger rows, worded once for both the terminal and the page."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, overload

from agentreach.analysis.result import Result
from agentreach.analysis.wording import UNKNOWN, aligned, dollars, number, percent, shortened
from agentreach.tracing.store import Row

ROWS_PRINTED = 31


def tokens(count: float | None, estimated: bool) -> str:
    return f"~{number(count)}" if estimated and count else number(count)


def spent(cost_usd: float | None, known_cost_usd: float | None) -> str:
    if cost_usd is None and known_cost_usd:
        return f"at least {dollars(known_cost_usd)}"
    return dollars(cost_usd)


def cell(row: Row, column: str) -> str:
    value = row[column]
    if column == "cost_usd":
        return spent(value, row.get("known_cost_usd"))
    if column.endswith("tokens"):
        return tokens(value, row.get("estimated", False))
    if column == "share":
        return percent(value)
    if isinstance(value, bool):
        return "yes" if value else "no"
    if value is None:
        return UNKNOWN if column in ("used", "day", "model") else "(none)"
    return number(value) if isinstance(value, int | float) else shortened(str(value), 70)


@dataclass(frozen=True, repr=False)
class Table(Result, Sequence[Row]):
    """Rows that show themselves. Only the first are drawn; `to_frame()` has them all."""

    html_view = "cost.table_html"

    title: str
    rows: list[Row]
    columns: dict[str, str]
    """The heading of each column that is shown."""
    text_columns: int = 1
    if_empty: str = "No model calls."

    def __len__(self) -> int:
        return len(self.rows)

    @overload
    def __getitem__(self, index: int) -> Row: ...
    @overload
    def __getitem__(self, index: slice) -> list[Row]: ...
    def __getitem__(self, index: Any) -> Any:
        return self.rows[index]

    def to_json(self) -> list[Row]:
        return self.rows

    def _records(self) -> list[Row]:
        return self.rows

    def chart(self) -> Any:
        return self._draw("cost_charts.table_chart")

    def cells(self, most: int) -> list[list[str]]:
        return [[cell(row, column) for column in self.columns] for row in self.rows[:most]]

    def footnote(self, most: int) -> str:
        if len(self.rows) > most:
            return (
                f"The first {most} of {len(self.rows):,} rows; JSON and to_frame() have them all."
            )
        return "" if self.rows else self.if_empty

    def __str__(self) -> str:
        lines = [list(self.columns.values()), *self.cells(ROWS_PRINTED)]
        body = aligned(lines, self.text_columns) if self.rows else ""
        return "\n".join(filter(None, [self.title, body, self.footnote(ROWS_PRINTED)]))
