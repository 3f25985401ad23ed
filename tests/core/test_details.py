"""The limits of what the Temporal UI is given to show."""

from perdure.model.calls import AgentTask, Call, CallId, ExecTask, Usage
from perdure.model.entries import CommandStarted, HooksStarted, ModelReply, ToolResult, ToolStarted
from perdure.model.inputs import CallReturned
from perdure.model.summary import IgnoredSignal, StartedCall
from perdure.model.units import Unit
from perdure.views import markdown
from perdure.views.activity import progress_of, tools_of
from support.model import tool_call
from support.simulation import World, failure, plan_for

AGENT = Call(CallId("key", 4), "label", None, AgentTask("prompt", "model"), "identity")


def test_the_details_of_a_crowded_run_fit_the_ui_and_keep_what_needs_a_person():
    body = """
        const long = '漢'.repeat(3000)
        for (let i = 0; i < 60; i++) await agent(`${i}`, { phase: i + long, label: long }).catch(() => {})
        await parallel([...Array(9)].map((_, i) => () => perdure.ask(i + long.slice(0, 900), { detail: 'a\\n'.repeat(5000) })))"""
    world = World(plan_for(body))
    for number in range(1, 61):
        world.send(CallReturned(number, failure("stuck")))
    summary = world.run.summary()
    started = {number: StartedCall("漢" * 3000, None, None, "running") for number in range(1000)}
    units = [Unit("漢" * 500, "merged")] * 2000 + [Unit("the/last.py", "failed", "漢" * 500)]
    text = markdown.details(summary, started, None, units, IgnoredSignal(0, "Ignored it."))
    assert len(text.encode()) + len(markdown.arguments("漢" * 9000).encode()) + 200 < 20_000
    wanted = "not counting the running agents", "Ignored it.", '{"question": 65,', "open: 66, 67, 68, 69", "the/last.py"
    assert [words for words in (*wanted, "985 more", "1,986 more", "does not fit here") if words not in text] == []


def test_a_long_list_of_tools_keeps_its_ends_and_counts_the_rest():
    entries = []
    for n in range(100):
        use = tool_call("Write", {"content": "x" * 9999, "file_path": f"{n}.py"})
        entries += [ModelReply([use], "tool_use", Usage()), ToolResult(use["id"], "no\nway", is_error=n % 10 == 9)]
    lines = tools_of(AGENT, entries[:-1])
    assert lines[4:7] == ["Write 4.py -> ok", "(70 more, of which 7 failed)", "Write 75.py -> ok"]
    assert (lines[-11], lines[-1]) == ("Write 89.py -> failed: no way", "Write 99.py -> no result")


def test_progress_names_the_tool_that_has_not_ended_and_when_it_began():
    read, bash = tool_call("Read", {"file_path": "a"}), tool_call("Bash", {"command": "make\ntest"})
    entries = [
        ModelReply([read, bash], "tool_use", Usage()),
        *(ToolStarted(read["id"], "Read", False), ToolResult(read["id"], "a")),
        *(ToolStarted(bash["id"], "Bash", True, at=60), HooksStarted(bash["id"], "PostToolUse", True)),
    ]

    def shown(call, entries, *names):
        return [progress_of(call, entries, Usage(), is_waiting=False).get(name) for name in names]

    assert shown(AGENT, entries, "turn", "tool", "input", "since") == [
        1,
        "Bash",
        "make test",
        "1970-01-01T00:01:00+00:00",
    ]
    assert shown(AGENT, [*entries, ToolResult(bash["id"], "")], "turn", "doing", "input") == [2, "model", None]
    command = Call(AGENT.id, "label", None, ExecTask(("make", "a b"), 1, True), "identity")
    started = [CommandStarted(command.task.argv, True, at=0)]
    assert shown(command, started, "doing", "input", "since") == ["exec", "make 'a b'", "1970-01-01T00:00:00+00:00"]
