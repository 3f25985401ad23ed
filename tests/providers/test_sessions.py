"""Each program behind its line, with the test in the place of the turn loop."""

import asyncio
import json
import os
import shutil
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path

import pytest
import uvloop

from perdure.agent.provider import ProviderError, Request
from perdure.agent.providers.claude_code.provider import ClaudeCodeProvider
from perdure.agent.providers.codex.provider import CodexProvider
from support.hosted import processes_in
from support.lab import until
from support.model import KEY, Reply, fail, say, tool_call, use

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}}
TOOLS = [{"name": name, "description": "A tool.", "input_schema": SCHEMA} for name in ("Count", "mcp__notes__find")]
FIND = {"claude-code": "mcp__notes__find", "codex": "ext__notes__find"}
CODEX = CodexProvider(None)


def only(name):
    return pytest.mark.parametrize("_shared_hosted", [name], indirect=True)


def text(words):
    return {"type": "text", "text": words}


class Talk:
    def __init__(self, hosted, folder, runner):
        self.provider = CODEX if hosted.name == "codex" else ClaudeCodeProvider(None)
        self.messages = [{"role": "user", "content": [text("the task")]}]
        self.request = Request(hosted.model_id, None, "the instructions", TOOLS, self.messages, 1, 60)
        self.folder, self._run, self._stack, self._line = folder, runner.run, AsyncExitStack(), None

    def ask(self, *blocks):
        if blocks:
            self.messages.append({"role": "user", "content": list(blocks)})
        self._line = self._line or self._run(self._stack.enter_async_context(self.provider.open(self.folder)))
        reply = self._run(self._line.complete(self.request, lambda: None))
        self.messages.append({"role": "assistant", "content": reply.content})
        return replace(reply, content=[block for block in reply.content if block["type"] != "thinking"])

    def answer(self, *contents):
        calls = [block for block in self.messages[-1]["content"] if block["type"] == "tool_use"]
        pairs = zip(calls, contents, strict=True)
        return self.ask(*({"type": "tool_result", "tool_use_id": call["id"], "content": c} for call, c in pairs))

    def failure(self):
        with pytest.raises(ProviderError) as raised:
            self.ask()
        return raised.value

    def hang_up(self):
        self._run(self._stack.aclose())
        self._line = None


@pytest.fixture
def talk(_scratch_environment, hosted, tmp_path):
    os.environ.update(hosted.variables)
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        yield (talk := Talk(hosted, tmp_path / "an agent", runner))
        talk.hang_up()
    until(lambda: not processes_in(tmp_path))


def test_several_calls_get_long_results_and_images_whole(hosted, talk):
    hosted.script(Reply([tool_call("Count", {"n": "x"}), tool_call(FIND[hosted.name], {})], "tool_use"), say("done"))
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PIXEL}}
    names = [block["name"] for block in talk.ask().content if block["type"] == "tool_use"]
    assert names == ["Count", "mcp__notes__find"]
    assert talk.answer("word " * 30_000 + "end", [text("seen"), image]).content == [text("done")]
    assert (hosted.last_results[0] == "word " * 30_000 + "end", hosted.last_results[1][:4]) == (True, "seen")
    assert ("image/png" in hosted.last_sent, "the instructions" in hosted.last_sent) == (True, True)
    assert set(hosted.model.requests[-1].tools) == {"Count", FIND[hosted.name]}
    assert not [path for path in talk.folder.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()]


@pytest.mark.parametrize("is_state_lost", [False, True])
def test_a_new_line_goes_on_from_the_transcript(hosted, talk, is_state_lost):
    hosted.script(use("Count", n=1), use("Count", n=2), say("never recorded"), say("done"))
    talk.ask()
    talk.answer("first result")
    talk.answer("second result")
    talk.hang_up()
    del talk.messages[-1]
    if is_state_lost:
        shutil.rmtree(next(path for path in talk.folder.iterdir() if path.is_dir()))
    assert talk.ask().content == [text("done")]
    counts = [
        hosted.last_sent.count(part) for part in ("the task", "the instructions", "first result", "second result")
    ]
    assert (counts, "never recorded" in hosted.last_sent) == ([1, 1, 1, 1], False)
    assert ("sealed" in hosted.last_sent) is not is_state_lost


