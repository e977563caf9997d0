"""Import and export."""

from agentreach.workspace.base import WorkspaceBase


class Exchange(WorkspaceBase):
    pass
