"""The errors that agentreach raises, and the stable codes that traces and models see."""

from enum import IntEnum


class AgentreachError(Exception):
    """An expected failure whose message says what was wrong and what to do next."""


class BadInput(AgentreachError, ValueError):
    """A file, argument or setting cannot be used. Nothing was changed."""


class StoreError(AgentreachError):
    """The traces or the state cannot be reached just now. Nothing was lost."""


class TaskBusy(AgentreachError):
    """A live worker holds the task."""


class ErrorCode(IntEnum):
    """Why a step or a task failed. Names and numbers never change."""

    ERR_DATA_INVALID = 1001
    ERR_TOOL_UNKNOWN = 1002
    ERR_PROTOCOL_VIOLATION = 1003
    ERR_REPLY_CUT_OFF = 1004
    ERR_REDACTION_FAILED = 1005
    ERR_RESULT_TOO_LARGE = 1006

    ERR_EXECUTION_FAILED = 2001
    ERR_CONNECTION_FAILED = 2002
    ERR_TOOL_TIMEOUT = 2003
    ERR_DOWNSTREAM_FAILED = 2004
    ERR_RATE_LIMITED = 2005
    ERR_REFUSED = 2006

    ERR_PERMISSION_DENIED = 3001
    ERR_APPROVAL_REJECTED = 3002
    ERR_APPROVAL_EXPIRED = 3003

    ERR_STEP_LIMIT = 4001
    ERR_TOKEN_LIMIT = 4002
    ERR_COST_LIMIT = 4003
    ERR_TIME_LIMIT = 4004
    ERR_CANCELLED = 4005
    ERR_NOT_RECORDED = 4006
    ERR_NEEDS_REVIEW = 4007

    ERR_MODEL_FAILED = 5001


def require_name(what: str, given: object) -> None:
    """It is an easy slip to pass a task, an approval or a replay where its name is wanted."""
    if not isinstance(given, str):
        wanted = "batch" if "batch" in what else "id"
        advice = f"; pass its `.{wanted}`" if hasattr(given, wanted) else ""
        raise BadInput(f"{what} must be text, not {type(given).__name__}{advice}")
