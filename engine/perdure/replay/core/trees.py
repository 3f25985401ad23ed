"""Tracks the worktrees that scripts have asked for: each one's identity, and whether it is in use."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field

from perdure.common.values import JsonObject, digest
from perdure.model.calls import SCRATCH_PREFIX, CallFailed, TreeSpec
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
        self._retired = set(plan.retired_trees)
        self._dropped: set[str | None] = set()

    @property
    def was_used(self) -> bool:
        return any(tree.spec for tree in self._trees.values())

    def declare(self, request: JsonObject) -> None:
        self._trees[request["tree"]] = TreeState(request)

    def note_dropped(self, keys: Collection[str]) -> None:
        """Keeps later worktrees with these keys from reusing a merge that is no longer on the branch."""
        if self._plan.options.resume is not None:
            self._dropped.update(keys)

    def check_not_dropped(self, spec: TreeSpec, merge_key: str) -> None:
        """Raises CallFailed if the merge is an earlier run's, and `perdure.drop()` has just taken it off the branch."""
        if spec.key in self._dropped and self._reuse.has_landed(merge_key):
            raise CallFailed(
                "merge_failed",
                f"An earlier run merged this worktree, and perdure.drop() has now dropped {spec.key}. "
                "Resume again to redo it, and drop a unit before its new worktree is used.",
            )

    def enter(self, tree_id: str, call_key: str, *, to_merge: bool) -> tuple[TreeState, TreeSpec]:
        """Returns the state and spec of a call's worktree. Raises CallFailed if it is unknown, busy or invalid."""
        if (tree := self._trees.get(tree_id)) is None:
            raise CallFailed("invalid_option", "A worktree must come from perdure.worktree() in this run.")
        if tree.open_calls and (to_merge or tree.is_merging):
            raise CallFailed("worktree_busy", "A worktree cannot be merged while it is in use. Await its other calls.")
        if tree.spec is None:
            tree.spec = self._spec(tree.request.get("key"), details_of(tree.request), call_key)
        if to_merge and tree.spec.name.startswith(SCRATCH_PREFIX):
            raise CallFailed("invalid_option", "A scratch worktree cannot be merged. Leave out the option scratch.")
        tree.is_merging = to_merge
        return tree, tree.spec

    def _spec(self, key: str | None, details: JsonObject, call_key: str) -> TreeSpec:
        """Names a worktree. A resumed run finds the worktree, and the calls that were made in it, by this name."""
        setup, is_scratch = details.get("setup"), details.get("scratch")
        argv = None if setup is None else argv_of(setup, "A worktree's setup", self._plan)
        attempt = [details["attempt"]] if "attempt" in details else []
        own = [self._plan.key] if is_scratch or key in self._dropped else []
        identity = self._reuse.identify(digest(("tree", key, call_key if key is None else None, *attempt, *own)))
        readable = re.sub(r"[^A-Za-z0-9_]+", "-", key or "")[-40:].strip("-") or "tree"
        while (name := f"{readable}-{digest(identity)[:10]}") in self._retired:
            identity = name
        return TreeSpec(SCRATCH_PREFIX + name if is_scratch else name, key, argv)
