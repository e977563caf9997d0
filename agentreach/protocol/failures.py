"""Sort exceptions into kinds, for tools and models alike, without importing any HTTP library."""

import os
import time
from asyncio import CancelledError
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from traceback import walk_tb
from typing import Any
lazy from email.utils import mktime_tz, parsedate_tz

from agentreach.protocol.errors import ErrorCode

# Class names from the standard library, httpx, requests, urllib3, aiohttp and the provider SDKs.
_NEVER_CONNECTED = {
    "ConnectionRefusedError",
    "gaierror",
    "ConnectError",
    "ConnectTimeout",
    "ConnectTimeoutError",
    "ConnectionTimeoutError",
    "PoolTimeout",
    "NewConnectionError",
    "ClientConnectorError",
}
_DROPPED = {
    "ConnectionResetError",
    "ConnectionAbortedError",
    "BrokenPipeError",
    "RemoteProtocolError",
    "ProtocolError",
    "ReadError",
    "WriteError",
    "IncompleteRead",
    "IncompleteReadError",
    "BadStatusLine",
    "ChunkedEncodingError",
    "ServerDisconnectedError",
    "ClientPayloadError",
    "SMTPServerDisconnected",
    "SSLEOFError",
    "EOFError",
}
_TIMED_OUT_WAITING = {"ReadTimeout", "ReadTimeoutError", "WriteTimeout", "SocketTimeoutError"}
_TIMED_OUT = {"TimeoutError", "Timeout", "TimeoutException", "APITimeoutError", "TimeoutExpired"}
_DISCONNECTED = {
    "ConnectionError",
    "APIConnectionError",
    "NetworkError",
    "ClientConnectionError",
    "URLError",
    "SSLError",
}
_UNREADABLE_ANSWER = {
    "JSONDecodeError",
    "DecodingError",
    "DecodeError",
    "ContentDecodingError",
    "ContentTypeError",
    "BadGzipFile",
    "TooManyRedirects",
    "CalledProcessError",
}
# A database driver's word for a lost connection. SQLite's error of that name is about the query.
_LOST_DATABASE = {"OperationalError", "InterfaceError"}


class ToolError(Exception):
    """Raise in a tool to refuse for a business reason. The model reads the message; no retry."""


class NotSent(ConnectionError):
    """Raise in a write tool when the request provably never left, so that it may be retried."""


class OutcomeUnknown(ConnectionError):
    """Raise in a write tool when the request may or may not have taken effect."""


@dataclass(frozen=True, slots=True)
class Failure:
    code: ErrorCode
    message: str
    transient: bool = False
    """Trying again may help."""
    in_doubt: bool = False
    """The request may have taken effect."""
    never_left: bool = False
    retry_after: float | None = None


def classify(error: BaseException) -> Failure:
    """The kind of failure behind an exception, looking through whatever wraps it."""
    chain = list(_causes(error))
    names = {cls.__name__ for link in chain for cls in type(link).__mro__}
    message = f"{type(error).__name__}: {error}".removesuffix(": ")
    answered = next((link for link in chain if _status(link)), None)
    if isinstance(error, NotSent):
        return Failure(ErrorCode.ERR_CONNECTION_FAILED, message, transient=True, never_left=True)
    sent = names & (_DROPPED | _TIMED_OUT_WAITING | {"OutcomeUnknown"})
    redirected = any(map(_followed_a_redirect, chain))
    timed_out = names & (_TIMED_OUT | _TIMED_OUT_WAITING)
    code = ErrorCode.ERR_TOOL_TIMEOUT if timed_out else ErrorCode.ERR_CONNECTION_FAILED
    if answered is not None and not sent:
        failure = _answered_failure(answered, message)
    elif names & _NEVER_CONNECTED and not sent:
        failure = Failure(code, message, transient=True, never_left=True)
    elif sent or timed_out or names & _DISCONNECTED or any(map(_lost_database, chain)):
        failure = Failure(code, message, transient=True, in_doubt=True)
    else:
        unreadable = bool(names & _UNREADABLE_ANSWER)
        failure = Failure(ErrorCode.ERR_EXECUTION_FAILED, message, in_doubt=unreadable)
    if redirected:
        # The first request was answered, so the failure of the second says nothing about it.
        failure = replace(failure, in_doubt=True, never_left=False)
    if isinstance(error, ToolError):
        # Even a refusal cannot vouch for a request whose answer never came.
        return Failure(ErrorCode.ERR_REFUSED, str(error), in_doubt=failure.in_doubt)
    return failure


