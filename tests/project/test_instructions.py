"""The instructions beyond the main CLAUDE.md."""

import json

import pytest

from support.lab import cached_only, script
from support.model import say, turns, use, use_all

pytestmark = cached_only
FILES = {
    "CLAUDE.md": "MAIN",
    ".claude/CLAUDE.md": "SECOND",
    "AGENTS.md": "STAND-IN",
    "CLAUDE.local.md": "LOCAL @notes.txt",
    "notes.txt": "IMPORTED",
    ".claude/rules/deep/always.md": "---\ndescription: for all\n---\nALWAYS",
    ".claude/rules/python.md": '\ufeff---\r\npaths:\r\n  - "src/**/*.{py,pyi}"\r\n---\r\nPYTHON',
    "web/CLAUDE.md": "WEB",
    "src/a/b.py": "b",
    "src/c.txt": "c",
    "web/d.js": "d",
}
WORDS = ("MAIN", "SECOND", "STAND-IN", "LOCAL", "IMPORTED", "ALWAYS", "PYTHON", "WEB")


def told(value):
    return [word for word in WORDS for _ in range(json.dumps(value).count(f"\\n{word}"))]


def warnings_of(lab, summary):
    return [event["message"] for event in lab.events(summary.run_id) if event.get("level") == "warning"]


@pytest.mark.parametrize("options", ["{}", "{ isolation: 'worktree' }"])
def test_general_instructions_come_first_and_scoped_ones_once_with_their_files(lab, options):
    lab.workspace.commit(**FILES)
    twice = use_all(("Read", {"file_path": "src/a/b.py"}), ("Read", {"file_path": "./src/a/b.py"}))
    lab.model.answer = turns(
        use("Read", file_path="src/c.txt"), twice, use("Write", file_path="web/e/f.js", content="f"), say("done")
    )
    summary = lab.run(f"return await agent('a', {options})", project_settings="all")
    assert (summary.result, warnings_of(lab, summary)) == ("done", [])
    assert told(lab.model.requests[0].system) == ["MAIN", "SECOND", "LOCAL", "IMPORTED", "ALWAYS"]
    assert [told(request.results) for request in lab.model.requests] == [[], [], ["PYTHON"], ["PYTHON", "WEB"]]


def test_a_resumed_agent_is_not_told_again(lab):
    for name, text in FILES.items():  # in a folder that is no repository
        lab.workspace.write(name, text)
    lab.model.answer = lambda request: use("Read", file_path="web/d.js") if request.turn < 2 else say("done")
    first = lab.run("return await agent('a')", project_settings="all", max_turns=1)
    assert lab.resume(first, max_turns=5).result == "done"
    assert told(lab.model.requests[-1].results) == ["WEB"]


@pytest.mark.parametrize("paths", ["src/**, *.md", "[src/**/*.py, b]", "\n  - **/*.py\n  - x", "'*.py'", "src"])
def test_paths_as_people_write_them(lab, paths):
    lab.workspace.commit(**{".claude/rules/r.md": f"---\npaths: {paths}\n---\nPYTHON", "src/a/b.py": "", "c.txt": ""})
    lab.model.answer = turns(use("Read", file_path="c.txt"), use("Read", file_path="src/a/b.py"), say("done"))
    lab.run("await agent('a')", project_settings="all")
    assert [told(request.body) for request in lab.model.requests] == [[], [], ["PYTHON"]]


def test_by_default_they_are_named_and_left_out(lab):
    lab.workspace.commit(**FILES)
    lab.model.answer = turns(use("Read", file_path="web/d.js"), say("done"))
    [warning] = warnings_of(lab, lab.run("await agent('a')"))
    assert warning.endswith("and 2 more apply only with --project-settings all.")
    assert told(lab.model.requests[-1].body) == ["MAIN"]
    assert warnings_of(lab, lab.run("await agent('a')", project_settings="none")) == []


def test_they_come_from_the_commit_of_config_ref(lab):
    lab.workspace.commit(**FILES, **{"main.js": script("await agent('a')")})
    lab.workspace.write("web/CLAUDE.md", "LOCAL")
    lab.model.answer = turns(use("Read", file_path="web/d.js"), say("done"))
    lab.run(file=lab.workspace.path / "main.js", project_settings="all", config_ref="HEAD")
    assert told(lab.model.requests[-1].results) == ["WEB"]


def test_a_rule_that_links_out_of_the_project_is_left_out_with_a_warning(lab, tmp_path):
    (tmp_path / "outside.md").write_text("WEB")
    lab.workspace.write(".claude/rules/kept.md", "ALWAYS").with_name("link.md").symlink_to(tmp_path / "outside.md")
    [warning] = warnings_of(lab, lab.run("await agent('a')", project_settings="all"))
    assert ("link.md links to a file outside" in warning, told(lab.model.requests[0].system)) == (True, ["ALWAYS"])
