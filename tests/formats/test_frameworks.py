"""The recipes of docs/guides/own-agent.md, with the real frameworks and a scripted model."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import agentreach as ar
from tests.provider_server import Provider, completion

PAGE = (Path(__file__).parents[2] / "docs/guides/own-agent.md").read_text("utf-8")
QUIET = {"LANGSMITH_TRACING": "false", "PYDANTIC_AI_NO_VERSION_CHECK": "1"}


@pytest.fixture(scope="module")
def python(missing):
    python = os.environ.get("AGENTREACH_TEST_FRAMEWORKS_PYTHON", sys.executable)
    names = "langchain langchain_openai openinference pydantic_ai opentelemetry.sdk"
    check = f"import importlib.util as u; assert all(map(u.find_spec, {names!r}.split()))"
    if subprocess.run([python, "-c", check], capture_output=True).returncode:
        missing("needs LangGraph and pydantic-ai in AGENTREACH_TEST_FRAMEWORKS_PYTHON")
    return python


def answer(body):
    """Both models look orders up, except that gpt-4.1 asks a question about order 1043."""
    last = body["messages"][-1]
    if last["role"] == "tool":
        return completion("It has shipped.")
    order = re.search(r"\d+", last["content"])[0]
    if (body["model"], order) == ("gpt-4.1", "1043"):
        return completion("Which account?")
    return completion(None, ("query_order", {"order_id": order}, "call_1"))


def seen(body):
    said = [
        (m["role"], m.get("content") or "", len(m.get("tool_calls", ()))) for m in body["messages"]
    ]
    tools = [tool["function"] for tool in body["tools"]]
    return json.dumps(
        [said, [(t["name"], t["description"], t["parameters"]) for t in tools]], sort_keys=True
    )


@pytest.mark.parametrize("batch", ["langgraph", "pydantic"])
def test_a_real_agents_spans_are_imported_asked_again_and_reported(python, cli, tmp_path, batch):
    for name, source in re.findall(r"<!-- file: (\S+) -->\n```python\n(.*?)```", PAGE, re.DOTALL):
        (tmp_path / name).write_text(source, encoding="utf-8")
    run, *commands = [
        shlex.split(line)[1:] for line in re.findall(rf"^\$ (.*{batch}.*)", PAGE, re.M)
    ]
    with Provider() as provider:
        provider.always = answer
        env = QUIET | {"OPENAI_BASE_URL": f"{provider.url}/v1", "OPENAI_API_KEY": "unused"}
        subprocess.run([python, *run], cwd=tmp_path, env=os.environ | env, check=True)
        imported, _, report = [cli(tmp_path, *words, "--json", env=env).json for words in commands]
    counts = [imported[name] for name in ("tasks", "model_calls", "tool_calls", "replayable")]
    assert (counts, imported["lacking"]) == ([2, 4, 2, 2], {})
    contexts = [seen(request.body) for request in provider.requests]
    assert sorted(contexts[4:]) == sorted(contexts[:4])
    diff = ar.Workspace(tmp_path).diff(batch, f"{batch}-4.1").to_json()
    assert (diff["contexts_in_common"], diff["changed_decisions"]) == (4, 1)
    assert "1043" in (tmp_path / report["html"]).read_text("utf-8")
