"""Each kind of file, as editors and people save it, gives what the clean one gives or names its fault."""

import json
import os
import unicodedata
from pathlib import Path

import pytest

from perdure.cli.options import plain_input
from perdure.common.errors import Refused
from perdure.model.plan import AgentType
from perdure.planning.definitions import agent_types, skills
from perdure.planning.instructions import project_instructions
from perdure.script.find import find_script, resolve_child, saved_workflows
from perdure.script.parsed import Reference
from perdure.settings.config import load_config
from perdure.settings.home import Home
from perdure.tools.mcp.config import read_servers
from support.lab import Folder, script
from support.simulation import play

AGENT = "---\nname: café\ntools: Read, Grep\ndisallowedTools:\n  - Bash\nmaxTurns: 3\neffort: high\nisolation: worktree\n---\nBe brief.\n"
CAFE = AgentType("café", "Be brief.", ("Read", "Grep"), ("Bash",), effort="high", max_turns=3, isolated=True)


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path / "Zoë's projets [2024]")


def read_script(folder, content):
    folder.write(".claude/workflows/mön script.js", content)
    found = find_script("café", folder.path)
    return found.meta.name, found.body().split()


def read_args(folder, content):
    return plain_input({"name": "n", "args_text": f"@{folder.write('mes données.json', content)}"})["args"]


def read_agent(folder, content):
    folder.write(".claude/agents/café.md", content)
    if (found := agent_types(folder.path)["café"]).fault:
        raise Refused(found.fault)
    return found


def read_mcp(folder, content):
    return read_servers([str(folder.write("mön mcp.json", content))])["db"].args


def read_config(folder, content):
    folder.write("config.toml", content)
    return load_config(Home.open(folder.path), {}).aliases


KINDS = {
    "script": (
        read_script,
        "export const meta = {\n  name: 'café', description: 'd' }\nlog(1)\n",
        ("café", ["log(1)"]),
    ),
    "args": (read_args, '{\n  "city": "Zürich"\n}\n', {"city": "Zürich"}),
    "agent": (read_agent, AGENT, CAFE),
    "mcp": (read_mcp, '{"mcpServers": {\n  "db": {"command": "db", "args": ["café"]}}}\n', ("café",)),
    "config": (read_config, '[aliases]\n  fast = "café"\n', {"fast": "café"}),
}
HARMLESS = {
    "clean": lambda text: text,
    "mark": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "no last newline": str.rstrip,
    "blank lines": lambda text: f"\n\n{text}\n\n",
    "trailing spaces": lambda text: text.replace("\n", " \t\n"),
    "tabs": lambda text: text.replace("  ", "\t"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_file_means_the_same_however_it_was_saved(folder, kind):
    read, clean, value = KINDS[kind]
    assert {name: read(folder, save(clean)) for name, save in HARMLESS.items()} == dict.fromkeys(HARMLESS, value)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_is_refused_with_the_remedy(folder, kind, encoding):
    read, clean, _ = KINDS[kind]
    with pytest.raises(Refused, match=r"projets \[2024\].* is not UTF-8 text. Save it as UTF-8"):
        read(folder, clean.encode(encoding))


@pytest.mark.parametrize(
    ("clean", "typed"),
    [
        (": ", ":\u00a0"),
        (": ", " :  "),
        ("tools: Read, Grep", '"tools": "Read", "Grep"'),
        ("Read, Grep", "\u201cRead; Grep\u201d"),
        ("Read, Grep", "[Read, Grep"),
        ("tools", "Tools"),
        ("disallowedTools", "disallowed-tools"),
        ("maxTurns: 3", "max_turns: '3' # enough"),
        ("high", "High"),
        ("worktree", "Worktree"),
        ("maxTurns", "description: |\n  model: an example\nmaxTurns"),
    ],
)
def test_an_agent_keeps_its_restrictions_however_they_are_typed(folder, clean, typed):
    assert read_agent(folder, AGENT.replace(clean, typed)) == CAFE


@pytest.mark.parametrize(
    ("clean", "typed", "said"),
    [
        (AGENT, "", "has no front matter"),
        ("---\nname", "# Title\n---\nname", "has no front matter"),
        ("---\nBe", "Be", "has no front matter"),
        ("name: café\n", "", "has no name"),
        ("café\n", "café\nIt reviews.\n", "name in .* Give one line"),
        ("\ntools", "\ndescription: Reviews\n tools", "tools in .* is indented"),
        ("Read, Grep", "{Read: true, Bash: false}", "not a list of tools"),
        ("high", "highest", "Give one of low, "),
        ("3", "9" * 5000, "Give a whole number"),
        ("worktree", "true", "Give worktree or none"),
    ],
    ids=lambda text: text[:20],
)
def test_a_faulty_agent_file_says_why_and_no_other_stands_in(folder, clean, typed, said):
    Folder(Path.home()).write(".claude/agents/mine.md", AGENT)
    with pytest.raises(Refused, match=said):
        read_agent(folder, AGENT.replace(clean, typed))


@pytest.mark.parametrize("name", ["007", "no", "1.10", "2024-01-02"])
def test_a_name_is_never_taken_for_a_number_or_a_date(folder, name):
    folder.write(".claude/agents/a.md", f"---\nname: {name}\n---\n")
    folder.write(".claude/skills/a/SKILL.md", f"---\nname:\u00a0{name}\n---\nBody")
    assert (agent_types(folder.path)[name], list(skills(folder.path)[0])) == (AgentType(name), [name])


def test_an_unknown_agent_type_points_to_the_files_that_could_not_be_read(folder, tmp_path):
    folder.write(".claude/agents/other name.md", AGENT.encode("utf-16"))
    Folder(tmp_path / "team").write("a.md", "---\nname: shared\n---\n")
    (folder.path / ".claude/agents/linked").symlink_to(tmp_path / "team")
    error = play("await agent('x', { agentType: 'café' })", agent_types=agent_types(folder.path).values()).summary.error
    assert "Known: Explore, Plan, general-purpose, shared." in error.message
    assert "other name.md is not UTF-8" in error.message


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('[aliases]\nfast = "a"\nmodel = "opus"', r"model in .* is under \[aliases\]. Move it"),
        ("[prices.a]\ninput = 1\noutput = 2\nweb_tools = false", r"is under \[prices.a\]"),
        ("[prices.a]\ninput = 1\noutput = 2\ncache_reed = 0", "Did you mean 'cache_read'"),
        ("[prices.gpt-5.5]\ninput = 1\noutput = 2", "Quote a name with a dot"),
        ('drain = "soon"', r"drain in .*config.toml 'soon' is not understood"),
        ("history_events = " + "9" * 5000, "config.toml is not valid"),
    ],
    ids=lambda text: text[:30],
)
def test_a_setting_that_would_do_nothing_is_refused(folder, text, said):
    with pytest.raises(Refused, match=said):
        read_config(folder, text)


