"""The Python client with a program's own Temporal, store and types."""

import asyncio
import os
import subprocess
import sys
from dataclasses import dataclass, replace
from datetime import date
from enum import Enum
from pathlib import Path
from typing import Annotated, TypedDict
from unittest import mock

import pydantic
import pytest
from temporalio import client as temporal
from temporalio.api.common.v1 import Payload
from temporalio.api.workflowservice.v1 import RegisterNamespaceRequest
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.converter import PayloadCodec
from temporalio.worker import Worker

from perdure.client import Client, InvalidResult, PerdureError, Refused
from perdure.common.user_types import as_json, validator_of
from perdure.local.state import read_services
from perdure.settings.home import Home
from perdure.worker import PerdurePlugin
from support.lab import cached_only, free_port, script


class Level(Enum):
    HIGH = "high"


class Finding(pydantic.BaseModel, strict=True):
    file_name: str = pydantic.Field(alias="fileName")
    seen: date
    level: Level


@pydantic.dataclasses.dataclass
class Owner:
    user_name: str = pydantic.Field(alias="userName")


@dataclass
class Review:
    findings: list[Finding]
    due: date
    folder: Path


class Tally(TypedDict):
    count: int


FINDING = Finding(fileName="a.py", seen=date(2026, 1, 2), level=Level.HIGH)
PLAIN_FINDING = {"fileName": "a.py", "seen": "2026-01-02", "level": "high"}
REVIEW = Review([FINDING], date(2026, 3, 4), Path("src"))
PLAIN_REVIEW = {"findings": [PLAIN_FINDING], "due": "2026-03-04", "folder": "src"}


async def code_of(action):
    with pytest.raises(PerdureError) as caught:
        await action
    return caught.value.code


@pytest.mark.parametrize(
    ("kind", "value", "plain", "wrong"),
    [
        (Review, REVIEW, PLAIN_REVIEW, PLAIN_REVIEW | {"findings": [{}]}),
        (list[Finding], [FINDING], [PLAIN_FINDING], [PLAIN_FINDING | {"level": "low"}]),
        (Finding | Owner | None, Owner(userName="x"), {"userName": "x"}, {"user_name": "x"}),
        (dict[str, Tally], {"a": {"count": 1}}, {"a": {"count": 1}}, {"a": {"count": "1"}}),
        (Annotated[int, pydantic.Field(gt=0)], 1, 1, 0),
        (set[str], {"c", "a", "b"}, ["a", "b", "c"], None),
        (None, None, None, 0),
    ],
)
def test_a_programs_types_become_json_and_come_back(kind, value, plain, wrong):
    assert (as_json(value, "args", "invalid_args"), validator_of(kind)(plain)) == (plain, value)
    with pytest.raises(ValueError):
        validator_of(kind)(wrong)


def test_what_has_no_json_form_is_refused():
    (loop := []).append(loop)
    for value in (object(), b"a", Review, Finding, loop, Review([], float("nan"), Path())):
        with pytest.raises(Refused, match="args is not usable JSON"):
            as_json({"in": value}, "args", "invalid_args")
    for kind in ("Review", [Review], Review | Tally):
        with pytest.raises(Refused, match="cannot be read as"):
            validator_of(kind)


