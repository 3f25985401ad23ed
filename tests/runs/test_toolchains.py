"""Real package managers in the sandbox, for a user whose home is not under /tmp, where the sandbox would replace it."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import threading
import zipfile
from contextlib import closing
from datetime import UTC, datetime
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from perdure.settings.programs import Program
from perdure.workspace.git.trees import remove_folder
from support.lab import CACHE, Folder, Lab
from support.model import KEY, Reply, echo, say, tool_call, turns, use

TREE = "{ isolation: 'worktree' }"


@pytest.fixture(scope="module")
def machine():
    """perdure's home is at its default place, inside the user's."""
    Path(CACHE).mkdir(parents=True, exist_ok=True)
    root = Path(tempfile.mkdtemp(prefix="perdure-test-", dir=CACHE))
    with closing(Lab(root, state="home/.local/state/perdure")) as lab:
        yield lab
    remove_folder(root)


@pytest.fixture
def lab(_scratch_environment, machine, request):
    os.environ.update(machine.env)
    programs = (Program("uv", "uv", "0.12.21"), Program("npm", "nodejs", "26.10.0"))
    folders = [str(asyncio.run(each.ensure()).parent) for each in programs if not shutil.which(each.name)]
    os.environ["PATH"] = os.pathsep.join([*folders, os.environ["PATH"]])
    machine.user = Folder(Path(machine.env["HOME"]))
    machine.workspace, machine.since = Folder(machine.user.path / "projects" / request.node.name), datetime.now(UTC)
    machine.model.reset()
    return machine


def attempt(lab, *calls, agent="{}", **options):
    """Each call is a command, or a tool's name and input. Returns what the model was told."""
    blocks = [tool_call("Bash", {"command": call}) if isinstance(call, str) else tool_call(*call) for call in calls]
    lab.model.answer = turns(Reply(blocks, stop="tool_use"), say("done"))
    lab.summary = lab.run(f"return await agent('a', {agent})", **options)
    assert lab.summary.result == "done", lab.summary
    return [result["content"] for result in lab.model.requests[-1].results]


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("agent", ["{}", TREE], ids=["workspace", "worktree"])
def test_any_tool_can_keep_a_cache_in_the_home_and_the_users_own_stays_as_it_was(lab, agent):
    lab.workspace.commit(a="a")
    elsewhere = Folder(lab.root / "other disk")
    elsewhere.write("entry", "mine")
    (lab.user.path / ".linked").unlink(missing_ok=True)
    (lab.user.path / ".linked").symlink_to(elsewhere.path)
    known = [".cache/tool", ".local/share/tool", "go/pkg", ".linked", ".cache/moved"]
    (lab.user.path / ".cache").mkdir(exist_ok=True)
    (lab.user.path / ".cache/moved").unlink(missing_ok=True)
    (lab.user.path / ".cache/moved").symlink_to(Folder(lab.root / "third disk").path)
    for name in known:
        lab.user.write(f"{name}/entry", "mine")
    each = f"for cache in {' '.join(known)} .unheard-of/cache .local/state/tool; do"
    said = attempt(
        lab,
        f"cd; {each} mkdir -p $cache; echo ' theirs' >> $cache/entry; done",
        f"cd; {each} cat $cache/entry; done",
        ("Read", {"file_path": "~/.cache/tool/entry"}),
        agent=agent,
    )
    assert said[1:] == ["\n".join(["mine theirs"] * 5 + [" theirs"] * 2), "1\tmine theirs"]
    assert [lab.user.read(f"{name}/entry") for name in known] == ["mine"] * 5
    assert [name for name in (".unheard-of", ".local/state/tool") if (lab.user.path / name).exists()] == []
    assert attempt(lab, "cat ~/.cache/tool/entry", agent=agent) == ["mine"]
    assert list((lab.home.path / "caches").glob("*")) == []


