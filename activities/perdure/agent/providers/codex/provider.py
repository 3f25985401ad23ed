"""Codex as a provider, through the app server that comes with its Python package.

The package's client is not used: it takes a thread for each wait, and reads nothing more while a tool call is open.
"""

import asyncio
import os
import re
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from importlib.metadata import version
from itertools import count
from pathlib import Path

from perdure.agent.provider import Model, ModelSession, ProviderError, Reply, Request
from perdure.agent.providers.child import Child
from perdure.agent.providers.codex import items as items
from perdure.agent.providers.codex import launch as launch
from perdure.agent.providers.failures import classify_failure
from perdure.agent.providers.program_session import news_in, own_tools, program_session, web_tool_names
from perdure.common.values import Json, JsonObject
from perdure.model.calls import Usage
from perdure.settings.providers import PROVIDERS

_CATALOGUE = launch.Catalogue()
_EFFORTS = PROVIDERS["codex"].levels
_STATUS_OF_ERROR = {
    "contextWindowExceeded": 413,
    "usageLimitExceeded": 402,
    "unauthorized": 401,
    "modelNotFound": 404,
    "badRequest": 400,
    "cyberPolicy": 400,
    "misalignmentPolicyViolation": 400,
}


class CodexProvider:
    def __init__(self, _api_key_command: str | None, environment: Mapping[str, str] = os.environ) -> None:
        self._environment = environment

    def web_tools(self) -> Mapping[str, JsonObject]:
        return {name: {"name": name} for name in ("WebSearch", "WebFetch")}

    def open(self, folder: Path) -> AbstractAsyncContextManager[ModelSession]:
        return program_session(folder, lambda: _Program(folder / "codex", self._environment))

    async def models(self) -> Sequence[Model]:
        listed = (entry for entry in await _CATALOGUE.entries() if entry["visibility"] == "list")
        return [Model(entry["slug"], launch.efforts_of(entry)) for entry in listed]


