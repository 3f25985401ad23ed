"""The setting `payload_codec`."""

import os
from contextlib import closing
from pathlib import Path

import pytest

from perdure.common.errors import Refused
from perdure.local.state import read_services
from support.lab import Lab, script, until
from support.model import say

SECRET = "tell-nobody"
CODEC = {"PERDURE_PAYLOAD_CODEC": "support.codec:Cipher", "PYTHONPATH": str(Path(__file__).parents[1])}
WITHOUT = {"PERDURE_PAYLOAD_CODEC": None}
BODY = f"""
    log('{SECRET}')
    const said = await agent(args.word + 'x'.repeat(2e4), {{ label: args.word }})
    const answer = await perdure.ask('{SECRET}?')
    if (answer === 'fail') throw new Error(said)
    return said + answer"""


def all_in_temporal(lab):
    """Gives the bytes of the server's database, once every workflow has closed."""

    async def is_quiet(client):
        return not [each async for each in client.list_workflows("ExecutionStatus = 'Running'")]

    until(lambda: lab.temporal(is_quiet))
    return b"".join(path.read_bytes() for path in lab.home.path.glob("temporal.db*"))


def assert_refused(done, words="PERDURE_PAYLOAD_CODEC"):
    assert done.returncode and words in done.stderr and "Traceback" not in done.stderr, done.stderr


@pytest.mark.parametrize(
    ("setting", "fault"),
    [
        ("cipher", "module:name"),
        ("no_such_module:Cipher", "PYTHONPATH"),
        ("support.codec:Missing", "AttributeError"),
        ("builtins:dict", "gives a dict"),
        ("support.codec:OneWay", "does not decode"),
    ],
)
def test_a_bad_codec_is_refused_before_anything_starts(own_lab, setting, fault):
    os.environ["PERDURE_PAYLOAD_CODEC"] = setting
    with pytest.raises(Refused, match=fault):
        own_lab.start("return 1", stub=True)
    assert read_services(own_lab.home) is None


@pytest.mark.ci_only
def test_nothing_reaches_the_local_temporal_in_the_clear(own_lab, receiver):
    lab = own_lab
    lab.env |= CODEC
    os.environ.update(CODEC)
    lab.model.answer = lambda request: say(SECRET)
    options = {"script": script(BODY, description=SECRET), "args": {"word": SECRET}, "notify": receiver.url}
    lab.wait(run_id := lab.start(**options))
    lab.workspace.write("secret.js", script(f"return '{SECRET}'"))
    assert_refused(lab.cli("run", "secret.js", env=WITHOUT))
    assert_refused(lab.cli("answer", run_id, SECRET, env=WITHOUT))
    assert_refused(lab.cli("answer", run_id, SECRET, env={"CIPHER_KEY": "7"}), "Check its key")
    lab.call(run_id, "pause")
    lab.call(run_id, "unpause")
    lab.call(run_id, "answer", value=SECRET)
    assert lab.call(run_id, "result") == SECRET * 2

    lab.wait(failing := lab.start(**options))
    lab.call(failing, "answer", value="fail")
    assert SECRET in until(lambda: lab.status(failing).error).message

    async def scheduled(client):
        await client.add_schedule(
            "often", every="9d", script=script(f"return '{SECRET}'"), workspace=lab.workspace.path
        )
        await client.schedule("often").trigger()

    lab.client(scheduled)
    assert lab.call(until(lambda: lab.runs()[:-2])[0].run_id, "result") == SECRET
    assert_refused(lab.cli("schedule", "remove", "often", env=WITHOUT))
    lab.client(lambda client: client.schedule("often").remove())
    stored = all_in_temporal(lab)
    assert run_id.encode() in stored and SECRET.encode() not in stored


@pytest.mark.ci_only
def test_a_client_with_no_store_learns_from_temporal_that_the_workers_have_a_codec(own_lab, tmp_path):
    with closing(Lab(tmp_path / "server")) as server:
        lab, pod = own_lab, {"PERDURE_HOME": str(tmp_path / "pod")}
        lab.env |= CODEC | {"TEMPORAL_ADDRESS": server.bare_server()}
        os.environ.update(lab.env)
        with (tmp_path / "worker.log").open("w") as log:
            worker = lab.spawn("worker", "--workspace", str(lab.workspace.path), env=pod, stdout=log, stderr=log)
        try:
            until(lambda: any(str(worker.pid) in each for each in lab.client(lambda c: c._backend.sdk.workers())))
            lab.workspace.write("secret.js", script(f"return '{SECRET}'"))
            assert_refused(lab.cli("run", "secret.js", env=WITHOUT))
            summary = lab.json("run", "secret.js")
            assert summary["result"] == SECRET
            assert_refused(lab.cli("status", summary["run_id"], env=WITHOUT))
            assert SECRET.encode() not in all_in_temporal(server)
        finally:
            worker.kill()
            worker.wait()


@pytest.mark.ci_only
def test_a_local_worker_that_serves_everyone_says_that_it_has_a_codec(own_lab, tmp_path):
    with closing(Lab(tmp_path / "server")) as server:
        lab, stranger = own_lab, WITHOUT | {"PERDURE_HOME": str(tmp_path / "stranger")}
        lab.env |= CODEC | {"TEMPORAL_ADDRESS": server.bare_server()}
        os.environ.update(lab.env)
        lab.cli("up")
        until(lambda: lab.client(lambda client: client._backend.sdk.workers()))
        lab.workspace.write("secret.js", script(f"return '{SECRET}'"))
        assert_refused(lab.cli("run", "secret.js", env=stranger))
        assert SECRET.encode() not in all_in_temporal(server)
        lab.cli("down")
