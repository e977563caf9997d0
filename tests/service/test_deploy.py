"""The files of deploy/, against Prometheus' and Compose's own programs."""

import json
import os
import re
import shutil
import subprocess

import httpx2
import pytest
import yaml

from agentreach.service.tokens import Tokens
from tests.conftest import ROOT
from tests.servers import eventually
from tests.service.running import Served, new_workspace, reached

DEPLOY = ROOT / "deploy"
DASHBOARDS = sorted((DEPLOY / "grafana/dashboards").glob("*.json"))
GROUPS = yaml.safe_load((DEPLOY / "prometheus/alerts.yml").read_text())["groups"]
RULES = [rule for group in GROUPS for rule in group["rules"]]


@pytest.fixture(scope="module")
def program(missing):
    return lambda name: shutil.which(name) or missing(f"needs {name}; source .ci/monitoring.sh")


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_each_alert_fires_when_it_should_and_not_otherwise(program):
    path = DEPLOY / "prometheus/alerts.test.yml"
    run(program("promtool"), "test", "rules", path)
    checks = [
        c for test in yaml.safe_load(path.read_text())["tests"] for c in test["alert_rule_test"]
    ]
    assert {(check["alertname"], "exp_alerts" in check) for check in checks} == {
        (rule["alert"], fires) for rule in RULES for fires in (True, False)
    }


class Prometheus:
    def __init__(self, url, copies):
        self.copies = copies
        self.http = httpx2.Client(base_url=url, timeout=60, trust_env=False)

    def api(self, path, **parameters):
        reply = self.http.get(f"/api/v1/{path}", params=parameters).json()
        assert reply["status"] == "success", reply
        return reply["data"]

    def values(self, query):
        return [float(row["value"][1]) for row in self.api("query", query=query)["result"]]


def work(copy):
    for request in ("pay=1", "peek=1", "outage=now", "pay=big"):
        task_id = copy.submit(request).json()["id"]
    return task_id


