"""What the Dockerfile, compose and Kubernetes ask of the server, and of each other."""

import contextlib
import json
import re
import shutil
import signal
import subprocess
from pathlib import PurePosixPath

import grpc
import pytest
import yaml

from dockerfile import ROOT, read_context, read_stages
from programs import FREE_PORT, PATIENCE, daemon, run, wait_until, with_only


class ComposeLoader(yaml.SafeLoader):
    """Knows compose's tags, which say only how files merge."""


ComposeLoader.add_constructor("!override", ComposeLoader.construct_sequence)


def read(path):
    return list(yaml.load_all((ROOT / path).read_text(), ComposeLoader))


STAGES = read_stages()
IMAGE = STAGES["cuda"]
[COMPOSE] = read("compose.yaml")
[REMOTE] = read("deploy/compose.remote.yaml")
SERVICE, NETWORK_POLICY, STATEFUL_SET = read("deploy/kubernetes/warpfold.yaml")
POD = STATEFUL_SET["spec"]["template"]["spec"]
[CONTAINER] = POD["containers"]
MOUNTS = {mount["name"]: mount for mount in CONTAINER["volumeMounts"]}

IN_COMPOSE = IMAGE.environment() | COMPOSE["services"]["warpfold"]["environment"]
IN_REMOTE = IN_COMPOSE | REMOTE["services"]["warpfold"]["environment"]
IN_POD = IMAGE.environment() | {entry["name"]: entry["value"] for entry in CONTAINER["env"]}


def port(address):
    return int(address.rpartition(":")[2])


@pytest.fixture(scope="module")
def usage():
    return run("warpfold-server", "--help")


def make_secrets(folder):
    """By the manual's own commands."""
    manual = (ROOT / "docs/deployment.md").read_text()
    [commands] = [block for block in manual.split("```sh\n") if "openssl req" in block]
    folder.mkdir(exist_ok=True)
    run("env", f"--chdir={folder}", "sh", "-ec", commands.partition("```")[0])
    return folder / "secrets"


@pytest.fixture
def secrets(tmp_path):
    return make_secrets(tmp_path)


@pytest.fixture
def renewed(tmp_path):
    return make_secrets(tmp_path / "renewed")


@contextlib.contextmanager
def serve(variables, folder, files):
    """Starts the image's entry point on the CPU and on free loopback ports."""
    variables = {name: str(files.get(value, value)) for name, value in variables.items()}
    variables |= {name: FREE_PORT for name in variables if name.endswith("_LISTEN")}
    variables |= {"WARPFOLD_DEVICE": "cpu"}
    variables["WARPFOLD_STATE_DIR"] = f"{folder}{variables['WARPFOLD_STATE_DIR']}"
    with daemon(IMAGE.entry_point(), folder, variables) as server:
        address = server.address("listening on ")
        listen, check = IMAGE.environment()["WARPFOLD_HEALTH_LISTEN"], IMAGE.health_check()
        check[check.index(listen)] = server.address("health on ")
        check[check.index("--timeout") + 1] = str(PATIENCE)
        assert run(*check, variables=variables) == "SERVING\n"
        yield server, ["warpfold", "--server", address, "reduce", "sum", "[20,22]"]
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(PATIENCE) == 0


def tls_flags(secrets):
    return ["--tls-ca", secrets / "tls.crt", "--tls-server-name", "gpu1.example.com"]


def token_flags(secrets):
    return ["--token-file", secrets / "tokens"]


def expect_tls_and_tokens(reduce, secrets):
    tls, token = tls_flags(secrets), token_flags(secrets)
    assert "42" in run(*reduce, *tls, *token)
    assert "token" in run(*reduce, *tls, status=1)
    run(*reduce, *token, status=1)


def expect_renewal(reduce, old, new):
    command = [*reduce, *tls_flags(new), *token_flags(new)]
    wait_until(
        lambda: subprocess.run(command, env=with_only({}), capture_output=True).returncode == 0,
        lambda: "the server never took up the new certificate and token",
    )
    assert "token" in run(*reduce, *tls_flags(new), *token_flags(old), status=1)


def test_compose_serves_without_credentials_and_on_loopback_alone(tmp_path):
    for service in COMPOSE["services"].values():
        assert all(published.startswith("127.0.0.1:") for published in service["ports"])
    with serve(IN_COMPOSE, tmp_path, files={}) as (_, reduce):
        assert "42" in run(*reduce)


