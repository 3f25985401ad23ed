"""The codec endpoint, through which the Temporal UI reads large payloads and transcripts."""

import json
import os
import re
import subprocess
import time
import urllib.error
import urllib.request
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from google.protobuf.json_format import MessageToJson, Parse
from temporalio.api.common.v1 import Payload, Payloads

from perdure.codec.endpoint import MOST_SHOWN_BYTES, Endpoint
from perdure.local.state import read_services
from perdure.settings.programs import TEMPORAL
from perdure.store.connection import Connection
from perdure.store.database import Store
from support.lab import cached_only, free_port, until
from support.model import say, turns, use

TOKEN = "a-token-" + "x" * 32
PROMPT = f"Begin. {'lorem ipsum ' * 2200}The end."


def fetch(url, body=None, **headers):
    try:
        reply = urllib.request.urlopen(urllib.request.Request(url, body, headers), timeout=60)
    except urllib.error.HTTPError as error:
        reply = error
    with reply:
        return reply.status, reply.read().decode()


def convert(url, *payloads, **headers):
    status, text = fetch(url, MessageToJson(Payloads(payloads=payloads)).encode(), **headers)
    return list(Parse(text, Payloads()).payloads) if status == 200 else status


def agent_payloads(lab, run_id):
    """Returns the input and the result of the run's first agent, as Temporal has them."""
    events = lab.temporal(lambda client: client.get_workflow_handle(run_id).fetch_history()).events
    start = next(e for e in events if e.activity_task_scheduled_event_attributes.activity_type.name == "perdure.agent")
    ends = (event.activity_task_completed_event_attributes for event in events)
    end = next(each for each in ends if each.scheduled_event_id == start.event_id)
    return start.activity_task_scheduled_event_attributes.input.payloads[0], end.result.payloads[0]


def changed(payload, old, new):
    return Payload.FromString(payload.SerializeToString().replace(old.encode(), new.encode()))


@contextmanager
def served(lab, **env):
    address = f"127.0.0.1:{free_port()}"
    process = lab.spawn("codec", "--listen", address, "--json", env={"PERDURE_CODEC_TOKEN": TOKEN, **env})
    assert json.loads(process.stdout.readline())["address"] == address
    try:
        yield f"http://{address}"
    finally:
        process.terminate()
        assert (TOKEN in process.communicate()[1], process.returncode) == (False, 0)


@cached_only
def test_the_local_endpoint_is_on_loopback_and_gives_only_what_it_is_shown_a_claim_for(lab):
    lab.workspace.write("a", "the text of a")
    lab.model.answer = turns(use("Read", file_path="a"), say("<script>\x1b[2J"))
    job, result = agent_payloads(lab, run_id := lab.run("await agent(args)", args=PROMPT).run_id)
    url = read_services(lab.home).codec_url
    root = re.fullmatch(r"(http://127\.0\.0\.1:\d+)/[\w-]{32}", url)[1]
    assert [convert(f"{base}/decode", job) for base in (root, url[:-1], f"{root}/%C3%A9")] == [401] * 3
    assert [fetch(f"{url}/decode", body)[0] for body in (b"{", b"\xff", b'{"payloads": 1}')] == [400] * 3

    plain = Payload(metadata={"encoding": b"json/plain"}, data=b"[1]")
    whole, linked, same = convert(f"{url}/decode", job, result, plain)
    assert (json.loads(whole.data)["call"]["task"]["prompt"], same) == (PROMPT, plain)
    assert convert(f"{url}/encode", plain) == [plain]

    digest = json.loads(job.data)["claimData"]["blob"]
    with closing(Store(f"sqlite:///{lab.home.store_file}")) as store:
        query = "SELECT digest FROM blob_owners WHERE owner NOT LIKE '%/%' LIMIT 1"
        no_payload = lab.client(lambda _: store.read(Connection.value, query))
    identity = json.loads(whole.data)["call"]["identity"]
    forged = [changed(job, digest, other) for other in ("0" * 64, "%" * 64, no_payload)]
    forged += [changed(result, identity, "0" * 32 + "#1"), changed(result, '"number":1', '"number":2')]
    forged += [changed(job, "claimData", "{{{{{{{{{")]
    assert convert(f"{url}/decode", *forged) == forged

    link = json.loads(linked.data)["transcript_url"]
    status, transcript = fetch(link)
    assert (status, PROMPT in transcript, "the text of a" in transcript) == (200, True, True)
    assert ("<script>\\x1b[2J" in transcript, url in link) == (True, False)
    _, key, number, expiry, signature = link.rsplit("/", 4)
    past = f"{key}/{number}/{int(time.time()) - 1}"
    expired = f"{past}/{Endpoint(None, '', None, url.rpartition('/')[2])._signature(past)}"
    wrong = f"{key}/2/{expiry}/{signature}", f"{key}/{number}/{int(expiry) + 1}/{signature}", expired
    assert [fetch(f"{root}/transcript/{path}")[0] for path in wrong] == [403] * 3
    lab.call(run_id, "delete")
    assert (fetch(link)[0], convert(f"{url}/decode", job)) == (404, [job])


