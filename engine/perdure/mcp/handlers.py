"""Implements the MCP tools. They reach only runs in the server's workspace, and grant only what its flags grant."""

import asyncio
import os
import shlex
from collections import deque
from contextlib import aclosing, suppress
from dataclasses import replace
from pathlib import Path

from perdure.client import Client, RunHandle, Summary
from perdure.client.reading.details import MAX_PAGE
from perdure.client.skill import guide
from perdure.common.errors import Refused
from perdure.common.text import one_line, within_bytes, without_middle
from perdure.common.values import JsonObject, encode, readable_json, to_plain
from perdure.model.grants import GRANTS
from perdure.model.options import Options
from perdure.model.units import UNFINISHED_STATES
from perdure.planning.grant_limits import grants_beyond, is_within
from perdure.planning.requests import plain_request, read_request
from perdure.script.find import bundled_folder, project_folders
from perdure.settings.config import load_config
from perdure.settings.home import Home
from perdure.views.abridge import abridged
from perdure.views.costs import cost_alert, next_ceiling

MAX_REPLY_BYTES = 24_000

_WAIT_SECONDS = 25
_LOG_LINES, _LISTED, _LONGEST_FIELD = 8, 25, 1000
_SOURCES = {"script": "script", "source": "script", "scriptPath": "file", "name": "name"}


