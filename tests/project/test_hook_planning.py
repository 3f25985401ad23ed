"""What a plan records of a project's hooks."""

import asyncio
import json
from pathlib import Path

import pytest

from perdure.agent.hooks.scripts import scripts_of, with_scripts_moved
from perdure.common.errors import Refused
from perdure.model.project import Hook
from perdure.planning.validation import validate
from perdure.settings.config import Config
from support.lab import script

COMMAND = {"type": "command", "command": "true"}


def planned(folder, hooks, level="all", **options):
    folder.write(".claude/settings.json", json.dumps({"hooks": hooks}))
    request = {"script": script("return 1"), "workspace": str(folder.path), "project_settings": level, **options}
    return asyncio.run(validate(request, Config()))


def before(*handlers, **group):
    return {"PreToolUse": [{"hooks": handlers, **group}]}


def test_each_kind_that_will_not_run_is_named_once(folder):
    others = [{"type": "prompt", "prompt": "p"}, {"type": "http"}, {"type": "prompt"}, COMMAND | {"async": True}]
    plan = planned(folder, before(COMMAND, *others) | {"Stop": [{"hooks": [COMMAND]}], "SessionEnd": []}, network=True)
    [warning] = plan.warnings
    kinds = ("Stop", "prompt", "http", "async", "WebFetch", "SessionEnd")
    assert (len(plan.hooks), [warning.count(kind) for kind in kinds]) == (1, [1, 1, 1, 1, 1, 0])


@pytest.mark.parametrize(
    ("hooks", "cause"),
    [
        (["x"], "not an object"),
        ({"PreToolUse": [COMMAND]}, "missing required field `hooks`"),
        (before({"type": "command"}), "no command"),
        (before(COMMAND | {"timeout": "soon"}), "timeout"),
        (before(COMMAND | {"if": "Bash(git *"}), "not one rule"),
        (before(COMMAND, matcher="Edit("), "not a regular expression"),
    ],
)
def test_a_malformed_section_is_refused_only_if_hooks_apply(folder, hooks, cause):
    with pytest.raises(Refused, match=f"settings.json.*{cause}"):
        planned(folder, hooks)
    assert [len(planned(folder, hooks, level).warnings) for level in ("permissions", "none")] == [1, 0]


@pytest.mark.parametrize("level", ["permissions", "all"])
def test_hooks_can_be_disabled(folder, level):
    folder.write(".claude/settings.local.json", '{"disableAllHooks": true}')
    plan = planned(folder, before(COMMAND), level)
    assert (plan.hooks, plan.warnings) == ((), ())


@pytest.mark.parametrize(
    ("command", "scripts"),
    [
        ('"$CLAUDE_PROJECT_DIR"/h/a.sh data/b.txt >> logs/c.log', ["h/a.sh"]),
        ("A=1 timeout 5 uv run --quiet ${CLAUDE_PROJECT_DIR:-.}/h/a.py src/b.py", ["h/a.py"]),
        ('cd "$CLAUDE_PROJECT_DIR/h" && node a.js | ./b 2>/dev/null', ["h/a.js", "h/b"]),
        ("bash -c 'source h/a.sh; npx tsx \"h/b c.ts\"'", ["h/a.sh", "h/b c.ts"]),
        ('"$(git rev-parse --show-toplevel)/h/a"', ["h/a"]),
        ("# it's for h/b\nsh h/a # that's all", ["h/a"]),
        ("bash -e h/a", ["h/a"]),
        ("ruff check . src/a.py; node_modules/.bin/eslint b.js; python3 -m pytest tests/a.py; python -c 'a/b'", []),
    ],
)
def test_scripts_are_told_from_the_files_that_they_work_on(command, scripts):
    hook, root = Hook("PreToolUse", "", command, "", "/a project"), Path("/a project")
    assert scripts_of(hook, root) == [root / name for name in scripts]
    moved = with_scripts_moved(hook, root, lambda path: "/the copy" / path.relative_to(root))
    assert scripts_of(moved, root) == [Path("/the copy", name) for name in scripts]