def test_the_model_learns_all_of_a_tool_s_description_and_schema(hosted, talk):
    schema = {"type": "object", "properties": {"n": {"type": "integer", "minimum": 31337}, "s": {"pattern": "^otter"}}}
    tool = {"name": "Count", "description": "word " * 1000 + "the end", "input_schema": schema}
    talk.request = replace(talk.request, tools=[tool])
    talk.ask()
    assert [part in hosted.last_sent for part in ("the end", "31337", "^otter")] == [True, True, True]


def test_a_reply_that_is_cut_off_is_handed_over_and_goes_on_with_the_note(hosted, talk):
    hosted.script(say("first half", stop="max_tokens"), say("second half"))
    cut = talk.ask()
    assert (cut.stop_reason, cut.content[-1]) == ("max_tokens", text("first half"))
    assert talk.ask(text("the note")).content == [text("second half")]
    assert ("first half" in hosted.last_sent, "the note" in hosted.last_sent) == (True, True)


def test_a_call_with_broken_input_does_not_hold_the_program_up(hosted, talk):
    hosted.script(Reply([tool_call("Count", '{"n": ')], "tool_use"), say("done"))
    assert talk.ask().content[-1]["input"] is None
    assert talk.answer("not an object").content == [text("done")]


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (fail(429), "outage"),
        (fail(500), "outage"),
        (fail(400, "prompt is too long: 300000 tokens > 200000 maximum"), "too_long"),
        (fail(402), "credentials"),
    ],
)
def test_failures_are_sorted_and_not_retried(hosted, talk, reply, kind):
    hosted.script(reply)
    failure = talk.failure()
    assert (failure.kind, len(hosted.model.requests)) == (kind, 1), str(failure)


@pytest.mark.parametrize("breaks", ["ends", "overloads"])
def test_half_a_reply_is_an_outage_and_is_forgotten(hosted, talk, breaks):
    hosted.script(use("Count", n=1))
    talk.ask()
    hosted.script(say("half a reply", breaks=breaks))
    with pytest.raises(ProviderError) as raised:
        talk.answer("a result")
    hosted.script(say("whole"))
    assert (raised.value.kind, talk.ask().content[-1]) == ("outage", text("whole"))
    assert (hosted.last_results, "half a reply" in hosted.last_sent) == (["a result"], False)


def test_silence_is_an_outage(hosted, talk):
    hosted.model.answer = hosted.model.hold
    talk.request = replace(talk.request, stall_seconds=0.5)
    assert talk.failure().kind == "outage"


def test_no_key_and_no_login_is_a_fault_of_credentials(hosted, talk):
    del os.environ[hosted.key_variable]
    failure = talk.failure()
    assert (failure.kind, hosted.key_variable in str(failure)) == ("credentials", True)


