"""What every result can do: print itself, give JSON and a table, and draw itself."""

from typing import TYPE_CHECKING, Any

from agentreach.process.progress import waiting
from agentreach.protocol.shown import Shown

if TYPE_CHECKING:
    import pandas as pd


class Result(Shown):
    """Subclass as `@dataclass(frozen=True, repr=False)`, and define `html_view` and `__str__`."""

    def _draw(self, view: str, **options: Any) -> Any:
        with waiting("Drawing"):
            return super()._draw(view, **options)

    def to_json(self) -> Any:
        raise NotImplementedError

    def to_frame(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self._records())

    def _records(self) -> list[dict[str, Any]]:
        """The rows of `to_frame`."""
        raise NotImplementedError

    def __str__(self) -> str:
        raise NotImplementedError

    def __repr__(self) -> str:
        return str(self)