def test_the_copy_of_the_home_shows_no_secret_and_opens_no_other_project(lab):
    secrets = [
        ".ssh/id",
        ".config/gh/hosts.yml",
        ".cargo/credentials.toml",
        ".local/share/keyrings/k",
        "dotfiles/bashrc",
    ]
    for name in (*secrets, ".local/state/perdure/marker"):
        lab.user.write(name, KEY)
    (lab.user.path / ".bashrc").symlink_to("dotfiles/bashrc")
    (lab.user.path / ".keys").symlink_to(".ssh")
    kept = [lab.user.write(name, "mine") for name in ("projects/other/file", "notes.txt", ".profile-of-a-tool")]
    paths = [*secrets, ".bashrc", ".keys/id", ".local/state/perdure/marker"]
    moves = "cd; for name in .config .config/gh .cargo .local .local/share .local/state; do mv $name $name-moved; done"
    said = attempt(
        lab,
        *(f"echo theirs > {path}" for path in kept),
        ("Write", {"file_path": "~/new.txt", "content": "would be lost"}),
        *(("Read", {"file_path": f"~/{path}"}) for path in paths),
        moves,
        f"grep -rs {KEY} ~/",
    )
    assert all("Read-only file system" in text for text in said[:3])
    assert "outside what this agent may change" in said[3]
    assert ([text for text in said if KEY in text], [path.read_text() for path in kept]) == ([], ["mine"] * 3)


def wheel(folder, version, package="lib"):
    path, info = folder.path / f"{package}-{version}-py3-none-any.whl", f"{package}-{version}.dist-info"
    files = {
        f"{package}.py": f"VERSION = {version}\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {package}\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in {
            **files,
            f"{info}/RECORD": "".join(f"{name},,\n" for name in (*files, f"{info}/RECORD")),
        }.items():
            archive.writestr(name, text)
    return path.name


def test_uv_upgrades_a_package_in_a_worktree_and_every_tool_sees_that_and_the_checkout_does_not(lab):
    space = lab.workspace
    old, new = wheel(space, 1), wheel(space, 2)
    space.commit(**{".gitignore": ".venv\n"})
    subprocess.run(
        f"uv venv -q --python {sys.executable} && uv pip install -q --offline --no-cache {old}",
        shell=True,
        cwd=space.path,
        check=True,
    )
    [module] = (space.path / ".venv").rglob("lib.py")
    before, show = (
        files_in(space.path / ".venv"),
        "uv run --offline --no-project python -c 'import lib; print(lib.VERSION)'",
    )
    said = attempt(
        lab,
        f"uv pip install -q --offline {new} 2> /dev/null",
        show,
        ("Read", {"file_path": str(module)}),
        ("Read", {"file_path": str(module.with_name("lib-1.dist-info") / "METADATA")}),
        ("Edit", {"file_path": str(module), "old_string": "2", "new_string": "3"}),
        show,
        ("Read", {"file_path": ".venv/bin/activate"}),
        ("Edit", {"file_path": ".venv/bin/activate", "old_string": "deactivate ()", "new_string": "edited ()"}),
        "grep -c 'edited ()' .venv/bin/activate",
        agent=TREE,
    )
    assert (said[0], said[1], said[2], said[5], said[8]) == ("(no output)", "2", "1\tVERSION = 2", "3", "1")
    assert "Not a directory" in said[3] or "No such file" in said[3]
    assert (files_in(space.path / ".venv"), lab.summary.branches) == (before, ())


PROJECT = """
project = { name = "app", version = "1" }
build-system = { requires = ["lib"], build-backend = "backend", backend-path = ["."] }
tool.uv.index = [{ url = "http://%s", default = true }]"""
BACKEND = """
import os, shutil
def build_editable(folder, *_, **__):
    return os.path.basename(shutil.copy("app-1-py3-none-any.whl", folder))"""


