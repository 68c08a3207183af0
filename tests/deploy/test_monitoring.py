"""The dashboard and the alerts, against a real Prometheus that scrapes a loaded server."""

import itertools
import json
import math
import re
import time
import urllib.parse

import pytest
import yaml

from dockerfile import ROOT
from programs import FREE_PORT, daemon, fetch, run, wait_until

DEPLOY = ROOT / "deploy"
CONFIG = DEPLOY / "prometheus/prometheus.yml"
RULE_TESTS = ROOT / "tests/deploy/alerts_test.yml"
NAMESPACE_LABEL = "warpfold_namespace"
DASHBOARD = json.loads((DEPLOY / "grafana/dashboard.json").read_text())
TARGETS = [(panel["title"], t) for panel in DASHBOARD["panels"] for t in panel["targets"]]


def read_yaml(path):
    return yaml.safe_load(path.read_text())


ALERTS = {
    rule["alert"]: rule["expr"]
    for group in read_yaml(DEPLOY / "prometheus/alerts.yml")["groups"]
    for rule in group["rules"]
}


class Prometheus:
    def __init__(self, address):
        self._address = address

    def get(self, path, **parameters):
        url = f"http://{self._address}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
        return json.loads(fetch(url))["data"]

    def query(self, expression):
        """The labels of each series that has a finite value."""
        results = self.get("query", query=expression)["result"]
        return [r["metric"] for r in results if math.isfinite(float(r["value"][1]))]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    (folder / "tokens").write_text("s3cret namespace=search resident=1GiB")
    flags = ["--device=cpu", f"--listen={FREE_PORT}", f"--metrics-listen={FREE_PORT}"]
    flags += [f"--token-file={folder}/tokens", f"--state-dir={folder}/state"]
    with daemon(["warpfold-server", *flags], folder) as server:
        server.address("listening on ")
        yield server


