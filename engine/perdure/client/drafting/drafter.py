"""Has an agent write a script and fix it until it passes. Each attempt is a run, so no paid work is lost."""

import asyncio
import re
from dataclasses import dataclass
from pathlib import Path

from perdure.client.backend import Backend
from perdure.client.drafting.draft import Draft, DraftFailed
from perdure.client.handle import RunHandle
from perdure.client.launch import start_run
from perdure.client.save import claude_folder, saved_path, write_new
from perdure.client.skill import guide
from perdure.common.errors import Refused
from perdure.common.text import counted, one_line
from perdure.common.values import JsonObject
from perdure.model.calls import AgentTask, Call, Outcome
from perdure.model.events import CallQueued
from perdure.model.summary import Summary
from perdure.planning.checks import refuse_warnings
from perdure.script.find import saved_workflows
from perdure.script.parse import parse_script
from perdure.script.parsed import Script
from perdure.script.sample import sample
from perdure.script.schema import Schema
from perdure.simulation.in_process import Question, Simulation, simulation_plan, stub_outcome

_TRIES, _NULL_TRIALS = 4, 20
_FENCED = re.compile(r"\s*```\w*\n(.*)```\s*", re.S)


class Drafter:
    def __init__(self, backend: Backend, task: str, workspace: Path, output: Path | None, options: JsonObject) -> None:
        self._backend, self._task, self._options = backend, task, options
        self._workspace, self._output = workspace.expanduser().resolve(), output and output.expanduser().absolute()
        self._runs: list[str] = []
        self._cost = 0.0

    async def draft(self) -> Draft:
        if not self._task.strip():
            raise Refused("Say what the script is to do.")
        if self._output and self._output.exists():
            raise Refused(f"{self._output} exists. Move it, or give another file.")
        text = fault = None
        for _ in range(_TRIES):
            text = await self._written(text, fault)
            try:
                script, trial = await asyncio.to_thread(self._tried, text)
            except Refused as refused:
                fault = str(refused)
                self._backend.notify(f"It did not pass: {one_line(fault, 300)}")
            else:
                return self._saved(script, trial)
        raise DraftFailed(f"No script passed in {_TRIES} tries. {fault}\n{self._way_out}")

    @property
    def _way_out(self) -> str:
        return f"To take the last one as it is: perdure result {self._runs[-1]} > draft.js" if self._runs else ""

    @property
    def _taken(self) -> list[str]:
        found = saved_workflows(self._workspace)
        return sorted({name for each in found for name in (each.name, Path(each.path).stem)})

    async def _written(self, earlier: str | None, fault: str | None) -> str:
        most = self._options["max_cost"]
        given = self._options | {
            "script": Path(__file__).with_name("draft.js").read_text(encoding="utf-8"),
            "args": {"task": self._task, "guide": guide(), "taken": self._taken, "script": earlier, "fault": fault},
            "workspace": self._workspace,
            "permissions": "read-only",
            "unattended": True,
            "max_cost": None if most is None else max(most - self._cost, 0) if self._runs else most,
        }
        run = RunHandle(self._backend, await start_run(self._backend, given, None))
        self._backend.notify(f"{'Fixing' if fault else 'Writing'} the script, in the run {run.id}")
        try:
            summary = await run.wait()
        except asyncio.CancelledError:
            await run.stop()
            raise
        self._cost += summary.usage.cost_usd
        if summary.status != "completed":
            cause = next((each.message for each in summary.failures), summary.reason)
            raise DraftFailed(f"{run.id} {summary.status}: {cause}\n{self._way_out}".strip())
        self._runs.append(run.id)
        return fenced[1] if (fenced := _FENCED.fullmatch(summary.result)) else str(summary.result)

    def _tried(self, text: str) -> tuple[Script, Summary]:
        """Checks and simulates a script. Raises Refused with a message for the agent if it does not pass."""
        refuse_warnings(script := parse_script(text))
        if self._output is None and self._path(script).stem in self._taken:
            raise Refused(f"The name {script.meta.name} is taken. Choose another.")
        plan = simulation_plan({"script": text, "workspace": str(self._workspace), **_example(script)})
        trial = (simulation := Simulation(plan, stub_outcome)).finish()
        if trial.status != "completed":
            raise Refused(f"With sample answers it is {trial.status}. {_cause(trial)}")
        queued = [event for event in simulation.events if isinstance(event, CallQueued)]
        if "exec" not in script.meta.needs and any(event.kind == "exec" for event in queued):
            raise Refused("It calls perdure.exec. Add needs: ['exec'] to meta.")
        agents = [(event.label, event.call) for event in queued if event.kind == "agent"]
        for label, number in agents[:_NULL_TRIALS]:
            summary = Simulation(plan, _NullFor(number)).finish()
            # A script may give up when it gets no answer, but it should not crash on the null.
            if "TypeError" in (cause := _cause(summary)):
                raise Refused(f"If the agent {label!r} gives null, the script breaks. {cause}")
        return script, trial

    def _path(self, script: Script) -> Path:
        return self._output or saved_path(script.meta.name, claude_folder(self._workspace, user=False))

    def _saved(self, script: Script, trial: Summary) -> Draft:
        phases = {one_line(each.title or "no phase", 40): each.calls.total for each in trial.phases}
        note = (
            f"// With sample answers, in which each list has one item, this makes {counted(trial.calls.total, 'call')}."
        )
        try:
            path = write_new(self._path(script), f"{script.source.rstrip()}\n\n{note}\n", force=False)
        except Refused as refused:
            raise DraftFailed(f"{refused}\n{self._way_out}") from None
        meta, example = script.meta, _example(script).get("args")
        return Draft(
            str(path),
            meta.name,
            meta.description,
            meta.needs,
            example,
            trial.calls.total,
            phases,
            tuple(self._runs),
            self._cost,
        )


@dataclass(frozen=True)
class _NullFor:
    number: int

    def __call__(self, call: Call | Question) -> Outcome:
        is_it = isinstance(call, Call) and isinstance(call.task, AgentTask) and call.id.number == self.number
        return Outcome("skipped") if is_it else stub_outcome(call)


def _example(script: Script) -> JsonObject:
    match script.meta.input_schema:
        case None:
            return {}
        case {"examples": [first, *_]}:
            return {"args": first}
        case schema:
            return {"args": sample(Schema(schema))}


def _cause(summary: Summary) -> str:
    return str(summary.error or next((each.message for each in summary.failures), ""))