@cached_only
def test_a_payload_that_is_too_large_to_show_unasked_can_be_downloaded(lab):
    size = MOST_SHOWN_BYTES + 1
    job, _ = agent_payloads(lab, lab.run(f"await agent('x'.repeat({size}))", stub=True).run_id)
    url = read_services(lab.home).codec_url
    assert convert(f"{url}/decode", job) == [job]
    assert json.loads(convert(f"{url}/download", job)[0].data)["call"]["task"]["prompt"] == "x" * size


@pytest.mark.ci_only
def test_the_local_endpoint_keeps_its_url_over_a_restart_and_can_be_turned_off(own_lab):
    def endpoint_of_the_ui():
        ui_url = own_lab.json("up", "--restart")["ui_url"]
        return json.loads(fetch(f"{ui_url}/api/v1/settings")[1])["Codec"]["Endpoint"]

    url = endpoint_of_the_ui()
    assert (endpoint_of_the_ui(), convert(f"{url}/decode")) == (url, [])
    own_lab.home.config_file.write_text("codec_endpoint = false")
    assert endpoint_of_the_ui() == ""
    with pytest.raises(urllib.error.URLError):
        convert(f"{url}/decode")


@pytest.mark.ci_only
def test_a_clusters_endpoint_needs_its_token_and_undoes_the_payload_codec(own_lab, postgres):
    lab, tests = own_lab, str(Path(__file__).parents[1])
    more = {"PERDURE_STORE": postgres.new_database(), "PERDURE_PAYLOAD_CODEC": "support.codec:Cipher"}
    lab.env |= more | {"PYTHONPATH": tests}
    os.environ.update(lab.env)
    run_id = lab.run("await agent(args); await perdure.exec('exit 1')", args=PROMPT, allow_exec=True).run_id
    assert read_services(lab.home).codec_url is None  # any user of the machine could decrypt through it
    job, result = agent_payloads(lab, run_id)

    for token in (None, "short"):
        refused = lab.cli("codec", env={"PERDURE_CODEC_TOKEN": token})
        assert (refused.returncode != 0, "openssl rand" in refused.stderr) == (True, True)
    with served(lab) as url:
        assert [convert(f"{url}/decode", job, **given) for given in ({}, {"Authorization": "Bearer no"})] == [401] * 2
        proxied = {"X-Forwarded-Proto": "https", "X-Forwarded-Host": "ui.invalid", "X-Forwarded-Prefix": "/codec"}
        whole, linked = convert(f"{url}/{TOKEN}/decode", job, result, **proxied)
        assert json.loads(whole.data)["call"]["task"]["prompt"] == PROMPT
        link = json.loads(linked.data)["transcript_url"]
        assert PROMPT in fetch(url + link.removeprefix("https://ui.invalid/codec"))[1]
        [hidden] = convert(f"{url}/{TOKEN}/encode", whole)
        assert (hidden.metadata["encoding"], convert(f"{url}/{TOKEN}/decode", hidden)) == (b"binary/hidden", [whole])

        program, address = lab.client(lambda _: TEMPORAL.ensure()), read_services(lab.home).address
        show = [program, "workflow", "show", "-w", run_id, "--address", address, "-o", "json"]
        shown = subprocess.check_output([*show, "--codec-endpoint", url, "--codec-auth", f"Bearer {TOKEN}"], text=True)
        assert "binary/hidden" not in shown and "YmluYXJ5L2hpZGRlbg" not in shown
    with served(lab, TEMPORAL_NAMESPACE="another") as url:
        assert until(lambda: convert(f"{url}/{TOKEN}/decode", job)) == [job]


@cached_only
def test_an_endpoint_gives_no_transcript_of_another_namespace(lab):
    _, result = agent_payloads(lab, lab.run("await agent('a')").run_id)
    with served(lab, TEMPORAL_NAMESPACE="another") as url:
        assert convert(f"{url}/{TOKEN}/decode", result) == [result]


@cached_only
def test_a_large_result_that_temporal_only_refers_to_is_filled_in(lab):
    lab.model.answer = turns(say(PROMPT))
    _, result = agent_payloads(lab, lab.run("await agent('a')").run_id)
    [whole] = convert(f"{read_services(lab.home).codec_url}/decode", result)
    assert ("value" in json.loads(result.data), json.loads(whole.data)["value"]) == (False, PROMPT)
