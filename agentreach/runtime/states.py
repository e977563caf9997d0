"""The states that every task moves through."""

from dataclasses import dataclass

from transitions import Machine

from agentreach.protocol.events import TaskStatus

_AT_WORK = ["planning", "executing"]
_STOPPED: dict[str, TaskStatus] = {"waiting": "waiting", "done": "done", "failed": "failed"}

# One machine serves all tasks. Automatic transitions are off, since they would allow any move.
MACHINE = Machine(
    model=None,
    states=["new", *_AT_WORK, *_STOPPED],
    initial="new",
    auto_transitions=False,
    transitions=[
        ["planning", ["new", "executing", *_STOPPED], "planning"],
        ["executing", ["new", "planning", *_STOPPED], "executing"],
        ["waiting", ["new", *_AT_WORK, *_STOPPED], "waiting"],
        ["done", ["new", *_AT_WORK, *_STOPPED], "done"],
        ["failed", ["new", *_AT_WORK, *_STOPPED], "failed"],
    ],
)


@dataclass
class TaskState:
    state: str

    def move(self, to: str) -> None:
        event = MACHINE.events[to]
        # No move has a guard or a hook, and a full trigger costs a tenth of a step.
        if self.state in event.transitions:
            self.state = to
        else:
            event.trigger(self)


def status_in(state: str) -> TaskStatus:
    return _STOPPED.get(state, "running")
