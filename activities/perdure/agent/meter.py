"""Sends one request once: reserves its highest possible cost, and then records what came of it and what it cost."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import replace

from perdure.agent.health import Models
from perdure.agent.limits import is_about_output
from perdure.agent.provider import ModelSession, ProviderError, Reply, Request
from perdure.agent.spans import SPANS
from perdure.common.values import readable_json
from perdure.model.calls import AgentTask, Call, Usage
from perdure.model.entries import Compaction, ModelOutput, ModelReply, Probed, RequestFailed
from perdure.store.record import CallRecord
from perdure.store.spending import NANO, Quote, Reservation

_QUIET_SECONDS = 20.0
_PROBE_SECONDS = 30.0
_PROBE_INPUT_TOKENS = 100
_FEWEST_TOKENS_ANYWHERE = 16  # some servers behind gateways refuse a lower max_tokens
_PROBE = [{"role": "user", "content": [{"type": "text", "text": "Hello"}]}]


class Meter:
    def __init__(self, models: Models, session: ModelSession, record: CallRecord, call: Call, concurrency: int) -> None:
        self._models, self._session, self._record = models, session, record
        self._token_ceiling, self._concurrency = call.token_ceiling, concurrency
        self._provider = call.task.provider if isinstance(call.task, AgentTask) else ""

    async def send(
        self,
        request: Request,
        input_tokens: int,
        entry_type: type[ModelReply | Compaction],
        on_content: Callable[[], None],
    ) -> ModelOutput:
        """Returns the reply's entry, which is stored before any tool runs. Raises ProviderError.

        `input_tokens` is an upper bound.
        """
        held = await self._record.reserve(self._quote(request, input_tokens))
        sent, purpose = replace(request, max_tokens=held.tokens), "turn" if entry_type is ModelReply else "compaction"
        try:
            with SPANS.get().request(self._provider, sent, purpose) as finish:
                reply = await self._watched(sent, on_content)
                usage = self._priced(request, reply, input_tokens, held)
                entry = entry_type(reply.content, reply.stop_reason, usage, reply.stop_detail or None, reply.request_id)
                finish(entry)
        except ProviderError as error:
            self._record.add(RequestFailed(error.kind, str(error), error.request_id))
            usage = replace(_cost_of(error, held), retries=int(error.kind == "outage"))
            await self._record.settle(held, usage, request.model)
            raise
        self._record.add(entry)
        if reply.stop_reason == "end_turn":
            self._record.settle_soon(held, usage, request.model)
        else:
            await self._record.settle(held, usage, request.model)
        return entry

    async def probe(self, model: str, effort: str | None) -> ProviderError | None:
        """Asks for one token, with nothing of the prompt. Returns the error, or None if the model answers."""
        request = Request(model, effort, "", [], _PROBE, 1, _PROBE_SECONDS, cache="none")
        error = await self._probe(request)
        if error and error.kind == "rejected" and is_about_output(str(error)):
            return await self._probe(replace(request, max_tokens=_FEWEST_TOKENS_ANYWHERE))
        return error

    async def _probe(self, request: Request) -> ProviderError | None:
        held, failure = await self._record.reserve(self._quote(request, _PROBE_INPUT_TOKENS)), None
        try:
            with SPANS.get().request(self._provider, request, "probe") as finish:
                reply = await self._session.complete(request, lambda: None)
                usage, request_id = self._priced(request, reply, _PROBE_INPUT_TOKENS, held), reply.request_id
                finish(ModelReply(reply.content, reply.stop_reason, usage, None, request_id))
        except ProviderError as error:
            failure, usage, request_id = error, _cost_of(error, held), error.request_id
        self._record.add(Probed(request.model, str(failure) if failure else None, request_id))
        await self._record.settle(held, usage, request.model)
        return failure

    def _quote(self, request: Request, input_tokens: int) -> Quote:
        rates = self._models.prices.at(self._session).rates(request.model, input_tokens)
        write = rates.hour_cache_write if request.cache == "hour" else rates.cache_write
        return Quote(
            request.max_tokens,
            input_tokens * max(rates.input, write, rates.cache_read) * NANO,
            rates.output * NANO,
            self._token_ceiling,
            self._concurrency,
            request.needed_tokens,
        )

    def _priced(self, request: Request, reply: Reply, input_tokens: int, held: Reservation) -> Usage:
        usage = reply.usage
        if reply.stop_reason == "refusal" and not (usage.output_tokens or reply.content):
            return usage  # a refusal before any output is not billed
        # A server that leaves out some of its usage must not slip past the ceilings.
        if usage.total_tokens == usage.output_tokens:
            usage = replace(usage, input_tokens=input_tokens, cost_estimated=True)
        if reply.content and not usage.output_tokens:
            usage = replace(
                usage, output_tokens=min(len(readable_json(reply.content)), held.tokens), cost_estimated=True
            )
        for_an_hour = usage.cache_write_tokens * (request.cache == "hour")
        return self._models.prices.at(self._session).priced(request.model, usage, hour_cache_tokens=for_an_hour)

    async def _watched(self, request: Request, on_content: Callable[[], None]) -> Reply:
        """Makes the request, and has the run's status say so while it yields no content. Pings prevent a stall."""
        seconds, heard_at = min(_QUIET_SECONDS, request.stall_seconds), time.monotonic()

        def heard() -> None:
            nonlocal heard_at
            heard_at = time.monotonic()
            on_content()

        async def watch() -> None:
            was_quiet = False
            while True:
                await asyncio.sleep(seconds / 4)
                if (is_quiet := time.monotonic() - heard_at > seconds) != was_quiet:
                    cause = f"The model has sent nothing, or only pings, for over {seconds:g} s."
                    await self._record.note_quiet(cause if is_quiet else None)
                    was_quiet = is_quiet

        watcher = asyncio.create_task(watch())
        try:
            return await self._session.complete(request, heard)
        finally:
            if not watcher.cancel():
                watcher.exception()  # the next write meets the same error


def _cost_of(error: ProviderError, held: Reservation) -> Usage:
    return held.lost_at(time.time()) if error.may_be_billed else Usage(requests=1)
