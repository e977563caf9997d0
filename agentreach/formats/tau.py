"""Result files of tau-bench and tau2-bench."""

from collections.abc import Iterator
from typing import Any

from agentreach.dialects import openai_chat, parts
from agentreach.formats.conversations import converse
from agentreach.formats.records import reading
from agentreach.formats.runs import Happening, Note, Run, Said, Score, amount, milliseconds, seconds
from agentreach.protocol.canonical import digest, dump_json, fingerprint, plain
from agentreach.protocol.errors import BadInput
from agentreach.protocol.messages import Message, Reply, ToolCall
from agentreach.tracing.observed import ModelCall, ToolRun

_FINISHED = (None, "user_stop", "agent_stop")


def is_tau(record: dict[str, Any]) -> bool:
    return "traj" in record or {"task_id", "reward", "trial"} <= record.keys()


def is_tau2(record: dict[str, Any]) -> bool:
    return "simulations" in record


def read_tau(record: dict[str, Any]) -> Iterator[Run]:
    messages = openai_chat.read_messages(record["traj"])
    happenings = converse(messages, None, None)
    run = Run("tau-bench", fingerprint(record), list(happenings))
    run.fields["case_id"] = _case_id(record)
    run.attributes["trial"] = record.get("trial")
    # The file does not name its domain, but the policy's title does.
    title = messages[0].text[:40].lower() if messages else ""
    run.suite = next(
        (domain for domain in ("airline", "retail") if f"{domain} agent" in title), None
    )
    run.scores = _scores(record["reward"])
    if error := (record.get("info") or {}).get("error"):
        run.status, run.reason = "failed", str(error)
    yield run


def _case_id(record: dict[str, Any]) -> str:
    if isinstance(task_id := record["task_id"], float) and task_id.is_integer():
        task_id = int(task_id)
    if not isinstance(task_id, str | int):
        raise BadInput("task_id must be text or a whole number")
    return str(task_id)


def _scores(reward: Any, unmet: str = "") -> list[Score]:
    if reward is None:
        return []
    if not isinstance(reward, int | float) or not abs(reward) < 1e18:
        raise BadInput("the reward must be a number")
    passed = abs(reward - 1) <= 1e-6
    return [Score("reward", passed, float(reward), "" if passed else unmet)]


def _unmet(marks: dict[str, Any]) -> Iterator[str]:
    """The checks of a tau2 reward that did not hold, in words."""

    def failed(checks: str, flag: str = "met") -> list[dict[str, Any]]:
        return [c for c in parts.as_objects(marks.get(checks), checks) if c.get(flag) is False]

    if (marks.get("db_check") or {}).get("db_match") is False:
        yield "the database did not end as expected"
    for check in failed("env_assertions"):
        yield f"{(check.get('env_assertion') or {}).get('func_name')} did not hold"
    for check in failed("communicate_checks"):
        yield f"never told the user {check.get('info')}"
    for check in failed("action_checks", "action_match"):
        action = check.get("action") or {}
        yield f"expected the call {action.get('name')}({dump_json(plain(action.get('arguments')))})"


def read_tau2(record: dict[str, Any]) -> Iterator[Run]:
    info = record.get("info") or {}
    tasks = {str(task["id"]): task for task in parts.as_objects(record.get("tasks"), "the tasks")}
    for number, simulation in enumerate(parts.as_objects(record["simulations"], "simulations"), 1):
        with reading(place := f"simulation {number}"):
            run = _read_simulation(simulation, info, tasks.get(_case_id(simulation), {}))
        run.place = place
        yield run


