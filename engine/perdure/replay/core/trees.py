"""Tracks the worktrees that scripts have asked for: each one's identity, and whether it is in use."""

import re
from dataclasses import dataclass, field

from perdure.common.values import JsonObject, digest
from perdure.model.calls import CallFailed, TreeSpec
from perdure.model.plan import Plan
from perdure.replay.core.primitives import argv_of, details_of
from perdure.replay.core.reuse import Reuse


@dataclass(eq=False)
class TreeState:
    request: JsonObject
    spec: TreeSpec | None = None
    """The worktree's name and setup, which are set at its first call."""
    open_calls: set[int] = field(default_factory=set)
    is_merging: bool = False
    is_admitted: bool = False
    """Whether the worktree is allowed to exist on disk."""


class TreeRegistry:
    def __init__(self, plan: Plan, reuse: Reuse) -> None:
        self._plan, self._reuse = plan, reuse
        self._trees: dict[str, TreeState] = {}

    @property
    def was_used(self) -> bool:
        return any(tree.spec for tree in self._trees.values())

    def declare(self, request: JsonObject) -> None:
        self._trees[request["tree"]] = TreeState(request)

    def enter(self, tree_id: str, call_key: str, *, to_merge: bool) -> tuple[TreeState, TreeSpec]:
        """Returns the state and spec of a call's worktree. Raises CallFailed if it is unknown, busy or invalid."""
        if (tree := self._trees.get(tree_id)) is None:
            raise CallFailed("invalid_option", "A worktree must come from perdure.worktree() in this run.")
        if tree.open_calls and (to_merge or tree.is_merging):
            raise CallFailed("worktree_busy", "A worktree cannot be merged while it is in use. Await its other calls.")
        if tree.spec is None:
            key, setup = tree.request.get("key"), details_of(tree.request).get("setup")
            argv = None if setup is None else argv_of(setup, "A worktree's setup", self._plan)
            # A resumed run finds the worktree, and the calls that were made in it, by this name.
            identity = self._reuse.identify(digest(("tree", key, call_key if key is None else None)))
            readable = re.sub(r"[^A-Za-z0-9_]+", "-", key or "")[-40:].strip("-") or "tree"
            tree.spec = TreeSpec(f"{readable}-{digest(identity)[:10]}", key, argv)
        tree.is_merging = to_merge
        return tree, tree.spec
