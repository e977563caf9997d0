import io
import os
import signal
import subprocess
import sys
import threading

import pytest

from agentreach.process import progress as module
from agentreach.process.progress import progress, waiting

ENDLESS = "SELECT count(*) FROM range(1e15::BIGINT) WHERE hash(range) = 1"


class Terminal(io.StringIO):
    def __init__(self):
        super().__init__()
        self.drawn = threading.Semaphore(0)

    def isatty(self):
        return True

    def flush(self):
        self.drawn.release()

    def next_line(self):
        """Twice, since one may be on its way."""
        while self.drawn.acquire(blocking=False):
            pass
        assert self.drawn.acquire(timeout=60) and self.drawn.acquire(timeout=60)
        return self.getvalue().split("\r")[-2]


def terminal(monkeypatch, quiet_seconds=0):
    monkeypatch.setattr(module, "QUIET_SECONDS", quiet_seconds)
    monkeypatch.setattr(module, "REDRAW_SECONDS", 0.01)
    monkeypatch.setattr(sys, "stderr", Terminal())
    return sys.stderr


def test_quick_work_draws_nothing(monkeypatch):
    screen = terminal(monkeypatch, quiet_seconds=600)
    with progress("Reading", 2) as advance:
        advance()
    assert screen.getvalue() == ""


def test_nested_work_shares_one_line_which_is_wiped(monkeypatch):
    screen = terminal(monkeypatch)
    with progress("Working"):
        assert "Working" in screen.next_line()
        with progress("Reading \x1b[2J订单", 4) as advance, progress("A page", 9):
            advance()
            line = screen.next_line()
    assert "25%" in line and "Reading [2J订单" in line
    assert "\n" not in screen.getvalue() and screen.getvalue().split("\r")[-2].isspace()


def test_work_in_the_background_is_not_shown(monkeypatch):
    screen = terminal(monkeypatch)

    def load():
        with waiting("Storing", 2):
            lines.append(screen.next_line())

    lines = []
    with progress("Working"):
        (thread := threading.Thread(target=load)).start()
        thread.join()
    assert "Working" in lines[0]


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_long_query_shows_progress_and_ends_plainly_on_ctrl_c(ws):
    screen, end = os.openpty()
    # A shell that starts the tests in the background has them ignore the signal.
    start = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    start += "from agentreach.cli import main; main()"
    command = [sys.executable, "-c", start, "sql", ENDLESS, "--json"]
    with subprocess.Popen(command, cwd=ws.path, stdout=subprocess.PIPE, stderr=end) as child:
        shown = b""
        while shown.count(b"Working") < 10:
            shown += os.read(screen, 4096)
        child.send_signal(signal.SIGINT)
        assert (child.stdout.read(), child.wait()) == (b'{"error":"interrupted"}\n', 130)
    shown += os.read(screen, 2**16)
    os.close(screen), os.close(end)
    assert shown.endswith(b"\ragentreach: interrupted\r\n") and b"Traceback" not in shown
