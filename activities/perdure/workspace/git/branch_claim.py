"""Decides whether a run may merge into the branch that it names, and which migration that branch holds."""

from dataclasses import replace

from perdure.common.errors import Refused
from perdure.workspace.git.branch import Refs, RunBranch
from perdure.workspace.git.repository import Repository
from perdure.workspace.git.unit_commits import read_commits

_ANOTHER = "Give another with --branch."


def check_name(repository: Repository, name: str) -> None:
    """Raises Refused if no run may merge into a branch of this name."""
    git, ref = repository.git, f"refs/heads/{name}"
    if (
        name.startswith("-")
        or name == "HEAD"
        or "\0" in name
        or git("check-ref-format", "--normalize", ref, ok=(0, 1)) != ref
    ):
        raise Refused(f"{name!r} cannot be the name of a branch. {_ANOTHER}")
    for other in git("for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads").splitlines():
        if other.startswith(f"{name}/") or name.startswith(f"{other}/"):
            raise Refused(f"git cannot have a branch {name} beside the branch {other}. {_ANOTHER}")
    if ref in default_branches(repository):
        raise Refused(
            f"{name} already exists as the repository's default branch, which perdure never changes. {_ANOTHER}"
        )
    if repository.commit_of(f"refs/remotes/{name}"):
        raise Refused(f"{name} is a remote's branch. {_ANOTHER}")


def claim(branch: RunBranch) -> None:
    """Takes the branch as it is now. Call it only while no other run merges into it. Raises Refused."""
    repository, refs = branch.repository, branch.refs()
    if refs.public is None:  # deleting it between runs is how a person starts again
        branch.move(refs, Refs())
        return
    is_known = _is_same_branch(branch, refs)
    others = [*default_branches(repository), *([refs.root] if is_known and refs.root else [])]
    marked = read_commits(
        repository, "--grep=^Perdure-Run: ", "--basic-regexp", "--ignore-missing", refs.public, "--not", *others
    )
    if not (marked := [each for each in marked if each.marks]) and not is_known:
        raise Refused(f"The branch {branch.name} already exists, and holds no work that perdure merged. {_ANOTHER}")
    migration = marked[-1].marks[-1].migration if marked else None
    if is_known and migration in (None, branch.migration()):
        return
    if migration:  # some of its units may be in the default branch already
        marked = read_commits(repository, f"--grep=Perdure-Migration: {migration}", refs.public)
    root = marked[0].parents[0]
    identity = branch.identity(migration or branch.new_migration, root)
    branch.move(refs, replace(refs, private=refs.public, seen=refs.public, root=root, identity=identity))


def _is_same_branch(branch: RunBranch, refs: Refs) -> bool:
    """Whether this is the branch that an earlier run merged into, wherever it points now."""
    if not (refs.private and refs.public and refs.root):
        return False
    if refs.public in (refs.seen, refs.private) or branch.has_pointed_to(refs.seen or refs.private):
        return True
    # Reflogs expire. A branch that was deleted and made again shares only its root with the old one.
    shared = branch.repository.git("merge-base", refs.public, refs.private, ok=(0, 1))
    return bool(shared) and not branch.repository.is_ancestor(shared, refs.root)


def default_branches(repository: Repository) -> list[str]:
    """Returns the refs of the branches that the remotes call their default, here and there, and of the usual ones."""
    heads = repository.git("for-each-ref", "--format=%(symref)", "refs/remotes/*/HEAD").split()
    usual = [name for name in ("main", "master", repository.setting("init.defaultbranch")) if name]
    local = [f"refs/heads/{head.split('/', 3)[3]}" for head in heads if head.startswith("refs/remotes/")]
    return [*heads, *local, *filter(repository.commit_of, (f"refs/heads/{name}" for name in usual))]
