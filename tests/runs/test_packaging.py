import json
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from support.lab import INSTALLER_VARIABLES, Folder

PROJECT = Path(__file__).parents[2]


@pytest.mark.ci_only
def test_a_wheel_built_from_a_git_url_runs_a_bundled_workflow_from_another_folder(own_lab, tmp_path):
    copy = Folder(tmp_path / "copy")
    shutil.copytree(PROJECT, copy.path, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".git", ".venv", ".*_cache"))
    copy.commit()

    def pip(*arguments):
        subprocess.run([sys.executable, "-m", "pip", "-q", *arguments], check=True, env=INSTALLER_VARIABLES)

    pip("wheel", "--no-deps", "-w", tmp_path / "dist", f"git+file://{copy.path}")
    [wheel] = (tmp_path / "dist").iterdir()
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    pip("--python", tmp_path / "venv/bin/python", "install", "--no-deps", wheel)
    shutil.rmtree(copy.path)
    # The dependencies are borrowed, to save time. A path file does not bring the editable install along.
    [packages] = (tmp_path / "venv/lib").glob("*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    command = [tmp_path / "venv/bin/perdure", "run", "--json"]
    stub = json.loads(subprocess.check_output([*command, "branch-summary", "--stub"], cwd=own_lab.workspace.path))
    assert (stub["status"], Path(stub["script_path"]).is_relative_to(packages)) == ("completed", True)
    live = "export const meta = { name: 'n', description: 'd' }; return await agent('a')"
    assert (
        json.loads(subprocess.check_output([*command, "--script", live], cwd=own_lab.workspace.path))["result"] == "ok"
    )
