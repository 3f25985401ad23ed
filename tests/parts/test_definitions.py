import pytest

from perdure.agent.definitions import agent_types, project_instructions
from perdure.common.errors import Refused


@pytest.mark.parametrize(
    ("settings", "tools"),
    [
        ("name: mine\ntools: Read, Grep", ("Read", "Grep")),
        ("name: mine\ntools:\n# reading\n  - Read\n# searching\n  - Grep\ncolor: red", ("Read", "Grep")),
        ("name: 'mine'\ntools: [\n  Read,\n  Grep\n]", ("Read", "Grep")),
        ("  name: mine\n  tools: Read Bash(git log: *)", ("Read", "Bash(git log: *)")),
        ("description: Use it: often\n\n  Example: this\nname: mine\ntools: *", None),
        ("name: mine\ntools: All tools", None),
        ("name: mine\ntools: []", ()),
    ],
)
def test_front_matter_is_read_as_people_write_it(folder, settings, tools):
    folder.write(".claude/agents/file.md", f"---\n{settings}\n---\nBody.\n")
    found = agent_types(folder.path)["mine"]
    assert (found.tools, found.instructions, found.fault) == (tools, "Body.", None)


def test_a_broken_agent_file_hides_no_other(folder):
    folder.write(".claude/agents/broken.md", b"---\nname: \xff\n---\n")
    folder.write(".claude/agents/fine.md", "---\nname: fine\nmaxTurns: 3\nisolation: worktree\n---")
    types = agent_types(folder.path)
    assert ("Save it as UTF-8" in types["broken"].fault, types["fine"].max_turns, types["fine"].isolated) == (
        True,
        3,
        True,
    )


def test_instructions_come_from_the_root_down_and_never_through_a_link_outside(folder, tmp_path):
    folder.commit(**{"CLAUDE.md": "outer", "AGENTS.md": "unused", "app/AGENTS.md": "inner"})
    assert project_instructions(folder.path / "app").split("\n\n")[1::2] == ["outer", "inner"]
    (tmp_path / "secret").write_text("")
    (folder.path / "app/CLAUDE.md").symlink_to(tmp_path / "secret")
    with pytest.raises(Refused, match="outside the project"):
        project_instructions(folder.path / "app")
