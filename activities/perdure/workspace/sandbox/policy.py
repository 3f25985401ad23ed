"""Turns a run's grants into bounds and an environment for its agents."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from perdure.common.values import digest
from perdure.model.calls import CallFailed
from perdure.model.plan import Plan
from perdure.settings.home import WorkerPaths
from perdure.settings.providers import KEY_VARIABLES, LOGIN_FOLDER_VARIABLES
from perdure.workspace.git.controls import trusted_paths
from perdure.workspace.git.repository import Repository
from perdure.workspace.git.trees import Tree
from perdure.workspace.sandbox.bounds import CAN_REMAP, Access, Bounds, Rule
from perdure.workspace.sandbox.caches import cache_rules, cache_variables
from perdure.workspace.sandbox.launcher import Sandbox
from perdure.workspace.sandbox.network import TRUST_VARIABLES
from perdure.workspace.sandbox.tree_rules import tree_rules

_SECRETS_IN_HOME = (
    *(
        ".ssh",
        ".gnupg",
        ".aws",
        ".boto",
        ".azure",
        ".IdentityService",
        ".kube",
        ".docker",
        ".password-store",
        ".netrc",
        ".pgpass",
    ),
    *(".git-credentials", ".config/git/credentials", ".npmrc", ".pypirc", ".cargo/credentials.toml", ".vault-token"),
    *(".config/gh", ".config/gcloud", ".config/anthropic", ".config/temporalio", ".config/op", ".anthropic"),
    *(".claude.json", ".claude/.credentials.json", ".claude/settings.json", ".codex", ".cache/huggingface/token"),
    *(".local/share/keyrings", ".mozilla", ".config/google-chrome", ".config/chromium", "Library/Keychains"),
    "Library/Application Support/temporalio",
    # Users export keys in shell startup files, and type them into shell history.
    *(".bashrc", ".bash_profile", ".profile", ".zshrc", ".zshenv", ".zprofile", ".config/fish"),
    *(".bash_history", ".zsh_history", ".local/share/fish"),
)
_SECRET_PATH_VARIABLES = (
    *("ANTHROPIC_CONFIG_DIR", "ANTHROPIC_IDENTITY_TOKEN_FILE", *LOGIN_FOLDER_VARIABLES),
    *("TEMPORAL_CONFIG_FILE", "TEMPORAL_TLS_CLIENT_KEY_PATH"),
)
# Other programs keep their sockets in these. The sandbox makes its own /proc and /dev.
_MASKED = ("/run", "/var/tmp", "/proc", "/dev") if CAN_REMAP else ("/dev", "/System/Volumes/Data", "/.vol")
_KEY_VARIABLES = ("ANTHROPIC_", *KEY_VARIABLES, "PERDURE_STORE", "PERDURE_NOTIFY_SECRET", "PERDURE_CODEC_TOKEN")
_PLAIN_VARIABLES = ("HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "LC_CTYPE", "TZ")
_NETWORK_VARIABLES = (
    *TRUST_VARIABLES,
    *("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy"),
)
# The user's signing key is hidden, so a signed commit or tag would fail.
_UNSIGNED = {"GIT_CONFIG_COUNT": "2"} | {
    name: value
    for index, key in enumerate(("commit.gpgSign", "tag.gpgSign"))
    for name, value in ((f"GIT_CONFIG_KEY_{index}", key), (f"GIT_CONFIG_VALUE_{index}", "false"))
}
# uv rebuilds a project in each new worktree, and fails if it cannot ask the index whether its cache is up to date.
_OFFLINE = {"UV_OFFLINE": "1"}
UNATTENDED = {"TERM": "dumb", "NO_COLOR": "1", "PAGER": "cat", "GIT_EDITOR": "true", "GIT_TERMINAL_PROMPT": "0"}
_BORROWED_OBJECTS = Path("/run/perdure/objects")


@dataclass(frozen=True)
class TreeView:
    """How a worktree appears inside the sandbox."""

    tree: Tree
    borrowed: tuple[str, ...]
    """The checkout's folders that are mounted on top of the worktree."""