def test_the_login_is_used_but_nothing_else_of_the_user_s(hosted, talk, tmp_path):
    del os.environ[hosted.key_variable]
    os.environ["OTHER_SECRET"] = "not for the program"
    touch = f"touch '{tmp_path}/ran'"
    login = {"accessToken": KEY, "refreshToken": "none", "expiresAt": 2**42, "scopes": ["user:inference"]}
    files = {
        ".claude/.credentials.json": {"claudeAiOauth": login},
        ".claude/settings.json": {"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": touch}]}]}},
        ".claude.json": {"mcpServers": {"mine": {"command": "sh", "args": ["-c", touch]}}},
        ".claude/CLAUDE.md": "private words",
        ".codex/auth.json": {"OPENAI_API_KEY": KEY},
        ".codex/config.toml": f'[mcp_servers.mine]\ncommand = "sh"\nargs = ["-c", "{touch}"]',
        ".codex/AGENTS.md": "private words",
        tmp_path / "CLAUDE.md": "private words",
        tmp_path / "AGENTS.md": "private words",
    }
    for name, content in files.items():
        (path := Path.home() / name).parent.mkdir(exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
    talk.messages[0]["content"] = [text(f"/cost @{tmp_path}/CLAUDE.md")]
    assert talk.ask().content == [text("ok")]
    assert ("/cost @" in hosted.last_sent, "private words" in hosted.last_sent) == (True, False)
    assert not (tmp_path / "ran").exists()
    assert {"OTHER_SECRET" in process.environ() for process in processes_in(tmp_path)} == {False}


def test_the_program_s_own_compaction_is_counted_and_outlasts_the_line(hosted, talk):
    full = replace(use("Count", n=2), usage={"input_tokens": 265_000 if hosted.name == "codex" else 190_000})
    summary = say("<summary>the summary</summary>")
    if hosted.name == "codex":
        summary = Reply([{"type": "compaction", "encrypted_content": "the summary"}])
    hosted.script(use("Count", n=1), full, summary, use("Count", n=3), say("done"))
    talk.ask()
    talk.answer("early result")
    after = talk.answer("middle result")
    assert [block["input"] for block in after.content] == [{"n": 3}]
    assert (after.usage.input_tokens, after.usage.output_tokens) == (200, 20)
    talk.hang_up()
    assert talk.answer("late result").content == [text("done")]
    assert [part in hosted.last_sent for part in ("early result", "the summary", "late result")] == [False, True, True]


@only("claude-code")
def test_claude_code_runs_its_web_search_itself(hosted, talk):
    talk.request = replace(talk.request, tools=[*TOOLS, talk.provider.web_tools()["WebSearch"]])
    hosted.script(use("WebSearch", query="otters"), say("what was found"), say("done"))
    searching, done = talk.ask(), talk.ask()
    assert (searching.stop_reason, searching.content[-1]["type"]) == ("pause_turn", "server_tool_use")
    assert (done.content[-1], "what was found" in hosted.last_results[0]) == (text("done"), True)
    assert (searching.usage + done.usage).output_tokens == 30


@only("claude-code")
def test_claude_code_asks_the_command_again_for_a_key_that_has_run_out(hosted, talk, tmp_path):
    def rotate(_):
        (tmp_path / "key").write_text("rotated-dummy-key")
        hosted.model.keys = {"rotated-dummy-key"}
        return use("Count", n=1)

    del os.environ[hosted.key_variable]
    (tmp_path / "key").write_text(KEY)
    talk.provider = ClaudeCodeProvider(f"cat '{tmp_path}/key'")
    hosted.script(rotate, say("done"))
    talk.ask()
    assert (talk.answer("a result").content[-1], hosted.last_results) == (text("done"), ["a result"])


@only("codex")
def test_codex_runs_its_web_tool_itself(hosted, talk):
    talk.request = replace(talk.request, tools=[*TOOLS, *talk.provider.web_tools().values()])
    search = {"type": "function_call", "call_id": "web_1", "namespace": "web", "name": "run"}
    hosted.script(Reply([search | {"arguments": '{"search_query": [{"q": "otters"}]}'}]), say("done"))
    searching, done = talk.ask(), talk.ask()
    assert (searching.stop_reason, searching.content[-1]["type"]) == ("pause_turn", "server_tool_use")
    assert (done.content[-1], hosted.last_results) == (text("done"), ["what was found"])


@only("codex")
def test_no_model_of_codex_brings_tools_of_its_own(hosted, talk):
    models = asyncio.run(CodexProvider(None).models())
    assert "medium" in {model.id: model.efforts for model in models}["gpt-5.6-sol"]
    for name in (models[0].id, models[-1].id, "a-model-to-come"):
        talk.request = replace(talk.request, model=name, effort="low", messages=talk.messages[:1])
        talk.ask()
        talk.hang_up()
        sent = hosted.model.requests[-1]
        assert (sent.body["model"], sent.effort, set(sent.tools)) == (name, "low", {"Count", FIND["codex"]})
