"""Makes the tools and the preamble that a run's agents of one kind share, once for all of them."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from datetime import date
from typing import TypeVar

from perdure.agent.output import StructuredOutput
from perdure.agent.preamble import Preamble, preamble_for
from perdure.agent.toolbox import Toolbox, toolbox_for
from perdure.common.values import JsonObject, encode
from perdure.model.calls import AgentTask
from perdure.model.plan import Plan
from perdure.store import blobs
from perdure.store.database import Store
from perdure.tools.tool import Tool
from perdure.workspace.sandbox.bounds import Bounds

T = TypeVar("T")

_MOST_KEPT = 64  # a script can compute a new schema for each call


@dataclass
class SharedPreamble:
    preamble: Preamble
    data: bytes
    digest: str | None = None
    """Set once it is in the store."""


class Setups:
    def __init__(self, plan: Plan, store: Store, served: list[Tool]) -> None:
        self._plan, self._store, self._served = plan, store, served
        self._toolboxes: dict[Hashable, Toolbox] = {}
        self._preambles: dict[Hashable, SharedPreamble] = {}

    def toolbox(self, task: AgentTask, web: Mapping[str, JsonObject]) -> Toolbox:
        return _kept(self._toolboxes, _kind_of(task), lambda: toolbox_for(task, self._plan, self._served, web))

    async def preamble(
        self, task: AgentTask, bounds: Bounds, toolbox: Toolbox, output: StructuredOutput | None
    ) -> tuple[Preamble, str, int]:
        """Returns the preamble, with the digest and the size of the blob that holds it."""

        def make() -> SharedPreamble:
            preamble = preamble_for(task, self._plan, bounds, toolbox.definitions, output)
            return SharedPreamble(preamble, encode(preamble).encode())

        place = task.isolated, bounds.cwd, bounds.temp, bounds.confined, bounds.network, tuple(bounds.hosts)
        shared = _kept(self._preambles, (_kind_of(task), place, output and encode(task.schema), date.today()), make)
        if shared.digest is None:
            shared.digest = await self._store.write(blobs.put, shared.data, self._plan.key)
        return shared.preamble, shared.digest, len(shared.data)


def _kind_of(task: AgentTask) -> Hashable:
    return task.agent_type, task.disallowed_tools, task.provider


def _kept(made: dict[Hashable, T], key: Hashable, make: Callable[[], T]) -> T:
    if key not in made:
        if len(made) >= _MOST_KEPT:
            del made[next(iter(made))]
        made[key] = make()
    return made[key]
