"""The words of the reference that no docstring holds."""

TABLES = {
    "tasks": ("One row for each task, kept up to date.", ["task_starts"]),
    "decisions": ("One row for each model call.", ["steps"]),
    "tool_calls": ("One row for each tool call that has a result.", ["steps"]),
    "messages": (
        "Every message of every task, once. A decision's `parent` links lead through its history.",
        ["steps"],
    ),
    "transitions": ("One row for each change of state.", ["transitions"]),
    "scores": ("One row for each check of a task.", ["scores"]),
    "notes": ("Retries, approvals, operators' actions and the like.", ["notes"]),
    "definitions": ("Instructions and tool definitions, stored once.", ["definitions"]),
    "bills": (
        "One row for the decisions of a thread that share a purpose, a model and a price. "
        "It is worked out as tasks load.",
        [],
    ),
    "ledger": ("Each row of `bills`, [split by source](methods.md#the-ledger).", []),
}

_BILLED = {
    **dict.fromkeys(["batch", "task_id", "mode", "first_load"], "As in `tasks`."),
    **dict.fromkeys(["purpose", "reused", "model"], "As in `decisions`."),
    "price_version": "As in `decisions`. Without one, every cost is NULL.",
    "estimated": "Whether input or output tokens were not reported, and so were estimated.",
    **dict.fromkeys(
        ["input_tokens", "output_tokens", "output_cost_usd"], "The sum over the decisions."
    ),
    "cached_input_tokens": "Those charged the cached price, as reported or as a cost implies.",
}

_TOTAL = "The sum over its decisions, judges left out. NULL if any of them is unknown."

