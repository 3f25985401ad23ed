"""A generated repository with a real test suite, and a scripted model that migrates it with the real tools."""

import os
import re
import signal
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass, field

from support.lab import until
from support.model import deliver, say, use

SUITE = """\
import importlib, pathlib, sys, unittest

class Modules(unittest.TestCase):
    def test_each_doubles_its_number(self):
        for path in paths:
            module = importlib.import_module(f"pkg.{path.stem}")
            self.assertEqual(module.value(), 2 * int(path.stem[1:]), path)

    def test_nothing_is_left_lying_about(self):
        self.assertFalse(is_full and list(pathlib.Path().glob("*.orig")))

is_full = not sys.argv[1:]
paths = [*map(pathlib.Path, sys.argv[1:])] or sorted(pathlib.Path("pkg").glob("m*.py"))
unittest.main(argv=sys.argv[:1])
"""
ARGS = {
    "goal": "Use new.double",
    "files": "pkg/m*.py",
    "check": 'python3 -S suite.py "$@"',
    "fullCheck": "python3 -S suite.py",
}


def module(number, library, extra=""):
    return f"import {library}\n\ndef value():\n    return {library}.double({number}){extra}\n"


def generate(folder, count):
    double = "def double(number):\n    return 2 * number\n"
    modules = {f"pkg/m{number:03}.py": module(number, "old") for number in range(1, count + 1)}
    folder.commit(**modules, **{"old.py": double, "new.py": double, "suite.py": SUITE, "LOG": "migrated\n"})


@dataclass
class Migrator:
    """What a unit does wrong follows from its number."""

    hopeless: int = 0
    is_flawless: bool = False
    jobs: Counter = field(default_factory=Counter)

    def __call__(self, request):
        request = request.latest
        number = int(re.search(r"pkg/m(\d+)\.py", request.prompt)[1])
        if "StructuredOutput" in request.tools:
            return deliver({"approved": True, "notes": ""})
        job = (
            "resolve"
            if "conflict markers" in request.prompt
            else "fix"
            if "was not accepted" in request.prompt
            else "migrate"
        )
        self.jobs[job] += not request.turn
        steps = self._steps(job, number)
        done = sum("outcome is unknown" not in result["content"] for result in request.results)
        return steps[done] if done < len(steps) else say("done")

    def _steps(self, job, number):
        name = f"m{number:03}"
        if self.is_flawless:
            return [use("Write", file_path=f"pkg/{name}.py", content=module(number, "new"))]
        is_wrong = number == self.hopeless or (job == "migrate" and number % 7 == 0)
        write = use("Write", file_path=f"pkg/{name}.py", content=module(number, "new", " + 1" * is_wrong))
        if job == "resolve":
            return [use("Bash", command="grep -v '^[<=>]\\{7\\}' LOG > /tmp/$0 && cp /tmp/$0 LOG".replace("$0", name))]
        if job == "fix":
            return [write, use("Bash", command=f"rm -f {name}.orig")]
        shares_a_file = [use("Bash", command=f"grep -qx {name} LOG || echo {name} >> LOG")] * logs(number)
        fails_the_full_check = [use("Write", file_path=f"{name}.orig", content="x")] * (number % 50 == 9)
        return [write, *shares_a_file, *fails_the_full_check]


def logs(number):
    return number % 20 in (4, 5)


def kill_everything(lab):
    for pid in [lab.pid(name) for name in ("supervisor", "worker", "server")]:
        os.kill(pid, signal.SIGKILL)
    assert lab.cli("up").returncode == 0


def commits_on(folder, branch):
    return (
        folder.git("rev-list", "--reverse", f"main..{branch}").split() if folder.git("branch", "--list", branch) else []
    )


def migrate_through_kills(lab, count, concurrency):
    """Kills every service five times: in the pilot, at its question, and three times as the rest merge."""
    folder, hopeless = lab.workspace, count - 1
    generate(folder, count)
    lab.model.answer = migrator = Migrator(hopeless)
    run_id = lab.start(
        name="migrate", args=ARGS, allow_exec=True, branch="migrated", concurrency=concurrency, max_agents=5000
    )

    until(lambda: len(lab.model.requests) > 2)
    kill_everything(lab)
    [question] = until(lambda: lab.status(run_id).questions, 120)
    assert re.search(
        rf"3 of 3 pilot units merged\. The other {count - 3} should take about \d+ min and \$\d", question["detail"]
    )
    kill_everything(lab)
    assert lab.cli("answer", run_id, "yes").returncode == 0
    for share in (0.25, 0.5, 0.7):
        until(lambda: len(commits_on(folder, "migrated")) >= share * count, 600)  # noqa: B023
        assert not lab.status(run_id).has_ended
        kill_everything(lab)
    summary = lab.wait(run_id)

    wanted = [f"pkg/m{number:03}.py" for number in range(1, count + 1) if number != hopeless]
    assert summary.status == "degraded", summary
    assert sorted(summary.result["merged"]) == wanted
    assert [(left["unit"], left["why"]) for left in summary.result["notMerged"]] == [
        (f"pkg/m{hopeless:03}.py", "Its check fails.")
    ]
    assert [tree.key for tree in summary.trees] == [f"pkg/m{hopeless:03}.py"]
    assert migrator.jobs["fix"] > 3 and migrator.jobs["resolve"]
    assert (folder.git("status", "--porcelain"), folder.git("rev-list", "--count", "main")) == ("", "1")
    assert not list((lab.home.path / "trees").iterdir())

    assert (
        sorted(folder.git("log", "--format=%(trailers:key=Perdure-Key,valueonly)", "main..migrated").split()) == wanted
    )
    assert sorted(folder.git("log", "--format=", "--name-only", "main..migrated", "--", "pkg").split()) == wanted
    folder.git("checkout", "-q", "migrated")
    assert all("new.double" in folder.read(name) for name in wanted)
    assert sorted(folder.read("LOG").split()[1:]) == [name[4:8] for name in wanted if logs(int(name[5:8]))]
    subprocess.run([sys.executable, "-B", "suite.py"], cwd=folder.path, check=True, capture_output=True)
    return summary, migrator
