"""Functions as people write them: with deferred annotations, or differing in one constant."""

from typing import TYPE_CHECKING

import pytest

import agentreach as ar
from agentreach.runtime.versions import code_version

if TYPE_CHECKING:
    from typing import Any as Unimported


def test_a_function_agent_may_name_types_that_are_not_imported(tmp_path):
    @ar.tool(effect="read")
    def double(amount: int, context: ar.ToolContext) -> Unimported:
        """Double an amount."""
        return 2 * amount

    def answer(request: Unimported, history: list[Unimported]) -> Unimported:
        return str(double(amount=21))

    assert list(double.definition.parameters["properties"]) == ["amount"]
    assert ar.Workspace(tmp_path).run(ar.FunctionAgent(answer), "Twice 21?").output == "42"


def test_nodes_and_states_may_name_types_that_are_not_imported(tmp_path):
    def greet(request: Unimported) -> Unimported:
        return f"Hello, {request}."

    def count(data: Unimported) -> Unimported:
        return {"n": 1}

    ws = ar.Workspace(tmp_path)
    assert ws.run(ar.Graph("g", [ar.Node.function("greet", greet)]), "you").output == {
        "greet": "Hello, you."
    }
    assert ws.run(ar.Workflow("w", [ar.State("count", count)]), {}).status == "done"


def test_a_tools_parameter_of_an_unknown_type_is_refused_by_name():
    def bare(amount: Unimported): ...
    def nested(amounts: list[Unimported]): ...
    def quoted(amount: "Unimported"): ...  # noqa: UP037

    for function in (bare, nested, quoted):
        with pytest.raises(ar.BadInput, match=r"no JSON Schema.*Unimported"):
            _ = ar.tool(effect="read")(function).definition


def test_functions_that_differ_in_a_small_constant_have_different_versions():
    functions = [
        lambda data: data["n"] > 1,
        lambda data: data["n"] > 2,
        lambda data: data["n"] > -1,
        lambda data: data["n"] > 1000,
        lambda data: data["n"] > True,
        lambda data: data["n"] > False,
        lambda data: data["n"] > "",
    ]
    assert len({code_version([function]) for function in functions}) == len(functions)
