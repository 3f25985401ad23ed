"""What Compose makes of the stack's files. Nothing here starts a container."""

import asyncio
import json
import os
import subprocess
from pathlib import Path

import pytest
import yaml

from perdure.local.server import _TUNING
from perdure.settings.programs import Program

ROOT = Path(__file__).resolve().parents[2]
COMPOSE = Program("docker-compose", "docker-compose", "5.5.1")
ONE_SHOTS = {"temporal-schema", "temporal-namespace"}


def stack(*overrides, **variables):
    files = [part for name in ("docker-compose.yml", *overrides) for part in ("--file", name)]
    command = [asyncio.run(COMPOSE.ensure()), "--env-file", os.devnull, *files, "config", "--format", "json"]
    env = {**os.environ, "PWD": str(ROOT), **variables}
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)


@pytest.fixture
def services():
    return stack()["services"]


def mounts(service, kind):
    return {mount["source"]: mount["target"] for mount in service.get("volumes", []) if mount["type"] == kind}


def test_only_temporal_and_its_ui_are_published_and_on_loopback(services):
    published = [(name, port["host_ip"]) for name, service in services.items() for port in service.get("ports", [])]
    assert sorted(published) == [("temporal", "127.0.0.1"), ("ui", "127.0.0.1")]
    assert not any("network_mode" in service for service in services.values())


def test_the_codec_endpoint_can_be_added_and_the_ui_is_given_its_token():
    services = stack("deploy/codec.yml", PERDURE_CODEC_TOKEN="chosen", PERDURE_CODEC_PORT="9000")["services"]
    codec, [port] = services["codec"], services["codec"]["ports"]
    assert services["ui"]["environment"]["TEMPORAL_CODEC_ENDPOINT"] == "http://127.0.0.1:9000/chosen"
    assert (port["host_ip"], port["published"], codec["command"][-1]) == (
        "127.0.0.1",
        "9000",
        f"0.0.0.0:{port['target']}",
    )
    assert codec["environment"]["PERDURE_STORE"] == services["worker"]["environment"]["PERDURE_STORE"]


def test_what_stays_up_has_a_health_check_and_is_restarted(services):
    assert services.keys() - ONE_SHOTS == {"postgres", "temporal", "ui", "worker"}
    for name, service in services.items():
        assert ("healthcheck" in service, "restart" in service) == (name not in ONE_SHOTS,) * 2, name


def test_each_service_waits_until_what_it_needs_is_ready(services):
    for service in services.values():
        for name, wait in service.get("depends_on", {}).items():
            assert wait["condition"] == ("service_completed_successfully" if name in ONE_SHOTS else "service_healthy")
    order = ["postgres", "temporal-schema", "temporal", "temporal-namespace", "worker"]
    assert all(order[index] in services[name]["depends_on"] for index, name in enumerate(order[1:]))


def test_state_is_in_named_volumes():
    config = stack()
    postgres, worker = config["services"]["postgres"], config["services"]["worker"]
    assert config["volumes"].keys() == {"postgres", "home"}
    assert mounts(postgres, "volume") == {"postgres": "/var/lib/postgresql/data"}
    assert mounts(worker, "volume") == {"home": worker["environment"]["PERDURE_HOME"]}


def test_workers_can_be_scaled_and_have_time_to_drain(services):
    worker = services["worker"]
    assert not worker.keys() & {"container_name", "hostname", "ports"}
    assert worker["stop_grace_period"] == "1m15s"
    port = worker["command"][worker["command"].index("--health") + 1].rpartition(":")[2]
    assert worker["healthcheck"]["test"][-1].endswith(f":{port}/health")


def test_the_users_variables_reach_the_worker(folder):
    workspace = str(folder.path)
    services = stack(
        ANTHROPIC_API_KEY="dummy-key",
        PERDURE_WORKSPACE=workspace,
        PERDURE_WORKER_FLAGS="--max-cost 20",
        PERDURE_DB_PASSWORD="chosen",
        TEMPORAL_UI_PORT="9000",
    )["services"]
    worker = services["worker"]
    assert mounts(worker, "bind") == {workspace: workspace}
    assert worker["working_dir"] == workspace
    assert worker["command"][-4:] == ["--workspace", workspace, "--max-cost", "20"]
    assert [name for name, service in services.items() if "dummy-key" in json.dumps(service)] == ["worker"]
    assert services["postgres"]["environment"]["PERDURE_DB_PASSWORD"] == "chosen"
    assert worker["environment"]["PERDURE_STORE"] == "postgresql://perdure:chosen@postgres/perdure"
    assert services["ui"]["ports"][0]["published"] == "9000"
    assert worker["environment"]["PERDURE_UI_URL"] == "http://127.0.0.1:9000"


def test_workers_get_what_the_sandbox_needs_and_no_privileges(services):
    worker, kept = services["worker"], {"no-new-privileges=true"}
    assert set(worker["security_opt"]) == kept | {f"{n}=unconfined" for n in ("seccomp", "apparmor", "systempaths")}
    assert worker["cap_drop"] == ["ALL"]
    assert not worker.keys() & {"privileged", "cap_add", "user"}
    assert "\nUSER perdure\n" in (ROOT / worker["build"]["dockerfile"]).read_text()
    assert set(stack("deploy/no-sandbox.yml")["services"]["worker"]["security_opt"]) == kept


def test_the_files_that_are_mounted_or_copied_exist(services):
    for name, service in services.items():
        bound = mounts(service, "bind")
        assert all(Path(source).exists() for source in bound), name
        assert name not in ONE_SHOTS or service["entrypoint"][-1] in bound.values()
    lines = (ROOT / services["worker"]["build"]["dockerfile"]).read_text().splitlines()
    copied = {name for line in lines if line.startswith("COPY ") for name in line.split()[1:-1]}
    assert copied == {line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line.startswith("!")}
    assert all((ROOT / name).exists() for name in copied)


def test_temporal_matches_its_tools_and_is_tuned_like_the_local_server(services):
    temporal = services["temporal"]
    assert {services[name]["image"] for name in ONE_SHOTS} == {temporal["image"].replace("server", "admin-tools")}
    [(source, target)] = mounts(temporal, "bind").items()
    assert target == temporal["environment"]["DYNAMIC_CONFIG_FILE_PATH"]
    assert yaml.safe_load(Path(source).read_text()) == {key: [{"value": value}] for key, value in _TUNING.items()}
