"""Reports and explorers."""

from agentreach.analysis.result import Result
from agentreach.views import find_view
from agentreach.workspace.base import WorkspaceBase

Result.find_view = find_view


class Reporting(WorkspaceBase):
    pass
