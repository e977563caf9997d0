"""What checks and operations return: lines of text that are also rows."""

from typing import TYPE_CHECKING, Any

from agentreach.protocol.shown import Shown

if TYPE_CHECKING:
    import pandas as pd


class Rows(Shown):
    html_view = "pictures.rows_html"

    def rows(self) -> list[dict[str, Any]]:
        raise NotImplementedError

    def to_frame(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self.rows())

    def __repr__(self) -> str:
        return str(self)
