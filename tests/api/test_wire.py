"""perdure writes requests and reads streams itself, for speed. The SDK is the reference for both."""

import asyncio
import json

import anthropic
import httpx2
import pytest

from perdure.agent.encoded_messages import EncodedMessages
from perdure.agent.providers.anthropic.event_stream import EventDecoder
from support.lab import cached_only
from support.model import KEY, deliver, say


async def events_by_the_sdk(stream):
    return [
        json.loads(each.data) async for each in anthropic.AsyncStream.raw_events(httpx2.Response(200, content=stream))
    ]


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(("space", "indent"), [(" ", None), ("", 0)])
def test_a_stream_gives_the_same_events_however_it_is_written_and_cut(ending, space, indent):
    texts = ["", "caf\u00e9 \u2028\x85 \U0001f600", "data: a\r\n\nb"]
    events, lines = [{"type": "delta", "text": text} for text in texts], []
    for event in events:
        data = json.dumps(event, ensure_ascii=False, indent=indent).split("\n")
        lines += [": a comment", f"event:{space}delta", *(f"data:{space}{line}" for line in data), ""]
    stream = "".join(line + ending for line in lines).encode()
    for size in range(1, len(stream) + 1):
        chunks, decoder = [stream[at : at + size] for at in range(0, len(stream), size)], EventDecoder()
        assert [event for chunk in chunks for event in decoder.feed(chunk)] == events
    assert asyncio.run(events_by_the_sdk(stream)) == events


def test_an_event_counts_even_if_it_holds_no_json():
    stream = b"event: error\ndata: Bad gateway\n\ndata: [DONE]\n\nevent: ping\n\n"
    assert list(EventDecoder().feed(stream)) == [{"type": "error"}, {}, {}]


def test_a_message_is_encoded_again_when_it_grows_or_is_replaced():
    def message(text):
        return {"role": "user", "content": [{"type": "text", "text": text}]}

    encoded, messages = EncodedMessages(), [message("kept"), message("grows"), message("replaced")]
    before = encoded.of(messages)
    messages[1]["content"].append({"type": "text", "text": "more"})
    messages[2] = message("another")
    after = encoded.of(messages)
    assert ([json.loads(each) for each in after], after[0] is before[0]) == (messages, True)


@cached_only
def test_a_request_has_the_headers_that_the_sdk_would_send(lab):
    lab.run("await agent('a')")
    with anthropic.Anthropic(api_key=KEY, base_url=lab.model.url) as sdk:
        sdk.post("/v1/messages", body=lab.model.requests[0].body, cast_to=httpx2.Response)
    ours, theirs = ({name.lower(): value for name, value in each.headers.items()} for each in lab.model.requests)
    needed = {name for name in theirs if not name.startswith(("x-stainless", "accept-", "co", "user-agent"))}
    assert {"anthropic-version", "x-api-key"} & needed
    assert {name: ours.get(name) for name in needed} == {name: theirs[name] for name in needed}


@cached_only
def test_agents_that_differ_share_no_tools_or_instructions(lab):
    lab.workspace.write(".claude/agents/reader.md", "---\nname: reader\ndescription: d\ntools: Read\n---\nOnly read.")
    lab.model.answer = lambda request: deliver({}) if "StructuredOutput" in request.tools else say("ok")
    kinds = [{}, {"agentType": "reader"}, {"disallowedTools": ["Bash"]}]
    kinds += [{"schema": {"type": "object", "properties": {name: {"type": "string"}}}} for name in "ab"]
    lab.run("for (const options of [...args, ...args]) await agent('a', options)", args=kinds)
    setups = [json.dumps([each.body["system"], each.body["tools"]]) for each in lab.model.requests]
    assert (len(set(setups)), setups[:5]) == (5, setups[5:])