@pytest.fixture(scope="module")
def prometheus(server, tmp_path_factory):
    """Has the deployment's configuration, but for the target's address and the pace."""
    folder = tmp_path_factory.mktemp("prometheus")
    config = read_yaml(CONFIG)
    config["global"] |= {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config["rule_files"] = [str(CONFIG.parent / name) for name in config["rule_files"]]
    [job] = config["scrape_configs"]
    job["static_configs"] = [{"targets": [server.address("metrics on http://")]}]
    (folder / "config.yml").write_text(yaml.safe_dump(config))
    flags = [
        f"--config.file={folder}/config.yml",
        f"--storage.tsdb.path={folder}/data",
        f"--web.listen-address={FREE_PORT}",
    ]
    with daemon(["prometheus", *flags], folder) as process:
        process.logged("(Server is ready)")
        prometheus = Prometheus(process.address('"Listening on".* address='))
        wait_until(lambda: prometheus.query("warpfold_ready == 1"), process.log.read_text)
        yield prometheus


@pytest.fixture(scope="module")
def loaded(server, prometheus):
    """Prometheus, once it has seen calls succeed, fail, save, compile and hit the cache."""
    client = ["warpfold", "--server", server.address("listening on ")]
    client += ["--token-file", server.log.parent / "tokens"]
    run(*client, "put", "[1,2,3]", "kept", "--persist")
    run(*client, "bench", "min,var", "f32[512,512]", "--axes=1", "--calls=200", "--concurrency=4")
    run(*client, "reduce", "sum", "@absent", status=1)
    run(*client, "rm", "kept")
    # The first scrape to count that call may have read other series before it; the second has all.
    scrapes = 'sum_over_time(warpfold_requests_total{method="Drop", code="OK"}[1h]) >= 2'
    wait_until(lambda: prometheus.query(scrapes), lambda: "the load was never scraped")
    return prometheus


def as_grafana_sends(expression):
    [variable] = DASHBOARD["templating"]["list"]
    expression = expression.replace("$__rate_interval", "10m")
    return expression.replace(f"${variable['name']}", variable["allValue"])


def selectors(expression):
    """Each series that the expression reads, once for each alternative of a label's value."""
    pattern = r"\b(up|(?:warpfold|process)_\w+)(?:\{(.*?)\})?"
    for name, matchers in re.findall(pattern, expression):
        choices = [
            [f'{label}{operator}"{value}"' for value in values.split("|")]
            for label, operator, values in re.findall(r'(\w+)(\W+)"(.*?)"', matchers)
        ]
        for chosen in itertools.product(*choices):
            yield f"{name}{{{','.join(chosen)}}}"


@pytest.mark.parametrize(("panel", "target"), TARGETS, ids=[panel for panel, _ in TARGETS])
def test_each_dashboard_query_has_data_with_the_labels_of_its_legend(loaded, panel, target):
    series = loaded.query(as_grafana_sends(target["expr"]))
    assert series
    for labels in series:
        assert set(re.findall(r"\{\{(\w+)\}\}", target["legendFormat"])) <= labels.keys()


def test_the_dashboard_lists_the_server(server, prometheus):
    [variable] = DASHBOARD["templating"]["list"]
    series, label = re.findall(r"label_values\((\w+), (\w+)\)", variable["query"])[0]
    values = prometheus.get(f"label/{label}/values", **{"match[]": series})
    assert values == [server.address("metrics on http://")]


@pytest.mark.parametrize("alert", ALERTS)
def test_each_alert_reads_series_that_the_server_has(loaded, alert):
    read = list(selectors(ALERTS[alert]))
    assert read
    assert [selector for selector in read if not loaded.query(selector)] == []


def test_prometheus_evaluates_every_alert_and_none_fires(loaded):
    def evaluated():
        rules = [rule for group in loaded.get("rules")["groups"] for rule in group["rules"]]
        return all(rule["health"] != "unknown" for rule in rules) and rules

    rules = wait_until(evaluated, lambda: loaded.get("rules"))
    assert {rule["name"]: rule["health"] for rule in rules} == dict.fromkeys(ALERTS, "ok")
    assert [rule["name"] for rule in rules if rule["state"] == "firing"] == []


def test_promtool_accepts_the_metrics(server, loaded):
    metrics = fetch(f"http://{server.address('metrics on http://')}/metrics")
    assert "warpfold_requests_total" in metrics
    run("promtool", "check", "metrics", stdin=metrics)


def test_the_start_time_is_that_of_the_process(tmp_path):
    before = time.time()
    flags = ["--device=cpu", f"--listen={FREE_PORT}", f"--metrics-listen={FREE_PORT}"]
    with daemon(["warpfold-server", *flags], tmp_path) as server:
        address = server.address("metrics on http://")
        after = time.time()
        metrics = fetch(f"http://{address}/metrics")
    [started] = re.findall(r"^process_start_time_seconds (.+)", metrics, re.MULTILINE)
    assert before - 1 <= float(started) <= after  # It is in whole seconds.


def test_promtool_accepts_the_configuration():
    assert f"{len(ALERTS)} rules found" in run("promtool", "check", "config", CONFIG)


def test_each_alert_fires_and_stays_quiet_when_it_should():
    run("promtool", "test", "rules", RULE_TESTS)
    cases = [case for test in read_yaml(RULE_TESTS)["tests"] for case in test["alert_rule_test"]]
    tried = {(case["alertname"], bool(case["exp_alerts"])) for case in cases}
    assert tried == set(itertools.product(ALERTS, [False, True]))


def test_the_manual_has_every_series_and_alert_and_no_other(server):
    metrics = fetch(f"http://{server.address('metrics on http://')}/metrics")
    series = set(re.findall(r"^# TYPE (\w+)", metrics, re.MULTILINE))
    manual = (ROOT / "docs/operations.md").read_text()
    listed = set(re.findall(r"`((?:warpfold|process)_\w+)`", manual)) - {NAMESPACE_LABEL}
    # prometheus-cpp's own, about the scrapes.
    assert listed == {name for name in series if not name.startswith("exposer_")}
    assert set(re.findall(r"^\| `(Warpfold\w+)`", manual, re.MULTILINE)) == ALERTS.keys()
