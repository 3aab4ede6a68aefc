"""The container examples name only flags, variables, routes and paths that exist."""

import json
import re

import pytest
import yaml

from sessync.cli import daemon
from sessync.service import probe
from sessync.service.daemon.http_api import Api
from tests.support.programs import REPO

DOCKERFILE = (REPO / "Dockerfile").read_text()
IMAGE_ENV = dict(re.findall(r"^(?:ENV|   ) ([A-Z_]+)=(\S+)", DOCKERFILE, re.MULTILINE))
ROUTES = {(r.method, r.resource.canonical) for r in Api(None, None).application().router.routes()}


def manifest(name):
    return yaml.safe_load((REPO / "config" / name).read_text())


def daemon_flags(args):
    assert args[0] == "daemon"
    context = daemon.command.make_context("daemon", args[1:])
    return context.params | context.meta.get("sessync.cli.options", {})


def probed_route(command):
    assert command[:3] == ["python", "-m", probe.__name__]
    given = probe.command.make_context("probe", command[3:]).params
    return given["method"], given["path"]


def test_the_image_is_not_root_demands_a_store_and_checks_a_real_route():
    health, default = (json.loads(text) for text in re.findall(r"CMD (\[.*\])", DOCKERFILE))
    assert probed_route(health) in ROUTES
    assert f"EXPOSE {daemon_flags(default)['listen'].rpartition(':')[2]}\n" in DOCKERFILE
    assert IMAGE_ENV["SESSYNC_REQUIRE_STORE"] == "1"
    assert re.search(r"^USER [1-9]", DOCKERFILE, re.MULTILINE)


def test_compose_shares_the_config_dir_and_waits_for_the_restore():
    services = manifest("compose.yaml")["services"]
    sidecar, agent = services["sessync"], services["agent"]
    flags = daemon_flags(sidecar["command"])
    assert flags["cwd"] == agent["working_dir"]
    assert flags["agent_claude_dir"] == agent["environment"]["CLAUDE_CONFIG_DIR"]
    assert f"claude:{flags['agent_claude_dir']}" in agent["volumes"]
    assert f"claude:{IMAGE_ENV['CLAUDE_CONFIG_DIR']}" in sidecar["volumes"]
    assert sidecar["user"] == agent["user"]
    assert int(sidecar["stop_grace_period"].removesuffix("s")) > flags["flush_deadline"]
    assert agent["depends_on"]["sessync"]["condition"] == "service_healthy"


def test_the_examples_pull_no_image_but_official_bases():
    for service in manifest("compose.yaml")["services"].values():
        build = service["build"]
        where = (
            f"{build['context']}/{build['dockerfile']}" if "context" in build else "../Dockerfile"
        )
        (base,) = re.findall(r"^ARG BASE=(.*)", (REPO / "config" / where).read_text(), re.MULTILINE)
        assert re.fullmatch(r"(python|node):[\w.-]+", base)
    pod = manifest("kubernetes-job.yaml")["spec"]["template"]["spec"]
    instructions = (REPO / "config/kubernetes-job.yaml").read_text()
    for container in pod["initContainers"] + pod["containers"]:
        assert container["imagePullPolicy"] == "IfNotPresent"
        assert f"docker build -t {container['image']} " in instructions


def test_every_volume_of_the_sidecar_is_one_that_any_uid_can_write():
    (writable,) = re.findall(r"^RUN mkdir -m 1777 (.*)", DOCKERFILE, re.MULTILINE)
    volumes = manifest("compose.yaml")["services"]["sessync"]["volumes"]
    assert {volume.partition(":")[2] for volume in volumes} <= set(writable.split())


def test_the_job_restores_first_and_ends_with_a_flush():
    def mounts(container):
        return {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}

    pod = manifest("kubernetes-job.yaml")["spec"]["template"]["spec"]
    (sidecar, agent), (last,) = pod["initContainers"], pod["containers"]
    flags = daemon_flags(sidecar["args"])
    assert sidecar["restartPolicy"] == "Always"
    assert flags["cwd"] == agent["workingDir"]
    assert flags["agent_claude_dir"] == mounts(agent)["claude"] == agent["env"][0]["value"]
    assert mounts(sidecar)["claude"] == IMAGE_ENV["CLAUDE_CONFIG_DIR"]
    assert mounts(sidecar)["state"] == mounts(last)["state"] == IMAGE_ENV["XDG_STATE_HOME"]
    assert pod["terminationGracePeriodSeconds"] > flags["flush_deadline"]
    for kind in ("startupProbe", "livenessProbe"):
        assert ("GET", sidecar[kind]["httpGet"]["path"]) in ROUTES
        assert flags["listen"] == f"0.0.0.0:{sidecar[kind]['httpGet']['port']}"
    assert probed_route(last["command"]) == ("POST", "/v1/flush")


@pytest.mark.parametrize(
    "name", ["Dockerfile", "config/compose.yaml", "config/kubernetes-job.yaml"]
)
def test_every_variable_is_one_that_sessync_reads(name):
    source = "".join(path.read_text() for path in (REPO / "daemon").rglob("*.py"))
    named = set(re.findall(r"(?<!\$\{)SESSYNC_\w+", (REPO / name).read_text()))
    assert {variable for variable in named if variable not in source} <= {"SESSYNC_LOG_FORMAT"}


def test_the_sidecar_must_be_given_a_key_and_the_agent_gets_none():
    services = manifest("compose.yaml")["services"]
    assert services["sessync"]["environment"]["SESSYNC_KEY"].startswith("${SESSYNC_KEY:?")
    sidecar, agent = manifest("kubernetes-job.yaml")["spec"]["template"]["spec"]["initContainers"]
    (key,) = (item for item in sidecar["env"] if item["name"] == "SESSYNC_KEY")
    assert {"secretRef": {"name": key["valueFrom"]["secretKeyRef"]["name"]}} not in agent["envFrom"]
    assert "SESSYNC_KEY" not in json.dumps([services["agent"], agent])
    assert "-e SESSYNC_KEY" in (REPO / "docs/sidecar.md").read_text()


def test_the_docs_name_every_route():
    page = (REPO / "docs/http-api.md").read_text()
    assert all(f"`{method} {path}`" in page for method, path in ROUTES if method != "HEAD")
