"""Run real commands under a full disk, without root's rights, or until a kill.

`python -m tests.hardship` imports the libraries once and forks for each command, which is quick.
"""

import ctypes
import gc
import itertools
import json
import os
import resource
import signal
import subprocess
import sys
import tempfile
import traceback
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path

_USED = (
    *("agentreach.workspace", "agentreach.evaluation.batches", "agentreach.formats.importing"),
    *("agentreach.formats.exporting", "agentreach.upkeep.restore", "agentreach.analysis.summary"),
    *("duckdb", "pandas", "scipy.special", "genai_prices"),
)
_PR_SET_NO_NEW_PRIVS, _CAPABILITY_VERSION = 38, 0x20080522


@contextmanager
def commands():
    """Yield `run(folder, arguments, **hardship)`, which gives the exit code and all output."""
    with subprocess.Popen(
        [sys.executable, "-m", "tests.hardship"],
        cwd=Path(__file__).parent.parent,
        env={k: v for k, v in os.environ.items() if not k.startswith("AGENTREACH_")},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as server:

        def run(folder, arguments, **hardship):
            print(json.dumps([str(folder), arguments, hardship]), file=server.stdin, flush=True)
            return json.loads(server.stdout.readline())

        yield run


def _suffer(most_bytes=None, obey_modes=False, killed_at=None):
    if most_bytes is not None:
        resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes))
    if obey_modes and os.geteuid() == 0:
        # With no capabilities, root is held to a file's mode like any other owner.
        libc, header = ctypes.CDLL(None), (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0)
        assert libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0
        assert libc.capset(header, (ctypes.c_uint32 * 6)()) == 0
    changes = itertools.count(1)

    def kill_in_time(event, _):
        if event in ("os.rename", "os.remove") and next(changes) == killed_at:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(kill_in_time)


def _command(app, folder, arguments, hardship):
    try:
        os.chdir(folder)
        _suffer(**hardship)
        app(arguments, prog_name="agentreach")
    except SystemExit as ended:
        return ended.code or 0
    except BaseException:
        traceback.print_exc()
    return 1


def _serve():
    app = import_module("agentreach.cli").load_commands()
    for name in _USED:
        import_module(name)
    # Else each child would copy all of the memory in order to collect its garbage.
    gc.freeze()
    sys.dont_write_bytecode = True
    for request in map(json.loads, sys.stdin):
        reading, writing = os.pipe()
        with tempfile.TemporaryDirectory() as scratch:
            if (pid := os.fork()) == 0:
                os.environ["TMPDIR"], tempfile.tempdir = scratch, None
                os.dup2(writing, 1)
                os.dup2(writing, 2)
                code = _command(app, *request)
                with suppress(OSError):
                    sys.stdout.flush()
                os._exit(code)
            os.close(writing)
            with os.fdopen(reading, encoding="utf-8") as output:
                said = output.read()
            code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        print(json.dumps([code, said]), flush=True)


if __name__ == "__main__":
    _serve()