COLUMNS = {
    "*": {
        "load": "The number of the load that stored the row. Filtering on it skips older data.",
        "kind": "`message`, `decision` or `tool_call`.",
    },
    "tasks": {
        "status": "`running`, `waiting`, `done`, `failed` or `diverged`.",
        "passed": "False if a check failed, true if all passed, and otherwise NULL (unscored).",
        "output": "The answer.",
        "state": "The state that it is in.",
        "reason": "Why it entered that state.",
        "error_code": "The [error](errors.md) that ended it.",
        "started_at": "When it began.",
        "ended_at": "When it ended.",
        "latency_ms": "Working time. Waiting for people or for a resume is left out.",
        "model_calls": "Its decisions, judges left out.",
        "tool_calls": "Its tool calls.",
        "input_tokens": _TOTAL,
        "cached_input_tokens": _TOTAL,
        "output_tokens": _TOTAL,
        "cost_usd": _TOTAL,
        "first_load": "The lowest `load` of its rows in other tables.",
        "last_load": "The highest.",
        "loads": "All of them, in order.",
    },
    "tool_calls": {
        "result": "The whole result.",
        "shown": "The result exactly as the model saw it.",
        "shortened": "Whether the [context budget](methods.md#the-context-budget) made it shorter.",
    },
    "bills": _BILLED
    | {
        "model_calls": "The decisions.",
        "calls_reporting_cache": "Those that reported their cached tokens.",
        "retries": "Attempts beyond the first.",
        "retried_tokens": "The input that those attempts sent.",
        "cache_write_tokens": "The sum over the decisions.",
        "cost_usd": "The sum over the decisions.",
        "if_all_read_usd": "The change from the uncached cost if all input were read from a cache.",
        "if_all_written_usd": "The same if all input were written to a cache.",
    },
    "ledger": _BILLED
    | {
        "source": "What the tokens were, such as `instructions` or `tool_result`.",
        "tool": "The tool whose calls or results they were.",
        "tools_hash": "For `tool_schema`, the whole set of definitions. `ws.cost` splits it.",
        "first_sent_tokens": "The part of the input that was new in its thread.",
        "reasoning_tokens": "The part of the output that was reported as reasoning.",
        "input_cost_usd": "What the input cost.",
    },
    "environment": {
        "OPENAI_API_KEY": "The key for `openai:` and `openai-responses:` models.",
        "OPENAI_BASE_URL": "A compatible server to use in OpenAI's place.",
        "ANTHROPIC_API_KEY": "The key for `anthropic:` models.",
        "ANTHROPIC_BASE_URL": "A compatible server to use in Anthropic's place.",
        "AGENTREACH_PSEUDONYM_KEY": "Gives several machines the same pseudonyms.",
        "AGENTREACH_STATE_URL": "A `postgresql://` or `redis://` state store, in SQLite's place.",
        "AGENTREACH_APPROVAL_WEBHOOK": "Overrides `approvals.webhook`, for a URL that is a secret.",
        "AGENTREACH_TOKEN": "A token of the service that may do everything; 24 characters or more.",
        "AGENTREACH_METRICS_TOKEN": "The same for `/metrics` alone.",
        "TEMPORAL_ADDRESS": "The workers' Temporal server. The SDK's other variables work too.",
        "OTEL_EXPORTER_OTLP_HEADERS": "Headers for an export, as in `Authorization=Bearer%20abc`.",
        "AGENTREACH_MEMORY_LIMIT": "DuckDB's memory, such as `4GB`. It also frees its threads.",
        "AGENTREACH_LOG": "`info` writes a JSON line for each event to standard error.",
    },
    "errors": {
        "ERR_DATA_INVALID": "A call's arguments are not JSON or do not fit the tool's schema.",
        "ERR_TOOL_UNKNOWN": "The model called a tool that does not exist.",
        "ERR_PROTOCOL_VIOLATION": "A reply was empty, or a hand-off broke its schema.",
        "ERR_REPLY_CUT_OFF": "The reply ended early. None of its calls ran.",
        "ERR_REDACTION_FAILED": "Something could not be redacted, so it was withheld.",
        "ERR_RESULT_TOO_LARGE": "A result was past the size limit, so it was withheld.",
        "ERR_EXECUTION_FAILED": "A tool or an agent raised some other exception.",
        "ERR_CONNECTION_FAILED": "A connection was refused or dropped.",
        "ERR_TOOL_TIMEOUT": "No answer came in time.",
        "ERR_DOWNSTREAM_FAILED": "The downstream answered with a 5xx.",
        "ERR_RATE_LIMITED": "The downstream answered with a 429.",
        "ERR_REFUSED": "The tool raised `ar.ToolError`.",
        "ERR_PERMISSION_DENIED": "The user may not use the tool.",
        "ERR_APPROVAL_REJECTED": "A person rejected the call.",
        "ERR_APPROVAL_EXPIRED": "Nobody decided in time.",
        "ERR_STEP_LIMIT": "The task reached `max_steps`.",
        "ERR_TOKEN_LIMIT": "The task reached `max_tokens`.",
        "ERR_COST_LIMIT": "The task reached `max_cost_usd`.",
        "ERR_TIME_LIMIT": "The task reached `max_seconds`.",
        "ERR_CANCELLED": "An operator cancelled the task.",
        "ERR_NOT_RECORDED": "A replay made a call that the recording lacks. The task diverged.",
        "ERR_NEEDS_REVIEW": "A workflow had no way on, in a replay or shadow where nobody reviews.",
        "ERR_MODEL_FAILED": "The model could not be reached or raised. The task can be resumed.",
    },
}

API_NAMES = {
    "Workspaces and agents": "Workspace Agent Budget FunctionAgent User Task Shadow Rollout",
    "Tools": "tool mcp_tools Tool ToolContext Partial",
    "Models": "OpenAIChatModel OpenAIResponsesModel AnthropicModel FunctionModel "
    "Message ToolCall Reply Usage",
    "Graphs and workflows": "Graph Node Slot Templates Router Workflow State heartbeat",
    "Cases": "Case Score",
    "Exceptions": "ToolError NotSent OutcomeUnknown AgentreachError BadInput TaskBusy",
}

# The other methods of these classes are the engine's.
API_METHODS = {
    "Agent": ["but"],
    "Graph": ["but"],
    "Node": ["tool", "model", "function", "event", "each"],
    "Workflow": ["but", "with_state"],
}

SAME_ARGUMENTS = dict.fromkeys(["OpenAIResponsesModel", "AnthropicModel"], "OpenAIChatModel")

# The order and headings of the base classes of `Workspace`. Any other follows under its own name.
WORKSPACE_PARTS = {
    "Running": "Running",
    "Capturing": "Tracing your own agent",
    "Exchange": "Importing and exporting",
    "Evaluating": "Cases and replays",
    "Explaining": "Comparing and judging",
    "Exploring": "Exploring",
    "Reporting": "Reporting",
    "WorkspaceBase": "Querying",
    "Costs": "Costs",
    "Graphs": "Graphs",
    "Orchestrating": "Drawing",
    "Operating": "Workers and upkeep",
}
