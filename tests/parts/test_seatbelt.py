"""The profile that a Mac would get, for the bounds that real runs have."""

from dataclasses import replace
from pathlib import Path

import pytest

from perdure.model.plan import Checkout
from perdure.settings.home import Home
from perdure.workspace.git.repository import Repository
from perdure.workspace.git.trees import Tree
from perdure.workspace.sandbox import policy, seatbelt, tree_rules
from perdure.workspace.sandbox.launcher import Sandbox
from perdure.workspace.sandbox.program import SEATBELT
from support.seatbelt import Profile
from support.simulation import plan_for

TEMPORAL_PORT, USER_TEMP = 7233, "/private/var/folders/ab/T"
READ, WRITE, CONNECT = "file-read-data", "file-write-data", "network-outbound"


@pytest.fixture
def mac(monkeypatch, folder):
    for module in (policy, tree_rules):
        monkeypatch.setattr(module, "CAN_REMAP", False)
    monkeypatch.setattr("tempfile.tempdir", USER_TEMP)
    (Path.home() / ".ssh").mkdir()
    folder.commit(a="a")
    repository, paths = Repository.around(folder.path), Home.open().paths([])

    def profile(*, in_tree=False, **options):
        plan = replace(plan_for("", workspace=str(folder.path), **options), checkout=Checkout(str(folder.path), "a"))
        view = policy.TreeView(Tree(repository, paths.trees / "key/one", None), ()) if in_tree else None
        if view:
            (view.tree.path / ".git").mkdir(parents=True)
        bounds = policy.bounds_for(
            plan, paths, repository, view, read_only=False, sandbox=Sandbox(SEATBELT), closed_ports=[TEMPORAL_PORT]
        )
        return Profile(seatbelt.arguments(bounds)), bounds, policy.environment_for(plan, bounds, {})

    return profile


def test_the_evaluator_lets_an_exact_operation_beat_a_later_star():
    profile = Profile(
        ["-p", '(allow default) (deny file-read-data (subpath "/a")) (allow file-read* (subpath "/a/b"))']
    )
    assert [profile.allows(READ, path) for path in ("/a/b/c", "/d")] == [False, True]


@pytest.mark.parametrize("in_tree", [False, True])
def test_a_command_can_use_its_own_folders_and_caches(mac, in_tree):
    profile, bounds, variables = mac(in_tree=in_tree)
    caches = [Path(variables[name]) for name in ("XDG_CACHE_HOME", "UV_CACHE_DIR", "npm_config_cache")]
    for folder in (bounds.cwd, Path(variables["TMPDIR"]), *caches, Path("/tmp").resolve(), Path(USER_TEMP)):
        assert [profile.allows(operation, folder / "tmp.x") for operation in (READ, WRITE)] == [True, True], folder
    assert all(cache.is_relative_to(Home.open().path) for cache in caches)
    assert profile.allows(WRITE, "/dev/stderr")


@pytest.mark.parametrize("in_tree", [False, True])
def test_secrets_and_the_rest_of_the_machine_stay_closed(mac, folder, in_tree):
    profile, bounds, _ = mac(in_tree=in_tree)
    home = Home.open().path
    for hidden in (
        Path.home() / ".ssh/id",
        home / "store.db",
        home / "trees/key/other/files/a",
        home / "trees/key/one/index",
    ):
        assert [profile.allows(operation, hidden) for operation in (READ, WRITE)] == [False, False], hidden
    for guarded in (
        "/Users/me/.cache/uv/entry",
        bounds.cwd / ".git/hooks/pre-commit",
        bounds.cwd / ".git/config",
        f"{USER_TEMP}/perdure-git-x/config",
    ):
        assert [profile.allows(operation, guarded) for operation in (READ, WRITE)] == [True, False], guarded
    assert profile.allows(WRITE, folder.path / "a") is not in_tree


def test_only_loopback_is_open_and_never_perdures_own_ports(mac):
    profile, bounds, _ = mac()
    assert all(
        profile.allows(operation, "localhost:8000") for operation in ("network-bind", "network-inbound", CONNECT)
    )
    assert profile.allows(CONNECT, bounds.temp / "own.sock")
    for closed in (
        f"localhost:{TEMPORAL_PORT}",
        "example.invalid:443",
        "/var/run/docker.sock",
        "/tmp/tmux-501/default",
    ):
        assert not profile.allows(CONNECT, closed), closed
    assert mac(network=True)[0].allows(CONNECT, "example.invalid:443")
