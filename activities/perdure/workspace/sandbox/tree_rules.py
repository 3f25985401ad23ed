"""The rules that show a worktree, and the parts of the checkout's git folder that it needs, inside the sandbox."""

from pathlib import Path

from perdure.workspace.git.trees import Tree
from perdure.workspace.sandbox.bounds import CAN_REMAP, Access, Rule


def tree_rules(tree: Tree, access: Access, objects: Path) -> list[Rule]:
    """Returns rules that mount a worktree at the checkout's path, so editable installs and links lead into it."""
    root = tree.origin.root if CAN_REMAP else tree.path
    rules = [Rule(root, access, tree.path)]
    rules += [Rule(root / path.relative_to(tree.path), "read", path) for path in tree.trusted_paths()]
    if CAN_REMAP:
        # That mount hides the git objects that the worktree borrows, so they are mounted elsewhere.
        rules.append(Rule(objects, "read", tree.origin.common_dir / "objects"))
        rules.append(Rule(root / ".git/objects/info/alternates", "read", tree.alternates_naming(objects)))
    return rules