@pytest.fixture(scope="module")
def prometheus(program, tmp_path_factory):
    """It runs on deploy/'s own settings, and scrapes two copies of the service."""
    binary, ws = program("prometheus"), new_workspace(tmp_path_factory.mktemp("watched"))
    (ws.path / "token").write_text(Tokens(ws.private).create("prometheus", may="metrics"))
    with Served(ws, "desk:clerk") as blue, Served(ws, "desk:clerk") as green:
        config = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())
        config["global"] = {"scrape_interval": "3s", "evaluation_interval": "1s"}
        config["rule_files"] = [str(DEPLOY / "prometheus" / name) for name in config["rule_files"]]
        (job,) = config["scrape_configs"]
        job["authorization"]["credentials_file"] = "token"
        job["static_configs"] = [
            {"targets": [c.url.removeprefix("http://") for c in (blue, green)]}
        ]
        (ws.path / "prometheus.yml").write_text(yaml.safe_dump(config))
        log = ws.path / "prometheus.log"
        with log.open("wb") as file:
            command = [binary, "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
            command += ["--web.listen-address=127.0.0.1:0"]
            process = subprocess.Popen(command, cwd=ws.path, stderr=file)
        try:
            eventually(lambda: "Server is ready" in log.read_text())
            address = re.search(r'Listening on".* address=(\S+)', log.read_text())[1]
            server = Prometheus(f"http://{address}", (blue, green))
            eventually(lambda: server.values("up") == [1, 1])
            blue.submit("hold=forever", wait=0), reached(ws, "forever")
            for round, copy in enumerate(server.copies, 1):
                work(copy)
                failures = 'agent_tasks_finished_total{status="failed", agent="clerk"}'
                eventually(lambda: server.values(failures) == [round] * 2)  # noqa: B023
            yield server
        finally:
            process.kill()
            process.wait()


def filled(query, **variables):
    known = {"__rate_interval": "5m", "__range": "5m", "batch": ".*", "agent": "clerk"} | variables
    return re.sub(r"\$(\w+)", lambda found: known[found[1]], query)


def test_there_are_three_dashboards():
    assert [path.stem for path in DASHBOARDS] == ["agent", "health", "task"]


@pytest.mark.parametrize("path", DASHBOARDS, ids=lambda path: path.stem)
def test_every_query_of_a_dashboard_gives_the_series_that_its_legend_names(prometheus, cli, path):
    dashboard, blue, variables = json.loads(path.read_text()), prometheus.copies[0], {}
    if path.stem == "task":
        task_id = blue.submit("pay=1 pay=big").json()["id"]
        variables["task"] = cli(blue.ws.path, "watch", task_id, "--json").json["label"]
    for variable in dashboard["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        assert prometheus.api(f"label/{label}/values", **{"match[]": filled(series)})
    for target in (target for panel in dashboard["panels"] for target in panel["targets"]):
        query = filled(target["expr"], **variables)

        def numbers(query=query):
            rows = prometheus.api("query", query=query)["result"]
            return [row["metric"] for row in rows if row["value"][1] != "NaN"]

        named = set(re.findall(r"{{(\w+)}}", target["legendFormat"]))
        assert all(named <= labels.keys() for labels in eventually(numbers)), query


def test_two_copies_do_not_double_what_a_dashboard_shows(prometheus):
    panels = {panel["title"]: panel for panel in json.loads(DASHBOARDS[1].read_text())["panels"]}
    query = filled(panels["Open tasks"]["targets"][0]["expr"])
    store = prometheus.copies[0].ws.engine.store
    open_tasks = len(store.find("running") + store.find("waiting"))
    eventually(lambda: sum(prometheus.values(query)) == open_tasks)


def test_the_alerts_use_real_metrics_and_a_real_denial_fires_one(prometheus):
    for name in {n for rule in RULES for n in re.findall(r"\bagent(?:reach)?_\w+", rule["expr"])}:
        assert prometheus.values(name), name
    firing = eventually(lambda: prometheus.api("alerts")["alerts"])
    assert "AgentCallsDenied" in [alert["labels"]["alertname"] for alert in firing]


def test_the_text_keeps_prometheus_conventions(prometheus, program):
    run(program("promtool"), "check", "metrics", input=prometheus.copies[0].metrics().text)


@pytest.fixture(scope="module")
def compose(program):
    docker = shutil.which("docker")
    if (
        docker
        and not subprocess.run([docker, "compose", "version"], capture_output=True).returncode
    ):
        return [docker, "compose"]
    return [program("docker-compose")]


def test_the_compose_file_is_valid_checks_health_and_has_no_default_secret(compose, tmp_path):
    command = [*compose, "--file", DEPLOY / "compose.yaml", "config", "--format", "json"]
    secrets = (
        "AGENTREACH_TOKEN",
        "AGENTREACH_METRICS_TOKEN",
        "POSTGRES_PASSWORD",
        "GRAFANA_PASSWORD",
    )
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "AGENT_FOLDER": str(tmp_path)}
    env |= dict.fromkeys((*secrets, "AGENT"), "given")
    services = json.loads(run(*command, env=env))["services"]
    assert all(service["healthcheck"]["test"] for service in services.values())
    assert {port["host_ip"] for s in services.values() for port in s.get("ports", ())} == {
        "127.0.0.1"
    }
    mounted = [volume["source"] for s in services.values() for volume in s["volumes"]]
    assert (
        sum(source.startswith(str(DEPLOY)) and os.access(source, os.R_OK) for source in mounted)
        == 3
    )
    for name in secrets:
        done = subprocess.run(command, env=env | {name: ""}, capture_output=True, text=True)
        assert done.returncode and name in done.stderr


def test_the_dockerfile_copies_only_what_exists_and_is_let_through():
    copied = re.findall(r"^COPY (?!--)(.*) \S+$", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE)
    allowed = re.findall(r"^!(.*)", (DEPLOY / "Dockerfile.dockerignore").read_text(), re.MULTILINE)
    assert " ".join(copied).split() == allowed and all((ROOT / name).exists() for name in allowed)
