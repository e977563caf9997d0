"""Summaries, diffs, verdicts and failures."""

from agentreach.workspace.base import WorkspaceBase


class Explaining(WorkspaceBase):
    pass
