"""The main job on the support desk: run, record, replay two prompts, and report."""

import runpy
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agentreach.demo import earlier_runs
from agentreach.demo.scenarios import scenarios, shop_rows
from agentreach.demo.stand_in import decide
from agentreach.demo.starter import FILES, notebook_files, write_missing
from agentreach.evaluation.cases import Case
from agentreach.process.files import write_text
from agentreach.protocol.canonical import canonical_json
from agentreach.protocol.documents import dump_yaml, read_text
from agentreach.protocol.errors import AgentreachError
from agentreach.protocol.messages import Message, ToolCall
from agentreach.protocol.users import ANONYMOUS
from agentreach.runtime.agent import Agent
from agentreach.tools.declaration import ToolContext
from agentreach.tools.parameters import InvalidArguments
from agentreach.tools.results import Result
from agentreach.workspace import Workspace

MARK = "# Written by `agentreach demo`."
AGENTS, CASES = "support_desk.py", "cases/support.yaml"
BATCHES = ("live", "shadow", "baseline", "candidate")
LIVE_EVERY = 5


@dataclass(frozen=True)
class Demo:
    verdict: Any
    html: Path
    notebook: Path

    def to_json(self) -> dict[str, Any]:
        return {"verdict": self.verdict.verdict, "html": self.html, "notebook": self.notebook}

    def __str__(self) -> str:
        return f"{self.verdict}\n\nReport: {self.html}\nThe two prompts are in {AGENTS}."


def run_demo(ws: Workspace, model: str | None = None, sample: int | None = None) -> Demo:
    for name in (AGENTS, CASES):
        if (ws.path / name).exists() and not read_text(ws.path / name).startswith(MARK):
            raise earlier_runs.in_the_way(f"a file {name}")
    earlier = earlier_runs.tasks_of(ws, BATCHES, lambda task: task["agent"] == "demo-support")
    write_missing(ws, {AGENTS: read_text(FILES / AGENTS), **notebook_files()})
    desk = runpy.run_path(str(ws.path / AGENTS))
    agents: dict[str, Agent] = {name: desk[name] for name in ("baseline", "candidate")}
    replayed = {name: agent.but(model=model or agent.model) for name, agent in agents.items()}
    earlier_runs.delete(ws, earlier)
    if not (ws.path / CASES).exists():
        desk["shop"].stock(shop_rows())
        cases = [_recorded_case(ws, case, list(agents.values())) for _, case in scenarios()]
        write_text(
            ws.path / CASES,
            f"{MARK} The shop and its customers are synthetic.\n" + dump_yaml(cases),
        )
    desk["shop"].stock(shop_rows())
    found = ws.cases(ws.path / CASES)
    # A real model words its writes freely, so those get a stub; its reads go to the real shop.
    fallbacks: Any = _fallbacks(agents["baseline"]) if model else {}
    for batch, agent in replayed.items():
        outcome = ws.replay(agent, found, batch=batch, sample=sample, **fallbacks)
        if outcome.model_failures == outcome.ran or outcome.stopped:
            raise AgentreachError(f"the model did not answer: {outcome.first_model_failure}")
    if not model:
        _serve_some_requests(ws, agents)
        ws.rescore("live", found)
    report = ws.report("baseline", "candidate")
    return Demo(ws.gate("baseline", "candidate"), report.html, report.notebook)


def _recorded_case(ws: Workspace, case: dict[str, Any], agents: list[Agent]) -> dict[str, Any]:
    """The case with every call that either prompt makes, answered by the real tools."""
    calls = {
        canonical_json([call["tool"], call["args"]]): call
        for agent in agents
        for call in _rehearse(agent, case["request"])
    }
    whole = Case.model_validate(case | {"recorded": list(calls.values())})
    redacted: dict[str, Any] = ws.redactor.vault().value(whole.to_json())
    return redacted


def _rehearse(agent: Agent, request: str) -> Iterator[dict[str, Any]]:
    messages = [Message("system", agent.instructions), Message("user", request)]
    while isinstance(call := decide(messages), ToolCall):
        tool = agent.tools_by_name[call.name]
        try:
            keywords, args = tool.parameters.validate(call.args)
        except InvalidArguments:
            return
        if name := tool.parameters.context_name:
            keywords[name] = ToolContext(call.name, args, ANONYMOUS, "", call.signature)
        result = Result.of(tool(**keywords))
        yield {"tool": call.name, "args": call.args, "result": result.data}
        messages.append(Message("tool", result.text))


def _fallbacks(agent: Agent) -> dict[str, Any]:
    effects = {tool.name: tool.contract.effect for tool in agent.tools}
    return {
        "live_reads": [name for name, effect in effects.items() if effect == "read"],
        "stubs": {name: {"done": True} for name, effect in effects.items() if effect == "write"},
    }


def _serve_some_requests(ws: Workspace, agents: dict[str, Agent]) -> None:
    """Live traffic on the real shop, with the candidate as its shadow."""
    for _, fields in list(scenarios())[::LIVE_EVERY]:
        case = Case.model_validate(fields)
        place: Any = {"user": case.end_user, "case_id": case.id, "tags": case.tags}
        ws.run(agents["baseline"], case.turns, shadow=agents["candidate"], **place)
    ws.wait_for_shadows()
