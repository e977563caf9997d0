"""JSON logs. They repeat only what the trace holds, so they are redacted too."""

import logging
import os
from collections.abc import Mapping
from functools import cache
from typing import Any

lazy import structlog

LEVEL_VARIABLE = "AGENTREACH_LOG"
_FIELDS = ("task_id", "batch", "tool", "status", "model", "latency_ms", "attempts", "error_code")
_MORE_FIELDS = ("from_state", "to_state", "reason", "facts", "input_tokens", "output_tokens")

logger = logging.getLogger("agentreach")


def enable_from_environment() -> None:
    if os.environ.get(LEVEL_VARIABLE, "").lower() in ("info", "debug", "1") and not logger.handlers:
        logger.addHandler(logging.StreamHandler())
        logger.setLevel(logging.INFO)
        logger.propagate = False


@cache
def _json_logger() -> Any:
    return structlog.wrap_logger(
        logger,
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.JSONRenderer(ensure_ascii=False),
        ],
    )


def log_event(event: Mapping[str, Any]) -> None:
    fields = {name: event[name] for name in _FIELDS + _MORE_FIELDS if name in event}
    if "position" in event:
        fields |= {"step": event["position"], "node": event["thread"] or "main"}
    _json_logger().info(event.get("topic", event["kind"]), **fields)
