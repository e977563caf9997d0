"""Imported once by the process that the crash harness forks its workers from.

A worker then spends its short life at work, which is where a random kill should land.
"""

import gc
import warnings
from contextlib import suppress
from importlib import import_module

import phonenumbers  # noqa: F401

import agentreach.runtime.graphs.templates
import agentreach.runtime.loop
import agentreach.runtime.workflows.workflow
import agentreach.workspace
import benchmarks.graphs
import benchmarks.workflow_crashes  # noqa: F401

for store in ("postgres", "redis"):
    with suppress(ImportError):
        import_module(f"agentreach.state.{store}")

# The first schema that pydantic builds costs as much as many kills.
_ = agentreach.tool(effect="read", name="warm")(lambda text="": text).definition
gc.freeze()

# Under `python -m`, each worker runs the harness's module again as its main one, which is harmless.
warnings.filterwarnings("ignore", "'benchmarks.* found in sys.modules", RuntimeWarning)
