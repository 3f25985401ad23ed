"""Converts bounds to arguments for bubblewrap, the sandbox on Linux."""

import os
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from perdure.workspace.sandbox import layers
from perdure.workspace.sandbox.bounds import Bounds, Rule
from perdure.workspace.sandbox.mounts import mount_points

_OWN = {Path("/proc"): "--proc", Path("/dev"): "--dev"}


def arguments(bounds: Bounds, cleanup: ExitStack, *, has_overlays: bool, share_network: bool) -> list[str]:
    """Returns the arguments for one command. Close `cleanup` when that has ended."""
    given = ["--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL"]
    given += ["--share-net"] if bounds.network or share_network else []
    if not bounds.confined:  # the sandbox only mounts a worktree at the checkout's path
        given = ["--die-with-parent"]
    sealed: list[str] = []
    mounts = cache(mount_points)
    for rule in sorted([*bounds.rules, *_anchors(bounds)], key=lambda rule: len(rule.path.parts)):
        path, source = str(rule.path), rule.source or rule.path
        if rule.path in _OWN:
            given += [_OWN[rule.path], path]
        elif not os.path.exists(source):
            continue
        elif rule.access == "hidden" and source.is_dir():
            given += ["--tmpfs", path]
            sealed += ["--remount-ro", path]
        elif rule.access == "hidden":
            given += ["--ro-bind", "/dev/null", path]
        elif path == "/" and not bounds.confined:
            given += ["--dev-bind", "/", "/"]
        elif rule.layer or rule.access == "scratch":
            # A mount that has appeared inside the folder would make the overlay, and so every command, fail.
            can_overlay = has_overlays and not any(mount.startswith(f"{source}/") for mount in mounts())
            given += _overlay(rule, source, cleanup) if can_overlay else ["--ro-bind", str(source), path]
        else:
            given += ["--ro-bind" if rule.access == "read" else "--bind", str(source), path]
    return [*given, *sealed, "--chdir", str(bounds.cwd), "--"]


def _overlay(rule: Rule, source: Path, cleanup: ExitStack) -> list[str]:
    given = ["--overlay-src", str(source)]
    if rule.layer and rule.access != "scratch":
        folders = cleanup.enter_context(layers.for_one_command(rule.layer))
        return [*given, "--overlay-src", str(layers.upper(rule.layer)), "--overlay", *map(str, folders), str(rule.path)]
    if rule.layer and layers.upper(rule.layer).exists():
        given += ["--overlay-src", str(layers.upper(rule.layer))]
    return [*given, "--tmp-overlay", str(rule.path)]


def _anchors(bounds: Bounds) -> list[Rule]:
    """Returns rules that turn the parents of protected paths into mount points.

    A mount point cannot be renamed. Without these rules, renaming a parent would remove the protection.
    """
    anchors: dict[Path, Rule] = {}
    for guarded in bounds.guarded_in_writable():
        outer = bounds.rule_for(guarded.path.parent)
        for folder in guarded.path.parents[: len(guarded.path.parts) - len(outer.path.parts) - 1]:
            if outer.path not in (bounds.temp, Path("/")) and not bounds.on_host(folder).is_symlink():
                anchors[folder] = Rule(folder, "write", bounds.on_host(folder))
    return list(anchors.values())
