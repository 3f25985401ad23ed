"""The files that decide which programs git runs for the user, and that agents therefore may not change."""

import os
from contextlib import suppress
from pathlib import Path

from perdure.workspace.git.repository import Repository

# A git folder's own files that name programs to run, or say where such files are.
_CONTROL_FILES = ("config", "config.worktree", "commondir", "hooks")


def control_paths(git_dir: Path) -> list[Path]:
    return [git_dir / name for name in _CONTROL_FILES]


def trusted_paths(repository: Repository) -> list[Path]:
    """Returns the paths in a repository that decide which programs git runs. Some may not exist."""
    nested = [
        head.parent for kind in ("worktrees/*", "modules/**") for head in repository.common_dir.glob(f"{kind}/HEAD")
    ]
    git_dirs = {
        repository.common_dir,
        *(folder for folder in nested if (folder / "config").exists() or (folder / "commondir").exists()),
    }
    paths = [path for git_dir in git_dirs for path in control_paths(git_dir)]
    hooks = [repository.common_dir / "hooks"]
    for origin, key, value in repository.configuration:
        paths.append(origin)
        if key.startswith("include") and key.endswith(".path"):
            paths.append(origin.parent / os.path.expanduser(value))
        elif key == "core.hookspath":
            hooks.append(repository.root / os.path.expanduser(value))
    # husky points git at .husky/_, whose hooks run the files one folder up.
    hooks += [folder.parent for folder in hooks if folder.parts[-2:] == (".husky", "_")]
    paths += [
        *hooks,
        *(hook for folder in hooks if folder.is_dir() for hook in folder.iterdir() if hook.is_symlink()),
    ]
    folders = [each.root / name for each in repository.with_submodules() for name in each.submodules()]
    for marker in (folder / ".git" for folder in (repository.root, *folders)):
        paths += control_paths(marker) if marker.is_dir() else [marker]
    for folder in hooks:  # an empty folder can be mounted over, and git ignores it
        if folder.parent.is_dir() and folder.resolve().is_relative_to(repository.root) and not os.path.lexists(folder):
            with suppress(OSError):
                folder.mkdir()
    resolved = {Path(os.path.realpath(path)) for path in paths} - {repository.root, Path(os.devnull)}
    return sorted(
        path for path in resolved if path.is_relative_to(repository.root) or path.is_relative_to(repository.common_dir)
    )
