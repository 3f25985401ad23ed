"""Sets an agent up, with its place, preamble and tools, and runs it."""

from dataclasses import dataclass
from pathlib import Path

import msgspec

from perdure.agent.loop import Agent, Allowance
from perdure.agent.output import StructuredOutput, structured_output
from perdure.agent.preamble import Preamble, is_read_only, preamble_for
from perdure.agent.requester import Models, Requester
from perdure.common.values import Json, decode, encode
from perdure.run.calls import AgentTask, Call
from perdure.store import blobs
from perdure.store.record import CallRecord
from perdure.tools.tool import Workbench
from perdure.workspace.bounds import Bounds
from perdure.workspace.files import Files
from perdure.workspace.grove import Grove
from perdure.workspace.isolation import open_isolated
from perdure.workspace.places import Gear

_SCHEMA_TRIES = {"claude": 5, "bb": 3}


@dataclass(frozen=True)
class Equipment:
    models: Models
    gear: Gear
    ripgrep: Path


class AgentRunner:
    """For the agents of one run."""

    def __init__(self, grove: Grove) -> None:
        self._grove, self._places, self._plan = grove, grove.places, grove.places.plan
        self._stored_preambles: set[str] = set()

    async def run(self, call: Call, task: AgentTask, record: CallRecord, equipment: Equipment) -> Json:
        output = None if task.schema is None else structured_output(task.schema)
        read_only = is_read_only(task, self._plan)
        if task.isolated:
            tree = await open_isolated(self._places, record)
            shell = await self._places.shell(equipment.gear, tree, read_only=read_only)
        else:
            shell = await self._grove.shell(call.tree, equipment.gear, read_only=read_only)
        if read_only and not shell.bounds.confined:  # with no sandbox, the only way to keep it from writing
            task = msgspec.structs.replace(task, disallowed_tools=(*task.disallowed_tools, "Bash"))
        bench = Workbench(Files(shell.bounds), shell, equipment.ripgrep)
        preamble = await self._preamble(task, record, shell.bounds, output)
        requester = Requester(equipment.models, record, call, self._plan.options)
        return await Agent(task, preamble, output, self._allowance(task), record, requester, bench).run()

    def _allowance(self, task: AgentTask) -> Allowance:
        options, own = self._plan.options, self._plan.agent_types[task.agent_type].max_turns
        tries = _SCHEMA_TRIES[options.dialect or "claude"]
        if own is not None and own < options.max_turns:
            return Allowance(own, f"Raise maxTurns in the file of the agent type {task.agent_type!r}.", tries)
        return Allowance(options.max_turns, "Raise it with --max-turns.", tries)

    async def _preamble(
        self, task: AgentTask, record: CallRecord, bounds: Bounds, output: StructuredOutput | None
    ) -> Preamble:
        """Exactly as it was first sent: the API ties a model's thinking to it."""
        if opening := record.latest("opening"):
            return decode(await record.store.read(blobs.get, opening["preamble"]), Preamble)
        preamble = preamble_for(task, self._plan, bounds, output)
        if (digest := blobs.digest_of(data := encode(preamble).encode())) not in self._stored_preambles:
            self._stored_preambles.add(await record.store.write(blobs.put, data))
        record.add("opening", prompt=task.prompt, model=task.model, preamble=digest, preamble_bytes=len(data))
        return preamble
