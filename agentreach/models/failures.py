"""Failures that a provider reports inside a reply that began with status 200."""

from typing import Any

# What the same failure is answered with when it comes before the reply has begun.
_STATUSES = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "context_length_exceeded": 400,
    "tool_use_failed": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "insufficient_quota": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "too_many_requests": 429,
    "server_error": 500,
    "api_error": 500,
    "internal_error": 500,
    "server_is_overloaded": 503,
    "service_unavailable_error": 503,
    "timeout_error": 504,
    "overloaded_error": 529,
}


class ProviderError(Exception):
    """Has a `status_code` like an SDK's errors, so that one policy decides on retries."""

    def __init__(self, message: str, status_code: int | None = None) -> None:
        super().__init__(message)
        self.status_code = status_code


def reported_failure(error: Any) -> ProviderError:
    """The exception for a provider's error object."""
    if isinstance(error, dict) and isinstance(error.get("error"), dict):
        error = error["error"]
    if not isinstance(error, dict):
        return ProviderError(str(error), 500)
    labels = [str(error[key]) for key in ("code", "status_code", "type") if error.get(key)]
    known = [int(label) if label.isdecimal() else _STATUSES.get(label, 0) for label in labels]
    # A request that was accepted and then failed is the server's fault, unless it says otherwise.
    unnamed = 400 if any("invalid" in label or "policy" in label for label in labels) else 500
    status = next((status for status in known if 400 <= status < 600), unnamed)
    return ProviderError(": ".join([*labels[:1], str(error.get("message") or error)]), status)
