"""The cost ledger."""

from agentreach.workspace.base import WorkspaceBase


class Costs(WorkspaceBase):
    pass
