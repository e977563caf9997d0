"""The exports of Langfuse, LangSmith and MLflow, as spans."""

from collections.abc import Iterator
from typing import Any

from agentreach.formats.runs import flattened, seconds
from agentreach.formats.shapes import first, parsed, unwrapped
from agentreach.formats.spans import otel
from agentreach.formats.spans.span import Span

_SIDES = ("input", "output")

WHOLE_TRACE = "trace"
"""The id of a span that stands for what a platform says of the trace itself."""
TOTAL_COST = "trace.total_cost"


def _known(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _object(value: Any) -> dict[str, Any]:
    value = parsed(value)
    return value if isinstance(value, dict) else {}


def is_langfuse(record: dict[str, Any]) -> bool:
    is_observation = "type" in record and (
        {"traceId", "startTime"} <= record.keys() or {"trace_id", "start_time"} <= record.keys()
    )
    return is_observation or "observations" in record or "htmlPath" in record


def read_langfuse(record: dict[str, Any]) -> Iterator[Span]:
    if "type" in record:
        yield _read_observation(record, first(record, "traceId", "trace_id"))
        return
    trace = record.get("trace") or record
    attributes = {
        "input.value": parsed(trace.get("input")),
        "user.id": first(trace, "userId", "user_id"),
        "session.id": first(trace, "sessionId", "session_id"),
        "tag.tags": trace.get("tags"),
        "metadata": trace.get("metadata"),
    }
    name = trace.get("name") or ""
    yield Span("langfuse", trace["id"], WHOLE_TRACE, None, name, None, None, _known(attributes))
    for observation in record.get("observations") or trace.get("observations") or ():
        # A list of traces names its observations only by their ids.
        if not isinstance(observation, str):
            yield _read_observation(observation, trace["id"])


def _read_observation(observation: dict[str, Any], trace_id: str) -> Span:
    metadata = _object(observation.get("metadata"))
    original = _object(metadata.pop("attributes", None))
    usage = first(observation, "usageDetails", "usage_details")
    if usage is None and any((old := _object(observation.get("usage"))).get(k) for k in _SIDES):
        usage = {side: old.get(side) for side in _SIDES}
    costs = _object(first(observation, "costDetails", "cost_details"))
    attributes = {
        "langfuse.observation.type": observation["type"],
        "langfuse.observation.usage_details": usage or None,
        "input.value": observation.get("input"),
        "output.value": observation.get("output"),
        "gen_ai.response.model": first(observation, "model", "providedModelName"),
        "gen_ai.usage.cost": costs.get("total")
        or first(observation, "totalCost", "calculatedTotalCost", "calculated_total_cost"),
        "metadata": metadata,
    }
    message = first(observation, "statusMessage", "status_message") or ""
    return Span(
        "langfuse",
        trace_id,
        observation["id"],
        first(observation, "parentObservationId", "parent_observation_id"),
        observation.get("name") or "",
        seconds(first(observation, "startTime", "start_time")),
        seconds(first(observation, "endTime", "end_time")),
        original | _known(attributes),
        error=message if observation.get("level") == "ERROR" else None,
    )


def is_langsmith(record: dict[str, Any]) -> bool:
    return "run_type" in record or "dotted_order" in record or record.get("operation") == "patch"


def read_langsmith(run: dict[str, Any]) -> Iterator[Span]:
    """A run, or the half of one that a `post` or a `patch` holds."""
    extra = run.get("extra") or {}
    metadata, outputs = extra.get("metadata") or {}, run.get("outputs")
    attributes = {
        "langsmith.span.kind": run.get("run_type"),
        "input.value": run.get("inputs") or None,
        "output.value": outputs or None,
        "invocation_params": extra.get("invocation_params"),
        "gen_ai.request.model": metadata.get("ls_model_name"),
        "gen_ai.usage.cost": run.get("total_cost"),
        "tag.tags": run.get("tags") or None,
        "reference_example_id": run.get("reference_example_id"),
        "metadata": metadata or None,
        **_langchain_usage(run),
    }
    yield Span(
        "langsmith",
        run.get("trace_id") or run.get("dotted_order", "").partition(".")[0][-36:] or run["id"],
        run["id"],
        run.get("parent_run_id"),
        run.get("name") or "",
        seconds(run.get("start_time")),
        seconds(run.get("end_time")),
        _known(attributes),
        error=run.get("error") or None,
    )
    for child in run.get("child_runs") or ():
        yield from read_langsmith(child)


def _langchain_usage(run: dict[str, Any]) -> dict[str, Any]:
    """A run states its usage in several places, of which the first found counts."""
    outputs = _object(run.get("outputs"))
    generation = outputs.get("generations")
    while isinstance(generation, list) and generation:
        generation = generation[0]
    message = unwrapped(_object(_object(generation).get("message")))
    metadata = _object(_object(run.get("extra")).get("metadata"))
    stated = [place.get("usage_metadata") for place in (message, outputs, metadata)]
    stated += [_object(outputs.get("llm_output")).get("token_usage")]
    if run.get("total_tokens"):
        stated.append({key: value for key, value in run.items() if "token" in key})
    return {
        **flattened(next(filter(None, stated), {}), "gen_ai.usage"),
        "gen_ai.response.model": _object(message.get("response_metadata")).get("model_name"),
    }


def is_mlflow(record: dict[str, Any]) -> bool:
    return "info" in record and isinstance(record.get("data"), dict) and "spans" in record["data"]


def read_mlflow(record: dict[str, Any]) -> Iterator[Span]:
    info = record["info"]
    trace_id = info.get("trace_id") or info["request_id"]
    metadata = first(info, "trace_metadata", "request_metadata") or {}
    attributes = {
        "metadata": metadata | (info.get("tags") or {}),
        "session.id": metadata.get("mlflow.trace.session"),
        "user.id": metadata.get("mlflow.trace.user"),
        TOTAL_COST: _object(metadata.get("mlflow.trace.cost")).get("total_cost"),
        "client_request_id": info.get("client_request_id"),
    }
    yield Span("mlflow", trace_id, WHOLE_TRACE, None, "", None, None, _known(attributes))
    for fields in record["data"]["spans"]:
        span = otel.read_span(fields, "mlflow", {})
        span.trace_id = trace_id
        if fields.get("status_code") == "ERROR":
            span.error = fields.get("status_message") or ""
        span.attributes = {
            name: parsed(value) for name, value in span.attributes.items() if value != "null"
        }
        yield span
