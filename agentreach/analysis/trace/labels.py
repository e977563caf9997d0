"""A reviewer's word on whether a task passed."""

import time

from agentreach.analysis.tasks import LABEL
from agentreach.analysis.trace.task import Trace
from agentreach.protocol.errors import BadInput
from agentreach.protocol.events import Scored


def label_event(trace: Trace, passed: bool, note: str) -> Scored:
    """A new round of scores, so the label decides the outcome and the earlier checks are kept."""
    if passed not in (True, False):
        raise BadInput(f"a label is True or False, not {passed!r}")
    if (status := trace.task["status"]) not in ("done", "failed"):
        raise BadInput(f"task {trace.id} is {status}, so it has no outcome to label")
    if passed and status == "failed":
        raise BadInput(f"task {trace.id} ended in an error, so it cannot be labelled as passed")
    now = time.time()
    # Scorers number their rounds in microseconds, and another machine's clock may be ahead.
    rounds = [int(now * 1e6), *(score["round"] + 1 for score in trace.scores)]
    event: Scored = {
        "kind": "score",
        "task_id": trace.id,
        "batch": trace.task["batch"],
        "time": now,
        "round": max(rounds),
        "scorer": LABEL,
        "passed": bool(passed),
    }
    return event | {"detail": note} if note else event
