"""Whether a task passed, as scorers, programs and sheets say it."""

import math
from dataclasses import dataclass
from typing import Any

from agentreach.protocol.errors import BadInput

_VERDICTS = {
    **dict.fromkeys(["true", "yes", "y", "pass", "passed", "success", "correct", "c", "ok"], True),
    **dict.fromkeys(["false", "no", "n", "fail", "failed", "failure", "incorrect", "i"], False),
    **dict.fromkeys(["", "-", "na", "n/a", "null", "none", "nan", "unknown", "unscored"], None),
}


@dataclass(frozen=True, slots=True)
class Score:
    """A scorer's verdict, with an explanation and a figure if it has them."""

    passed: bool | None
    """None means that the scorer could not tell."""
    detail: str | None = None
    value: float | None = None


def as_score(given: Any) -> Score:
    """What a scorer returned, in plain types. Raises TypeError if it is no verdict."""
    fields = given if isinstance(given, tuple) else (given,)
    score = given if isinstance(given, Score) else Score(*fields)
    if score.passed is not None and score.passed not in (True, False):
        raise TypeError(f"it returned {given!r}, not True, False, None or an ar.Score")
    value = None if score.value is None else float(score.value)
    return Score(
        None if score.passed is None else bool(score.passed),
        None if score.detail is None else str(score.detail),
        value if value is None or math.isfinite(value) else None,
    )


def read_outcome(text: str, place: str) -> Score:
    """A word such as `pass`, or a reward, of which only a full one passes."""
    if (word := text.strip().lower()) in _VERDICTS:
        return Score(_VERDICTS[word])
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        value = -1
    if not 0 <= value <= 1:
        raise BadInput(
            f"{place}: {text[:40]!r} is not an outcome; write pass or fail, true or false, "
            "or a reward from 0 to 1"
        )
    return Score(value >= 1 - 1e-6, None, None if value in (0, 1) else value)