@pytest.fixture
def index(lab):
    """The address of a package index that has versions 1 and 2 of `lib`."""
    for version in (1, 2):
        wheel(Folder(lab.root / "index/lib"), version)
    handler = partial(SimpleHTTPRequestHandler, directory=lab.root / "index")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def test_uv_rebuilds_the_project_from_the_users_cache_and_downloads_only_when_a_host_is_allowed(lab, index):
    space = lab.workspace
    wheel(space, 1, "app")
    space.write("pyproject.toml", PROJECT % index)
    space.write("backend.py", BACKEND)
    cache = lab.user.path / ".cache/uv"
    subprocess.run(["uv", "sync", "-q", "--python", sys.executable, "--cache-dir", cache], cwd=space.path, check=True)
    space.commit(**{".gitignore": ".venv\n__pycache__\n"})
    [said] = attempt(lab, "uv run python -c 'import app; print(\"version\", app.VERSION)'", agent=TREE)
    assert ("Built app" in said, "version 1" in said) == (True, True), said
    [said] = attempt(lab, "uv pip install lib==1", agent=TREE, allow_host=[index])
    assert "+ lib==1" in said


UPGRADE = """
    const unit = async (key, command) => {
      const worktree = perdure.worktree({ key, setup: 'npm ci --offline --no-audit' })
      const ran = await perdure.exec(command, { worktree })
      const seen = await perdure.exec(args.check, { worktree })
      return [ran.exitCode, seen.exitCode, (await perdure.merge(worktree, { check: args.check })).merged]
    }
    return [await unit('cheat', args.cheat), await unit('upgrade', args.upgrade)]"""


@pytest.mark.ci_only
def test_an_upgrade_with_npm_merges_and_the_check_uses_nothing_that_an_agent_installed(lab):
    space = lab.workspace
    for version in (1, 2):
        with tarfile.open(space.path / f"lib-{version}.tgz", "w:gz") as archive:
            package = Folder(lab.root / f"lib-{version}")
            package.write("package.json", json.dumps({"name": "lib", "version": f"{version}.0.0"}))
            package.write("index.js", f"module.exports = {version}")
            archive.add(package.path, "package")
    space.write("package.json", json.dumps({"name": "app", "dependencies": {"lib": "file:lib-1.tgz"}}))
    subprocess.run(["npm", "install", "--offline", "--no-audit"], cwd=space.path, check=True, capture_output=True)
    space.commit(**{".gitignore": "node_modules\n"})
    before = files_in(space.path / "node_modules"), files_in(lab.user.path / ".npm")
    args = {
        "check": """node -e 'process.exit(require("lib") - 2)' || test -e ~/.npm/planted""",
        "cheat": "npm install --offline --no-audit --no-save ./lib-2.tgz && touch ~/.npm/planted changed",
        "upgrade": "npm install --offline --no-audit ./lib-2.tgz",
    }
    summary = lab.run(UPGRADE, args=args, allow_exec=True, branch="upgraded")
    assert summary.result == [[0, 0, False], [0, 0, True]]
    assert "lib-2.tgz" in space.git("show", "upgraded:package.json")
    assert (files_in(space.path / "node_modules"), files_in(lab.user.path / ".npm")) == before


def test_commands_share_a_worktrees_installs_at_once_and_a_read_only_agent_sees_them(lab):
    lab.workspace.write("node_modules/p/old", "old")
    lab.workspace.commit(**{".gitignore": "node_modules\n"})
    lab.model.answer = turns(
        use("Bash", command="echo no > node_modules/p/a/x"),
        use("Bash", command="cat node_modules/p/{a/x,b/x,old}"),
        echo,
    )
    body = """
        const worktree = perdure.worktree()
        const add = (own, other) => perdure.exec(`ls node_modules/p; touch node_modules/p/${own}.txt ${own}
          until test -e ${other}; do sleep 0.05; done
          mkdir -p node_modules/p/${own}; echo ${own} > node_modules/p/${own}/x`, { worktree })
        await Promise.all([add('a', 'b'), add('b', 'a')])
        return await agent('look', { worktree, agentType: 'Explore' })"""
    assert lab.run(body, allow_exec=True).result == "a\nb\nold"


