"""Reads the work in a worktree, and finds any that the checkout cannot take."""

from collections.abc import Sequence
from dataclasses import replace

from perdure.workspace.git.filters import filters_of
from perdure.workspace.git.repository import GITLINK, Git, GitError
from perdure.workspace.git.snapshots import Snapshot, entries_of, snapshot_of
from perdure.workspace.git.trees import Tree


def take_snapshot(tree: Tree) -> Snapshot:
    """Stores the files in the checkout's objects."""
    if tree.parent is None:
        tree.disarm()
    index = tree.git_dir / "index"
    has_staged = index.is_file() and index.read_bytes() != (tree.folder / "index").read_bytes()
    staged = entries_of(tree.agents_git) if has_staged else None
    moved: dict[str, str | None] = {}
    left_out = {}
    for name, commit in tree.state.submodules.items():
        if (inner := tree.submodule(name)) is None:
            continue
        entry = (staged or {}).get(name, "")
        linked, head = entry.split()[2] if entry.startswith(GITLINK, 2) else commit, commit
        if inner.has_files:
            head = inner.agents_git("rev-parse", "--verify", "--quiet", "HEAD", ok=(0, 1)) or commit
            moved[name] = head if head != commit else None
        if changes := _changes_since(inner, commit, head, linked):
            left_out[name] = f"is a submodule with {changes}"
            moved[name] = commit
    taken = tree.convert(lambda git: snapshot_of(git, tree.folder / "snapshot", tree.guard, staged, moved))
    tree.save_lfs_objects()
    return Snapshot(taken.content, {**taken.left_out, **left_out})


def _changes_since(tree: Tree, commit: str, head: str, staged: str) -> str | None:
    """Describes the work in a submodule that a gitlink to `head` would not hold."""
    known = "".join(f"^{each}\n" for each in {commit, *tree.refs_at_start.values()})
    git = Git(tree.origin, tree.git_dir, tree.top.path)  # `git submodule deinit` leaves only the git folder
    (tree.git_dir / "commondir").unlink(missing_ok=True)
    if (staged != commit and not tree.origin.commit_of(staged)) or (
        tree.git_dir.is_dir() and git("rev-list", "--ignore-missing", "--max-count=1", "--all", "--stdin", stdin=known)
    ):
        return "new commits"
    if not tree.has_files:
        return None
    taken = take_snapshot(tree)
    changed = tree.own_git("diff-tree", "-r", "-z", "--name-only", head, taken.content).split("\0")
    paths = sorted({*changed, *taken.left_out} - {""})
    return f"changes to {', '.join(paths[:3])}{' and more' if paths[3:] else ''}" if paths else None


def unfiltered_in(tree: Tree, revisions: Sequence[str]) -> dict[str, str]:
    """Returns the paths that agents committed without the user's filter, each with the reason. Take a snapshot first."""
    if not tree.guard.known:
        return {}
    commits = tree.agents_git("rev-list", "--stdin", stdin="\n".join([*revisions, ""]), exact=True)
    options = "--stdin -r -m -z --root --no-commit-id --diff-filter=d"
    fields = tree.agents_git("diff-tree", *options.split(), stdin=commits).split("\0")
    rows = [(path, details.split()) for details, path in zip(fields[::2], fields[1::2], strict=False)]
    blobs = {(path, blob) for path, (_, mode, _, blob, _) in rows if mode.startswith("100")}
    paths, now = {path for path, _ in blobs}, tree.own_git.with_index(tree.folder / "snapshot")
    refused = tree.guard.refusals(tree.own_git, now, paths)
    filtered = {path: name for path, name in filters_of(now, paths).items() if name in tree.state.filters}
    if filtered:
        with tree.converting() as converting:
            git = replace(tree.agents_git, settings=converting.settings)
            for path, blob in blobs:
                if path in filtered and not _is_stored_form(git, path, blob):
                    refused[path] = f"was committed without its filter {filtered[path]}"
    return refused


def _is_stored_form(git: Git, path: str, blob: str) -> bool:
    """Whether checking a blob out and adding it again would give the same blob."""
    try:
        working = git("cat-file", "--filters", f"--path={path}", blob, exact=True)
        return git("hash-object", f"--path={path}", "--stdin", stdin=working) == blob
    except GitError:
        return False
