"""Why a request is not served."""

import math


class Refused(Exception):
    def __init__(
        self, status: int, reason: str, message: str, retry_after: float | None = None
    ) -> None:
        """`reason` is one of a few fixed words, for programs and for metrics."""
        super().__init__(message)
        self.status, self.reason = status, reason
        self.headers = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
        if retry_after is not None:
            self.headers["Retry-After"] = str(math.ceil(retry_after))


def forbidden(message: str) -> Refused:
    return Refused(403, "forbidden", message)


def conflict(message: str) -> Refused:
    return Refused(409, "conflict", message)


def overloaded(message: str) -> Refused:
    return Refused(503, "overloaded", f"{message}; try again", retry_after=1)