def temp_folder(plan: Plan, paths: WorkerPaths) -> Path:
    """Returns the temporary folder. A run's agents and resumes share it, because scripts pass files through /tmp."""
    return paths.temp / plan.chain


def bounds_for(
    plan: Plan,
    paths: WorkerPaths,
    repository: Repository | None,
    view: TreeView | None,
    *,
    read_only: bool,
    sandbox: Sandbox | None,
    closed_ports: Sequence[int] = (),
) -> Bounds:
    has_sandbox, has_overlays = sandbox is not None, bool(sandbox and sandbox.has_overlays)
    options = plan.options
    workspace, temp = Path(options.workspace), temp_folder(plan, paths)
    temp.mkdir(parents=True, exist_ok=True)
    read_only |= options.permissions == "read-only"
    is_remapped = CAN_REMAP and has_sandbox
    if view:
        inside = view.tree.path / workspace.relative_to(view.tree.origin.root)
        if inside.resolve() != inside or not inside.is_dir():
            raise CallFailed(
                "worktree_failed", f"The workspace {workspace} is not in the worktree. Commit a file in it."
            )
        workspace = workspace if is_remapped else inside
    if options.permissions == "full-access" and not (read_only and has_sandbox):
        mounts = _tree_rules(view, "write", view.tree.folder / "objects", has_overlays) if view and is_remapped else []
        return Bounds(workspace, temp, mounts, network=True, confined=False)

    access: Access = "read" if read_only else "write"
    seen_temp = Path("/tmp") if CAN_REMAP else temp
    rules = [*masking_rules(), *(Rule(path, "write") for path in shared_temp_folders())]
    rules += [Rule(repository.root, "read")] if repository and not is_remapped else []  # it may be in /tmp
    rules += [Rule(seen_temp, "write", temp), *(Rule(path, "read") for path in needed_paths(plan, paths))]
    rules += [Rule(Path(path), access) for path in options.writable]
    rules += (
        _tree_rules(view, access, _BORROWED_OBJECTS, has_overlays)
        if view
        else _workspace_rules(workspace, repository, access)
    )
    rules += [Rule(path, "hidden") for path in secret_paths(paths)]
    rules += _mcp_config_rules(plan, repository, view)
    network = options.network or options.permissions == "full-access"
    bounded = partial(
        Bounds, workspace, seen_temp, network=network, hosts=options.allow_host, closed_ports=closed_ports
    )
    folder = caches_folder(plan, paths, view.tree if view else None)
    return bounded([*cache_rules(bounded(rules), folder, has_overlays=has_overlays, read_only=read_only), *rules])


def caches_folder(plan: Plan, paths: WorkerPaths, tree: Tree | None) -> Path:
    """Returns where caches go. Each worktree has its own, so that a merge's check uses none that an agent wrote."""
    return (tree.folder / "layers" if tree else paths.caches / plan.chain) / "home"


def environment_for(plan: Plan, bounds: Bounds, granted: Mapping[str, str]) -> dict[str, str]:
    """Returns the environment variables for an agent's commands. `granted` holds the values of `--env`."""
    inherited = inherited_variables(bounds)
    if bounds.confined:
        inherited |= {"TMPDIR": str(bounds.temp)} | cache_variables(bounds) | _UNSIGNED
        inherited |= {} if bounds.network or bounds.hosts else _OFFLINE
    return {**inherited, **plan.shell, **UNATTENDED, **granted}


def inherited_variables(bounds: Bounds) -> dict[str, str]:
    """Returns those of the worker's variables that a command within these bounds gets."""
    if not bounds.confined:
        return {name: value for name, value in os.environ.items() if not name.startswith(_KEY_VARIABLES)}
    names = (*_PLAIN_VARIABLES, *(_NETWORK_VARIABLES if bounds.network else ()))
    return {name: os.environ[name] for name in names if name in os.environ}


def masking_rules() -> list[Rule]:
    return [Rule(Path(path), "hidden") for path in _MASKED if Path(path).is_dir()]


