"""A Jupyter kernel of the running interpreter, which needs no registered kernelspec."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

_LAUNCH = (
    # The workspace's own modules must not shadow the kernel's. IPython adds the folder back later.
    "import sys; sys.path[:] = filter(None, sys.path);"
    # Two things that take seconds to load: a debugger, and jsonschema's grammar of IRIs.
    "sys.modules.update(debugpy=None, rfc3987_syntax=None);"
    "import ipykernel.kernelapp, nbformat, plotly.io;"
    "del sys.modules['debugpy'], sys.modules['rfc3987_syntax'];"
    # Another renderer would put the whole of plotly.js into the executed notebook.
    "plotly.io.renderers.default = 'plotly_mimetype';"
    "ipykernel.kernelapp.launch_new_instance()"
)


@contextmanager
def own_kernel(folder: Path) -> Iterator[Any]:
    """Yield the manager of a kernel that is starting in `folder`, and end the kernel afterwards."""
    from jupyter_client.kernelspec import KernelSpec
    from jupyter_client.manager import AsyncKernelManager
    from jupyter_core.utils import run_sync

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
