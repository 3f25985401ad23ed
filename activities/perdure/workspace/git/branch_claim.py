"""Decides whether a run may merge into the branch that it names, and which migration that branch holds."""

from dataclasses import replace

from perdure.common.errors import Refused
from perdure.workspace.git.branch import Refs, RunBranch
from perdure.workspace.git.repository import Repository
from perdure.workspace.git.unit_commits import Commit, Migration, read_commits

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
    if is_known and any(map(branch.migration().keys_of, _marked(repository, refs.public, f"^{refs.root}"))):
        return
    unlanded = [refs.public, "--not", *default_branches(repository), *([refs.root] if is_known and refs.root else [])]
    # Another migration may have been merged into this one, so the branch's own line of commits comes first.
    if marked := _marked(repository, "--first-parent", *unlanded) or _marked(repository, *unlanded):
        _adopt(branch, refs, marked)
    elif not is_known:
        raise Refused(f"The branch {branch.name} already exists, and holds no work that perdure merged. {_ANOTHER}")


def _adopt(branch: RunBranch, refs: Refs, marked: list[Commit]) -> None:
    """Makes the branch go on with the migration of the last of these commits."""
    marks = [mark for commit in marked for mark in commit.marks]
    early_runs = frozenset(mark.run_id for mark in marks if mark.migration is None)
    migration = Migration(marks[-1].migration or branch.new_migration, early_runs)
    # Some of its units may be in the default branch already.
    history = _marked(branch.repository, f"refs/heads/{branch.name}")
    first = next(commit for commit in history if any(map(migration.owns, commit.marks)))
    if not first.parents:
        raise Refused(f"This clone lacks the start of the branch {branch.name}. Fetch it: git fetch --unshallow")
    adopted = replace(refs, private=refs.public, seen=refs.public, root=first.parents[0])
    branch.move(refs, replace(adopted, identity=branch.identity(migration.id, adopted)))


def _marked(repository: Repository, *revisions: str) -> list[Commit]:
    found = read_commits(repository, "--grep=^Perdure-Run: ", "--basic-regexp", "--ignore-missing", *revisions)
    return [commit for commit in found if commit.marks]


def _is_same_branch(branch: RunBranch, refs: Refs) -> bool:
    """Whether this is the branch that an earlier run merged into, wherever it points now."""
    if not (refs.private and refs.public and refs.root):
        return False
    if refs.public in (refs.seen, refs.private) or branch.has_pointed_to(refs.seen or refs.private):
        return True
    # Reflogs expire. A branch that was deleted and made again shares with the old one only what others have too.
    shared = branch.repository.git("merge-base", refs.public, refs.private, ok=(0, 1))
    others = [refs.root, *default_branches(branch.repository)]
    return bool(shared and branch.repository.git("rev-list", "-1", "--ignore-missing", shared, "--not", *others, "--"))


def default_branches(repository: Repository) -> list[str]:
    """Returns the refs of the branches that the remotes call their default, here and there, and of the usual ones."""
    heads = repository.git("for-each-ref", "--format=%(symref)", "refs/remotes/*/HEAD").split()
    usual = [name for name in ("main", "master", repository.setting("init.defaultbranch")) if name]
    local = [f"refs/heads/{head.split('/', 3)[3]}" for head in heads if head.startswith("refs/remotes/")]
    return [*heads, *local, *filter(repository.commit_of, (f"refs/heads/{name}" for name in usual))]
