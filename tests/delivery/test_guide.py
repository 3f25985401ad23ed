"""The guide's commands, day by day."""

import os
import subprocess
from pathlib import Path

import pytest

from support import scripted_migration as scripted
from support.delivery import github_for
from support.lab import PERDURE, until
from support.manual import sample


@pytest.mark.ci_only
def test_the_guide_takes_a_migration_to_main(own_lab, tmp_path):
    lab, names = own_lab, "abcde"
    suite = "import glob\ndef test_all():\n    for name in glob.glob('src/*.py'): compile(open(name).read(), name, 'exec')\n"
    lab.workspace.commit(
        **{f"src/{name}.py": "x = 1\n" for name in names}, **{"test_all.py": suite, ".gitignore": ".*_cache\n"}
    )
    hub = github_for(lab, tmp_path / "hub")
    env = os.environ | {"PATH": f"{Path(PERDURE).parent}{os.pathsep}{os.environ['PATH']}"}
    typed, cheat = "sed -i 's/x =/x: int =/' \"$@\"", "echo '# type: ignore' >> \"$@\""
    lab.model.answer = scripted.working_by(typed, e=lambda request: typed if "ParamSpec" in request.prompt else cheat)

    def day(text, code=0):
        text = text.replace("--trusted-env GH_TOKEN", " ".join(f"--trusted-env {name}" for name in hub.variables))
        done = subprocess.run(["bash", "-ec", text], cwd=lab.workspace.path, env=env, capture_output=True, text=True)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout

    day(sample("docs/delivery.md", 0))
    until(lambda: lab.status("typing").questions)
    day(sample("docs/delivery.md", 1), code=3)
    assert "src/e.py" in day(sample("docs/delivery.md", 2))
    assert '"state": "local"' in day(sample("docs/delivery.md", 3)).replace('":"', '": "')
    day(sample("docs/delivery.md", 4))
    until(lambda: lab.status("reviews").units == {"delivered": 5})
    assert "pull/1" in day(sample("docs/delivery.md", 5))

    hub.push("main", "echo 'x = 1' > src/late.py")
    hub.merge(hub.pulls[0], squash=True)
    lab.call("reviews", "stop")  # rather than wait ten minutes for its next look
    _, sweep, last = sample("docs/delivery.md", 6).splitlines()
    day(sweep)
    day(f"{last} --id rest --detach --arg every=0.2")
    until(lambda: len(hub.pulls) == 2 and hub.merge(hub.pulls[1]))
    assert lab.wait("rest").units == {"landed": 6}
    assert hub.bare.git("grep", "-l", "x: int", "main").count("\n") == 5
    hub.close()
