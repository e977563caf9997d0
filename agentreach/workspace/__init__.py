"""The workspace wires the parts together and holds no logic. Each module is one group of methods.

Heavy libraries are imported inside methods, so that an agent process never loads them.
"""

from agentreach.workspace.capturing import Capturing
from agentreach.workspace.costs import Costs
from agentreach.workspace.evaluating import Evaluating
from agentreach.workspace.exchange import Exchange
from agentreach.workspace.explaining import Explaining
from agentreach.workspace.exploring import Exploring
from agentreach.workspace.graphs import Graphs
from agentreach.workspace.operating import Operating
from agentreach.workspace.reporting import Reporting
from agentreach.workspace.running import Running
from agentreach.workspace.workflows import Orchestrating


class Workspace(
    Orchestrating,
    Operating,
    Evaluating,
    Graphs,
    Running,
    Capturing,
    Exploring,
    Reporting,
    Explaining,
    Costs,
    Exchange,
):
    """A folder of traces, cases, notebooks and reports, and everything that can be done there."""
