"""PerdurePlugin, and a run as the child of a user's workflow."""

import asyncio
import os
from dataclasses import replace

import pytest
from temporalio.api.common.v1 import Payload
from temporalio.client import Client
from temporalio.converter import DataConverter, PayloadCodec
from temporalio.worker import Worker

from perdure.worker import PerdurePlugin
from support.lab import cached_only, script, until
from support.model import say
from support.parent import Parent


class Scrambler(PayloadCodec):
    """Like encryption, it hides all of a payload and makes it no smaller."""

    async def encode(self, payloads):
        return [Payload(metadata={"encoding": b"scrambled"}, data=each.SerializeToString()[::-1]) for each in payloads]

    async def decode(self, payloads):
        return [
            Payload.FromString(each.data[::-1]) if each.metadata["encoding"] == b"scrambled" else each
            for each in payloads
        ]


@cached_only
def test_a_parent_with_no_perdure_code_gets_results_and_failures(lab):
    async def as_children(client):
        async with Worker(client, task_queue="mine", workflows=[Parent]):
            return await asyncio.gather(
                *(
                    client.execute_workflow(
                        Parent.run,
                        args=[{"script": script(body), **place}, "perdure"],
                        id=f"parent-{number}",
                        task_queue="mine",
                    )
                    for number, body in enumerate(
                        [
                            "return await agent('a') + 'x'.repeat(3e5)",
                            "return 'x'.repeat(3e6)",
                            "missing()",
                            "syntax error",
                        ]
                    )
                )
            )

    lab.cli("up")
    place = {"workspace": str(lab.workspace.path)}
    large, huge, failed, refused = lab.temporal(as_children)
    assert large["result"] == "ok" + "x" * 300_000
    assert (huge["result"], huge["result_omitted"], lab.status(huge["run_id"]).result) == (None, True, "x" * 3_000_000)
    assert (failed["type"], failed["details"][0]["error"]["line"], refused["type"]) == ("RunFailed", 2, "Refused")


@pytest.mark.ci_only
@pytest.mark.parametrize(("given_to", "codec"), [("client", None), ("worker", Scrambler())])
def test_the_plugin_adds_the_engine_to_a_worker_on_its_own_queue(own_lab, given_to, codec):
    address = os.environ["TEMPORAL_ADDRESS"] = own_lab.bare_server()
    own_lab.model.answer = lambda request: (
        say("y" * 3_000_000) if request.prompt == "large" else own_lab.model.hold(request)
    )
    body = "return (await agent('large')).length + await agent('held') + (await perdure.exec('echo ran')).stdout"

    async def scenario():
        plugins = {given_to: [PerdurePlugin(allow_exec=True, workspaces=own_lab.workspace.path)]}
        converter = replace(DataConverter.default, payload_codec=codec)
        client = await Client.connect(address, data_converter=converter, plugins=plugins.get("client", []))

        def worker():
            return Worker(client, task_queue="mine", workflows=[Parent], plugins=plugins.get("worker", []))

        def start(run_id, **more):
            given = {"script": script(body), "workspace": str(own_lab.workspace.path), "allow_exec": True, **more}
            return client.start_workflow(Parent.run, args=[given, "mine"], id=run_id, task_queue="mine")

        async with worker():
            assert "does not grant --network" in (await (await start("greedy", network=True)).result())["message"]
            assert "does not serve /usr" in (await (await start("astray", workspace="/usr")).result())["message"]
            handle = await start("parent")
            await asyncio.to_thread(until, lambda: "held" in own_lab.model.prompts)
            status = await asyncio.to_thread(own_lab.json, "status", "parent-child", env={"TEMPORAL_ADDRESS": address})
            assert (status["calls"]["running"], status["reason"]) == (1, None)
        own_lab.model.release.set()
        async with worker():
            return await handle.result()

    assert asyncio.run(scenario())["result"] == "3000000releasedran\n"
    assert own_lab.model.prompts.count("large") == 1
