"""How an object of any layer shows itself in a notebook.

Drawing belongs to the views. An object only names its view, which is loaded when it is first
shown, so an agent process never loads it.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any, ClassVar

lazy import pandas as pd


def find_view(name: str) -> Callable[..., Any]:
    """The function of `agentreach.views` that is named as `module.function`."""
    module, _, function = name.rpartition(".")
    view: Callable[..., Any] = getattr(import_module(f"agentreach.views.{module}"), function)
    return view


class Shown:
    html_view: ClassVar[str]
    """The view that gives the object's HTML, as `module.function`."""

    def _repr_html_(self) -> str:
        return str(self._draw(self.html_view))

    def _draw(self, view: str, **options: Any) -> Any:
        return find_view(view)(self, **options)


class Tabular(Shown):
    """Text that is also a table. Unless it names another view, it shows its text."""

    html_view = "pictures.text_html"

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(self._records())

    def _records(self) -> list[dict[str, Any]]:
        """The rows of `to_frame`."""
        raise NotImplementedError

    def __str__(self) -> str:
        raise NotImplementedError

    def __repr__(self) -> str:
        return str(self)


class Ruling(Tabular):
    """True only when all is well, so that `if ws.gate(a, b): deploy()` does what it says."""

    @property
    def exit_code(self) -> int:
        raise NotImplementedError

    def __bool__(self) -> bool:
        return self.exit_code == 0


class Outlined(Shown):
    """Nodes and edges that draw themselves: a task graph or a workflow."""

    html_view = "pictures.outlined_html"

    def outline(self) -> dict[str, Any]:
        """`name`, `nodes` (`id`, `kind`, `label`, `hooks`) and `edges` (`from`, `to`, `label`)."""
        raise NotImplementedError

    def to_svg(self) -> str:
        return str(self._draw("pictures.outlined_svg"))

    def to_mermaid(self) -> str:
        return str(self._draw("pictures.outlined_mermaid"))
