"""Run, resume and operate tasks."""

from agentreach.workspace.base import WorkspaceBase


class Running(WorkspaceBase):
    pass
