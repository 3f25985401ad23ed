"""Gets one reply. When a request fails, it finds out whose fault that is, and waits, pauses the run or gives up."""

import asyncio
import math
import re
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import count

from perdure.agent.health import ModelHealth, Models
from perdure.agent.limiter import Limiter, Permit, backoff
from perdure.agent.meter import Meter
from perdure.agent.provider import ModelSession, ProviderError, Request
from perdure.model.calls import AgentTask, Call, CallFailed, CallHeld, Hold
from perdure.model.entries import Compaction, ModelOutput, ModelReply
from perdure.model.options import Options
from perdure.settings.providers import PROVIDERS
from perdure.store.record import CallRecord

SERVER_ERROR_SECONDS = 180.0
"""How long a request may keep causing a server error, while others succeed, before its call fails."""
LONG_OUTAGE_SECONDS = 60.0
_ERRORS_BEFORE_SHORTENING = 6  # over about 7 s, so that a passing fault discards no conversation
_MOST_STALLS = 5
_FALLBACK_LOOK_SECONDS = 10.0
_NO_SUCH_MODEL = re.compile(r"(invalid|unknown|no such) model|model.{0,80}(not found|not exist|is invalid)", re.I)
_NO_PROMPT = "The provider refuses even a request with no prompt in it, so no call is at fault: {}"


class Unacceptable(Exception):
    """The provider does not take this request, though it takes others. It may take a shorter one."""

    def __init__(self, error: ProviderError) -> None:
        super().__init__(str(error))
        self.error = error


class ModelDown(Exception):
    """The model has failed for a long time, and the fallback model answers."""


@dataclass
class _Tries:
    """One request, and how it has failed so far."""

    request: Request
    can_shorten: bool
    fallback: str | None
    failures: int = 0
    stalls: int = 0
    first_failed_at: float = math.inf
    last_failed_at: float = math.inf
    server_errors: list[float] = field(default_factory=list)
    """The times of the server errors that it has had in a row while other requests succeeded."""