def test_dataclasses_need_neither_pydantic_nor_the_sdk():
    program = """
import asyncio, dataclasses, sys
from perdure.client import Client
from perdure.common.user_types import as_json, validator_of
Point = dataclasses.make_dataclass("Point", [("x", int)])
asyncio.run(Client.connect("127.0.0.1:1"))
print(validator_of(list[Point])(as_json([Point(1)], "args", "invalid_args")), {"pydantic", "temporalio"} & {*sys.modules})"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[Point(x=1)] set()\n"


@cached_only
def test_typed_values_go_through_a_run_and_errors_have_codes(lab, empty_inbox):
    here = {"workspace": lab.workspace.path}
    echo = script("return [args, await perdure.ask('?', { schema: { type: 'object' } })]")

    async def scenario(client):
        run = await client.start(script=echo, args=REVIEW, **here)
        await run.wait()
        assert await code_of(run.resume()) == "still_open"
        assert await code_of(run.answer(1)) == await code_of(run.answer(object())) == "invalid_answer"
        assert await code_of(run.result("Review")) == "invalid_option"  # without waiting for the end
        await run.answer(FINDING)
        assert await run.result(tuple[Review, Finding]) == (REVIEW, FINDING)
        with pytest.raises(InvalidResult, match=r"does not fit list\[.*Tally\].*`count`") as caught:
            await run.result(list[Tally])
        assert caught.value.code == "invalid_result"
        assert caught.value.result == await run.result() == [PLAIN_REVIEW, PLAIN_FINDING]
        assert (await (await run.resume(args={"a": FINDING})).result())[0] == {"a": PLAIN_FINDING}
        schedule = await client.add_schedule("typed", cron="@yearly", script=echo, args=REVIEW, **here)
        assert schedule.request["args"] == PLAIN_REVIEW

        failing = await client.start(script=script("missing()"), **here)
        del os.environ["ANTHROPIC_API_KEY"]
        keyless = await Client.connect(home=lab.workspace.path.parent / "keyless")
        cases = [
            ("no_result", failing.result(Review)),
            ("no_such_run", client.run("nothing").status()),
            ("no_such_run", client.start(script=echo, resume="nothing", **here)),  # the worker finds this
            ("no_such_call", run.show(9)),
            ("no_such_schedule", client.schedule("nothing").describe()),
            ("no_such_script", client.start(name="nothing", **here)),
            ("no_such_script", client.start(file="nothing.js", **here)),
            ("invalid_script", client.start(script=script("(("), **here)),
            ("invalid_option", client.start(script=echo, timeout="soon", **here)),
            ("invalid_args", client.start(script=script("", inputSchema={"type": "string"}), args=REVIEW, **here)),
            ("not_granted", client.start(script=script("", needs=["exec"]), **here)),
            ("no_credentials", keyless.start(script=echo, **here)),
            ("already_ended", run.pause()),
            ("already_exists", client.add_schedule("typed", cron="@yearly", script=echo, **here)),
        ]
        assert [await code_of(action) for _, action in cases] == [code for code, _ in cases]
        keyless.close()
        assert await code_of(keyless.list()) == "closed"

    lab.client(scenario)
    assert lab.json("status", "nothing")["error"]["code"] == "refused"


def test_arguments_beat_the_environment_and_no_key_goes_to_another_server(tmp_path):
    async def connection(*address, **given):
        async with await Client.connect(*address, **given) as client:
            return client._backend.existing

    for given in ({"namespace": "team"}, {"address": ""}, {"store": tmp_path}, {"temporal": "127.0.0.1:1"}):
        assert asyncio.run(code_of(connection(**given))) == "invalid_option"
    os.environ.update(TEMPORAL_ADDRESS="127.0.0.1:1", TEMPORAL_NAMESPACE="theirs", TEMPORAL_API_KEY="dummy")
    same = asyncio.run(connection(namespace="mine"))
    assert (same["target_host"], same["namespace"], same["api_key"]) == ("127.0.0.1:1", "mine", "dummy")
    assert asyncio.run(connection("127.0.0.1:2")) == {"target_host": "127.0.0.1:2", "namespace": "theirs"}


class Reversing(PayloadCodec):
    async def encode(self, payloads):
        return [Payload(metadata={"encoding": b"reversed"}, data=each.SerializeToString()[::-1]) for each in payloads]

    async def decode(self, payloads):
        return [Payload.FromString(each.data[::-1]) for each in payloads]


class Noting(temporal.Interceptor):
    def __init__(self):
        self.started = []

    def intercept_client(self, next):
        started = self.started

        class Outbound(temporal.OutboundInterceptor):
            async def start_workflow(self, input):
                started.append(input.id)
                return await super().start_workflow(input)

        return Outbound(next)


@cached_only
@pytest.mark.ci_only
def test_two_clients_in_one_process_keep_to_their_own_temporal_and_store(lab, tmp_path):
    address, here = lab.json("up")["address"], {"workspace": lab.workspace.path, "stub": True}
    echo, noting = script("await perdure.ask('?'); return args"), Noting()
    worker_home, unused_home = Home.open(tmp_path / "worker"), Home.open(tmp_path / "unused")
    store, own_store = (f"sqlite:///{home.store_file}" for home in (worker_home, lab.home))

    async def scenario():
        converter = replace(pydantic_data_converter, payload_codec=Reversing())
        theirs = await temporal.Client.connect(
            address, namespace="team", data_converter=converter, interceptors=[noting]
        )
        await theirs.workflow_service.register_namespace(
            RegisterNamespaceRequest(namespace="team", workflow_execution_retention_period={"seconds": 86_400})
        )
        only_store = await Client.connect(store=store, home=unused_home.path)
        assert await code_of(only_store.start(script=echo, **here)) == "no_worker"
        assert await code_of(only_store.schedule("any").describe()) == "no_worker"

        os.environ["TEMPORAL_ADDRESS"] = f"127.0.0.1:{free_port()}"
        unused_home.config_file.write_text(f'store = "sqlite:///{tmp_path}/never.db"')
        team = await Client.connect(temporal=theirs, store=store, home=unused_home.path)
        local = await Client.connect(address, store=own_store)
        beside_local = await Client.connect(address, namespace="team")
        while (code := await code_of(team.start(script=echo, **here))) == "unreachable":
            await asyncio.sleep(0.5)  # the namespace is new
        assert code == await code_of(beside_local.start(script=echo, **here)) == "no_worker"

        plugin = PerdurePlugin(home=worker_home.path, workspaces=[lab.workspace.path])
        async with Worker(theirs, task_queue="perdure", plugins=[plugin]), team, local:
            assert await code_of(team.start(script=echo, network=True, **here)) == "not_granted"
            runs = [await each.start(script=echo, args=REVIEW, **here) for each in (team, local)]
            assert [await run.result(Review) for run in runs] == [REVIEW, REVIEW]
            assert [each.run_id for each in await only_store.list(all_namespaces=True)] == [runs[0].id]
            assert await code_of(local.run(runs[0].id).status()) == "no_such_run"

            large = await team.start(script=echo, args="x" * 2_500_000, **here | {"stub": False})
            await large.wait()
            await large.answer(date(2026, 1, 2))
            assert len(await large.result(str)) == 2_500_000
        history = await theirs.get_workflow_handle(runs[0].id).fetch_history()  # their client is still open
        [sent] = history.events[0].workflow_execution_started_event_attributes.input.payloads
        assert (sent.metadata["encoding"], noting.started[1:]) == (b"reversed", [runs[0].id, large.id])

    with mock.patch.dict(os.environ):
        asyncio.run(scenario())
    assert (read_services(unused_home), (tmp_path / "never.db").exists()) == (None, False)
