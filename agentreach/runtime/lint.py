"""Flag what makes tools hard for a model to use, or their policy wrong."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from difflib import SequenceMatcher
from itertools import combinations
from typing import Any

from agentreach.protocol.shown import Tabular
from agentreach.protocol.tokens import estimate_tokens
from agentreach.runtime.agent import Agent
from agentreach.runtime.run import Runnable
from agentreach.tools.declaration import Contract, Tool
from agentreach.tools.policy import Policy
from agentreach.tracing.store import TraceStore

MOST_TOOLS = 8
MOST_DESCRIPTION_TOKENS = 100
MOST_RESULT_TOKENS = 2000
FEWEST_TIMED_CALLS = 20
SHORTEST_USEFUL_TIMEOUT = 1.0
TIMEOUT_OVER_P99 = 1.5
FAR = 3


@dataclass(frozen=True)
class Finding:
    rule: str
    subject: str
    message: str


@dataclass(frozen=True, repr=False)
class Findings(Tabular):
    findings: list[Finding]

    @property
    def exit_code(self) -> int:
        return 1 if self.findings else 0

    def _records(self) -> list[dict[str, str]]:
        return [asdict(finding) for finding in self.findings]

    to_json = _records

    def __str__(self) -> str:
        lines = (f"{found.subject}: {found.message} [{found.rule}]" for found in self.findings)
        return "\n".join(lines) or "Nothing to flag."


def lint(agents: Sequence[Runnable], policy: Policy, traces: TraceStore) -> Findings:
    findings: list[Finding] = []
    tools: dict[str, Tool] = {}
    for agent in agents:
        # No model chooses among a graph's tools, and a router's are checked when it is built.
        if isinstance(chooser := getattr(agent, "fallback", agent), Agent):
            findings += _lint_agent(chooser.name, chooser.tools_by_name)
        tools |= getattr(agent, "tools_by_name", {})
    for tool in tools.values():
        _ = tool.definition  # Refuses parameters with no schema, as a run would.
        findings += _lint_description(tool)
        findings += _lint_duration(tool.name, policy.contract(tool.name, tool.contract))
    if agents:
        findings += _lint_policy(policy, tools)
    findings += _lint_traces(traces, tools, policy)
    return Findings(list(dict.fromkeys(findings)))


def _lint_agent(name: str, tools: Mapping[str, Tool]) -> Iterator[Finding]:
    if len(tools) > MOST_TOOLS:
        advice = f"has {len(tools)} tools; past {MOST_TOOLS}, models choose worse. Split it."
        yield Finding("too-many-tools", name, advice)
    for first, second in combinations(sorted(tools), 2):
        if _look_alike(first, second):
            yield Finding("look-alike-names", first, f"is easily confused with {second}.")


def _look_alike(first: str, second: str) -> bool:
    def words(name: str) -> list[str]:
        parts = re.findall("[A-Z]?[a-z]+|[A-Z]+", name)
        stems = {part.lower().removesuffix("s") for part in parts} - {"info", "detail", "data"}
        return sorted(
            "get" if stem in ("fetch", "query", "lookup", "find") else stem for stem in stems
        )

    return words(first) == words(second) or SequenceMatcher(None, first, second).ratio() >= 0.9


def _lint_description(tool: Tool) -> Iterator[Finding]:
    tokens = estimate_tokens(tool.description)
    if tokens > MOST_DESCRIPTION_TOKENS:
        advice = f"its description is about {tokens} tokens, paid on every turn. Shorten it."
        yield Finding("long-description", tool.name, advice)
    elif not tokens:
        yield Finding("no-description", tool.name, "has no docstring to say when to use it.")


def _lint_duration(name: str, contract: Contract) -> Iterator[Finding]:
    expected = contract.expected_duration
    if expected and contract.timeout < TIMEOUT_OVER_P99 * expected:
        advice = f"usually takes {expected:g} s, but times out after {contract.timeout:g} s."
        yield Finding("timeout", name, advice)


def _lint_policy(policy: Policy, tools: Mapping[str, Tool]) -> Iterator[Finding]:
    domains = {policy.contract(name, tool.contract).domain for name, tool in tools.items()}
    for name in [*(policy.tools.keys() - tools.keys()), *(policy.domains.keys() - domains)]:
        yield Finding(
            "unused-policy", name, "is in agentreach.yaml but matches none of these tools."
        )


def _lint_traces(
    traces: TraceStore, tools: Mapping[str, Tool], policy: Policy
) -> Iterator[Finding]:
    for row in traces.rows(
        """SELECT tool, arg_max(result, strlen(result)) AS largest,
            count(latency_ms) FILTER (answered_by = 'tool' AND attempts = 1) AS timed,
            quantile_cont(latency_ms / 1000, 0.99)
                FILTER (answered_by = 'tool' AND attempts = 1) AS p99
        FROM tool_calls WHERE tool IS NOT NULL GROUP BY tool ORDER BY tool"""
    ):
        tool = tools.get(row["tool"])
        if (tool or not tools) and (tokens := estimate_tokens(row["largest"])) > MOST_RESULT_TOKENS:
            advice = f"returned about {tokens:,} tokens, re-sent on every later turn. Return less."
            yield Finding("large-result", row["tool"], advice)
        if tool and row["timed"] >= FEWEST_TIMED_CALLS:
            yield from _lint_timeout(
                tool.name, policy.contract(tool.name, tool.contract).timeout, row
            )


def _lint_timeout(name: str, timeout: float, row: Mapping[str, Any]) -> Iterator[Finding]:
    fitting = max(TIMEOUT_OVER_P99 * row["p99"], SHORTEST_USEFUL_TIMEOUT)
    if timeout > FAR * fitting or timeout < 1.1 * row["p99"]:
        advice = (
            f"times out after {timeout:g} s, but the P99 of {row['timed']:,} calls is "
            f"{row['p99']:.3g} s. Try {fitting:.2g} s."
        )
        yield Finding("timeout", name, advice)