def test_the_remote_variant_requires_tls_and_a_token_which_can_be_overwritten(
    tmp_path, secrets, renewed
):
    assert list(REMOTE["services"]) == ["warpfold"]
    files = {
        f"/run/secrets/{name}": tmp_path / REMOTE["secrets"][name]["file"]
        for name in REMOTE["services"]["warpfold"]["secrets"]
    }
    with serve(IN_REMOTE, tmp_path, files) as (_, reduce):
        expect_tls_and_tokens(reduce, secrets)
        old = shutil.copytree(secrets, tmp_path / "old")
        run("cp", *renewed.iterdir(), secrets)
        expect_renewal(reduce, old, renewed)


def test_the_pod_takes_up_renewed_secrets(tmp_path, secrets, renewed):
    mount = MOUNTS["secrets"]
    assert not {"subPath", "subPathExpr"} & mount.keys()
    # As the kubelet lays out a volume: each file is a link through `..data`, which it replaces.
    volume = tmp_path / "volume"
    volume.mkdir()
    (volume / "..data").symlink_to(secrets)
    files = {}
    for name in (file.name for file in secrets.iterdir()):
        (volume / name).symlink_to(f"..data/{name}")
        files[f"{mount['mountPath']}/{name}"] = volume / name
    with serve(IN_POD, tmp_path, files) as (_, reduce):
        assert "42" in run(*reduce, *tls_flags(secrets), *token_flags(secrets))
        (volume / "..data_tmp").symlink_to(renewed)
        (volume / "..data_tmp").rename(volume / "..data")
        expect_renewal(reduce, secrets, renewed)


def test_the_network_policy_opens_to_all_only_the_port_that_asks_for_credentials():
    policy = NETWORK_POLICY["spec"]
    labels = STATEFUL_SET["spec"]["template"]["metadata"]["labels"]
    assert policy["podSelector"] == {"matchLabels": labels}
    assert policy["policyTypes"] == ["Ingress"]
    # A rule without ports would open them all, and one without sources admits everyone.
    calls, scrapes = policy["ingress"]
    assert calls == {"ports": [{"protocol": "TCP", "port": port(IN_POD["WARPFOLD_LISTEN"])}]}
    metrics = port(IN_POD["WARPFOLD_METRICS_LISTEN"])
    assert scrapes["ports"] == [{"protocol": "TCP", "port": metrics}]
    # In one entry, a source must match both selectors. In two entries, either would do.
    [scraper] = scrapes["from"]
    assert scraper["namespaceSelector"]["matchLabels"] and scraper["podSelector"]["matchLabels"]


def test_the_pod_requires_tls_and_a_token_but_not_of_its_probes(tmp_path, secrets):
    mount = MOUNTS["secrets"]
    files = {f"{mount['mountPath']}/{file.name}": file for file in secrets.iterdir()}
    with serve(IN_POD, tmp_path, files) as (server, reduce):
        expect_tls_and_tokens(reduce, secrets)
        options = [("grpc.enable_http_proxy", 0)]
        with grpc.insecure_channel(server.address("health on "), options) as channel:
            check = channel.unary_unary("/grpc.health.v1.Health/Check")
            for kind in ("startup", "liveness", "readiness"):
                probe = CONTAINER[f"{kind}Probe"]["grpc"]
                assert f"0.0.0.0:{probe['port']}" == IN_POD["WARPFOLD_HEALTH_LISTEN"]
                name = probe["service"].encode()
                # Field 1 of the request is the name, and of the reply, 1 for SERVING.
                assert check(b"\x0a%c%s" % (len(name), name), PATIENCE) == b"\x08\x01"


def test_the_server_knows_every_variable_that_is_set_for_it(usage):
    assert (IN_REMOTE | IN_POD).keys() <= set(re.findall(r"Env:(\w+)", usage))


def test_the_two_images_differ_only_in_the_device():
    def settings(target):
        steps = [step for step in STAGES[target].steps if step[0] != "RUN"]
        return json.dumps(steps).replace(f"WARPFOLD_DEVICE={target}", "")

    assert settings("cpu") == settings("cuda")


