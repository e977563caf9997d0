"""Functions as people write them: with deferred annotations, or differing in one constant."""

import copy
import subprocess
import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, NewType

import pytest
from pydantic import BaseModel
lazy from no_such_module import Missing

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


type Call = ar.ToolContext
type MaybeCall = Call | None
type Box[Item] = list[Item]
type Order = _Order


class _Order(BaseModel):
    number: int


@dataclass
class Holder:
    call: ar.ToolContext


class OwnContext(ar.ToolContext): ...


def taking(hint):
    def who(call: hint):
        """Say who calls."""
        return call.user.id

    return ar.tool(effect="read")(who)


@pytest.mark.parametrize(
    "hint", [Call, MaybeCall, Call | None, Annotated[Call | None, "x"], NewType("Own", Call)]
)
def test_the_context_is_never_the_models_to_fill_however_its_type_is_written(tmp_path, hint):
    def decide(messages):
        return ar.ToolCall("who", {}) if messages[-1].role == "user" else messages[-1].text

    agent = ar.Agent("a", ar.FunctionModel(decide), tools=[who := taking(hint)])
    assert who.definition.parameters["properties"] == {}
    assert '"u7"' in ar.Workspace(tmp_path).run(agent, "Who?", user=ar.User("u7")).output


@pytest.mark.parametrize("hint", [list[Call], Box[ar.ToolContext], Holder, OwnContext])
def test_a_context_inside_another_type_is_refused(hint):
    with pytest.raises(ar.BadInput, match="must be a tool's own parameter"):
        _ = taking(hint).definition


def test_an_alias_of_a_lone_model_gives_the_models_own_fields():
    assert taking(Order).definition == taking(_Order).definition


def test_a_lazy_import_that_fails_matters_only_in_a_parameter_and_lint_says_so(tmp_path):
    def returns(amount: int) -> Missing: ...
    def takes(amount: Missing): ...

    assert list(ar.tool(effect="read")(returns).definition.parameters["properties"]) == ["amount"]
    agent = ar.Agent("a", ar.FunctionModel(str), tools=[ar.tool(effect="read")(takes)])
    with pytest.raises(ar.BadInput, match=r"no JSON Schema.*no_such_module"):
        ar.Workspace(tmp_path).lint(agent)


@ar.tool(effect="read")
def named(): ...


def test_a_copy_of_a_modules_tool_is_another_tool():
    twin = copy.copy(named)
    twin.name = "other"
    assert (named.name, twin.function) == ("named", named.function)


POOL = """
import multiprocessing
import agentreach as ar

@ar.tool(effect="read")
def double(amount: int) -> int:
    return 2 * amount

def decide(messages):
    return ar.ToolCall("double", {"amount": 2}) if messages[-1].role == "user" else "Done."

def work(ws, agent):
    return ws.run(agent, "Twice 2?").status

if __name__ == "__main__":
    ws, agent = ar.Workspace(), ar.Agent("a", ar.FunctionModel(decide), tools=[double])
    work(ws, agent)
    with multiprocessing.Pool(2) as pool:
        print(*pool.starmap(work, [(ws, agent)] * 2))
    print(*ws.traces.rows("SELECT count(*) AS calls FROM tool_calls WHERE status = 'ok'"))
"""


def test_a_workspace_and_an_agent_can_be_sent_to_other_processes_and_nothing_warns(tmp_path):
    (tmp_path / "pool.py").write_text(POOL)
    command = [sys.executable, "-W", "always::ResourceWarning", "pool.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("done done\n{'calls': 3}\n", "")
