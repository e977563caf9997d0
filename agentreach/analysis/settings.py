"""The sections of `agentreach.yaml` that shape diffs, verdicts and rollouts."""

from agentreach.protocol.documents import Document


class AnalysisSettings(Document):
    pass
