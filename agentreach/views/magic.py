"""`%%agentreach`: SQL on the traces, in a notebook's cell."""

from collections.abc import Callable
from typing import Any

import duckdb
from IPython.core.error import UsageError
from IPython.core.getipython import get_ipython
lazy import pandas as pd

from agentreach.protocol.errors import AgentreachError


def keep_dollars_as_text(shell: Any = None) -> None:
    """Else Jupyter typesets whatever lies between two dollar signs in a DataFrame."""
    shell = shell or get_ipython()
    # By name, since a report that shows no DataFrame is a second quicker without pandas.
    for module in ("pandas", "pandas.core.frame") if shell else ():
        shell.display_formatter.formatters["text/html"].for_type_by_name(module, "DataFrame", _html)


def _html(frame: Any) -> Any:
    with pd.option_context("display.html.use_mathjax", False):
        return frame._repr_html_()


def register(shell: Any, open_workspace: Callable[[str], Any]) -> None:
    def agentreach(line: str, query: str) -> Any:
        """Run SQL on the traces of `ws`, or else of `workspace` or the current folder.

        `$name` is bound to the variable of that name. `%%agentreach NAME` keeps the DataFrame.
        """
        variables, name = shell.user_ns, line.strip()
        if name and not name.isidentifier():
            raise UsageError(f"{name!r} is not a variable's name; the query goes on the next line")
        try:
            ws = variables.get("ws")
            ws = ws if hasattr(ws, "sql") else open_workspace(variables.get("workspace", "."))
            frame = ws.sql(query, _parameters(query, variables))
        except AgentreachError as error:
            raise UsageError(str(error)) from None
        if name:
            variables[name] = frame
        return frame

    keep_dollars_as_text(shell)
    shell.register_magic_function(agentreach, "cell")


def _parameters(query: str, variables: dict[str, Any]) -> dict[str, Any]:
    try:
        statements = duckdb.extract_statements(query)
    except duckdb.Error:
        return {}  # Running it says what is wrong.
    names = {name for statement in statements for name in statement.named_parameters}
    if missing := sorted(names - variables.keys()):
        raise UsageError(f"the query has ${missing[0]}, but there is no variable of that name")
    return {name: variables[name] for name in names}
