"""Reports and explorers."""

from agentreach.workspace.base import WorkspaceBase


class Reporting(WorkspaceBase):
    pass
