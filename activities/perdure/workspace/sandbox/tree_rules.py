"""The rules that show a worktree, and the parts of the checkout's git folder that it needs, inside the sandbox."""

from pathlib import Path

from perdure.workspace.git import lfs
from perdure.workspace.git.filters import programs_of
from perdure.workspace.git.repository import is_plain
from perdure.workspace.git.trees import Tree
from perdure.workspace.sandbox.bounds import CAN_REMAP, Access, Rule

_REPLACED = (Path("/tmp"), Path("/var/tmp"))


def tree_rules(tree: Tree, access: Access, objects: Path) -> list[Rule]:
    """Returns rules that mount a worktree at the checkout's path, so editable installs and links lead into it."""
    root = tree.origin.root if CAN_REMAP else tree.path
    rules = [Rule(root, access, tree.path)]
    for each in tree.with_submodules():
        rules += [Rule(root / path.relative_to(tree.path), "read", path) for path in each.trusted_paths()]
        if CAN_REMAP:
            # That mount hides the git objects that the worktree borrows, so they are mounted elsewhere.
            place = objects.parent / "borrowed" / each.folder.name / "objects" if each.parent else objects
            alternates = root / each.git_dir.relative_to(tree.path) / "objects/info/alternates"
            rules.append(Rule(alternates, "read", each.alternates_naming(place)))
            # git-lfs looks for its objects beside git's.
            stores = {
                place: each.origin.common_dir / "objects",
                place.parent / "lfs/objects": lfs.store_of(each.origin),
            }
            rules += [Rule(path, "read", store) for path, store in stores.items() if is_plain(store)]
            rules += [Rule(path, "read") for path in programs_of(each.state.filters) if _is_replaced(path, tree)]
    return rules


def _is_replaced(file: Path, tree: Tree) -> bool:
    """Whether one of the user's own files is out of sight only because the sandbox has its own temporary folders."""
    is_temporary = any(file.is_relative_to(folder) for folder in _REPLACED)
    return is_temporary and is_plain(file) and file.is_file() and not tree.origin.is_writable_by_agents(file)
