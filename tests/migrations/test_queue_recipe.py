"""The guide's recipe for draining an outside task queue."""

import json
import os

from support.lab import Folder, cached_only
from support.manual import sample
from support.model import say, use

QUEUE = """#!/bin/sh
cd "$(dirname "$0")"
mkdir was-busy 2>/dev/null && exit 75
case $1 in
  claim) for task in open/*; do mv "$task" claimed/ 2>/dev/null && exec cat "claimed/${task#open/}"; done; exit 3 ;;
  submit) printf %s "$3" > "done/$2" ;;
esac
"""


@cached_only
def test_every_task_is_claimed_once_and_its_evidence_submitted(lab, tmp_path):
    queue, tasks = Folder(tmp_path / "queue"), ["a", "b", "bad", "c", "d", "e"]
    queue.write("queue", QUEUE).chmod(0o755)
    for name in ("claimed", "done"):
        (queue.path / name).mkdir()
    for name in tasks:
        queue.write(f"open/{name}", json.dumps({"id": name, "text": name}))
    os.environ["PATH"] += f"{os.pathsep}{queue.path}"
    lab.workspace.commit()
    lab.model.answer = lambda request: say("ok") if request.turn else use("Write", file_path=request.prompt, content="")

    recipe = sample("docs/migrations.md", 1)
    summary = lab.run(
        script=recipe, args={"check": "! ls bad >&2"}, allow_exec=True, writable=[queue.path], branch="drained"
    )

    assert (summary.status, summary.result) == ("completed", dict.fromkeys(tasks, "done") | {"bad": "failed"})
    assert sorted(lab.model.prompts) == tasks
    assert json.loads(queue.read("done/bad")) == {"failed": "bad\n"}
    assert lab.workspace.git("show", "--format=", "--name-only", json.loads(queue.read("done/c"))["commit"]) == "c"
