"""Writes a commit's files into a worktree, and into its submodules."""

import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from perdure.common.values import digest
from perdure.workspace.git.filters import ATTRIBUTE_FILES, Filters, filters_of, unchanged_filters
from perdure.workspace.git.git_dirs import install_filters, make_agents_git_dir, make_own_git_dir, switch_off_filters
from perdure.workspace.git.repository import GITLINK, Git, GitError, is_plain
from perdure.workspace.git.snapshots import entries_of
from perdure.workspace.git.trees import State, Tree, remove_folder


def create(tree: Tree, base: str, content: str, included: Sequence[str] = ()) -> None:
    """Creates the worktree. Files from an earlier use are kept if they match, which makes pooled folders cheap."""
    tree.forget()
    own, earlier = tree.own_git, tree.state
    for leftover in (tree.path / ".git", tree.git_dir, own.git_dir, tree.folder / "layers"):
        remove_folder(leftover)
    filters = unchanged_filters(tree.origin, tree.filter_digests)
    form = digest([make_own_git_dir(tree.origin, own.git_dir, included), filters])
    tree.path.mkdir(exist_ok=True)
    if filters and tree.origin.is_partial:  # reading them fetches any that lie outside the sparse checkout
        with suppress(GitError):  # most work needs none of them, and must be possible offline
            tree.origin.git("grep", "-c", "filter", content, "--", ATTRIBUTE_FILES, may_prompt=True)
    if form != earlier.form or own("diff-index", "--cached", "--name-only", content, "--", ATTRIBUTE_FILES):
        _empty(tree)
    refs = make_agents_git_dir(tree.origin, own.git_dir, tree.git_dir, tree.path)
    (tree.folder / "refs").write_bytes(os.fsencode(refs))
    filter_files = install_filters(tree.origin, tree.git_dir, filters)
    tree.write_state(State(form, filters, tuple(filter_files)))
    gitlinks = _gitlinks(tree, content)
    for name in earlier.submodules.keys() - gitlinks.keys():
        _empty_submodule(tree, name)
    try:
        _check_out(tree, base, content)
    except GitError:
        if not filters:
            raise
        _check_out_by_filter(tree, base, content)
    switch_off_filters(tree.git_dir, {*tree.guard.known} - {*tree.state.filters})
    own("clean", "-ffdxq")
    _fill_submodules(tree, gitlinks, is_new=True)
    remove_folder(tree.folder / "layers")  # last, since the filters use it too
    for name in included:
        if (target := tree.path / name).parent.resolve() == target.parent and not os.path.lexists(target):
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(tree.origin.root / name, target, follow_symlinks=False)


def move_to(tree: Tree, base: str, content: str) -> None:
    """Replaces the files of the last snapshot with those of `content`, as changes staged on top of `base`."""
    with suppress(FileNotFoundError):
        (tree.folder / "snapshot").replace(tree.folder / "index")
    gitlinks = _gitlinks(tree, content)
    for name in tree.state.submodules.keys() - gitlinks.keys():
        _empty_submodule(tree, name)
    _check_out(tree, base, content)
    _fill_submodules(tree, gitlinks, is_new=False)


def _empty(tree: Tree) -> None:
    for leftover in (tree.folder / "index", *tree.path.iterdir()):
        if leftover != tree.git_dir and (leftover.name != ".git" or leftover.is_dir()):
            remove_folder(leftover)


def _check_out(tree: Tree, base: str, content: str, filters: Filters | None = None) -> None:
    (tree.folder / "snapshot").unlink(missing_ok=True)
    # An agent may have left links under these names, so nothing is written through them.
    for name in ("index", "HEAD"):
        (tree.git_dir / name).unlink(missing_ok=True)
    (tree.git_dir / "HEAD").write_text(f"{base}\n")

    def write_files(git: Git) -> None:
        git("read-tree", "--reset", "-u", content)
        if tree.origin.is_sparse:  # agents and checks must see the run's changes, wherever they are
            listing = "diff-tree", "-r", "-z", "--name-only", "--diff-filter=d"
            changed = "".join(git(*listing, since, content) for since in {base, tree.run_base or base})
            git("update-index", "-z", "--no-skip-worktree", "--stdin", stdin=changed)
            git("checkout-index", "-fuz", "--stdin", stdin=changed)

    tree.convert(write_files, filters)
    shutil.copy2(tree.folder / "index", tree.git_dir / "index")


def _check_out_by_filter(tree: Tree, base: str, content: str) -> None:
    """Writes the stored forms, which gives a filter any script that it needs, and then tries each filter alone."""
    _empty(tree)
    _check_out(tree, base, content, {})
    state, working, warnings = tree.state, {}, []
    present = [path for path, entry in entries_of(tree.own_git).items() if not entry.startswith("S")]
    filtered = filters_of(tree.own_git, present)
    for name, commands in state.filters.items():
        paths = [path for path in filtered if filtered[path] == name]
        try:
            _rewrite(tree, paths, {name: commands})
            working[name] = commands
        except GitError as error:
            _rewrite(tree, paths, {})
            warnings.append(
                f"The filter {name} does not work in the sandbox, so worktrees hold files such as {paths[0]} in "
                f"their stored form, and changes to them are refused. {error}"
            )
    tree.write_state(replace(state, form="", filters=working, warnings=tuple(warnings)))
    shutil.copy2(tree.folder / "index", tree.git_dir / "index")


def _rewrite(tree: Tree, paths: Sequence[str], filters: Filters) -> None:
    if not paths:
        return
    for path in (tree.path / name for name in paths):
        if is_plain(path) and path.is_file():
            path.unlink()
    with tree.converting(filters) as git:
        git("checkout-index", "-fuz", "--stdin", stdin="".join(f"{path}\0" for path in paths))


def _gitlinks(tree: Tree, content: str) -> dict[str, str]:
    rows = (row.partition("\t") for row in tree.own_git("ls-tree", "-rdz", content).split("\0"))
    return {path: entry.split()[2] for entry, _, path in rows if entry.startswith(GITLINK)}


def _fill_submodules(tree: Tree, gitlinks: Mapping[str, str], *, is_new: bool) -> None:
    state, warnings = tree.state, []
    filled: dict[str, str] = {}
    for name, commit in gitlinks.items():
        if not ((tree.path / name).is_dir() and is_plain(tree.path / name)):
            continue  # it is outside the sparse checkout
        if (inner := tree.submodule(name)) and inner.origin.commit_of(commit):
            is_filled = name in state.submodules and inner.has_files and not is_new
            # Only a listed submodule has its rules in the sandbox, where its filters are about to run.
            tree.write_state(replace(state, submodules={**state.submodules, **filled, name: commit}))
            (move_to if is_filled else create)(inner, commit, commit)
            filled[name] = commit
            continue
        _empty_submodule(tree, name)
        (tree.path / name).mkdir()
        if inner:
            warnings.append(
                f"The submodule {name} is empty in worktrees, because your checkout of it lacks the commit "
                f"{commit[:12]}. Fetch it: git submodule update --recursive"
            )
    tree.write_state(replace(state, submodules=filled, warnings=tuple({*state.warnings, *warnings})))


def _empty_submodule(tree: Tree, name: str) -> None:
    if is_plain(tree.path / name) and (tree.path / name).is_dir():
        remove_folder(tree.path / name)
