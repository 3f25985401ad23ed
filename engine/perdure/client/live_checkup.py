"""The checks of `perdure doctor --live`, which send a few small requests by the path that agents use."""

import asyncio
import os
import tempfile
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from perdure.agent.conversation import Conversation, tool_calls
from perdure.agent.models import ALIASES, DEFAULT_MODEL
from perdure.agent.output import structured_output
from perdure.agent.prices import Prices
from perdure.agent.provider import REQUEST_OVERHEAD_TOKENS, ModelSession, ProviderError, Reply, Request
from perdure.agent.providers import make_provider
from perdure.client.checkup import Finding
from perdure.common.errors import Refused
from perdure.common.text import counted, one_line
from perdure.common.values import JsonObject, encode
from perdure.model.calls import Usage
from perdure.model.entries import Entry, ModelReply, Opening, ToolResult
from perdure.model.providers import DEFAULT_PROVIDER, model_id
from perdure.settings.config import Config, Limits
from perdure.settings.providers import CLOUDS, PROVIDERS, installation_fault
from perdure.tools.names import OUTPUT_TOOL
from perdure.views.wording import cost_of, dollars

_SECONDS = 90.0
_REPLY_TOKENS, _CACHE_REPLY_TOKENS = 1000, 16
_SYSTEM = "This is a short test of a connection. Do just what each message asks."
_ASK_FOR_TOOL, _TOOL_RESULT = "Call the tool Lookup with the key 'a'. Then repeat what it gives.", "heron"
_TOOL = {
    "name": "Lookup",
    "description": "Gives the word that is stored under a key.",
    "input_schema": {"type": "object", "properties": {"key": {"type": "string"}}, "required": ["key"]},
}
_ASK_FOR_RESULT = f"Call {OUTPUT_TOOL} with the two smallest primes, and no remark."
_SCHEMA = {  # in forms that have to be translated for the API
    "type": "object",
    "properties": {
        "smallest primes": {"type": "array", "items": {"$ref": "#/definitions/prime"}},
        "remark": {"type": "string", "nullable": True},
    },
    "required": ["smallest primes"],
    "definitions": {"prime": {"type": "integer", "minimum": 2}},
}
# Some models cache no prefix under 4,096 tokens. Each of these words is at least one token.
_LONG_SYSTEM = f"{_SYSTEM} These words only take up room:" + " the old cat and the red hen sat out all day too" * 350
_REMEDIES = {
    "credentials": "Check the key in this shell, and its account.",
    "outage": "Check the network and the base URL, or try again later.",
    "too_long": "Choose a model with a larger context.",
}
_OTHER_REMEDY = "Check that the endpoint serves this model and takes such requests, or choose another with --model."


class _Failed(Exception):
    """A check's cause of failure, and its remedy."""