def place_in_users_code(error: BaseException) -> str:
    """Such as " (agent.py, line 12)". Empty if only libraries were running."""
    libraries = (str(Path(__file__).parents[1]), str(Path(os.__file__).parent), "<frozen")
    places = [
        f" ({Path(file).name}, line {line})"
        for frame, line in walk_tb(error.__traceback__)
        if not (file := frame.f_code.co_filename).startswith(libraries) and "-packages" not in file
    ]
    return places[-1] if places else ""


def was_cut_short(error: BaseException) -> bool:
    """Whether a coroutine was cancelled from outside, and did not end by itself."""
    return isinstance(error, CancelledError) or (
        isinstance(error, TimeoutError)
        and any(isinstance(e, CancelledError) for e in _causes(error))
    )


def _causes(error: BaseException) -> Iterator[BaseException]:
    waiting, seen = [error], set()
    while waiting:
        if id(link := waiting.pop()) not in seen:
            seen.add(id(link))
            yield link
            nested = [link.__cause__, link.__context__, getattr(link, "reason", None)]
            nested += link.exceptions if isinstance(link, BaseExceptionGroup) else ()
            waiting += [cause for cause in nested if isinstance(cause, BaseException)]


def _followed_a_redirect(error: BaseException) -> bool:
    """No HTTP client's exception says so, but the place that it was raised from does."""
    return any(
        frame.f_code.co_name in ("resolve_redirects", "http_error_302")
        or (
            frame.f_code.co_name in ("_send_handling_redirects", "_request")
            and frame.f_locals.get("history")
        )
        for frame, _ in walk_tb(error.__traceback__)
    )


def _lost_database(error: BaseException) -> bool:
    return type(error).__name__ in _LOST_DATABASE and type(error).__module__ != "sqlite3"


def _status(error: BaseException) -> int | None:
    for holder in (error, getattr(error, "response", None)):
        for name in ("status_code", "status"):
            status = getattr(holder, name, None)
            if isinstance(status, int) and 400 <= status < 600:
                return status
    return None


def _answered_failure(error: BaseException, message: str) -> Failure:
    status = _status(error) or 0
    source: Any = getattr(error, "headers", None)
    if source is None:
        source = getattr(getattr(error, "response", None), "headers", None)
    headers = {name.lower(): value for name, value in (source or {}).items()}
    if status >= 500:
        code, transient = ErrorCode.ERR_DOWNSTREAM_FAILED, True
    elif status == 429:
        final = "insufficient_quota" in f"{getattr(error, 'code', '')} {error}"
        code, transient = ErrorCode.ERR_RATE_LIMITED, not final
    elif status == 408:
        code, transient = ErrorCode.ERR_TOOL_TIMEOUT, True
    else:
        code, transient = ErrorCode.ERR_EXECUTION_FAILED, False
    transient = {"true": True, "false": False}.get(headers.get("x-should-retry", ""), transient)
    in_doubt = status >= 500 or status == 408
    return Failure(code, message, transient, in_doubt, retry_after=_retry_after(headers))


def _retry_after(headers: dict[str, str]) -> float | None:
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        try:
            return max(0.0, float(headers[name]) / per_second)
        except KeyError, ValueError:
            continue
    date = parsedate_tz(headers.get("retry-after", ""))
    return max(0.0, mktime_tz(date) - time.time()) if date else None
