"""What every result can do: print itself, give JSON and a table, and draw itself."""

from typing import Any

from agentreach.process.progress import waiting
from agentreach.protocol.shown import Tabular


class Result(Tabular):
    """Subclass as `@dataclass(frozen=True, repr=False)`, and define `html_view` and `__str__`."""

    def _draw(self, view: str, **options: Any) -> Any:
        with waiting("Drawing"):
            return super()._draw(view, **options)

    def to_json(self) -> Any:
        raise NotImplementedError
