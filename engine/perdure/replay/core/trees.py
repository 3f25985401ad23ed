"""Tracks the worktrees that scripts have asked for: each one's identity, and whether it is in use."""

import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec

from perdure.common.values import JsonObject, digest
from perdure.model.calls import SCRATCH_PREFIX, CallFailed, TreeSpec
from perdure.model.plan import Plan
from perdure.replay.core.details import argv_of, details_of, optional_commit
from perdure.replay.core.reuse import Reuse
from perdure.replay.core.totals import Totals


@dataclass(eq=False)
class TreeState:
    request: JsonObject
    spec: TreeSpec | None = None
    """The worktree's name and setup, which are set at its first call."""
    open_calls: set[int] = field(default_factory=set)
    is_merging: bool = False
    is_admitted: bool = False
    """Whether the worktree is allowed to exist on disk."""

    @property
    def is_scratch(self) -> bool:
        with suppress(CallFailed):  # its first call reports that
            return bool(details_of(self.request).get("scratch"))
        return False


class TreeRegistry:
    def __init__(self, plan: Plan, reuse: Reuse, totals: Totals) -> None:
        self._plan, self._reuse, self._totals = plan, reuse, totals
        self._trees: dict[str, TreeState] = {}
        self._retired = set(plan.retired_trees)
        self._dropped: set[str | None] = set()
        self._keyed = Counter[str]()
        """Counts from each `continueWith`, so that a key leads to the same worktree again."""

    def declare(self, request: JsonObject) -> None:
        self._trees[request["tree"]] = TreeState(request)

    def forget_scratch(self, tree_id: str | None = None) -> tuple[str, ...]:
        """Forgets one scratch worktree, or all. Returns the names of those that may be on disk. Raises CallFailed."""
        scratch = {name: tree for name, tree in self._trees.items() if tree.is_scratch and tree_id in (None, name)}
        if tree_id is not None and not scratch:
            raise CallFailed("invalid_option", "perdure.discard() takes a scratch worktree, and only once.")
        if any(tree.open_calls for tree in scratch.values()):
            raise CallFailed("worktree_busy", "A worktree cannot be discarded while it is in use. Await its calls.")
        return tuple(spec.name for name in scratch if (spec := self._trees.pop(name).spec))

    def note_dropped(self, keys: Collection[str]) -> None:
        """Keeps later worktrees with these keys from reusing a merge that is no longer on the branch."""
        if self._plan.options.resume is not None:
            self._dropped.update(keys)

    def check_not_dropped(self, spec: TreeSpec, merge_key: str) -> None:
        """Raises CallFailed if the merge is an earlier run's, and this run has just taken it off the branch."""
        if spec.key in self._dropped and self._reuse.has_landed(merge_key):
            raise CallFailed(
                "merge_failed",
                f"An earlier run merged this worktree, and {spec.key} has now been taken off the branch. "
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
            self._totals.used_trees = True
        if to_merge and tree.spec.name.startswith(SCRATCH_PREFIX):
            raise CallFailed("invalid_option", "A scratch worktree cannot be merged. Leave out the option scratch.")
        tree.is_merging = to_merge
        return tree, tree.spec

    def _spec(self, key: str | None, details: JsonObject, call_key: str) -> TreeSpec:
        """Names a worktree. A resumed run finds the worktree, and the calls that were made in it, by this name."""
        setup, is_scratch = details.get("setup"), details.get("scratch")
        argv = None if setup is None else argv_of(setup, "A worktree's setup", self._plan)
        start = optional_commit(details, "from")
        attempt = [details["attempt"]] if "attempt" in details else []
        own: list[object] = [self._plan.key] if is_scratch or key in self._dropped else []
        outlasts_script = key is not None and not is_scratch
        continuations = self._plan.continuations + self._totals.continuations - self._totals.catch_ups
        own += filter(None, [start, 0 if outlasts_script else continuations])
        kind = digest(("tree", key, call_key if key is None else None, *attempt, *own))
        if outlasts_script:
            self._keyed[kind] += 1
        identity = f"{kind}#{self._keyed[kind]}" if outlasts_script else self._reuse.identify(kind)
        readable = re.sub(r"[^A-Za-z0-9_]+", "-", key or "")[-40:].strip("-") or "tree"
        while (name := f"{readable}-{digest(identity)[:10]}") in self._retired:
            identity = name
        return TreeSpec(SCRATCH_PREFIX + name if is_scratch else name, key, argv, start or msgspec.UNSET)