class LiveCheckup:
    def __init__(self, config: Config, provider: str | None, model: str | None) -> None:
        """Sends nothing. Raises Refused if the provider cannot be checked."""
        self._config, self._provider = config, provider or DEFAULT_PROVIDER
        if PROVIDERS[self._provider].is_program:
            others = ", ".join(name for name, info in PROVIDERS.items() if not info.is_program)
            raise Refused(
                f"{self._provider} is a program that sizes its own requests, so --live cannot bound their cost. "
                f"Try it with a small run, or check one of these: {others}."
            )
        if fault := installation_fault(self._provider):
            raise Refused(fault)
        name = next(name for name in (model, config.model, DEFAULT_MODEL) if name and name != "inherit")
        self._model = model_id(name, ALIASES | config.aliases)
        self._prices = Prices(config.prices, is_regional=self._provider in CLOUDS)  # until its endpoint is known
        self._output = structured_output(_SCHEMA)
        self._tool_request = self._request(_SYSTEM, [_TOOL], _ASK_FOR_TOOL, _REPLY_TOKENS)
        self._schema_request = self._request(_SYSTEM, [self._output.definition], _ASK_FOR_RESULT, _REPLY_TOKENS)
        # The prompts differ, so that a gateway cannot answer the second with a copy of its first reply.
        self._cache_requests = [self._request(_LONG_SYSTEM, [], f"Say {n}.", _CACHE_REPLY_TOKENS) for n in (1, 2)]
        self.usage = Usage()

    def _request(self, system: str, tools: list[JsonObject], text: str, tokens: int) -> Request:
        messages = [{"role": "user", "content": [{"type": "text", "text": text}]}]
        tokens = min(tokens, self._config.limits.get(self._model, Limits()).output or tokens)
        return Request(self._model, None, system, tools, messages, tokens, _SECONDS)

    @property
    def most(self) -> Usage:
        """The most that all the checks can use."""
        first = self._tool_request
        worst = [self._worst(each) for each in (first, self._schema_request, *self._cache_requests)]
        return sum(worst, self._worst(first, carried=first.max_tokens))

    def _worst(self, request: Request, carried: int = 0) -> Usage:
        """Counts a token for each byte of the input, and for each token that is `carried` from an earlier reply."""
        tokens = len(encode([request.system, request.tools, request.messages[0]])) + carried + REQUEST_OVERHEAD_TOKENS
        rates = self._prices.rates(self._model, tokens)
        cost = tokens * max(rates.input, rates.cache_write, rates.cache_read) + request.max_tokens * rates.output
        return Usage(tokens, request.max_tokens, cost_usd=cost, cost_estimated=rates.is_estimate, requests=1)

    async def run(self, tell: Callable[[str], None]) -> list[Finding]:
        most = self.most
        price = "an estimated price" if most.cost_estimated else "its price"
        tell(
            f"Sending up to {most.requests} requests to {self._model} through {self._provider}. "
            f"At {price}, they cost at most {dollars(most.cost_usd)}."
        )
        async with AsyncExitStack() as stack:
            try:
                session = await self._session(stack)
                self._prices = self._prices.at(session)
                first = await self._send(session, self._tool_request)
            except _Failed as failed:
                findings = [Finding("model", False, f"{failed} The other requests were not sent.")]
            else:
                findings = [Finding("model", True, f"{self._model} answers through {self._provider}")]
                checks: dict[str, Callable[[ModelSession], Awaitable[str]]] = {
                    "tool": partial(self._tool, reply=first),
                    "schema": self._schema,
                    "cache": self._cache,
                }
                for name, check in checks.items():
                    try:
                        findings.append(Finding(name, True, await check(session)))
                    except _Failed as failed:
                        findings.append(Finding(name, False, str(failed)))
        return [*findings, Finding("cost", True, self._cost_in_words())]

    def _cost_in_words(self) -> str:
        lost = self.usage.lost_requests
        said = f"{cost_of(self.usage)} for {counted(self.usage.requests, 'request')}"
        return f"{said}, with {lost} that broke off counted at the most that it can have cost" if lost else said

    async def _session(self, stack: AsyncExitStack) -> ModelSession:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        try:
            provider = make_provider(self._provider, self._config.api_key_command, os.environ)
            if disconnect := getattr(provider, "disconnect", None):
                stack.push_async_callback(disconnect)
            return await stack.enter_async_context(provider.open(folder))
        except ProviderError as error:
            raise _explained(error) from None

    async def _send(self, session: ModelSession, request: Request, carried: int = 0) -> Reply:
        """Sends a request once, and adds up its cost."""
        try:
            try:
                async with asyncio.timeout(_SECONDS):  # pings would keep a stalled request open
                    reply = await session.complete(request, lambda: None)
            except TimeoutError:
                raise ProviderError("outage", f"No whole reply came in {_SECONDS:g} s.", may_be_billed=True) from None
        except ProviderError as error:
            worst = self._worst(request, carried)
            lost = Usage(cost_usd=worst.cost_usd, cost_estimated=True, requests=1, lost_requests=1)
            self.usage += lost if error.may_be_billed else Usage(requests=1)
            raise _explained(error) from None
        self.usage += self._prices.priced(self._model, replace(reply.usage, requests=1))
        return reply

    async def _tool(self, session: ModelSession, reply: Reply) -> str:
        _input_of(reply, str(_TOOL["name"]))
        entry = ModelReply(reply.content, "tool_use", reply.usage)
        entries: list[Entry] = [Opening("", _ASK_FOR_TOOL, self._model, "", 0), entry]
        entries += [ToolResult(call["id"], _TOOL_RESULT) for call in tool_calls(entry)]
        request = replace(self._tool_request, messages=Conversation(entries).messages)
        try:
            answer = await self._send(session, request, carried=request.max_tokens)
        except _Failed as failed:
            raise _Failed(f"The model called the tool, but sending its result failed. {failed}") from None
        if not any(_TOOL_RESULT in block.get("text", "").lower() for block in answer.content):
            raise _Failed(
                "The model called the tool, but did not repeat its result. "
                "Check that the gateway passes tool results on, or choose another model with --model."
            )
        return "the model called a tool, and read its result"

    async def _schema(self, session: ModelSession) -> str:
        given = _input_of(await self._send(session, self._schema_request), OUTPUT_TOOL)
        if faults := self._output.read(given)[1]:
            raise _Failed(
                f"The result does not fit its schema: {one_line(faults, 300)}. "
                "An agent gets more tries, but for scripts with schemas, choose a stronger model with --model."
            )
        return "the model gave a result that fits a schema"

    async def _cache(self, session: ModelSession) -> str:
        first, second = [(await self._send(session, request)).usage for request in self._cache_requests]
        if second.cache_read_tokens:
            return f"the second request read {second.cache_read_tokens:,} tokens from the cache"
        if first.cache_write_tokens or first.cache_read_tokens:
            cause = "a prefix was cached, and the next request did not read it"
            remedy = "If a gateway spreads requests over accounts or regions, keep them on one."
        else:
            cause = "the endpoint reports no caching"
            remedy = "If it is a gateway, have it pass on cache_control and the cache's token counts."
        raise _Failed(f"The key works, but {cause}. Runs will work, and pay in full for each turn's input. {remedy}")


def _explained(error: ProviderError) -> _Failed:
    return _Failed(f"{str(error).rstrip('.')}. {_REMEDIES.get(error.kind, _OTHER_REMEDY)}")


def _input_of(reply: Reply, tool: str) -> JsonObject:
    for block in reply.content if reply.stop_reason in ("tool_use", "end_turn") else ():
        if block["type"] == "tool_use" and block["name"] == tool and isinstance(given := block["input"], dict):
            return given
    raise _Failed(
        f"The reply has no whole call of {tool}, and its stop reason is {one_line(reply.stop_reason, 40)}. "
        "Check that the gateway passes tools on, or choose a model that can use them with --model."
    )
