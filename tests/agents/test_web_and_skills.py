"""What an agent is given beside its own tools: the provider's web tools, skills and instructions."""

import io

import pytest
from PIL import Image

from support.lab import cached_only
from support.model import Reply, echo, fail, say, turns, use

pytestmark = cached_only
SEARCH = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "tides"}}
PAGE = {"type": "web_search_result", "title": "Tides", "url": "https://example.invalid/t", "encrypted_content": "E"}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": [PAGE]}
CITED = {
    "type": "text",
    "text": "Twice a day.",
    "citations": [{"type": "web_search_result_location", "encrypted_index": "I"}],
}


def web_tools(request):
    return [name for name in request.tools if name.startswith("web_")]


def test_the_web_tools_come_with_the_network_and_go_by_their_usual_names(lab):
    body = "await agent('a'); await agent('b', { disallowedTools: ['WebFetch'] })"
    lab.run(body), lab.run(body, network=True)
    assert [*map(web_tools, lab.model.requests)] == [[], [], ["web_search", "web_fetch"], ["web_search"]]


def test_a_search_is_continued_as_it_was_sent_priced_and_shown(lab):
    aside, used = {"type": "text", "text": "Let me look."}, {"server_tool_use": {"web_search_requests": 2}}
    lab.model.answer = turns(
        Reply([aside, SEARCH], stop="pause_turn"),
        Reply([FOUND, CITED, {**SEARCH, "id": "cut"}], stop="max_tokens", usage=used),
        Reply(
            [aside, {**SEARCH, "id": "third"}, {**FOUND, "tool_use_id": "third"}, {"type": "text", "text": " Mostly."}]
        ),
    )
    summary = lab.run("return await agent('a', { model: 'claude-haiku-4-5' })", network=True)
    paused, cut = (message["content"][1:] for message in lab.model.requests[2].body["messages"][1:3])
    assert (paused, cut, summary.result) == ([aside, SEARCH], [FOUND, CITED], "Twice a day. Mostly.")
    assert summary.usage.cost_usd == pytest.approx(0.02 + 3 * 0.00015)
    assert "Tides: https://example.invalid/t" in lab.cli("show", summary.run_id, "1").stdout


def test_an_endpoint_with_no_web_tools_names_the_setting_that_drops_them(lab):
    lab.model.answer = lambda request: fail(400, "web_search is not enabled") if web_tools(request) else say("ok")
    assert "web_tools = false" in lab.run("await agent('a')", network=True).failures[0].message
    lab.home.config_file.write_text("web_tools = false")
    assert lab.run("return await agent('a')", network=True).result == "ok"


def test_a_skill_is_listed_and_then_loaded_as_it_was_when_the_run_began(lab):
    text = "\ufeff---\r\nname: release\r\ndescription: Use when: shipping\r\n---\r\nTag $ARGUMENTS with ${CLAUDE_SKILL_DIR}/tag.sh\r\n"
    folder = lab.workspace.write(".claude/skills/any name/SKILL.md", text).parent
    lab.workspace.write(".claude/skills/manual/SKILL.md", "---\ndisable-model-invocation: true\n---\nBy hand.")
    lab.workspace.write(".claude/skills/broken/SKILL.md", b"\xff")
    lab.model.answer = turns(
        use("Bash", command="rm -r .claude"),
        use("Skill", skill="relase"),
        use("Skill", skill="/release", args="v2"),
        echo,
    )
    summary = lab.run("return await agent('a')")
    first, last = lab.model.requests[0], lab.model.requests[-1]
    assert first.tools["Skill"]["description"].endswith("follow it.\n- release: Use when: shipping")
    assert "Did you mean 'release'" in last.results[1]["content"]
    assert summary.result.endswith(f"Tag v2 with {folder}/tag.sh")
    assert any("A skill is left out" in event.get("message", "") for event in lab.events(summary.run_id))


def test_an_image_reaches_the_model_without_filling_its_context(lab):
    Image.effect_noise((1500, 1500), 100).save(data := io.BytesIO(), "png")
    lab.workspace.write("a.png", data.getvalue())
    lab.model.answer = turns(use("Read", file_path="a.png"), say("seen"))
    summary = lab.run("return await agent('a', { model: 'claude-haiku-4-5' })")
    [image] = lab.model.requests[1].results[0]["content"]
    assert (summary.result, image["source"]["media_type"], len(image["source"]["data"]) > 600_000) == (
        "seen",
        "image/jpeg",
        True,
    )
    assert "[an image]" in lab.cli("show", summary.run_id, "1").stdout


def test_the_apis_own_word_on_retrying_is_taken(lab):
    replies = iter([fail(400, x_should_retry="true", retry_after_ms="700", retry_after="3000"), say("ok")])
    lab.model.answer = lambda _: next(replies)
    summary = lab.run("return await agent('a', { model: 'told-to-retry' })")
    assert (summary.result, summary.usage.retries) == ("ok", 1)
