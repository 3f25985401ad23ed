"""Converts bounds to arguments for bubblewrap, the sandbox on Linux."""

from pathlib import Path

from perdure.workspace.sandbox.bounds import Bounds, Rule

_OWN = {Path("/proc"): "--proc", Path("/dev"): "--dev"}


def arguments(bounds: Bounds, *, has_overlays: bool, share_network: bool) -> list[str]:
    given = ["--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL"]
    given += ["--share-net"] if bounds.network or share_network else []
    if not bounds.confined:  # the sandbox only mounts a worktree at the checkout's path
        given = ["--die-with-parent"]
    sealed: list[str] = []
    for rule in sorted([*bounds.rules, *_anchors(bounds)], key=lambda rule: len(rule.path.parts)):
        path, source = str(rule.path), rule.source or rule.path
        if rule.path in _OWN:
            given += [_OWN[rule.path], path]
        elif not source.exists():
            continue
        elif rule.access == "hidden" and source.is_dir():
            given += ["--tmpfs", path]
            sealed += ["--remount-ro", path]
        elif rule.access == "hidden":
            given += ["--ro-bind", "/dev/null", path]
        elif rule.access == "scratch" and has_overlays and rule.layer:
            for part in ("upper", "work"):
                (rule.layer / part).mkdir(parents=True, exist_ok=True)
            given += [
                "--overlay-src",
                str(source),
                "--overlay",
                str(rule.layer / "upper"),
                str(rule.layer / "work"),
                path,
            ]
        elif path == "/" and not bounds.confined:
            given += ["--dev-bind", "/", "/"]
        elif rule.access == "scratch" and has_overlays:
            given += ["--overlay-src", str(source), "--tmp-overlay", path]
        else:
            given += ["--bind" if rule.access == "write" else "--ro-bind", str(source), path]
    return [*given, *sealed, "--chdir", str(bounds.cwd), "--"]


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
