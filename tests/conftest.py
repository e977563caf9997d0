import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import agentreach as ar
from agentreach.tracing import recorder
from tests.servers import new_store, postgres, redis, server, start_server  # noqa: F401

ROOT = Path(__file__).parent.parent

settings.register_profile(
    "seeded",
    derandomize=True,
    max_examples=100,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def missing():
    """Call with a reason when a test lacks what it needs: a user's clone skips, CI fails."""
    return pytest.fail if os.environ.get("CI") else pytest.skip


@pytest.fixture(scope="session")
def shared(missing):
    folder = ROOT.parent / "shared"
    if not (folder / "data").is_dir():
        missing("needs the public traces in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def local_model_url(missing):
    if not (url := os.environ.get("AGENTREACH_TEST_MODEL_URL")):
        missing("needs a local model server at AGENTREACH_TEST_MODEL_URL")
    return url


def pytest_configure():
    """Before any fixture, of whatever scope, and before any server or worker inherits them."""
    ours = ("OPENAI_", "ANTHROPIC_", "AGENTREACH_", "TEMPORAL_", "OTEL_")
    for name in list(os.environ):
        if name.startswith(ours) and "_TEST_" not in name:
            del os.environ[name]
    # Or each of hundreds of subprocesses compiles the package again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def pytest_sessionfinish():
    """Or the traces of dozens of finished tests would be loaded at exit."""
    recorder._recorders.clear()


@pytest.fixture(autouse=True)
def _own_imports(monkeypatch, tmp_path_factory):
    """Loading `module:attribute` leaves the module, which would shadow the next test's."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    before = set(sys.modules)
    yield
    for name in sys.modules.keys() - before:
        file = getattr(sys.modules[name], "__dict__", {}).get("__file__") or ""
        if file.startswith(str(tmp_path_factory.getbasetemp())):
            del sys.modules[name]


@pytest.fixture
def ws(tmp_path):
    return ar.Workspace(tmp_path / "ws")


@dataclass
class Finished:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture(scope="session")
def cli():
    """Run the real command in a folder: `cli(ws.path, "summary", "live", "--json").json`."""

    def run(folder, *arguments, env=None):
        done = subprocess.run(
            [sys.executable, "-m", "agentreach", *map(str, arguments)],
            cwd=folder,
            env=os.environ | (env or {}),
            capture_output=True,
            encoding="utf-8",
            timeout=600,
        )
        return Finished(done.returncode, done.stdout, done.stderr)

    return run


@pytest.fixture(scope="session")
def demo_folder(cli, tmp_path_factory):
    """A workspace in which `agentreach demo` has run. Copy it before changing anything."""
    folder = tmp_path_factory.mktemp("demo")
    done = cli(folder, "demo")
    assert done.code == 0, done.err
    return folder
