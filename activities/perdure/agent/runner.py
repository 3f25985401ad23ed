"""Sets an agent up, with its tree, bounds and tools, runs it, and clears up after it."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import msgspec

from perdure.agent.loop import Agent, Allowance
from perdure.agent.output import StructuredOutput, structured_output
from perdure.agent.preamble import Preamble, is_read_only, preamble_for
from perdure.agent.requester import Models, Requester
from perdure.common.values import Json, decode, encode, from_plain, to_plain
from perdure.run.calls import AgentTask, Branch, Call, CallFailed
from perdure.run.plan import Plan
from perdure.script.sample import sample
from perdure.store import blobs
from perdure.store.record import CallRecord
from perdure.tools.tool import Workbench
from perdure.workspace.bounds import Bounds
from perdure.workspace.files import Files
from perdure.workspace.git import GitError, Repository
from perdure.workspace.policy import Site, bounds_for, environment_for
from perdure.workspace.sandbox import Sandbox, Shell
from perdure.workspace.sweeper import Sweeper
from perdure.workspace.trees import Tree, branch_name

_SCHEMA_TRIES = {"claude": 5, "bb": 3}


@dataclass(frozen=True)
class Equipment:
    models: Models
    sandbox: Sandbox | None
    ripgrep: Path
    granted: Mapping[str, str]
    """The values of `--env`."""


@dataclass(frozen=True)
class Leftovers:
    wrote: bool
    branches: tuple[Branch, ...] = ()
    warnings: tuple[str, ...] = ()


@dataclass
class AgentRunner:
    """For the agents of one run."""

    plan: Plan
    site: Site
    _shared_bounds: dict[bool, tuple[Bounds, Sweeper]] = field(default_factory=dict)
    _stored_preambles: set[str] = field(default_factory=set)

    @cached_property
    def _repository(self) -> Repository | None:
        return Repository.around(Path(self.plan.options.workspace)) if self.plan.checkout else None

    def stub(self, call: Call) -> Json:
        if call.task.schema is None:
            return f"(stub answer to call {call.id.number})"
        return sample(structured_output(call.task.schema).schema)

    async def run(self, call: Call, record: CallRecord, equipment: Equipment) -> Json:
        task, plan = call.task, self.plan
        output = None if task.schema is None else structured_output(task.schema)
        if not Path(plan.options.workspace).is_dir():
            raise CallFailed("no_workspace", f"The workspace {plan.options.workspace} is gone. Restore it, and resume.")
        bounds, sweeper = await self._bounds(task, await self._open_tree(record) if task.isolated else None)
        if bounds.confined and equipment.sandbox is None:
            # Full access on a machine with no sandbox: the only way to keep this type from writing.
            bounds = Bounds(bounds.on_host(bounds.cwd), bounds.on_host(bounds.temp), [], network=True, confined=False)
            task = msgspec.structs.replace(task, disallowed_tools=(*task.disallowed_tools, "Bash"))
        shell = Shell(equipment.sandbox, bounds, environment_for(plan, bounds, equipment.granted), sweeper)
        bench = Workbench(Files(bounds), shell, equipment.ripgrep)
        preamble = await self._preamble(task, record, bounds, output)
        requester = Requester(equipment.models, record, call, plan.options)
        return await Agent(task, preamble, output, self._allowance(task), record, requester, bench).run()

    async def clear_up(self, record: CallRecord) -> Leftovers:
        """For a call that has ended in any way. It needs only the transcript, and may be repeated."""
        entries = record.entries
        resumed_at = max((at for at, entry in enumerate(entries) if entry["type"] == "resumed"), default=0)
        if (tree := self._recorded_tree(record)) is None:
            return Leftovers(wrote=any(entry.get("writes") for entry in entries[resumed_at:]))
        try:
            warnings = await self._save_tree(tree, record) if tree.exists else ()
        except (GitError, OSError) as error:
            warnings = (f"A worktree's changes could not be committed, and are still in {tree.path}: {error}",)
        saved = record.latest("tree_saved")
        return Leftovers(False, from_plain(saved["branches"], tuple[Branch, ...]) if saved else (), warnings)

    def _allowance(self, task: AgentTask) -> Allowance:
        options, own = self.plan.options, self.plan.agent_types[task.agent_type].max_turns
        tries = _SCHEMA_TRIES[options.dialect or "claude"]
        if own is not None and own < options.max_turns:
            return Allowance(own, f"Raise maxTurns in the file of the agent type {task.agent_type!r}.", tries)
        return Allowance(options.max_turns, "Raise it with --max-turns.", tries)

    async def _bounds(self, task: AgentTask, tree: Tree | None) -> tuple[Bounds, Sweeper]:
        read_only = is_read_only(task, self.plan)
        if tree is None and read_only in self._shared_bounds:
            return self._shared_bounds[read_only]

        def build() -> tuple[Bounds, Sweeper]:
            bounds = bounds_for(self.plan, self.site, self._repository, tree, read_only=read_only)
            sweeper = Sweeper(bounds, self._repository if bounds.confined and not (tree or read_only) else None)
            sweeper.sweep()
            return bounds, sweeper

        built = await asyncio.to_thread(build)
        return built if tree else self._shared_bounds.setdefault(read_only, built)

    async def _preamble(
        self, task: AgentTask, record: CallRecord, bounds: Bounds, output: StructuredOutput | None
    ) -> Preamble:
        """Exactly as it was first sent: the API ties a model's thinking to it."""
        if opening := record.latest("opening"):
            return decode(await record.store.read(blobs.get, opening["preamble"]), Preamble)
        preamble = preamble_for(task, self.plan, bounds, output)
        if (digest := blobs.digest_of(data := encode(preamble).encode())) not in self._stored_preambles:
            self._stored_preambles.add(await record.store.write(blobs.put, data))
        record.add("opening", prompt=task.prompt, model=task.model, preamble=digest, preamble_bytes=len(data))
        return preamble

    # Trees

    def _recorded_tree(self, record: CallRecord) -> Tree | None:
        entry = record.latest("tree")
        return Tree(self._repository, self.site.trees / entry["name"]) if entry and self._repository else None

    async def _open_tree(self, record: CallRecord) -> Tree:
        if not (self._repository and self.plan.checkout and self.plan.checkout.base_commit):
            raise CallFailed("no_repository", "The workspace is no longer a git repository. Restore it, and resume.")
        call = record.lease.call
        if (tree := self._recorded_tree(record)) is None:
            tree = Tree(self._repository, self.site.trees / f"{call.run_key}-{call.number}")
            record.add("tree", name=tree.folder.name)
            await record.flush()
        if not tree.exists:
            saved = record.latest("tree_saved")
            making = asyncio.ensure_future(
                asyncio.to_thread(tree.create, saved["head"] if saved else self.plan.checkout.base_commit)
            )
            try:
                await asyncio.shield(making)
            except GitError as error:
                raise CallFailed("worktree_failed", f"The worktree could not be made: {error}") from None
            finally:
                await asyncio.wait([making])  # a thread cannot be cancelled, and clearing up must come after it
        return tree

    async def _save_tree(self, tree: Tree, record: CallRecord) -> tuple[str, ...]:
        number, base = record.lease.call.number, self.plan.checkout and self.plan.checkout.base_commit
        name = branch_name(self.plan.run_id, f"call-{number}")
        earlier = record.latest("tree_saved") or {"head": None, "branches": []}
        message = f"Call {number} of {self.plan.run_id}\n"
        saved = await asyncio.to_thread(tree.save, base or "", name, message, earlier["head"])
        side_branches = [branch for branch in earlier["branches"] if branch["commit"] != earlier["head"]]
        branches = {branch["name"]: branch for branch in (*side_branches, *to_plain(saved.branches))}
        record.add("tree_saved", head=saved.head, branches=list(branches.values()))
        await record.flush()
        if not saved.is_whole:
            return (f"Call {number} left a git repository of its own in its worktree, which is kept: {tree.path}",)
        await asyncio.to_thread(tree.remove)
        return ()