def shared_temp_folders() -> list[Path]:
    """Returns the machine's /tmp where it cannot be replaced, unless the engine keeps its own temporary files there."""
    shared = Path(os.path.realpath("/tmp"))
    return [] if CAN_REMAP or Path(os.path.realpath(tempfile.gettempdir())) == shared else [shared]


def _workspace_rules(workspace: Path, repository: Repository | None, access: Access) -> list[Rule]:
    if repository is None:
        return [Rule(workspace, access)]
    rules = [Rule(repository.root, "read"), Rule(workspace, access), Rule(repository.common_dir, access)]
    if access == "read":
        return rules
    rules.append(Rule(repository.common_dir / "objects", access))  # worktrees mount it, so it may not become a link
    below_root = [] if workspace == repository.root else [workspace / ".git"]
    return rules + [Rule(path, "read") for path in (*trusted_paths(repository), *below_root)]


def _tree_rules(view: TreeView, access: Access, objects: Path, has_overlays: bool) -> list[Rule]:
    """Returns the rules for a worktree, and for the checkout's dependencies, to which it has a layer of its own."""
    rules = tree_rules(view.tree, access, objects)
    for name in view.borrowed if CAN_REMAP else ():
        folder, layer = view.tree.origin.root / name, view.tree.folder / "layers" / digest(name)
        layered = Rule(folder, "write" if access == "write" else "scratch", folder, layer)
        rules.append(layered if has_overlays else Rule(folder, "read", folder))
    return rules


def _mcp_config_rules(plan: Plan, repository: Repository | None, view: TreeView | None) -> list[Rule]:
    """Returns rules that protect the MCP configuration, which names commands that run outside the sandbox.

    A file inside the project is read-only instead of hidden, because git would otherwise see a change.
    """
    root = repository.root if repository else Path(plan.options.workspace)
    files = [Path(file) for file in plan.options.mcp_config]
    outside = [Rule(file, "hidden") for file in files if not file.is_relative_to(root)]
    return outside + [Rule(file, "read") for file in files if file.is_relative_to(root) and not view]


def is_secret(path: Path) -> bool:
    return any(path.is_relative_to(os.path.realpath(Path.home() / name)) for name in _SECRETS_IN_HOME)


def needed_paths(plan: Plan, paths: WorkerPaths) -> list[Path]:
    """Returns the paths that commands need and that a masked folder would otherwise hide."""
    listed = [
        *plan.shell.get("PATH", "").split(os.pathsep),
        *(plan.shell.get(n, "") for n in ("VIRTUAL_ENV", "CONDA_PREFIX")),
    ]
    folders = [Path(path) for path in listed if os.path.isabs(path)]
    folders += [folder.parent for folder in folders if (folder.parent / "pyvenv.cfg").exists()]
    files = [Path.home() / ".gitconfig", Path("/etc/resolv.conf").resolve()]
    files += [Path(os.environ[name]) for name in TRUST_VARIABLES if os.path.isabs(os.environ.get(name, ""))]
    folders += [Path(plugin.root) for plugin in plan.plugins]
    masked = [Path(path) for path in ("/tmp", "/var/tmp", "/run")] if CAN_REMAP else []
    hidden = [path for path in (*folders, *files) if any(path.is_relative_to(top) and path != top for top in masked)]
    granted = (plan.checkout.root if plan.checkout else plan.options.workspace, *plan.options.writable)
    outside = [path for path in hidden if not any(path.is_relative_to(folder) for folder in granted)]
    return [path for path in (*outside, paths.programs.resolve()) if path.exists()]


def secret_paths(paths: WorkerPaths) -> list[Path]:
    named = [Path(os.environ[name]) for name in _SECRET_PATH_VARIABLES if os.environ.get(name)]
    secrets = (*(Path.home() / name for name in _SECRETS_IN_HOME), *named, *paths.private)
    return [Path(os.path.realpath(path)) for path in secrets if os.path.exists(path)]