def test_the_state_folder_is_on_a_lasting_volume_that_the_servers_user_owns():
    [in_compose] = COMPOSE["services"]["warpfold"]["volumes"]
    volume, path = in_compose.split(":")
    [claim] = STATEFUL_SET["spec"]["volumeClaimTemplates"]
    assert volume in COMPOSE["volumes"]
    assert MOUNTS[claim["metadata"]["name"]]["mountPath"] == path
    for variables in (IN_COMPOSE, IN_POD):
        assert PurePosixPath(variables["WARPFOLD_STATE_DIR"]).parent == PurePosixPath(path)
    user, group = IMAGE.only("USER").split(":")
    assert POD["securityContext"]["fsGroup"] == int(group)
    for target in ("cpu", "cuda"):
        assert f"--owner={user} --group={group} --mode=700 {path}" in STAGES[target].only("RUN")


def test_the_image_runs_as_the_pods_user_who_is_not_root():
    context = POD["securityContext"]
    assert IMAGE.only("USER") == f"{context['runAsUser']}:{context['runAsGroup']}"
    assert context["runAsUser"] != 0


def test_the_build_context_has_every_folder_that_cmake_enters():
    context = [ROOT / path for path in read_context()]
    assert all(path.exists() for path in context)
    for lists in (path for path in context if path.name == "CMakeLists.txt"):
        for name in re.findall(
            r"(?:add_subdirectory\(|include\((?=cmake/))(\w+)", lists.read_text()
        ):
            folder = lists.parent / name
            assert name == "tests" or {folder, folder / "CMakeLists.txt"} & set(context)


def test_the_server_has_stopped_before_it_is_killed():
    closing = 5  # Seconds after the grace, for cancelling calls and closing ports.
    in_compose = int(COMPOSE["services"]["warpfold"]["stop_grace_period"].removesuffix("s"))
    assert int(IN_COMPOSE["WARPFOLD_SHUTDOWN_GRACE"]) + closing <= in_compose
    assert int(IN_POD["WARPFOLD_SHUTDOWN_GRACE"]) + closing <= POD["terminationGracePeriodSeconds"]


def test_published_and_scraped_ports_are_the_ones_listened_on():
    ports = {
        "grpc": port(IN_POD["WARPFOLD_LISTEN"]),
        "metrics": port(IN_POD["WARPFOLD_METRICS_LISTEN"]),
    }
    assert {p["name"]: p["containerPort"] for p in CONTAINER["ports"]} == ports
    assert {p["targetPort"]: p["port"] for p in SERVICE["spec"]["ports"]} == ports
    for file in (COMPOSE, REMOTE):
        assert [port(p) for p in file["services"]["warpfold"]["ports"]] == [ports["grpc"]]
    [job] = read("deploy/prometheus/prometheus.yml")[0]["scrape_configs"]
    assert job["static_configs"] == [{"targets": [f"warpfold:{ports['metrics']}"]}]


def test_grafana_is_given_the_dashboard_and_its_data_source():
    grafana = COMPOSE["services"]["grafana"]
    mounts = {v.split(":")[1]: v.split(":")[0] for v in grafana["volumes"]}
    [provider] = read(mounts["/etc/grafana/provisioning/dashboards/warpfold.yaml"])[0]["providers"]
    [source] = read(mounts["/etc/grafana/provisioning/datasources/warpfold.yaml"])[0]["datasources"]
    home = grafana["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]
    assert str(PurePosixPath(home).parent) == provider["options"]["path"]

    dashboard = json.loads((ROOT / mounts[home]).read_text())
    for user in dashboard["panels"] + dashboard["templating"]["list"]:
        assert user["datasource"] == {"type": source["type"], "uid": source["uid"]}
    [published] = COMPOSE["services"]["prometheus"]["ports"]
    assert source["url"] == f"http://prometheus:{port(published)}"
    [config] = read("deploy/prometheus/prometheus.yml")
    assert source["jsonData"]["timeInterval"] == config["global"]["scrape_interval"]


def test_the_manual_has_every_flag_and_no_other(usage):
    manual = (ROOT / "docs/operations.md").read_text()
    flags = set(re.findall(r"^ +(--[a-z-]+)", usage, re.MULTILINE)) - {"--version"}
    assert set(re.findall(r"^\| `(--[a-z-]+)`", manual, re.MULTILINE)) == flags
