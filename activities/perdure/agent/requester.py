"""Requests one reply: reserves its highest possible cost, retries through outages, and records the actual cost."""

import asyncio
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import partial

from perdure.agent.limiter import Limiter, backoff
from perdure.agent.prices import Prices
from perdure.agent.provider import ModelSession, ProviderError, Request
from perdure.model.calls import AgentTask, Call, CallFailed, CallHeld, Hold, Usage
from perdure.model.entries import Compaction, ModelOutput, ModelReply, RequestFailed
from perdure.model.options import Options
from perdure.store.calls import lost_usage
from perdure.store.record import CallRecord
from perdure.store.spending import NANO, Quote


class TooLong(Exception):
    """The request does not fit the model."""


@dataclass
class Models:
    """The prices and limiters that all the agents on a worker share."""

    prices: Prices
    limiters: defaultdict[tuple[str, str], Limiter] = field(default_factory=lambda: defaultdict(Limiter))
    """The limiter for each provider and model."""


class Requester:
    def __init__(self, models: Models, session: ModelSession, record: CallRecord, call: Call, options: Options) -> None:
        assert isinstance(call.task, AgentTask)
        self._models, self._session, self._record, self._call, self._options = models, session, record, call, options
        self._limiter_key = call.task.provider, call.task.model

    async def send(
        self, request: Request, most_input_tokens: int, entry_type: type[ModelReply | Compaction]
    ) -> ModelOutput:
        """Sends a request and returns the reply's entry once it is stored. Raises TooLong, CallFailed or CallHeld."""
        failures = 0
        while True:
            try:
                return await self._try(request, self._quote(request, most_input_tokens), entry_type)
            except ProviderError as error:
                failures += 1
                self._raise_unless_worth_retrying(error, failures)
                pause = max(backoff(failures), error.retry_after)
                await self._record.note_wait(
                    str(error), max(pause, self._models.limiters[self._limiter_key].seconds_left)
                )
                await asyncio.sleep(pause)

    def _quote(self, request: Request, input_tokens: int) -> Quote:
        rates = self._models.prices.rates(request.model, input_tokens)
        input_cost = input_tokens * max(rates.input, rates.cache_write, rates.cache_read) * NANO
        return Quote(
            request.max_tokens,
            input_cost,
            rates.output * NANO,
            self._call.token_ceiling,
            self._options.concurrency,
            request.needed_tokens,
        )

    async def _try(self, request: Request, quote: Quote, entry_type: type[ModelReply | Compaction]) -> ModelOutput:
        limiter = self._models.limiters[self._limiter_key]
        if limiter.is_holding:
            await self._record.note_wait(limiter.cause, limiter.seconds_left)
        permit = await limiter.admit()
        try:
            held = await self._record.reserve(quote)
            try:
                sized = replace(request, max_tokens=held.tokens)
                reply = await self._session.complete(sized, partial(limiter.answered, permit))
            except ProviderError as error:
                if error.kind == "outage":
                    limiter.failed(permit, str(error), error.retry_after)
                self._record.add(RequestFailed(error.kind, str(error)))
                usage = lost_usage(held) if error.may_be_billed else Usage(requests=1)
                await self._record.settle(held, replace(usage, retries=int(error.kind == "outage")))
                raise
        finally:
            limiter.leave(permit)
        usage = self._models.prices.priced(request.model, reply.usage)
        self._record.add(entry := entry_type(reply.content, reply.stop_reason, usage, reply.stop_detail or None))
        await self._record.settle(held, usage)
        return entry

    def _raise_unless_worth_retrying(self, error: ProviderError, failures: int) -> None:
        retries = self._options.retries
        match error.kind:
            case "too_long":
                raise TooLong(str(error))
            case "rejected":
                raise CallFailed("provider_rejected", f"The provider rejected the request: {error}")
            case "credentials":
                raise CallHeld(Hold("credentials", str(error), self._call.controls.version))
            case "outage" if retries is not None and failures > retries:
                raise CallFailed("retries_exhausted", f"{error} It was tried {failures} times. Raise --retries.")