def test_an_agent_commits_and_tags_for_a_user_who_signs(lab):
    lab.workspace.commit()
    for key, value in (
        ("commit.gpgsign", "true"),
        ("tag.gpgsign", "true"),
        ("gpg.format", "ssh"),
        ("user.signingkey", "~/.ssh/none"),
    ):
        lab.workspace.git("config", key, value)
    assert attempt(lab, "git commit -qm mine --allow-empty && git tag v1 && git log -1 --format=%s v1") == ["mine"]


@pytest.mark.parametrize(
    ("place", "effect"),
    [(".venv", None), ("untracked", "programs are missing"), ("../shared-env", "cannot install packages")],
)
def test_a_run_warns_of_an_active_environment_that_worktrees_will_not_have(lab, place, effect):
    lab.workspace.commit(**{".gitignore": ".venv\n"})
    os.environ["VIRTUAL_ENV"] = str(lab.workspace.write(f"{place}/pyvenv.cfg", "").parent)
    attempt(lab, "true", agent=TREE)
    warnings = [
        event["message"] for event in lab.events(lab.summary.run_id) if "virtual env" in event.get("message", "")
    ]
    assert [effect in each for each in warnings] == [True] * bool(effect)


def test_parallel_commands_start_uv_on_one_cache(lab):
    body = "return await Promise.all([1, 2, 3, 4].map(n => perdure.exec(`uv venv -q --python ${args} env-${n}`)))"
    python = os.path.realpath(sys.executable)  # the tests' own environment may be in /tmp, which commands cannot see
    results = lab.run(body, args=python, allow_exec=True).result
    assert [(ran["exitCode"], ran["stderr"]) for ran in results] == [(0, "")] * 4


def test_deleting_and_making_again_in_a_layer_works_for_commands_and_file_tools(lab):
    for name in ("gone/old", "again/old", "written/old", "locked/old"):
        lab.workspace.write(f"node_modules/{name}", "old")
    lab.workspace.commit(**{".gitignore": "node_modules\n"})
    said = attempt(
        lab,
        "cd node_modules; touch {gone,again,locked}/first; chmod 555 locked; rm -r written",
        "cd node_modules; rm -r gone again; mkdir again; touch again/second; chmod 755 locked; touch locked/second; chmod 555 locked",
        ("Write", {"file_path": "node_modules/written/new", "content": ""}),
        "cd node_modules; find * -type f | sort; stat -c %a locked",
        agent=TREE,
    )
    assert said[3].split() == ["again/second", "locked/first", "locked/old", "locked/second", "written/new", "555"]


@pytest.mark.parametrize("agent", ["{}", TREE], ids=["workspace", "worktree"])
def test_work_that_is_left_in_the_home_is_kept_and_named(lab, agent):
    lab.workspace.commit()
    attempt(lab, "mkdir ~/reports && echo findings > ~/reports/r.md", agent=agent)
    [warning] = [
        event["message"] for event in lab.events(lab.summary.run_id) if "~/reports" in event.get("message", "")
    ]
    assert Path(warning.partition("kept in ")[2], "reports/r.md").read_text() == "findings\n"
    assert not (lab.user.path / "reports").exists()


def test_a_crowded_home_still_has_its_caches(lab):
    lab.user.write(".cache/tool/entry", "mine")
    crowd = [lab.user.write(f"file-{n}", "") for n in range(200)]
    try:
        said = attempt(lab, "echo ' theirs' >> ~/.cache/tool/entry", "cat ~/.cache/tool/entry; wc -l < /proc/mounts")
    finally:
        for file in crowd:
            file.unlink()
    assert (said[1].splitlines()[0], int(said[1].splitlines()[1]) < 200) == ("mine theirs", True)