def test_odd_names_on_the_command_line_are_taken_or_refused():
    assert plain_input({"source": "é" * 300}) == {"name": "é" * 300}
    with pytest.raises(Refused, match="Cannot read ~nobody-at-all/a"):
        plain_input({"name": "n", "args_text": "@~nobody-at-all/a"})
    given = plain_input({"name": "n", "arg_pairs": ("id=12345678901234567890", "n=12")})
    assert json.dumps(given["args"]) == '{"id": "12345678901234567890", "n": 12}'


def test_a_script_is_found_however_the_accents_of_its_file_are_stored(folder):
    folder.write(unicodedata.normalize("NFD", ".claude/workflows/résumé.js"), script(""))
    assert find_script("résumé", folder.path).meta.name == "test"


def test_a_body_that_opens_with_a_bracket_is_told_of_its_semicolon(folder):
    with pytest.raises(Refused, match="Put a semicolon"):
        read_script(folder, "export const meta = { name: 'café', description: 'd' }\n[1].map(log)")


def test_a_name_follows_no_link_out_of_the_project(folder, tmp_path):
    home = Folder(Path.home())
    (tmp_path / "secret").write_text("name: 'hidden', the first line of a secret")
    (tmp_path / "dotfile.js").write_text(script("", name="own"))
    for place in (folder, home):
        (place.path / ".claude/workflows").mkdir(parents=True)
    (home.path / ".claude/workflows/own.js").symlink_to(tmp_path / "dotfile.js")
    (folder.path / ".claude/workflows/leak.js").symlink_to(tmp_path / "secret")
    (folder.path / ".claude/workflows/near.js").symlink_to(folder.write("tools/a.js", script("", name="near")))
    assert [find_script(name, folder.path).meta.name for name in ("own", "near")] == ["own", "near"]
    for name in ("leak", "hidden"):
        with pytest.raises(Refused, match="links to a file outside the project") as caught:
            find_script(name, folder.path)
        assert "first line" not in f"{caught.value} {saved_workflows(folder.path)}"


@pytest.mark.parametrize("path", ["pipe", "loop", ".", "a\0b", "\ud800", "x" * 5000], ids=lambda text: ascii(text[:8]))
def test_a_script_path_that_is_no_file_is_refused(folder, path):
    os.mkfifo(folder.path / "pipe")
    (folder.path / "loop").symlink_to("loop")
    with pytest.raises(Refused):
        resolve_child(Reference(file=path), folder.path)


def test_an_import_that_is_left_out_is_told_of_once(folder):
    folder.write("binary", b"\xff")
    folder.write("CLAUDE.md", "@binary#one @binary#two @./binary @~\0")
    assert len(project_instructions(folder.path)[1]) == 1
