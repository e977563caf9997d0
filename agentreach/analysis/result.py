"""What every result can do: print itself, give JSON and a table, and draw itself.

Drawing belongs to the layer above. A result only names its views, and the workspace supplies the
function that finds them, so nothing here loads plotly or builds HTML.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    import pandas as pd


class Result:
    """Subclass as `@dataclass(frozen=True, repr=False)`, and define `__str__`."""

    html_view: ClassVar[str]
    """The view that gives the result's HTML, as `module.function`."""
    find_view: ClassVar[Callable[[str], Callable[..., Any]]]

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

    def _repr_html_(self) -> str:
        return str(self._draw(self.html_view))

    def _draw(self, view: str, **options: Any) -> Any:
        return Result.find_view(view)(self, **options)
