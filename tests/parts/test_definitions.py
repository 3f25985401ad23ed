import pytest

from perdure.common.errors import Refused
from perdure.planning.definitions import agent_types
from perdure.planning.instructions import project_instructions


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
    assert project_instructions(folder.path / "app")[0].split("\n\n")[1::2] == ["outer", "inner"]
    (tmp_path / "secret").write_text("")
    (folder.path / "app/CLAUDE.md").symlink_to(tmp_path / "secret")
    with pytest.raises(Refused, match="outside the project"):
        project_instructions(folder.path / "app")


def test_instructions_bring_the_files_that_they_import(folder, tmp_path):
    (tmp_path / "outside.md").write_text("secret")
    root = "See @AGENTS.md, (@docs/a\\ b.md) and @../outside.md. Ask @team or me@c.md.\n`@c.md`\n```\n@c.md\n```\n@1.md @binary"
    files = {
        "CLAUDE.md": root,
        "AGENTS.md": "\ufeffagents @CLAUDE.md\r\n",
        "docs/a b.md": "@near.md#part",
        "docs/near.md": "near",
    }
    files |= {"c.md": "unwanted", "binary": b"\xff", **{f"{number}.md": f"@{number + 1}.md" for number in range(1, 8)}}
    for name, text in files.items():
        folder.write(name, text)
    text, warnings = project_instructions(folder.path)
    assert text.split("\n\n")[3::2] == [
        "agents @CLAUDE.md",
        "@near.md#part",
        "near",
        *(f"@{n}.md" for n in range(2, 7)),
    ]
    causes = ("outside the project", "more than 5 imports deep", "not UTF-8")
    assert [cause in warning for cause, warning in zip(causes, warnings, strict=True)] == [True] * 3
