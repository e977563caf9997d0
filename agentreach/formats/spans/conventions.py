"""What a span's attributes mean, under each naming convention. Content is in `content.py`."""

from typing import Any, Literal

from agentreach.formats.runs import amount, flattened, read_usage, tokens
from agentreach.formats.shapes import first, parsed
from agentreach.formats.spans.span import Span
from agentreach.protocol.messages import Usage

Kind = Literal["model", "tool", "agent", "other"]

INPUTS = (
    "input.value",
    "mlflow.spanInputs",
    "langfuse.observation.input",
    "traceloop.entity.input",
    "gen_ai.prompt",
)
OUTPUTS = (
    "output.value",
    "mlflow.spanOutputs",
    "langfuse.observation.output",
    "traceloop.entity.output",
    "gen_ai.completion",
    "gen_ai.output",
)

_SIDES = ("in", "out")
_KIND_NAMES = (
    "langfuse.observation.type",
    "openinference.span.kind",
    "mlflow.spanType",
    "langsmith.span.kind",
    "gen_ai.operation.name",
    "llm.request.type",
    "traceloop.span.kind",
    "ai.operationId",
)
_MODEL_KINDS = "llm generation chat chat_model completion text_completion generate_content call_llm"
_OTHER_KINDS = (
    "span event chain task workflow invoke_workflow create_agent embedding embeddings doembed "
    "embed retriever retrieval rerank reranker guardrail evaluator generatetext streamtext"
)
_KINDS: dict[str, Kind] = {
    **dict.fromkeys([*_MODEL_KINDS.split(), "dogenerate", "dostream"], "model"),
    **dict.fromkeys(["tool", "execute_tool", "toolcall"], "tool"),
    **dict.fromkeys(["agent", "invoke_agent"], "agent"),
    **dict.fromkeys(_OTHER_KINDS.split(), "other"),
}


def _spellings(genai: str, openinference: str) -> tuple[str, ...]:
    return (*(f"gen_ai.usage.{name}" for name in genai.split()), f"llm.token_count.{openinference}")


_COUNTS = (
    _spellings("input_tokens prompt_tokens", "prompt"),
    _spellings("output_tokens completion_tokens", "completion"),
    _spellings(
        "cache_read.input_tokens cache_read_input_tokens details.cache_read_tokens "
        "input_token_details.cache_read prompt_token_details.cache_read "
        "prompt_tokens_details.cached_tokens input_tokens.cached",
        "prompt_details.cache_read",
    ),
    _spellings(
        "cache_creation.input_tokens cache_write.input_tokens cache_creation_input_tokens "
        "cache_write_input_tokens details.cache_write_tokens input_token_details.cache_creation "
        "prompt_token_details.cache_creation",
        "prompt_details.cache_write",
    ),
    (
        *_spellings(
            "reasoning.output_tokens reasoning_tokens details.reasoning_tokens "
            "output_token_details.reasoning completion_tokens_details.reasoning_tokens",
            "completion_details.reasoning",
        ),
        "llm.usage.reasoning_tokens",
    ),
    (*_spellings("total_tokens", "total"), "llm.usage.total_tokens"),
)


def kind_of(span: Span) -> Kind:
    attributes = span.attributes
    if "pydantic_ai.all_messages" in attributes:
        return "agent"
    name = str(first(attributes, *_KIND_NAMES)).strip('" ').rpartition(".")[2].lower()
    if kind := _KINDS.get(name):
        return kind
    if "gen_ai.tool.name" in attributes:
        return "tool"
    is_model = "gen_ai.request.model" in attributes and "embed" not in span.name.lower()
    return "model" if is_model else "other"


def text(span: Span, *names: str) -> str | None:
    if (value := first(span.attributes, *names)) is None:
        return None
    value = parsed(value)
    return str(value) if isinstance(value, str | int) and value != "" else None


def asked_model(span: Span) -> str | None:
    return text(span, "gen_ai.request.model", "mlflow.llm.model", "langfuse.observation.model.name")


def answering_model(span: Span) -> str | None:
    return text(span, "gen_ai.response.model", "llm.model_name")


def usage_of(span: Span) -> Usage | None:
    attributes = span.attributes
    if details := parsed(attributes.get("langfuse.observation.usage_details")):
        if "input" in details or "output" in details:
            return _langfuse_usage(details)
        attributes = flattened(details, "gen_ai.usage")
    elif stated := attributes.get("mlflow.chat.tokenUsage"):
        attributes = flattened(parsed(stated), "gen_ai.usage")
    counts = [first(attributes, *names) for names in _COUNTS]
    return None if counts[0] is None and counts[1] is None else read_usage(*counts)


def tier_of(span: Span) -> Any:
    return first(
        span.attributes, "openai.response.service_tier", "gen_ai.openai.response.service_tier"
    )


def _langfuse_usage(details: dict[str, Any]) -> Usage:
    """Langfuse splits each side into parts that do not overlap."""

    def total(*beginnings: str) -> int | None:
        stated = (tokens(n) for name, n in details.items() if name.startswith(beginnings))
        counts = [count for count in stated if count is not None]
        return sum(counts) if counts else None

    return read_usage(
        total("input", "cache_read_input", "cache_creation_input"),
        total("output"),
        total("input_cache_read", "input_cached", "cache_read_input", "prompt_details.cache_read"),
        total("input_cache_creation", "cache_creation_input", "prompt_details.cache_write"),
        total("output_reasoning", "completion_details.reasoning"),
    )


def cost_of(span: Span) -> float | None:
    attributes = span.attributes
    cost = first(attributes, "gen_ai.usage.cost", "operation.cost", "llm.cost.total")
    if cost is None and (costs := parsed(attributes.get("mlflow.llm.cost"))):
        cost = costs.get("total_cost")
    if cost is None and "gen_ai.usage.input_cost" in attributes:
        sides = [amount(attributes.get(f"gen_ai.usage.{s}put_cost", 0), "a cost") for s in _SIDES]
        cost = None if None in sides else sum(filter(None, sides))
    return amount(cost, "a cost")


def error_of(span: Span) -> str | None:
    if span.error is None and span.attributes.get("gen_ai.tool.status") != "error":
        return None
    raised = (fields.get("exception.message") for _, _, fields in span.events)
    return str(span.error or next(filter(None, raised), None) or "failed")


def metadata_of(span: Span) -> dict[str, Any]:
    metadata = parsed(span.attributes.get("metadata"))
    return metadata if isinstance(metadata, dict) else {}
