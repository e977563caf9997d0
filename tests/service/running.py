"""Start the real `agentreach serve` on loopback, and talk to it."""

import os
import re
import secrets
import shutil
import subprocess
import sys
from pathlib import Path

import httpx2
from prometheus_client.parser import text_string_to_metric_families

import agentreach as ar
from tests.servers import eventually

OWNER = "owner-" + "x" * 30
SETTINGS = "prices:\n  function: {input: 1000, cached_input: 1000, output: 0}\n"


def new_workspace(folder):
    folder.mkdir(exist_ok=True)
    shutil.copy(Path(__file__).with_name("desk.py"), folder)
    (folder / "agentreach.yaml").write_text(SETTINGS)
    return ar.Workspace(folder)


def effects(ws):
    path = ws.path / "effects.txt"
    return path.read_text().split() if path.exists() else []


def reached(ws, gate):
    eventually((ws.path / f"{gate}.reached").exists)


def headers(token=OWNER, user="ann", roles=None, key=None):
    given = {"Agentreach-User": user, "Agentreach-Roles": roles, "Idempotency-Key": key}
    given["Authorization"] = token and f"Bearer {token}"
    return {name: value for name, value in given.items() if value is not None}


class Served:
    def __init__(self, ws, *arguments, env=None, program=None):
        self.ws, self._log = ws, ws.path / f"serve-{secrets.token_hex(4)}.log"
        quick = ["--port", "0", "--notice-seconds", "0", "--sweep-seconds", "0.2", "--rate", "5000"]
        command = ["-m", "agentreach", "serve", *quick, *map(str, arguments)]
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [sys.executable, *(["-c", program] if program else command)],
                cwd=ws.path,
                env=os.environ | ({"AGENTREACH_TOKEN": OWNER} if env is None else env),
                stderr=log,
            )
        try:
            self.url = eventually(self._address)
        except BaseException:
            self.process.kill()
            raise
        self.http = httpx2.Client(base_url=self.url, timeout=120, trust_env=False)

    def _address(self):
        found = re.search(r"on (http://\S+)\n", self.log)
        assert found or self.process.poll() is None, self.log
        return found and found[1]

    @property
    def log(self):
        return self._log.read_text(encoding="utf-8")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self.http.close()

    def get(self, path, **who):
        return self.http.get(path, headers=headers(**who))

    def post(self, path, body=None, **who):
        return self.http.post(path, json=body, headers=headers(**who))

    def submit(self, request, wait=60, agent="clerk", **who):
        who.setdefault("key", secrets.token_hex(8))
        return self.post(f"/v1/tasks?wait={wait}", {"request": request, "agent": agent}, **who)

    def task(self, task_id, wait=60, **who):
        return self.get(f"/v1/tasks/{task_id}?wait={wait}", **who).json()

    def send_spans(self, body, kind="application/x-protobuf", token=OWNER, **more):
        given = headers(token) | {"Content-Type": kind} | more
        return self.http.post("/v1/traces", content=body, headers=given)

    def metrics(self):
        response = self.get("/metrics")
        assert response.status_code == 200, self.log
        return Samples(response.text)


class Samples:
    def __init__(self, text):
        self.text = text
        self.all = [s for family in text_string_to_metric_families(text) for s in family.samples]
        assert self("agentreach_metrics_up") == 3

    def __call__(self, name, **labels):
        """The sum of the matching series, or None if there is none."""
        found = [s.value for s in self.all if s.name == name and labels.items() <= s.labels.items()]
        return sum(found) if found else None

    def values(self, label):
        return {sample.labels[label] for sample in self.all if label in sample.labels}
