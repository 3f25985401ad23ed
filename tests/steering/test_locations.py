"""A shell that shares a run's store, and uses another Temporal or another namespace."""

import os
import sqlite3
from contextlib import closing, suppress
from datetime import timedelta

import pytest
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import (
    DeleteWorkflowExecutionRequest,
    DescribeNamespaceRequest,
    RegisterNamespaceRequest,
)
from temporalio.service import RPCError

from perdure.client import Refused
from support.lab import Lab, cached_only, free_port, script, until

pytestmark = cached_only


@pytest.fixture(scope="module")
def other_lab(tmp_path_factory):
    with closing(Lab(tmp_path_factory.mktemp("other"))) as other:
        other.address = other.json("up")["address"]
        yield other


async def add_namespace(client):
    request = RegisterNamespaceRequest(namespace="other", workflow_execution_retention_period=timedelta(days=1))
    with suppress(RPCError):  # an earlier test has added it
        await client.workflow_service.register_namespace(request)
    await client.workflow_service.describe_namespace(DescribeNamespaceRequest(namespace="other"))


@pytest.fixture
def shells(lab, other_lab):
    """The variables of each shell that has the run's store and not its Temporal."""
    address = lab.json("up")["address"]
    lab.temporal(add_namespace)
    return {
        "home": {"PERDURE_HOME": str(other_lab.home.path), "PERDURE_STORE": f"sqlite:///{lab.home.store_file}"},
        "address": {"TEMPORAL_ADDRESS": other_lab.address},
        "namespace": {"TEMPORAL_ADDRESS": address, "TEMPORAL_NAMESPACE": "other"},
        "no namespace": {"TEMPORAL_ADDRESS": address, "TEMPORAL_NAMESPACE": "missing"},
    }


def held_run(lab):
    lab.model.answer = lab.model.hold
    run_id = lab.start("return [await agent('a'), await agent('b')]")
    until(lambda: lab.model.requests)
    return run_id


@pytest.mark.parametrize("shell", ["home", "address", "namespace", "no namespace"])
def test_a_run_that_lives_elsewhere_is_shown_as_it_is_and_cannot_be_steered(lab, shells, shell, monkeypatch):
    run_id, env = held_run(lab), shells[shell]
    shown = lab.json("status", run_id, env=env)
    assert (shown["status"], str(lab.home.path) in shown["reason"]) == ("running", True)
    stop = lab.cli("stop", run_id, env=env)
    assert (stop.returncode, "is not in the Temporal that this shell uses" in stop.stderr) == (2, True)
    with monkeypatch.context() as elsewhere:
        for name, value in env.items():
            elsewhere.setenv(name, value)
        for name, arguments in (
            ("resume", {}),
            ("pause", {}),
            ("unpause", {}),
            ("skip", {"call": 1}),
            ("answer", {"value": 1}),
        ):
            with pytest.raises(Refused, match="is not in the Temporal that this shell uses"):
                lab.call(run_id, name, **arguments)
        lab.model.release.set()
        assert lab.call(run_id, "result") == ["released", "released"]  # followed through the store


def test_a_run_that_records_no_location_is_never_taken_to_have_ended(lab, shells):
    run_id = held_run(lab)
    with closing(sqlite3.connect(lab.home.store_file, isolation_level=None)) as store:
        store.execute("UPDATE runs SET location = NULL WHERE run_id = ?", [run_id])
    stop = lab.cli("stop", run_id, env=shells["address"])
    assert (stop.returncode, "may live in another" in stop.stderr) == (2, True)
    assert lab.call(run_id, "stop").reason == "It was stopped on request."


@pytest.mark.parametrize("is_answering", [True, False])
def test_force_frees_a_run_whose_temporal_is_gone_and_a_later_stop_still_reaches_it(lab, shells, is_answering):
    lab.wait(run_id := lab.start("return [await agent('a'), await perdure.ask('?')]"))
    env = shells["address"] if is_answering else {"TEMPORAL_ADDRESS": f"127.0.0.1:{free_port()}"}
    forced = lab.json("stop", run_id, "--force", env=env)
    assert (forced["status"], "--force" in forced["reason"]) == ("stopped", True)

    lab.call(run_id, "stop")
    until(lambda: lab.temporal(lambda client: client.get_workflow_handle(run_id).describe()).status.name == "CANCELED")
    again = lab.call(run_id, "resume").id
    assert (lab.wait(again).calls.reused, lab.model.prompts) == (1, ["a"])


def test_a_run_that_its_own_namespace_has_lost_has_ended_under_any_address(lab):
    lab.wait(run_id := lab.start("await perdure.ask('?')"))

    async def delete(client):
        execution = WorkflowExecution(workflow_id=run_id)
        request = DeleteWorkflowExecutionRequest(namespace=client.namespace, workflow_execution=execution)
        await client.workflow_service.delete_workflow_execution(request)

    lab.temporal(delete)
    os.environ["TEMPORAL_ADDRESS"] = lab.json("up", "--restart")["address"].replace("127.0.0.1", "localhost")
    until(lambda: lab.status(run_id).reason == "Temporal no longer has this run.")
    assert lab.call(run_id, "stop").status == "stopped"


def test_a_terminated_run_whose_id_was_used_again_stays_ended_when_temporal_is_away(lab):
    lab.wait(run_id := lab.start("await perdure.ask('?')"))

    async def replace(client):
        await client.get_workflow_handle(run_id).terminate()
        given = {"script": script("return 1"), "workspace": str(lab.workspace.path)}
        await client.execute_workflow("PerdureRun", given, id=run_id, task_queue="perdure")

    lab.temporal(replace)
    for address in (None, f"127.0.0.1:{free_port()}"):
        listed = lab.json("list", env={"TEMPORAL_ADDRESS": address})
        assert [each["status"] for each in listed if each["run_id"] == run_id] == ["completed", "stopped"]
