"""Imported once by the process that the crash harness forks its workers from."""

import phonenumbers  # noqa: F401

import agentreach.runtime.loop
import agentreach.workspace

# The first schema that pydantic builds costs as much as many kills.
_ = agentreach.tool(effect="read", name="warm")(lambda text="": text).definition
