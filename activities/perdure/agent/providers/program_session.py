"""A model session with a program that has its own turn loop. It is held at each tool call so that perdure's loop leads.

Whenever the two loops could disagree, the program is stopped, and the next request resumes its session at the last
reply in the transcript. An outage, a reply that was cut off and a worker crash are therefore all handled alike.
"""

import asyncio
import json
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Protocol

from perdure.agent.provider import ModelSession, ProviderError, Reply, Request
from perdure.common.clock import awake_timeout
from perdure.common.values import JsonObject

_START_SECONDS = 120


class SessionGone(Exception):
    """The program no longer has what a bookmark points to."""


class Program(Protocol):
    """One process of the program."""

    bookmark: JsonObject
    """Where the last reply ends, in the program's own record."""

    async def start(self, request: Request, bookmark: JsonObject | None) -> None:
        """Continues from the bookmark, or from the transcript alone if there is none. Raises SessionGone."""

    async def tell(self, blocks: list[JsonObject]) -> None:
        """Sends the program the results of the calls that it is waiting for, or else text."""

    async def next_reply(self, heard: Callable[[], None], on_content: Callable[[], None]) -> Reply: ...

    async def stop(self) -> None: ...


@asynccontextmanager
async def program_session(folder: Path, new_program: Callable[[], Program]) -> AsyncIterator[ModelSession]:
    session = _ProgramSession(folder, new_program)
    try:
        yield session
    finally:
        await session.stop()


def news_in(messages: list[JsonObject]) -> list[JsonObject]:
    """Returns the blocks that have been added for the model since its last reply."""
    return messages[-1]["content"] if messages[-1]["role"] == "user" else []


def result_blocks(result: JsonObject) -> list[JsonObject]:
    content = result["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def own_tools(request: Request) -> list[JsonObject]:
    """Returns the request's tools that perdure runs itself."""
    return [tool for tool in request.tools if "input_schema" in tool]


def web_tool_names(request: Request) -> list[str]:
    return [tool["name"] for tool in request.tools if "input_schema" not in tool]


class _ProgramSession:
    def __init__(self, folder: Path, new_program: Callable[[], Program]) -> None:
        self._folder, self._new_program = folder, new_program
        self._bookmarks = folder / "bookmarks.json"
        self._program: Program | None = None

    async def complete(self, request: Request, on_content: Callable[[], None]) -> Reply:
        if len({block["type"] for block in news_in(request.messages)}) > 1:
            await self.stop()  # a waiting call can be given its result, but no note
        was_running = self._program is not None
        try:
            return await self._complete(request, on_content)
        except ProviderError as error:
            if error.kind != "credentials" or not was_running:
                raise
        return await self._complete(request, on_content)  # the key that it started with may have been renewed

    async def stop(self) -> None:
        program, self._program = self._program, None
        if program:
            await program.stop()

    async def _complete(self, request: Request, on_content: Callable[[], None]) -> Reply:
        is_in_step = False
        try:
            if program := self._program:
                await program.tell(news_in(request.messages))
            else:
                program = await self._started(request)
            async with awake_timeout(request.stall_seconds) as heard:
                reply = await program.next_reply(heard, on_content)
            await asyncio.to_thread(self._keep_bookmark, request.messages, reply, program.bookmark)
            regular_stops = ("tool_use",) if _call_ids(reply.content) else ("end_turn", "pause_turn")
            is_in_step = reply.stop_reason in regular_stops
            return reply
        except TimeoutError:
            silence = f"The model was silent for {request.stall_seconds:g} s."
            raise ProviderError("outage", silence, may_be_billed=True, is_stall=True) from None
        except OSError as error:
            raise ProviderError("rejected", f"The provider's program cannot run in {self._folder}: {error}") from None
        finally:
            if not is_in_step:
                await self.stop()

    async def _started(self, request: Request) -> Program:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            return await self._start(request, self._read_bookmarks().get(_last_reply_key(request.messages)))
        except SessionGone:
            await self.stop()
            return await self._start(request, None)

    async def _start(self, request: Request, bookmark: JsonObject | None) -> Program:
        self._program = program = self._new_program()
        try:
            async with awake_timeout(_START_SECONDS):
                await program.start(request, bookmark)
        except TimeoutError:
            raise ProviderError("outage", f"The provider's program did not start in {_START_SECONDS} s.") from None
        return program

    def _read_bookmarks(self) -> dict[str, JsonObject]:
        try:
            return dict(json.loads(self._bookmarks.read_text()))
        except (OSError, ValueError):
            return {}

    def _keep_bookmark(self, messages: list[JsonObject], reply: Reply, bookmark: JsonObject) -> None:
        """Saves a reply's bookmark, and keeps the previous one in case the worker dies before the reply is stored."""
        kept = {key: mark for key, mark in self._read_bookmarks().items() if key == _last_reply_key(messages)}
        kept[_key(len(messages), reply.content if reply.stop_reason == "tool_use" else [])] = bookmark
        draft = self._bookmarks.with_suffix(".new")
        draft.write_text(json.dumps(kept))
        draft.replace(self._bookmarks)


def _last_reply_key(messages: list[JsonObject]) -> str:
    places = [place for place, message in enumerate(messages) if message["role"] == "assistant"]
    return _key(places[-1], messages[places[-1]]["content"]) if places else ""


def _key(place: int, content: list[JsonObject]) -> str:
    return " ".join([str(place), *_call_ids(content)])


def _call_ids(content: list[JsonObject]) -> list[str]:
    return [block["id"] for block in content if block["type"] == "tool_use"]