class Handlers:
    def __init__(self, client: Client, flags: JsonObject) -> None:
        self._client, self._flags = client, plain_request(flags)
        self._options = read_request({"name": "", **self._flags}).options
        self._workspace = Path(self._options.workspace).resolve()
        if not self._workspace.is_dir():
            raise Refused(f"The workspace {self._workspace} is not a folder. Check --workspace.")

    async def guide(self, _given: JsonObject) -> str:
        return guide()

    async def list(self, _given: JsonObject) -> JsonObject:
        found = await self._client.workflows(workspace=self._workspace, plugin_dir=self._options.plugin_dir)
        saved = [each for each in found if not each.hidden]
        runs = []
        for each in await self._client.list(limit=200):
            with suppress(Refused):  # only the store tells a run's workspace
                runs += [each] if await self._is_here(self._client.run(each.run_id)) else []
        listed = {
            "workflows": [
                {"name": one_line(each.name, 60), "description": one_line(each.error or each.description, 160)}
                for each in saved
            ],
            "runs": [{"run_id": one_line(each.run_id, 200), "status": each.status} for each in runs[:_LISTED]],
        }
        while len(encode(listed)) > MAX_REPLY_BYTES - 100:
            max(listed.values(), key=lambda items: len(encode(items))).pop()
        return {**listed, "totals": {"workflows": len(saved), "runs": len(runs)}}

    async def validate(self, given: JsonObject) -> JsonObject:
        options = self._flags | self._source(given, is_needed=True)
        meta, warnings = await self._client.validate(**options), await self._client.warnings(**options)
        more = {"warnings": [one_line(each, 400) for each in warnings[:20]]} if warnings else {}
        return {"valid": True, "name": one_line(meta.name, 200), "needs": sorted(set(meta.needs)), **more}

    async def run(self, given: JsonObject) -> JsonObject:
        if len(earlier := {given[name] for name in ("resumeFromRunId", "resumeRunId") if name in given}) > 1:
            raise Refused("Give resumeFromRunId or resumeRunId, and not both.")
        if earlier:
            return await self._resumed(await self._handle(earlier.pop()), given)
        if "id" in given:
            await self._check_id(given["id"])
        options = self._flags | self._source(given, is_needed=True) | self._choices(given, self._options)
        return _shown(await (await self._client.start(**options)).status())

    async def resume(self, given: JsonObject) -> JsonObject:
        handle = await self._handle(given["runId"])
        if (await handle.status()).status != "paused" or self._source(given, is_needed=False):
            return await self._resumed(handle, given)
        await self._check_grants(handle, "Only the user can have it go on: perdure unpause")
        return _shown(await handle.unpause(max_cost=self._max_cost(given, await handle.options())))

    async def follow(self, given: JsonObject) -> JsonObject:
        handle = await self._handle(given["runId"])
        with suppress(TimeoutError):
            async with (
                asyncio.timeout(given.get("waitSeconds", _WAIT_SECONDS)),
                aclosing(handle.updates(from_start=False)) as updates,
            ):
                async for update in updates:
                    if update.summary.status != "running" or update.summary.questions:
                        break
        summary, cursor, lines = await handle.status(), int(given.get("cursor", 0)), deque[str](maxlen=_LOG_LINES)
        while events := (await handle.history(cursor=cursor, limit=MAX_PAGE)).events:
            cursor = events[-1]["seq"]
            lines += (within_bytes(event["message"], 250) for event in events if event["type"] == "log")
        return _shown(summary, log=list(lines), cursor=cursor)

    async def result(self, given: JsonObject) -> JsonObject:
        summary = await (await self._handle(given["runId"])).status()
        is_whole = summary.has_returned
        if not is_whole and summary.checkpoint is None:
            raise Refused(f"{summary.run_id} is {summary.status}, and has no result or checkpoint.")
        value, start = summary.result if is_whole else summary.checkpoint, int(given.get("offset", 0))
        text = value if isinstance(value, str) else readable_json(value)
        piece = text[start : start + MAX_REPLY_BYTES]
        while len(readable_json(piece).encode()) > MAX_REPLY_BYTES - 200:
            piece = piece[: len(piece) * 9 // 10]
        following = start + len(piece) if start + len(piece) < len(text) else None
        return {
            "of": "result" if is_whole else "checkpoint",
            "text": piece,
            "next_offset": following,
            "length": len(text),
        }

    async def units(self, given: JsonObject) -> JsonObject:
        units = await (await self._handle(given["runId"])).units(state=given.get("state", ()))
        start, room, page = int(given.get("offset", 0)), MAX_REPLY_BYTES - 200, []
        for unit in units[start:]:
            plain = {
                name: without_middle(value, _LONGEST_FIELD) if isinstance(value, str) else value
                for name, value in to_plain(unit).items()
            }
            if (room := room - len(readable_json(plain).encode()) - 2) < 0:
                break
            page.append(plain)
        following = start + len(page) if start + len(page) < len(units) else None
        return {"units": page, "next_offset": following, "total": len(units)}

    async def answer(self, given: JsonObject) -> JsonObject:
        handle = await self._handle(given["runId"])
        await self._check_grants(handle, "Only the user can answer it: perdure answer")
        return _shown(await handle.answer(given["value"], question=given.get("question")))

    async def stop(self, given: JsonObject) -> JsonObject:
        return _shown(await (await self._handle(given["runId"])).stop())

    async def _resumed(self, handle: RunHandle, given: JsonObject) -> JsonObject:
        if "id" in given:
            await self._check_id(given["id"])
        # Every grant is passed explicitly, since a resume would otherwise inherit the earlier run's.
        grants = {name: getattr(self._options, name) for name in GRANTS}
        options = self._flags | grants | self._source(given, is_needed=False)
        options |= self._choices(given, await handle.options())
        return _shown(await (await handle.resume(**options)).status())

    def _source(self, given: JsonObject, *, is_needed: bool) -> JsonObject:
        named = [name for name in _SOURCES if name in given]
        if len(named) > 1 or (is_needed and not named):
            raise Refused("Give exactly one of script, scriptPath and name.")
        source = {_SOURCES[name]: given[name] for name in named}
        if "file" in source:
            source["file"] = self._script_path(source["file"])
        return source | ({"args": given["args"]} if "args" in given else {})

    def _script_path(self, given: str) -> str:
        """Returns a script's path, or raises Refused if it is outside the project and the folders of saved scripts.

        A syntax error quotes its line, which would otherwise let a sandboxed client read any of the user's files.
        """
        path = self._workspace / os.path.expanduser(given.replace("\0", ""))
        saved = (Path.home() / ".claude" / "workflows", bundled_folder(), Home.open().scripts)
        if is_within(os.path.realpath(path), (project_folders(self._workspace)[-1], *saved)):
            return str(path)
        raise Refused(f"{given} is outside the workspace. Move it there, or send its text as script.")

    def _choices(self, given: JsonObject, so_far: Options) -> JsonObject:
        return {"id": given.get("id"), "stub": given.get("stub"), "max_cost": self._max_cost(given, so_far)}

    def _max_cost(self, given: JsonObject, so_far: Options) -> float | None:
        """Returns a run's spending limit, which a tool call can raise only as far as the server's `--max-cost`."""
        limits = [each for each in (self._options.max_cost, so_far.max_cost) if each is not None]
        if "maxCost" not in given:
            return min(limits, default=None)
        if not limits and (default := load_config(Home.open()).max_cost) is not None:
            limits.append(default)  # which the run would get if it named none
        if limits and given["maxCost"] > limits[0]:
            raise Refused(f"maxCost cannot pass {limits[0]:g}. Only the user can raise that, with --max-cost.")
        return float(given["maxCost"])

    async def _handle(self, run_id: str) -> RunHandle:
        if not await self._is_here(handle := self._client.run(run_id)):
            raise Refused(f"{handle.id} is a run of another workspace than {self._workspace}.")
        return handle

    async def _check_id(self, run_id: str) -> None:
        """Raises Refused if another workspace's run has this id, since starting with it would return that run."""
        handle = self._client.run(run_id)
        try:
            is_here = await self._is_here(handle)
        except Refused:
            return
        if handle.id == run_id and not is_here:
            raise Refused(f"{run_id} is the id of a run of another workspace. Give another.")

    async def _is_here(self, handle: RunHandle) -> bool:
        return Path((await handle.options()).workspace) == self._workspace

    async def _check_grants(self, handle: RunHandle, remedy: str) -> None:
        """Raises Refused if the run has more grants than the server, since whoever controls a run can use them."""
        if any(grants_beyond(await handle.options(), self._options)):
            raise Refused(f"{handle.id} has grants that this server has not. {remedy} {handle.id}")


def _shown(summary: Summary, **more: object) -> JsonObject:
    """Returns a summary for a tool's reply. Empty and rarely needed fields are left out to save tokens."""
    room = MAX_REPLY_BYTES - len(encode(more)) - 2000
    plain = abridged(replace(summary, models=(), phases=(), ceiling=None), room)
    kept = {
        name: value
        for name, value in plain.items()
        if value and name != "usage" and (name != "totals" or plain["abridged"])
    }
    if summary.has_returned and not plain["result_omitted"]:
        kept["result"] = plain["result"]
    hints = ["Read the result with the tool result."] if plain["result_omitted"] else []
    if left := " and ".join(state for state in UNFINISHED_STATES if state in summary.units):
        hints.append(f"List the {left} units with the tool units.")
        hints += ["The tool resume tries them again."] if summary.has_ended else []
    if alert := cost_alert(summary):
        hints.append(f"{alert} Tell the user, who can run: perdure pause {shlex.quote(summary.run_id)}")
    if summary.status == "paused" and (enough := next_ceiling(summary)):
        hints.append(f"The user can raise the limit: perdure unpause {shlex.quote(summary.run_id)} --max-cost {enough}")
    costs = {
        name: value
        for name in ("cost_usd", "projected_cost_usd")
        if (value := getattr(summary.usage, name)) is not None
    }
    first = {name: kept[name] for name in ("run_id", "status", "units") if name in kept}
    return first | kept | costs | more | ({"hint": " ".join(hints)} if hints else {})
