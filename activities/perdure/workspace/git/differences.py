"""Compares the checkout with what a run's worktrees start from."""

from collections.abc import Sequence

from perdure.workspace.git import lfs
from perdure.workspace.git.filters import LFS, configured_filters, filters_of, named_filters
from perdure.workspace.git.repository import Repository


def has_later_commits(repository: Repository, starts: Sequence[str]) -> bool:
    """Whether the checkout's HEAD has commits that none of the revisions has. Some revisions may not exist."""
    return bool(repository.git("rev-list", "--ignore-missing", "--max-count=1", "HEAD", "--not", *starts, "--"))


def needs_trial(repository: Repository, commit: str) -> bool:
    """Whether a worktree of the commit may be incomplete, because it uses a filter or a submodule lacks a commit."""
    for name, inner in repository.initialised.items():
        linked = repository.git("rev-parse", "--verify", "--quiet", f"{commit}:{name}", ok=(0, 1))
        if linked and (not inner.commit_of(linked) or needs_trial(inner, linked)):
            return True
    configured = configured_filters(repository).keys()
    return bool(configured and configured & named_filters(repository))


def filter_warnings(repository: Repository) -> list[str]:
    """Names the filters that the checkout's attributes ask for, but that cannot give worktrees the working form."""
    named, configured = named_filters(repository), configured_filters(repository)
    warnings = [
        f"The repository's attributes name the filter {name}, which is not in your git configuration. "
        "Worktrees therefore hold its files in their stored form. Set the filter up, or unlock the repository."
        for name in sorted(named - configured.keys())
    ]
    if LFS in named & configured.keys():
        filtered = filters_of(repository.git, [*filter(None, repository.git("ls-files", "-z").split("\0"))])
        stored = (path for path, name in filtered.items() if name == LFS)
        if pointer := next((path for path in stored if lfs.is_pointer(repository.root / path)), None):
            warnings.append(
                f"LFS files such as {pointer} have not been downloaded, so worktrees hold pointers in their place. "
                "Download them: git lfs pull"
            )
    return warnings