def _read_simulation(simulation: dict[str, Any], info: dict[str, Any], task: dict[str, Any]) -> Run:
    agent, environment = info.get("agent_info") or {}, info.get("environment_info") or {}
    policy = simulation.get("policy") or environment.get("policy")
    # With no user, the request is a ticket in the system prompt.
    ticket = task.get("ticket") if "solo" in str(agent.get("implementation")) else None
    instructions = f"{policy}\n\n<ticket>\n{ticket}\n</ticket>" if policy and ticket else policy
    wire = parts.as_objects(simulation["messages"], "the messages")
    tools = environment.get("tool_defs")
    tools = list(tools.values()) if isinstance(tools, dict) else tools
    asking = ModelCall(
        None, None, instructions, tools and parts.read_tools(tools), agent.get("llm")
    )
    run = Run("tau2-bench", fingerprint(simulation), list(_happenings(wire, asking)))
    run.fields = {
        "case_id": _case_id(simulation),
        "agent": agent.get("implementation"),
        "request": ticket,
        "prompt_version": policy and digest(policy),
    }
    run.attributes = {
        "trial": simulation.get("trial"),
        "partial_instructions": True,
        "user_cost_usd": amount(simulation.get("user_cost"), "user_cost") or None,
        **_user_usage(wire),
    }
    run.suite = environment.get("domain_name")
    run.labels = lambda: {"id": simulation.get("id")}
    marks = simulation.get("reward_info") or {}
    run.scores = _scores(marks.get("reward"), "; ".join(_unmet(marks)))
    run.started, run.ended = (seconds(simulation.get(key)) for key in ("start_time", "end_time"))
    if (reason := simulation.get("termination_reason")) not in _FINISHED:
        run.status = "failed"
        run.error_code = "ERR_STEP_LIMIT" if reason == "max_steps" else None
    run.reason = reason or run.reason
    return run


def _user_usage(wire: list[dict[str, Any]]) -> dict[str, int]:
    used = [m["usage"] for m in wire if m.get("role") == "user" and m.get("usage")]
    names = {"user_input_tokens": "prompt_tokens", "user_output_tokens": "completion_tokens"}
    return {
        name: sum(parts.count(usage, key) or 0 for usage in used)
        for name, key in names.items()
        if used
    }


def _happenings(wire: list[dict[str, Any]], asking: ModelCall) -> Iterator[Happening]:
    before: float | None = None
    asked: list[ToolCall] = []
    for number, entry in enumerate(wire):
        with reading(f"message {number + 1}"):
            time = seconds(entry.get("timestamp"))
            for one in entry.get("tool_messages") or [entry]:
                message = openai_chat.read_message({**one, "tool_call_id": one.get("id")})
                asked = list(message.tool_calls) or asked
                if message.role == "tool":
                    yield from _result(one, message, asked, before, time)
                elif message.role == "assistant" and not _is_greeting(one, number):
                    yield _model_call(one, message, asking, before, time)
                elif not message.tool_calls:
                    yield Said(message, time)
        before = time


def _is_greeting(entry: dict[str, Any], number: int) -> bool:
    return number == 0 and not entry.get("usage") and not entry.get("tool_calls")


def _model_call(
    entry: dict[str, Any],
    message: Message,
    asking: ModelCall,
    start: float | None,
    end: float | None,
) -> ModelCall:
    raw = entry.get("raw_data") or {}
    stop = parts.settle_stop(openai_chat.read_stop(raw.get("finish_reason")), message)
    usage = openai_chat.read_usage(entry.get("usage"))
    reply = Reply(message, usage, stop, None, amount(entry.get("cost"), "a cost"))
    time, latency = start or end, milliseconds(start, end)
    return ModelCall(None, reply, asking.instructions, asking.tools, asking.model, time, latency)


def _result(
    entry: dict[str, Any],
    message: Message,
    asked: list[ToolCall],
    start: float | None,
    end: float | None,
) -> Iterator[Happening]:
    same_id = (call for call in asked if call.id == message.tool_call_id)
    if not (call := next(same_id, asked[0] if asked else None)):
        raise BadInput("is a result that no call asked for")
    asked.remove(call)
    if entry.get("requestor") == "user":
        # The agent never sees what the simulated user does with their own tools.
        facts = {"tool": call.name, "args": call.args, "result": message.text}
        yield Note("user_tool_call", facts, end)
    else:
        error = message.text if entry.get("error") else None
        yield ToolRun(call, message.text, error, start or end, milliseconds(start, end))
        yield Said(message, end)
