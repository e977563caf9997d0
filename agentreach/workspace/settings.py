"""`agentreach.yaml`. Each section belongs to the package that uses it."""

from pathlib import Path
from typing import Literal

from agentreach.analysis.settings import AnalysisSettings
from agentreach.pricing import Price
from agentreach.privacy.redactor import PrivacySettings
from agentreach.protocol.documents import read_yaml
from agentreach.protocol.errors import BadInput
from agentreach.runtime.approvals import ApprovalSettings
from agentreach.state.expiry import StateSettings
from agentreach.tools.policy import DomainPolicy, RetrySettings, ToolPolicy

FILE_NAME = "agentreach.yaml"


class Settings(AnalysisSettings):
    """A workspace's settings. Secrets never go here: they come from the environment."""

    version: Literal[1] = 1
    prices: dict[str, Price] = {}
    """Prices by model name. They win over the built-in list."""
    privacy: PrivacySettings = PrivacySettings.model_construct()
    tools: dict[str, ToolPolicy] = {}
    """Overrides of what tools declare, by name."""
    domains: dict[str, DomainPolicy] = {}
    """The roles that may use each data domain. A domain that is not listed is open."""
    retries: RetrySettings = RetrySettings.model_construct()
    approvals: ApprovalSettings = ApprovalSettings.model_construct()
    state: StateSettings = StateSettings.model_construct()
    judge: str | None = None
    """The model that checks `judge` expectations, such as `openai:gpt-4.1-mini`."""


def read_settings(root: Path) -> Settings:
    path = root / FILE_NAME
    if not path.exists():
        if (misnamed := path.with_suffix(".yml")).exists():
            raise BadInput(f"{misnamed}: rename it to {FILE_NAME}")
        return Settings.model_construct()
    documents = read_yaml(path, Settings)
    if len(documents) > 1:
        raise BadInput(f"{path}: holds {len(documents)} documents; remove the `---` between them")
    return documents[0] if documents else Settings.model_construct()
