"""A real JupyterLab, started by `agentreach lab`, and a real browser to drive it."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

PATIENCE_MS = 180_000


@contextmanager
def lab(workspace, home):
    """Yield the server's `url` and `token`. All of Jupyter's own files go under `home`."""
    folders = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
    env = os.environ | {name: str(home / name) for name in folders}
    settings = home / "JUPYTER_CONFIG_DIR/lab/user-settings/@jupyterlab/apputils-extension"
    settings.mkdir(parents=True)
    # Else a question about Jupyter's news covers a corner of the page.
    (settings / "notification.jupyterlab-settings").write_text('{"fetchNews": "false"}')
    # Port 0 lets the system choose, and the commands let a test run the cells.
    options = ["--no-browser", "--allow-root", "--port=0", "--expose-app-in-browser"]
    command = [sys.executable, "-m", "agentreach", "lab", "--", *options]
    with (home / "lab.log").open("w") as log:
        server = subprocess.Popen(command, cwd=workspace, env=env, stdout=log, stderr=log)
    try:
        deadline = time.monotonic() + PATIENCE_MS / 1000
        while "To access the server" not in (said := (home / "lab.log").read_text()):
            assert server.poll() is None and time.monotonic() < deadline, said
            time.sleep(0.2)
        (about,) = (home / "JUPYTER_RUNTIME_DIR").glob("jpserver-*.json")
        yield json.loads(about.read_text())
    finally:
        server.terminate()
        server.wait(60)


@contextmanager
def browser_tab(missing, **options):
    """Yield a tab, and the addresses that it asked for beyond this machine, which it is refused."""
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        missing("needs Chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        tab, outside = browser.new_page(**options), []
        tab.set_default_timeout(PATIENCE_MS)
        elsewhere = re.compile(r"^https?://(?!(localhost|127\.0\.0\.1)[:/])")
        tab.route(elsewhere, lambda route: (outside.append(route.request.url), route.abort()))
        yield tab, outside
        browser.close()


def command(tab, name, **arguments):
    run = "async ([name, args]) => { await window.jupyterapp.commands.execute(name, args) }"
    tab.evaluate(run, [name, arguments])


def run_notebook(tab, server, name):
    """Open a notebook of the workspace, and run all of its cells."""
    tab.goto(f"{server['url']}lab/tree/notebooks/{name}.ipynb?reset&token={server['token']}")
    tab.wait_for_function(
        """() => window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status
            === "idle" && !document.querySelector("#jupyterlab-splash")"""
    )
    command(tab, "notebook:run-all-cells")