class _Program:
    def __init__(self, home: Path, environment: Mapping[str, str]) -> None:
        self.bookmark: JsonObject = {}
        self._home, self._environment = home, environment
        self._child, self._numbers = Child("Codex"), count()
        self._backlog: deque[JsonObject] = deque()
        self._parked: dict[str, Json] = {}
        self._results: dict[str, JsonObject] = {}

    async def start(self, request: Request, bookmark: JsonObject | None) -> None:
        """Starts a new thread with the old one's items, because a resumed thread does not report where replies end."""
        self._signed, self._has_web = launch.credentials(self._environment), "WebSearch" in web_tool_names(request)
        history = items.items_of(request.messages[:-1] if news_in(request.messages) else request.messages)
        if bookmark:
            history = await asyncio.to_thread(items.recorded_items, bookmark)
        entries = await _CATALOGUE.entries()
        known = next((entry for entry in entries if entry["slug"] == request.model), None)
        self._effort = _nearest(request.effort, launch.efforts_of(known)) if known else request.effort
        self._home.mkdir(exist_ok=True)
        argv = launch.command(
            request, self._home, known or entries[0], self._signed, self._environment.get("OPENAI_BASE_URL")
        )
        await self._child.start(argv, self._home, launch.variables(self._home, self._signed))
        await self._sign_in()
        self._thread = (await self._call("thread/start", _thread_for(request)))["thread"]
        news = news_in(request.messages)
        if history := history + items.items_of([{"role": "user", "content": _of_type(news, "tool_result")}]):
            await self._call("thread/inject_items", {"threadId": self._thread["id"], "items": history})
        await self._begin_turn(_of_type(news, "text"))

    async def tell(self, blocks: list[JsonObject]) -> None:
        self._results |= {result["tool_use_id"]: result for result in _of_type(blocks, "tool_result")}
        self._release()
        if notes := _of_type(blocks, "text"):
            await self._begin_turn(notes)

    async def next_reply(self, heard: Callable[[], None], on_content: Callable[[], None]) -> Reply:
        said: list[JsonObject] = []
        content: list[JsonObject] = []
        usage = Usage()
        while True:
            message = self._backlog.popleft() if self._backlog else await self._receive()
            heard()
            details = message.get("params") or {}
            if details.get("turnId", self._turn) != self._turn:
                continue  # Codex echoes injected items as if the model had said them
            match message.get("method"):
                case "item/started" if details["item"]["type"] in ("reasoning", "agentMessage"):
                    on_content()
                case "rawResponseItem/completed" if items.is_from_model(details["item"]):
                    on_content()
                    said.append(details["item"])
                    self.bookmark = {"record": self._thread["path"], "item": details["item"].get("id", "")}
                case "rawResponse/completed":
                    usage += items.usage_of(details.get("usage") or {})
                    content, continues = items.blocks_of(said, self._has_web), _of_type(said, "function_call")
                    if _of_type(content, "tool_use"):
                        return Reply(content, "tool_use", usage)
                    if continues:
                        return Reply(content, "pause_turn", usage)
                    said = []  # the turn ends here, unless this was a summary
                case "turn/completed" if details["turn"]["status"] == "completed":
                    return Reply(content, "end_turn", usage)
                case "turn/completed":
                    error = details["turn"].get("error") or {"message": "Codex broke off its turn."}
                    if "reason: max_output_tokens" in error["message"]:
                        return Reply(items.blocks_of(said, self._has_web), "max_tokens", usage + Usage(requests=1))
                    raise self._failure(_status_of(error), error["message"], may_be_billed=bool(said))

    async def stop(self) -> None:
        await self._child.stop()

    async def _sign_in(self) -> None:
        client = {"name": "perdure", "version": version("perdure")}
        await self._call("initialize", {"clientInfo": client, "capabilities": {"experimentalApi": True}})
        self._child.send({"method": "initialized"})
        if account := self._signed.account:
            login = {"type": "chatgptAuthTokens", "accessToken": self._signed.secret, "chatgptAccountId": account}
            await self._call("account/login/start", login, status_if_refused=401)

    async def _begin_turn(self, notes: list[JsonObject]) -> None:
        said = [{"type": "text", "text": note["text"]} for note in notes]
        begun = await self._call("turn/start", {"threadId": self._thread["id"], "input": said, "effort": self._effort})
        self._turn: str = begun["turn"]["id"]

    async def _call(self, method: str, parameters: JsonObject, status_if_refused: int = 400) -> JsonObject:
        self._child.send({"id": (number := next(self._numbers)), "method": method, "params": parameters})
        while "method" in (message := await self._receive()) or message.get("id") != number:
            self._backlog.append(message)
        if "error" in message:
            raise self._failure(status_if_refused, f"Codex refused {method}: {message['error'].get('message')}")
        return dict(message["result"])

    async def _receive(self) -> JsonObject:
        message = await self._child.receive()
        match message.get("method"):
            case "item/tool/call":
                self._parked[message["params"]["callId"]] = message["id"]
                self._release()
            case "account/chatgptAuthTokens/refresh":
                raise self._failure(401, "The ChatGPT login has run out.")
            case str() if "id" in message:  # such as a request for approval
                self._child.send({"id": message["id"], "error": {"code": -32601, "message": "Not supported."}})
        return message

    def _release(self) -> None:
        """Answers the waiting tool calls that have a result. A result may arrive before Codex asks for it."""
        for call_id in self._parked.keys() & self._results.keys():
            response = items.tool_response(self._results.pop(call_id))
            self._child.send({"id": self._parked.pop(call_id), "result": response})

    def _failure(self, status: int | None, said: str, *, may_be_billed: bool = False) -> ProviderError:
        secrets = [self._signed.secret]
        return classify_failure(
            status, said, secrets=secrets, key_remedy=launch.KEY_REMEDY, may_be_billed=may_be_billed
        )


def _thread_for(request: Request) -> JsonObject:
    return {
        "model": request.model,
        "baseInstructions": request.system,
        "dynamicTools": [items.dynamic_tool(tool) for tool in own_tools(request)],
        "environments": [],  # no machine to run anything on
        "sandbox": "read-only",
        "approvalPolicy": "never",
        "experimentalRawEvents": True,
    }


def _of_type(blocks: list[JsonObject], kind: str) -> list[JsonObject]:
    return [block for block in blocks if block["type"] == kind]


def _nearest(effort: str | None, offered: tuple[str, ...]) -> str | None:
    ranked = [level for level in offered if level in _EFFORTS]
    if effort is None or effort not in _EFFORTS or not ranked:
        return effort
    wanted = _EFFORTS.index(effort)
    return min(ranked, key=lambda level: abs(_EFFORTS.index(level) - wanted))


def _status_of(error: JsonObject) -> int | None:
    cause = error.get("codexErrorInfo")
    if isinstance(cause, dict):
        for details in cause.values():
            if isinstance(details, dict) and details.get("httpStatusCode"):
                return int(details["httpStatusCode"])
    elif cause in _STATUS_OF_ERROR:
        return _STATUS_OF_ERROR[cause]
    if status := re.search(r"status:? (\d{3})\b", error["message"]):
        return int(status[1])
    return 400 if error["message"].lstrip().startswith("{") else None  # for a 400, Codex reports only the body
