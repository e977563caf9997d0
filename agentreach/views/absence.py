"""Let a notebook run to its end when the batches that it is about are not there."""

from collections.abc import Sequence
from typing import Any

lazy from IPython.display import publish_display_data

from agentreach.analysis import wording as say
from agentreach.analysis.summary import Batches
from agentreach.views.html import card, notice, prose
from agentreach.views.summary import batches


class Nothing:
    """Stands in for a workspace and for whatever is asked of it, and shows nothing."""

    def __getattr__(self, name: str) -> Nothing:
        if name.startswith("_"):
            raise AttributeError(name)
        return self

    def __call__(self, *arguments: Any, **options: Any) -> Nothing:
        return self

    def _ipython_display_(self) -> None:
        pass


def explain_missing(missing: Sequence[str], present: Batches, advice: str) -> Nothing:
    text = (
        f"This workspace has no batch {say.listed(missing)}, so there is nothing to show. {advice} "
        "Then set the parameters in the first cell, and run the notebook again."
    )
    html = card(None, notice(prose(text))) + (batches(present) if present.rows else "")
    shown = {"text/plain": text, "text/html": str(html)}
    publish_display_data(shown)  # type: ignore[no-untyped-call]
    return Nothing()
