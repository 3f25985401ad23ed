"""The published types of events, errors and the workflow's JSON, against the real things."""

import asyncio
import json
import re
import subprocess
import sys
from dataclasses import is_dataclass
from pathlib import Path
from typing import Literal, get_args, get_origin, get_type_hints, is_typeddict

import msgspec
import pytest
from temporalio import workflow

from perdure.client import ErrorCode, RunEvent
from perdure.common.values import to_plain
from perdure.model.calls import Usage
from perdure.model.entries import Compaction, ModelReply, RequestFailed, ToolResult
from perdure.model.events import Event
from perdure.replay.workflow.run_workflow import PerdureRun
from perdure.settings.programs import Program
from perdure.views import history
from support.lab import cached_only, script

ROOT = Path(__file__).parents[2]
PUBLIC = {get_args(get_type_hints(each)["type"])[0]: each for each in get_args(RunEvent)}


def shape(hint):
    """What a type allows in JSON, whatever its classes are called."""
    if is_dataclass(hint) or is_typeddict(hint):
        return {name: shape(each) for name, each in get_type_hints(hint).items()}
    if get_origin(hint) in (list, tuple):
        return [shape(get_args(hint)[0])]
    if get_origin(hint) is Literal or not get_args(hint):
        return hint
    kinds = [shape(each) for each in get_args(hint) if each is not type(None)]
    return kinds[0] if len(kinds) == 1 else kinds


@pytest.mark.parametrize("kind", get_args(Event), ids=lambda kind: kind.__name__)
def test_each_event_of_the_workflow_has_its_typed_dict(kind):
    public = PUBLIC[kind.__struct_config__.tag]
    fields = [field for field in msgspec.structs.fields(kind) if field.name not in history._INTERNAL]
    declared = get_type_hints(public)
    assert declared.keys() == {"type", *(field.name for field in fields)}
    assert public.__optional_keys__ == {
        field.name
        for field in fields
        if field.default is not msgspec.NODEFAULT or field.default_factory in (list, dict)
    }
    for field in fields:
        if field.name not in ("why_live", "question", "answer"):  # these are built by hand, and a real run shows them
            assert shape(declared[field.name]) == shape(field.type), field.name


def assert_typed(events):
    """Converting checks each key and type, and drops the keys that are not declared."""
    assert [to_plain(msgspec.convert(event, PUBLIC[event["type"]])) for event in events] == events


def test_the_events_of_a_transcript_have_their_typed_dicts_and_the_manual_lists_every_type():
    tool = {"type": "tool_use", "id": "1", "name": "Read", "input": {}}
    entries = [
        ModelReply(content=[tool], stop_reason="tool_use", usage=Usage()),
        ToolResult(id="1", content="no", is_error=True),
        RequestFailed(kind="outage", message="down"),
        Compaction(content=[], stop_reason="end_turn", usage=Usage()),
    ]
    events = [{"seq": 1, "at": 1.0, "call": 1} | each for entry in entries for each in history.from_entry(entry, 1)]
    assert_typed(events)
    real = {"reuse", *(each["type"] for each in events), *(each.__struct_config__.tag for each in get_args(Event))}
    table = (ROOT / "docs/watching.md").read_text().partition("| `type` |")[2].partition("\n\n")[0]
    assert PUBLIC.keys() == real == {*re.findall(r"^\| `(\w+)`", table, re.M)}


def test_the_manual_explains_every_error_code():
    table = (ROOT / "docs/programs.md").read_text().partition("| `code` |")[2].partition("\n\n")[0]
    assert re.findall(r"^\| `(\w+)`", table, re.M) == [*get_args(ErrorCode)]


@cached_only
def test_real_events_and_summaries_fit_the_python_and_typescript_types(lab, tmp_path):
    body = (
        "phase('One'); log('a'); await agent('a'); await agent(args); return await perdure.ask('?', { default: 'x' })"
    )
    request = {"script": script(body), "workspace": str(lab.workspace.path), "args": "b", "timeout": "1h"}
    asking = lab.run(**request)
    lab.call(asking.run_id, "answer", value="yes")
    resumed = lab.resume(ended := lab.wait(asking.run_id), args="c")
    lab.call(resumed.run_id, "stop")
    events = [*lab.events(ended.run_id), *lab.events(resumed.run_id)]
    assert {"why_live", "question", "answer", "from_run", "stop_reason"} <= {name for each in events for name in each}
    assert_typed(events)

    summaries = [to_plain(asking), lab.temporal(lambda client: client.get_workflow_handle(ended.run_id).result())]
    signals = dict.fromkeys(filter(None, workflow._Definition.must_from_class(PerdureRun).signals), True)
    (tmp_path / "perdure.ts").write_text(lab.cli("types").stdout)
    (tmp_path / "program.ts").write_text(f"""
        import type {{ AnswerUpdate, PerdureRun, RunEvent, RunInput, Signals, Summary }} from './perdure'
        declare const run: PerdureRun<string, {{ count: number }}>
        const count: Promise<number | undefined> = run({json.dumps(request)}).then(summary => summary.result?.count)
        const summaries: Summary<string>[] = {json.dumps(summaries)}
        const events: RunEvent[] = {json.dumps(events)}
        const logged: string[] = events.flatMap(event => event.type === 'log' ? [event.message] : [])
        const signals: Record<keyof Signals, true> = {json.dumps(signals)}
        const answer: AnswerUpdate = {{ value: 1 }}
        // @ts-expect-error
        const misspelt: RunInput = {{ name: 'a', maxCost: 1 }}
        // @ts-expect-error
        const twoScripts: RunInput = {{ name: 'a', file: 'b' }}
        // @ts-expect-error
        const noSuchLevel: RunInput = {{ name: 'a', permissions: 'all' }}
        // @ts-expect-error
        const noSuchStatus = summaries[0].status === 'done'
        // @ts-expect-error
        const noCall: Signals['skip'] = {{}}""")
    prefix = asyncio.run(Program("conda-tsc", "typescript", "5.9.3").ensure()).parents[1]
    tsc = prefix / "bin/node", prefix / "lib/node_modules/typescript/bin/tsc"
    flags = "--noEmit", "--strict", "--target", "esnext", "--lib", "esnext", "--module", "preserve"
    done = subprocess.run([*tsc, *flags, "program.ts"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


@pytest.mark.ci_only
def test_a_type_checker_knows_the_result_and_tells_events_apart(tmp_path):
    (program := tmp_path / "program.py").write_text("""
from typing import Any, TypedDict, assert_type
from perdure.client import RunHandle

class Finding(TypedDict):
    line: int

async def read(run: RunHandle) -> None:
    assert_type(await run.result(), Any)
    assert_type(await run.result(Finding), Finding)
    assert_type(await run.result(list[Finding]), list[Finding])
    assert_type(await run.result(Finding | None), Finding | None)
    async for event in run.events():
        if event["type"] == "turn":
            assert_type(event["usage"]["cost_usd"], float)
""")
    done = subprocess.run([sys.executable, "-m", "mypy", program], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