class Requester:
    def __init__(self, models: Models, session: ModelSession, record: CallRecord, call: Call, options: Options) -> None:
        assert isinstance(call.task, AgentTask)
        self.prices, self._models, self._record, self._call, self._options = (
            models.prices,
            models,
            record,
            call,
            options,
        )
        self._meter, self._provider = Meter(models, session, record, call, options.concurrency), call.task.provider
        self._can_probe = not PROVIDERS[self._provider].is_program
        # A selection allows no substitute, and another provider may not have the model.
        self._fallback = None if call.task.is_selected else options.fallback_model

    def health(self, model: str) -> ModelHealth:
        return self._models.health(self._provider, model)

    def fallback_for(self, model: str) -> str | None:
        return None if model == self._fallback else self._fallback

    async def send(
        self,
        request: Request,
        input_tokens: int,
        entry_type: type[ModelReply | Compaction],
        *,
        can_shorten: bool,
        prefix: str | None = None,
    ) -> ModelOutput:
        """Returns the reply's entry. Raises Unacceptable, ModelDown, CallFailed or CallHeld.

        `input_tokens` is an upper bound. `prefix` names a start of the request that siblings can read from the cache.
        """
        tries = _Tries(request, can_shorten, self.fallback_for(request.model))
        while True:
            health = self.health(request.model)
            permit = await self._admit(health.limiter, tries)
            try:
                async with health.prefixes.using(prefix) as cached:

                    def on_content(limiter: Limiter = health.limiter, permit: Permit = permit) -> None:
                        limiter.answered(permit)
                        cached()

                    return await self._meter.send(request, input_tokens, entry_type, on_content)
            except ProviderError as error:
                failure, is_alone = error, await self._is_at_fault(error, tries, health, permit)
            finally:
                health.limiter.leave(permit)
            await self._wait_after(failure, tries, health.limiter, is_alone=is_alone)

    async def _admit(self, limiter: Limiter, tries: _Tries) -> Permit:
        while limiter.is_holding:
            await self._record.note_wait(limiter.cause, limiter.seconds_left)
            if tries.fallback is None:
                break
            await self._raise_if_down(tries, limiter)
            with suppress(TimeoutError):
                async with asyncio.timeout(_FALLBACK_LOOK_SECONDS):
                    return await limiter.admit()
        return await limiter.admit()

    async def _is_at_fault(self, error: ProviderError, tries: _Tries, health: ModelHealth, permit: Permit) -> bool:
        """Whether only this request fails. If others do too, it makes them wait. Raises if a retry cannot help."""
        limiter, now = health.limiter, time.monotonic()
        if error.kind == "credentials":
            raise self._pause(str(error))
        if error.kind == "too_long" or (error.kind == "rejected" and not self._can_probe):
            raise Unacceptable(error)
        have_others_passed = limiter.answered_at > tries.last_failed_at
        tries.failures, tries.stalls = tries.failures + 1, tries.stalls + error.is_stall
        tries.first_failed_at, tries.last_failed_at = min(tries.first_failed_at, now), now
        if error.kind == "outage" and (retries := self._options.retries) is not None and tries.failures > retries:
            raise CallFailed(
                "retries_exhausted", f"{error.in_full} It was tried {tries.failures} times. Raise --retries."
            )

        general: ProviderError | None
        if error.kind == "outage" and error.retry_after:  # a probe would come sooner than the provider allows
            general = None if have_others_passed else error
        elif not (self._can_probe and error.was_sent) or limiter.seconds_left:
            general = error
        elif (general := await self._probe(tries.request.model, tries, permit.at, now)) is None:
            limiter.answered(permit)
        if general is None:
            if error.kind == "rejected":
                raise Unacceptable(error)
            return True
        if general is not error and general.kind != "outage" and error.kind == "rejected":
            await self._raise_if_misnamed(error, tries, limiter, permit)
            raise self._pause(str(general) if general.kind == "credentials" else _NO_PROMPT.format(general.in_full))
        cause = error if error.kind == "outage" else general
        limiter.failed(permit, str(cause), max(error.retry_after, general.retry_after))
        return False

    async def _raise_if_misnamed(self, error: ProviderError, tries: _Tries, limiter: Limiter, permit: Permit) -> None:
        """Fails the call if the provider lacks the model that the call named, but serves the run's model."""
        default, model = self._options.model, tries.request.model
        is_unknown = (error.status == 404 or _NO_SUCH_MODEL.search(str(error))) and limiter.answered_at == -math.inf
        if default is None or model in (default, self._fallback) or not is_unknown:
            return
        is_same_provider = self._provider == self._options.provider
        if not is_same_provider or await self._probe(default, tries, permit.at, tries.last_failed_at) is None:
            raise CallFailed("provider_rejected", f"The provider rejects every request to {model}: {error.in_full}")

    async def _wait_after(self, error: ProviderError, tries: _Tries, limiter: Limiter, *, is_alone: bool) -> None:
        await self._raise_if_down(tries, limiter)
        errors = tries.server_errors
        errors[:] = [*errors, tries.last_failed_at] if is_alone and error.is_server_error else []
        if tries.can_shorten and len(errors) >= _ERRORS_BEFORE_SHORTENING:
            raise Unacceptable(error)
        if errors and errors[-1] - errors[0] >= SERVER_ERROR_SECONDS:
            message = f"This request failed {len(errors)} times while others succeeded: {error.in_full}"
            raise CallFailed("retries_exhausted", message)
        if error.is_stall and (is_alone or not self._can_probe) and tries.stalls >= _MOST_STALLS:
            remedy = "If it needs longer, raise the call's stallMs."
            raise CallFailed("retries_exhausted", f"{error} That happened {tries.stalls} times. {remedy}")
        looked_at = time.monotonic()
        await self._sleep(str(error), max(backoff(tries.failures), error.retry_after), limiter)
        if error.is_stall and not is_alone and self._can_probe:
            await self._probe_until_answered(tries, limiter, looked_at)

    async def _probe_until_answered(self, tries: _Tries, limiter: Limiter, looked_at: float) -> None:
        """Waits out an outage in which requests stall. Each stall may be billed, so only probes are sent."""
        for waits in count(tries.failures + 1):
            general = await self._probe(tries.request.model, tries, looked_at, looked_at)
            if general is None or general.kind != "outage":
                return
            await self._raise_if_down(tries, limiter)
            looked_at = time.monotonic()
            await self._sleep(str(general), max(backoff(waits), general.retry_after), limiter)

    async def _sleep(self, cause: str, seconds: float, limiter: Limiter) -> None:
        await self._record.note_wait(cause, max(seconds, limiter.seconds_left))
        await asyncio.sleep(seconds)

    async def _raise_if_down(self, tries: _Tries, limiter: Limiter) -> None:
        now = time.monotonic()
        if tries.fallback and max(now - tries.first_failed_at, limiter.seconds_failing) >= LONG_OUTAGE_SECONDS:
            lately = now - _FALLBACK_LOOK_SECONDS
            if await self._probe(tries.fallback, tries, lately, lately) is None:
                raise ModelDown

    async def _probe(self, model: str, tries: _Tries, sent_at: float, failed_at: float) -> ProviderError | None:
        probe = partial(self._meter.probe, model, tries.request.effort)
        return await self.health(model).probes.verdict(probe, sent_at, failed_at)

    def _pause(self, reason: str) -> CallHeld:
        return CallHeld(Hold("credentials", reason, self._call.controls.version))
