"""A Jupyter kernel of the running interpreter, which needs no registered kernelspec."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from typing import Any

lazy from jupyter_client.kernelspec import KernelSpec
lazy from jupyter_client.manager import AsyncKernelManager
lazy from jupyter_core.utils import run_sync

_LAUNCH = (
    # The workspace's own modules must not shadow the kernel's. IPython adds the folder back later.
    "import sys; sys.path[:] = filter(None, sys.path);"
    # The debugger takes a second to load, and nobody is there to use it.
    "sys.modules['debugpy'] = None; import ipykernel.kernelapp; del sys.modules['debugpy'];"
    # What every report needs is loaded while the parent loads papermill.
    "import agentreach.views.kernel as own; own.load_nbformat(); import plotly.io;"
    # Another renderer would put the whole of plotly.js into the executed notebook.
    "plotly.io.renderers.default = 'plotly_mimetype';"
    "ipykernel.kernelapp.launch_new_instance()"
)


def load_nbformat() -> None:
    """Its jsonschema would first spend a second on a grammar of IRIs, which can wait until used."""
    name = "rfc3987_syntax"
    if name in sys.modules or not find_spec(name):
        return
    waiting: Any = SimpleNamespace(
        is_valid_syntax=lambda *given: import_module(name).is_valid_syntax(*given)
    )
    sys.modules[name] = waiting
    try:
        import_module("nbformat")
    finally:
        del sys.modules[name]


@contextmanager
def own_kernel(folder: Path) -> Iterator[Any]:
    """Yield the manager of a kernel that is starting in `folder`, and end the kernel afterwards."""
    argv = [sys.executable, "-c", _LAUNCH, "-f", "{connection_file}"]
    clients = []

    class Manager(AsyncKernelManager):
        kernel_spec = KernelSpec(argv=argv, language="python")

        def client(self, **options: Any) -> Any:
            clients.append(super().client(**options))
            return clients[-1]

    with tempfile.TemporaryDirectory(prefix="agentreach-") as private:
        manager = Manager(connection_file=str(Path(private, "kernel.json")))
        if sys.platform != "win32":
            # Sockets in a private folder, and not ports that an overlapping run could take.
            manager.transport, manager.ip = "ipc", str(Path(private, "kernel"))
        no_history = ["--HistoryManager.hist_file=:memory:"]
        run_sync(manager.start_kernel)(cwd=str(folder), extra_arguments=no_history)
        try:
            yield manager
        finally:
            for client in clients:
                client.stop_channels()
            run_sync(manager.shutdown_kernel)(now=True)
