"""Cases, replays and scores."""

from agentreach.workspace.base import WorkspaceBase


class Evaluating(WorkspaceBase):
    pass
