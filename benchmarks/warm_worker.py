"""Imported once by the process that the crash harness forks its workers from."""

import phonenumbers  # noqa: F401

import agentreach.runtime.loop
import agentreach.workspace  # noqa: F401
from benchmarks.crashes import AGENT

# The first schema that pydantic builds costs as much as many kills.
for tool in AGENT.build(0).tools:
    _ = tool.definition
